//! Sessions that receive what they publish.

use std::hint::black_box;
use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use spinwire::{
    Context, Handler, MapWriter, Message, Outgoing, Payload, PreparedDestination, Value,
    WaitStrategy,
};
use spinwire_tests::{Client, Mode, number_of, url};

use crate::{Cases, Setup};

const TOPIC: &str = "quotes/fx/eurusd/spot";
const MAIN_MODES: &[Mode] = &Mode::MAIN;
const OTHER_MODES: &[Mode] = &[Mode::OnReactor, Mode::DetachedSends, Mode::DetachedDispatch];
/// Enough for every ring to wrap.
const SOME: u64 = 40_000;
/// The messages under way at once, which all fit in the send buffers.
const WINDOW: u64 = 1000;

pub(crate) fn add_cases(cases: &mut Cases) {
    for (modes, count) in [(MAIN_MODES, 1_000_000), (OTHER_MODES, SOME)] {
        cases.in_modes(modes, count, "bare messages", |setup| bare(setup, ""));
        cases.in_modes(modes, count, "rich messages", rich);
    }
    cases.in_modes(MAIN_MODES, SOME, "claims, with aborts", claims);
    cases.in_modes(MAIN_MODES, SOME, "to unprepared topics", unprepared);
    cases.in_modes(MAIN_MODES, SOME, "with generated headers", generated);
    cases.in_modes(MAIN_MODES, SOME, "map payloads", maps);
    cases.in_modes(&Mode::ALL, SOME, "to a subscription's handler", routed);
    cases.in_modes(MAIN_MODES, 2000, "flushed one by one", flushed);
    cases.in_modes(MAIN_MODES, 200, "payloads of 100 kB", large);
    cases.in_modes(MAIN_MODES, 10, "keepalives among messages", keepalives);
    cases.in_modes(MAIN_MODES, 2000, "by each wait strategy", strategies);
    cases.in_modes(MAIN_MODES, 5000, "through full 1 KiB buffers", |setup| {
        let sizes = "send_ring_size=1k&dispatch_ring_size=1k&transmit_buffer_size=1k";
        bare(setup, sizes)
    });
}

/// Checks that messages come in order, and reads each as an application would.
#[derive(Clone)]
struct Reader {
    received: Arc<AtomicU64>,
    /// Returns the message's number.
    read: fn(&Message<'_>) -> u64,
}

impl Handler for Reader {
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        assert_eq!(message.topic(), TOPIC);
        let number = (self.read)(message);
        assert_eq!(number, self.received.fetch_add(1, Release));
    }
}

fn read_bare(message: &Message<'_>) -> u64 {
    number_of(message.payload().unwrap().as_bytes())
}

fn connect(setup: Setup<'_>, settings: &str, read: fn(&Message<'_>) -> u64) -> Client<Reader> {
    let reader = Reader {
        received: Arc::default(),
        read,
    };
    let mut client =
        Client::with_handler(setup.mode, &url(setup.broker, settings), reader).unwrap();
    client.subscribe("quotes/>").unwrap();
    client
}

fn await_count(client: &mut Client<Reader>, count: u64) {
    client.dispatch_until(|reader| reader.received.load(Acquire) == count);
}

fn round_trips(
    setup: Setup<'_>,
    mut client: Client<Reader>,
    mut send: impl FnMut(&mut Client<Reader>, &PreparedDestination, u64),
) -> u64 {
    let topic = PreparedDestination::topic(TOPIC).unwrap();
    setup.measure(|numbers| {
        for number in numbers.clone() {
            send(&mut client, &topic, number);
            if (number + 1) % WINDOW == 0 || number + 1 == numbers.end {
                await_count(&mut client, number + 1);
            }
        }
    })
}

pub(crate) fn payload(number: u64) -> [u8; 100] {
    let mut payload = [0; 100];
    payload[..8].copy_from_slice(&number.to_le_bytes());
    payload
}

fn send_bare(client: &mut Client<Reader>, topic: &PreparedDestination, number: u64) {
    let payload = payload(number);
    client.publish(topic, Outgoing::bytes(&payload)).unwrap();
}

fn bare(setup: Setup<'_>, settings: &str) -> u64 {
    round_trips(setup, connect(setup, settings, read_bare), send_bare)
}

fn id(number: u64) -> [u8; 16] {
    let mut id = [0; 16];
    write!(&mut id[..], "{number:016x}").unwrap();
    id
}

/// Checks a message of [`with_rich`], and returns its number.
pub(crate) fn read_rich(message: &Message<'_>) -> u64 {
    let (number, headers) = (read_bare(message), message.headers().unwrap());
    assert_eq!(headers.correlation_id.unwrap().as_bytes(), id(number));
    assert_eq!(headers.sequence_number, Some(number as i64));
    let price = Value::F64(number as f64);
    assert_eq!(message.property("price"), Ok(Some(price)));
    number
}

