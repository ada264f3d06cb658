//! Request and reply.

use std::collections::{HashMap, HashSet};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use spinwire::{Context, Error, Message, Outgoing, RequestError, SendError, Session, State};
use spinwire_codec::Keepalive;
use spinwire_tests::{
    Client, Mock, Mode, PATIENCE, Relay, Seen, broker, encode, encode_message, number_of, numbered,
    together, url,
};

use crate::{SENDING_MODES, assert_matches, echo_service, subscriber};

const BRIEF: Duration = Duration::from_millis(20);

#[test]
fn replies_that_are_kept_stay_intact() {
    let broker = broker();
    let _service = echo_service(&broker.url());
    Mode::each(|mode| {
        let mut client = Client::connect(mode, &broker.url(), "max_requests=1");
        let payload = |number| numbered(number, number as usize * 250);
        let ask = |number| client.request("echo", Outgoing::bytes(&payload(number)), PATIENCE);
        let replies: Vec<_> = (0..40).map(ask).collect();
        for (number, reply) in (0..).zip(replies) {
            let reply = reply.unwrap();
            assert!(reply.message().is_reply());
            assert_eq!(reply.message().destination(), client.inbox().destination());
            assert!(reply.attachment() == payload(number));
        }
    });
}

#[test]
fn replies_in_any_order_find_their_requests_up_to_the_limit() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "max_requests=100");
        for _ in 0..2 {
            let mut start = |number: u64| {
                client.start_request("echo", Outgoing::bytes(&number.to_le_bytes()), PATIENCE)
            };
            let mut open: HashMap<_, _> = (0..100).map(|n| (start(n).unwrap(), n)).collect();
            assert_eq!(start(100), Err(SendError::TooManyRequests));
            client.flush().unwrap();
            let replies: Vec<_> = (0..100).map(|_| peer.reply_to_next()).collect();
            (0..100).for_each(|index| peer.write(&replies[index * 37 % 100]));
            while !open.is_empty() {
                let (id, reply) = client.outcome();
                let number = number_of(&reply.unwrap().attachment());
                assert_eq!(open.remove(&id), Some(number));
            }
        }
    });
}

#[test]
fn a_request_times_out_once_and_its_late_reply_is_unhandled() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "max_requests=1");
        let (start, request) = (Instant::now(), Outgoing::default());
        let timeout = Error::Request(RequestError::Timeout);
        assert_eq!(client.request("echo", request, BRIEF).err(), Some(timeout));
        assert!(start.elapsed() >= BRIEF / 2);
        let id = client.start_request("echo", request, BRIEF).unwrap();
        assert_matches!(client.outcome(), (it, Err(RequestError::Timeout)) if it == id);

        // This one takes the same slot, and must not be given the others' replies.
        let id = client.start_request("echo", request, PATIENCE).unwrap();
        client.flush().unwrap();
        let replies = [(); 3].map(|()| peer.reply_to_next());
        peer.write(&[replies.concat(), replies[2].clone()].concat());
        assert_matches!(client.seen(), Seen::Unhandled(_));
        assert_matches!(client.seen(), Seen::Unhandled(_));
        assert_matches!(client.outcome(), (it, Ok(_)) if it == id);
        assert_matches!(client.seen(), Seen::Unhandled(_));
        let counters = client.counters();
        assert_eq!((counters.request_timeouts, counters.unhandled), (2, 3));
    });
}

#[test]
fn after_each_gap_what_has_arrived_is_read_before_a_time_out_is_judged() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, "");
    for _ in 0..2 {
        let request = client.start_request("echo", Outgoing::default(), BRIEF);
        client.flush().unwrap();
        // A poll ends at a control frame, so the reply is two polls away.
        let reply = peer.reply_to_next();
        peer.write(&[encode(&Keepalive), reply].concat());
        thread::sleep(Duration::from_millis(150));
        assert_matches!(client.outcome(), (id, Ok(_)) if Ok(id) == request);
    }
}

#[test]
fn a_message_to_the_inbox_that_answers_nothing_is_an_ordinary_one() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, "");
    let inbox = format!("{}/_", Mock::INBOX);
    for (id, is_reply) in [("#SPW0", false), ("mine", true), ("#SPWxyz", true)] {
        let message = Outgoing::default().correlation_id(id).is_reply(is_reply);
        peer.write(&encode_message(&inbox, message));
        let received = client.message();
        let headers = received.message().headers().unwrap();
        assert_eq!(headers.correlation_id.unwrap(), id);
    }
}

