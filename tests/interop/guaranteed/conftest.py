"""Each scenario has two roles, and runs with every cast that has the vendor's client in it."""

import json

import pytest

from checks import FILLS, ORDERS
from peers import c_client, rust_client, spinwire
from peers.link import Link

SIDES = {"vendor": c_client.Client, "spinwire": rust_client.Client}


@pytest.fixture
def queues():
    """The broker's `--queues`. A test may parametrise it."""
    return []


@pytest.fixture
def data_dir(tmp_path):
    """A test parametrises it as None for a broker in memory."""
    return tmp_path / "spool"


@pytest.fixture
def broker(data_dir, start, tmp_path, queues):
    definitions = tmp_path / "queues.json"
    definitions.write_text(json.dumps(queues))
    return start(spinwire.Broker("--queues", str(definitions), data_dir=data_dir))


@pytest.fixture
def connect(start, broker):
    """Connects a client of one side, to the broker unless a URL is given."""
    return lambda side, url=None, **settings: start(SIDES[side](url or broker.url, **settings))


@pytest.fixture
def link(start, broker):
    return start(Link(broker.url))


@pytest.fixture
def publisher(connect, sender):
    """A client that has made the queues `orders` and `fills`."""
    client = connect(sender)
    client.provision(ORDERS)
    client.provision(FILLS)
    return client


@pytest.fixture
def consumer(connect, recipient):
    return connect(recipient)
