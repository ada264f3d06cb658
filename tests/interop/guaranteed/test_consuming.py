"""Flows from durable queues: binding, settling, sharing and browsing."""

import pytest

from checks import (
    FILLS,
    ORDERS,
    contents,
    every_kind_of_ack,
    history,
    manual_acks,
    numbers,
    refused,
    replication_ids,
    rest_of,
    texts,
    to_queue,
)
from peers import PATIENCE
from peers.guaranteed import Endpoint


@pytest.mark.parametrize("queues", [[{"queueName": "single", "maxBindCount": 1}]], ids=["single"])
def test_refused_binds_leave_the_session_usable(publisher, consumer):
    publisher.bind(Endpoint("single"))
    with refused("MAX_CLIENTS_FOR_QUEUE"):
        consumer.bind(Endpoint("single"))
    publisher.provision(Endpoint("news", topic=">"))
    publisher.bind(Endpoint("news", topic="news/>"))
    with refused("SUBSCRIPTION_MATCH_ERROR"):
        consumer.bind(Endpoint("news", topic="sport/>"))
    consumer.bind(Endpoint("mine", temporary=True))
    with refused("CANNOT_BIND_TO_QUEUE"):
        consumer.bind(Endpoint("mine", temporary=True))
    with refused("UNKNOWN_QUEUE_NAME"):
        consumer.bind(Endpoint("absent"))
    with refused("UNKNOWN_TE_NAME"):
        consumer.bind(Endpoint("absent", topic="news"))
    with refused("INVALID_SELECTOR"):
        consumer.bind(ORDERS, selector="side =")
    publisher.publish(to_queue(ORDERS, "1"))
    assert contents(ORDERS, consumer) == ["1"]


@manual_acks
def test_accepted_messages_are_gone_and_the_others_come_again(publisher, consumer, acks):
    publisher.publish(to_queue(ORDERS, *numbers(6)))
    flow = consumer.bind(ORDERS, acks=acks)
    first = flow.take(6)
    for index in (4, 0, 2):
        consumer.settle(flow, first[index])
    consumer.unbind(flow)

    # The publisher's side reads the ids this time, and must agree.
    again = rest_of(publisher.bind(ORDERS), publisher)
    assert history(again) == [("1", True, 2), ("3", True, 2), ("5", True, 2)]
    assert replication_ids(again) == replication_ids(first[1::2])


def test_a_failed_message_comes_again_until_it_is_accepted(publisher, consumer):
    publisher.publish(to_queue(ORDERS, "poison", "held"))
    flow = consumer.bind(ORDERS, acks="any outcome")
    first, _held = flow.take(2)
    message = first
    for count in (2, 3, 4):
        consumer.settle(flow, message, "Failed")
        message = flow.receive()
        assert history([message]) == [("poison", True, count)]
        assert message.replication_id == first.replication_id
    consumer.settle(flow, message)
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == ["held"]


def test_a_rejected_message_is_removed_alone(publisher, consumer):
    publisher.publish(to_queue(ORDERS, *numbers(3)))
    flow = consumer.bind(ORDERS, acks="any outcome")
    consumer.settle(flow, flow.take(3)[1], "Rejected")
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == ["0", "2"]


@pytest.mark.parametrize(
    "queues",
    [
        [
            {"queueName": "fills"},
            {"queueName": "q", "maxRedeliveryCount": 1, "deadMsgQueue": "fills"},
        ]
    ],
    ids=["dead"],
)
def test_dead_messages_move_to_their_queue(connect, sender, consumer):
    publisher, queue = connect(sender), Endpoint("q")
    publisher.publish(to_queue(queue, "rejected", "failed twice"))
    flow, dead = consumer.bind(queue, acks="any outcome"), publisher.bind(FILLS)
    consumer.settle(flow, flow.receive(), "Rejected")
    for _ in range(2):
        consumer.settle(flow, flow.receive(), "Failed")
    assert texts(dead.take(2)) == ["rejected", "failed twice"]
    assert rest_of(flow, publisher) == []


@manual_acks
def test_hundreds_of_scattered_acks_all_count(publisher, consumer, acks):
    publisher.publish(to_queue(ORDERS, *numbers(400)))
    flow = consumer.bind(ORDERS, acks=acks)
    for message in flow.take(400)[::-2]:
        consumer.settle(flow, message)
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == numbers(400)[::2]


def test_a_stopped_flow_gets_nothing_until_it_starts(publisher, consumer):
    shared = Endpoint("shared", non_exclusive=True)
    publisher.provision(shared)
    stopped, running = consumer.bind(shared, stopped=True, window=1), publisher.bind(shared)
    publisher.publish(to_queue(shared, *numbers(10)))
    assert texts(running.take(10)) == numbers(10)
    publisher.unbind(running)
    consumer.start(stopped)
    assert history(stopped.take(10)) == [(text, True, 2) for text in numbers(10)]


