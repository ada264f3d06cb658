//! Telling a live broker from a dead one.

use std::thread;
use std::time::Duration;

use spinwire::{Cause, Event};
use spinwire_codec::Keepalive;
use spinwire_tests::{Mock, Mode, Relay, Seen, broker, encode, together};

use crate::{RECEIVER_MODES, assert_matches, subscriber};

#[test]
fn a_silent_broker_is_given_up_after_the_limit() {
    Mode::each(|mode| {
        let settings = "keepalive_interval=10ms&keepalive_limit=4&reconnect_retry_count=0";
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, settings);
        let silent = Cause::Silent(Duration::from_millis(40));
        assert_matches!(client.event(), Event::Down { cause, .. } if cause == silent);
        let sent: Vec<_> = std::iter::from_fn(|| peer.try_frame()).collect();
        assert_eq!(sent, vec![encode(&Keepalive); 4]);
    });
}

#[test]
fn a_session_comes_back_from_a_link_that_went_silent() {
    let broker = broker();
    let relay = Relay::to(broker.address());
    let settings = "keepalive_interval=20ms&keepalive_limit=30";
    let mut client = subscriber(Mode::Detached, &relay.url(), settings);
    relay.stall();
    assert_matches!(
        client.event(),
        Event::ConnectionLost {
            cause: Cause::Silent(_),
            ..
        }
    );
    relay.heal();
    assert_matches!(client.event(), Event::Reconnected { .. });
    client.send("data", [1], 8);
    client.expect([1]);
}

#[test]
fn a_keepalive_is_never_answered() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, "");
    peer.say(&Keepalive);
    peer.send([1], 8);
    client.expect([1]);
    drop(client);
    assert_eq!(peer.try_frame(), None);
}

#[test]
fn an_answer_confirms_only_the_messages_before_its_keepalive() {
    let settings = "keepalive_interval=5ms&keepalive_limit=100000";
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, settings);
    client.send("data", 0..10, 8);
    (0..10).for_each(|number| assert_eq!(peer.number(), number));
    // One keepalive at a time carries a mark, so two rounds of answers cover all that went before.
    for _ in 0..2 {
        peer.send([0], 8);
        client.expect([0]);
        client.send("data", [10], 8);
        assert_eq!(peer.number(), 10);
        assert_eq!(peer.frame(), encode(&Keepalive));
        peer.say(&Keepalive);
    }
    client.send("data", 0..5, 8);
    client.flush().unwrap();
    peer.finish_sending();
    assert_matches!(
        client.event(),
        Event::ConnectionLost {
            unconfirmed: 5..=7,
            ..
        }
    );
}

#[test]
fn a_session_that_has_paused_reading_keeps_its_connection() {
    Mode::each_of(RECEIVER_MODES, |mode| {
        let settings = "keepalive_interval=40ms&keepalive_limit=8&dispatch_ring_size=1k";
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, settings);
        peer.send(0..100, 100);
        let listen = thread::spawn(move || {
            (0..12).for_each(|_| assert_eq!(peer.frame(), encode(&Keepalive)));
            peer
        });
        client.stall_until(|_| listen.is_finished());
        let _peer = listen.join().unwrap();
        client.expect(0..100);
        assert_eq!(client.counters().dropped, 0);
    });
}

#[test]
fn a_gap_between_polls_is_reported_and_not_held_against_the_broker() {
    let settings = "keepalive_interval=50ms&keepalive_limit=2";
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, settings);
    let gap = Duration::from_millis(300);
    thread::sleep(gap);
    peer.send([1], 8);
    assert_matches!(client.seen(), Seen::Event(Event::Stalled(seen)) if seen > gap / 2);
    client.expect([1]);
    client.send("data", [2], 8);
    assert_eq!(together(|| client.flush(), || peer.number()), (Ok(()), 2));
}
