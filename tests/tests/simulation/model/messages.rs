//! Every message that has been sent: where it goes, what it holds and what is known of its fate.

use fastrand::Rng;
use spinwire::Destination;

use super::{Model, broken, check};

/// Numbers the messages of a run, and starts each one's payload.
pub(crate) type Serial = usize;

const SERIAL_LEN: usize = size_of::<u32>();
const QUEUES: [&str; 3] = ["q0", "q1", "q2"];
/// Queue `n` subscribes to those whose index has bit `n` set.
const TOPICS: [&str; 8] = [
    "t/0/0/0", "t/1/0/0", "t/0/1/0", "t/1/1/0", "t/0/0/1", "t/1/0/1", "t/0/1/1", "t/1/1/1",
];
const FILTERS: [&str; 3] = ["t/1/>", "t/*/1/*", "t/*/*/1"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Queue(usize),
    /// With a bit for each durable queue that attracts it.
    Topic(usize),
}

impl Route {
    pub(crate) const EVERY_TOPIC: &str = "t/>";
    pub(crate) const NO_DURABLE_QUEUE: Self = Self::Topic(0);

    pub(crate) fn queue_name(queue: usize) -> &'static str {
        QUEUES[queue]
    }

    pub(crate) fn queue_filter(queue: usize) -> &'static str {
        FILTERS[queue]
    }

    /// Any route that reaches no durable queue but these.
    pub(crate) fn draw(queues: std::ops::Range<usize>, rng: &mut Rng) -> Self {
        match !queues.is_empty() && rng.bool() {
            true => Self::Queue(rng.usize(queues)),
            false => Self::Topic(queues.filter(|_| rng.u8(..4) > 0).map(|n| 1 << n).sum()),
        }
    }

    pub(crate) fn destination(self) -> Destination<'static> {
        match self {
            Self::Queue(queue) => Destination::queue(QUEUES[queue]),
            Self::Topic(bits) => Destination::topic(TOPICS[bits]),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Direct,
    Publisher(usize),
    Transaction(usize),
}

/// A message that has yet to be accepted.
pub(crate) struct Draft {
    pub(crate) serial: Serial,
    pub(crate) route: Route,
    pub(crate) payload: Vec<u8>,
}

pub(super) struct Message {
    pub(super) route: Route,
    pub(super) payload: Vec<u8>,
    pub(super) origin: Origin,
    /// Order is promised among the messages of one stream.
    pub(super) stream: usize,
    pub(super) is_acknowledged: bool,
    pub(super) is_rejected: bool,
    /// Whether anybody has received it.
    pub(super) is_seen: bool,
    /// How often a journal may have sent it again.
    pub(super) resends: usize,
}

pub(crate) fn serial_of(payload: &[u8]) -> Option<Serial> {
    Some(u32::from_le_bytes(*payload.first_chunk()?) as Serial)
}

impl Model {
    pub(crate) fn message_count(&self) -> usize {
        self.messages.len()
    }

    pub(crate) fn new_stream(&mut self) -> usize {
        self.streams += 1;
        self.streams
    }

    pub(crate) fn draft(&self, route: Route, len: usize, rng: &mut Rng) -> Draft {
        let serial = self.messages.len();
        let mut payload = vec![0; SERIAL_LEN + len];
        rng.fill(&mut payload);
        payload[..SERIAL_LEN].copy_from_slice(&(serial as u32).to_le_bytes());
        Draft {
            serial,
            route,
            payload,
        }
    }

    pub(crate) fn accept(&mut self, draft: Draft, origin: Origin, stream: usize) {
        let Draft { serial, route, .. } = draft;
        let (to, len) = (route.destination().name(), draft.payload.len());
        trace!("publishes m{serial} to {to}: {len} bytes, {origin:?}");
        self.tick();
        self.messages.push(Message {
            route,
            payload: draft.payload,
            origin,
            stream,
            is_acknowledged: false,
            is_rejected: false,
            is_seen: false,
            resends: 0,
        });
        self.queues.iter_mut().for_each(super::Queue::add_message);
        match origin {
            Origin::Direct => {}
            Origin::Publisher(client) => self.publishers[client].await_outcome(serial),
            Origin::Transaction(transaction) => self.transactions[transaction].add_output(route),
        }
    }

    /// The checks on any delivery, direct or guaranteed.
    pub(super) fn identify(&mut self, received: &spinwire::Message<'_>) -> Serial {
        let (payload, to) = (received.attachment(), received.destination());
        let Some(serial) = serial_of(payload).filter(|&it| it < self.messages.len()) else {
            broken!(Intact, "a message arrived that nobody sent");
        };
        let message = &mut self.messages[serial];
        check!(message.payload == payload, Intact, "m{serial} has changed");
        let is_addressed_alike = to == message.route.destination();
        check!(is_addressed_alike, Intact, "m{serial} arrived for {to:?}");
        message.is_seen = true;
        if let Origin::Transaction(transaction) = message.origin {
            self.note_output_seen(transaction, serial);
        }
        self.check_rejection(serial);
        serial
    }

    pub(super) fn check_rejection(&self, serial: Serial) {
        let message = &self.messages[serial];
        check!(
            !(message.is_rejected && message.is_seen) || message.resends > 0,
            RejectedReachesNobody,
            "m{serial} was both rejected and delivered"
        );
    }
}
