//! AssuredCtrl frames and guaranteed messages, field by field as they are on the wire.

use serde::Serialize;
use serde_json::{Map, Value, json};
use spinwire_codec::assured::{
    AckRange, AssuredCtrl, Consumed, Endpoint, EndpointProperties, FlowUpdate, FlowUpdateResponse,
    Message, Outcome, Published, PublisherState, ReplayStart, TransactionIds, Unbind,
    UnbindResponse,
};
use spinwire_codec::{
    ClassOfService, DecodeError, Frame, GuaranteedHeader, MessageView, NameSpan, Text,
};

use super::scalar::Hex;

/// A JSON object that leaves out what is absent, false or an empty list.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Fields(Map<String, Value>);

impl Fields {
    fn with(mut self, key: &str, value: impl Serialize) -> Self {
        match json!(value) {
            Value::Null | Value::Bool(false) => {}
            Value::Array(entries) if entries.is_empty() => {}
            value => drop(self.0.insert(key.to_owned(), value)),
        }
        self
    }

    fn text<'a>(self, key: &str, text: impl Into<Option<Text<'a>>>) -> Self {
        self.with(key, text.into().map(|text| text.to_string()))
    }

    fn list<T: Serialize>(self, key: &str, entries: impl Iterator<Item = T>) -> Self {
        self.with(key, entries.collect::<Vec<_>>())
    }

    fn endpoint<'a>(self, endpoint: impl Into<Option<Endpoint<'a>>>) -> Self {
        match endpoint.into() {
            Some(Endpoint::Queue(name)) => self.text("queue_name", name),
            Some(Endpoint::Topic(name)) => self.text("te_name", name),
            None => self,
        }
    }

    fn properties(self, properties: EndpointProperties) -> Self {
        self.with(
            "access_type",
            properties.access_type.map(|access| access as u8),
        )
        .with(
            "others_permission",
            properties.others_permission.map(|level| level as u32),
        )
        .with("quota_mb", properties.quota_mb)
        .with("max_message_size", properties.max_message_size)
        .with("behaviour", properties.behaviour.map(|bits| bits.0))
        .with("respects_ttl", properties.respects_ttl.map(u8::from))
        .with("max_redelivery", properties.max_redelivery)
    }

    fn transaction_ids(self, ids: Option<TransactionIds>) -> Self {
        self.with("tx_ids", ids.map(|ids| [ids.current, ids.next]))
    }

    fn guaranteed_header(self, header: &GuaranteedHeader) -> Self {
        self.with("delivery_mode", header.delivery_mode as u8)
            .with("ack_immediately", header.ack_immediately)
            .with("flow_id", header.flow_id)
            .with("publisher_id", header.publisher_id)
            .with("previous_id", header.previous_id)
            .with("message_id", header.message_id)
            .with("redelivered", header.redelivered)
            .with("flow_redelivered", header.flow_redelivered)
            .with("publisher_message_id", header.publisher_message_id)
            .with("spooler_id", header.spooler_id)
            .with("ack_message_id", header.ack_message_id)
            .with("mate_ack_message_id", header.mate_ack_message_id)
            .with("redelivery_count", header.redelivery_count)
    }
}

/// A frame of guaranteed messaging.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Assured {
    wire: Fields,
    /// The same in the shape of the other frames: a `type`, flat keys and a decoded payload.
    #[serde(skip)]
    pub(crate) readable: Fields,
}

