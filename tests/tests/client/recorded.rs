//! The client beside the recorded frames: it sends what the vendor's client sent, and takes all that
//! the vendor's client took.

use std::sync::LazyLock;

use serde_json::Value;
use spinwire::{Cause, Error, Event, Outgoing};
use spinwire_codec::{Frame, Login, Response, Subscription, SubscriptionResponse};
use spinwire_tests::{Client, Mock, Mode, PATIENCE, Peer, encode, encode_message, together, view};

use crate::{assert_matches, causes, refusal};

/// The recorded logins offer guaranteed publishing, and these recordings open no flow for it.
const DIRECT_ONLY: &str = "publish_window=0";

struct Recorded {
    name: String,
    from_broker: bool,
    bytes: Vec<u8>,
    expect: Value,
}

fn load(lines: &str) -> Vec<Recorded> {
    let parse = |line| {
        let json: Value = serde_json::from_str(line).unwrap();
        Recorded {
            name: json["name"].as_str().unwrap().into(),
            from_broker: json["from"] == "broker",
            bytes: hex::decode(json["hex"].as_str().unwrap()).unwrap(),
            expect: json["expect"].clone(),
        }
    };
    lines.lines().map(parse).collect()
}

static SESSION: LazyLock<Vec<Recorded>> =
    LazyLock::new(|| load(include_str!("../../data/session.jsonl")));
static MESSAGES: LazyLock<Vec<Recorded>> =
    LazyLock::new(|| load(include_str!("../../data/messages.jsonl")));

fn recorded(name: &str) -> &'static [u8] {
    let mut all = SESSION.iter().chain(&*MESSAGES);
    &all.find(|frame| frame.name == name).unwrap().bytes
}

/// The broker's frames of this type, which must number `count`.
fn from_broker(kind: &str, count: usize) -> Vec<&'static Recorded> {
    let is_wanted = |frame: &&Recorded| frame.from_broker && frame.expect["type"] == kind;
    let frames: Vec<_> = SESSION.iter().filter(is_wanted).collect();
    assert_eq!(frames.len(), count);
    frames
}

/// Writes each piece only once an inline client has read the one before, so none are joined.
fn feed<'a>(client: &mut Client, peer: &mut Peer, pieces: impl IntoIterator<Item = &'a [u8]>) {
    for piece in pieces {
        let total = client.counters().bytes_received + piece.len() as u64;
        peer.write(piece);
        client.run_until(|client| client.counters().bytes_received == total);
    }
}

#[test]
fn our_login_differs_from_the_vendors_only_in_who_it_says_it_is() {
    let longest = [
        ("username", 'u', 189),
        ("password", 'p', 128),
        ("vpn_name", 'v', 32),
    ]
    .into_iter()
    .chain([("client_name", 'c', 160), ("description", 'd', 254)])
    .map(|(key, letter, len)| format!("{key}={}&", String::from(letter).repeat(len)));
    let usual = "client_name=client1&vpn_name=vpn1&keepalive_interval=3s";
    for (name, settings) in [
        (
            "login_basic",
            format!("{usual}&username=user1&password=secret"),
        ),
        ("login_utf8", format!("{usual}&username=usér&password=pä€")),
        ("login_longest_values", longest.collect()),
        (
            "login_options",
            "username=user1&client_name=client1&description=price feed&no_local=on\
             &keepalive_interval=1s"
                .into(),
        ),
    ] {
        let mock = Mock::listen();
        let connect = || Client::try_connect(Mode::Inline, &mock.url(), &settings);
        let sent = together(connect, || mock.accept().frame()).1;
        let ours = Login::parse(Frame::parse(&sent).unwrap()).unwrap();
        let theirs = Login::parse(Frame::parse(recorded(name)).unwrap()).unwrap();
        assert_eq!(encode(&theirs), recorded(name));
        let expected = Login {
            software_version: Some(ours.software_version.unwrap()),
            software_date: Some(ours.software_date.unwrap()),
            platform: Some(ours.platform.unwrap()),
            user_id: Some(ours.user_id.unwrap()),
            // The client has no setting for it.
            deliver_to_one_priority: None,
            ..theirs
        };
        assert_eq!(sent, encode(&expected), "{name}");
    }
}

