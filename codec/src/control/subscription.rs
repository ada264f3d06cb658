//! Adding and removing subscriptions.
//!
//! ```text
//! | operation | u32 length | flags | [u8 size, queue or client name, u8 size] topic |
//! ```

use super::sealed;
use crate::frame::{MUST_UNDERSTAND, write_control};
use crate::parameter::id;
use crate::wire::{Sink, short_uint, take, take_array, take_u32_counted};
use crate::{DecodeError, Frame, MAX_TOPIC_LEN, Protocol, Response, Text};

const WHAT: &str = "subscription";

/// Whether a subscription comes or goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriptionAction {
    /// Subscribe.
    Add = 0,
    /// Unsubscribe.
    Remove = 1,
}

/// Whose subscription it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriptionTarget<'a> {
    /// The session that asks.
    Session,
    /// The queue with this name.
    Queue(Text<'a>),
    /// The client with this name.
    Client(Text<'a>),
}

/// A request to add or remove one subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription<'a> {
    /// What the response must repeat. Only the bits within [`MAX_TAG`](Self::MAX_TAG) are sent.
    pub tag: Option<u32>,
    /// Add or remove.
    pub action: SubscriptionAction,
    /// For whom.
    pub target: SubscriptionTarget<'a>,
    /// [`TOPIC`](Self::TOPIC), with [`CONFIRM`](Self::CONFIRM) and
    /// [`DELIVER_ALWAYS`](Self::DELIVER_ALWAYS) as wanted.
    pub flags: u8,
    /// The topic filter, not yet validated.
    pub filter: Text<'a>,
}

impl<'a> Subscription<'a> {
    /// The operand is a topic filter. Always set.
    pub const TOPIC: u8 = 0x04;
    /// A response is wanted even on success.
    pub const CONFIRM: u8 = 0x08;
    /// Deliver-to-one messages are wanted even when another subscriber is chosen.
    pub const DELIVER_ALWAYS: u8 = 0x10;
    /// The highest tag.
    pub const MAX_TAG: u32 = 0xff_ffff;

    /// A request for the session itself, confirmed if it has a tag.
    pub fn new(action: SubscriptionAction, filter: &'a str, tag: Option<u32>) -> Self {
        Self {
            tag,
            action,
            target: SubscriptionTarget::Session,
            flags: Self::TOPIC | tag.map_or(0, |_| Self::CONFIRM),
            filter: filter.into(),
        }
    }

    /// Parses a client's frame of [`Protocol::SUBSCRIPTION`].
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        fn sized<'a>(rest: &mut &'a [u8]) -> Result<Text<'a>, DecodeError> {
            let [size] = take_array(rest, WHAT)?;
            take(rest, size.into(), WHAT).map(Text::without_nul)
        }

        let mut body = frame.body();
        let [operation] = take_array(&mut body, WHAT)?;
        let rest = &mut take_u32_counted(&mut body, 5, WHAT)?;
        let [flags] = take_array(rest, WHAT)?;
        let (target, filter) = match operation & !MUST_UNDERSTAND {
            0 | 1 => (SubscriptionTarget::Session, Text::without_nul(rest)),
            2 | 3 => (SubscriptionTarget::Queue(sized(rest)?), sized(rest)?),
            4 | 5 => (SubscriptionTarget::Client(sized(rest)?), sized(rest)?),
            _ => return Err(DecodeError::Malformed("subscription operation")),
        };
        Ok(Self {
            tag: read_tag(frame)?,
            action: match operation & 1 {
                0 => SubscriptionAction::Add,
                _ => SubscriptionAction::Remove,
            },
            target,
            flags,
            filter,
        })
    }

    fn write_body(&self, out: &mut impl Sink) {
        let (operation, owner) = match self.target {
            SubscriptionTarget::Session => (0, None),
            SubscriptionTarget::Queue(name) => (2, Some(name)),
            SubscriptionTarget::Client(name) => (4, Some(name)),
        };
        let body = out.open([MUST_UNDERSTAND | operation | self.action as u8]);
        out.put([self.flags]);
        out.limit("topic filter", self.filter.len(), MAX_TOPIC_LEN);
        if let Some(name) = owner {
            out.limit("queue or client name", name.len(), MAX_TOPIC_LEN);
            out.put([(name.len() + 1) as u8]);
            out.put_cstring(name.as_bytes());
            out.put([(self.filter.len() + 1) as u8]);
        }
        out.put_cstring(self.filter.as_bytes());
        out.close(body);
    }
}

impl sealed::Write for Subscription<'_> {
    fn write<S: Sink>(&self, out: &mut S) {
        write_control(
            out,
            MUST_UNDERSTAND | Protocol::SUBSCRIPTION.0,
            |out| write_tag(out, self.tag),
            |out| self.write_body(out),
        );
    }
}

/// A broker's answer to a [`Subscription`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SubscriptionResponse<'a> {
    /// The request's tag. The refusal of an unconfirmed request has none.
    pub tag: Option<u32>,
    /// The verdict.
    pub response: Response<'a>,
    /// The request, if the broker echoes it.
    pub request: Option<Subscription<'a>>,
}

impl<'a> SubscriptionResponse<'a> {
    /// Parses a broker's frame of [`Protocol::SUBSCRIPTION`].
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let echoes = !frame.body().is_empty();
        Ok(Self {
            tag: read_tag(frame)?,
            response: Response::of(frame)?,
            request: echoes.then(|| Subscription::parse(frame)).transpose()?,
        })
    }
}

impl sealed::Write for SubscriptionResponse<'_> {
    fn write<S: Sink>(&self, out: &mut S) {
        let parameters = |out: &mut S| {
            write_tag(out, self.tag);
            self.response.write(out);
        };
        let body = |out: &mut S| self.request.iter().for_each(|echo| echo.write_body(out));
        write_control(out, Protocol::SUBSCRIPTION.0, parameters, body);
    }
}

fn read_tag(frame: Frame<'_>) -> Result<Option<u32>, DecodeError> {
    let tag = frame.find(id::CORRELATION_TAG)?;
    Ok(tag.map(|tag| short_uint(tag) as u32))
}

pub(crate) fn write_tag(out: &mut impl Sink, tag: Option<u32>) {
    if let Some([_, a, b, c]) = tag.map(u32::to_be_bytes) {
        out.put([id::CORRELATION_TAG | 3, a, b, c]);
    }
}
