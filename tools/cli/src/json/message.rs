//! Messages.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bumpalo::Bump;
use serde::{Deserialize, Serialize};
use spinwire_codec::{
    self as codec, ClassOfService, DecodeError, Encoder, Headers, Injection, MessageView, Outgoing,
    PreparedDestination, Stamps, Text,
};

use super::scalar::{Hex, ReplicationId, Str};
use super::value::{Map, Stream};
use crate::capture::Sighting;

sparse_object! {
    /// A whole message.
    pub(crate) struct Message {
        destination: Option<Destination<'a>>,
        payload: Option<Payload<'a>>,
        payload_compressed: bool,
        xml: Option<Hex<'a>>,
        user_properties: Option<Map<'a>>,
        app_message_id: Option<Str<'a>>,
        app_message_type: Option<Str<'a>>,
        correlation_id: Option<Str<'a>>,
        sender_id: Option<Str<'a>>,
        http_content_type: Option<Str<'a>>,
        http_content_encoding: Option<Str<'a>>,
        sender_timestamp: Option<i64>,
        sequence_number: Option<i64>,
        expiration: Option<i64>,
        reply_to: Option<ReplyTo<'a>>,
        is_reply: bool,
        baggage: Option<Str<'a>>,
        creation_context: Option<TraceContext<'a>>,
        transport_context: Option<TraceContext<'a>>,
        user_data: Option<Hex<'a>>,
        ttl_ms: Option<u64>,
        priority: Option<u8>,
        cos: Option<u8>,
        dmq_eligible: bool,
        eliding_eligible: bool,
        deliver_to_one: bool,
        delivery_mode: Option<DeliveryMode>,
        // These describe a delivery. They are accepted so that what was printed can be sent again.
        discard_indication: bool,
        topic_sequence_number: Option<u64>,
        redelivered: bool,
        delivery_count: Option<u32>,
        replication_group_message_id: Option<ReplicationId>,
        capture: Option<Sighting>,
    }
}

impl<'a> Message<'a> {
    pub(crate) fn of(view: &MessageView<'a>) -> Result<Self, DecodeError> {
        let headers = view.headers()?;
        let class = view.class_of_service();
        Ok(Self {
            destination: Some(view.destination().into()),
            payload: Payload::of(view.payload()?)?,
            xml: view.xml().map(Hex::from),
            user_properties: view.properties()?.map(Map::of).transpose()?,
            app_message_id: headers.app_message_id.map(Str::from),
            app_message_type: headers.app_message_type.map(Str::from),
            correlation_id: headers.correlation_id.map(Str::from),
            sender_id: headers.sender_id.map(Str::from),
            http_content_type: headers.http_content_type.map(Str::from),
            http_content_encoding: headers.http_content_encoding.map(Str::from),
            sender_timestamp: headers.sender_timestamp,
            sequence_number: headers.sequence_number,
            expiration: headers.expiration,
            reply_to: headers.reply_to.map(ReplyTo::from),
            is_reply: view.is_reply(),
            baggage: headers.baggage.map(Str::from),
            creation_context: headers.creation_context.map(TraceContext::from),
            transport_context: view.transport_context()?.map(TraceContext::from),
            user_data: view.user_data().map(Hex::from),
            ttl_ms: view.time_to_live().map(|ttl| ttl.as_millis() as u64),
            priority: view.priority(),
            cos: (class != ClassOfService::default()).then_some(class as u8),
            dmq_eligible: view.dmq_eligible(),
            eliding_eligible: view.eliding_eligible(),
            deliver_to_one: view.deliver_to_one(),
            discard_indication: view.discard_indication(),
            topic_sequence_number: view.topic_sequence_number(),
            ..Self::default()
        })
    }

    /// With what its flow knows about it too.
    pub(crate) fn received(message: &spinwire::Message<'a>) -> Result<Self, DecodeError> {
        let id = message.replication_group_message_id();
        Ok(Self {
            delivery_mode: message.flow().map(|_| match message.delivery_mode() {
                codec::DeliveryMode::Persistent => DeliveryMode::Persistent,
                _ => DeliveryMode::NonPersistent,
            }),
            redelivered: message.is_redelivered(),
            delivery_count: message.delivery_count(),
            replication_group_message_id: id.map(ReplicationId),
            ..Self::of(message)?
        })
    }