#[test]
fn our_subscriptions_and_keepalives_are_the_vendors_byte_for_byte() {
    let longest = "x".repeat(250);
    // A frame that is not named only moves the tag on.
    let script = [
        ("a/*/>", Some("subscribe_confirmed")),
        ("a/b", None),
        ("#share/group1/a/>", Some("subscribe_shared")),
        (&longest, Some("subscribe_250")),
        ("prix/€/*", Some("subscribe_utf8")),
    ];
    let mock = Mock::listen();
    let act = || {
        let mut client = Client::connect(Mode::Detached, &mock.url(), DIRECT_ONLY);
        script
            .iter()
            .for_each(|(filter, _)| client.subscribe(filter).unwrap());
        client.unsubscribe("a/*/>").unwrap();
        client.disconnect().unwrap();
        client.reconnect().unwrap();
    };
    together(act, || {
        let mut peer = mock.accept();
        peer.frame();
        peer.write(recorded("login_ok"));
        assert_eq!(peer.frame(), recorded("subscribe_inbox"));
        peer.write(recorded("subscribe_inbox_ok"));
        for (_, name) in script {
            let sent = peer.answer_subscription(Response::OK);
            assert!(name.is_none_or(|name| sent == recorded(name)), "{name:?}");
        }
        assert_eq!(peer.frame(), recorded("unsubscribe_confirmed"));
        peer.write(recorded("unsubscribe_ok"));

        let mut peer = mock.accept();
        peer.log_in();
        let restored = peer.restore();
        assert_eq!(restored.len(), 5);
        assert!(
            restored
                .iter()
                .any(|sent| sent == recorded("subscribe_unconfirmed"))
        );
        // It stays open until the client has gone, which would otherwise dial again.
        peer
    });
    let (_client, mut peer) = mock.connect(Mode::Detached, "keepalive_interval=1ms");
    assert_eq!(peer.frame(), recorded("keepalive"));
}

#[test]
fn our_request_and_reply_are_the_vendors_but_for_the_correlation_id() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, "");
    client
        .start_request("svc/echo", "ping".into(), PATIENCE)
        .unwrap();
    let sent = peer.frame();
    let (ours, theirs) = (view(&sent), view(recorded("request")));
    let mut headers = ours.headers().unwrap();
    assert!(
        !headers
            .correlation_id
            .unwrap()
            .as_bytes()
            .starts_with(b"#SOL")
    );
    headers.correlation_id = Some("#SOL1".into());
    assert_eq!(headers, theirs.headers().unwrap());
    assert_eq!(
        (ours.topic(), ours.payload()),
        (theirs.topic(), theirs.payload())
    );

    let answer = |request: &spinwire::Message<'_>, context: &mut spinwire::Context<'_>| {
        context.reply(request, "pong").unwrap();
    };
    let subscribe = || client.subscribe_with("svc/echo", answer).unwrap();
    together(subscribe, || peer.answer_subscription(Response::OK));
    peer.write(recorded("request"));
    client.run_until(|client| client.counters().messages_sent == 2);
    assert_eq!(peer.frame(), recorded("reply"));
}

#[test]
fn every_login_response_is_understood() {
    for frame in from_broker("login_response", 8) {
        let mock = Mock::listen();
        let accepted = frame.expect["code"] == 200;
        let answer = || {
            let mut peer = mock.accept();
            peer.frame();
            frame.bytes.chunks(1).for_each(|byte| peer.write(byte));
            (accepted.then(|| peer.restore()), peer)
        };
        let settings = format!("client_name=client1&{DIRECT_ONLY}");
        let connect = || Client::try_connect(Mode::Inline, &mock.url(), &settings);
        let (result, _peer) = together(connect, answer);
        if accepted {
            let base = frame.expect["inbox_base"].as_str();
            let inbox = format!("{}/_", base.unwrap_or("#P2P/127.0.0.1/client1"));
            assert_eq!(result.unwrap().inbox().destination().name(), &*inbox);
        } else {
            assert_eq!(causes(result), [Cause::Refused(refusal_in(frame))]);
        }
    }
}

