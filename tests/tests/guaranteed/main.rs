//! Guaranteed messaging through the public API, with real sockets, threads and files, against the
//! embedded broker.

mod endpoints;
mod flows;
mod handlers;
mod journal;
mod large_messages;
mod outages;
mod outcomes;
mod requests;
mod resources;
mod rig;
mod settling;
mod transactions;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use spinwire::{
    AckMode, BrokerError, Destination, Error, Event, FlowConfig, Outgoing, OwnedMessage, Receipt,
    SendError,
};
use spinwire_tests::{Client, Mode, PATIENCE, assert_matches, number_of, numbered};

/// The queue that a [`rig::Rig`] has.
const QUEUE: &str = "orders";
/// A queue that it lacks.
const MISSING: &str = "missing";
/// For a wait that is meant to run out.
const BRIEF: Duration = Duration::from_millis(20);
/// The modes with a dispatch ring.
const RECEIVER_MODES: &[Mode] = &[Mode::Detached, Mode::DetachedDispatch];
/// The modes whose handlers run on the thread that drives the session.
const REACTOR_MODES: &[Mode] = &[Mode::Inline, Mode::OnReactor, Mode::DetachedSends];

fn to_queue() -> Destination<'static> {
    Destination::queue(QUEUE)
}

fn manual() -> FlowConfig {
    FlowConfig::new(QUEUE).ack_mode(AckMode::Manual)
}

fn refusal(code: u32, text: &str) -> BrokerError {
    let text = text.into();
    BrokerError { code, text }
}

/// The broker's answer to a call that it must have refused.
#[track_caller]
fn refusal_of<T: std::fmt::Debug>(result: Result<T, Error>) -> BrokerError {
    match result {
        Err(Error::Refused { refusal, .. }) => refusal,
        other => panic!("expected a refusal, not {other:?}"),
    }
}

/// The number of a message, which must be intact.
#[track_caller]
fn number(message: &OwnedMessage) -> u64 {
    let payload = message.attachment();
    let number = number_of(&payload);
    assert!(payload == numbered(number, payload.len()), "it is damaged");
    number
}

/// Runs many rounds, which only a timer's help in each could make last for [`PATIENCE`].
#[track_caller]
fn without_timers(mut round: impl FnMut(u64)) {
    let start = Instant::now();
    for number in 0..300 {
        round(number);
        assert!(start.elapsed() < PATIENCE, "{number} rounds took too long");
    }
}

/// A count that a handler shares with its test.
#[derive(Clone, Default)]
struct Count(Arc<AtomicU64>);

impl Count {
    /// Returns what it was before.
    fn add(&self) -> u64 {
        self.0.fetch_add(1, SeqCst)
    }

    fn get(&self) -> u64 {
        self.0.load(SeqCst)
    }
}

/// Steps that many tests take.
trait Steps {
    /// Returns once the broker has acted on all that was sent, and its answers have been read.
    fn round_trip(&mut self);

    /// The handler must get nothing that is under way.
    fn expect_nothing(&mut self);

    /// The next calls must be for events. Returns them, up to the first that is `last`.
    fn events_until(&mut self, last: impl Fn(&Event<'_>) -> bool) -> Vec<Event<'static>>;

    /// The next calls must be for events, which end with a flow's return.
    fn await_flow(&mut self) -> Vec<Event<'static>> {
        self.events_until(|event| matches!(event, Event::FlowActive(_)))
    }

    /// The next calls must be for messages with these numbers. Returns their receipts.
    fn receipts(&mut self, numbers: impl IntoIterator<Item = u64>) -> Vec<Receipt>;

    /// Sends numbered messages until one is refused. Returns how many were accepted, and why not more.
    fn enqueue_until_refused(&mut self, len: usize) -> (u64, SendError);
}

impl Steps for Client {
    fn round_trip(&mut self) {
        // The first may overtake what the same poll sends.
        for _ in 0..2 {
            self.deprovision(MISSING).unwrap();
        }
    }

    #[track_caller]
    fn expect_nothing(&mut self) {
        self.round_trip();
        self.start_unsubscribe("nothing").unwrap();
        assert_matches!(self.event(), Event::Unsubscribed { .. });
    }

    #[track_caller]
    fn events_until(&mut self, last: impl Fn(&Event<'_>) -> bool) -> Vec<Event<'static>> {
        let mut events = Vec::new();
        while !events.last().is_some_and(&last) {
            events.push(self.event());
        }
        events
    }

    #[track_caller]
    fn receipts(&mut self, numbers: impl IntoIterator<Item = u64>) -> Vec<Receipt> {
        let mut receipts = Vec::new();
        for expected in numbers {
            let message = self.message();
            assert_eq!(number(&message), expected);
            receipts.push(message.message().receipt().unwrap());
        }
        receipts
    }

    fn enqueue_until_refused(&mut self, len: usize) -> (u64, SendError) {
        let refusal = (0..100_000).find_map(|number| {
            let payload = numbered(number, len);
            let sent = self.try_publish_guaranteed(to_queue(), Outgoing::bytes(&payload), number);
            Some((number, sent.err()?))
        });
        refusal.expect("the buffers never filled")
    }
}
