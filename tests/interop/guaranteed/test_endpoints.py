"""Provisioning, queue subscriptions, topic endpoints and temporary endpoints."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from checks import ORDERS, contents, numbers, refused, rest_of, texts, to_queue, to_topic
from peers import PATIENCE
from peers.guaranteed import Endpoint

TEMPORARY = Endpoint(temporary=True)
NEWS = Endpoint("news", topic="news/>")


def test_provisioning_again_keeps_the_queue_unless_the_settings_differ(publisher, consumer):
    queue = Endpoint("eu/größe", non_exclusive=True, quota_mb=5, max_message_size=9999)
    publisher.provision(queue)
    publisher.publish(to_queue(queue, "kept"))
    consumer.provision(queue)
    with refused("ENDPOINT_PROPERTY_MISMATCH"):
        consumer.provision(replace(queue, quota_mb=6))
    assert contents(queue, consumer) == ["kept"]


def test_the_vendor_can_tell_whether_an_endpoint_existed(connect):
    client = connect("vendor")
    for endpoint, absence in [(ORDERS, "UNKNOWN_QUEUE_NAME"), (NEWS, "UNKNOWN_TE_NAME")]:
        client.provision(endpoint, flags=0)
        with refused("ENDPOINT_ALREADY_EXISTS"):
            client.provision(endpoint, flags=0)
        client.deprovision(endpoint, flags=0)
        with refused(absence):
            client.deprovision(endpoint, flags=0)


def test_deleting_a_queue_ends_its_flows_messages_and_subscriptions(publisher, consumer):
    publisher.subscribe_queue("orders", "orders/>")
    flow = consumer.bind(ORDERS)
    publisher.publish(to_queue(ORDERS, "deleted"))
    flow.receive()
    publisher.deprovision(ORDERS)
    flow.wait_for("down")
    publisher.send(to_queue(ORDERS, "refused"))
    assert publisher.outcomes(1) == ["QUEUE_NOT_FOUND"]

    consumer.provision(ORDERS)
    publisher.publish(to_topic("orders/new", "not attracted"))
    assert contents(ORDERS, consumer) == []


def test_others_may_do_only_what_the_owner_allows(connect, publisher, recipient):
    private, readable = Endpoint("private", others_may="none"), Endpoint("read", others_may="read")
    usable = Endpoint("usable", others_may="consume")
    for queue in (private, readable, usable):
        publisher.provision(queue)
        publisher.publish(to_queue(queue, queue.name))
    other = connect(recipient, username="other")
    for forbidden in [
        lambda: other.bind(private, browse=True),
        lambda: other.bind(readable),
        lambda: other.subscribe_queue("usable", "more"),
        lambda: other.deprovision(usable),
    ]:
        with refused("PERMISSION_NOT_ALLOWED"):
            forbidden()
    assert other.bind(readable, browse=True).receive().text == "read"
    assert contents(usable, other) == ["usable"]


def test_queue_subscriptions_and_exceptions_come_and_go(publisher, consumer):
    def attracted():
        topics = ["eu/buy", "eu/test", "us/buy"]
        publisher.publish([message for topic in topics for message in to_topic(topic, topic)])
        return contents(ORDERS, consumer)

    for topic in ("eu/>", "eu/>", "!*/test"):
        consumer.subscribe_queue("orders", topic)
    assert attracted() == ["eu/buy"]
    publisher.unsubscribe_queue("orders", "!*/test")
    assert attracted() == ["eu/buy", "eu/test"]
    consumer.unsubscribe_queue("orders", "eu/>")
    assert attracted() == []
    with refused("UNKNOWN_QUEUE_NAME"):
        consumer.subscribe_queue("absent", "eu/>")


def test_a_topic_endpoint_keeps_messages_until_its_topic_changes(publisher, consumer):
    publisher.provision(NEWS)
    consumer.unbind(consumer.bind(NEWS))
    publisher.publish(to_topic("news/1", "while away") + to_topic("sport/1", "unmatched"))
    flow = consumer.bind(NEWS)
    [message] = rest_of(flow, publisher, "news/end")
    assert (message.destination, message.text) == ({"topic": "news/1"}, "while away")
    consumer.unbind(flow)

    flow = consumer.bind(replace(NEWS, topic="sport/>"))
    publisher.publish(to_topic("news/2", "unmatched") + to_topic("sport/2", "matched"))
    assert texts(rest_of(flow, publisher, "sport/end")) == ["matched"]


def test_a_topic_endpoint_is_unsubscribed_only_when_unbound(publisher, consumer):
    publisher.provision(NEWS)
    flow = consumer.bind(NEWS)
    with refused("UNSUBSCRIBE_NOT_ALLOWED_CLIENTS_BOUND"):
        publisher.unsubscribe_topic_endpoint("news")
    consumer.unbind(flow)
    publisher.unsubscribe_topic_endpoint("news")
    publisher.publish(to_topic("news/1", "unmatched"))
    assert rest_of(consumer.bind(NEWS), publisher, "news/end") == []


def test_consumers_share_a_non_exclusive_topic_endpoint(publisher, consumer):
    publisher.provision(replace(NEWS, non_exclusive=True))
    flows = [client.bind(NEWS) for client in (publisher, consumer)]
    for client in (publisher, consumer):
        client.subscribe("round/trip")
    publisher.publish(to_topic("news/1", *numbers(6)))
    assert sorted(texts(flow.take(3)) for flow in flows) == [["0", "2", "4"], ["1", "3", "5"]]


def test_a_temporary_topic_endpoint_lasts_as_long_as_its_flow(publisher, consumer):
    endpoint = replace(TEMPORARY, topic="news/>")
    flow = consumer.bind(endpoint)
    publisher.publish(to_topic("news/1", "first"))
    assert texts(rest_of(flow, publisher, "news/end")) == ["first"]
    consumer.unbind(flow)
    assert rest_of(consumer.bind(endpoint), publisher, "news/end") == []


@pytest.mark.parametrize("name", ["", "replies"], ids=["anonymous", "named"])
def test_a_temporary_queue_lasts_as_long_as_its_flow(publisher, consumer, name):
    flow = consumer.bind(replace(TEMPORARY, name=name))
    assert flow.name.startswith("#P2P/QTMP/")
    assert flow.name.endswith(name)
    consumer.subscribe_queue(flow.name, "news/>")
    sent = to_queue(flow, "addressed") + to_topic("news/1", "attracted")
    publisher.publish(sent)
    assert [(each.destination, each.text) for each in flow.take(2)] == [
        (each.destination, each.text) for each in sent
    ]
    consumer.unbind(flow)
    publisher.send(to_queue(flow, "too late"))
    assert publisher.outcomes(1) == ["QUEUE_NOT_FOUND"]


def test_temporary_endpoints_outlive_a_cut_link(connect, link, publisher, recipient):
    consumer = connect(recipient, link.url)
    queue, topic = consumer.bind(TEMPORARY), consumer.bind(replace(TEMPORARY, topic="news/>"))
    consumer.subscribe_queue(queue.name, "news/>")
    lost = link.lose("to client")
    publisher.publish(to_topic("news/1", "in flight"))
    assert lost.wait(PATIENCE)
    link.cut()
    publisher.publish(to_topic("news/2", "during"))
    consumer.inbox.wait_for("reconnected")
    publisher.publish(to_topic("news/3", "after"))
    for flow in (queue, topic):
        assert texts(flow.take(3)) == ["in flight", "during", "after"]


def test_guaranteed_requests_are_answered_through_a_temporary_queue(publisher, consumer):
    requests, replies = consumer.bind(ORDERS, acks="automatic"), publisher.bind(TEMPORARY)

    def serve():
        for _ in range(5):
            request = requests.receive()
            consumer.reply(request, f"answer to {request.text}")

    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(serve)
        for request in to_queue(ORDERS, *numbers(5)):
            reply = publisher.request(replies, request)
            assert reply.text == f"answer to {request.text}"
            assert (reply.destination, reply.delivery_mode) == (
                {"queue": replies.name},
                "Persistent",
            )
        served.result()