/// Gives `send` a message with headers and properties.
pub(crate) fn with_rich(number: u64, send: impl FnOnce(Outgoing<'_>)) {
    let (payload, id) = (payload(number), id(number));
    let id = str::from_utf8(&id).unwrap();
    let properties = [
        ("order", Value::from(id)),
        ("quantity", Value::I64(number as i64)),
        ("price", Value::F64(number as f64)),
        ("firm", Value::Bool(number.is_multiple_of(2))),
    ];
    let message = Outgoing::bytes(&payload)
        .correlation_id(id)
        .app_message_id(id)
        .sequence_number(number as i64)
        .sender_timestamp(number as i64)
        .properties(&properties);
    send(message);
}

fn rich(setup: Setup<'_>) -> u64 {
    let client = connect(setup, "", read_rich);
    round_trips(setup, client, |client, topic, number| {
        with_rich(number, |message| client.publish(topic, message).unwrap());
    })
}

fn claims(setup: Setup<'_>) -> u64 {
    let client = connect(setup, "", read_bare);
    round_trips(setup, client, |client, topic, number| {
        drop(client.try_claim(topic, 100).unwrap());
        let mut claim = client.try_claim(topic, 100).unwrap();
        claim.payload_mut().copy_from_slice(&payload(number));
        claim.commit();
    })
}

fn unprepared(setup: Setup<'_>) -> u64 {
    round_trips(setup, connect(setup, "", read_bare), |client, _, number| {
        let payload = payload(number);
        client.publish(TOPIC, Outgoing::bytes(&payload)).unwrap();
    })
}

fn generated(setup: Setup<'_>) -> u64 {
    let settings = "generate_sender_id=on&generate_send_timestamp=on\
        &generate_sequence_number=on&generate_receive_timestamp=on";
    let client = connect(setup, settings, |message| {
        let headers = message.headers().unwrap();
        assert!(headers.sender_id.is_some() && headers.sender_timestamp.is_some());
        assert!(message.receive_timestamp().is_some());
        headers.sequence_number.unwrap() as u64 - 1
    });
    round_trips(setup, client, send_bare)
}

fn maps(setup: Setup<'_>) -> u64 {
    let client = connect(setup, "", |message| match message.payload() {
        Ok(Payload::Map(map)) => map.get("number").unwrap().unwrap().as_i64().unwrap() as u64,
        other => panic!("expected a map, not {other:?}"),
    });
    round_trips(setup, client, |client, topic, number| {
        let mut buffer = [0; 128];
        let mut map = MapWriter::new(&mut buffer);
        map.insert("venue", "XLON").unwrap();
        map.insert("number", number).unwrap();
        client.publish(topic, Outgoing::map(map.finish())).unwrap();
    })
}

fn routed(setup: Setup<'_>) -> u64 {
    let mut client = connect(setup, "", read_bare);
    let mut reader = client.handler.clone();
    let handler = move |message: &Message<'_>, context: &mut Context<'_>| {
        reader.on_message(message, context);
    };
    client.subscribe_with("quotes/*/eur*/>", handler).unwrap();
    client.unsubscribe("quotes/>").unwrap();
    round_trips(setup, client, send_bare)
}

fn flushed(setup: Setup<'_>) -> u64 {
    let client = connect(setup, "", read_bare);
    round_trips(setup, client, |client, topic, number| {
        send_bare(client, topic, number);
        client.flush().unwrap();
    })
}

/// Inline, these go by reference.
fn large(setup: Setup<'_>) -> u64 {
    let mut payload = vec![0; 100_000];
    let client = connect(setup, "", read_bare);
    round_trips(setup, client, |client, topic, number| {
        payload[..8].copy_from_slice(&number.to_le_bytes());
        client.publish(topic, Outgoing::bytes(&payload)).unwrap();
    })
}

/// Here the numbers count answered keepalives: the bytes received that are not messages.
fn keepalives(setup: Setup<'_>) -> u64 {
    const KEEPALIVE_LEN: u64 = 12;
    let settings = "keepalive_interval=20ms&keepalive_limit=1000";
    let mut client = connect(setup, settings, read_bare);
    let topic = PreparedDestination::topic(TOPIC).unwrap();
    let frame_len = spinwire_tests::encode_message(TOPIC, Outgoing::bytes(&payload(0))).len();
    let (before, mut sent) = (client.counters().bytes_received, 0);
    setup.measure(|answers| {
        client.run_until(|client| {
            send_bare(client, &topic, sent);
            sent += 1;
            await_count(client, sent);
            let others = client.counters().bytes_received - before - sent * frame_len as u64;
            others >= answers.end * KEEPALIVE_LEN
        });
    })
}

fn strategies(setup: Setup<'_>) -> u64 {
    let by = |wait| format!("reactor_wait={wait}&send_wait={wait}&dispatch_wait={wait}");
    let counts = WaitStrategy::ALL.map(|wait| bare(setup, &by(wait)));
    counts.iter().sum()
}

pub(crate) fn owned_copies(broker: &str) -> u64 {
    let setup = Setup {
        mode: Mode::OnReactor,
        broker,
        count: 100,
    };
    let client = connect(setup, "", |message| {
        read_bare(&black_box(message.to_owned_message()).message())
    });
    round_trips(setup, client, send_bare)
}
