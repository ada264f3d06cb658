//! Queues and topic endpoints, as the application names them.

use std::fmt;

use spinwire_codec::assured::{self, AccessType, Behaviour, EndpointProperties, Permission};
use spinwire_codec::{MAX_TOPIC_LEN, validate_topic};

use crate::Error;
use crate::error::check_filter;

/// A place where a broker keeps guaranteed messages for consumers.
///
/// Its settings count only when it is created: by [`provision`](crate::Session::provision), by a
/// bind with [`create_if_missing`](crate::FlowConfig::create_if_missing), or by binding to a
/// temporary one. The broker chooses those that are not set.
///
/// ```
/// use spinwire::{AccessType, Endpoint};
///
/// let orders = Endpoint::queue("orders").access_type(AccessType::NonExclusive).quota_mb(500);
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Endpoint {
    /// Empty for a temporary endpoint whose name is to be made up.
    pub(crate) name: String,
    /// What a topic endpoint attracts. `None` for a queue.
    pub(crate) filter: Option<String>,
    pub(crate) is_temporary: bool,
    pub(crate) properties: EndpointProperties,
}

impl Endpoint {
    /// A durable queue.
    pub fn queue(name: &str) -> Self {
        Self {
            name: name.into(),
            filter: None,
            is_temporary: false,
            properties: EndpointProperties::default(),
        }
    }

    /// A durable topic endpoint, which keeps the messages that match `filter`. Binding to it with
    /// another filter or selector than it has empties it.
    pub fn topic_endpoint(name: &str, filter: &str) -> Self {
        Self {
            filter: Some(filter.into()),
            ..Self::queue(name)
        }
    }

    /// A queue that lives while its flow is bound, and through a short outage.
    /// [`Flow::name`](crate::Flow::name) says what it is called.
    pub fn temporary_queue() -> Self {
        Self::queue("").temporary()
    }

    /// A topic endpoint that lives while its flow is bound, and through a short outage.
    pub fn temporary_topic_endpoint(filter: &str) -> Self {
        Self::topic_endpoint("", filter).temporary()
    }

    /// Makes a named endpoint temporary. The broker knows such a queue by its name with a prefix.
    pub fn temporary(mut self) -> Self {
        self.is_temporary = true;
        self
    }

    /// Whether one consumer gets all the messages, or several share them.
    pub fn access_type(mut self, access_type: AccessType) -> Self {
        self.properties.access_type = Some(access_type);
        self
    }

    /// What users other than its owner may do.
    pub fn others_permission(mut self, permission: Permission) -> Self {
        self.properties.others_permission = Some(permission);
        self
    }

    /// How much it holds, in megabytes. Zero keeps just the last message.
    pub fn quota_mb(mut self, megabytes: u32) -> Self {
        self.properties.quota_mb = Some(megabytes);
        self
    }

    /// The largest message that it takes, in bytes.
    pub fn max_message_size(mut self, bytes: u32) -> Self {
        self.properties.max_message_size = Some(bytes);
        self
    }

    /// How often a message is delivered again before it is given up. Zero means no limit.
    pub fn max_redelivery(mut self, count: u8) -> Self {
        self.properties.max_redelivery = Some(count);
        self
    }

    /// Whether messages expire by their time to live.
    pub fn respects_time_to_live(mut self, respects: bool) -> Self {
        self.properties.respects_ttl = Some(respects);
        self
    }

    /// Whether a message that it cannot take is rejected, instead of being dropped unannounced.
    pub fn rejects_on_discard(mut self, rejects: bool) -> Self {
        self.properties.behaviour = Some(match rejects {
            true => Behaviour::REJECT_ON_DISCARD,
            false => Behaviour::NO_REJECT_ON_DISCARD,
        });
        self
    }

    pub(crate) fn is_queue(&self) -> bool {
        self.filter.is_none()
    }

    /// This kind of endpoint, under the name that the broker knows it by.
    pub(crate) fn on_wire<'a>(&self, name: &'a str) -> assured::Endpoint<'a> {
        match self.is_queue() {
            true => assured::Endpoint::Queue(name.into()),
            false => assured::Endpoint::Topic(name.into()),
        }
    }

    /// Checks what the wire cannot carry. The broker has further rules.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !(self.is_temporary && self.name.is_empty()) {
            check_name(&self.name)?;
        }
        self.filter.as_deref().map_or(Ok(()), check_filter)
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), Error> {
    validate_topic(name.as_bytes()).map_err(|_| Error::EndpointName {
        name: name.into(),
        limit: MAX_TOPIC_LEN,
    })
}

/// A bare name is a durable queue.
impl From<&str> for Endpoint {
    fn from(queue: &str) -> Self {
        Self::queue(queue)
    }
}

impl From<&Endpoint> for Endpoint {
    fn from(endpoint: &Endpoint) -> Self {
        endpoint.clone()
    }
}

/// An endpoint's kind and name, as errors and events show them.
pub(crate) struct Label<'a>(pub(crate) &'a Endpoint, pub(crate) &'a str);

impl fmt::Display for Label<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.is_queue() {
            true => write!(f, "queue {:?}", self.1),
            false => write!(f, "topic endpoint {:?}", self.1),
        }
    }
}
