//! Where a message goes.

use core::fmt;

use crate::parameter::{REQUIRED, id};
use crate::wire::{Cursor, Sink};
use crate::{MAX_TOPIC_LEN, Text, TopicError, validate_topic};

const QUEUE_PREFIX: &[u8] = b"#P2P/QUE/";
const TEMPORARY_QUEUE_PREFIX: &[u8] = b"#P2P/QTMP/";
const TEMPORARY_TOPIC_PREFIX: &[u8] = b"#P2P/TTMP/";

/// A topic or a queue, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Destination<'a> {
    /// A topic.
    Topic(Text<'a>),
    /// A queue. A temporary one goes by its whole `#P2P/QTMP/` name.
    Queue(Text<'a>),
}

impl<'a> Destination<'a> {
    /// The topic with this name.
    #[inline]
    pub fn topic(name: impl Into<Text<'a>>) -> Self {
        Self::Topic(name.into())
    }

    /// The queue with this name.
    #[inline]
    pub fn queue(name: impl Into<Text<'a>>) -> Self {
        Self::Queue(name.into())
    }

    /// The name of the topic or queue.
    #[inline]
    pub fn name(self) -> Text<'a> {
        match self {
            Self::Topic(name) | Self::Queue(name) => name,
        }
    }

    /// Whether this lives only as long as the session that made it.
    #[inline]
    pub fn is_temporary(self) -> bool {
        match self {
            Self::Topic(name) => name.as_bytes().starts_with(TEMPORARY_TOPIC_PREFIX),
            Self::Queue(name) => name.as_bytes().starts_with(TEMPORARY_QUEUE_PREFIX),
        }
    }

    /// On the wire a queue is a topic with a prefix.
    pub(crate) fn from_wire_topic(topic: Text<'a>) -> Self {
        match topic.as_bytes().strip_prefix(QUEUE_PREFIX) {
            Some(name) => Self::Queue(Text::from_bytes(name)),
            None if Self::Queue(topic).is_temporary() => Self::Queue(topic),
            None => Self::Topic(topic),
        }
    }
}

/// A bare name is a topic.
impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Destination<'a> {
    #[inline]
    fn from(topic: &'a T) -> Self {
        Self::topic(topic)
    }
}

/// A destination whose name has been checked, as an [`Encoder`](crate::Encoder) takes it.
#[derive(Clone, Copy, Debug)]
pub struct CheckedDestination<'a> {
    /// The two parts of the topic on the wire.
    prefix: &'static [u8],
    name: &'a [u8],
}

impl<'a> CheckedDestination<'a> {
    /// Checks `destination`.
    #[inline(always)]
    pub fn new(destination: Destination<'a>) -> Result<Self, TopicError> {
        let name = destination.name().as_bytes();
        validate_topic(name)?;
        let prefix = match destination {
            Destination::Queue(_) if !destination.is_temporary() => QUEUE_PREFIX,
            _ => &[],
        };
        match prefix.len() + name.len() {
            len if len > MAX_TOPIC_LEN => Err(TopicError::TooLong(len)),
            _ => Ok(Self { prefix, name }),
        }
    }

    #[inline(always)]
    pub(crate) fn write(self, out: &mut impl Sink) {
        let len = self.prefix.len() + self.name.len() + 3;
        out.put_all([
            &[REQUIRED | id::TOPIC, len as u8],
            self.prefix,
            self.name,
            &[0],
        ]);
    }
}

impl<'a> From<&'a PreparedDestination> for CheckedDestination<'a> {
    #[inline(always)]
    fn from(prepared: &'a PreparedDestination) -> Self {
        Self {
            prefix: &[],
            name: prepared.wire_topic(),
        }
    }
}

/// A destination that has been checked and encoded once, for publishing to many times. It holds no
/// allocation.
#[derive(Clone, PartialEq, Eq)]
pub struct PreparedDestination {
    /// As long as `len` can count, which spares a bounds check.
    topic: [u8; u8::MAX as usize],
    len: u8,
}

impl PreparedDestination {
    /// Checks and encodes `destination`.
    pub fn new(destination: Destination<'_>) -> Result<Self, TopicError> {
        let CheckedDestination { prefix, name } = CheckedDestination::new(destination)?;
        let mut topic = [0; _];
        Cursor::new(&mut topic).put_all([prefix, name]);
        let len = (prefix.len() + name.len()) as u8;
        Ok(Self { topic, len })
    }

    /// Prepares the topic with this name.
    pub fn topic(name: &str) -> Result<Self, TopicError> {
        Self::new(Destination::topic(name))
    }

    /// Prepares the queue with this name.
    pub fn queue(name: &str) -> Result<Self, TopicError> {
        Self::new(Destination::queue(name))
    }

    /// The destination that was prepared.
    pub fn destination(&self) -> Destination<'_> {
        Destination::from_wire_topic(Text::from_bytes(self.wire_topic()))
    }

    #[inline(always)]
    fn wire_topic(&self) -> &[u8] {
        &self.topic[..self.len.into()]
    }
}

impl fmt::Debug for PreparedDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.destination().fmt(f)
    }
}
