//! Where a message goes.

use core::fmt;

use crate::parameter::{REQUIRED, id};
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

/// A destination that has been checked and encoded once, for publishing to many times.
#[derive(Clone, PartialEq, Eq)]
pub struct PreparedDestination {
    /// The header parameter: type, length, topic, NUL.
    parameter: [u8; 256],
}

impl PreparedDestination {
    const FRAMING_LEN: usize = 3;

    /// Checks and encodes `destination`.
    #[inline]
    pub fn new(destination: Destination<'_>) -> Result<Self, TopicError> {
        let name = destination.name().as_bytes();
        validate_topic(name)?;
        let prefix = match destination {
            Destination::Queue(_) if !destination.is_temporary() => QUEUE_PREFIX,
            _ => &[],
        };
        let len = prefix.len() + name.len();
        if len > MAX_TOPIC_LEN {
            return Err(TopicError::TooLong(len));
        }
        let mut parameter = [0; 256];
        parameter[0] = REQUIRED | id::TOPIC;
        parameter[1] = (len + Self::FRAMING_LEN) as u8;
        parameter[2..][..prefix.len()].copy_from_slice(prefix);
        parameter[2 + prefix.len()..][..name.len()].copy_from_slice(name);
        Ok(Self { parameter })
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
        Destination::from_wire_topic(Text::without_nul(&self.parameter()[2..]))
    }

    #[inline(always)]
    pub(crate) fn parameter(&self) -> &[u8] {
        &self.parameter[..usize::from(self.parameter[1])]
    }
}

impl fmt::Debug for PreparedDestination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.destination().fmt(f)
    }
}
