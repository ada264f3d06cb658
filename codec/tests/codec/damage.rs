//! Damaged frames give errors, never panics, through every accessor.

use std::fmt::Debug;
use std::hint::black_box;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use spinwire_codec::assured::AssuredCtrl;
use spinwire_codec::{
    DecodeError, Frame, GuaranteedHeader, Login, LoginResponse, MessageView, Outgoing, Payload,
    Rejection, Subscription, SubscriptionResponse, Value,
};

use crate::guaranteed::reframe;
use crate::messages::any_message;
use crate::{encode, recorded, seeded, view};

/// Reads `bytes` as every kind of frame, and returns whether a whole message could be read.
fn read_everything(bytes: &[u8]) -> bool {
    let Ok(frame) = Frame::parse(bytes) else {
        return false;
    };
    show((frame, frame.is_response(), frame.body().len()));
    show((Login::parse(frame), LoginResponse::parse(frame)));
    show((
        Subscription::parse(frame),
        SubscriptionResponse::parse(frame),
    ));
    show((Rejection::parse(frame), AssuredCtrl::parse(frame)));
    check_short_cuts(frame);
    MessageView::parse(frame).is_ok_and(read_message)
}

/// The quicker ways to a message agree with the general one.
fn check_short_cuts(frame: Frame<'_>) {
    fn parts(message: MessageView<'_>) -> impl PartialEq + Debug {
        (
            message.topic(),
            message.xml(),
            message.attachment(),
            message.is_reply(),
        )
    }

    let general = MessageView::parse(frame).map(parts);
    if let Some(plain) = MessageView::parse_plain(frame.as_bytes()) {
        assert!(!plain.is_guaranteed() && !plain.discard_indication());
        assert_eq!(general, Ok(parts(plain)));
    }
    let in_one_pass =
        MessageView::parse_guaranteed(frame).map(|(view, header)| (parts(view), header));
    assert_eq!(
        in_one_pass.ok(),
        general.ok().zip(GuaranteedHeader::parse(frame).ok())
    );
}

fn read_message(message: MessageView<'_>) -> bool {
    show((message, message.destination(), message.topic().to_string()));
    show((
        message.priority(),
        message.time_to_live(),
        message.user_data(),
    ));
    show((message.topic_sequence_number(), message.class_of_service()));
    show((
        message.is_reply(),
        message.is_guaranteed(),
        message.discard_indication(),
    ));
    show((
        message.eliding_eligible(),
        message.deliver_to_one(),
        message.dmq_eligible(),
    ));
    show((message.xml().map(<[u8]>::len), message.property("k")));
    show((message.name_span(), message.contents_summary()));
    if let Ok(header) = message.guaranteed_header()
        && let Ok(reframed) = reframe(&message, header.as_ref())
    {
        assert_eq!(view(&reframed).guaranteed_header(), Ok(header));
    }
    let (payload, headers) = (message.payload(), message.headers());
    let (properties, context) = (message.properties(), message.transport_context());
    // `Debug` walks containers to their full depth.
    show((payload, headers, properties, context));
    let (Ok(payload), Ok(headers), Ok(properties), Ok(_)) = (payload, headers, properties, context)
    else {
        return false;
    };
    let passed_on = Outgoing::new(payload).headers(headers);
    show(encode(passed_on.properties(properties.unwrap_or_default())).err());
    true
}

fn show(value: impl Debug) {
    black_box(format!("{value:?}"));
}

/// Cuts a frame short and corrects its lengths, so that the damage gets past the framing.
pub(crate) fn shortened(frame: &[u8], len: usize) -> Vec<u8> {
    let mut frame = frame[..len].to_vec();
    let announced = (len as u32).to_be_bytes();
    if frame[4..8] > announced[..] {
        frame[4..8].copy_from_slice(&announced);
    }
    frame[8..12].copy_from_slice(&announced);
    frame
}

#[test]
fn recorded_frames_survive_every_cut_and_every_changed_byte() {
    let mut outcomes = [0, 0];
    for mut frame in recorded::small_frames() {
        for len in 12..frame.len() {
            outcomes[usize::from(read_everything(&shortened(&frame, len)))] += 1;
        }
        for at in 0..frame.len() {
            let byte = frame[at];
            for other in [0, 0xff, byte.wrapping_add(1), byte.wrapping_sub(1), byte] {
                frame[at] = other;
                outcomes[usize::from(read_everything(&frame))] += 1;
            }
        }
    }
    // Both show that the damage reaches past the first check.
    assert!(outcomes.iter().all(|&count| count > 10_000), "{outcomes:?}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_message_survives_any_changes(
        message in any_message(),
        changes in vec(any::<(Index, u8, bool)>(), 1..30),
    ) {
        let mut frame = message.encode();
        prop_assert!(read_everything(&frame));
        for (at, byte, shifts) in changes {
            let at = 12 + at.index(frame.len() - 12);
            frame[at..].rotate_right(shifts.into());
            frame[at] = byte;
            read_everything(&frame);
        }
    }

    #[test]
    fn a_message_with_sections_never_passes_for_a_shorter_one(message in any_message(), cut: Index) {
        let frame = message.encode();
        let whole = view(&frame);
        let body_len = whole.frame().body().len();
        if body_len > whole.attachment().len() {
            let frame = shortened(&frame, frame.len() - 1 - cut.index(body_len));
            let parsed = MessageView::parse(Frame::parse(&frame).unwrap());
            prop_assert_eq!(parsed.err(), Some(DecodeError::SectionsOverrun));
        }
    }
}

#[test]
fn a_bad_field_ends_its_container_and_spares_the_rest_of_the_message() {
    const THREE_BYTE_INTEGER: Value<'_> = Value::Unknown(&[0x08, 5, 0, 0, 1]);
    let values = [Value::U8(1), THREE_BYTE_INTEGER, Value::U8(2)];
    let frame = encode(Outgoing::stream(&values).sender_id("s")).unwrap();
    let Ok(Payload::Stream(stream)) = view(&frame).payload() else {
        panic!("not a stream");
    };
    let read: Vec<_> = stream.iter().collect();
    assert!(matches!(
        read[..],
        [Ok(Value::U8(1)), Err(DecodeError::Malformed(_))]
    ));
    assert_eq!(view(&frame).headers().unwrap().sender_id.unwrap(), "s");
}
