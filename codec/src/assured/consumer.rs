//! Binding, updating and unbinding a consumer's flow.

use super::body::id;
use super::field::{OWN, Scalar, fields, wire_enum};
use super::{AccessType, Behaviour, Durability, Endpoint, EndpointProperties};
use crate::parameter::{self, REQUIRED};
use crate::wire::Sink;
use crate::{ReplicationGroupMessageId, Response, Text};

wire_enum! {
    /// What a flow is for.
    FlowType: u8 {
        /// Consuming. The vendor's client says so by naming no type.
        Consumer = 1,
        /// Looking at messages without removing them.
        Browser = 2,
        /// Consuming, with the right to settle a message as failed or rejected.
        NegativeOutcomes = 3,
    }
}

/// Where a replay starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplayStart {
    /// At the start of the log.
    Beginning,
    /// At this time, in nanoseconds since 1970.
    UnixNanos(u64),
    /// After this message.
    After(ReplicationGroupMessageId),
}

impl Scalar<'_> for ReplayStart {
    fn parse(value: &[u8]) -> Option<Self> {
        match value {
            [0] => Some(Self::Beginning),
            [1, time @ ..] => u64::parse(time).map(Self::UnixNanos),
            [2, id @ ..] => Some(Self::After(ReplicationGroupMessageId::from_bytes(
                id.try_into().ok()?,
            ))),
            _ => None,
        }
    }

    fn put(self, out: &mut impl Sink, first_byte: u8) {
        let (kind, position): (u8, &[u8]) = match self {
            Self::Beginning => (0, &[]),
            Self::UnixNanos(time) => (1, &time.to_be_bytes()),
            Self::After(id) => (2, &id.to_bytes()),
        };
        parameter::begin(out, first_byte, 1 + position.len());
        out.put_all([&[kind], position]);
    }
}

fields! {
    /// A client's request for a flow from an endpoint.
    Bind<'a> {
        /// The endpoint's kind and name.
        endpoint: Endpoint<'a> = REQUIRED,
        /// The subscription of a topic endpoint.
        topic: Option<Text<'a>> = REQUIRED | id::TOPIC,
        /// How many messages may be on their way at once. Zero binds the flow stopped.
        window: u8 = REQUIRED | id::WINDOW,
        /// Binding to a temporary endpoint creates it.
        durability: Durability = id::DURABILITY,
        /// The settings of a temporary endpoint.
        properties: EndpointProperties = OWN,
        /// Which messages the flow wants.
        selector: Option<Text<'a>> = id::SELECTOR,
        /// Whether the flow declines its own session's messages.
        no_local: bool = id::NO_LOCAL,
        /// Whether the client wants to be told when the flow becomes active or inactive.
        want_flow_updates: Option<bool> = id::WANT_FLOW_UPDATES,
        /// Absent for an ordinary consumer.
        flow_type: Option<FlowType> = REQUIRED | id::FLOW_TYPE,
        /// Starts a replay. A rebind leaves it out.
        replay_start: Option<ReplayStart> = REQUIRED | id::REPLAY_START,
        /// In a rebind: the highest id that the client has received.
        last_id_received: Option<u64> = id::LAST_ID_RECEIVED,
        /// The transacted session that owns the flow.
        transacted_session_id: Option<u32> = REQUIRED | id::TX_SESSION_ID,
        /// In a rebind: the last one that the broker gave.
        endpoint_error_id: Option<u64> = id::ENDPOINT_ERROR_ID,
        /// In a rebind: the last one that the broker gave.
        partition_group: Option<u16> = id::PARTITION_GROUP,
    }
}

impl<'a> Bind<'a> {
    /// A first bind to a durable endpoint, with no options.
    pub fn new(endpoint: Endpoint<'a>, window: u8) -> Self {
        Self {
            endpoint,
            topic: None,
            window,
            durability: Durability::Durable,
            properties: EndpointProperties::default(),
            selector: None,
            no_local: false,
            want_flow_updates: None,
            flow_type: None,
            replay_start: None,
            last_id_received: None,
            transacted_session_id: None,
            endpoint_error_id: None,
            partition_group: None,
        }
    }
}

fields! {
    /// A broker's answer to a [`Bind`]. A refusal has only the verdict.
    #[derive(Default)]
    BindResponse<'a> {
        /// The verdict.
        response: Response<'a> = OWN,
        /// The flow's id on this connection, without which a success is of no use.
        flow_id: Option<u32> = id::FLOW_ID,
        /// The vendor's client ignores it.
        last_id_acked: Option<u64> = id::LAST_ID_ACKED,
        /// The vendor's client ignores it.
        window: Option<u8> = id::WINDOW,
        /// The endpoint. A rebind repeats the name that a topic endpoint is given here.
        endpoint: Option<Endpoint<'a>> = OWN,
        /// Whether the flow is active. If updates were asked for, absent means that it is not.
        active: Option<bool> = id::ACTIVE,
        /// Whether deliveries carry a redelivery count.
        behaviour: Option<Behaviour> = id::BEHAVIOUR,
        /// The first half of each delivery's [`ReplicationGroupMessageId`].
        spooler_id: Option<u64> = id::SPOOLER_ID,
        /// The endpoint's access type.
        access_type: Option<AccessType> = id::ACCESS_TYPE,
        /// Presumably the bits of a [`Permission`](super::Permission). That is not confirmed, so
        /// any value is taken.
        granted_permission: Option<u32> = id::GRANTED_PERMISSION,
        /// The broker's number for the endpoint.
        endpoint_id: Option<u32> = id::ENDPOINT_ID,
        /// The most messages that the flow may hold unsettled.
        max_unacked: Option<u32> = id::MAX_UNACKED,
        /// To be repeated in a rebind.
        endpoint_error_id: Option<u64> = id::ENDPOINT_ERROR_ID,
        /// To be repeated in a rebind.
        partition_group: Option<u16> = id::PARTITION_GROUP,
    }
}

fields! {
    /// A client's request to end a flow, or its answer to an [`UnbindResponse`] with an error id.
    Unbind {
        /// The flow.
        flow_id: u32 = REQUIRED | id::FLOW_ID,
        /// The broker's, which makes this an answer. An answer is not answered in turn.
        endpoint_error_id: Option<u64> = id::ENDPOINT_ERROR_ID,
    }
}

fields! {
    /// A broker's answer to an [`Unbind`], or its own notice that it has ended a flow.
    UnbindResponse<'a> {
        /// The verdict, or the reason.
        response: Response<'a> = OWN,
        /// The flow.
        flow_id: u32 = id::FLOW_ID,
        /// To be repeated in an [`Unbind`] and in any rebind.
        endpoint_error_id: Option<u64> = id::ENDPOINT_ERROR_ID,
    }
}

fields! {
    /// A broker's notice that a flow has changed.
    FlowUpdate {
        /// The flow.
        flow_id: u32 = id::FLOW_ID,
        /// Whether it is now active.
        active: Option<bool> = id::ACTIVE,
    }
}

fields! {
    /// A client's answer to a [`FlowUpdate`]. It has no tag.
    FlowUpdateResponse<'a> {
        /// The verdict.
        response: Response<'a> = OWN,
        /// The flow.
        flow_id: u32 = REQUIRED | id::FLOW_ID,
        /// Whether it was active before the update.
        active: Option<bool> = id::ACTIVE,
    }
}
