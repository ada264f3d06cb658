//! Full buffers, in each direction.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use spinwire::{
    Context, DropReason, Error, Event, Message, Outgoing, RequestError, SendError, Session,
};
use spinwire_broker::{Broker, BrokerConfig};
use spinwire_codec::{Rejection, Response};
use spinwire_tests::{
    Client, Mock, Mode, PATIENCE, Seen, broker, encode, eventually, number_of, numbered, together,
    url,
};

use crate::{RECEIVER_MODES, SENDING_MODES, assert_matches, fill, subscriber};

#[test]
fn full_buffers_refuse_a_send_and_lose_none_that_was_accepted() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "send_timeout=30ms");
        let accepted = fill(&mut client);
        assert_matches!(client.flush(), Err(Error::Timeout(what)) if what.contains("send_timeout"));
        assert!(client.counters().back_pressured > 0);
        together(
            || client.run_until(|client| client.counters().messages_sent == accepted),
            || (0..accepted).for_each(|number| assert_eq!(peer.number(), number)),
        );
    });
}

#[test]
fn calls_that_never_wait_are_refused_at_once() {
    Mode::each_of(SENDING_MODES, |mode| {
        let mock = Mock::listen();
        let (mut client, peer) = mock.connect(mode, "send_timeout=1000m");
        drop(peer);
        assert_matches!(client.event(), Event::ConnectionLost { .. });
        let (message, full) = (Outgoing::bytes(&[0; 1000]), Some(SendError::BackPressured));
        client.run_until(|client| (0..5000).all(|_| client.try_publish("data", message).is_err()));
        assert!((0..5000).any(|_| client.try_claim("data", 1000).err() == full));
        assert!((0..4000).any(|_| client.start_request("data", message, PATIENCE).err() == full));
    });
}

#[test]
fn a_send_that_waits_for_room_ends_when_the_session_goes_down() {
    Mode::each(|mode| {
        let settings = "send_timeout=1000m&reconnect_retry_count=0";
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, settings);
        let message = Outgoing::bytes(&[0; 10_000]);
        let send = || (0..10_000).find_map(|_| client.publish("data", message).err());
        let (refusal, ()) = together(send, move || peer.skip(1 << 20));
        assert_eq!(refusal, Some(SendError::NotConnected));
    });
}

#[test]
fn a_handler_that_echoes_into_full_buffers_is_refused_and_reading_goes_on() {
    Mode::each_of(&[Mode::Inline, Mode::OnReactor], |mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "");
        let tally = Arc::new([0, 0].map(AtomicU64::new));
        let echo = {
            let tally = Arc::clone(&tally);
            move |message: &Message<'_>, context: &mut Context<'_>| {
                let sent = context.publish("echo", message.attachment());
                assert_matches!(sent, Ok(()) | Err(SendError::BackPressured));
                tally[usize::from(sent.is_err())].fetch_add(1, Relaxed);
            }
        };
        let handled = || tally.iter().map(|count| count.load(Relaxed)).sum::<u64>();
        let run = || {
            client.subscribe_with("data", echo).unwrap();
            client.run_until(|_| handled() == 5000);
        };
        together(run, || {
            peer.answer_subscription(Response::OK);
            peer.send(0..5000, 1000);
        });
        let accepted = tally[0].load(Relaxed);
        assert!(accepted < 5000);
        let (_, numbers) = together(
            || client.flush().unwrap(),
            || (0..accepted).map(|_| peer.number()).collect::<Vec<_>>(),
        );
        assert!(numbers.is_sorted());
    });
}

#[test]
fn a_receiver_that_echoes_with_both_rings_full_gets_through() {
    let broker = broker();
    let sizes = "send_ring_size=1k&dispatch_ring_size=1k&transmit_buffer_size=1k";
    let mut client = subscriber(Mode::Detached, &broker.url(), sizes);
    let echo = |message: &Message<'_>, context: &mut Context<'_>| {
        context.publish("data", message.attachment()).unwrap();
    };
    client.subscribe_with("echo", echo).unwrap();
    client.send("echo", 0..2000, 100);
    client.expect(0..2000);
}

