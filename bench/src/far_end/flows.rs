//! The far end of the guaranteed cases: one flow, held to the protocol's ids and window.

use std::io::{Read, Write};

use anyhow::{Context, Result, bail, ensure};
use spinwire_codec::assured::{
    Ack, AssuredCtrl, BindResponse, Message, OpenPublisherResponse, Outcome,
};
use spinwire_codec::{Capabilities, DeliveryMode, Frame, MessageView, Protocol, Response};

use super::input::Input;
use super::login;
use crate::frames;
use crate::guaranteed::{self, FLOW_ID, IdOffsets, PUBLISHER_ID, WINDOW, Window};
use crate::workload::{CYCLE, Messages};

/// The broker's half of a flow.
pub(super) trait Flow {
    /// The capability without which a client would not ask for the flow.
    const CAPABILITY: Capabilities;

    /// Checks the request for the flow, and returns the answer.
    fn open(&mut self, request: Message) -> Result<Message<'static>>;

    fn on_message(&mut self, _frame: Frame) -> Result<()> {
        bail!("the client published in a case that only consumes")
    }

    fn on_ack(&mut self, _ack: Ack) -> Result<()> {
        bail!("the client acknowledged in a case that only publishes")
    }

    /// Sends what is due, in a run that ends with message `last`.
    fn transmit(&mut self, last: u64, link: &mut impl Write) -> Result<()>;

    /// How many messages are done with.
    fn finished(&self) -> u64;
}

/// A client with one flow.
pub(super) struct FlowPeer<F, L> {
    pub(super) link: L,
    input: Input,
    flow: F,
    subscribed: bool,
    open: bool,
}

impl<F: Flow, L: Read + Write> FlowPeer<F, L> {
    /// Answers the client until it has subscribed and has its flow.
    pub(super) fn accept(link: L, flow: F) -> Result<Self> {
        let mut peer = Self {
            link,
            input: Input::new(),
            flow,
            subscribed: false,
            open: false,
        };
        while !(peer.subscribed && peer.open) {
            ensure!(peer.receive()?, "the client closed before it had a flow");
        }
        Ok(peer)
    }

    /// Runs the flow until `count` more messages are done with.
    pub(super) fn transfer(&mut self, count: u64) -> Result<()> {
        let last = self.flow.finished() + count;
        loop {
            self.flow.transmit(last, &mut self.link)?;
            let left = last - self.flow.finished();
            if left == 0 {
                return Ok(());
            }
            ensure!(self.receive()?, "the client closed {left} messages short");
        }
    }

    /// Waits for the client to close, and returns how many messages were done with in all.
    pub(super) fn finish(mut self) -> Result<u64> {
        while self.receive()? {}
        Ok(self.flow.finished())
    }

    /// Reads once, and returns whether the connection is still open.
    fn receive(&mut self) -> Result<bool> {
        if self.input.read(&mut self.link)?.is_empty() {
            return Ok(false);
        }
        self.input.drain(|frame| match frame.protocol() {
            Protocol::MESSAGE => self.flow.on_message(frame),
            Protocol::ASSURED_CTRL => {
                let request = AssuredCtrl::parse(frame)?;
                let message = match request.message {
                    Message::Ack(ack) => return self.flow.on_ack(ack),
                    // The client is closing.
                    Message::Unbind(_) => return Ok(()),
                    other => self.flow.open(other)?,
                };
                ensure!(!self.open, "the client asked for a second flow");
                self.open = true;
                frames::send(&AssuredCtrl { message, ..request }, &mut self.link)
            }
            _ => {
                self.subscribed |= login::answer(frame, F::CAPABILITY, &mut self.link)?;
                Ok(())
            }
        })?;
        Ok(true)
    }
}

fn check_window(window: u8) -> Result<()> {
    ensure!(
        window == WINDOW,
        "the client asked for a window of {window}, not {WINDOW}"
    );
    Ok(())
}

/// Takes a publisher's messages, and acknowledges after each read whether or not it is asked to.
pub(super) struct Spool {
    messages: Messages,
    received: u64,
    acked: u64,
    /// The length of the last frame that was parsed, and where its ids were.
    layout: Option<(usize, IdOffsets)>,
}

impl Spool {
    pub(super) fn new(messages: Messages) -> Self {
        Self {
            messages,
            received: 0,
            acked: 0,
            layout: None,
        }
    }

