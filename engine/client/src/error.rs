//! What can go wrong.

use std::convert::Infallible;
use std::time::Duration;
use std::{fmt, io};

use spinwire_codec::{DecodeError, EncodeError, Response, TopicError};
use spinwire_runtime::{PinError, StartError};
use thiserror::Error;

use crate::ConfigError;

/// Why a call failed.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A setting or the URL is wrong.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The reactor's core is not available.
    #[error(transparent)]
    Pin(#[from] PinError),
    /// The system refused a descriptor or a thread.
    #[error("cannot start a reactor: {0}")]
    System(String),
    /// No host could be reached and logged in to.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// A message was not accepted for sending.
    #[error(transparent)]
    Send(#[from] SendError),
    /// A request was sent and got no reply.
    #[error(transparent)]
    Request(#[from] RequestError),
    /// A topic filter is not valid.
    #[error("cannot use the subscription {filter:?}: {reason}")]
    Filter {
        /// The filter as it was given.
        filter: String,
        /// What is wrong with it.
        reason: TopicError,
    },
    /// The broker refused to add or remove a subscription.
    #[error("the broker refused the subscription {filter:?}: {refusal}")]
    Subscription {
        /// The filter concerned.
        filter: String,
        /// The broker's answer.
        refusal: BrokerError,
    },
    /// The broker lacks the named feature.
    #[error("the broker does not support {0}")]
    Unsupported(&'static str),
    /// The named thing did not happen in time.
    #[error("timed out waiting for {0}")]
    Timeout(&'static str),
    /// The session is [down](crate::State::Down) or closed.
    #[error("the session is not connected")]
    NotConnected,
    /// A handler made a call that would wait for the very thread that it runs on.
    #[error("a handler on the reactor's thread cannot wait for the reactor")]
    WouldDeadlock,
}

impl From<Infallible> for Error {
    fn from(never: Infallible) -> Self {
        match never {}
    }
}

impl Error {
    pub(crate) fn from_start(error: impl Into<StartError>) -> Self {
        match error.into() {
            StartError::Io(error) => Self::System(error.to_string()),
            StartError::Pin(error) => Self::Pin(error),
        }
    }
}

/// Why a message was not accepted for sending. Nothing of it was sent.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// Earlier messages fill the buffers. Worth a retry.
    #[error("back-pressure: the send buffers are full")]
    BackPressured,
    /// `max_requests` are in flight. Worth a retry once a reply has been dispatched.
    #[error("too many requests are in flight (see max_requests)")]
    TooManyRequests,
    /// The session is [down](crate::State::Down) or closed. While it reconnects, sends are accepted.
    #[error("the session is not connected")]
    NotConnected,
    /// The message or its destination cannot be encoded.
    #[error(transparent)]
    Invalid(#[from] EncodeError),
    /// The message does not fit in the pre-allocated buffers, and `overflow_budget` is zero.
    #[error("a message of {len} bytes is over the {limit} that fit with no overflow_budget")]
    TooLarge {
        /// The size of its frame.
        len: usize,
        /// The largest frame that fits.
        limit: usize,
    },
    /// The message being replied to does not say where replies go.
    #[error("the request has no readable reply-to destination")]
    NoReplyAddress,
}

impl From<TopicError> for SendError {
    #[inline]
    fn from(error: TopicError) -> Self {
        Self::Invalid(error.into())
    }
}

/// Why a request got no reply. It may still have reached the service.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum RequestError {
    /// None came in time.
    #[error("no reply came in time")]
    Timeout,
    /// The session went down or was closed first.
    #[error("the session ended before the reply came")]
    Disconnected,
    /// One came when the dispatch ring and the overflow budget were both full.
    #[error("the reply was dropped because the receiver is too far behind")]
    Dropped,
}

/// A refusal in the broker's own terms. Many share a code, so the text carries the meaning.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[error("{code} {}", text.escape_debug())]
pub struct BrokerError {
    /// The status code, such as 403.
    pub code: u32,
    /// The broker's words, such as `Message VPN Not Allowed`.
    pub text: String,
}

impl BrokerError {
    pub(crate) fn new(response: Response<'_>) -> Self {
        Self {
            code: response.code,
            text: response.text.to_string(),
        }
    }

    /// Brokers differ in case and in what they append.
    pub(crate) fn says(&self, lower_case_phrase: &str) -> bool {
        self.text.to_lowercase().contains(lower_case_phrase)
    }
}

/// Why a connection, or an attempt at one, ended.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The name lookup or the socket failed.
    #[error("{description}")]
    Io {
        /// The kind of failure.
        kind: io::ErrorKind,
        /// The system's words.
        description: String,
    },
    /// The named step did not finish in time.
    #[error("timed out {0}")]
    Timeout(&'static str),
    /// Nothing arrived for this long, despite keepalives.
    #[error("the broker did not answer keepalives for {0:?}")]
    Silent(Duration),
    /// The broker closed the connection without a word.
    #[error("the broker closed the connection")]
    ClosedByBroker,
    /// The broker refused the login, or ended the session and said why.
    #[error("the broker answered {0}")]
    Refused(BrokerError),
    /// The broker sent bytes that break the protocol.
    #[error("bad data from the broker: {0}")]
    Malformed(#[from] DecodeError),
    /// The broker lacks the named feature, which the configuration asks for.
    #[error("the broker does not support {0}")]
    Unsupported(&'static str),
}

impl From<io::Error> for Cause {
    fn from(error: io::Error) -> Self {
        Self::Io {
            kind: error.kind(),
            description: error.to_string(),
        }
    }
}

/// A pass over the host list found no broker that would have the session.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub struct ConnectError {
    /// Each host that was tried, with the last failure there.
    pub attempts: Vec<(String, Cause)>,
}

impl fmt::Display for ConnectError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lead = "cannot connect";
        for (host, cause) in &self.attempts {
            write!(f, "{lead} to {host}: {cause}")?;
            lead = "; nor";
        }
        Ok(())
    }
}