    /// How the message says that it goes.
    pub(crate) fn delivery_mode(&self) -> Option<DeliveryMode> {
        self.delivery_mode
    }

    /// Where the message says that it goes.
    pub(crate) fn destination(&self) -> Result<PreparedDestination> {
        let destination = self.destination.as_ref().context("missing");
        destination
            .and_then(Destination::prepare)
            .context("destination")
    }

    /// The message, ready to be sent. An error names the key at fault.
    pub(crate) fn to_wire<'s>(&'s self, arena: &'s Bump) -> Result<Outgoing<'s>> {
        ensure!(
            !self.payload_compressed,
            "payload_compressed: compression is not supported"
        );
        let payload = self.payload.as_ref().map(|payload| payload.to_wire(arena));
        let payload = payload.unwrap_or_default();
        let mut message = Outgoing::new(payload)
            .xml(self.xml.as_deref().unwrap_or_default())
            .headers(self.plain_headers())
            .is_reply(self.is_reply)
            .time_to_live(Duration::from_millis(self.ttl_ms.unwrap_or(0)))
            .class_of_service(self.class_of_service()?)
            .dmq_eligible(self.dmq_eligible)
            .eliding_eligible(self.eliding_eligible)
            .deliver_to_one(self.deliver_to_one);
        if let Some(priority) = self.priority {
            message = message.priority(priority);
        }
        if let codec::Payload::Map(_) | codec::Payload::Stream(_) = payload {
            check(Outgoing::new(payload)).context("payload")?;
        }

        macro_rules! set_checked {
            ($key:ident, $setter:ident($value:expr)) => {
                if let Some(value) = self.$key.as_ref().map($value) {
                    check(Outgoing::default().$setter(value)).context(stringify!($key))?;
                    message = message.$setter(value);
                }
            };
        }
        set_checked!(user_properties, properties(|map| map.to_wire(arena)));
        set_checked!(user_data, user_data(|bytes| &**bytes));
        set_checked!(reply_to, reply_to(ReplyTo::to_wire));
        set_checked!(creation_context, creation_context(TraceContext::to_wire));
        set_checked!(transport_context, transport_context(TraceContext::to_wire));
        Ok(message)
    }

    /// The headers that can hold any value of their type.
    fn plain_headers(&self) -> Headers<'_> {
        let mut headers = Headers::default();
        headers.app_message_id = self.app_message_id.as_ref().map(Text::from);
        headers.app_message_type = self.app_message_type.as_ref().map(Text::from);
        headers.correlation_id = self.correlation_id.as_ref().map(Text::from);
        headers.sender_id = self.sender_id.as_ref().map(Text::from);
        headers.http_content_type = self.http_content_type.as_ref().map(Text::from);
        headers.http_content_encoding = self.http_content_encoding.as_ref().map(Text::from);
        headers.baggage = self.baggage.as_ref().map(Text::from);
        headers.sender_timestamp = self.sender_timestamp;
        headers.sequence_number = self.sequence_number;
        headers.expiration = self.expiration;
        headers
    }

    fn class_of_service(&self) -> Result<ClassOfService> {
        Ok(match self.cos {
            None | Some(1) => ClassOfService::One,
            Some(2) => ClassOfService::Two,
            Some(3) => ClassOfService::Three,
            Some(other) => bail!("cos: expected 1, 2 or 3, not {other}"),
        })
    }
}

