//! Making and reading frames.

use spinwire::OwnedMessage;
use spinwire_codec::assured::{
    Ack, AckRange, AssuredCtrl, Bind, BindResponse, Endpoint, Message, OpenPublisherResponse,
    Outcome,
};
use spinwire_codec::{
    Capabilities, Frame, GuaranteedHeader, LoginResponse, Outgoing, Protocol, Reframer, Response,
    Subscription,
};
use spinwire_tests::{encode_message, view};

/// All but negative outcomes, which change every bind.
pub(crate) const USUAL: Capabilities =
    Capabilities(EVERYTHING.0 & !Capabilities::NEGATIVE_OUTCOMES.0);
pub(crate) const EVERYTHING: Capabilities = Capabilities((1 << 27) - 1);

/// A broker's answer to a login.
pub(crate) fn offer(capabilities: Capabilities, version: u8) -> LoginResponse<'static> {
    LoginResponse {
        capabilities: Some(capabilities),
        virtual_router: Some("v:broker".into()),
        assured_ctrl_versions: Some([1, version]),
        ..LoginResponse::default()
    }
}

pub(crate) fn control(bytes: &[u8]) -> Option<AssuredCtrl<'_>> {
    let frame = Frame::parse(bytes).unwrap();
    let protocols = [Protocol::ASSURED_CTRL, Protocol::ASSURED_CTRL_PASS_THROUGH];
    (protocols.contains(&frame.protocol())).then(|| AssuredCtrl::parse(frame).unwrap())
}

/// The correlation tag of a client's frame.
pub(crate) fn tag_of(bytes: &[u8]) -> Option<u32> {
    let frame = Frame::parse(bytes).unwrap();
    match frame.protocol() {
        Protocol::SUBSCRIPTION => Subscription::parse(frame).unwrap().tag,
        _ => control(bytes)?.tag,
    }
}

/// Replaces the correlation tag, and no other byte.
pub(crate) fn retag(bytes: &[u8], old: u32, new: u32) -> Vec<u8> {
    let parameter = |tag: u32| (0x23 << 24 | tag).to_be_bytes();
    let at = bytes.windows(4).position(|it| it == parameter(old));
    let mut bytes = bytes.to_vec();
    bytes[at.unwrap()..][..4].copy_from_slice(&parameter(new));
    bytes
}

/// A frame's fields and then all its bytes, so that a failed comparison can be read.
pub(crate) fn describe(bytes: &[u8]) -> String {
    let fields = match Frame::parse(bytes).unwrap().protocol() {
        Protocol::MESSAGE => format!("{:?}", header_of(bytes)),
        _ => format!("{:?}", control(bytes)),
    };
    format!("{fields} {}", hex::encode(bytes))
}

pub(crate) fn header_of(bytes: &[u8]) -> GuaranteedHeader {
    view(bytes).guaranteed_header().unwrap().unwrap()
}

pub(crate) fn id_of(message: &OwnedMessage) -> u64 {
    header_of(message.message().frame().as_bytes()).message_id
}

/// The same message under another header.
pub(crate) fn reframe(bytes: &[u8], header: GuaranteedHeader) -> Vec<u8> {
    let reframer = Reframer::new(&view(bytes), Some(&header)).unwrap();
    let mut bytes = vec![0; reframer.frame_len()];
    reframer.write(&mut bytes);
    bytes
}

pub(crate) fn delivery(flow_id: u32, previous_id: u64, message_id: u64) -> Vec<u8> {
    let header = GuaranteedHeader {
        flow_id: Some(flow_id),
        previous_id,
        message_id,
        ..GuaranteedHeader::default()
    };
    reframe(&encode_message("t/a", Outgoing::bytes(b"hi")), header)
}

/// Deliveries that follow one another, the first after `previous_id`.
pub(crate) fn deliveries(flow_id: u32, mut previous_id: u64, ids: &[u64]) -> Vec<u8> {
    let next = |&id| delivery(flow_id, std::mem::replace(&mut previous_id, id), id);
    ids.iter().flat_map(next).collect()
}

/// Runs of accepted ids, each as its first and its last.
pub(crate) fn accepted(runs: &[(u64, u64)]) -> Vec<AckRange> {
    let range = |&(first, last)| AckRange {
        first,
        last,
        outcome: Outcome::Accepted,
    };
    runs.iter().map(range).collect()
}

/// A consumer's ack.
pub(crate) fn ack(flow_id: u32, last_id: u64, window: u8, ranges: &[AckRange]) -> Message<'_> {
    Message::Ack(Ack {
        flow_id,
        last_id_acked: last_id,
        window: Some(window),
        ranges: ranges.into(),
        ..Ack::default()
    })
}

/// The first bind of an ordinary flow to the queue `q1`.
pub(crate) fn plain_bind() -> Bind<'static> {
    Bind::new(Endpoint::Queue("q1".into()), 255)
}

pub(crate) fn bind_refusal(code: u32, text: &str) -> Message<'_> {
    Message::BindResponse(BindResponse {
        response: Response::new(code, text),
        ..BindResponse::default()
    })
}

/// The least that accepts a bind.
pub(crate) fn bound_as(flow_id: u32) -> BindResponse<'static> {
    BindResponse {
        flow_id: Some(flow_id),
        ..BindResponse::default()
    }
}

/// Grants a new publisher flow, whose id is 7.
pub(crate) fn grant(window: u8) -> OpenPublisherResponse<'static> {
    OpenPublisherResponse {
        last_id_acked: Some(0),
        window: Some(window),
        flow_id: Some(7),
        flow_name: Some("pubflow-1".into()),
        publisher_id: Some(1001),
        ..OpenPublisherResponse::default()
    }
}

/// A broker's ack, or with an error its rejection.
pub(crate) fn verdict(flow_id: u32, last_id_acked: u64, response: Response<'_>) -> Message<'_> {
    Message::Ack(Ack {
        response: Some(response),
        flow_id,
        last_id_acked,
        ..Ack::default()
    })
}
