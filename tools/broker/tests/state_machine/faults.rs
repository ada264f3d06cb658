//! Bad input, and requests for what the broker lacks.

use spinwire_broker::protocol::Status;
use spinwire_codec::{Keepalive, Login, LoginKind, Outgoing};

use crate::World;
use crate::support::{encode, message, named, outgoing, subscribe, unsubscribe};

/// A frame that the codec would not write.
fn raw(start: [u8; 2], parameters: &[u8], body: &[u8]) -> Vec<u8> {
    let header_len = 12 + parameters.len() as u32;
    let lens = [header_len, header_len + body.len() as u32].map(u32::to_be_bytes);
    [&start, &[0, 1], lens.as_flattened(), parameters, body].concat()
}

fn header_announcing(len: u32) -> Vec<u8> {
    [&message("t", "")[..8], &len.to_be_bytes()].concat()
}

#[test]
fn a_fault_closes_the_connection_and_names_the_cause() {
    let login = encode(&Login::default());
    let cases = [
        (false, message("t", "x"), "the first frame must be a login"),
        (false, encode(&Keepalive), "the first frame must be a login"),
        (
            false,
            header_announcing(65_537),
            "over the limit of 65536 bytes",
        ),
        (
            true,
            header_announcing(u32::MAX),
            "400 Message Too Long: a frame of 4294967295",
        ),
        (true, header_announcing(12), "cannot have a header of"),
        (true, login, "already logged in"),
        (
            true,
            raw([3, 0x8d], &[0x98, 9, b't'], b""),
            "truncated header parameter",
        ),
        (true, raw([3, 0x8f], b"", &[0x80]), "truncated subscription"),
        (
            true,
            raw([3, 0x09], b"", &[4, 0, 0, 0, 0, 6]),
            "has no last_id_acked",
        ),
        (
            true,
            raw([0x13, 0x8d], &[0x98, 4, b't', 0], b""),
            "guaranteed message: it has no id",
        ),
    ];
    for (logged_in, bytes, cause) in cases {
        let mut world = World::new();
        let id = if logged_in {
            world.subscriber(&["t"])
        } else {
            world.connect()
        };
        let answer = world.ask(id, &bytes).concat();
        assert!(answer.contains(cause), "{answer}");
        assert_eq!(world.core.status(id), Status::Closing, "{cause}");
        assert_eq!(world.core.counters().subscriptions, 0);
    }
}

#[test]
fn a_stream_that_ends_inside_a_frame_is_told_so() {
    let mut world = World::new();
    let id = world.subscriber(&[]);
    world.send(id, &message("t", "x")[..14]);
    world.core.handle_end_of_input(id, world.now);
    assert_eq!(
        world.received(id),
        ["400 Protocol Error: truncated last frame"]
    );
}

#[test]
fn a_refused_request_leaves_the_session_up() {
    let topic_parameter = |topic: &[u8]| [&[0x98, topic.len() as u8 + 3], topic, &[0]].concat();
    let on =
        |topic: &[u8], more: &[u8]| raw([3, 0x8d], &[&topic_parameter(topic), more].concat(), b"");
    let long_subscription = [&[0x80, 0, 0, 1, 50, 0x0c], &[b'x'; 300][..]].concat();
    let cases = [
        (raw([3, 0x8d], b"", b"x"), "rejected 400 Topic Parse Error"),
        (on(b"a\0b", b""), "rejected 400 Topic Parse Error"),
        (on(&[b'x'; 251], b""), "rejected 400 Topic Parse Error"),
        (
            on(b"t", &[0x96, 4, 0x22, 9]),
            "sections are longer than its body",
        ),
        (on(b"t", &[0xbc]), "unknown header parameter"),
        (on(b"#P2P/QTMP/v:r/1", b""), "rejected 400 Queue Not Found"),
        (raw([3, 0xbf], b"", b""), "protocol is unknown"),
        (
            raw([3, 0x8f], b"", &long_subscription),
            "400 Subscription Parse Error",
        ),
    ];
    let mut world = World::new();
    let id = world.subscriber(&[">"]);
    for (bytes, refusal) in cases {
        let answer = world.ask(id, &bytes).concat();
        assert!(answer.contains(refusal), "{answer} lacks {refusal}");
        assert_eq!(world.ask(id, &message("t", "x")), ["t: x"]);
    }
}

#[test]
fn damaged_conversations_harm_no_other_client_and_leave_nothing_behind() {
    let update = Login {
        kind: LoginKind::Update,
        ..named("renamed")
    };
    let conversation = [
        encode(&named("client")),
        subscribe("#noexport/#share/g/a/*"),
        subscribe("a/>"),
        outgoing(
            "a/b",
            &Outgoing::text("x").correlation_id("c").deliver_to_one(true),
        ),
        encode(&update),
        unsubscribe("a/>"),
        encode(&Keepalive),
    ]
    .concat();
    let mut world = World::new();
    let bystander = world.subscriber(&["#share/g/a/*", "t"]);
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..20_000 {
        let mut bytes = conversation.clone();
        for _ in 0..rng.u8(1..4) {
            bytes[rng.usize(..conversation.len())] = rng.u8(..);
        }
        let id = world.connect();
        bytes
            .chunks(rng.usize(1..200))
            .for_each(|part| world.send(id, part));
        world.core.disconnect(id);
    }
    world.take(bystander, usize::MAX);
    assert_eq!(world.ask(bystander, &message("t", "x")), ["t: x"]);
    let counters = world.core.counters();
    assert_eq!(
        (
            counters.connections,
            counters.clients,
            counters.subscriptions
        ),
        (1, 1, 2)
    );
    assert!(counters.protocol_errors > 1000 && counters.keepalives > 1000);
}