/// Has the codec, which owns the limits, judge one part of a message.
fn check(part: Outgoing<'_>) -> Result<()> {
    Encoder::new(&PreparedDestination::topic("-")?, &part, &Stamps::NONE)?;
    Ok(())
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DeliveryMode {
    Direct,
    Persistent,
    NonPersistent,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", bound(deserialize = "'de: 'a"))]
enum Destination<'a> {
    Topic(Str<'a>),
    Queue(Str<'a>),
    TempTopic(Str<'a>),
    TempQueue(Str<'a>),
}

impl Destination<'_> {
    fn prepare(&self) -> Result<PreparedDestination> {
        let destination = match self {
            Self::Topic(name) | Self::TempTopic(name) => codec::Destination::topic(name),
            Self::Queue(name) | Self::TempQueue(name) => codec::Destination::queue(name),
        };
        ensure!(
            destination.is_temporary() || matches!(self, Self::Topic(_) | Self::Queue(_)),
            "a temporary topic starts with #P2P/TTMP/, and a temporary queue with #P2P/QTMP/"
        );
        Ok(PreparedDestination::new(destination)?)
    }
}

impl<'a> From<codec::Destination<'a>> for Destination<'a> {
    fn from(destination: codec::Destination<'a>) -> Self {
        let name = destination.name().into();
        match (destination, destination.is_temporary()) {
            (codec::Destination::Topic(_), false) => Self::Topic(name),
            (codec::Destination::Queue(_), false) => Self::Queue(name),
            (codec::Destination::Topic(_), true) => Self::TempTopic(name),
            (codec::Destination::Queue(_), true) => Self::TempQueue(name),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", bound(deserialize = "'de: 'a"))]
enum ReplyTo<'a> {
    Topic(Str<'a>),
    Queue(Str<'a>),
}

impl ReplyTo<'_> {
    fn to_wire(&self) -> codec::Destination<'_> {
        match self {
            Self::Topic(name) => codec::Destination::topic(name),
            Self::Queue(name) => codec::Destination::queue(name),
        }
    }
}

impl<'a> From<codec::Destination<'a>> for ReplyTo<'a> {
    fn from(destination: codec::Destination<'a>) -> Self {
        match destination {
            codec::Destination::Topic(name) => Self::Topic(name.into()),
            codec::Destination::Queue(name) => Self::Queue(name.into()),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", bound(deserialize = "'de: 'a"))]
enum Payload<'a> {
    Bytes(Hex<'a>),
    String(Str<'a>),
    Map(Map<'a>),
    Stream(Stream<'a>),
}

impl<'a> Payload<'a> {
    fn of(payload: codec::Payload<'a>) -> Result<Option<Self>, DecodeError> {
        Ok(Some(match payload {
            codec::Payload::Absent => return Ok(None),
            codec::Payload::Bytes(bytes) => Self::Bytes(bytes.into()),
            codec::Payload::Text(text) => Self::String(text.into()),
            codec::Payload::Map(map) => Self::Map(Map::of(map)?),
            codec::Payload::Stream(stream) => Self::Stream(Stream::of(stream)?),
        }))
    }

    fn to_wire<'s>(&'s self, arena: &'s Bump) -> codec::Payload<'s> {
        match self {
            Self::Bytes(bytes) => codec::Payload::Bytes(bytes),
            Self::String(text) => codec::Payload::Text(text.into()),
            Self::Map(map) => codec::Payload::Map(map.to_wire(arena)),
            Self::Stream(stream) => codec::Payload::Stream(stream.to_wire(arena)),
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object")]
struct TraceContext<'a> {
    #[serde(with = "super::scalar::id")]
    trace_id: [u8; 16],
    #[serde(with = "super::scalar::id")]
    span_id: [u8; 8],
    #[serde(default)]
    sampled: bool,
    injection: u8,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    trace_state: Option<Str<'a>>,
}

impl TraceContext<'_> {
    fn to_wire(&self) -> codec::TraceContext<'_> {
        let state = self.trace_state.as_ref().map(Text::from);
        codec::TraceContext {
            trace_id: self.trace_id,
            span_id: self.span_id,
            sampled: self.sampled,
            injection: Injection(self.injection),
            state: state.unwrap_or_default(),
        }
    }
}

impl<'a> From<codec::TraceContext<'a>> for TraceContext<'a> {
    fn from(context: codec::TraceContext<'a>) -> Self {
        Self {
            trace_id: context.trace_id,
            span_id: context.span_id,
            sampled: context.sampled,
            injection: context.injection.0,
            trace_state: (!context.state.is_empty()).then(|| context.state.into()),
        }
    }
}