    #[inline(never)]
    fn parse(&mut self, frame: Frame, id: u64) -> Result<()> {
        let header = MessageView::parse(frame)?.guaranteed_header()?;
        let header = header.with_context(|| format!("message {id} is a direct one"))?;
        ensure!(
            (header.previous_id, header.message_id) == (id - 1, id),
            "message {id} came as {} after {}",
            header.message_id,
            header.previous_id
        );
        ensure!(
            header.flow_id == Some(FLOW_ID) && header.delivery_mode == DeliveryMode::Persistent,
            "message {id} is not a persistent one of the flow"
        );
        if id <= CYCLE as u64 {
            frames::check(frame, self.messages, id - 1)?;
        }
        // The flag moves the ids, and is usually on the last frame of a burst alone.
        if !header.ack_immediately || self.layout.is_none() {
            let bytes = frame.as_bytes();
            self.layout = IdOffsets::find(bytes, id).map(|ids| (bytes.len(), ids));
        }
        Ok(())
    }
}

impl Flow for Spool {
    const CAPABILITY: Capabilities = Capabilities::GUARANTEED_PUBLISH;

    fn open(&mut self, request: Message) -> Result<Message<'static>> {
        let Message::OpenPublisher(request) = request else {
            bail!("a publisher sent {request:?}");
        };
        check_window(request.window)?;
        Ok(Message::OpenPublisherResponse(OpenPublisherResponse {
            response: Response::OK,
            last_id_acked: Some(0),
            window: Some(WINDOW),
            flow_id: Some(FLOW_ID),
            flow_name: Some("bench".into()),
            publisher_id: Some(PUBLISHER_ID),
            transacted_session_id: None,
        }))
    }

    /// Parsing every frame would cost the far end more than sending it costs a client. After the
    /// first cycle, one of the usual length with the right ids in the usual place passes.
    #[inline]
    fn on_message(&mut self, frame: Frame) -> Result<()> {
        self.received += 1;
        let (id, bytes) = (self.received, frame.as_bytes());
        ensure!(
            id - self.acked <= WINDOW.into(),
            "message {id} is beyond the window"
        );
        match self.layout {
            Some((len, ids)) if id > CYCLE as u64 && len == bytes.len() && ids.hold(bytes, id) => {
                Ok(())
            }
            _ => self.parse(frame, id),
        }
    }

    fn transmit(&mut self, last: u64, link: &mut impl Write) -> Result<()> {
        ensure!(
            self.received <= last,
            "the client sent {} messages too many",
            self.received - last
        );
        if self.acked == self.received {
            return Ok(());
        }
        self.acked = self.received;
        frames::send(&guaranteed::publisher_ack(self.acked), link)
    }

    fn finished(&self) -> u64 {
        self.acked
    }
}

/// Delivers as far as the consumer's window allows, and counts what the application settles.
pub(super) struct Queue {
    frames: Window,
    delivered: u64,
    /// The highest id that the window admits.
    limit: u64,
    settled: u64,
}

impl Queue {
    pub(super) fn new(messages: Messages) -> Result<Self> {
        Ok(Self {
            frames: Window::of_deliveries(messages)?,
            delivered: 0,
            limit: 0,
            settled: 0,
        })
    }
}

impl Flow for Queue {
    const CAPABILITY: Capabilities = Capabilities::GUARANTEED_CONSUME;

    fn open(&mut self, request: Message) -> Result<Message<'static>> {
        let Message::Bind(request) = request else {
            bail!("a consumer sent {request:?}");
        };
        check_window(request.window)?;
        self.limit = WINDOW.into();
        Ok(Message::BindResponse(BindResponse {
            response: Response::OK,
            flow_id: Some(FLOW_ID),
            last_id_acked: Some(0),
            active: request.want_flow_updates,
            ..BindResponse::default()
        }))
    }

    fn on_ack(&mut self, ack: Ack) -> Result<()> {
        ensure!(ack.flow_id == FLOW_ID, "an ack names an unknown flow");
        let check_delivered = |id| {
            ensure!(
                id <= self.delivered,
                "the client acknowledged message {id} before it was sent"
            );
            Ok(())
        };
        check_delivered(ack.last_id_acked)?;
        self.limit = ack.last_id_acked + u64::from(ack.window.context("an ack has no window")?);
        for range in ack.ranges.iter() {
            check_delivered(range.last)?;
            ensure!(
                range.outcome == Outcome::Accepted && range.first <= self.settled + 1,
                "the client did not accept message {}",
                self.settled + 1
            );
            self.settled = self.settled.max(range.last);
        }
        Ok(())
    }

    fn transmit(&mut self, last: u64, link: &mut impl Write) -> Result<()> {
        let count = last.min(self.limit).saturating_sub(self.delivered);
        link.write_all(self.frames.after(self.delivered, count))?;
        self.delivered += count;
        Ok(())
    }

    fn finished(&self) -> u64 {
        self.settled
    }
}

