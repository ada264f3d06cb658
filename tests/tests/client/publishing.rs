//! Sending by copy and by claim, and what a message carries.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use spinwire::{
    ClassOfService, Destination, EncodeError, Event, Injection, Map, Outgoing, Payload,
    PreparedDestination, SendError, Session, Stream, TopicError, TraceContext, Value,
};
use spinwire_tests::{Client, Mock, Mode, PATIENCE, broker, encode_message, numbered, url, view};

use crate::{SENDING_MODES, assert_matches, subscriber};

const TRACE: TraceContext<'_> = TraceContext {
    trace_id: [1; 16],
    span_id: [2; 8],
    sampled: true,
    injection: Injection::W3C,
    state: spinwire::Text::from_bytes(b"k=v"),
};

#[test]
fn every_header_and_kind_of_payload_arrives_as_it_was_sent() {
    let values = [Value::Null, Value::from("text"), Value::F64(0.5)];
    let entries = [("list", Value::from(Stream::new(&values)))];
    let messages = [
        Outgoing::default(),
        Outgoing::text(""),
        Outgoing::map(Map::new(&entries)),
        Outgoing::stream(Stream::new(&values)),
        Outgoing::bytes(b"all")
            .app_message_id("id")
            .app_message_type("type")
            .correlation_id("correlation")
            .sender_id("sender")
            .http_content_type("text/plain")
            .http_content_encoding("identity")
            .sender_timestamp(1)
            .sequence_number(2)
            .reply_to("replies")
            .baggage("a=b")
            .creation_context(TRACE)
            .transport_context(TRACE)
            .properties(&entries)
            .user_data(b"user")
            .time_to_live(Duration::from_secs(3))
            .priority(9)
            .class_of_service(ClassOfService::Three)
            .dmq_eligible(true)
            .eliding_eligible(true),
    ];
    let broker = broker();
    Mode::each(|mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        for message in messages {
            client.publish("data", message).unwrap();
            let received = client.message();
            let expected = encode_message("data", message);
            assert_eq!(received.message().frame().as_bytes(), expected);
            assert_eq!(received.message().receive_timestamp(), None);
        }
    });
}

#[test]
fn the_xml_and_binary_parts_are_read_apart_and_empty_text_is_not_absent() {
    let broker = broker();
    let mut client = subscriber(Mode::Detached, &broker.url(), "");
    for payload in [
        Payload::Absent,
        Payload::Bytes(b"1"),
        Payload::Text("".into()),
    ] {
        for xml in [None, Some(&b"<a/>"[..])] {
            let message = Outgoing::new(payload).xml(xml.unwrap_or_default());
            client.publish("data", message).unwrap();
            let received = client.message();
            assert_eq!(received.message().payload(), Ok(payload));
            assert_eq!(received.message().xml(), xml);
        }
    }
}

#[test]
fn each_kind_of_destination_is_encoded_alike() {
    Mode::each_of(SENDING_MODES, |mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "");
        let (message, longest) = (Outgoing::default(), "t".repeat(250));
        let prepared = PreparedDestination::topic("a/b").unwrap();
        client.publish("a/b", message).unwrap();
        client.publish(&prepared, message).unwrap();
        client.publish(Destination::topic("a/b"), message).unwrap();
        client.publish(Destination::queue("q"), message).unwrap();
        client.publish(&longest, message).unwrap();
        client.flush().unwrap();
        for topic in ["a/b", "a/b", "a/b", "#P2P/QUE/q", &longest] {
            assert_eq!(view(&peer.frame()).topic(), topic);
        }
    });
}

#[test]
fn a_bad_topic_or_message_is_refused_with_the_reason_and_sends_nothing() {
    Mode::each_of(SENDING_MODES, |mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "max_requests=1");
        for (topic, reason) in [
            ("", TopicError::Empty),
            ("a\0b", TopicError::Nul),
            (&"t".repeat(251), TopicError::TooLong(251)),
        ] {
            let (message, refusal) = (Outgoing::default(), Some(SendError::from(reason)));
            assert_eq!(client.publish(topic, message).err(), refusal);
            assert_eq!(client.try_claim(topic, 1).err(), refusal);
            assert_eq!(
                client.start_request(topic, message, PATIENCE).err(),
                refusal
            );
        }
        // Twice, since a refused request must give back its place.
        for _ in 0..2 {
            let message = Outgoing::default().user_data(&[0; 37]);
            assert_matches!(
                client.start_request("data", message, PATIENCE),
                Err(SendError::Invalid(EncodeError::TooLong { limit: 36, .. }))
            );
        }
        assert_matches!(
            client.try_claim("data", usize::MAX),
            Err(SendError::Invalid(EncodeError::FrameTooLarge(_)))
        );
        client.send("data", [1], 8);
        client.flush().unwrap();
        assert_eq!(peer.number(), 1);
    });
}

