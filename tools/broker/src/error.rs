//! What can go wrong for the owner of a broker.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use spinwire_runtime::StartError;
use spinwire_runtime::log::LogError;
use thiserror::Error;

use crate::Counters;

/// Why a broker could not start or go on, or could not do what it was asked.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// The broker would let anyone in, on an address that other machines can reach.
    #[error(
        "refusing to listen on {0}: with no users configured the broker accepts any login, \
         so it listens only on a loopback address"
    )]
    OpenToTheNetwork(SocketAddr),
    /// A user could never log in.
    #[error("the {field} of user {user:?} must be {least} to {most} bytes long")]
    BadUser {
        /// The user's name.
        user: String,
        /// Which of the user's fields is wrong.
        field: &'static str,
        /// The fewest bytes that it may have.
        least: usize,
        /// The most bytes that it may have.
        most: usize,
    },
    /// The named setting is zero, which would let no client in.
    #[error("{0} must be more than zero")]
    ZeroSetting(&'static str),
    /// The address is taken, or is not one of this machine's.
    #[error("cannot listen on {address}: {cause}")]
    Listen {
        /// The address asked for.
        address: SocketAddr,
        /// What the system said.
        cause: io::Error,
    },
    /// The broker's thread could not be started or pinned.
    #[error(transparent)]
    Start(#[from] StartError),
    /// The spool is locked, damaged, too new or out of reach.
    #[error("cannot open the spool: {0}")]
    Spool(LogError),
    /// The spool can no longer be written, for this reason.
    #[error("the spool has failed: {0}")]
    SpoolFailed(String),
    /// The spool has no room to record a change.
    #[error("the disk that holds the spool is full")]
    DiskFull,
    /// Only from a [`BrokerCore`](crate::protocol::BrokerCore): the log's worker must work first.
    #[error("the spool is busy")]
    SpoolBusy,
    /// A queue is unknown, or its settings are wrong.
    #[error("queue {name:?}: {cause}")]
    Queue {
        /// Its name.
        name: String,
        /// What is wrong.
        cause: String,
    },
    /// The broker's thread has ended.
    #[error("the broker has stopped")]
    Stopped,
    /// [`Broker::wait_until`](crate::Broker::wait_until) ran out of time.
    #[error("the broker did not reach the awaited state within {waited:?}: {counters:?}")]
    WaitTimedOut {
        /// The time limit.
        waited: Duration,
        /// The last snapshot.
        counters: Box<Counters>,
    },
}
