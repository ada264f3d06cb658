//! Acting on the frames that arrive.

use spinwire_codec::{
    DecodeError, Frame, MAX_FRAME_LEN, MessageView, Protocol as FrameKind, Rejection, Split,
};
use spinwire_runtime::Nanos;

use super::guaranteed::Handled;
use super::{Phase, Protocol, RequestId, Wire};
use crate::dispatch::{Delivery, Dispatch, Outcome, Ports};
use crate::message::Timestamp;
use crate::{BrokerError, Cause, DropReason, Event, Message};

/// Until it has answered the login, the peer may be anything.
const MAX_FRAME_LEN_BEFORE_LOGIN: usize = 64 << 10;

/// Why [`Protocol::handle_input`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    /// The next frame is incomplete, and takes this many bytes.
    Partial { needed: usize },
    /// The next message has nowhere to go yet.
    Paused,
    /// There may be more frames. Call again, after dispatching any event that the last one raised.
    Interrupted,
}

impl Protocol {
    /// Bytes have been read, whether or not they make a frame.
    #[inline]
    pub(crate) fn note_input(&mut self, len: usize) {
        self.liveness.note_input();
        self.has_fresh_input = true;
        self.shared.counters.bytes_received.add(len as u64);
        self.shared.counters.reads.add(1);
    }

    /// Whether something is awaited that may lie behind messages, so that reading must not pause.
    #[inline]
    pub(crate) fn awaits_response(&self) -> bool {
        !self.is_up()
            || self.leaving.is_some()
            || self.requests.is_awaiting()
            || self.subscriptions.is_awaiting()
            || self.guaranteed.is_awaiting()
    }