fn refusal_in(frame: &Recorded) -> spinwire::BrokerError {
    let (code, text) = (frame.expect["code"].as_u64(), frame.expect["text"].as_str());
    refusal(code.unwrap() as u32, text.unwrap())
}

#[test]
fn every_subscription_response_is_understood_at_any_split() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, "");
    for frame in from_broker("subscription_response", 10) {
        let response = SubscriptionResponse::parse(Frame::parse(&frame.bytes).unwrap()).unwrap();
        assert_eq!(encode(&response), frame.bytes);
        for split in 0..frame.bytes.len() {
            let tag = response.tag.and_then(|_| {
                let writes = client.counters().writes;
                client.start_subscribe("a/f").unwrap();
                client.run_until(|client| client.counters().writes > writes);
                Subscription::parse(Frame::parse(&peer.frame()).unwrap())
                    .unwrap()
                    .tag
            });
            let bytes = encode(&SubscriptionResponse { tag, ..response });
            feed(&mut client, &mut peer, [&bytes[..split], &bytes[split..]]);
            // The recorded 400s say that there was nothing to do.
            match (client.event(), response.response.code) {
                (Event::Subscribed { .. }, 200 | 400) => {}
                (Event::SubscriptionFailed { filter, error }, 403) => {
                    let refusal = refusal_in(frame);
                    assert_eq!(filter, "a/f");
                    assert_eq!(error, Error::Subscription { filter, refusal });
                }
                (event, _) => panic!("{}: {event:?}", frame.name),
            }
        }
    }
}

#[test]
fn the_other_control_frames_leave_the_session_up_at_any_split() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, "");
    let frames = ["keepalive_answer", "update_ok", "publish_refused"].map(recorded);
    let stream = [frames.concat(), encode_message("end", Outgoing::default())].concat();
    for split in 0..stream.len() {
        feed(&mut client, &mut peer, [&stream[..split], &stream[split..]]);
        assert_matches!(
            client.event(),
            Event::Rejected { topic: Some(topic), refusal: it }
                if topic == "a/b" && it == refusal(403, "Publish ACL Denied")
        );
        assert_eq!(client.message().message().topic(), "end");
    }
}

fn expect_frames<'a>(client: &mut Client, frames: impl IntoIterator<Item = &'a Recorded>) {
    for frame in frames {
        let intact = client.message().message().frame().as_bytes() == frame.bytes;
        assert!(intact, "{}", frame.name);
    }
}

#[test]
fn every_message_from_a_broker_is_delivered_at_any_split() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, "");
    let frames: Vec<_> = MESSAGES.iter().filter(|frame| frame.from_broker).collect();
    let stream: Vec<u8> = frames
        .iter()
        .flat_map(|frame| frame.bytes.clone())
        .collect();
    assert_eq!(frames.len(), 21);
    feed(&mut client, &mut peer, stream.chunks(1));
    expect_frames(&mut client, frames.iter().copied());
    for split in 0..stream.len() {
        feed(&mut client, &mut peer, [&stream[..split], &stream[split..]]);
        expect_frames(&mut client, frames.iter().copied());
    }
}

#[test]
fn every_recorded_message_is_delivered_in_every_mode() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "receive_buffer_size=1k");
        together(
            || expect_frames(&mut client, &*MESSAGES),
            || MESSAGES.iter().for_each(|frame| peer.write(&frame.bytes)),
        );
        client.run_until(|client| client.counters().broker_discards == 1);
    });
}