@pytest.mark.parametrize("ending", ["unbind", "cut link"])
def test_the_standby_takes_over_an_exclusive_queue(
    connect, link, publisher, sender, consumer, ending
):
    primary = connect(sender, link.url)
    active = primary.bind(ORDERS, active_indication=True)
    active.wait_for("active")
    standby = consumer.bind(ORDERS, active_indication=True)
    publisher.publish(to_queue(ORDERS, *numbers(10)))
    unsettled = active.take(10)
    consumer.subscribe("round/trip")
    assert standby.events.empty()
    assert standby.messages.empty()

    if ending == "unbind":
        for index in (7, 1, 0):
            primary.settle(active, unsettled.pop(index))
        primary.unbind(active)
    else:
        link.cut()
        # It comes back as the standby, still holding messages that are no longer its own.
        primary.inbox.wait_for("reconnected")
    standby.wait_for("active")
    publisher.publish(to_queue(ORDERS, "new"))
    *inherited, new = rest_of(standby, publisher)
    assert history(inherited) == [(text, True, 2) for text in texts(unsettled)]
    assert replication_ids(inherited) == replication_ids(unsettled)
    assert history([new]) == [("new", False, 1)]
    assert active.messages.empty()


@manual_acks
def test_a_consumer_that_lost_its_turn_gets_it_back(connect, link, publisher, recipient, acks):
    first = connect(recipient, link.url)
    flow = first.bind(ORDERS, acks=acks, active_indication=True)
    other = publisher.bind(ORDERS, active_indication=True)
    publisher.publish(to_queue(ORDERS, *numbers(4)))
    flow.take(4)
    link.cut()
    publisher.settle(other, other.take(4)[0])
    first.inbox.wait_for("reconnected")
    publisher.publish(to_queue(ORDERS, "meanwhile"))
    assert other.receive().text == "meanwhile"
    publisher.unbind(other)

    # The old deliveries are left unsettled, so all depends on the new ones.
    again = rest_of(flow, publisher)
    assert [(each.text, each.redelivered) for each in again] == [
        (text, True) for text in ("1", "2", "3", "meanwhile")
    ]
    for message in again:
        first.settle(flow, message)
    first.unbind(flow)
    assert contents(ORDERS, publisher) == []


@manual_acks
def test_consumers_share_a_non_exclusive_queue(publisher, consumer, acks):
    shared = Endpoint("shared", non_exclusive=True)
    publisher.provision(shared)
    leaving, staying = publisher.bind(shared), consumer.bind(shared, acks=acks)
    # A window opens with the flow's first ack, which follows the bind.
    for client in (publisher, consumer):
        client.subscribe("round/trip")
    publisher.publish(to_queue(shared, *numbers(20)))
    left, kept = leaving.take(10), staying.take(10)
    assert sorted([texts(left), texts(kept)]) == [numbers(20)[0::2], numbers(20)[1::2]]

    # These are older than the last that the other flow had, which must not take them for repeats.
    publisher.unbind(leaving)
    inherited = staying.take(10)
    assert history(inherited) == [(text, True, 2) for text in texts(left)]
    for message in inherited:
        consumer.settle(staying, message)
    consumer.unbind(staying)
    assert contents(shared, consumer) == texts(kept)


def test_browsing_removes_only_what_is_accepted(publisher, consumer):
    publisher.publish(to_queue(ORDERS, *numbers(5)))
    browser = consumer.bind(ORDERS, browse=True)
    seen = browser.take(5)
    publisher.publish(to_queue(ORDERS, "late"))
    assert texts([*seen, browser.receive()]) == [*numbers(5), "late"]
    consumer.settle(browser, seen[2])
    consumer.unbind(browser)

    consumed = rest_of(publisher.bind(ORDERS), publisher)
    assert history(consumed) == [(text, False, 1) for text in ("0", "1", "3", "4", "late")]
    assert consumed[0].replication_id == seen[0].replication_id


def test_a_browser_goes_through_many_windows(publisher, consumer):
    publisher.publish(to_queue(ORDERS, *numbers(12)))
    browser, seen = consumer.bind(ORDERS, browse=True, window=3), []
    for _ in range(4):
        seen += browser.take(3)
        consumer.start(browser)
    assert texts(seen) == numbers(12)


def test_a_no_local_flow_declines_its_own_session(publisher, consumer):
    flow = consumer.bind(ORDERS, no_local=True)
    consumer.send(to_queue(ORDERS, "own"))
    consumer.outcomes(1)
    publisher.publish(to_queue(ORDERS, "other"))
    assert texts(rest_of(flow, publisher)) == ["other"]


@every_kind_of_ack
def test_a_flow_resumes_after_a_cut_link(connect, link, publisher, recipient, acks):
    consumer = connect(recipient, link.url)
    flow = consumer.bind(ORDERS, acks=acks)
    link_lost_acks = link.lose("to broker")
    publisher.publish(to_queue(ORDERS, *numbers(4)))
    held = flow.take(4)
    if acks != "automatic":
        consumer.settle(flow, held.pop(2))
    assert link_lost_acks.wait(PATIENCE)
    link_lost_message = link.lose("to client")
    publisher.publish(to_queue(ORDERS, "in flight"))
    assert link_lost_message.wait(PATIENCE)
    link.cut()

    held += flow.take(1)
    assert held[-1].text == "in flight"
    for message in [] if acks == "automatic" else held[1:]:
        consumer.settle(flow, message)
    assert rest_of(flow, publisher) == []
    consumer.unbind(flow)
    assert contents(ORDERS, publisher) == ([] if acks == "automatic" else ["0"])
