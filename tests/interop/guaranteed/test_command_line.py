"""`spinwire pub --persistent`, `sub --queue` and `browse`, with the vendor at the other end."""

import json

import pytest

from checks import (
    FILLS,
    ORDERS,
    contents,
    exactly,
    history,
    numbers,
    probes_raw_bytes,
    rest_of,
    to_queue,
)
from peers import c_message, spinwire
from recorded import MESSAGES


@pytest.fixture
def sender():
    return "vendor"


@pytest.fixture
def url(broker):
    """As the user that owns the queues."""
    return f"{broker.url}?username=tester"


def test_lines_go_through_a_queue_both_ways(url, publisher):
    queue = ["--url", url, "--queue", "orders"]
    spinwire.run("pub", *queue, "--persistent", "--text", stdin="one\ntwø\n")
    assert contents(ORDERS, publisher) == ["one", "twø"]

    queue[-1] = "fills"
    publisher.publish(to_queue(FILLS, *numbers(5)))
    assert spinwire.run("browse", *queue, "--count", "5").split() == numbers(5)
    assert spinwire.run("sub", *queue, "--count", "3").split() == numbers(3)
    assert history(rest_of(publisher.bind(FILLS), publisher)) == [("3", False, 1), ("4", False, 1)]


@probes_raw_bytes
def test_every_header_and_payload_passes_through_the_spool_both_ways(url, publisher):
    messages = [each | {"destination": {"queue": "orders"}} for each in MESSAGES.values()]
    lines = "".join(json.dumps(message) + "\n" for message in messages)
    spinwire.run("pub", "--url", url, "--json", "--persistent", stdin=lines)
    received = publisher.bind(ORDERS).take(len(messages))
    assert exactly([c_message.describe(each.handle) for each in received]) == exactly(messages)

    messages = [each | {"destination": {"queue": "fills"}} for each in messages]
    for message in messages:
        publisher.send_whole(message)
    options = ["--url", url, "--queue", "fills", "--json", "--count", str(len(messages))]
    printed = [json.loads(line) for line in spinwire.run("sub", *options).splitlines()]
    for each in printed:
        assert (each.pop("delivery_mode"), each.pop("delivery_count")) == ("persistent", 1)
        assert each.pop("replication_group_message_id").startswith("rmid1:")
    assert exactly(printed) == exactly(messages)
