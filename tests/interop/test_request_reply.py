"""Each side's own request call, answered by the other side's own reply call."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from solace.messaging.resources.topic import Topic

from peers import PATIENCE, spinwire
from peers.python_api import PATIENCE_MS, receive

SERVICE = "svc/echo"
QUESTIONS = [f"question {number}" for number in range(20)]


@pytest.fixture
def vendor_echo(python_client):
    """The vendor's replier, echoing one round of questions from a thread of its own."""
    client = python_client()
    receiver = client.replier(SERVICE)

    def serve():
        for _ in QUESTIONS:
            request, replier = receive(receiver)
            replier.reply(client.service.message_builder().build(request.get_payload_as_string()))

    with ThreadPoolExecutor(1) as thread:
        served = thread.submit(serve)
        yield
        served.result()


@pytest.fixture(params=["spinwire", "vendor"])
def echo(request, start, broker):
    if request.param == "vendor":
        request.getfixturevalue("vendor_echo")
    else:
        start(spinwire.Subscriber("reply", "--url", broker.url, "--topic", SERVICE))


@pytest.mark.usefixtures("echo")
def test_the_vendor_asks_one_at_a_time(python_client):
    client = python_client()
    requester, builder = client.requester(), client.service.message_builder()
    for question in QUESTIONS:
        message = builder.build(question)
        reply = requester.publish_await_response(message, Topic.of(SERVICE), PATIENCE_MS)
        assert reply.get_payload_as_string() == question


@pytest.mark.usefixtures("echo")
def test_the_vendor_has_many_requests_in_flight(python_client):
    client = python_client()
    requester, builder = client.requester(), client.service.message_builder()
    replies = [
        requester.publish(builder.build(question), Topic.of(SERVICE), PATIENCE_MS)
        for question in QUESTIONS
    ]
    assert [reply.result(PATIENCE).get_payload_as_string() for reply in replies] == QUESTIONS


@pytest.mark.usefixtures("vendor_echo")
def test_spinwire_has_many_requests_in_flight(broker):
    lines = "".join(f"{question}\n" for question in QUESTIONS)
    options = ["--url", broker.url, "--topic", SERVICE, "--text", "--timeout", str(PATIENCE)]
    assert spinwire.run("request", *options, stdin=lines) == lines
