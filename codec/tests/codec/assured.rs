//! AssuredCtrl frames. The command line's tests check what each recorded one decodes to.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::{array, option};
use spinwire_codec::assured::*;
use spinwire_codec::{
    ControlFrame, DecodeError, EncodeError, Frame, Protocol, ReplicationGroupMessageId, Response,
    Subscription, Text, TopicError,
};

use crate::control::any_response;
use crate::damage::shortened;
use crate::recorded::{GUARANTEED, records};
use crate::{encode_control, seeded};

fn parse(frame: &[u8]) -> Result<AssuredCtrl<'_>, DecodeError> {
    AssuredCtrl::parse(Frame::parse(frame)?)
}

/// A version 4 frame of this type, with parameters in hex.
fn frame_of(kind: u8, parameters: &str) -> &'static [u8] {
    let parameters = parameters.replace(' ', "");
    let len = 6 + parameters.len() / 2;
    let frame = format!(
        "030900010000000c{:08x}04{kind:02x}{len:08x}{parameters}",
        12 + len
    );
    hex::decode(frame).unwrap().leak()
}

fn untagged(version: Version, message: Message<'_>) -> AssuredCtrl<'_> {
    AssuredCtrl {
        version,
        tag: None,
        message,
    }
}

#[test]
fn recorded_frames_encode_again_and_a_clients_byte_for_byte() {
    let mut exact = 0;
    for (record, bytes) in records(GUARANTEED) {
        let (frame, from_client) = (Frame::parse(&bytes).unwrap(), record["from"] == "client");
        let encoded = match frame.protocol() {
            Protocol::SUBSCRIPTION if from_client => {
                encode_control(&Subscription::parse(frame).unwrap())
            }
            Protocol::SUBSCRIPTION | Protocol::MESSAGE => continue,
            _ => {
                let parsed = parse(&bytes).unwrap_or_else(|error| panic!("{error}: {record}"));
                let encoded = encode_control(&parsed);
                assert_eq!(parse(&encoded), Ok(parsed), "{record}");
                encoded
            }
        };
        if from_client {
            assert_eq!(hex::encode(encoded), record["hex"], "{record}");
            exact += 1;
        }
    }
    assert!(exact > 250, "{exact}");
}

#[test]
fn the_handling_bits_decide_what_an_unknown_parameter_does() {
    let unknown = |report| Err(DecodeError::UnknownAssuredParameter { id: 0x3e, report });
    for kind in [3, 5] {
        let with = |last| {
            parse(frame_of(
                kind,
                &format!("8606 00000015 020a 0000000000000001 {last}"),
            ))
        };
        let plain = Ok(with("").unwrap());
        assert_eq!(with("3e03 01"), plain);
        assert_eq!(with("00 00 fe00 00000007 01"), plain);
        assert_eq!(with("7e03 01"), unknown(false));
        assert_eq!(with("00 be03 01"), unknown(true));
    }
}

#[test]
fn faults_are_named() {
    use DecodeError::{Malformed, MissingParameter, Truncated, UnknownAssuredType};
    let range = "8513 0000000000000001 0000000000000001";
    for (kind, parameters, error, spares_the_connection) in [
        (0x0e, "", UnknownAssuredType(0x0e), true),
        (
            3,
            "020a 0000000000000001",
            MissingParameter("flow_id"),
            true,
        ),
        (4, "8303 ff 0b03 01", MissingParameter("endpoint"), true),
        (5, "8604 0015", Malformed("flow_id"), false),
        (
            4,
            "8704 7100 8303 ff 0b03 09",
            Malformed("durability"),
            false,
        ),
        (3, &format!("{range} 04"), Malformed("outcome"), false),
        (3, "8503 00", Truncated("ack range"), false),
        (0x0b, "9703 02 9c06 00000007", Malformed("published"), false),
    ] {
        assert_eq!(parse(frame_of(kind, parameters)), Err(error));
        assert_eq!(error.spoils_only_the_message(), spares_the_connection);
    }
}

#[test]
fn what_cannot_be_encoded_leaves_the_buffer_alone() {
    let mut buffer = [0xa5; 20];
    let mut refusal = |version, bind| {
        untagged(version, Message::Bind(bind))
            .write_to(&mut buffer)
            .unwrap_err()
    };
    let bind = |name: &'static str| Bind::new(Endpoint::Queue(name.into()), 1);
    let full = EncodeError::BufferFull {
        needed: 28,
        room: 20,
    };
    assert_eq!(refusal(Version::V4, bind("q")), full);
    assert_eq!(refusal(Version::V4, bind("q\0r")), TopicError::Nul.into());
    let long_name = refusal(Version::V4, bind("q".repeat(251).leak()));
    assert!(matches!(long_name, EncodeError::TooLong { limit: 250, .. }));
    let selector = Some(Text::from_bytes(&[b'x'; 16_380]));
    let long_body = refusal(
        Version::V2,
        Bind {
            selector,
            ..bind("q")
        },
    );
    assert!(matches!(
        long_body,
        EncodeError::TooLong { limit: 16_380, .. }
    ));
    assert_eq!(buffer, [0xa5; 20]);
}

#[test]
fn the_highest_common_version_is_chosen() {
    let offers = [None, Some([1, 2]), Some([1, 3]), Some([3, 9]), Some([5, 9])];
    let (v2, v3, v4) = (Some(Version::V2), Some(Version::V3), Some(Version::V4));
    assert_eq!(offers.map(Version::negotiate), [v2, v2, v3, v4, None]);
}

#[test]
fn each_dialect_answers_with_its_own_operations() {
    let requests = [
        Operation::Open,
        Operation::Close,
        Operation::Commit,
        Operation::Rollback,
        Operation::Resume,
    ];
    assert_eq!(
        requests.map(|request| request.response(Version::V3)),
        requests
    );
    assert_eq!(
        requests.map(|request| request.response(Version::V4) as u8),
        [4, 5, 8, 9, 7]
    );
}

/// Short, or near the longest name.
fn text() -> impl Strategy<Value = Text<'static>> {
    "[ -~é]{0,12}|[a-z]{248,250}".prop_map(|text| Text::from(&*text.leak()))
}

