"""Local transactions. The sender transacts, and the recipient feeds and watches the queues."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from checks import (
    FILLS,
    ORDERS,
    contents,
    history,
    numbers,
    refused,
    replication_ids,
    rest_of,
    texts,
    to_queue,
)
from peers import PATIENCE, Refused, RolledBack
from peers.guaranteed import Endpoint


@pytest.fixture
def watcher(consumer):
    """It has put the orders 0, 1 and 2 in their queue."""
    consumer.provision(ORDERS)
    consumer.provision(FILLS)
    consumer.publish(to_queue(ORDERS, *numbers(3)))
    return consumer


@pytest.fixture
def worker(connect, link, sender):
    return connect(sender, link.url)


@pytest.fixture
def transacted(worker, watcher):
    transacted = worker.open_transacted()
    transacted.bind(ORDERS)
    return transacted


def fill(transacted, count):
    """Takes orders and publishes a fill for each."""
    orders = [transacted.receive() for _ in range(count)]
    for message in to_queue(FILLS, *texts(orders)):
        transacted.send(message)
    return orders


def assert_filled(count, worker, watcher):
    """The first `count` orders have become fills, and the others are still there."""
    worker.close()
    assert contents(FILLS, watcher) == numbers(count)
    # The broker keeps a lost client's transaction for a while, so a consumer would have to wait.
    assert texts(rest_of(watcher.bind(ORDERS, browse=True), watcher)) == numbers(3)[count:]


def test_nothing_shows_until_the_commit(transacted, worker, watcher):
    fill(transacted, 2)
    worker.subscribe("round/trip")
    assert contents(FILLS, watcher) == []
    transacted.commit()
    assert_filled(2, worker, watcher)


def test_a_rollback_drops_what_was_sent_and_returns_what_was_taken(transacted, worker, watcher):
    first = fill(transacted, 2)
    for count in (2, 3):
        transacted.rollback()
        again = fill(transacted, 2)
        assert history(again) == [("0", True, count), ("1", True, count)]
        assert replication_ids(again) == replication_ids(first)
    transacted.commit()
    assert_filled(2, worker, watcher)


def test_transactions_follow_one_another(transacted, worker, watcher):
    transacted.commit()
    transacted.rollback()
    for _ in range(3):
        fill(transacted, 1)
        transacted.rollback()
        fill(transacted, 1)
        transacted.commit()
    assert_filled(3, worker, watcher)


def test_a_large_transaction_is_whole(transacted, watcher):
    watcher.publish(to_queue(ORDERS, *numbers(120)[3:]))
    fill(transacted, 120)
    transacted.commit()
    assert contents(FILLS, watcher) == numbers(120)


@pytest.mark.parametrize(
    ("queue", "sub_code"),
    [("absent", "QUEUE_NOT_FOUND"), ("small", "SPOOL_OVER_QUOTA")],
)
def test_a_failed_commit_undoes_everything(transacted, worker, watcher, queue, sub_code):
    small = Endpoint("small", quota_mb=1)
    watcher.provision(small)
    fill(transacted, 2)
    for message in to_queue(Endpoint(queue), *["x" * 700_000] * 2):
        transacted.send(message)
    with refused(sub_code, RolledBack):
        transacted.commit()
    assert contents(small, watcher) == []

    assert fill(transacted, 1)[0].redelivered
    transacted.commit()
    assert_filled(1, worker, watcher)


def test_an_open_transaction_survives_a_cut_link(transacted, worker, watcher, link):
    fill(transacted, 1)
    worker.subscribe("round/trip")
    lost = link.lose("to broker")
    fill(transacted, 1)
    assert lost.wait(PATIENCE)
    link.cut()
    worker.inbox.wait_for("reconnected")
    fill(transacted, 1)
    transacted.commit()
    assert_filled(3, worker, watcher)


@pytest.mark.parametrize("direction", ["to broker", "to client"])
def test_a_commit_that_is_cut_short_happens_once(transacted, worker, watcher, link, direction):
    fills = watcher.bind(FILLS)
    fill(transacted, 2)
    worker.subscribe("round/trip")
    lost = link.lose(direction)
    with ThreadPoolExecutor(1) as thread:
        commit = thread.submit(transacted.commit)
        if direction == "to client":
            assert texts(fills.take(2)) == numbers(2)
        assert lost.wait(PATIENCE)
        link.cut()
        commit.result(PATIENCE)
    watcher.unbind(fills)
    fill(transacted, 1)
    transacted.commit()
    assert_filled(3, worker, watcher)


def test_a_restart_keeps_commits_and_fails_the_open_transaction(
    transacted, worker, watcher, broker
):
    fill(transacted, 1)
    transacted.commit()
    fill(transacted, 1)
    broker.restart()
    for client in (worker, watcher):
        client.inbox.wait_for("reconnected")
    with pytest.raises(Refused):
        transacted.commit()
    assert_filled(1, worker, watcher)
