//! What can go wrong.

use std::convert::Infallible;
use std::time::Duration;
use std::{fmt, io};

use spinwire_codec::{DecodeError, EncodeError, Filter, Response, TopicError};
use spinwire_runtime::log::LogError;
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
    /// A guaranteed message was sent and not acknowledged.
    #[error(transparent)]
    Publish(#[from] PublishError),
    /// The journal cannot be opened.
    #[error("cannot use the journal: {0}")]
    Journal(String),
    /// An endpoint's name cannot be sent.
    #[error("cannot use the endpoint name {name:?}: it must have 1 to {limit} bytes and no NUL")]
    EndpointName {
        /// The name, with the prefix of a temporary queue if that made it too long.
        name: String,
        /// The most bytes that a name can have.
        limit: usize,
    },
    /// The broker refused a request about an endpoint or a transaction.
    #[error("the broker refused {what}: {refusal}")]
    Refused {
        /// The request, in words.
        what: String,
        /// The broker's answer.
        refusal: BrokerError,
    },
    /// The broker ended a flow.
    #[error("the broker ended the flow from {endpoint}: {reason}")]
    Unbound {
        /// The endpoint's kind and name.
        endpoint: String,
        /// The broker's words.
        reason: BrokerError,
    },
    /// The session has this many flows already.
    #[error("a session can have at most {0} flows")]
    TooManyFlows(usize),
    /// There is nothing to receive from.
    #[error("the transacted session has no flow")]
    NoFlow,
    /// A guaranteed message found no handler, and is left on the broker.
    #[error(
        "no handler took a message: the receiver was dropped, or on_message is not implemented"
    )]
    NoHandler,
    /// A guaranteed message does not fit in the pre-allocated buffers, and is left on the broker.
    #[error("a message is too large to be received with no overflow_budget")]
    DeliveryTooLarge,
    /// A transaction's flow got a message that cannot be understood, and is left on the broker.
    #[error("cannot understand a message: {0}")]
    Undecodable(DecodeError),
    /// The broker lost a part of the transaction, such as in a restart, or a flow ended under it.
    #[error("the transaction was interrupted")]
    TransactionInterrupted,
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
    pub(crate) const BIND_TIMEOUT: Self =
        Self::Timeout("the broker to confirm a bind (see read_timeout)");

    pub(crate) fn from_journal(error: LogError) -> Self {
        Self::Journal(error.to_string())
    }

    /// Whether a flow that failed in this way is worth binding again.
    pub(crate) fn may_pass(&self) -> bool {
        match self {
            Self::Refused { refusal, .. }
            | Self::Unbound {
                reason: refusal, ..
            } => {
                // The one bound already may be this session's own last connection.
                refusal.is_unavailability() || refusal.says("already bound")
            }
            Self::Timeout(_) => true,
            _ => false,
        }
    }

    pub(crate) fn from_start(error: impl Into<StartError>) -> Self {
        match error.into() {
            StartError::Io(error) => Self::System(error.to_string()),
            StartError::Pin(error) => Self::Pin(error),
        }
    }
}

pub(crate) fn check_filter(filter: &str) -> Result<(), Error> {
    Filter::parse(filter)
        .map(drop)
        .map_err(|reason| Error::Filter {
            filter: filter.into(),
            reason,
        })
}

/// What a [flow's own handler](crate::Session::bind_with) fails with.
pub type HandlerError = Box<dyn std::error::Error>;

/// Why a message was not accepted for sending. Nothing of it was sent, but for the one case
/// under [`JournalFailed`](Self::JournalFailed).
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum SendError {
    /// Earlier messages fill the buffers. Worth a retry.
    #[error("back-pressure: the send buffers are full")]
    BackPressured,
    /// `max_outcomes` guaranteed messages have had no outcome polled. Worth a retry after a poll.
    #[error("too many outcomes are waiting: poll the session or its receiver (see max_outcomes)")]
    TooManyOutcomes,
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
    /// The flow given for replies has ended, is not a queue's, or belongs to a transaction.
    #[error("replies need a flow that is bound to a queue, outside any transaction")]
    UnusableReplyFlow,
    /// The broker does not let this client publish guaranteed messages, or `publish_window` is zero.
    #[error("guaranteed publishing is refused by the broker, or turned off by publish_window")]
    NoGuaranteedMessaging,
    /// The journal's disk is full. Worth a retry once there is space.
    #[error("the journal's disk is full")]
    JournalFull,
    /// The journal cannot be written or synced, and the log says why. If this was the very sync that
    /// the message waited for, it is still sent.
    #[error("the journal has failed")]
    JournalFailed,
    /// The transaction is being committed or rolled back, and its verdict has not been taken.
    #[error("the last commit or rollback has no verdict yet")]
    TransactionEnding,
    /// A flow or a transacted session was used with a session that it does not belong to.
    #[error("the flow or transaction belongs to another session")]
    OtherSession,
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
    /// The broker rejected a guaranteed request that no call waits for. An
    /// [event](crate::Event::Rejected) says why.
    #[error("the broker rejected the request")]
    Rejected,
}

/// The outcome of a guaranteed message that the broker did not acknowledge.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum PublishError {
    /// The broker refused it, and it reached nobody.
    #[error("the broker rejected the message: {0}")]
    Rejected(BrokerError),
    /// The session closed first. It may or may not have arrived, and a journal sends it again.
    #[error("the session closed before the broker confirmed the message")]
    Unconfirmed,
}

/// Why a transaction is not known to have been committed.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitError {
    /// None of it took effect, and what it received comes again.
    #[error("the transaction was rolled back: {0}")]
    RolledBack(Error),
    /// The same, because the application asked for a rollback.
    #[error("the transaction was rolled back as asked")]
    RolledBackAsAsked,
    /// All of it took effect or none, and the broker can no longer say which. What it received comes
    /// again in the second case.
    #[error("the transaction may or may not have been committed: {0}")]
    InDoubt(Error),
    /// There is no verdict yet. Commit again to go on waiting.
    #[error("the commit has no verdict yet: {0}")]
    Pending(Error),
}

/// A [`Receipt`](crate::Receipt) no longer stands for a message that this flow holds.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
#[error("the receipt is stale: its message has been settled, or is not held by this flow")]
pub struct StaleReceipt;

/// A refusal in the broker's own terms. Many share a code, so the text carries the meaning.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
pub struct BrokerError {
    /// The status code, such as 403.
    pub code: u32,
    /// The broker's words, such as `Message VPN Not Allowed`.
    pub text: String,
}

/// The text comes from a peer, so what could act on a terminal or forge a line is escaped.
impl fmt::Display for BrokerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.code)?;
        self.text.chars().try_for_each(|c| match c {
            '\'' | '"' => write!(f, "{c}"),
            _ => write!(f, "{}", c.escape_debug()),
        })
    }
}

impl BrokerError {
    pub(crate) fn new(response: Response<'_>) -> Self {
        Self {
            code: response.code,
            text: response.text.to_string(),
        }
    }

    pub(crate) fn is(&self, response: Response<'_>) -> bool {
        self.code == response.code && self.text.as_bytes() == response.text.as_bytes()
    }

    pub(crate) fn is_unknown_endpoint(&self) -> bool {
        self.says("unknown queue") || self.says("unknown durable topic endpoint")
    }

    /// Whether the broker says that it cannot serve for now. It uses the same code for some things
    /// that waiting does not mend.
    pub(crate) fn is_unavailability(&self) -> bool {
        let is_failed_replay = self.says("replay") && !self.says("replay started");
        self.code == 503 && !self.says("unknown") && !is_failed_replay
            || self.says("replication is standby")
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
