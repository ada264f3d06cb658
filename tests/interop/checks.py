"""What the tests say often."""

import json
from itertools import takewhile
from uuid import uuid4

import pytest

from peers import Refused
from peers.guaranteed import Endpoint, Publication

ORDERS, FILLS = Endpoint("orders"), Endpoint("fills")
_END = "end mark"

manual_acks = pytest.mark.parametrize("acks", ["manual", "any outcome"])
every_kind_of_ack = pytest.mark.parametrize("acks", ["automatic", "manual", "any outcome"])

#: Asking whether raw bytes are a map makes the vendor's getter try to parse them.
probes_raw_bytes = pytest.mark.vendor_warns("Bad Length in structured data TLV")


def refused(sub_code, kind=Refused):
    return pytest.raises(kind, match=f"^{sub_code}: ")


def exactly(message):
    """Python's equality would not tell 1 from True, or 0.0 from -0.0."""
    return json.dumps(message, sort_keys=True, indent=1)


def to_queue(queue, *contents, mode="Persistent"):
    """`queue` is an endpoint or a flow."""
    return [Publication({"queue": queue.name}, text, mode) for text in contents]


def to_topic(topic, *contents, mode="Persistent"):
    return [Publication({"topic": topic}, text, mode) for text in contents]


def numbers(count):
    return [str(number) for number in range(count)]


def texts(messages):
    return [message.text for message in messages]


def history(messages):
    return [(each.text, each.redelivered, each.delivery_count) for each in messages]


def replication_ids(messages):
    ids = [message.replication_id for message in messages]
    assert all(each.startswith("rmid1:") for each in ids)
    return ids


def rest_of(flow, publisher, topic=None):
    """All that a flow has still to deliver. A last message marks the end, in place of a wait."""
    end = f"{_END} {uuid4()}"
    publisher.publish(to_topic(topic, end) if topic else to_queue(flow, end))
    messages = takewhile(lambda message: message.text != end, iter(flow.receive, None))
    return [message for message in messages if not message.text.startswith(_END)]


def contents(queue, client):
    """The texts in a queue that has no consumer. This leaves it empty."""
    flow = client.bind(queue, acks="automatic")
    found = texts(rest_of(flow, client))
    client.unbind(flow)
    return found
