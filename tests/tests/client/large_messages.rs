//! Messages around and beyond the sizes of the buffers.

use spinwire::{DropReason, EncodeError, Event, Outgoing, SendError};
use spinwire_broker::{Broker, BrokerConfig};
use spinwire_codec::MAX_FRAME_LEN;
use spinwire_tests::{Client, Mock, Mode, PATIENCE, Relay, broker, numbered, together, view};

use crate::{SENDING_MODES, assert_matches, echo_service, subscriber};

/// Sends a message of each size, each followed by a small one, and expects them back in order.
fn round_trip(client: &mut Client, sizes: impl Iterator<Item = usize> + Clone) {
    let sizes = (0..).zip(sizes.flat_map(|len| [len, 10]));
    for (number, len) in sizes.clone() {
        client.send("data", [number], len);
    }
    for (number, len) in sizes {
        let intact = client.message().attachment() == numbered(number, len);
        assert!(intact, "message {number}, of {len} bytes");
    }
}

#[test]
fn the_defaults_carry_64_mib_in_order_with_small_messages() {
    let broker = Broker::start(BrokerConfig {
        subscriber_buffer: 1 << 30,
        ..BrokerConfig::default()
    })
    .unwrap();
    Mode::each(|mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        let largest = SENDING_MODES.contains(&mode).then_some(64 << 20);
        let sizes = [0, 1, 65_535, 65_536, 256 << 10, 1 << 20, 3 << 20];
        round_trip(&mut client, sizes.into_iter().chain(largest));
        let counters = client.counters();
        assert!(counters.overflows > 0 && counters.dropped == 0);
    });
}

#[test]
fn every_size_around_the_limits_of_small_buffers_gets_through() {
    let broker = broker();
    for settings in [
        "send_ring_size=1k&dispatch_ring_size=1k&transmit_buffer_size=1k&receive_buffer_size=1k",
        "send_ring_size=1025&dispatch_ring_size=1025&receive_buffer_size=1025&overflow_budget=1",
        "transmit_buffer_size=1k&receive_buffer_size=1k&overflow_budget=3k",
    ] {
        Mode::each_of(SENDING_MODES, |mode| {
            let mut client = subscriber(mode, &broker.url(), settings);
            round_trip(&mut client, (440..520).chain(950..1050));
        });
    }
}

#[test]
fn messages_survive_a_stream_that_is_split_anywhere() {
    let broker = broker();
    Mode::each(|mode| {
        let relay = Relay::to(broker.address());
        relay.split(7);
        let mut client = subscriber(mode, &relay.url(), "receive_buffer_size=1k");
        round_trip(&mut client, (0..2500).step_by(211));
    });
}

#[test]
fn a_payload_sent_by_reference_may_be_changed_once_the_call_returns() {
    let settings = "generate_sequence_number=on&keepalive_interval=1ms&keepalive_limit=100000";
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, settings);
    let len = |number| [70_000, 100, 200_000, 2 << 20][number as usize % 4];
    let send = || {
        for number in 0..40 {
            let mut payload = numbered(number, len(number));
            let message = Outgoing::bytes(&payload).xml(b"<before/>");
            client.publish("data", message.baggage("after")).unwrap();
            payload.fill(0xee);
            std::hint::black_box(payload);
        }
        client.flush().unwrap();
    };
    together(send, || {
        for number in 0..40 {
            let frame = peer.serve().unwrap();
            let (message, headers) = (view(&frame), view(&frame).headers().unwrap());
            assert!(message.attachment() == numbered(number, len(number)));
            assert_eq!(message.xml().unwrap(), b"<before/>");
            assert_eq!(headers.baggage.unwrap(), "after");
            assert_eq!(headers.sequence_number, Some(number as i64 + 1));
        }
    });
}

#[test]
fn a_large_request_gets_its_large_reply() {
    let broker = broker();
    let _service = echo_service(&broker.url());
    let payload = numbered(1, 3 << 20);
    Mode::each_of(SENDING_MODES, |mode| {
        let mut client = Client::connect(mode, &broker.url(), "");
        let request = Outgoing::bytes(&payload);
        assert!(
            client
                .request("echo", request, PATIENCE)
                .unwrap()
                .attachment()
                == payload
        );
        client.start_request("echo", request, PATIENCE).unwrap();
        assert!(client.outcome().1.unwrap().attachment() == payload);
    });
}

#[test]
fn a_message_over_the_frame_limit_is_refused() {
    let payload = vec![0; MAX_FRAME_LEN];
    Mode::each_of(SENDING_MODES, |mode| {
        let mock = Mock::listen();
        let (mut client, _peer) = mock.connect(mode, "");
        assert_matches!(
            client.publish("data", Outgoing::bytes(&payload)),
            Err(SendError::Invalid(EncodeError::FrameTooLarge(_)))
        );
    });
}

#[test]
fn with_no_overflow_budget_a_large_message_is_refused_or_dropped() {
    Mode::each(|mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "overflow_budget=0");
        assert_matches!(
            client.publish("data", Outgoing::bytes(&vec![0; 256 << 10])),
            Err(SendError::TooLarge { limit: 262_144, .. })
        );
        let send = || {
            peer.send([0], 250_000);
            peer.send([1, 2], 1 << 20);
            peer.send([3, 4], 8);
        };
        let receive = || {
            client.expect([0]);
            assert_matches!(client.event(), Event::Dropping(DropReason::TooLarge));
            assert!(client.message().message().discard_indication());
            client.expect([4]);
        };
        together(receive, send);
        let counters = client.counters();
        assert_eq!((counters.dropped, counters.overflows), (2, 0));
    });
}

#[test]
fn with_no_overflow_budget_a_message_too_large_for_the_dispatch_ring_is_dropped() {
    let settings = "overflow_budget=0&dispatch_ring_size=1k";
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Detached, settings);
    peer.send([0], 2000);
    peer.send([1], 8);
    assert_matches!(client.event(), Event::Dropping(DropReason::TooLarge));
    client.expect([1]);
}