impl Assured {
    pub(super) fn of_message(
        view: &MessageView<'_>,
        header: &GuaranteedHeader,
    ) -> Result<Self, DecodeError> {
        let decoded = json!(super::Message::of(view)?);
        let readable = Fields(decoded.as_object().cloned().unwrap_or_default());
        let class = view.class_of_service();
        let wire = Fields::default()
            .with("protocol", view.frame().protocol().0)
            .with("ad_flag", true)
            .with("dmq_eligible", view.dmq_eligible())
            .with("eliding_eligible", view.eliding_eligible())
            .with("deliver_to_one", view.deliver_to_one())
            .with("discard_indication", view.discard_indication())
            .with(
                "cos",
                (class != ClassOfService::default()).then_some(class as u8),
            )
            .text("topic", view.topic())
            .with("content_summary", view.contents_summary().map(Hex::from))
            .with("priority", view.priority())
            .guaranteed_header(header)
            .with("transport_context", &decoded["transport_context"])
            .with("ttl_ms", &decoded["ttl_ms"])
            .with("user_data", &decoded["user_data"])
            .with("sequence_number", view.topic_sequence_number());
        let wire = match view.name_span() {
            Some(NameSpan::Topic(span)) => wire.with("topic_name_span", span),
            Some(NameSpan::Queue(span)) => wire.with("queue_name_span", span),
            None => wire,
        };
        Ok(Self {
            wire: wire.with("payload_hex", Hex::from(view.frame().body())),
            readable: readable.guaranteed_header(header),
        })
    }

    pub(super) fn of_control(frame: Frame<'_>) -> Result<Self, DecodeError> {
        let AssuredCtrl {
            version,
            tag,
            message,
        } = AssuredCtrl::parse(frame)?;
        let response = message.response();
        let (kind, parameters) = parameters(message).unzip();
        let header = |fields: Fields| {
            fields
                .with("correlation_tag", tag)
                .with("response_code", response.map(|response| response.code))
                .text("response_text", response.map(|response| response.text))
                .with("ad_version", kind.map(|_| version as u8))
        };
        // A commit or a rollback has the header of a message.
        let routing = MessageView::parse(frame).ok();
        let wire = Fields::default()
            .with("protocol", frame.protocol().0)
            .with("ad_flag", routing.map(|view| view.is_guaranteed()))
            .text(
                "topic",
                routing
                    .map(|view| view.topic())
                    .filter(|topic| !topic.is_empty()),
            );
        let wire = header(wire)
            .with("ad_type", kind)
            .with("params", &parameters);
        let mut readable = header(Fields::default().with("type", kind.unwrap_or("response")));
        readable.0.extend(parameters.unwrap_or_default().0);
        Ok(Self { wire, readable })
    }
}

