//! The ways in which the broker says no.
//!
//! The vendor's client tells failures apart by code and by a case-sensitive part of the text, so
//! the words before any colon are the protocol's and must not change.

use spinwire_codec::Response;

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
pub(super) const NO_QUEUE_TO_SUBSCRIBE: Refusal =
    Response::new(503, "Unknown Queue: this broker has no queues");

pub(super) const BAD_TOPIC: Refusal = Response::new(400, "Topic Parse Error");
pub(super) const NO_QUEUE_TO_PUBLISH: Refusal =
    Response::new(400, "Queue Not Found: this broker has no queues");
pub(super) const NO_GUARANTEED_MESSAGING: Refusal = Response::new(
    400,
    "Not Supported: this broker has no guaranteed messaging",
);
pub(super) const UNKNOWN_PROTOCOL: Refusal =
    Response::new(400, "Not Supported: the frame's protocol is unknown");
pub(super) const UNKNOWN_PARAMETER: Refusal = Response::new(
    400,
    "Not Supported: the message requires an unknown header parameter",
);
pub(super) const SECTIONS_OVERRUN: Refusal =
    Response::new(400, "Bad Message: its sections are longer than its body");