fn endpoint() -> impl Strategy<Value = Endpoint<'static>> {
    prop_oneof![
        text().prop_map(Endpoint::Queue),
        text().prop_map(Endpoint::Topic)
    ]
}

fn list<T: std::fmt::Debug + 'static>(
    entry: impl Strategy<Value = T>,
) -> impl Strategy<Value = &'static [T]> {
    // Enough entries for the long form of a parameter.
    vec(entry, 0..20).prop_map(|entries| &*entries.leak())
}

prop_compose! {
    fn properties()(
        access_type in option::of(select(&[AccessType::Exclusive, AccessType::NonExclusive])),
        others_permission in option::of(select(&[Permission::None, Permission::Delete])),
        [quota_mb, max_message_size]: [Option<u32>; 2],
        behaviour in option::of(any::<u16>().prop_map(Behaviour)),
        respects_ttl: Option<bool>,
        max_redelivery: Option<u8>,
    ) -> EndpointProperties {
        EndpointProperties {
            access_type, others_permission, quota_mb, max_message_size, behaviour, respects_ttl,
            max_redelivery,
        }
    }
}

prop_compose! {
    fn ack()(
        response in option::of(any_response()),
        (flow_id, last_id_acked, window, retransmit_request)
            in any::<(u32, u64, Option<u8>, bool)>(),
        ranges in list(
            (any::<[u64; 2]>(), select(&[Outcome::Accepted, Outcome::Failed, Outcome::Rejected]))
                .prop_map(|([first, last], outcome)| AckRange { first, last, outcome })
        ),
    ) -> Vec<Message<'static>> {
        let ranges = ranges.into();
        vec![Message::Ack(Ack {
            response, flow_id, last_id_acked, window, ranges, retransmit_request,
        })]
    }
}

prop_compose! {
    fn publishing()(
        response in any_response(),
        [last_id_acked, last_id_sent]: [u64; 2],
        window: u8,
        [transacted_session_id, flow_id, publisher_id]: [Option<u32>; 3],
        flow_name in option::of(text()),
    ) -> Vec<Message<'static>> {
        vec![
            Message::OpenPublisher(OpenPublisher {
                last_id_acked, last_id_sent, window, transacted_session_id, flow_name,
            }),
            Message::OpenPublisherResponse(OpenPublisherResponse {
                response, last_id_acked: Some(last_id_acked), window: Some(window), flow_id,
                flow_name, publisher_id, transacted_session_id,
            }),
            Message::ClosePublisher(ClosePublisher { response: Some(response), flow_id: 7 }),
        ]
    }
}

prop_compose! {
    fn consuming()(
        (response, endpoint, properties) in (any_response(), endpoint(), properties()),
        [topic, selector] in array::uniform2(option::of("[ -~]{0,9}|x{250,256}")),
        durability in select(&[Durability::Durable, Durability::Temporary]),
        flow_type in option::of(select(&[FlowType::Browser, FlowType::NegativeOutcomes])),
        replay_start in option::of(prop_oneof![
            Just(ReplayStart::Beginning),
            any::<u64>().prop_map(ReplayStart::UnixNanos),
            any::<[u8; 16]>()
                .prop_map(ReplicationGroupMessageId::from_bytes)
                .prop_map(ReplayStart::After),
        ]),
        (flow_id, window, no_local, active) in any::<(u32, u8, bool, Option<bool>)>(),
        [last_id_received, endpoint_error_id, spooler_id]: [Option<u64>; 3],
        [transacted_session_id, granted_permission, endpoint_id, max_unacked]: [Option<u32>; 4],
        partition_group: Option<u16>,
    ) -> Vec<Message<'static>> {
        let [topic, selector] = [topic, selector].map(|text| Some(Text::from(&*text?.leak())));
        let EndpointProperties { behaviour, access_type, .. } = properties;
        vec![
            Message::Bind(Bind {
                endpoint, topic, window, durability, properties, selector, no_local,
                want_flow_updates: active, flow_type, replay_start, last_id_received,
                transacted_session_id, endpoint_error_id, partition_group,
            }),
            Message::BindResponse(BindResponse {
                response, flow_id: Some(flow_id), last_id_acked: last_id_received,
                window: Some(window), endpoint: Some(endpoint), active, behaviour, spooler_id,
                access_type, granted_permission, endpoint_id, max_unacked, endpoint_error_id,
                partition_group,
            }),
            Message::Unbind(Unbind { flow_id, endpoint_error_id }),
            Message::UnbindResponse(UnbindResponse { response, flow_id, endpoint_error_id }),
            Message::FlowUpdate(FlowUpdate { flow_id, active }),
            Message::FlowUpdateResponse(FlowUpdateResponse { response, flow_id, active }),
        ]
    }
}

