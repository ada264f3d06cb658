//! What a session reports about itself.

use std::fmt;
use std::time::Duration;

use crate::{
    BrokerError, Cause, DecodeError, Error, Flow, Message, PublishError, RequestError, RequestId,
};

/// Where a session stands with its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Trying hosts, at first or after a loss. Sends are accepted until the buffers are full.
    Connecting,
    /// Logged in, with the inbox and all subscriptions in place.
    Connected,
    /// Not trying any more: retries are spent, or it was told to disconnect.
    /// [`reconnect`](crate::Session::reconnect) starts again.
    Down,
    /// Closed for good.
    Closed,
}

/// Something that happened to a session, delivered in order with its messages.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// The connection was lost, and the session is on its way back. A passing failure.
    ConnectionLost {
        /// Why.
        cause: Cause,
        /// How many of the latest direct messages were written to that connection with no sign
        /// that the broker read them. They may be lost, and are not sent again.
        unconfirmed: u64,
    },
    /// An attempt to reconnect failed in a new way, and another will follow. A passing failure.
    ReconnectFailed {
        /// The host that was tried.
        host: String,
        /// Why it failed.
        cause: Cause,
    },
    /// The session is up again, with its subscriptions restored.
    Reconnected {
        /// The host that it is connected to.
        host: String,
    },
    /// The session has stopped trying. A final failure, until [`reconnect`](crate::Session::reconnect).
    Down {
        /// The last failure.
        cause: Cause,
        /// As for [`ConnectionLost`](Self::ConnectionLost), if this event stands in for that one.
        unconfirmed: u64,
    },
    /// The broker confirmed a [`start_subscribe`](crate::Session::start_subscribe).
    Subscribed {
        /// The filter.
        filter: String,
    },
    /// The broker confirmed a [`start_unsubscribe`](crate::Session::start_unsubscribe).
    Unsubscribed {
        /// The filter.
        filter: String,
    },
    /// A subscription change that no call is waiting for failed, or the broker refused to restore
    /// a subscription. The latter is tried again at the next reconnect.
    SubscriptionFailed {
        /// The filter; empty if the broker did not say.
        filter: String,
        /// Why.
        error: Error,
    },
    /// A flow is bound and takes messages: after [`start_bind`](crate::Session::start_bind), after an
    /// interruption, or as the standby whose turn has come.
    FlowActive(Flow),
    /// A flow is bound, and another consumer gets the messages.
    FlowStandby(Flow),
    /// A flow is not bound, and is on its way back. A passing failure.
    FlowInterrupted {
        /// The flow.
        flow: Flow,
        /// Why; [`Error::NotConnected`] if the connection was lost.
        cause: Error,
    },
    /// A flow has [stopped](Flow::stop) itself, because a message could be neither acknowledged nor
    /// given back. The broker delivers that one again once the flow has been bound anew.
    FlowStopped {
        /// The flow.
        flow: Flow,
        /// Why.
        reason: Error,
    },
    /// A flow has ended. A final failure.
    FlowDown {
        /// The flow.
        flow: Flow,
        /// Why.
        error: Error,
    },
    /// A guaranteed message was not acknowledged, and the handler has no
    /// [`on_outcome`](crate::Handler::on_outcome).
    PublishFailed {
        /// The token that it was published with.
        token: u64,
        /// Its outcome.
        error: &'a PublishError,
    },
    /// The broker has refused or closed the flow for guaranteed messages, which is being asked for
    /// again. Those that have been accepted are kept. A passing failure.
    PublishingInterrupted(BrokerError),
    /// Guaranteed messages are being sent again in a way that the broker cannot recognise, so they
    /// may arrive twice: it has forgotten this publisher, or they come from the journal.
    Republishing {
        /// How many.
        count: u64,
    },
    /// The broker refused a direct message, or a guaranteed one whose outcome nobody else gets.
    Rejected {
        /// The message's topic, if the broker said.
        topic: Option<String>,
        /// The broker's answer.
        refusal: BrokerError,
    },
    /// A request got no reply, and the handler has no [`on_reply`](crate::Handler::on_reply).
    RequestFailed(RequestId, RequestError),
    /// This session has begun to drop received messages. The next one that it delivers carries
    /// the discard indication, and [`Counters::dropped`](crate::Counters::dropped) has the number.
    Dropping(DropReason),
    /// The session went unpolled for this long, during which it sent no keepalives.
    Stalled(Duration),
    /// No handler took this message, or it is a reply that came after its request had ended.
    Unhandled(&'a Message<'a>),
}

