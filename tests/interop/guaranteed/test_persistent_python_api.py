"""The vendor's Python API, with its default settings, against spinwire's client."""

import pytest
from solace.messaging.config.message_acknowledgement_configuration import Outcome
from solace.messaging.errors.pubsubplus_client_error import PubSubPlusClientError
from solace.messaging.resources.queue import Queue
from solace.messaging.resources.topic import Topic

from checks import FILLS, ORDERS, contents, numbers, to_queue, to_topic
from peers.guaranteed import Endpoint
from peers.python_api import PATIENCE_MS, receive


@pytest.fixture
def sender():
    return "spinwire"


def texts(receiver, count):
    return [receive(receiver).get_payload_as_string() for _ in range(count)]


def test_it_publishes_and_learns_of_a_rejection(publisher, python_client):
    small = Endpoint("small", max_message_size=1000)
    publisher.provision(small)
    publisher.subscribe_queue("small", "small")
    send = python_client().persistent_publisher().publish_await_acknowledgement
    send("fits", Topic.of("small"), PATIENCE_MS)
    with pytest.raises(PubSubPlusClientError, match="Document Is Too Large"):
        send("x" * 2000, Topic.of("small"), PATIENCE_MS)
    assert contents(small, publisher) == ["fits"]


def test_it_creates_its_queue_and_settles_in_each_way(publisher, python_client):
    client = python_client()
    receiver = client.persistent_receiver(Queue.durable_exclusive_queue("made"), "made/>")
    publisher.publish(to_topic("made/1", "accepted", "rejected", "failed", "kept"))
    first = [receive(receiver) for _ in range(4)]
    for index, outcome in enumerate([Outcome.ACCEPTED, Outcome.REJECTED, Outcome.FAILED]):
        receiver.settle(first[index], outcome)
    again = receive(receiver)
    assert (again.get_payload_as_string(), again.is_redelivered()) == ("failed", True)
    ids = [str(each.get_replication_group_message_id()) for each in (again, first[2])]
    assert ids[0] == ids[1]
    receiver.ack(again)
    client.close()
    assert contents(Endpoint("made"), publisher) == ["kept"]


def test_it_consumes_from_a_temporary_queue(publisher, python_client):
    receiver = python_client().persistent_receiver(Queue.non_durable_exclusive_queue(), "news/>")
    publisher.publish(to_topic("news/1", *numbers(300)))
    assert texts(receiver, 300) == numbers(300)


def test_it_browses(publisher, python_client):
    publisher.publish(to_queue(ORDERS, *numbers(300)))
    browser = python_client().browser(Queue.durable_exclusive_queue("orders"))
    assert texts(browser, 300) == numbers(300)
    assert contents(ORDERS, publisher) == numbers(300)


def test_it_transacts(publisher, python_client):
    publisher.subscribe_queue("fills", "fills")
    publisher.publish(to_queue(ORDERS, "0", "1"))
    client = python_client()
    service, receiver, fills = client.transactional(Queue.durable_exclusive_queue("orders"))
    for end in (service.rollback, service.commit):
        assert texts(receiver, 1) == ["0"]
        fills.publish(end.__name__, Topic.of("fills"))
        end()
    client.close()
    assert contents(FILLS, publisher) == ["commit"]
    assert contents(ORDERS, publisher) == ["1"]
