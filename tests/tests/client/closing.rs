//! Disconnecting and closing, and the report of what was left.

use std::time::{Duration, Instant};

use spinwire::{Error, Event, Outgoing, SendError, Session, State};
use spinwire_tests::{Client, Mock, Mode, PATIENCE, Relay, broker, eventually, together, url};

use crate::{SENDING_MODES, assert_matches, fill, subscriber};

#[test]
fn closing_or_dropping_delivers_all_that_was_accepted() {
    Mode::each(|mode| {
        let broker = broker();
        for (round, explicit) in [(1, true), (2, false), (3, true), (4, false)] {
            let keepalives = if round > 2 { "1m" } else { "0" };
            // Its own messages come back unread, which must not turn the close into a reset.
            let settings =
                format!("close_timeout=30s&dispatch_ring_size=4k&keepalive_interval={keepalives}");
            let mut client = subscriber(mode, &broker.url(), &settings);
            client.send("data", 0..5000, 500);
            if explicit {
                assert!(client.close().is_clean());
            } else {
                drop(client);
            }
            eventually(|| broker.counters().clients == 0);
            assert_eq!(broker.counters().messages_in, round * 5000);
        }
    });
}

#[test]
fn closing_on_a_silent_peer_keeps_its_limit_and_accounts_for_every_message() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, _peer) = mock.connect(mode, "send_timeout=30ms");
        let (accepted, start) = (fill(&mut client), Instant::now());
        let report = client.close();
        assert!(start.elapsed() < Duration::from_secs(4));
        assert!(report.unsent > 0 && report.unconfirmed > 0, "{report}");
        assert_eq!(report.unsent + report.unconfirmed, accepted);
    });
}

#[test]
fn a_broker_that_hung_up_first_has_confirmed_nothing() {
    let mock = Mock::listen();
    let (mut client, mut peer) =
        mock.connect(Mode::Inline, "close_timeout=30s&keepalive_interval=1m");
    peer.finish_sending();
    client.send("data", 0..10, 8);
    let report = client.close();
    assert_eq!(report.unconfirmed + report.unsent, 10);
}

#[test]
fn a_peer_that_ignores_keepalives_confirms_by_closing_in_turn() {
    let mock = Mock::listen();
    let (mut client, mut peer) =
        mock.connect(Mode::Inline, "close_timeout=30s&keepalive_interval=1m");
    client.send("data", 0..10, 8);
    let (report, ()) = together(
        || client.close(),
        move || while peer.try_frame().is_some() {},
    );
    assert!(report.is_clean(), "{report}");
}

#[test]
fn closing_during_an_outage_reports_what_was_queued() {
    let broker = broker();
    Mode::each(|mode| {
        let relay = Relay::to(broker.address());
        let mut client = Client::connect(mode, &relay.url(), "close_timeout=20ms");
        relay.go_down();
        assert_matches!(client.event(), Event::ConnectionLost { .. });
        client.send("data", 0..7, 8);
        let report = client.close();
        assert_eq!((report.unsent, report.unconfirmed), (7, 0));
    });
}

#[test]
fn closing_ends_a_connect_that_another_thread_is_waiting_for() {
    let mock = Mock::listen();
    let connect = || Session::connect(url(&mock.url(), "connect_timeout=1000m")).unwrap();
    let ((mut session, _receiver), _peer) = together(connect, || mock.admit());
    session.disconnect().unwrap();
    let closer = session.clone();
    let (connected, report) = together(
        || session.reconnect(),
        || {
            let _unanswered = mock.accept();
            closer.close()
        },
    );
    assert_eq!(connected, Err(Error::NotConnected));
    assert!(report.unwrap().is_clean());
}

#[test]
fn a_disconnected_session_refuses_sends_until_it_reconnects() {
    let broker = broker();
    Mode::each_of(SENDING_MODES, |mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        for _ in 0..2 {
            assert!(client.disconnect().unwrap().is_clean());
        }
        assert_eq!(client.state(), State::Down);
        for payload in [vec![0; 8], vec![0; 1 << 20]] {
            let sent = client.publish("data", Outgoing::bytes(&payload));
            assert_eq!(sent, Err(SendError::NotConnected));
        }
        client.reconnect().unwrap();
        client.reconnect().unwrap();
        client.send("data", [1], 8);
        client.expect([1]);
    });
}

#[test]
fn a_closed_session_refuses_every_handle_but_keeps_what_had_arrived() {
    let broker = broker();
    let (mut session, mut receiver) = Session::connect(url(&broker.url(), "")).unwrap();
    let mut other = session.clone();
    session.subscribe("data").unwrap();
    session.publish("data", "last").unwrap();
    assert!(receiver.wait(PATIENCE));
    session.close().unwrap();

    assert_eq!(other.state(), State::Closed);
    assert_eq!(other.publish("data", ""), Err(SendError::NotConnected));
    assert_eq!(other.subscribe("more"), Err(Error::NotConnected));
    assert_eq!(other.start_subscribe("more"), Err(Error::NotConnected));
    assert_eq!(other.reconnect(), Err(Error::NotConnected));
    assert_eq!(
        receiver.poll(|message, _| assert_eq!(message.topic(), "data")),
        1
    );
    assert!(!receiver.wait(Duration::MAX));
}

#[test]
fn the_handles_of_an_inline_session_end_with_it() {
    let broker = broker();
    let mut session = Session::connect_inline(url(&broker.url(), "")).unwrap();
    let (mut sender, mut receiver) = (session.detach_sends(), session.detach_dispatch().unwrap());
    assert!(session.detach_dispatch().is_none());
    sender.publish("data", "queued").unwrap();
    let (woken, report) = together(|| receiver.wait(Duration::MAX), || session.close());
    assert!(!woken && report.unwrap().is_clean());
    assert_eq!(sender.publish("data", ""), Err(SendError::NotConnected));
    eventually(|| broker.counters().messages_in == 1);
}

#[test]
fn sends_that_race_with_a_close_are_each_delivered_or_refused() {
    let broker = broker();
    let mut accepted = 0;
    for _ in 0..30 {
        let settings = url(&broker.url(), "close_timeout=30s&send_ring_size=16k");
        let (session, _receiver) = Session::connect(settings).unwrap();
        let mut sender = session.clone();
        let sent = |_: &u64| sender.publish("data", "racing").is_ok();
        let close = || {
            eventually(|| session.counters().messages_sent > 0);
            session.close().unwrap()
        };
        let (count, report) = together(|| (0..1_000_000).take_while(sent).count(), close);
        assert!(report.is_clean(), "{report}");
        accepted += count as u64;
        eventually(|| broker.counters().clients == 0);
        assert_eq!(broker.counters().messages_in, accepted);
    }
}
