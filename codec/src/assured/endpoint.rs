//! Queues and topic endpoints, and the requests that manage them.

use super::body::id;
use super::field::{Field, OWN, Received, Scalar, fields, refuse_nul, wire_enum};
use crate::parameter::{self, REQUIRED};
use crate::wire::Sink;
use crate::{DecodeError, MAX_TOPIC_LEN, Text};

/// Where a broker keeps messages for consumers, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Endpoint<'a> {
    /// A queue.
    Queue(Text<'a>),
    /// A topic endpoint. An empty name asks the broker to name a temporary one.
    Topic(Text<'a>),
}

/// The first byte is just the handling bits, since the type depends on the kind of endpoint.
impl<'a> Field<'a> for Option<Endpoint<'a>> {
    fn read(from: Received<'a>, _: u8, name: &'static str) -> Result<Self, DecodeError> {
        let queue = Option::<Text<'a>>::read(from, id::QUEUE_NAME, name)?;
        let topic = Option::<Text<'a>>::read(from, id::TOPIC_ENDPOINT_NAME, name)?;
        Ok(queue.map(Endpoint::Queue).or(topic.map(Endpoint::Topic)))
    }

    fn write(&self, out: &mut impl Sink, handling: u8) {
        let (id, name) = match *self {
            Some(Endpoint::Queue(name)) => (id::QUEUE_NAME, name),
            Some(Endpoint::Topic(name)) => (id::TOPIC_ENDPOINT_NAME, name),
            None => return,
        };
        out.limit("endpoint name", name.len(), MAX_TOPIC_LEN);
        name.put(out, handling | id);
    }
}

impl<'a> Field<'a> for Endpoint<'a> {
    fn read(from: Received<'a>, _: u8, name: &'static str) -> Result<Self, DecodeError> {
        Option::read(from, OWN, name)?.ok_or(DecodeError::MissingParameter(name))
    }

    fn write(&self, out: &mut impl Sink, handling: u8) {
        Some(*self).write(out, handling);
    }
}

wire_enum! {
    /// How long an endpoint lives.
    Durability: u8 {
        /// Until it is deleted.
        Durable = 1,
        /// While its flow is bound, and through a short outage.
        Temporary = 2,
        /// A lesser kind of temporary: named by the protocol, and never seen in use.
        Transient = 3,
    }
}

wire_enum! {
    /// How an endpoint shares its messages among flows.
    AccessType: u8 {
        /// One flow gets them all, and the others stand by.
        Exclusive = 1,
        /// The flows take turns.
        NonExclusive = 2,
    }
}

wire_enum! {
    /// What a client may do with an endpoint. Each includes those before it.
    Permission: u32 {
        /// Nothing.
        None = 0,
        /// Browse it.
        Read = 1,
        /// Remove messages from it.
        Consume = 3,
        /// Change its topic or subscriptions.
        ModifyTopic = 7,
        /// Delete it.
        Delete = 15,
    }
}

/// An endpoint's switches. Each has a bit for on and one for off; with neither it is not stated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Behaviour(pub u16);

impl Behaviour {
    /// When the endpoint discards a message, the publish is rejected.
    pub const REJECT_ON_DISCARD: Self = Self(0x2000);
    /// The opposite.
    pub const NO_REJECT_ON_DISCARD: Self = Self(0x1000);
    /// Deliveries carry a redelivery count, which then overrules their redelivered flags.
    pub const DELIVERY_COUNT: Self = Self(0x0800);
    /// The opposite.
    pub const NO_DELIVERY_COUNT: Self = Self(0x0400);

    /// Whether all of `bits` are set.
    pub fn contains(self, bits: Self) -> bool {
        self.0 & bits.0 == bits.0
    }
}

impl Scalar<'_> for Behaviour {
    fn parse(value: &[u8]) -> Option<Self> {
        u16::parse(value).map(Self)
    }

    fn put(self, out: &mut impl Sink, first_byte: u8) {
        self.0.put(out, first_byte);
    }
}

fields! {
    /// The settings of a new endpoint. The broker chooses those that are absent.
    #[derive(Default)]
    EndpointProperties {
        /// Exclusive or not. A temporary endpoint has no choice.
        access_type: Option<AccessType> = id::ACCESS_TYPE,
        /// What clients other than the owner may do.
        others_permission: Option<Permission> = id::OTHERS_PERMISSION,
        /// How much it holds, in megabytes. Zero keeps just the last message.
        quota_mb: Option<u32> = id::QUOTA,
        /// The largest message that it takes, in bytes.
        max_message_size: Option<u32> = id::MAX_MESSAGE_SIZE,
        /// Whether a discard rejects the publish.
        behaviour: Option<Behaviour> = id::BEHAVIOUR,
        /// Whether messages expire.
        respects_ttl: Option<bool> = id::RESPECTS_TTL,
        /// How often a message is delivered again. Zero means no limit.
        max_redelivery: Option<u8> = id::MAX_REDELIVERY,
    }
}

fields! {
    /// A client's request to create an endpoint.
    CreateEndpoint<'a> {
        /// Its kind and name.
        endpoint: Endpoint<'a> = REQUIRED,
        /// Always durable from the vendor's client, which makes temporary ones by binding.
        durability: Durability = id::DURABILITY,
        /// Its settings.
        properties: EndpointProperties = OWN,
    }
}

fields! {
    /// A client's request to delete an endpoint.
    DeleteEndpoint<'a> {
        /// Its kind and name.
        endpoint: Endpoint<'a> = REQUIRED,
    }
}

/// A client's request to remove the topic of a durable topic endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UnsubscribeEndpoint<'a> {
    /// The topic endpoint.
    pub name: Text<'a>,
}

impl<'a> Field<'a> for UnsubscribeEndpoint<'a> {
    fn read(from: Received<'a>, _: u8, _: &'static str) -> Result<Self, DecodeError> {
        let name = Text::read(from, id::TOPIC_ENDPOINT_NAME, "endpoint")?;
        Ok(Self { name })
    }

    /// This is the one string that has no final NUL.
    fn write(&self, out: &mut impl Sink, _: u8) {
        refuse_nul(out, self.name);
        out.limit("endpoint name", self.name.len(), MAX_TOPIC_LEN);
        parameter::begin(out, REQUIRED | id::TOPIC_ENDPOINT_NAME, self.name.len());
        out.put_slice(self.name.as_bytes());
    }
}
