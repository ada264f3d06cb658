//! A zero-allocation, low-latency client for Solace's SMF messaging protocol.
//!
//! ```
//! use std::time::Duration;
//! # let broker = spinwire_broker::Broker::start(Default::default())?;
//! # let url = broker.url();
//!
//! let (mut session, mut receiver) = spinwire::Session::connect(url)?;
//! session.subscribe("quotes/>")?;
//! session.publish("quotes/eurusd", "1.0842")?;
//!
//! assert!(receiver.wait(Duration::from_secs(10)));
//! receiver.poll(|message, _context| println!("{}: {:?}", message.topic(), message.payload()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Choosing a mode
//!
//! | Sends | Handlers run on | Start with |
//! |---|---|---|
//! | from any thread, through a ring | the [`Receiver`]'s thread | [`Session::connect`] or [`Reactor::connect`] |
//! | from any thread, through a ring | the reactor's thread | [`Reactor::connect_with`], or [`Session::detach_sends`] |
//! | straight into the transmit buffer | the [`Receiver`]'s thread | [`Session::detach_dispatch`] |
//! | straight into the transmit buffer | your thread, with no copy | [`Session::connect_inline`] |
//!
//! All of them are a [`Session`], and so is the [`Context`] that a handler is given.

#![forbid(unsafe_code)]

mod config;
mod counters;
mod dispatch;
mod driver;
mod endpoint;
mod error;
mod event;
mod flow;
mod journal;
mod message;
mod outcomes;
mod protocol;
mod reactor;
mod session;
mod shared;
#[cfg(feature = "simulation")]
pub mod simulation;
mod transaction;

pub use config::{Config, ConfigError, JournalSync, Optimize, Retries};
pub use counters::Counters;
pub use dispatch::{Handler, Receiver};
pub use endpoint::Endpoint;
pub use error::{
    BrokerError, Cause, CommitError, ConnectError, Error, HandlerError, PublishError, RequestError,
    SendError, StaleReceipt,
};
pub use event::{CloseReport, DropReason, Event, State};
pub use flow::{AckMode, Flow, FlowConfig, FlowState, Receipt, Settlement};
pub use message::{Message, OwnedMessage};
pub use protocol::RequestId;
pub use reactor::Reactor;
pub use session::{
    Claim, Context, Detached, Handling, Inline, InlineSession, Mode, Session, ToDestination,
    TransactedSession,
};
pub use spinwire_codec::assured::{AccessType, Permission, ReplayStart};
pub use spinwire_codec::{
    ClassOfService, DecodeError, DeliveryMode, Destination, EncodeError, Headers, Injection, Map,
    MapIter, MapWriter, MessageView, Outgoing, Payload, PreparedDestination,
    ReplicationGroupMessageId, Stream, StreamIter, StreamWriter, Text, TopicError, TraceContext,
    Value,
};
pub use spinwire_runtime::{PinError, WaitStrategy, pin_to_core};

/// Runs the examples in the README and the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/client.md")]
#[doc = include_str!("../../../docs/guaranteed.md")]
struct Manual;
