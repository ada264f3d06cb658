//! Messages: a destination, a payload, and headers that travel in two places.
//!
//! ```text
//! frame header   flags, topic, [contents summary], priority, [trace], [time to live], [user data]
//! body           [XML] [attachment: the payload] [metadata: payload kind, headers, properties]
//! ```

mod encoder;
mod guaranteed;
mod metadata;
mod outgoing;
mod reframer;
mod replication_id;
mod trace;
mod view;

pub use encoder::{Encoder, Layout};
pub use guaranteed::{DeliveryMode, GuaranteedHeader, NameSpan};
pub use metadata::{Headers, Stamps};
pub use outgoing::Outgoing;
pub use reframer::Reframer;
pub use replication_id::ReplicationGroupMessageId;
pub use trace::{Injection, TraceContext};
pub use view::MessageView;

use crate::{Map, Stream, Text};

/// The section types of the contents summary, in the high four bits of an entry.
mod section {
    pub(super) const XML: u8 = 0x10;
    pub(super) const ATTACHMENT: u8 = 0x20;
    pub(super) const METADATA: u8 = 0x40;
}

/// What a message carries, as its sender meant it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Payload<'a> {
    /// Nothing. The wire does not tell this from zero raw bytes; empty text is still text.
    #[default]
    Absent,
    /// Raw bytes.
    Bytes(&'a [u8]),
    /// Text, without its framing.
    Text(Text<'a>),
    /// A map of typed values.
    Map(Map<'a>),
    /// A list of typed values.
    Stream(Stream<'a>),
}

impl<'a> Payload<'a> {
    /// The bytes or the text. Empty for the other kinds.
    #[inline]
    pub fn as_bytes(&self) -> &'a [u8] {
        match *self {
            Self::Bytes(bytes) => bytes,
            Self::Text(text) => text.as_bytes(),
            Self::Absent | Self::Map(_) | Self::Stream(_) => &[],
        }
    }
}

/// Which of a broker's three queues for direct messages a message waits in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClassOfService {
    /// The lowest, and the default.
    #[default]
    One = 1,
    /// The middle one.
    Two = 2,
    /// The highest.
    Three = 3,
}
