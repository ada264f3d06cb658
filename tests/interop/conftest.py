from contextlib import ExitStack, closing

import pytest

from peers import c_session, python_api, solclient, spinwire

pytest.register_assert_rewrite("checks", "peers.guaranteed")


@pytest.fixture(autouse=True)
def vendor_log(request):
    """Fails a test in which the vendor's library logs a warning that the test does not allow."""
    warnings = solclient.watch_log()
    yield
    allowed = [phrase for mark in request.node.iter_markers("vendor_warns") for phrase in mark.args]
    assert [text for text in warnings if not any(phrase in text for phrase in allowed)] == []


@pytest.fixture
def start(vendor_log):
    """Waits until a peer is ready, and closes it after the test."""
    with ExitStack() as peers:

        def start(peer):
            peers.enter_context(closing(peer)).wait_until_ready()
            return peer

        yield start


@pytest.fixture
def broker(start):
    return start(spinwire.Broker())


@pytest.fixture
def c_client(start, broker):
    return lambda **properties: start(c_session.Session(broker.url, **properties))


@pytest.fixture
def python_client(start, broker):
    return lambda properties=None: start(python_api.Client(broker.url, properties))


@pytest.fixture
def spinwire_sub(start, broker):
    def spinwire_sub(*topics):
        options = [word for topic in topics for word in ("--topic", topic)]
        return start(spinwire.Subscriber("sub", "--url", broker.url, "--json", *options))

    return spinwire_sub


@pytest.fixture
def publish(sender, broker, c_client):
    """Publishes messages in the JSON form, from the side that the test's `sender` names."""
    if sender == "vendor":
        return c_client().publish
    return lambda messages: spinwire.publish(broker.url, messages)


@pytest.fixture
def subscribe(recipient, c_client, spinwire_sub):
    """Starts a subscriber on the side that the test's `recipient` names."""

    def vendor_sub(*topics):
        session = c_client()
        for topic in topics:
            session.subscribe(topic)
        return session

    return vendor_sub if recipient == "vendor" else spinwire_sub


def pytest_generate_tests(metafunc):
    """A test with both a sender and a recipient runs on every route that has the vendor on it."""
    if {"sender", "recipient"} <= set(metafunc.fixturenames):
        routes = [("vendor", "spinwire"), ("spinwire", "vendor"), ("vendor", "vendor")]
        metafunc.parametrize(("sender", "recipient"), routes, ids=map("-to-".join, routes))