#[cfg(test)]
mod tests {
    use spinwire_codec::assured::{AckRange, Bind, Endpoint};

    use super::*;

    const FULL: u64 = WINDOW as u64;

    fn messages() -> Messages {
        Messages::new(100, false)
    }

    fn frames_in(mut bytes: &[u8]) -> impl Iterator<Item = Frame<'_>> {
        std::iter::from_fn(move || {
            let frame = Frame::parse(bytes).ok()?;
            bytes = &bytes[frame.as_bytes().len()..];
            Some(frame)
        })
    }

    fn publish(spool: &mut Spool, after: u64, count: u64) -> Result<(), String> {
        let mut window = Window::of_publishes(spool.messages).unwrap();
        frames_in(window.after(after, count))
            .try_for_each(|frame| spool.on_message(frame))
            .map_err(|error| error.to_string())
    }

    fn bound_queue() -> Queue {
        let mut queue = Queue::new(messages()).unwrap();
        let bind = Bind::new(Endpoint::Queue("q".into()), WINDOW);
        queue.open(Message::Bind(bind)).unwrap();
        queue
    }

    /// The ids that a queue of 1000 messages now delivers.
    fn deliver(queue: &mut Queue) -> Vec<u64> {
        let mut sent = Vec::new();
        queue.transmit(1000, &mut sent).unwrap();
        let header = |frame| MessageView::parse(frame)?.guaranteed_header();
        frames_in(&sent)
            .map(|frame| header(frame).unwrap().unwrap().message_id)
            .collect()
    }

    fn ack(queue: &mut Queue, received: u64, settled: Option<[u64; 2]>) -> Result<(), String> {
        let range = settled.map(|[first, last]| AckRange {
            first,
            last,
            outcome: Outcome::Accepted,
        });
        let ack = Ack {
            flow_id: FLOW_ID,
            last_id_acked: received,
            window: Some(WINDOW),
            ranges: range.as_slice().into(),
            ..Ack::default()
        };
        queue.on_ack(ack).map_err(|error| error.to_string())
    }

    #[test]
    fn only_an_ack_lets_a_publisher_past_the_window() {
        let mut spool = Spool::new(messages());
        publish(&mut spool, 0, FULL).unwrap();
        let mut sent = Vec::new();
        spool.transmit(1000, &mut sent).unwrap();
        let sent = AssuredCtrl::parse(Frame::parse(&sent).unwrap()).unwrap();
        assert_eq!(sent, guaranteed::publisher_ack(FULL));
        publish(&mut spool, FULL, FULL).unwrap();
        let error = publish(&mut spool, 2 * FULL, 1).unwrap_err();
        assert_eq!(error, "message 511 is beyond the window");
    }

    #[test]
    fn a_gap_or_a_repeat_is_refused_after_the_first_cycle_too() {
        for (after, expected) in [
            (101, "message 101 came as 102 after 101"),
            (99, "message 101 came as 100 after 99"),
        ] {
            let mut spool = Spool::new(messages());
            publish(&mut spool, 0, 100).unwrap();
            assert_eq!(publish(&mut spool, after, 1).unwrap_err(), expected);
        }
    }

    #[test]
    fn a_direct_message_is_refused() {
        let direct = frames::encode(messages(), 0).unwrap();
        let refusal = Spool::new(messages()).on_message(Frame::parse(&direct).unwrap());
        assert_eq!(
            refusal.unwrap_err().to_string(),
            "message 1 is a direct one"
        );
    }

    #[test]
    fn a_transport_ack_moves_the_window_and_settles_nothing() {
        let mut queue = bound_queue();
        assert_eq!(deliver(&mut queue), Vec::from_iter(1..=FULL));
        assert_eq!(deliver(&mut queue), [0; 0]);
        ack(&mut queue, 100, None).unwrap();
        assert_eq!(deliver(&mut queue), Vec::from_iter(FULL + 1..=FULL + 100));
        assert_eq!(queue.finished(), 0);
        ack(&mut queue, 100, Some([0, 90])).unwrap();
        assert_eq!(queue.finished(), 90);
    }

    #[test]
    fn a_consumer_may_neither_acknowledge_ahead_nor_skip() {
        let mut queue = bound_queue();
        deliver(&mut queue);
        let early = "the client acknowledged message 256 before it was sent";
        assert_eq!(ack(&mut queue, 256, None).unwrap_err(), early);
        assert_eq!(ack(&mut queue, 9, Some([0, 256])).unwrap_err(), early);
        let skipped = ack(&mut queue, 9, Some([2, 9])).unwrap_err();
        assert_eq!(skipped, "the client did not accept message 1");
    }
}
