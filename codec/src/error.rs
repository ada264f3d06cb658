//! Why bytes could not be read or written.

use thiserror::Error;

use crate::{MAX_FRAME_LEN, MAX_NESTING, MAX_TOPIC_LEN};

/// Why received bytes could not be decoded.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum DecodeError {
    /// The first byte does not announce SMF version 3.
    #[error("not an SMF version 3 frame: the first byte is {0:#04x}")]
    NotSmf(u8),
    /// The two lengths in the frame header contradict each other.
    #[error("a frame of {frame} bytes cannot have a header of {header} bytes")]
    HeaderLength {
        /// The announced header length.
        header: u32,
        /// The announced frame length.
        frame: u32,
    },
    /// The frame is larger than the receiver allows.
    #[error("a frame of {len} bytes is over the limit of {limit} bytes")]
    FrameTooLarge {
        /// The announced frame length.
        len: usize,
        /// The limit in force.
        limit: usize,
    },
    /// The named part runs past the end of what holds it.
    #[error("truncated {0}")]
    Truncated(&'static str),
    /// The named part has an impossible length or value.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// The sender marked an unknown parameter as one that must be understood.
    #[error("the message requires header parameter {0:#04x}, which is unknown")]
    UnknownParameter(u16),
    /// The same for a parameter in the body of an [`AssuredCtrl`](crate::assured::AssuredCtrl).
    #[error("the frame requires AssuredCtrl parameter {id:#04x}, which is unknown")]
    UnknownAssuredParameter {
        /// The parameter's type.
        id: u8,
        /// Whether the sender asks for an error in return.
        report: bool,
    },
    /// An AssuredCtrl frame is of another type than those here, such as XA's.
    #[error("AssuredCtrl message type {0:#04x} is not supported")]
    UnknownAssuredType(u8),
    /// An AssuredCtrl frame lacks the named parameter, without which it means nothing.
    #[error("the frame has no {0}")]
    MissingParameter(&'static str),
    /// The contents summary lists more bytes than the body holds.
    #[error("the message's sections are longer than its body")]
    SectionsOverrun,
    /// The frame is a broker's [`Rejection`](crate::Rejection) of a message.
    #[error("the frame is a rejection, not a message")]
    Rejection,
    /// Maps and streams nest deeper than [`MAX_NESTING`].
    #[error("maps and streams nest more than {MAX_NESTING} deep")]
    TooDeep,
    /// The sender compressed the payload.
    #[error("the payload is compressed, which is not supported")]
    CompressedPayload,
}

impl DecodeError {
    /// Whether the frame itself is sound, so that a receiver drops just this message and keeps the
    /// connection, as the vendor's client does.
    pub fn spoils_only_the_message(self) -> bool {
        matches!(
            self,
            Self::UnknownParameter(_)
                | Self::UnknownAssuredParameter { .. }
                | Self::UnknownAssuredType(_)
                | Self::MissingParameter(_)
                | Self::SectionsOverrun
        )
    }
}

/// Why a message or a control frame could not be encoded.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum EncodeError {
    /// The named field is longer than the protocol allows.
    #[error("the {field} is {len} bytes long, over the limit of {limit}")]
    TooLong {
        /// What is too long.
        field: &'static str,
        /// Its length in bytes.
        len: usize,
        /// The most that it may have.
        limit: usize,
    },
    /// The frame would be larger than [`MAX_FRAME_LEN`].
    #[error("the message takes {0} bytes, over the limit of {MAX_FRAME_LEN}")]
    FrameTooLarge(usize),
    /// A map has an empty key, which other clients cannot handle.
    #[error("a map key is empty")]
    EmptyKey,
    /// Maps and streams nest deeper than [`MAX_NESTING`].
    #[error("maps and streams nest more than {MAX_NESTING} deep")]
    TooDeep,
    /// A writer's buffer has no room for the value.
    #[error("the value needs {needed} bytes and the buffer has {room} left")]
    BufferFull {
        /// The encoded size of the value.
        needed: usize,
        /// The bytes still free.
        room: usize,
    },
    /// A destination has a bad name.
    #[error(transparent)]
    Topic(#[from] TopicError),
}

/// Why a topic, queue name or topic filter is not valid.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum TopicError {
    /// The name has no bytes.
    #[error("the topic or queue name is empty")]
    Empty,
    /// The topic, with the prefix of a queue's, is longer than [`MAX_TOPIC_LEN`].
    #[error("the topic is {0} bytes long, over the limit of {MAX_TOPIC_LEN}")]
    TooLong(usize),
    /// The name holds a NUL, which would end it early on the wire.
    #[error("the topic or queue name contains a NUL")]
    Nul,
    /// A filter has an empty level.
    #[error("a subscription cannot have an empty level (a leading, trailing or doubled `/`)")]
    EmptyLevel,
    /// A filter starts with `#share` but lacks a usable group name or a pattern.
    #[error("a shared subscription has the form #share/GROUP/FILTER, with no `*` or `>` in GROUP")]
    ShareGroup,
}
