"""The broker ends by SIGKILL and starts again, while both clients stay."""

import os
import signal

import pytest

from checks import (
    ORDERS,
    contents,
    every_kind_of_ack,
    manual_acks,
    numbers,
    rest_of,
    texts,
    to_queue,
    to_topic,
)
from peers.guaranteed import Endpoint


def restart(broker, *clients):
    broker.restart()
    for client in clients:
        client.inbox.wait_for("reconnected")


@every_kind_of_ack
def test_traffic_in_flight_is_not_lost(broker, publisher, consumer, acks):
    flow, received = consumer.bind(ORDERS, acks=acks, window=20), []
    messages = to_queue(ORDERS, *numbers(450))

    def consume(message):
        received.append(message)
        if acks != "automatic":
            consumer.settle(flow, message)
        return message.text

    # Each kill meets messages on their way in, on their way out, unsettled and just settled.
    for start in range(0, 450, 150):
        publisher.send(messages[start : start + 110])
        while consume(flow.receive()) != messages[start + 50].text:
            pass
        publisher.send(messages[start + 110 : start + 150])
        restart(broker, publisher, consumer)
    assert publisher.outcomes(450) == ["ok"] * 450
    for message in rest_of(flow, publisher):
        consume(message)

    # A message may come twice, but only as itself and flagged: none may be stored twice.
    firsts = {}
    for message in received:
        first = firsts.setdefault(message.text, message)
        assert message is first or message.redelivered
        assert message.replication_id == first.replication_id
    assert list(firsts) == texts(messages)
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == []


def test_endpoints_subscriptions_and_unsettled_messages_survive(broker, publisher, consumer):
    news, small = Endpoint("news", topic="news/>"), Endpoint("small", max_message_size=100)
    for endpoint in (news, small):
        publisher.provision(endpoint)
    publisher.subscribe_queue("orders", "news/>")
    consumer.unbind(consumer.bind(news))
    flow = consumer.bind(ORDERS)
    publisher.publish(to_topic("news/1", *numbers(3)))
    before = flow.take(3)
    consumer.settle(flow, before.pop(1))
    consumer.unbind(flow)
    # Its acknowledgement shows that all before it is on disk.
    publisher.publish(to_queue(small, "synced"))

    restart(broker, publisher, consumer)
    publisher.send(to_topic("news/2", "new") + to_queue(small, "x" * 200))
    assert publisher.outcomes(2) == ["ok", "MESSAGE_TOO_LARGE"]
    *again, new = rest_of(consumer.bind(ORDERS), publisher)
    assert [(each.text, each.replication_id, each.redelivered) for each in again] == [
        (each.text, each.replication_id, True) for each in before
    ]
    assert (new.text, new.redelivered) == ("new", False)
    assert texts(rest_of(consumer.bind(news), publisher, "news/end")) == [*numbers(3), "new"]


@manual_acks
def test_messages_held_through_a_restart_can_be_settled(broker, publisher, consumer, acks):
    flow = consumer.bind(ORDERS, acks=acks)
    publisher.publish(to_queue(ORDERS, *numbers(4)))
    held = flow.take(4)
    restart(broker, publisher, consumer)
    again = rest_of(flow, publisher)
    assert all(message.redelivered for message in again)
    for message in held + again:
        if message.text != "1":
            consumer.settle(flow, message)
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == ["1"]


def test_answers_lost_in_a_crash_come_again(broker, connect, link, sender, consumer):
    consumer.provision(ORDERS)
    publisher = connect(sender, link.url)
    publisher.publish(to_queue(ORDERS, "before"))
    browser = consumer.bind(ORDERS, browse=True)
    link.lose("to client")
    publisher.send(
        to_queue(ORDERS, "1") + to_queue(Endpoint("absent"), "2") + to_queue(ORDERS, "3")
    )
    assert texts(browser.take(3)) == ["before", "1", "3"]
    consumer.unbind(browser)
    consumer.publish(to_queue(ORDERS, "synced"))
    restart(broker, consumer)
    assert publisher.outcomes(3) == ["ok", "QUEUE_NOT_FOUND", "ok"]
    assert contents(ORDERS, consumer) == ["before", "1", "3", "synced"]


@pytest.mark.parametrize(
    ("data_dir", "queues"), [(None, [{"queueName": "orders"}])], ids=["memory"]
)
@every_kind_of_ack
def test_clients_start_afresh_with_a_broker_in_memory(broker, connect, sender, consumer, acks):
    publisher, flow = connect(sender), consumer.bind(ORDERS, acks=acks)
    publisher.publish(to_queue(ORDERS, *numbers(20)))
    flow.take(20)
    broker.child.send_signal(signal.SIGSTOP)
    os.waitpid(broker.child.pid, os.WUNTRACED)
    publisher.send(to_queue(ORDERS, "unanswered"))

    restart(broker, consumer)
    publisher.inbox.wait_for("republishing")
    assert publisher.outcomes(1) == ["ok"]
    # The new broker's messages must not be mistaken for the twenty that the flow has had.
    publisher.publish(to_queue(ORDERS, "new"))
    assert texts(rest_of(flow, publisher)) == ["unanswered", "new"]
