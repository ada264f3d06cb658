//! Any message comes back as it was sent.

use std::time::Duration;

use proptest::prelude::*;
use proptest::{array, option, sample};
use spinwire_codec::{
    ClassOfService, Destination, Encoder, Headers, Map, MapWriter, MessageView, Outgoing, Payload,
    PreparedDestination, Stamps, StreamWriter, TraceContext,
};

use crate::{encode, encode_to, model, seeded, view};

/// Everything that a sender chooses.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Sent<'a> {
    destination: Destination<'a>,
    payload: Payload<'a>,
    xml: &'a [u8],
    headers: Headers<'a>,
    properties: Option<Map<'a>>,
    transport_context: Option<TraceContext<'a>>,
    user_data: &'a [u8],
    time_to_live: Duration,
    priority: u8,
    class: ClassOfService,
    flags: [bool; 4],
}

impl<'a> Sent<'a> {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let [is_reply, dmq_eligible, eliding_eligible, deliver_to_one] = self.flags;
        let mut message = Outgoing::new(self.payload)
            .xml(self.xml)
            .headers(self.headers)
            .user_data(self.user_data)
            .time_to_live(self.time_to_live)
            .priority(self.priority)
            .class_of_service(self.class)
            .is_reply(is_reply)
            .dmq_eligible(dmq_eligible)
            .eliding_eligible(eliding_eligible)
            .deliver_to_one(deliver_to_one);
        if let Some(properties) = self.properties {
            message = message.properties(properties);
        }
        if let Some(context) = self.transport_context {
            message = message.transport_context(context);
        }
        let destination = PreparedDestination::new(self.destination).unwrap();
        encode_to(&destination, &message).unwrap()
    }

    fn of(view: MessageView<'a>) -> Self {
        Self {
            destination: view.destination(),
            payload: view.payload().unwrap(),
            xml: view.xml().unwrap_or_default(),
            headers: view.headers().unwrap(),
            properties: view.properties().unwrap(),
            transport_context: view.transport_context().unwrap(),
            user_data: view.user_data().unwrap_or_default(),
            time_to_live: view.time_to_live().unwrap_or_default(),
            priority: view.priority().unwrap(),
            class: view.class_of_service(),
            flags: [
                view.is_reply(),
                view.dmq_eligible(),
                view.eliding_eligible(),
                view.deliver_to_one(),
            ],
        }
    }
}

prop_compose! {
    fn any_headers()(
        texts in array::uniform7(model::maybe_text()),
        integers: [Option<i64>; 3],
        reply_to in option::of(model::destination()),
        creation_context in option::of(model::trace_context()),
    ) -> Headers<'static> {
        let mut headers = Headers::default();
        [
            headers.app_message_id,
            headers.app_message_type,
            headers.correlation_id,
            headers.sender_id,
            headers.http_content_type,
            headers.http_content_encoding,
            headers.baggage,
        ] = texts;
        [headers.sender_timestamp, headers.sequence_number, headers.expiration] = integers;
        headers.reply_to = reply_to;
        headers.creation_context = creation_context;
        headers
    }
}

prop_compose! {
    pub(crate) fn any_message()(
        destination in model::destination(),
        payload in model::payload(),
        [xml, user_data] in array::uniform2(option::of(model::bytes())),
        headers in option::of(any_headers()),
        properties in option::of(model::map()),
        transport_context in option::of(model::trace_context()),
        (time_to_live_ms, priority, flags) in any::<(Option<u64>, u8, [bool; 4])>(),
        class in sample::select(&[ClassOfService::One, ClassOfService::Two, ClassOfService::Three]),
    ) -> Sent<'static> {
        let mut headers = headers.unwrap_or_default();
        // The encoder leaves an expiration out if it is 0 or there is a time to live.
        headers.expiration.take_if(|at| *at == 0 || time_to_live_ms.is_some());
        Sent {
            destination,
            payload,
            xml: xml.unwrap_or_default(),
            headers,
            properties,
            transport_context,
            user_data: user_data.filter(|data| data.len() <= 36).unwrap_or_default(),
            time_to_live: Duration::from_millis(time_to_live_ms.unwrap_or(0)),
            priority,
            class,
            flags,
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_message_round_trips_and_can_be_passed_on(sent in any_message()) {
        let frame = sent.encode();
        let received = Sent::of(view(&frame));
        prop_assert_eq!(&received, &sent);
        prop_assert_eq!(received.encode(), &frame[..]);
    }

    #[test]
    fn a_property_is_found_by_its_first_entry(map in model::map()) {
        let frame = encode(Outgoing::default().properties(map)).unwrap();
        for (key, _) in map.iter().flatten() {
            let first = map.iter().flatten().find(|(other, _)| *other == key);
            let found = view(&frame).property(key.to_str().unwrap());
            prop_assert_eq!(found, Ok(first.map(|(_, value)| value)));
        }
        prop_assert_eq!(view(&frame).property("ABSENT"), Ok(None));
    }

    #[test]
    fn writers_build_what_slices_do(map in model::map(), stream in model::stream()) {
        let mut buffer = vec![0; 1 << 16];
        let mut writer = MapWriter::new(&mut buffer);
        for (key, value) in map.iter().flatten() {
            writer.insert(key, value).unwrap();
        }
        prop_assert_eq!(encode(Outgoing::map(writer.finish())), encode(Outgoing::map(map)));

        let mut writer = StreamWriter::new(&mut buffer);
        for value in stream.iter().flatten() {
            writer.push(value).unwrap();
        }
        let written = Outgoing::stream(writer.finish());
        prop_assert_eq!(encode(written), encode(Outgoing::stream(stream)));
    }

    #[test]
    fn stamps_and_gaps_land_where_the_layout_says(
        own in any_headers(), payload in model::bytes(), number: i64,
    ) {
        let stamps = Stamps {
            reply_to: Some("inbox".into()),
            correlation_id: Some("request-1".into()),
            is_reply: true,
            sender_id: Some("session".into()),
            sender_timestamp: Some(7),
            sequence_number: true,
            omit_transport_context: false,
        };
        let destination = PreparedDestination::topic("a/b").unwrap();
        let message = Outgoing::text("replaced").headers(own);
        let gap = Some(payload.len());
        let encoder = Encoder::with_gap(&destination, &message, &stamps, gap).unwrap();
        let mut frame = vec![0; encoder.frame_len()];
        let layout = encoder.write(&mut frame);
        frame[layout.attachment].copy_from_slice(payload);
        if let Some(at) = layout.sequence_number {
            frame[at..][..8].copy_from_slice(&number.to_be_bytes());
        }

        let mut expected = own;
        expected.expiration.take_if(|at| *at == 0);
        expected.reply_to = stamps.reply_to;
        expected.correlation_id = stamps.correlation_id;
        expected.sender_id = own.sender_id.or(stamps.sender_id);
        expected.sender_timestamp = own.sender_timestamp.or(stamps.sender_timestamp);
        expected.sequence_number = own.sequence_number.or(Some(number));
        let received = view(&frame);
        prop_assert_eq!(received.headers(), Ok(expected));
        prop_assert_eq!(received.payload().unwrap().as_bytes(), payload);
        prop_assert!(received.is_reply());
    }
}
