//! Losing a connection and coming back.

use std::collections::HashSet;

use spinwire::{Cause, Error, Event, Outgoing, SendError, State};
use spinwire_codec::{LoginResponse, Response};
use spinwire_tests::{Client, Mock, Mode, Relay, Seen, broker, number_of, together};

use crate::{SENDING_MODES, assert_matches, fill, refusal, subscriber};

/// Passes over failed attempts, and returns the event that ends them.
fn end_of_outage(client: &mut Client) -> Event<'static> {
    loop {
        match client.event() {
            Event::ReconnectFailed { .. } => {}
            event => return event,
        }
    }
}

#[test]
fn subscriptions_are_restored_and_queued_sends_leave_in_order() {
    let broker = broker();
    Mode::each(|mode| {
        let relay = Relay::to(broker.address());
        let mut client = subscriber(mode, &relay.url(), "");
        client.subscribe("gone").unwrap();
        client.unsubscribe("gone").unwrap();
        relay.go_down();
        assert_matches!(client.event(), Event::ConnectionLost { unconfirmed: 0, .. });
        assert_matches!(client.event(), Event::ReconnectFailed { host, .. } if host == relay.url());
        assert_eq!(client.state(), State::Connecting);

        client.start_subscribe("new").unwrap();
        client.send("gone", [u64::MAX], 8);
        client.send("data", 0..500, 100);
        client.send("new", 500..1000, 100);
        client.run_until(|_| relay.attempts() > 3);
        relay.heal();
        assert_matches!(end_of_outage(&mut client), Event::Subscribed { .. });
        assert_matches!(client.event(), Event::Reconnected { host } if host == relay.url());
        client.expect(0..1000);
        assert_eq!(client.counters().reconnects, 1);
        assert!(client.close().is_clean());
    });
}

#[test]
fn a_session_fails_over_to_the_next_host_and_back() {
    let (first, second) = (broker(), broker());
    let relays = [&first, &second].map(|broker| Relay::to(broker.address()));
    let hosts = relays.each_ref().map(Relay::url);
    let mut client = subscriber(Mode::Detached, &hosts.join(","), "");
    for (from, to) in [(0, 1), (1, 0)] {
        relays[to].heal();
        relays[from].go_down();
        assert_matches!(client.event(), Event::ConnectionLost { .. });
        assert_matches!(end_of_outage(&mut client), Event::Reconnected { host } if host == hosts[to]);
        client.send("data", [1], 8);
        client.expect([1]);
    }
}

#[test]
fn spent_retries_end_in_one_final_event_and_an_explicit_connect_works() {
    let broker = broker();
    Mode::each(|mode| {
        let relay = Relay::to(broker.address());
        let mut client = subscriber(mode, &relay.url(), "reconnect_retry_count=2");
        relay.go_down();
        assert_matches!(client.event(), Event::ConnectionLost { .. });
        assert_matches!(end_of_outage(&mut client), Event::Down { .. });
        client.run_until(|client| client.state() == State::Down);
        assert_eq!(relay.attempts(), 3);
        let sent = client.publish("data", Outgoing::default());
        assert_eq!(sent, Err(SendError::NotConnected));
        assert_eq!(client.subscribe("more"), Err(Error::NotConnected));
        assert_matches!(client.reconnect(), Err(Error::Connect(_)));

        relay.heal();
        client.reconnect().unwrap();
        client.send("data", [1], 8);
        client.expect([1]);
    });
}

#[test]
fn a_refusal_during_an_outage_is_reported_once_and_retried() {
    let mock = Mock::listen();
    let (mut client, peer) = mock.connect(Mode::Detached, "");
    drop(peer);
    for _ in 0..5 {
        mock.accept().answer_login(&LoginResponse {
            response: Response::new(401, "Unauthorized"),
            ..LoginResponse::default()
        });
    }
    let _peer = mock.admit();
    let refused = Cause::Refused(refusal(401, "Unauthorized"));
    assert_matches!(
        client.event(),
        Event::ConnectionLost {
            cause: Cause::ClosedByBroker,
            ..
        }
    );
    assert_matches!(client.event(), Event::ReconnectFailed { cause, .. } if cause == refused);
    assert_matches!(client.event(), Event::Reconnected { .. });
}

