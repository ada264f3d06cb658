//! A message to be sent.

use core::time::Duration;

use crate::frame::flag;
use crate::{
    ClassOfService, DeliveryMode, Destination, Headers, Map, Payload, Stream, Text, TraceContext,
};

/// What the vendor's client sends when no priority is set.
const DEFAULT_PRIORITY: u8 = 4;

/// A message to be sent. It borrows everything, so building one costs a few stores.
///
/// Where a call takes `impl Into<Outgoing>`, a byte slice stands for a bytes message and a `&str`
/// for a text message.
///
/// ```
/// # use spinwire_codec::{Outgoing, Value};
/// let properties = [("venue", Value::from("XLON")), ("quantity", Value::from(500_i64))];
/// let order = Outgoing::bytes(b"...")
///     .correlation_id("order-17")
///     .properties(&properties);
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Outgoing<'a> {
    pub(super) payload: Payload<'a>,
    pub(super) xml: &'a [u8],
    pub(super) headers: Headers<'a>,
    /// Whether any of `headers` is set, not counting the expiration, which may be left out.
    pub(super) has_headers: bool,
    pub(super) properties: Option<Map<'a>>,
    pub(super) transport_context: Option<TraceContext<'a>>,
    pub(super) user_data: &'a [u8],
    pub(super) time_to_live_ms: u64,
    pub(super) priority: u8,
    pub(super) class_of_service: ClassOfService,
    pub(super) flags: u8,
    pub(super) is_reply: bool,
    delivery_mode: DeliveryMode,
}

macro_rules! header_setters {
    ($($header:ident: $type:ty),* $(,)?) => {$(
        #[doc = concat!("Sets [`Headers::", stringify!($header), "`].")]
        #[inline]
        pub fn $header(mut self, value: $type) -> Self {
            self.headers.$header = Some(value.into());
            self.has_headers = true;
            self
        }
    )*};
}

impl<'a> Outgoing<'a> {
    /// A message with any kind of payload.
    #[inline]
    pub fn new(payload: Payload<'a>) -> Self {
        Self {
            payload,
            xml: &[],
            headers: Headers::default(),
            has_headers: false,
            properties: None,
            transport_context: None,
            user_data: &[],
            time_to_live_ms: 0,
            priority: DEFAULT_PRIORITY,
            class_of_service: ClassOfService::One,
            flags: 0,
            is_reply: false,
            delivery_mode: DeliveryMode::Persistent,
        }
    }

    /// A message of raw bytes.
    #[inline]
    pub fn bytes(bytes: &'a [u8]) -> Self {
        Self::new(Payload::Bytes(bytes))
    }

    /// A text message.
    #[inline]
    pub fn text(text: impl Into<Text<'a>>) -> Self {
        Self::new(Payload::Text(text.into()))
    }

    /// A message whose payload is a map.
    #[inline]
    pub fn map(map: impl Into<Map<'a>>) -> Self {
        Self::new(Payload::Map(map.into()))
    }

    /// A message whose payload is a stream.
    #[inline]
    pub fn stream(stream: impl Into<Stream<'a>>) -> Self {
        Self::new(Payload::Stream(stream.into()))
    }

