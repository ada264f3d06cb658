"""Who gets a message. A last message that all receive shows that no other is on its way."""

import csv
from collections import defaultdict
from pathlib import Path

import pytest
from solace.messaging.resources.topic import Topic

from peers.python_api import receive

END = "end"


def to(*topics, **headers):
    return [{"destination": {"topic": topic}, **headers} for topic in topics]


def topics_until_the_end(subscriber):
    return list(iter(lambda: subscriber.receive()["destination"]["topic"], END))


def documented_matches():
    """For each subscription, some topics and whether they match it."""
    cases = defaultdict(dict)
    with (Path(__file__).parents[1] / "data/topic-cases.tsv").open() as table:
        for row in csv.DictReader(table, delimiter="\t"):
            if row["result"] != "invalid":
                cases[row["subscription"]][row["topic"]] = row["result"] == "match"
    return cases


MATCHES = documented_matches()


@pytest.mark.parametrize("subscription", MATCHES)
def test_wildcards_match_as_solace_documents(subscription, publish, subscribe):
    topics = MATCHES[subscription]
    subscriber = subscribe(subscription, END)
    publish(to(*topics, END))
    assert topics_until_the_end(subscriber) == [topic for topic in topics if topics[topic]]


def test_overlapping_subscriptions_deliver_once(publish, subscribe):
    subscriber = subscribe("a/b", "a/*", "a/>", END)
    publish(to("a/b", "a/b/c", "b", END))
    assert topics_until_the_end(subscriber) == ["a/b", "a/b/c"]


def test_a_shared_subscription_divides_messages_among_its_members(publish, subscribe):
    jobs = [f"jobs/{number:02}" for number in range(40)]
    members = [subscribe("#share/workers/jobs/>", END) for _ in range(2)]
    other_group = subscribe("#share/auditors/jobs/>", END)
    publish(to(*jobs, END))
    first, second = map(topics_until_the_end, members)
    assert first
    assert second
    assert sorted(first + second) == jobs
    assert topics_until_the_end(other_group) == jobs


def test_the_vendor_and_spinwire_can_be_members_of_one_share(python_client, spinwire_sub):
    jobs = [f"jobs/{number:02}" for number in range(40)]
    ours = spinwire_sub("#share/workers/jobs/>", END)
    theirs = python_client().receiver("jobs/>", share="workers")
    publisher = python_client().publisher()
    for topic in [*jobs, END]:
        publisher.publish("", Topic.of(topic))
    taken = topics_until_the_end(ours)
    assert 0 < len(taken) < len(jobs)
    rest = [job for job in jobs if job not in taken]
    assert [receive(theirs).get_destination_name() for _ in rest] == rest


def test_deliver_to_one_reaches_one_subscriber(publish, subscribe):
    subscribers = [subscribe("once", END) for _ in range(3)]
    publish(to("once", deliver_to_one=True) + to(END))
    assert sorted(map(topics_until_the_end, subscribers)) == [[], [], ["once"]]


def test_the_vendor_unsubscribes(c_client):
    session = c_client()
    for topic in ("kept", "dropped", END):
        session.subscribe(topic)
    session.unsubscribe("dropped")
    session.publish(to("dropped", "kept", END))
    assert topics_until_the_end(session) == ["kept"]


def test_no_local_keeps_the_vendor_from_hearing_itself(c_client):
    deaf, other = c_client(no_local="1"), c_client()
    for session in (deaf, other):
        session.subscribe(">")
    deaf.publish(to("from/deaf"))
    other.publish(to("from/other", END))
    assert topics_until_the_end(deaf) == ["from/other"]
    assert topics_until_the_end(other) == ["from/deaf", "from/other"]
