//! What sessions leave behind: descriptors, threads, places at the broker and log lines.

use std::sync::Mutex;

use log::{LevelFilter, Log, Metadata, Record};
use spinwire::{Cause, Event, State};
use spinwire_broker::{Broker, BrokerConfig};
use spinwire_tests::{Client, Mock, Mode, alone, broker, descriptors_and_threads, eventually};

use crate::{assert_matches, causes, refusal, subscriber};

const SMALL: &str = "send_ring_size=4k&dispatch_ring_size=4k&transmit_buffer_size=4k\
    &receive_buffer_size=4k&max_requests=1";

#[test]
fn descriptors_and_threads_stay_flat_over_200_connects() {
    alone(|| {
        let broker = broker();
        let at_rest = descriptors_and_threads();
        Mode::each(|mode| {
            let mut client = subscriber(mode, &broker.url(), "");
            let connected = descriptors_and_threads();
            for _ in 0..200 {
                client.disconnect().unwrap();
                client.reconnect().unwrap();
            }
            eventually(|| descriptors_and_threads() == connected);
            client.start_subscribe("more").unwrap();
            assert_matches!(client.event(), Event::Subscribed { .. });
            client.send("data", [1], 8);
            client.expect([1]);
            drop(client);
            eventually(|| descriptors_and_threads() == at_rest);
        });
    });
}

#[test]
fn a_thousand_sessions_pass_through_a_broker_that_has_room_for_ten() {
    let broker = Broker::start(BrokerConfig {
        max_connections: 10,
        ..BrokerConfig::default()
    })
    .unwrap();
    let connect = |mode| Client::try_connect(mode, &broker.url(), SMALL);
    for mode in Mode::ALL.repeat(200) {
        connect(mode).unwrap();
    }
    eventually(|| broker.counters().clients == 0);
    let _ten = [Mode::Inline; 10].map(|mode| connect(mode).unwrap());
    let too_many = Cause::Refused(refusal(503, "Too Many Clients"));
    assert_eq!(causes(connect(Mode::Detached)), [too_many]);
}

#[test]
fn the_log_has_no_line_for_a_message_few_for_an_outage_and_no_password() {
    struct Lines(Mutex<Vec<String>>);

    impl Log for Lines {
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }

        fn log(&self, record: &Record<'_>) {
            self.0.lock().unwrap().push(record.args().to_string());
        }

        fn flush(&self) {}
    }

    static LINES: Lines = Lines(Mutex::new(Vec::new()));
    alone(|| {
        log::set_logger(&LINES).unwrap();
        log::set_max_level(LevelFilter::Debug);
        let mock = Mock::listen();
        let settings = "password=hunter2&reconnect_retry_count=50&reconnect_max_delay=1ms";
        let (mut client, mut peer) = mock.connect(Mode::Detached, settings);
        client.send("data", 0..1000, 8);
        peer.send(0..1000, 8);
        client.expect(0..1000);
        assert_matches!(&LINES.0.lock().unwrap()[..], [line] if line.contains("connected to"));

        drop(peer);
        (0..50).for_each(|_| drop(mock.accept().frame()));
        client.stall_until(|client| client.state() == State::Down);
        let lines = LINES.0.lock().unwrap().clone();
        assert!(
            lines.len() < 10 && !lines.concat().contains("hunter2"),
            "{lines:?}"
        );
        assert!(lines.last().unwrap().contains("the session is down"));
    });
}