    /// Handles frames from `bytes` until one calls for a stop. Returns how many that was.
    ///
    /// `handled` counts the bytes that are done with. It is kept current, so that a handler's panic
    /// does not lead to a message being delivered twice.
    #[inline]
    pub(crate) fn handle_input(
        &mut self,
        times @ (now, received_at): (Nanos, Timestamp),
        bytes: &mut [u8],
        handled: &mut usize,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> (usize, Stop) {
        let mut frames = 0;
        loop {
            if self.phase != Phase::LoggingIn && !self.dropped_last {
                let (messages, outcome) =
                    self.handle_plain_messages(received_at, bytes, handled, wire, dispatch);
                frames += messages;
                match outcome {
                    Outcome::Taken => {}
                    Outcome::Paused => return (frames, Stop::Paused),
                    Outcome::Dropped(reason) => {
                        self.note_drop(reason);
                        return (frames + 1, Stop::Interrupted);
                    }
                }
            }
            let (others, stop) = self.handle_other_frames(times, bytes, handled, wire, dispatch);
            frames += others;
            match stop {
                Ok(None) => {}
                Ok(Some(Stop::Interrupted)) => return (frames + 1, Stop::Interrupted),
                Ok(Some(stop)) => return (frames, stop),
                Err(cause) => {
                    self.handle_loss(now, cause);
                    return (frames + 1, Stop::Interrupted);
                }
            }
        }
    }

    /// Dispatches direct messages for as long as they need nothing else, in a loop small enough for
    /// the registers. Returns how many were taken, and what became of the last.
    #[inline(never)]
    fn handle_plain_messages(
        &mut self,
        received_at: Timestamp,
        bytes: &[u8],
        handled: &mut usize,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> (usize, Outcome) {
        let mut rest = &bytes[*handled..];
        let (mut messages, mut outcome) = (0, Outcome::Taken);
        while let Some(view) = MessageView::parse_plain(rest)
            && !self.may_be_reply(&view)
        {
            let len = view.frame().as_bytes().len();
            rest = &rest[len..];
            *handled += len;
            outcome = dispatch.dispatch(
                Delivery::Message(Message::new(view, received_at)),
                self.ports(wire),
            );
            if outcome != Outcome::Taken {
                *handled -= if outcome == Outcome::Paused { len } else { 0 };
                break;
            }
            messages += 1;
        }
        self.shared.counters.messages_received.add(messages as u64);
        (messages, outcome)
    }

    /// Replies come to the inbox, whose first byte (`#` on known brokers) few topics share.
    #[inline(always)]
    fn may_be_reply(&self, message: &MessageView<'_>) -> bool {
        message.topic().as_bytes().first() == Some(&self.inbox_initial)
    }

    /// Handles frames up to and including a direct message, after which it returns `None`.
    #[inline(never)]
    fn handle_other_frames(
        &mut self,
        times @ (now, received_at): (Nanos, Timestamp),
        bytes: &mut [u8],
        handled: &mut usize,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> (usize, Result<Option<Stop>, Cause>) {
        let logging_in = self.phase == Phase::LoggingIn;
        let limit = if logging_in {
            MAX_FRAME_LEN_BEFORE_LOGIN
        } else {
            MAX_FRAME_LEN
        };
        let mut frames = 0;
        let stop = loop {
            let rest = &bytes[*handled..];
            let frame = match Frame::split(rest, limit) {
                Ok(Split::Frame(frame)) => frame,
                Ok(Split::Partial { needed }) => break Ok(Some(Stop::Partial { needed })),
                Err(error) => break Err(error.into()),
            };
            let len = frame.as_bytes().len();
            if frame.protocol() != FrameKind::MESSAGE {
                *handled += len;
                match self.handle_control(now, frame) {
                    Ok(None) => {}
                    stop => break stop,
                }
            } else if logging_in {
                break Err(
                    DecodeError::Malformed("login: a message came before the response").into(),
                );
            } else if !Frame::starts_guaranteed(rest) {
                let frame = &mut bytes[*handled..][..len];
                *handled += len;
                let stop = self.handle_direct_message(frame, received_at, wire, dispatch);
                match stop {
                    Ok(Some(Stop::Paused)) => *handled -= len,
                    Ok(None) => frames += 1,
                    _ => {}
                }
                break stop;
            } else {
                if std::mem::take(&mut self.has_fresh_input) {
                    self.acknowledge_ahead(now, rest, wire);
                }
                *handled += len;
                match self.handle_delivery(times, frame, wire, dispatch) {
                    Ok(Handled::Delivered) => self.shared.counters.messages_received.add(1),
                    Ok(Handled::Skipped) => break Ok(Some(Stop::Interrupted)),
                    Ok(Handled::Left(stop)) => {
                        *handled -= len;
                        break Ok(Some(stop));
                    }
                    Err(cause) => break Err(cause),
                }
            }
            frames += 1;
        };
        (frames, stop)
    }

    /// Takes a direct message of any kind. Returns `None` if the next frame may follow at once.
    #[inline(never)]
    fn handle_direct_message(
        &mut self,
        frame: &mut [u8],
        received_at: Timestamp,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> Result<Option<Stop>, Cause> {
        if self.dropped_last {
            Frame::set_discard_indication(frame);
        }
        let frame = Frame::parse(frame)?;
        let message = match MessageView::parse(frame) {
            Ok(view) => Message::new(view, received_at),
            Err(DecodeError::Rejection) => return self.handle_rejection(frame).map(Some),
            Err(error) if error.spoils_only_the_message() => {
                self.note_drop(DropReason::Undecodable(error));
                return Ok(Some(Stop::Interrupted));
            }
            Err(error) => return Err(error.into()),
        };
        let outcome = self.deliver_possible_reply(message, wire, dispatch);
        match outcome {
            Some(Outcome::Taken) | None => self.shared.counters.messages_received.add(1),
            Some(Outcome::Paused) => return Ok(Some(Stop::Paused)),
            Some(Outcome::Dropped(reason)) => {
                self.note_drop(reason);
                return Ok(Some(Stop::Interrupted));
            }
        }
        if message.discard_indication() {
            self.note_discard_indication(outcome.is_some());
        }
        Ok(None)
    }

    #[inline(always)]
    pub(crate) fn ports<'a>(&'a mut self, wire: &'a mut dyn Wire) -> Ports<'a> {
        Ports {
            shared: &self.shared,
            outbound: &mut self.outbound,
            queue: &mut self.queue,
            wire,
        }
    }

    /// A reply that went to a waiting thread cannot tell the handler, so the next message does.
    #[cold]
    fn note_discard_indication(&mut self, reached_handler: bool) {
        let was_ours = std::mem::replace(&mut self.dropped_last, !reached_handler);
        self.shared.counters.broker_discards.add((!was_ours).into());
    }

    /// A received message will not be delivered. A run of drops raises one event.
    #[cold]
    pub(crate) fn note_drop(&mut self, reason: DropReason) {
        self.shared.counters.dropped.add(1);
        if !std::mem::replace(&mut self.dropped_last, true) {
            self.queue.emit(Event::Dropping(reason));
        }
    }

    /// Delivers a message that may be the reply to one of our requests.
    /// Returns `None` if it went to a waiting thread instead of being dispatched.
    #[inline(always)]
    fn deliver_possible_reply(
        &mut self,
        message: Message<'_>,
        wire: &mut dyn Wire,
        dispatch: &mut impl Dispatch,
    ) -> Option<Outcome> {
        // A handler may have sent the request since this poll began.
        self.requests.adopt_started(&self.shared);
        let (request, delivery) = match self
            .may_be_reply(&message)
            .then(|| RequestId::answered_by(&message))
            .flatten()
        {
            None => (None, Delivery::Message(message)),
            Some(id) => match self.requests.is_blocking(id) {
                None => (None, Delivery::Late(message)),
                Some(false) => (Some(id), Delivery::Reply(id, Ok(message))),
                Some(true) => {
                    self.requests.hand_to_waiter(id, &message, &self.shared);
                    return None;
                }
            },
        };
        // First, so that the request has ended even if its handler panics.
        let request = request.and_then(|id| self.requests.remove(id.slot()));
        let outcome = dispatch.dispatch(delivery, self.ports(wire));
        if let Some(request) = request {
            self.requests.settle(request, outcome, &mut self.queue);
        }
        Some(outcome)
    }

    /// Returns `None` if the run of messages can go on.
    #[inline(never)]
    fn handle_control(&mut self, now: Nanos, frame: Frame<'_>) -> Result<Option<Stop>, Cause> {
        match frame.protocol() {
            FrameKind::ASSURED_CTRL | FrameKind::ASSURED_CTRL_PASS_THROUGH => {
                let is_plain_ack = self.handle_assured(now, frame)?;
                return Ok((!is_plain_ack).then_some(Stop::Interrupted));
            }
            FrameKind::KEEPALIVE => self.liveness.note_answer(),
            FrameKind::LOGIN => self.handle_login_response(now, frame)?,
            FrameKind::SUBSCRIPTION => self.handle_subscription_response(now, frame)?,
            // Like the vendor's client, skip protocols that mean nothing to us.
            _ => {}
        }
        Ok(Some(Stop::Interrupted))
    }

    #[cold]
    pub(super) fn handle_rejection(&mut self, frame: Frame<'_>) -> Result<Stop, Cause> {
        let Rejection { response, topic } = Rejection::parse(frame)?;
        self.shared.counters.rejected.add(1);
        self.report.rejected += 1;
        self.queue.emit(Event::Rejected {
            topic: topic.map(|topic| topic.to_string()),
            refusal: BrokerError::new(response),
        });
        Ok(Stop::Interrupted)
    }
}
