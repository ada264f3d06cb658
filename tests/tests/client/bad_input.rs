//! Frames from the broker that break the protocol.

use spinwire::{Cause, DecodeError, DropReason, Event, Outgoing, Reactor, State, WaitStrategy};
use spinwire_codec::{Frame, Keepalive, LoginResponse, MAX_FRAME_LEN, Response};
use spinwire_tests::{
    Client, Mock, Mode, PATIENCE, Seen, broker, encode, encode_message, eventually, together, url,
};

use crate::{assert_matches, causes};

const MESSAGE: u8 = 0x0d;

fn header(protocol: u8, header_len: usize, frame_len: usize) -> Vec<u8> {
    let length = |len: usize| (len as u32).to_be_bytes();
    [[3, protocol, 0, 1], length(header_len), length(frame_len)].concat()
}

fn frame(protocol: u8, parameters: &[u8]) -> Vec<u8> {
    let len = 12 + parameters.len();
    [&header(protocol, len, len), parameters].concat()
}

#[test]
fn a_malformed_frame_ends_the_connection_with_its_cause_and_the_next_works() {
    let cases = [
        (b"HTTP/1.1 400".to_vec(), "first byte is 0x48"),
        (header(MESSAGE, 11, 20), "header of 11 bytes"),
        (header(MESSAGE, 21, 20), "header of 21 bytes"),
        (header(MESSAGE, 12, MAX_FRAME_LEN + 1), "over the limit"),
        (header(MESSAGE, 12, u32::MAX as usize), "over the limit"),
        (frame(MESSAGE, &[0x98, 200, b'a']), "parameter"),
        (frame(MESSAGE, &[0x08, 3, 1]), "response"),
        (frame(0x0c, &[]), "no status code"),
        (frame(0x0f, &[]), "no status code"),
    ];
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "reconnect_max_delay=1ms");
        for (bytes, named) in &cases {
            peer.send([1], 8);
            peer.write(bytes);
            let check = || {
                client.expect([1]);
                assert_matches!(
                    client.event(),
                    Event::ConnectionLost { cause: Cause::Malformed(error), .. }
                        if error.to_string().contains(named)
                );
                assert_matches!(client.event(), Event::Reconnected { .. });
            };
            let next = together(check, || mock.admit()).1;
            assert_eq!(peer.try_frame(), None);
            peer = next;
        }
    });
}

#[test]
fn a_frame_that_is_cut_off_leaves_nothing_behind() {
    for settings in ["", "overflow_budget=0"] {
        for len in [100, 1 << 20] {
            let mock = Mock::listen();
            let (mut client, mut peer) = mock.connect(Mode::Detached, settings);
            peer.write(&encode_message("data", Outgoing::bytes(&vec![3; len]))[..50]);
            drop(peer);
            let mut peer = mock.admit();
            peer.send([1], 8);
            while !matches!(client.event(), Event::Reconnected { .. }) {}
            client.expect([1]);
        }
    }
}

#[test]
fn only_a_small_frame_is_taken_before_login() {
    let mock = Mock::listen();
    let (result, _peer) = together(
        || Client::try_connect(Mode::Inline, &mock.url(), ""),
        || {
            let mut peer = mock.accept();
            peer.write(&header(0x0c, 12, 1 << 20));
            peer
        },
    );
    assert_matches!(
        causes(result)[0],
        Cause::Malformed(DecodeError::FrameTooLarge { .. })
    );
}

#[test]
fn an_unusable_inbox_fails_the_login() {
    let mock = Mock::listen();
    for base in ["", "a//b", &"x".repeat(249)] {
        let response = LoginResponse {
            inbox_base: Some(base.into()),
            ..LoginResponse::default()
        };
        let (result, _) = together(
            || Client::try_connect(Mode::Inline, &mock.url(), ""),
            || mock.accept().answer_login(&response),
        );
        assert_matches!(causes(result)[0], Cause::Malformed(_));
    }
}

#[test]
fn a_message_that_cannot_be_understood_is_dropped_alone() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "");
        let (overrun, unknown_protocol) = (frame(MESSAGE, &[0x96, 4, 0x22, 9]), frame(0x3f, &[]));
        peer.write(&[overrun, unknown_protocol].concat());
        peer.send([1], 8);
        let reason = DropReason::Undecodable(DecodeError::SectionsOverrun);
        assert_matches!(client.event(), Event::Dropping(it) if it == reason);
        assert!(client.message().message().discard_indication());
        assert_eq!(client.counters().dropped, 1);
    });
}

#[test]
fn a_brokers_text_cannot_drive_a_terminal() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, "");
    peer.say(&LoginResponse {
        response: Response::new(503, "\x1b[2J\ngone"),
        ..LoginResponse::default()
    });
    let text = client.event().to_string();
    assert!(
        text.contains("503") && !text.contains(char::is_control),
        "{text:?}"
    );
}

#[test]
fn damage_to_any_byte_of_a_reply_panics_nothing() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, "reconnect_max_delay=1ms");
    client
        .start_request("echo", Outgoing::default(), PATIENCE)
        .unwrap();
    let reply = peer.reply_to_next();
    // Past the fixed header, so that the stream stays in step.
    for (index, flip) in (12..reply.len()).flat_map(|index| [(index, 0x01), (index, 0xa0)]) {
        let mut damaged = reply.clone();
        damaged[index] ^= flip;
        assert!(Frame::parse(&damaged).is_ok());
        let end = encode_message("end", Outgoing::default());
        peer.write(&[damaged, encode(&Keepalive), end].concat());
        loop {
            match client.seen() {
                Seen::Message(message) if message.message().topic() == "end" => break,
                Seen::Event(Event::ConnectionLost { .. }) => break peer = mock.admit(),
                _ => {}
            }
        }
    }
}

#[test]
fn a_bad_frame_harms_no_other_session_on_the_reactor() {
    let (broker, mock) = (broker(), Mock::listen());
    let reactor = Reactor::spawn(WaitStrategy::Block, None).unwrap();
    let (mut healthy, mut receiver) = reactor.connect(url(&broker.url(), "")).unwrap();
    healthy.subscribe("data").unwrap();
    let connect = || reactor.connect(url(&mock.url(), "reconnect_retry_count=0"));
    let (connected, mut peer) = together(connect, || mock.admit());
    let (harmed, _) = connected.unwrap();
    peer.write(&[0xff; 100]);
    eventually(|| harmed.state() == State::Down);
    healthy.publish("data", "still here").unwrap();
    assert!(receiver.wait(PATIENCE));
    assert_eq!(
        receiver.poll(|message, _| assert_eq!(message.topic(), "data")),
        1
    );
}