/// Why the session dropped a received message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DropReason {
    /// The dispatch ring and the overflow budget were full, with a response awaited behind it.
    Overflow,
    /// It does not fit in the pre-allocated buffers, and `overflow_budget` is zero.
    TooLarge,
    /// It cannot be understood.
    Undecodable(DecodeError),
}

impl State {
    /// Whether it has stopped trying, so that waiting for the broker is of no use.
    pub(crate) fn has_stopped(self) -> bool {
        matches!(self, Self::Down | Self::Closed)
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let in_doubt = |f: &mut fmt::Formatter<'_>, count| match count {
            0 => Ok(()),
            _ => write!(f, "; up to {count} sent messages may be lost"),
        };
        match self {
            Self::ConnectionLost { cause, unconfirmed } => {
                write!(f, "connection lost, reconnecting: {cause}")?;
                in_doubt(f, *unconfirmed)
            }
            Self::ReconnectFailed { host, cause } => {
                write!(f, "cannot reconnect to {host}, still trying: {cause}")
            }
            Self::Reconnected { host } => write!(f, "reconnected to {host}"),
            Self::Down { cause, unconfirmed } => {
                write!(f, "the session is down: {cause}")?;
                in_doubt(f, *unconfirmed)
            }
            Self::Subscribed { filter } => write!(f, "subscribed to {filter:?}"),
            Self::Unsubscribed { filter } => write!(f, "unsubscribed from {filter:?}"),
            Self::SubscriptionFailed { error, .. } => error.fmt(f),
            Self::Rejected { topic, refusal } => match topic {
                Some(topic) => write!(f, "the broker rejected a message to {topic:?}: {refusal}"),
                None => write!(f, "the broker rejected a message: {refusal}"),
            },
            Self::FlowActive(flow) => write!(f, "consuming from {flow}"),
            Self::FlowStandby(flow) => write!(f, "standing by for {flow}"),
            Self::FlowInterrupted { flow, cause } => write!(f, "binding to {flow} again: {cause}"),
            Self::FlowStopped { flow, reason } => {
                write!(f, "stopped consuming from {flow}: {reason}")
            }
            Self::FlowDown { flow, error } => write!(f, "no longer consuming from {flow}: {error}"),
            Self::PublishFailed { token, error } => write!(f, "token {token}: {error}"),
            Self::PublishingInterrupted(refusal) => {
                write!(
                    f,
                    "guaranteed publishing is held up, still trying: {refusal}"
                )
            }
            Self::Republishing { count } => {
                write!(
                    f,
                    "sending {count} unconfirmed messages again; they may arrive twice"
                )
            }
            Self::RequestFailed(_, error) => write!(f, "a request failed: {error}"),
            Self::Dropping(DropReason::Overflow) => {
                f.write_str("dropping received messages: the receiver is too far behind")
            }
            Self::Dropping(DropReason::TooLarge) => {
                f.write_str("dropped a received message: it needs an overflow_budget")
            }
            Self::Dropping(DropReason::Undecodable(error)) => {
                write!(f, "dropped a received message: {error}")
            }
            Self::Stalled(gap) => write!(f, "the session was not polled for {gap:.1?}"),
            Self::Unhandled(message) => {
                write!(f, "no handler took a message to {:?}", message.topic())
            }
        }
    }
}

/// What became of the accepted messages that did not plainly reach the broker, since the
/// session was opened or last reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CloseReport {
    /// Direct messages still queued when the time limit ran out, and so never sent.
    pub unsent: u64,
    /// Direct messages written to a connection that ended with no sign that the broker read them.
    pub unconfirmed: u64,
    /// Guaranteed messages that the broker has not answered for. A disconnect keeps them for the
    /// next connection, and a close gives them the outcome [`PublishError::Unconfirmed`].
    pub unacknowledged: u64,
    /// Messages of either kind that the broker refused.
    pub rejected: u64,
}

impl CloseReport {
    /// Whether the broker read and took every message.
    pub fn is_clean(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for CloseReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            unsent,
            unconfirmed,
            unacknowledged,
            rejected,
        } = self;
        write!(
            f,
            "messages unsent: {unsent}, unconfirmed: {unconfirmed}, unacknowledged: {unacknowledged}, rejected: {rejected}"
        )
    }
}
