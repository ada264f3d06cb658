"""The life of a vendor session on our broker."""

import signal
from queue import Empty
from threading import Event

import pytest
from solace.messaging.config.solace_properties import transport_layer_properties
from solace.messaging.messaging_service import ReconnectionListener

from checks import refused
from peers import PATIENCE, spinwire
from peers.c_session import Session
from peers.python_api import Client, receive

ALICE = {"username": "alice", "password": "sécret", "vpn_name": "trading"}


def test_keepalives_hold_an_idle_session_up(broker, c_client):
    session = c_client(keep_alive_interval_ms="500")
    assert session.events.get(timeout=PATIENCE) == "Session up"
    # Three unanswered keepalives would end it in half this time.
    with pytest.raises(Empty):
        session.events.get(timeout=4)

    broker.child.send_signal(signal.SIGSTOP)
    assert session.events.get(timeout=PATIENCE) == "Session down"


def test_the_vendor_comes_back_subscribed_after_a_broker_restart(start, broker):
    reconnected = Event()

    class Listener(ReconnectionListener):
        def on_reconnected(self, service_event):
            reconnected.set()

    quick_retries = {
        transport_layer_properties.RECONNECTION_ATTEMPTS: -1,
        transport_layer_properties.RECONNECTION_ATTEMPTS_WAIT_INTERVAL: 100,
    }
    client = start(Client(broker.url, quick_retries))
    client.service.add_reconnection_listener(Listener())
    receiver = client.receiver("news/>")

    broker.restart()
    assert reconnected.wait(PATIENCE)
    spinwire.run("pub", "--url", broker.url, "--topic", "news/1", "--message", "back")
    assert receive(receiver).get_payload_as_bytes() == b"back"
    client.close()


def test_a_rename_moves_the_inbox_and_frees_the_old_name(c_client):
    session = c_client(client_name="before")
    old_inbox = session.property("reply_to_default_dest")
    session.update(client_name="after")
    session.update(application_description="renamed")
    new_inbox = session.property("reply_to_default_dest")
    assert new_inbox != old_inbox

    successor = c_client(client_name="before", username="someone-else")
    successor.publish({"destination": {"topic": topic}} for topic in (old_inbox, new_inbox))
    assert session.receive()["destination"] == {"topic": new_inbox}
    assert successor.receive()["destination"] == {"topic": old_inbox}
    with refused("CLIENT_NAME_ALREADY_IN_USE"):
        c_client(client_name="after", username="someone-else")


def test_a_slow_consumer_is_told_of_each_gap(c_client):
    slow = c_client(keep_alive_interval_ms="0")
    slow.subscribe("flood")
    slow.reading.clear()
    # More than the broker keeps for one subscriber by default, with the sockets' buffers on top.
    count = 120
    flood = {"destination": {"topic": "flood"}, "payload": {"bytes": "00" * 2**20}}
    c_client().publish(flood | {"sequence_number": number} for number in range(1, count + 1))
    slow.reading.set()

    last, gaps = 0, 0
    while last < count:
        message = slow.receive()
        after_a_gap = message["sequence_number"] != last + 1
        assert message.get("discard_indication", False) == after_a_gap
        last, gaps = message["sequence_number"], gaps + after_a_gap
    assert gaps > 0


class TestRefusals:
    @pytest.fixture
    def broker(self, start):
        return start(spinwire.Broker("--user", "trading/alice:sécret", "--max-connections", "2"))

    @pytest.mark.parametrize(
        ("change", "sub_code"),
        [
            ({"password": "wrong"}, "LOGIN_FAILURE"),
            ({"username": "bob"}, "LOGIN_FAILURE"),
            ({"vpn_name": "other"}, "MSG_VPN_NOT_ALLOWED"),
        ],
    )
    def test_a_bad_login(self, c_client, change, sub_code):
        assert c_client(**ALICE).property("vpn_name_in_use") == "trading"
        with refused(sub_code):
            c_client(**ALICE | change)

    def test_one_client_too_many(self, c_client):
        c_client(**ALICE)
        c_client(**ALICE)
        with refused("TOO_MANY_CLIENTS"):
            c_client(**ALICE)

    @pytest.mark.parametrize(
        ("action", "topic", "sub_code"),
        [
            (Session.subscribe, "held", "SUBSCRIPTION_ALREADY_PRESENT"),
            (Session.subscribe, "#share/g*/a", "SUBSCRIPTION_INVALID"),
            (Session.subscribe, "#P2P/>", "SUBSCRIPTION_ACL_DENIED"),
            (Session.unsubscribe, "another", "SUBSCRIPTION_NOT_FOUND"),
        ],
    )
    def test_a_bad_subscription_leaves_the_session_up(self, c_client, action, topic, sub_code):
        session = c_client(**ALICE, ignore_dup_subscription_error="0")
        session.subscribe("held")
        with refused(sub_code):
            action(session, topic)
        session.unsubscribe("held")