#[test]
fn a_session_whose_name_is_taken_does_not_take_it_back() {
    let broker = broker();
    let mut old = Client::connect(Mode::Detached, &broker.url(), "client_name=one");
    let _new = Client::connect(Mode::Detached, &broker.url(), "client_name=one");
    assert_matches!(
        old.event(),
        Event::Down { cause: Cause::Refused(it), .. } if it.text.contains("Name Already In Use")
    );
}

#[test]
fn a_subscription_to_its_own_inbox_does_not_keep_a_session_from_coming_back() {
    let broker = broker();
    let mut client = Client::connect(Mode::Inline, &broker.url(), "");
    let inbox = client.inbox().destination().name().to_string();
    let filter = format!("{}>", inbox.strip_suffix('_').unwrap());
    client.subscribe(&filter).unwrap();
    client.disconnect().unwrap();
    assert_eq!(client.reconnect(), Ok(()));
}

#[test]
fn a_half_written_frame_is_reported_and_never_resumed() {
    Mode::each_of(SENDING_MODES, |mode| {
        // The frame is in the transmit buffer, and then in memory of its own.
        for settings in ["transmit_buffer_size=8m&send_ring_size=16m", ""] {
            let mock = Mock::listen();
            let (mut client, mut peer) = mock.connect(mode, settings);
            let cut_and_admit = || {
                peer.skip(1000);
                drop(peer);
                let mut peer = mock.admit();
                assert_eq!([peer.number(), peer.number()], [1, 2]);
                peer
            };
            let send = || {
                client.send("data", [0], 4 << 20);
                client.send("data", 1..3, 100);
                client.flush().unwrap();
            };
            let _peer = together(send, cut_and_admit);
            assert_matches!(client.event(), Event::ConnectionLost { unconfirmed: 1, .. });
        }
    });
}

#[test]
fn what_was_not_written_to_a_lost_connection_goes_to_the_next() {
    Mode::each_of(SENDING_MODES, |mode| {
        let mock = Mock::listen();
        let (mut client, peer) = mock.connect(mode, "send_timeout=50ms");
        let accepted = fill(&mut client);
        drop(peer);
        let read_the_rest = || {
            let mut peer = mock.admit();
            let first = peer.number();
            (first + 1..accepted).for_each(|number| assert_eq!(peer.number(), number));
            (first, peer)
        };
        let drain = || client.run_until(|client| client.counters().messages_sent == accepted);
        let ((), (first, _peer)) = together(drain, read_the_rest);
        assert_matches!(client.event(), Event::ConnectionLost { unconfirmed, .. } if unconfirmed == first);
    });
}

#[test]
fn no_more_is_lost_than_is_reported_however_the_link_is_cut() {
    const COUNT: u64 = 20_000;
    Mode::each_of(SENDING_MODES, |mode| {
        let broker = broker();
        let relay = Relay::to(broker.address());
        let mut watcher = subscriber(Mode::Detached, &broker.url(), "");
        let settings = "keepalive_interval=2ms&keepalive_limit=100000&reconnect_max_delay=1ms";
        let mut client = Client::connect(mode, &relay.url(), settings);
        for round in 0..20 {
            let first = round * 1000;
            client.send("data", first..first + 500, 200);
            client.flush().unwrap();
            if round % 2 == 0 {
                relay.stall();
            }
            client.send("data", first + 500..first + 1000, 200);
            client.flush().unwrap();
            relay.cut();
            relay.heal();
            client.run_until(|client| client.counters().reconnects > round);
        }
        let counted = client.counters().unconfirmed;
        let report = client.close();
        assert_eq!((report.unconfirmed, report.unsent), (counted, 0));

        // Once the broker has seen every connection end, this comes last.
        spinwire_tests::eventually(|| broker.counters().connections == 1);
        watcher.send("data", [COUNT], 8);
        let mut arrived = HashSet::new();
        while let Seen::Message(message) = watcher.seen()
            && let number @ ..COUNT = number_of(&message.attachment())
        {
            assert!(arrived.insert(number), "{number} came twice");
        }
        let lost = COUNT - arrived.len() as u64;
        assert!((5000..=counted).contains(&lost), "{lost} of {counted}");
    });
}