/// The type and the parameters of a frame's body, if it has one.
fn parameters(message: Message<'_>) -> Option<(&'static str, Fields)> {
    let none = Fields::default();
    Some(match message {
        Message::OpenPublisher(open) => (
            "open_publisher",
            none.with("last_id_acked", open.last_id_acked)
                .with("last_id_sent", open.last_id_sent)
                .with("window", open.window)
                .with("tx_session_id", open.transacted_session_id)
                .text("flow_name", open.flow_name),
        ),
        Message::OpenPublisherResponse(opened) => (
            "open_publisher",
            none.with("last_id_acked", opened.last_id_acked)
                .with("window", opened.window)
                .with("flow_id", opened.flow_id)
                .text("flow_name", opened.flow_name)
                .with("publisher_id", opened.publisher_id)
                .with("tx_session_id", opened.transacted_session_id),
        ),
        Message::ClosePublisher(close) => ("close_publisher", none.with("flow_id", close.flow_id)),
        Message::Ack(ack) => (
            "ack",
            none.with("flow_id", ack.flow_id)
                .with("last_id_acked", ack.last_id_acked)
                .with("window", ack.window)
                .list("app_ack", ack.ranges.iter().map(range))
                .with("retransmit_request", ack.retransmit_request),
        ),
        Message::Bind(bind) => (
            "bind",
            none.endpoint(bind.endpoint)
                .text("topic", bind.topic)
                .with("window", bind.window)
                .with("durability", bind.durability as u8)
                .properties(bind.properties)
                .text("selector", bind.selector)
                .with("no_local", bind.no_local)
                .with("want_flow_updates", bind.want_flow_updates.map(u8::from))
                .with("flow_type", bind.flow_type.map(|kind| kind as u8))
                .with("replay_start", bind.replay_start.map(replay_start))
                .with("last_id_received", bind.last_id_received)
                .with("tx_session_id", bind.transacted_session_id)
                .with("endpoint_error_id", bind.endpoint_error_id)
                .with("partition_group", bind.partition_group),
        ),
        Message::BindResponse(bound) => (
            "bind",
            none.with("flow_id", bound.flow_id)
                .with("last_id_acked", bound.last_id_acked)
                .with("window", bound.window)
                .endpoint(bound.endpoint)
                .with("active", bound.active.map(u8::from))
                .with("behaviour", bound.behaviour.map(|bits| bits.0))
                .with("spooler_id", bound.spooler_id)
                .with("access_type", bound.access_type.map(|access| access as u8))
                .with("granted_permission", bound.granted_permission)
                .with("endpoint_id", bound.endpoint_id)
                .with("max_unacked", bound.max_unacked)
                .with("endpoint_error_id", bound.endpoint_error_id)
                .with("partition_group", bound.partition_group),
        ),
        Message::Unbind(Unbind {
            flow_id,
            endpoint_error_id,
        })
        | Message::UnbindResponse(UnbindResponse {
            flow_id,
            endpoint_error_id,
            ..
        }) => (
            "unbind",
            none.with("flow_id", flow_id)
                .with("endpoint_error_id", endpoint_error_id),
        ),
        Message::FlowUpdate(FlowUpdate { flow_id, active })
        | Message::FlowUpdateResponse(FlowUpdateResponse {
            flow_id, active, ..
        }) => (
            "flow_update",
            none.with("flow_id", flow_id)
                .with("active", active.map(u8::from)),
        ),
        Message::CreateEndpoint(create) => (
            "create_endpoint",
            none.endpoint(create.endpoint)
                .with("durability", create.durability as u8)
                .properties(create.properties),
        ),
        Message::CreateEndpointResponse(_) => ("create_endpoint", none),
        Message::DeleteEndpoint(delete) => ("delete_endpoint", none.endpoint(delete.endpoint)),
        Message::DeleteEndpointResponse(_) => ("delete_endpoint", none),
        Message::UnsubscribeEndpoint(request) => {
            ("te_unsubscribe", none.text("te_name", request.name))
        }
        Message::UnsubscribeEndpointResponse(_) => ("te_unsubscribe", none),
        Message::Transaction(request) => (
            "transaction",
            none.with("tx_op", request.operation as u8)
                .with("tx_session_id", request.session_id)
                .transaction_ids(request.ids)
                .text("tx_session_name", request.session_name)
                .list("tx_published", request.published.iter().map(published))
                .list("tx_consumed", request.consumed.iter().map(consumed)),
        ),
        Message::TransactionResponse(answer) => (
            "transaction",
            none.with("tx_op", answer.operation as u8)
                .with("tx_session_id", answer.session_id)
                .text("tx_session_name", answer.session_name)
                .with("tx_state", answer.state.map(|state| state as u8))
                .transaction_ids(answer.ids)
                .list(
                    "tx_publisher_state",
                    answer.publishers.iter().map(publisher_state),
                ),
        ),
        Message::BareResponse(_) => return None,
    })
}

fn range(range: AckRange) -> Value {
    match range.outcome {
        Outcome::Accepted => json!([range.first, range.last]),
        outcome => json!([range.first, range.last, outcome as u8]),
    }
}

fn published(flow: Published) -> Value {
    json!([flow.flow_id, flow.count, flow.last_id])
}

fn consumed(flow: Consumed) -> Value {
    json!([
        flow.flow_id,
        flow.first_id,
        flow.last_id,
        flow.count,
        flow.last_id_received,
        flow.window
    ])
}

fn publisher_state(flow: PublisherState) -> Value {
    json!([flow.flow_id, flow.last_id, flow.window])
}

/// The parameter's value in hex: a kind, then a position.
fn replay_start(start: ReplayStart) -> String {
    match start {
        ReplayStart::Beginning => "00".to_owned(),
        ReplayStart::UnixNanos(time) => format!("01{time:016x}"),
        ReplayStart::After(id) => format!("02{}", const_hex::encode(id.to_bytes())),
    }
}
