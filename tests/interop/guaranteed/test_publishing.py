"""Guaranteed messages on their way into queues, and the broker's answers."""

import random
from dataclasses import replace

from checks import (
    FILLS,
    ORDERS,
    contents,
    numbers,
    replication_ids,
    rest_of,
    texts,
    to_queue,
    to_topic,
)
from peers import PATIENCE
from peers.guaranteed import Endpoint

MODES = ["Persistent", "NonPersistent"]


def test_a_message_keeps_its_destination_and_mode(publisher, consumer):
    publisher.subscribe_queue("orders", "orders/>")
    sent = [
        message
        for mode in MODES
        for message in to_queue(ORDERS, "grüße", mode=mode) + to_topic("orders/é", "", mode=mode)
    ]
    publisher.publish(sent)
    received = rest_of(consumer.bind(ORDERS), publisher)
    assert [(each.destination, each.text, each.delivery_mode) for each in received] == [
        (each.destination, each.text, each.delivery_mode) for each in sent
    ]
    assert {(each.redelivered, each.delivery_count) for each in received} == {(False, 1)}
    ids = replication_ids(received)
    assert ids == sorted(set(ids))


def test_many_windows_of_messages_arrive_once_and_in_order(publisher, consumer):
    flow = consumer.bind(ORDERS, acks="automatic")
    publisher.publish(to_queue(ORDERS, *numbers(1000)))
    assert texts(rest_of(flow, publisher)) == numbers(1000)
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == []


def test_a_topic_reaches_each_matching_queue_once(publisher, consumer):
    for queue, topic in [("orders", "eu/>"), ("orders", "*/buy"), ("fills", "eu/buy")]:
        publisher.subscribe_queue(queue, topic)
    topics = ["eu/buy", "us/sell", "eu/sell"]
    publisher.publish([message for topic in topics for message in to_topic(topic, topic)])
    assert contents(ORDERS, consumer) == ["eu/buy", "eu/sell"]
    assert contents(FILLS, consumer) == ["eu/buy"]


def test_a_direct_message_is_promoted_into_a_queue(publisher, consumer):
    publisher.subscribe_queue("orders", "orders/>")
    flow = consumer.bind(ORDERS)
    sent = to_topic("orders/new", "attracted") + to_queue(ORDERS, "addressed")
    publisher.send(replace(message, delivery_mode="Direct") for message in sent)
    assert [(each.destination, each.text, each.delivery_mode) for each in flow.take(2)] == [
        (each.destination, each.text, "NonPersistent") for each in sent
    ]
    consumer.unbind(flow)
    assert contents(ORDERS, consumer) == ["attracted", "addressed"]


def test_a_guaranteed_message_is_demoted_for_a_subscriber(publisher, consumer):
    publisher.subscribe_queue("orders", "orders/kept")
    consumer.subscribe("orders/>")
    publisher.publish(to_topic("orders/kept", "1") + to_topic("orders/2", "2", mode=MODES[1]))
    received = consumer.inbox.take(2)
    assert [(each.text, each.delivery_mode) for each in received] == [
        ("1", "Direct"),
        ("2", "Direct"),
    ]
    assert contents(ORDERS, consumer) == ["1"]


def test_a_10_mb_message_arrives_intact_between_small_ones(publisher, consumer):
    sent = ["before", random.Random(3).randbytes(5_000_000).hex(), "after"]
    large = Endpoint("large", max_message_size=11_000_000)
    publisher.provision(large)
    publisher.publish(to_queue(large, *sent))
    is_intact = contents(large, consumer) == sent
    assert is_intact


def test_only_the_refused_messages_are_rejected(publisher, consumer):
    small = Endpoint("small", max_message_size=1000)
    publisher.provision(small)
    publisher.send(
        to_queue(small, "1")
        + to_queue(Endpoint("absent"), "lost", "lost too")
        + to_queue(small, "2", "x" * 2000, "3")
    )
    assert publisher.outcomes(6) == [
        *("ok", "QUEUE_NOT_FOUND", "QUEUE_NOT_FOUND"),
        *("ok", "MESSAGE_TOO_LARGE", "ok"),
    ]
    assert contents(small, consumer) == ["1", "2", "3"]


def test_a_full_queue_rejects_a_message_for_all_until_it_is_drained(publisher, consumer):
    small = Endpoint("small", quota_mb=1)
    publisher.provision(small)
    for queue in ("small", "orders"):
        publisher.subscribe_queue(queue, "bulk")
    first, second, third = (to_topic("bulk", letter * 700_000) for letter in "abc")
    publisher.send(first + second)
    assert publisher.outcomes(2) == ["ok", "SPOOL_OVER_QUOTA"]

    assert [text[0] for text in contents(small, consumer)] == ["a"]
    publisher.publish(third)
    assert [text[0] for text in contents(ORDERS, consumer)] == ["a", "c"]


def test_messages_lost_with_the_link_are_sent_again(connect, link, sender, consumer):
    consumer.provision(ORDERS)
    publisher = connect(sender, link.url)
    publisher.publish(to_queue(ORDERS, "before"))
    lost = link.lose("to broker")
    publisher.send(to_queue(ORDERS, *numbers(5)))
    assert lost.wait(PATIENCE)
    link.cut()
    assert publisher.outcomes(5) == ["ok"] * 5
    assert contents(ORDERS, consumer) == ["before", *numbers(5)]


def test_answers_lost_with_the_link_come_again(connect, link, sender, consumer):
    consumer.provision(ORDERS)
    flow, publisher = consumer.bind(ORDERS), connect(sender, link.url)
    publisher.publish(to_queue(ORDERS, "before"))
    link.lose("to client")
    publisher.send(
        to_queue(ORDERS, "1") + to_queue(Endpoint("absent"), "2") + to_queue(ORDERS, "3")
    )
    assert texts(flow.take(3)) == ["before", "1", "3"]
    link.cut()
    assert publisher.outcomes(3) == ["ok", "QUEUE_NOT_FOUND", "ok"]
    assert rest_of(flow, publisher) == []
