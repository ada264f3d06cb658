"""What one side sets, the other reports. The vendor's side is its C API, which has every field."""

import random
import time

import pytest

from checks import exactly, probes_raw_bytes
from peers import c_message, c_sdt, spinwire
from recorded import LOOKALIKES, MESSAGES


@probes_raw_bytes
@pytest.mark.parametrize("name", MESSAGES)
def test_a_message_arrives_as_it_was_set(name, publish, subscribe):
    message = MESSAGES[name]
    subscriber = subscribe(*message["destination"].values())
    publish([message])
    assert exactly(subscriber.receive()) == exactly(message)


def test_spinwire_tells_bytes_from_the_values_that_they_resemble(c_client, spinwire_sub):
    subscriber = spinwire_sub(">")
    c_client().publish(LOOKALIKES)
    assert [subscriber.receive(), subscriber.receive()] == LOOKALIKES


def test_the_messages_have_every_header_payload_kind_and_value_type():
    assert {key for message in MESSAGES.values() for key in message} == c_message.KEYS
    payloads = [message["payload"] for message in MESSAGES.values() if "payload" in message]
    assert {kind for payload in payloads for kind in payload} == {
        *("bytes", "string", "map", "stream")
    }
    every_type = {*c_sdt.TYPES, "topic", "queue"} - {"destination"}
    for values in (
        MESSAGES["stream_every_type"]["payload"]["stream"],
        dict(MESSAGES["map_every_type"]["payload"]["map"]).values(),
        dict(MESSAGES["properties_every_type"]["user_properties"]).values(),
    ):
        assert {kind for value in values for kind in value} == every_type


@pytest.mark.parametrize("kind", ["bytes", "string"])
def test_a_20_mb_message_keeps_its_place_in_line(kind, publish, subscribe):
    size = 20 * 1024 * 1024
    large = random.Random(1).randbytes(size if kind == "bytes" else size // 2).hex()
    payloads = [{"string": "before"}, {kind: large}, {"string": "after"}]
    subscriber = subscribe("large")
    publish({"destination": {"topic": "large"}, "payload": payload} for payload in payloads)
    # Comparing apart from the assertion keeps pytest from diffing megabytes.
    intact = [subscriber.receive()["payload"] == payload for payload in payloads]
    assert intact == [True] * 3


def test_a_burst_arrives_whole_and_in_order(publish, subscribe):
    numbers = range(1, 2001)
    subscriber = subscribe("burst")
    publish({"destination": {"topic": "burst"}, "sequence_number": number} for number in numbers)
    assert [subscriber.receive()["sequence_number"] for _ in numbers] == list(numbers)


def now_ms():
    return time.time_ns() // 1_000_000


def test_generated_headers(sender, subscribe, broker, c_client):
    messages = [{"destination": {"topic": "stamped"}}] * 2
    subscriber = subscribe("stamped")
    before = now_ms()
    if sender == "vendor":
        generate = dict.fromkeys(["send_sender_id", "send_sequence_number", "send_timestamp"], "1")
        c_client(client_name="stamper", **generate).publish(messages)
    else:
        headers = ["sender_id", "sequence_number", "send_timestamp"]
        generate = "".join(f"&generate_{header}=true" for header in headers)
        spinwire.publish(f"{broker.url}?client_name=stamper{generate}", messages)
    received = [subscriber.receive() for _ in messages]
    assert [each["sender_id"] for each in received] == ["stamper", "stamper"]
    assert [each["sequence_number"] for each in received] == [1, 2]
    assert all(before <= each["sender_timestamp"] <= now_ms() for each in received)


def test_a_message_with_nothing_set_has_the_usual_priority(publish, subscribe):
    subscriber = subscribe("bare")
    publish([{"destination": {"topic": "bare"}}])
    assert subscriber.receive() == {"destination": {"topic": "bare"}, "priority": 4}