prop_compose! {
    fn provisioning()(
        (response, endpoint, properties) in (any_response(), endpoint(), properties()),
        name in text(),
    ) -> Vec<Message<'static>> {
        let durability = Durability::Durable;
        vec![
            Message::CreateEndpoint(CreateEndpoint { endpoint, durability, properties }),
            Message::CreateEndpointResponse(response),
            Message::DeleteEndpoint(DeleteEndpoint { endpoint }),
            Message::DeleteEndpointResponse(response),
            Message::UnsubscribeEndpoint(UnsubscribeEndpoint { name }),
            Message::UnsubscribeEndpointResponse(response),
        ]
    }
}

prop_compose! {
    fn transacting()(
        response in any_response(),
        operation in select(&[Operation::Open, Operation::Commit, Operation::Rollback]),
        session_id: u32,
        session_name in option::of(text()),
        state in option::of(select(&[TransactionState::New, TransactionState::RolledBack])),
        ids in option::of(any::<[u32; 2]>().prop_map(|[current, next]| {
            TransactionIds { current, next }
        })),
        published in list(any::<(u32, u32, u64)>().prop_map(|(flow_id, count, last_id)| {
            Published { flow_id, count, last_id }
        })),
        consumed in list(any::<([u32; 3], [u64; 3])>().prop_map(
            |([flow_id, count, window], [first_id, last_id, last_id_received])| {
                Consumed { flow_id, first_id, last_id, count, last_id_received, window }
            }
        )),
        publishers in list(any::<(u32, u64, u32)>().prop_map(|(flow_id, last_id, window)| {
            PublisherState { flow_id, last_id, window }
        })),
    ) -> Vec<Message<'static>> {
        vec![
            Message::Transaction(Transaction {
                operation, session_id: Some(session_id), ids, session_name,
                published: published.into(), consumed: consumed.into(),
            }),
            Message::TransactionResponse(TransactionResponse {
                response, operation, session_id, session_name, state, ids,
                publishers: publishers.into(),
            }),
        ]
    }
}

prop_compose! {
    fn any_frames()(
        version in select(&[Version::V2, Version::V3, Version::V4]),
        tag in option::of(0..=Subscription::MAX_TAG),
        messages in prop_oneof![ack(), publishing(), consuming(), provisioning(), transacting()],
    ) -> Vec<AssuredCtrl<'static>> {
        messages.into_iter().map(|message| AssuredCtrl { version, tag, message }).collect()
    }
}

#[test]
fn a_response_may_have_no_body() {
    let sent = untagged(Version::V2, Message::BareResponse(Response::OK));
    let frame = encode_control(&sent);
    assert!(Frame::parse(&frame).unwrap().body().is_empty());
    assert_eq!(parse(&frame), Ok(sent));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_frame_comes_back(frames in any_frames()) {
        for sent in frames {
            let mut buffer = [0xa5; 4096];
            let len = sent.write_to(&mut buffer)?;
            prop_assert_eq!(&buffer[..len], encode_control(&sent));
            prop_assert_eq!(parse(&buffer[..len])?, sent);
        }
    }

    #[test]
    fn a_cut_body_never_passes_for_a_shorter_one(frames in any_frames(), cut: Index) {
        for frame in frames.iter().map(encode_control) {
            let body_len = Frame::parse(&frame)?.body().len();
            let frame = shortened(&frame, frame.len() - 1 - cut.index(body_len - 1));
            prop_assert_eq!(parse(&frame), Err(DecodeError::Truncated("AssuredCtrl body")));
        }
    }

    #[test]
    fn a_changed_frame_is_refused_or_read_consistently(
        frames in any_frames(),
        changes in vec(any::<(Index, u8)>(), 1..10),
    ) {
        for mut frame in frames.iter().map(encode_control) {
            for (at, byte) in &changes {
                let at = 12 + at.index(frame.len() - 12);
                frame[at] = *byte;
                let mut again = Vec::new();
                if let Ok(read) = parse(&frame)
                    && read.append_to(&mut again).is_ok()
                    // The text of a verdict is sent without a NUL, so it loses one each time.
                    && read.message.response().is_none_or(|r| !r.text.as_bytes().ends_with(&[0]))
                {
                    prop_assert_eq!(parse(&again)?, read);
                }
            }
        }
    }
}