#[test]
fn a_stalled_subscriber_sees_the_brokers_discards_and_drops_nothing_itself() {
    const COUNT: u64 = 200_000;
    let broker = Broker::start(BrokerConfig {
        subscriber_buffer: 1 << 20,
        ..BrokerConfig::default()
    })
    .unwrap();
    let mut stalled = subscriber(
        Mode::Detached,
        &broker.url(),
        "socket_receive_buffer_size=128k",
    );
    let mut publisher = Client::connect(Mode::Inline, &broker.url(), "close_timeout=30s");
    publisher.send("data", 0..COUNT, 500);
    assert!(publisher.close().is_clean());

    let (mut next, mut received, mut gaps) = (0, 0, 0);
    while next < COUNT {
        let message = stalled.message();
        let number = number_of(&message.attachment());
        assert_eq!(message.message().discard_indication(), number != next);
        gaps += u64::from(number != next);
        (next, received) = (number + 1, received + 1);
    }
    eventually(|| stalled.counters().messages_received == received);
    let counters = stalled.counters();
    assert!(gaps > 0);
    assert_eq!(received + broker.counters().messages_discarded, COUNT);
    assert_eq!(counters.broker_discards, gaps);
    assert_eq!((counters.dropped, counters.overflows), (0, 0));
}

#[test]
fn a_response_behind_a_full_ring_is_reached_through_the_overflow_budget() {
    Mode::each_of(
        &[Mode::Inline, Mode::Detached, Mode::DetachedDispatch],
        |mode| {
            let mock = Mock::listen();
            let (mut client, mut peer) = mock.connect(mode, "dispatch_ring_size=4k");
            let flood_and_confirm = || {
                peer.send(0..1000, 100);
                peer.answer_subscription(Response::OK);
            };
            together(|| client.subscribe("more").unwrap(), flood_and_confirm);
            peer.send(1000..1100, 100);
            client.expect(0..1100);
            let counters = client.counters();
            assert!(counters.overflows > 900 && counters.dropped == 0);
        },
    );
}

#[test]
fn past_the_budget_messages_are_dropped_with_an_event_a_count_and_a_mark() {
    for budget in ["16k", "0"] {
        Mode::each_of(RECEIVER_MODES, |mode| {
            let settings = format!("dispatch_ring_size=4k&overflow_budget={budget}");
            let mock = Mock::listen();
            let (mut client, mut peer) = mock.connect(mode, &settings);
            let id = client.start_request("echo", Outgoing::bytes(&[0; 200]), PATIENCE);
            client.flush().unwrap();
            let reply = peer.reply_to_next();
            peer.send(0..1000, 100);
            peer.write(&reply);
            client.stall_until(|client| {
                let counters = client.counters();
                counters.dropped + counters.messages_received == 1001
            });
            let kept = client.counters().messages_received;
            assert!((20..200).contains(&kept), "{kept}");

            client.expect(0..kept);
            assert_matches!(client.event(), Event::Dropping(DropReason::Overflow));
            assert_matches!(client.outcome(), (it, Err(RequestError::Dropped)) if Ok(it) == id);
            peer.send(1000..1002, 100);
            let marks = [(); 2].map(|()| client.message().message().discard_indication());
            assert_eq!(marks, [true, false]);
            assert_eq!(client.counters().broker_discards, 0);
        });
    }
}

#[test]
fn a_paused_session_notices_a_lost_connection_and_keeps_what_had_arrived() {
    let mock = Mock::listen();
    let settings = "dispatch_ring_size=1k&keepalive_interval=5ms&keepalive_limit=100000";
    let (mut client, mut peer) = mock.connect(Mode::Detached, settings);
    peer.send(0..100, 100);
    client.stall_until(|client| client.counters().messages_received > 0);
    drop(peer);
    let _peer = mock.admit();
    client.expect(0..100);
    assert_matches!(client.event(), Event::ConnectionLost { .. });
}

#[test]
fn a_dropped_receiver_holds_nothing_up() {
    let broker = broker();
    let settings = url(&broker.url(), "dispatch_ring_size=1k");
    let (mut session, receiver) = Session::connect(settings).unwrap();
    session.subscribe("data").unwrap();
    (0..1000).for_each(|number| session.publish("data", &numbered(number, 100)[..]).unwrap());
    eventually(|| session.counters().messages_received > 0);
    drop(receiver);
    eventually(|| session.counters().unhandled == 1000);
}

#[test]
fn a_flood_of_events_is_bounded_and_does_not_crowd_out_a_lost_connection() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, "reconnect_retry_count=0");
    let rejection = encode(&Rejection {
        response: Response::new(403, "Publish ACL Denied"),
        topic: None,
    });
    let flood = thread::spawn(move || peer.write(&rejection.repeat(5000)));
    client.stall_until(|client| client.state() == spinwire::State::Down);
    flood.join().unwrap();
    let counters = client.counters();
    assert!(counters.rejected == 5000 && counters.events_dropped == 5000 - 1024);
    for _ in counters.events_dropped..5000 {
        assert_matches!(client.event(), Event::Rejected { .. });
    }
    assert_matches!(client.seen(), Seen::Event(Event::Down { .. }));
}
