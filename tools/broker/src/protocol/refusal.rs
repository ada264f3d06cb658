//! The ways in which the broker says no.
//!
//! The vendor's client tells failures apart by code and by a case-sensitive part of the text, so
//! the words before any colon are the protocol's and must not change.

use spinwire_codec::Response;
use thiserror::Error;

use crate::spool::Unwritten;
use crate::spool::record::{Kind, Reason};

pub(super) type Refusal = Response<'static>;

pub(super) const UNAUTHORIZED: Refusal = Response::new(401, "Unauthorized");
pub(super) const VPN_NOT_ALLOWED: Refusal = Response::new(403, "Message VPN Not Allowed");
pub(super) const BAD_CLIENT_NAME: Refusal = Response::new(400, "Client Name Parse Error");
pub(super) const CLIENT_NAME_IN_USE: Refusal = Response::new(403, "Client Name Already In Use");
pub(super) const TOO_MANY_CLIENTS: Refusal = Response::new(503, "Too Many Clients");
pub(super) const DESCRIPTION_TOO_LONG: Refusal = Response::new(400, "Description Too Long");
pub(super) const PASSWORDS_ONLY: Refusal = Response::new(
    401,
    "Unauthorized: this broker takes only a user name and password",
);
pub(super) const NO_TRANSPORT_CHANGE: Refusal = Response::new(
    400,
    "Not Supported: this broker has no TLS and no compression",
);

pub(super) const REPLACED: Refusal = Response::new(
    403,
    "Client Name Already In Use: a newer login took this name",
);
pub(super) const LOGIN_TIMED_OUT: Refusal = Response::new(503, "Timed Out: no login arrived");
pub(super) const SILENT: Refusal = Response::new(503, "Timed Out: no keepalive arrived");

pub(super) const BAD_SUBSCRIPTION: Refusal = Response::new(400, "Subscription Parse Error");
pub(super) const ALREADY_SUBSCRIBED: Refusal = Response::new(400, "Subscription Already Exists");
pub(super) const SUBSCRIPTION_CONFLICT: Refusal = Response::new(
    400,
    "Subscription Attributes Conflict With Existing Subscription",
);
pub(super) const NOT_SUBSCRIBED: Refusal = Response::new(400, "Subscription Not Found");
pub(super) const TOO_MANY_SUBSCRIPTIONS: Refusal =
    Response::new(400, "Max Num Subscriptions Exceeded");
pub(super) const FOREIGN_INBOX: Refusal = Response::new(403, "Subscription ACL Denied");
pub(super) const NO_SUBSCRIPTION_MANAGER: Refusal = Response::new(
    403,
    "Subscription Manager Denied: this broker cannot subscribe for another client",
);

pub(super) const BAD_TOPIC: Refusal = Response::new(400, "Topic Parse Error");
pub(super) const UNKNOWN_PROTOCOL: Refusal =
    Response::new(400, "Not Supported: the frame's protocol is unknown");
pub(super) const UNKNOWN_PARAMETER: Refusal = Response::new(
    400,
    "Not Supported: the message requires an unknown header parameter",
);
pub(super) const SECTIONS_OVERRUN: Refusal =
    Response::new(400, "Bad Message: its sections are longer than its body");

pub(super) const BAD_ENDPOINT_NAME: Refusal = Response::new(
    400,
    "Invalid Queue Name: it is empty, too long or reserved, or has an empty level, a NUL or one of '<>*?&;",
);
pub(super) const BAD_DURABILITY: Refusal =
    Response::new(400, "Invalid Queue or Topic Endpoint Durability");
pub(super) const BAD_ENDPOINT_TOPIC: Refusal = Response::new(400, "Invalid Topic Name");
pub(super) const ENDPOINT_EXISTS: Refusal = Response::new(400, "Endpoint Already Exists");
pub(super) const PROPERTY_MISMATCH: Refusal = Response::new(400, "Endpoint Property Mismatch");
pub(super) const NOTHING_DELIVERABLE: Refusal = Response::new(
    400,
    "Not Supported: a limit of zero unacknowledged messages",
);
pub(super) const NO_TIME_TO_LIVE: Refusal = Response::new(
    400,
    "Not Supported: this broker's endpoints do not respect a time to live",
);
pub(super) const NO_PERMISSION: Refusal = Response::new(403, "Permission Not Allowed");
pub(super) const SHARED_ON_QUEUE: Refusal =
    Response::new(403, "Shared Subscriptions Not Supported On Queues");
pub(super) const FLOWS_BOUND: Refusal =
    Response::new(400, "Unsubscribe not allowed, client(s) bound to DTE.");
pub(super) const TOO_MANY_DURABLE: Refusal =
    Response::new(503, "No More Durable Queue or Topic Endpoint");
