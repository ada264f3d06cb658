//! Bytes to borrowed views and back, for SMF version 3.
//!
//! The crate has no allocator, no I/O and no `unsafe`. Decoding borrows the input and parses
//! headers and properties only when they are asked for. Encoding measures first and then writes in
//! place. Bytes from a peer give a [`DecodeError`], never a panic.
//!
//! ```
//! use spinwire_codec::{Encoder, Frame, MessageView, Outgoing, PreparedDestination, Stamps};
//!
//! let destination = PreparedDestination::topic("quotes/eur")?;
//! let message = Outgoing::text("1.0842").correlation_id("q-7");
//! let encoder = Encoder::new(&destination, &message, &Stamps::NONE)?;
//! let mut buffer = [0; 128];
//! encoder.write(&mut buffer[..encoder.frame_len()]);
//!
//! let view = MessageView::parse(Frame::parse(&buffer)?)?;
//! assert_eq!(view.topic(), "quotes/eur");
//! assert_eq!(view.payload()?.as_bytes(), b"1.0842");
//! assert_eq!(view.headers()?.correlation_id.unwrap(), "q-7");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![no_std]
#![forbid(unsafe_code)]

pub mod assured;
mod control;
mod destination;
mod error;
mod frame;
mod message;
mod parameter;
mod sdt;
mod text;
mod topic;
mod wire;

pub use control::{
    Capabilities, ClientCapabilities, ControlFrame, Credential, Keepalive, Login, LoginKind,
    LoginResponse, Rejection, Response, Subscription, SubscriptionAction, SubscriptionResponse,
    SubscriptionTarget,
};
pub use destination::{CheckedDestination, Destination, PreparedDestination};
pub use error::{DecodeError, EncodeError, TopicError};
pub use frame::{Frame, Protocol, Split};
pub use message::{
    ClassOfService, DeliveryMode, Encoder, GuaranteedHeader, Headers, Injection, Layout,
    MessageView, NameSpan, Outgoing, Payload, Reframer, ReplicationGroupMessageId, Stamps,
    TraceContext,
};
pub use sdt::{Map, MapIter, MapWriter, Stream, StreamIter, StreamWriter, Value};
pub use text::Text;
pub use topic::{Filter, Level, validate_topic};

/// The largest frame: a body of 64 MiB, plus room for its header.
pub const MAX_FRAME_LEN: usize = (64 << 20) + (128 << 10);

/// The longest topic or topic filter, in bytes.
pub const MAX_TOPIC_LEN: usize = 250;

/// How deep maps and streams may nest.
pub const MAX_NESTING: u8 = 64;
