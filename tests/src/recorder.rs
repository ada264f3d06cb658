//! A handler that keeps what it is given, for a test to go through in order.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use spinwire::{
    Context, Destination, Event, Handler, Message, Outgoing, OwnedMessage, PublishError,
    RequestError, RequestId,
};

use crate::{Client, Mode, number_of, numbered};

/// One call to a handler.
#[derive(Debug)]
pub enum Seen {
    /// [`Handler::on_message`].
    Message(OwnedMessage),
    /// [`Handler::on_reply`].
    Reply(RequestId, Result<OwnedMessage, RequestError>),
    /// [`Handler::on_outcome`].
    Outcome(u64, Result<(), PublishError>),
    /// [`Event::Unhandled`].
    Unhandled(OwnedMessage),
    /// Any other event.
    Event(Event<'static>),
}

/// Records each call. Clones share the record.
#[derive(Clone, Debug, Default)]
pub struct Recorder(Arc<Mutex<VecDeque<Seen>>>);

impl Recorder {
    /// Removes the oldest call.
    pub fn take(&self) -> Option<Seen> {
        self.0.lock().unwrap().pop_front()
    }

    fn push(&self, seen: Seen) {
        self.0.lock().unwrap().push_back(seen);
    }
}

impl Handler for Recorder {
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        self.push(Seen::Message(message.to_owned_message()));
    }

    fn on_reply(
        &mut self,
        request: RequestId,
        reply: Result<&Message<'_>, RequestError>,
        _: &mut Context<'_>,
    ) {
        self.push(Seen::Reply(request, reply.map(Message::to_owned_message)));
    }

    fn on_outcome(&mut self, token: u64, outcome: Result<(), &PublishError>, _: &mut Context<'_>) {
        self.push(Seen::Outcome(token, outcome.map_err(Clone::clone)));
    }

    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        // Rebuilding an event is the only way to shed its lifetime.
        macro_rules! rebuild {
            ($($variant:ident $fields:tt),*) => {
                match event.clone() {
                    $(Event::$variant $fields => Seen::Event(Event::$variant $fields),)*
                    Event::Unhandled(message) => Seen::Unhandled(message.to_owned_message()),
                    other => panic!("unexpected {other:?}"),
                }
            };
        }
        self.push(rebuild!(
            ConnectionLost { cause, unconfirmed },
            ReconnectFailed { host, cause },
            Reconnected { host },
            Down { cause, unconfirmed },
            Subscribed { filter },
            Unsubscribed { filter },
            SubscriptionFailed { filter, error },
            FlowActive(flow),
            FlowStandby(flow),
            FlowInterrupted { flow, cause },
            FlowStopped { flow, reason },
            FlowDown { flow, error },
            PublishingInterrupted(refusal),
            Republishing { count },
            Rejected { topic, refusal },
            Dropping(reason),
            Stalled(gap)
        ));
    }
}

impl Client<Recorder> {
    /// Connects to `hosts`, with the settings of [`url`](crate::url).
    #[track_caller]
    pub fn connect(mode: Mode, hosts: &str, settings: &str) -> Self {
        Self::try_connect(mode, hosts, settings).unwrap()
    }

    /// As [`connect`](Self::connect), where that may fail.
    pub fn try_connect(mode: Mode, hosts: &str, settings: &str) -> Result<Self, spinwire::Error> {
        Self::with_handler(mode, &crate::url(hosts, settings), Recorder::default())
    }

    /// Waits for the next call to the handler.
    #[track_caller]
    pub fn seen(&mut self) -> Seen {
        let mut seen = None;
        self.dispatch_until(|recorder| {
            seen = recorder.take();
            seen.is_some()
        });
        seen.unwrap()
    }

    /// As [`seen`](Self::seen), without the stalls that a busy machine causes at random.
    #[track_caller]
    pub fn seen_past_stalls(&mut self) -> Seen {
        loop {
            match self.seen() {
                Seen::Event(Event::Stalled(_)) => {}
                seen => return seen,
            }
        }
    }

    /// The next call must be for a message.
    #[track_caller]
    pub fn message(&mut self) -> OwnedMessage {
        match self.seen_past_stalls() {
            Seen::Message(message) => message,
            other => panic!("expected a message, not {other:?}"),
        }
    }

    /// The next call must be for an event.
    #[track_caller]
    pub fn event(&mut self) -> Event<'static> {
        match self.seen_past_stalls() {
            Seen::Event(event) => event,
            other => panic!("expected an event, not {other:?}"),
        }
    }

    /// The next call must be for the outcome of a request.
    #[track_caller]
    pub fn outcome(&mut self) -> (RequestId, Result<OwnedMessage, RequestError>) {
        match self.seen_past_stalls() {
            Seen::Reply(request, outcome) => (request, outcome),
            other => panic!("expected a request's outcome, not {other:?}"),
        }
    }

    /// The next call must be for the outcome of a guaranteed message.
    #[track_caller]
    pub fn publish_outcome(&mut self) -> (u64, Result<(), PublishError>) {
        match self.seen_past_stalls() {
            Seen::Outcome(token, outcome) => (token, outcome),
            other => panic!("expected a message's outcome, not {other:?}"),
        }
    }

    /// The next calls must say that the messages with these `tokens` were acknowledged.
    #[track_caller]
    pub fn expect_acknowledged(&mut self, tokens: impl IntoIterator<Item = u64>) {
        for token in tokens {
            assert_eq!(self.publish_outcome(), (token, Ok(())));
        }
    }

    /// As [`send`](Self::send), with guaranteed messages whose tokens are their numbers.
    #[track_caller]
    pub fn enqueue(&mut self, queue: &str, numbers: impl IntoIterator<Item = u64>, len: usize) {
        for number in numbers {
            let (to, payload) = (Destination::queue(queue), numbered(number, len));
            self.publish_guaranteed(to, Outgoing::bytes(&payload), number)
                .unwrap();
        }
    }

    /// Publishes a [`numbered`] payload of `len` bytes for each of `numbers`.
    #[track_caller]
    pub fn send(&mut self, topic: &str, numbers: impl IntoIterator<Item = u64>, len: usize) {
        for number in numbers {
            let payload = numbered(number, len);
            self.publish(topic, Outgoing::bytes(&payload)).unwrap();
        }
    }

    /// The next calls must be for intact messages with these `numbers`.
    #[track_caller]
    pub fn expect(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for number in numbers {
            let payload = self.message().attachment();
            assert_eq!(number_of(&payload), number);
            assert!(payload == numbered(number, payload.len()), "it is damaged");
        }
    }
}