pub(super) const TOO_MANY_TEMPORARY: Refusal =
    Response::new(503, "No More Non-Durable Queue or Topic Endpoint");

pub(super) const NO_SELECTORS: Refusal =
    Response::new(400, "Invalid Selector: this broker has no selectors");
pub(super) const NO_REPLAY: Refusal =
    Response::new(503, "Replay Disabled: this broker has no replay");
pub(super) const BAD_LAST_ID: Refusal = Response::new(
    400,
    "Invalid Message Id: this broker has sent no such message",
);
pub(super) const ALREADY_BOUND: Refusal = Response::new(400, "Already Bound");
pub(super) const TOPIC_MISMATCH: Refusal = Response::new(403, "Subscription Does Not Match");
pub(super) const TOO_MANY_FLOWS: Refusal = Response::new(503, "Too Many Flows");
pub(super) const QUEUE_SHUTDOWN: Refusal = Response::new(503, "Queue Shutdown");
pub(super) const REBIND: Refusal = Response::new(503, "Service Unavailable");
pub(super) const UNKNOWN_FLOW: Refusal = Response::new(400, "Unknown Flow Id");
pub(super) const UNKNOWN_FLOW_NAME: Refusal = Response::new(400, "Unknown Flow Name");
pub(super) const RESUMED_ELSEWHERE: Refusal = Response::new(
    400,
    "Invalid Connection Owner: another connection has resumed it",
);

pub(super) const OLD_TRANSACTIONS: Refusal = Response::new(
    400,
    "Not Supported: transactions need version 4 of AssuredCtrl",
);
pub(super) const TOO_MANY_SESSIONS: Refusal =
    Response::new(503, "Max Transacted Sessions Exceeded");
pub(super) const UNKNOWN_SESSION_ID: Refusal = Response::new(400, "Invalid Transacted Session Id");
pub(super) const UNKNOWN_SESSION_NAME: Refusal =
    Response::new(400, "Unknown Transacted Session Name");
pub(super) const TRANSACTION_TOO_LARGE: Refusal = Response::new(
    503,
    "Transaction Failure: it publishes more than 10,000 messages or 256 MiB",
);
pub(super) const TRANSACTION_TOO_WIDE: Refusal = Response::new(
    503,
    "Transaction Failure: it puts more than 1,000,000 copies in endpoints",
);
pub(super) const PUBLISH_MISMATCH: Refusal = Response::new(
    503,
    "Message Publish Failure: the broker does not hold all that was published",
);
pub(super) const CONSUME_MISMATCH: Refusal = Response::new(
    503,
    "Message Consume Failure: the flow does not hold all that was consumed",
);

pub(super) const NO_SPACE: Refusal = Response::new(503, "Service Unavailable: the spool is full");
/// Never sent: [`verdict`] has the request wait instead.
pub(super) const BUSY: Refusal = Response::new(503, "Service Unavailable: the spool is busy");

/// A request must be made again once the log's worker has caught up.
#[derive(Clone, Copy, Debug, Error)]
#[error("the spool is busy")]
pub(crate) struct Busy;

impl From<Unwritten> for Refusal {
    fn from(unwritten: Unwritten) -> Self {
        match unwritten {
            Unwritten::Busy => BUSY,
            Unwritten::Full => NO_SPACE,
        }
    }
}

/// What to answer.
pub(super) fn verdict(outcome: Result<(), Refusal>) -> Result<Response<'static>, Busy> {
    match outcome {
        Ok(()) => Ok(Response::OK),
        Err(BUSY) => Err(Busy),
        Err(refusal) => Ok(refusal),
    }
}

pub(super) fn of(reason: Reason) -> Refusal {
    match reason {
        Reason::BadTopic => BAD_TOPIC,
        Reason::NoSuchQueue => Response::new(400, "Queue Not Found"),
        Reason::TooLarge => Response::new(400, "Document Is Too Large"),
        Reason::OverQuota => Response::new(503, "Spool Over Quota"),
        Reason::Shutdown => QUEUE_SHUTDOWN,
        Reason::SpoolFull => Response::new(503, "Spool Over Quota: the spool is full"),
    }
}

pub(super) fn unknown_endpoint(kind: Kind) -> Refusal {
    match kind {
        Kind::Queue => Response::new(503, "Unknown Queue"),
        Kind::Topic => Response::new(503, "Unknown Durable Topic Endpoint"),
    }
}

pub(super) fn too_many_flows(kind: Kind) -> Refusal {
    match kind {
        Kind::Queue => Response::new(503, "Max clients exceeded for queue"),
        Kind::Topic => Response::new(503, "Max clients exceeded for durable topic endpoint"),
    }
}