#[test]
fn a_claim_that_is_dropped_half_written_sends_nothing() {
    let broker = broker();
    Mode::each(|mode| {
        let settings = "send_ring_size=4k&transmit_buffer_size=4k&generate_sequence_number=on";
        let mut client = subscriber(mode, &broker.url(), settings);
        for number in 0..100 {
            // One in ten is too large for the buffers.
            let len = if number % 10 == 0 { 9000 } else { 300 };
            client.try_claim("data", len).unwrap().payload_mut()[..150].fill(0xff);
            let headers = Outgoing::text("not used").correlation_id("kept");
            let mut claim = client.try_claim_with("data", headers, 300).unwrap();
            claim.payload_mut().copy_from_slice(&numbered(number, 300));
            claim.commit();

            let received = client.message();
            let (message, payload) = (received.message(), numbered(number, 300));
            let headers = message.headers().unwrap();
            assert_eq!(message.payload(), Ok(Payload::Bytes(&payload)));
            assert_eq!(headers.correlation_id.unwrap(), "kept");
            assert_eq!(headers.sequence_number, Some(number as i64 + 1));
        }
    });
}

#[test]
fn a_message_behind_an_open_claim_leaves_when_the_claim_is_dropped() {
    let broker = broker();
    let (mut first, mut receiver) = Session::connect(url(&broker.url(), "")).unwrap();
    let mut second = first.clone();
    let claim = first.try_claim("data", 8).unwrap();
    second.publish("data", "behind").unwrap();
    // The reactor looks at the ring while it subscribes, and then goes back to sleep.
    second.subscribe("data").unwrap();
    assert!(!receiver.wait(Duration::from_millis(20)));
    drop(claim);
    assert!(receiver.wait(PATIENCE), "the reactor was not woken");
}

#[test]
fn generated_headers_fill_in_only_what_the_message_lacks() {
    let millis = |time: SystemTime| time.duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let broker = broker();
    Mode::each(|mode| {
        let settings = "generate_sender_id=on&generate_send_timestamp=on\
            &generate_sequence_number=on&generate_receive_timestamp=on";
        let mut client = subscriber(mode, &broker.url(), settings);
        let start = SystemTime::now();
        let own = Outgoing::default().sender_id("me").sender_timestamp(5);
        for message in [Outgoing::default(), own.sequence_number(77), own] {
            client.publish("data", message).unwrap();
        }
        let received = [(); 3].map(|()| client.message());
        let end = SystemTime::now();

        let [first, second, third] = received
            .each_ref()
            .map(|it| it.message().headers().unwrap());
        assert_eq!(first.sender_id.unwrap(), client.client_name());
        assert!((millis(start)..=millis(end)).contains(&first.sender_timestamp.unwrap()));
        assert_eq!(second.sender_id.unwrap(), "me");
        assert_eq!(second.sender_timestamp, Some(5));
        let numbers = [first, second, third].map(|headers| headers.sequence_number.unwrap());
        assert_eq!(numbers, [1, 77, 2]);
        assert!((start..=end).contains(&received[0].message().receive_timestamp().unwrap()));
    });
}

#[test]
fn the_transport_context_is_left_out_for_a_broker_that_cannot_carry_it() {
    for settings in ["", "generate_sender_id=on"] {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(Mode::Detached, settings);
        let message = Outgoing::default().transport_context(TRACE);
        client.publish("data", message).unwrap();
        assert_eq!(view(&peer.frame()).transport_context(), Ok(None));
    }
}

#[test]
fn inline_sends_share_one_write_unless_sent_now() {
    let broker = broker();
    let mut session = Session::connect_inline(url(&broker.url(), "")).unwrap();
    let writes = session.counters().writes;
    (0..50).for_each(|_| session.publish("data", "batched").unwrap());
    assert_eq!(session.counters().writes, writes);
    session.flush().unwrap();
    assert_eq!(session.counters().writes, writes + 1);
    session.send_now("data", "alone").unwrap();
    assert_eq!(session.counters().writes, writes + 2);
    let arrived = broker.wait_until(PATIENCE, |counters| counters.messages_in == 51);
    arrived.unwrap();
}

#[test]
fn the_counters_agree_with_the_brokers() {
    Mode::each(|mode| {
        let broker = broker();
        let mut client = subscriber(mode, &broker.url(), "");
        client.send("data", 0..3000, 100);
        client.expect(0..3000);
        client.run_until(|client| {
            let (ours, theirs) = (client.counters(), broker.counters());
            (ours.messages_sent, ours.messages_received) == (3000, 3000)
                && (ours.bytes_sent, ours.bytes_received) == (theirs.bytes_in, theirs.bytes_out)
        });
        assert_eq!(client.counters().overflows, 0);
    });
}

#[test]
fn a_rejected_message_is_reported_and_the_session_stays_up() {
    let broker = broker();
    Mode::each(|mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        let queue = Destination::queue("none");
        client.publish(queue, Outgoing::default()).unwrap();
        assert_matches!(
            client.event(),
            Event::Rejected { refusal, .. } if refusal.text.starts_with("Queue Not Found")
        );
        client.send("data", [1], 8);
        client.expect([1]);
        assert_eq!(client.counters().rejected, 1);
        assert_eq!(client.close().rejected, 1);
    });
}

#[test]
fn an_owned_message_outlives_its_session() {
    let broker = broker();
    let mut client: Client = subscriber(Mode::Inline, &broker.url(), "");
    client.send("data", [1], 100);
    let kept = client.message().clone();
    client.send("data", [2], 100);
    client.expect([2]);
    drop(client);
    let read = std::thread::spawn(move || kept.attachment());
    assert_eq!(read.join().unwrap(), numbered(1, 100));
}
