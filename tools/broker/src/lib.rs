//! An embeddable single-node SMF broker, for first runs, tests and single-host use.
//!
//! ```
//! use spinwire_broker::{Broker, BrokerConfig};
//!
//! let broker = Broker::start(BrokerConfig::default())?;
//! assert!(broker.url().starts_with("tcp://127.0.0.1:"));
//! assert_eq!(broker.counters().clients, 0);
//! # Ok::<(), spinwire_broker::Error>(())
//! ```
//!
//! [`Broker`] runs on a thread of its own. The protocol logic inside it, [`protocol::BrokerCore`],
//! takes bytes and time as arguments, so it can also be driven without sockets.

mod broker;
mod config;
mod counters;
mod error;
pub mod protocol;
mod queue;
mod server;
mod spool;

pub use broker::Broker;
pub use config::{BrokerConfig, DEFAULT_VPN, User};
pub use counters::Counters;
pub use error::Error;
pub use queue::{QueueConfig, QueueStatus, RejectOnDiscard};
pub use spinwire_codec::assured::{AccessType, Permission};
pub use spinwire_runtime::{SocketOptions, WaitStrategy};
