"""Messages to and from the vendor's Python API, with its default settings."""

import random

import pytest
from solace.messaging.config.solace_properties import message_properties
from solace.messaging.resources.topic import Topic

from peers import spinwire
from peers.python_api import receive

TOPIC = "orders/new"

#: A Python value, the getter that gives it back, and its JSON form.
PAYLOADS = {
    "bytes": (bytearray(b"\x00\xff"), "get_payload_as_bytes", {"bytes": "00ff"}),
    "text": ("grüße, 世界", "get_payload_as_string", {"string": "grüße, 世界"}),
    "map": (
        {"price": 1.5, "legs": [True, None]},
        "get_payload_as_dictionary",
        {"map": [["price", {"f64": 1.5}], ["legs", {"stream": [{"bool": True}, {"null": None}]}]]},
    ),
    "stream": (
        [-7, bytearray(b"\x01"), {"side": "buy"}],
        "get_payload_as_list",
        {"stream": [{"i64": -7}, {"bytes": "01"}, {"map": [["side", {"string": "buy"}]]}]},
    ),
}

HEADERS = {
    "app_message_id": "ID:1",
    "app_message_type": "order",
    "correlation_id": "c-1",
    "sender_id": "desk-7",
    "http_content_type": "application/json",
    "http_content_encoding": "identity",
    "sequence_number": 42,
    "expiration": 1735689660000,
    "priority": 9,
    "cos": 3,
    "user_properties": [["region", {"string": "emea"}]],
}


def send(client, payload):
    message = (
        client.service.message_builder()
        .with_application_message_id(HEADERS["app_message_id"])
        .with_application_message_type(HEADERS["app_message_type"])
        .with_correlation_id(HEADERS["correlation_id"])
        .with_sender_id(HEADERS["sender_id"])
        .with_http_content_header(HEADERS["http_content_type"], HEADERS["http_content_encoding"])
        .with_sequence_number(HEADERS["sequence_number"])
        .with_expiration(HEADERS["expiration"])
        .with_priority(HEADERS["priority"])
        .with_property(message_properties.CLASS_OF_SERVICE, HEADERS["cos"] - 1)
        .with_property("region", "emea")
        .build(payload)
    )
    client.publisher().publish(message, Topic.of(TOPIC))


def headers_of(message):
    http = message.get_rest_interoperability_support()
    return {
        "app_message_id": message.get_application_message_id(),
        "app_message_type": message.get_application_message_type(),
        "correlation_id": message.get_correlation_id(),
        "sender_id": message.get_sender_id(),
        "http_content_type": http.get_http_content_type(),
        "http_content_encoding": http.get_http_content_encoding(),
        "sequence_number": message.get_sequence_number(),
        "expiration": message.get_expiration(),
        "priority": message.get_priority(),
        "cos": message.get_class_of_service() + 1,
        "user_properties": [[k, {"string": v}] for k, v in message.get_properties().items()],
    }


@pytest.mark.parametrize("kind", PAYLOADS)
def test_spinwire_receives(kind, python_client, spinwire_sub):
    value, _, as_json = PAYLOADS[kind]
    subscriber = spinwire_sub(TOPIC)
    send(python_client(), value)
    # This API makes every message eligible for the dead message queue.
    expected = {"destination": {"topic": TOPIC}, "payload": as_json, "dmq_eligible": True}
    assert subscriber.receive() == expected | HEADERS


@pytest.mark.parametrize("sender", ["spinwire", "vendor"])
@pytest.mark.parametrize("kind", PAYLOADS)
def test_the_vendor_receives(kind, sender, broker, python_client):
    value, getter, as_json = PAYLOADS[kind]
    receiver = python_client().receiver(TOPIC)
    if sender == "vendor":
        send(python_client(), value)
    else:
        message = {"destination": {"topic": TOPIC}, "payload": as_json}
        spinwire.publish(broker.url, [message | HEADERS])
    received = receive(receiver)
    assert received.get_destination_name() == TOPIC
    assert getattr(received, getter)() == value
    assert headers_of(received) == HEADERS


def test_plain_lines_go_both_ways(start, broker, python_client):
    client = python_client()
    receiver = client.receiver("from/spinwire")
    pub = ["pub", "--url", broker.url, "--topic", "from/spinwire"]
    spinwire.run(*pub, stdin="one\n")
    assert receive(receiver).get_payload_as_bytes() == b"one"
    spinwire.run(*pub, "--text", stdin="twø\n")
    assert receive(receiver).get_payload_as_string() == "twø"

    subscriber = start(spinwire.Subscriber("sub", "--url", broker.url, "--topic", "from/vendor"))
    client.publisher().publish("thrée", Topic.of("from/vendor"))
    assert subscriber.output.next() == "thrée"


def test_a_20_mb_message_goes_there_and_back(broker, python_client, spinwire_sub):
    payload = random.Random(2).randbytes(20 * 1024 * 1024)
    subscriber, receiver = spinwire_sub(TOPIC), python_client().receiver(TOPIC)
    python_client().publisher().publish(bytearray(payload), Topic.of(TOPIC))
    spinwire.publish(broker.url, [subscriber.receive()])
    intact = [receive(receiver).get_payload_as_bytes() == payload for _ in range(2)]
    assert intact == [True, True]
