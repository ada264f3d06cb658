//! AssuredCtrl: the frames that run guaranteed messaging and local transactions.
//!
//! The messages themselves are ordinary frames with a
//! [`GuaranteedHeader`](crate::GuaranteedHeader), and a queue's subscriptions are
//! [`Subscription`](crate::Subscription)s.
//!
//! ```
//! use spinwire_codec::assured::{Ack, AckRange, AssuredCtrl, Message, Outcome, Version};
//! use spinwire_codec::{ControlFrame, Frame};
//!
//! let settled = [AckRange { first: 0, last: 102, outcome: Outcome::Accepted }];
//! let message = Message::Ack(Ack {
//!     flow_id: 21,
//!     last_id_acked: 105,
//!     window: Some(255),
//!     ranges: settled[..].into(),
//!     ..Ack::default()
//! });
//! let mut buffer = [0; 128];
//! let len = AssuredCtrl { version: Version::V4, tag: None, message }.write_to(&mut buffer)?;
//!
//! match AssuredCtrl::parse(Frame::parse(&buffer[..len])?)?.message {
//!     Message::Ack(ack) => assert!(ack.ranges.iter().eq(settled)),
//!     other => panic!("{other:?}"),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod ack;
mod body;
mod consumer;
mod endpoint;
mod field;
mod frame;
mod list;
mod publisher;
mod transaction;

pub use ack::{Ack, AckRange, Outcome};
pub use body::Version;
pub use consumer::{
    Bind, BindResponse, FlowType, FlowUpdate, FlowUpdateResponse, ReplayStart, Unbind,
    UnbindResponse,
};
pub use endpoint::{
    AccessType, Behaviour, CreateEndpoint, DeleteEndpoint, Durability, Endpoint,
    EndpointProperties, Permission, UnsubscribeEndpoint,
};
pub use frame::{AssuredCtrl, Message};
pub use list::List;
pub use publisher::{ClosePublisher, OpenPublisher, OpenPublisherResponse};
pub use transaction::{
    Consumed, Operation, Published, PublisherState, Transaction, TransactionIds,
    TransactionResponse, TransactionState,
};
