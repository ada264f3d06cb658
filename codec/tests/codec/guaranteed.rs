//! Guaranteed messages: their header, and putting a new one in front of a body.

use proptest::prelude::*;
use proptest::{option, sample};
use spinwire_codec::{
    DecodeError, DeliveryMode, EncodeError, Frame, GuaranteedHeader, MessageView, NameSpan,
    Outgoing, PreparedDestination, Protocol, Reframer, ReplicationGroupMessageId,
};

use crate::messages::any_message;
use crate::recorded::{GUARANTEED, records};
use crate::{encode_to, seeded, view};

pub(crate) fn reframe(
    message: &MessageView<'_>,
    header: Option<&GuaranteedHeader>,
) -> Result<Vec<u8>, EncodeError> {
    let reframer = Reframer::new(message, header)?;
    let mut frame = vec![0xa5; reframer.frame_len()];
    reframer.write(&mut frame);
    Ok(frame)
}

prop_compose! {
    fn any_header()(
        delivery_mode in sample::select(&[
            DeliveryMode::NonPersistent, DeliveryMode::Persistent, DeliveryMode::Direct,
            DeliveryMode::Express,
        ]),
        [flow_id, publisher_id, redelivery_count]: [Option<u32>; 3],
        [message_id, previous_id]: [u64; 2],
        [ack_immediately, redelivered, flow_redelivered]: [bool; 3],
        [publisher_message_id, spooler_id, ack_message_id, mate_ack_message_id]: [Option<u64>; 4],
    ) -> GuaranteedHeader {
        GuaranteedHeader {
            delivery_mode, flow_id, publisher_id, message_id, previous_id, ack_immediately,
            redelivered, flow_redelivered, redelivery_count, publisher_message_id, spooler_id,
            ack_message_id, mate_ack_message_id,
        }
    }
}

#[test]
fn recorded_messages_are_rebuilt_from_their_direct_form() {
    let mut published = 0;
    for (record, frame) in records(GUARANTEED) {
        if Frame::parse(&frame).unwrap().protocol() != Protocol::MESSAGE {
            continue;
        }
        let header = view(&frame).guaranteed_header().unwrap();
        let direct = reframe(&view(&frame), None).unwrap();
        assert_eq!(view(&direct).guaranteed_header(), Ok(None));
        assert_eq!(view(&direct).name_span(), None);
        let rebuilt = reframe(&view(&direct), header.as_ref()).unwrap();
        assert_eq!(view(&rebuilt).guaranteed_header(), Ok(header), "{record}");
        if record["from"] == "client" {
            assert_eq!(hex::encode(rebuilt), record["hex"], "{record}");
            published += 1;
        }
    }
    assert!(published > 50, "{published}");
}

#[test]
fn an_encoded_message_is_published_as_the_vendors_client_does() {
    let message = Outgoing::bytes(b"hi")
        .priority(9)
        .dmq_eligible(true)
        .time_to_live(std::time::Duration::from_secs(5));
    let stored = encode_to(&PreparedDestination::queue("q1").unwrap(), &message).unwrap();
    let header = GuaranteedHeader {
        flow_id: Some(7),
        publisher_id: Some(1001),
        previous_id: 2,
        message_id: 3,
        ack_immediately: true,
        ..GuaranteedHeader::default()
    };
    let sent = reframe(&view(&stored), Some(&header)).unwrap();
    assert_eq!(view(&sent).name_span(), Some(NameSpan::Queue([9, 2])));
    assert!(records(GUARANTEED).any(|(record, frame)| record["from"] == "client" && frame == sent));
}

#[test]
fn a_trace_context_outlives_the_guaranteed_entries_beside_it() {
    let frame = |extended| {
        let len = 18 + str::len(extended) / 2;
        hex::decode(format!("030d00ff{len:08x}{len:08x}9806742f6100{extended}")).unwrap()
    };
    let mixed = frame("1f0e302e0000000160360006abcd");
    assert_eq!(reframe(&view(&mixed), None), Ok(frame("1f0860360006abcd")));
}

#[test]
fn a_guaranteed_message_needs_its_ids() {
    let frame = hex::decode("130d00ff0000001600000016910a0000000000000065").unwrap();
    let error = DecodeError::Malformed("guaranteed message: it has no previous id");
    assert_eq!(view(&frame).guaranteed_header(), Err(error));
}

#[test]
fn the_replication_id_prefers_the_most_lasting_ids() {
    let mut header = GuaranteedHeader {
        message_id: 1,
        ..GuaranteedHeader::default()
    };
    let ids = |header: GuaranteedHeader| {
        let id = header.replication_group_message_id(8);
        (id.spooler_id, id.message_id)
    };
    assert_eq!(ids(header), (8, 1));
    header.ack_message_id = Some(2);
    assert_eq!(ids(header), (8, 2));
    (header.spooler_id, header.mate_ack_message_id) = (Some(9), Some(3));
    assert_eq!(ids(header), (9, 3));
}

#[test]
fn a_replication_id_has_one_text_form() {
    for text in [
        "01234-56789abcdef-00000000-00000065",
        "rmid1:0123-456789abcdef-00000000-00000065",
        "rmid1:01234-56789abcdef-00000000",
        "rmid1:01234-56789abcdef-00000000-00000065-",
        "rmid1:+1234-56789abcdef-00000000-00000065",
        "rmid1:é234-56789abcdef-00000000-00000065",
    ] {
        assert!(text.parse::<ReplicationGroupMessageId>().is_err(), "{text}");
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn reframing_changes_only_the_guaranteed_header(
        message in any_message(),
        first in any_header(),
        second in option::of(any_header()),
    ) {
        let direct = message.encode();
        let sent = reframe(&view(&direct), Some(&first))?;
        prop_assert_eq!(view(&sent).guaranteed_header()?, Some(first));
        prop_assert_eq!(view(&sent).frame().body(), view(&direct).frame().body());
        prop_assert_eq!(view(&sent).transport_context(), view(&direct).transport_context());

        let resent = reframe(&view(&sent), second.as_ref())?;
        prop_assert_eq!(&resent, &reframe(&view(&direct), second.as_ref())?);
        prop_assert_eq!(reframe(&view(&resent), None)?, direct);
    }

    #[test]
    fn a_replication_id_comes_back_from_its_text(spooler_id: u64, message_id: u64) {
        let id = ReplicationGroupMessageId { spooler_id, message_id };
        prop_assert_eq!(id.to_string().parse(), Ok(id));
    }
}