    /// The payload that the message was made with.
    #[inline]
    pub fn payload(&self) -> Payload<'a> {
        self.payload
    }

    /// Whether a [`transport_context`](Self::transport_context) is set.
    #[inline]
    pub fn has_transport_context(&self) -> bool {
        self.transport_context.is_some()
    }

    header_setters! {
        app_message_id: impl Into<Text<'a>>,
        app_message_type: impl Into<Text<'a>>,
        correlation_id: impl Into<Text<'a>>,
        sender_id: impl Into<Text<'a>>,
        http_content_type: impl Into<Text<'a>>,
        http_content_encoding: impl Into<Text<'a>>,
        sender_timestamp: i64,
        sequence_number: i64,
        reply_to: impl Into<Destination<'a>>,
        baggage: impl Into<Text<'a>>,
        creation_context: TraceContext<'a>,
    }

    /// Sets [`Headers::expiration`]. It is not sent if it is 0 or if there is a time to live.
    #[inline]
    pub fn expiration(mut self, unix_ms: i64) -> Self {
        self.headers.expiration = Some(unix_ms);
        self
    }

    /// Replaces all headers, for instance with those of a message that is being passed on.
    pub fn headers(mut self, headers: Headers<'a>) -> Self {
        let only_expiration = Headers {
            expiration: headers.expiration,
            ..Headers::default()
        };
        self.has_headers = headers != only_expiration;
        self.headers = headers;
        self
    }

    /// Attaches user properties.
    #[inline]
    pub fn properties(mut self, properties: impl Into<Map<'a>>) -> Self {
        self.properties = Some(properties.into());
        self
    }

    /// Adds an XML part beside the payload. Its bytes are not looked at; empty means none.
    #[inline]
    pub fn xml(mut self, xml: &'a [u8]) -> Self {
        self.xml = xml;
        self
    }

    /// Sets up to 36 bytes that travel in the frame header; empty means none.
    #[inline]
    pub fn user_data(mut self, user_data: &'a [u8]) -> Self {
        self.user_data = user_data;
        self
    }

    /// Sets the span of this hop, which brokers may replace.
    #[inline]
    pub fn transport_context(mut self, context: TraceContext<'a>) -> Self {
        self.transport_context = Some(context);
        self
    }

    /// Sets how long queues keep the message, rounded up to a millisecond. Zero means no limit.
    #[inline]
    pub fn time_to_live(mut self, time_to_live: Duration) -> Self {
        let ms = time_to_live.as_nanos().div_ceil(1_000_000);
        self.time_to_live_ms = ms.try_into().unwrap_or(u64::MAX);
        self
    }

    /// Sets the priority, which is 4 otherwise.
    #[inline]
    pub fn priority(mut self, priority: u8) -> Self {
        self.priority = priority;
        self
    }

    /// Sets the class of service.
    #[inline]
    pub fn class_of_service(mut self, class: ClassOfService) -> Self {
        self.class_of_service = class;
        self
    }

    /// Marks the message as a reply.
    #[inline]
    pub fn is_reply(mut self, is_reply: bool) -> Self {
        self.is_reply = is_reply;
        self
    }

    /// Whether a guaranteed message is persistent, as it is otherwise, or non-persistent.
    #[inline]
    pub fn persistent(mut self, persistent: bool) -> Self {
        self.delivery_mode = if persistent {
            DeliveryMode::Persistent
        } else {
            DeliveryMode::NonPersistent
        };
        self
    }

    /// The mode for its [`GuaranteedHeader`](crate::GuaranteedHeader), should it get one.
    #[inline]
    pub fn delivery_mode(&self) -> DeliveryMode {
        self.delivery_mode
    }

    /// Lets a queue move the message to its dead message queue.
    #[inline]
    pub fn dmq_eligible(self, eligible: bool) -> Self {
        self.flag(flag::DMQ_ELIGIBLE, eligible)
    }

    /// Lets a broker skip the message for a slow subscriber when a newer one has the same topic.
    #[inline]
    pub fn eliding_eligible(self, eligible: bool) -> Self {
        self.flag(flag::ELIDING_ELIGIBLE, eligible)
    }

    /// Has the broker deliver the message to just one of the matching subscribers.
    #[inline]
    pub fn deliver_to_one(self, to_one: bool) -> Self {
        self.flag(flag::DELIVER_TO_ONE, to_one)
    }

    #[inline]
    fn flag(mut self, flag: u8, set: bool) -> Self {
        self.flags = self.flags & !flag | if set { flag } else { 0 };
        self
    }
}

impl Default for Outgoing<'_> {
    #[inline]
    fn default() -> Self {
        Self::new(Payload::Absent)
    }
}

impl<'a> From<Payload<'a>> for Outgoing<'a> {
    #[inline]
    fn from(payload: Payload<'a>) -> Self {
        Self::new(payload)
    }
}

impl<'a> From<&'a [u8]> for Outgoing<'a> {
    #[inline]
    fn from(bytes: &'a [u8]) -> Self {
        Self::bytes(bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for Outgoing<'a> {
    #[inline]
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::bytes(bytes)
    }
}

impl<'a> From<&'a str> for Outgoing<'a> {
    #[inline]
    fn from(text: &'a str) -> Self {
        Self::text(text)
    }
}