#[test]
fn a_reply_needs_an_address() {
    let broker = broker();
    let mut session = Session::connect_inline(url(&broker.url(), "")).unwrap();
    let request = encode_message("echo", Outgoing::default());
    let sent = session.reply(&spinwire_tests::view(&request), "to whom?");
    assert_eq!(sent, Err(SendError::NoReplyAddress));
}

#[test]
fn a_request_right_after_each_connect_is_answered() {
    let broker = broker();
    let (_service, relay) = (echo_service(&broker.url()), Relay::to(broker.address()));
    Mode::each_of(SENDING_MODES, |mode| {
        let mut client = Client::connect(mode, &relay.url(), "reconnect_max_delay=1ms");
        for round in 1..=250 {
            let reply = client.request("echo", Outgoing::default(), PATIENCE);
            reply.unwrap();
            if round % 2 == 0 {
                relay.cut();
                client.run_until(|client| client.counters().reconnects == round / 2);
            } else {
                client.disconnect().unwrap();
                client.reconnect().unwrap();
            }
        }
    });
}

#[test]
fn each_pending_request_ends_once_when_the_session_closes_among_replies() {
    let mock = Mock::listen();
    let connect = || Session::connect(url(&mock.url(), "")).unwrap();
    let ((mut session, mut receiver), mut peer) = together(connect, || mock.admit());
    let mut start = |_| session.start_request("echo", "", PATIENCE).unwrap();
    let mut open: HashSet<_> = (0..100).map(&mut start).collect();
    let replies: Vec<_> = (0..100).map(|_| peer.reply_to_next()).collect();
    let answer = move || {
        replies[..50].iter().for_each(|reply| peer.write(reply));
        assert_eq!(peer.serve(), None);
    };
    together(|| session.close().unwrap(), answer);

    let mut recorder = spinwire_tests::Recorder::default();
    while receiver.wait(PATIENCE) {
        receiver.poll_with(&mut recorder);
    }
    while let Some(Seen::Reply(id, outcome)) = recorder.take() {
        assert_eq!(
            outcome.err(),
            (open.len() <= 50).then_some(RequestError::Disconnected)
        );
        assert!(open.remove(&id));
    }
    assert!(open.is_empty());
    assert_eq!(receiver.session().state(), State::Closed);
}

#[test]
fn a_blocked_request_ends_when_the_session_goes_down() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "reconnect_retry_count=0");
        let ask = || client.request("echo", Outgoing::default(), Duration::MAX);
        let (reply, _) = together(ask, move || peer.frame());
        assert_eq!(reply.err(), Some(RequestError::Disconnected.into()));
    });
}

#[test]
fn threads_that_share_a_session_each_get_their_own_replies() {
    let broker = broker();
    let _service = echo_service(&broker.url());
    let (session, _receiver) = Session::connect(url(&broker.url(), "")).unwrap();
    thread::scope(|scope| {
        for thread in 0..4_u64 {
            let mut session = session.clone();
            scope.spawn(move || {
                for payload in (0..500).map(|number| (thread << 32 | number).to_le_bytes()) {
                    let reply = session.request("echo", &payload, PATIENCE).unwrap();
                    assert_eq!(reply.message().attachment(), payload);
                }
            });
        }
    });
}

#[test]
fn a_receivers_handler_gets_a_reply_from_behind_its_own_backlog() {
    let broker = broker();
    let _service = echo_service(&broker.url());
    let mut client = subscriber(Mode::Detached, &broker.url(), "dispatch_ring_size=4k");
    let (report, answered) = mpsc::channel();
    let ask = move |_: &Message<'_>, context: &mut Context<'_>| {
        report.send(context.request("echo", "", PATIENCE)).unwrap();
    };
    client.subscribe_with("ask", ask).unwrap();
    client.send("ask", [0], 8);
    client.send("data", 0..1000, 100);
    client.expect(0..1000);
    assert_matches!(answered.try_recv(), Ok(Ok(_)));
}
