//! The running broker, driven over real sockets with raw frames.

mod support;

use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use spinwire_broker::{
    Broker, BrokerConfig, DEFAULT_VPN, Error, QueueConfig, SocketOptions, User, WaitStrategy,
};
use spinwire_codec::{Frame, Keepalive, Login, MessageView};
use support::{Client, PATIENCE, encode, message, named, start, subscribe};

fn start_with(change: impl FnOnce(&mut BrokerConfig)) -> Result<Broker, Error> {
    let mut config = BrokerConfig::default();
    change(&mut config);
    Broker::start(config)
}

/// The name and bytes of each frame that the vendor's client sent.
fn recorded(file: &str) -> Vec<(String, Vec<u8>)> {
    let path = format!("{}/../../tests/data/{file}", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(path).unwrap();
    let records = serde_json::Deserializer::from_str(&text).into_iter::<serde_json::Value>();
    let sent = records
        .map(Result::unwrap)
        .filter(|it| it["from"] == "client");
    sent.map(|record| {
        let field = |key: &str| record[key].as_str().unwrap().to_owned();
        (field("name"), hex::decode(field("hex")).unwrap())
    })
    .collect()
}

#[test]
fn answers_every_recorded_session_frame() {
    let broker = start();
    let mut session = Client::log_in(&broker, &[]);
    let frames = recorded("session.jsonl");
    assert!(frames.len() > 20);
    for (name, frame) in frames {
        let expected = match name.as_str() {
            "keepalive" => "keepalive",
            "subscribe_inbox" => "403 Subscription ACL Denied",
            name if name.starts_with("login_tls") => "400 Not Supported",
            name if name.starts_with("queue_") => "503 Unknown Queue",
            name if name.starts_with("client_") => "403 Subscription Manager Denied",
            name if name.ends_with("_unconfirmed") => {
                session.send(&frame);
                continue;
            }
            _ => "200 OK",
        };
        let answer = if name.starts_with("login") {
            // Several recordings share a client name, so each gets a broker of its own.
            let broker = start();
            Client::connect(&broker).ask(&frame)
        } else {
            session.ask(&frame)
        };
        assert!(answer.starts_with(expected), "{name}: {answer}");
    }
}

#[test]
fn forwards_every_recorded_message_unchanged() {
    let broker = start();
    let frames = recorded("messages.jsonl");
    assert!(frames.len() > 50);
    for (name, frame) in frames {
        let message = MessageView::parse(Frame::parse(&frame).unwrap()).unwrap();
        let topic = message.topic().to_str().unwrap();
        let private = topic.starts_with("#P2P/");
        let temporary_topic = topic.starts_with("#P2P/TTMP/");
        let mut client = Client::log_in(&broker, &[if temporary_topic { topic } else { ">" }]);
        client.send(&frame);
        if topic.starts_with("#P2P/Q") {
            assert!(client.receive().starts_with("rejected 400 Queue Not Found"));
        } else if private && !temporary_topic {
            assert_eq!(client.ask(&encode(&Keepalive)), "keepalive", "{name}");
        } else {
            assert_eq!(client.frame(), Some(frame), "{name}");
        }
    }
}

#[test]
fn serves_few_and_many_connections_with_every_wait_strategy() {
    for strategy in WaitStrategy::ALL {
        let broker = start_with(|config| config.wait_strategy = strategy).unwrap();
        let mut clients = Vec::new();
        // The reactor reads a few sockets directly and waits for the readiness of many.
        for count in [2, 8, 2] {
            clients.resize_with(count, || Client::log_in(&broker, &["t"]));
            clients[1].send(&message("t", "hello"));
            for client in &mut clients {
                assert_eq!(client.receive(), "t: hello", "{strategy:?}");
            }
        }
    }
}

#[test]
fn a_subscriber_that_reads_nothing_of_a_million_messages_until_the_end_loses_none() {
    const COUNT: u64 = 1_000_000;
    let broker = start();
    let _others: Vec<_> = (0..3).map(|_| Client::log_in(&broker, &[])).collect();
    let mut subscriber = Client::log_in(&broker, &["lines"]);
    let line = |number: u64| message("lines", number.to_string());
    Client::log_in(&broker, &[]).send(&(0..COUNT).flat_map(line).collect::<Vec<_>>());
    let counters = broker.wait_until(PATIENCE, |it| it.messages_in == COUNT);
    assert_eq!(counters.unwrap().messages_discarded, 0);
    assert!((0..COUNT).all(|number| subscriber.frame() == Some(line(number))));
}

#[test]
fn a_stalled_subscriber_loses_the_oldest_messages_and_holds_up_nobody() {
    const COUNT: u64 = 40_000;
    let broker = start_with(|config| config.subscriber_buffer = 256 << 10).unwrap();
    let mut stalled = Client::log_in(&broker, &["t"]);
    let mut publisher = Client::log_in(&broker, &[]);
    for number in 0..COUNT {
        publisher.send(&message("t", format!("{number:0500}")));
    }
    assert_eq!(publisher.ask(&encode(&Keepalive)), "keepalive");

    let (mut next, mut lost) = (0, 0);
    while next < COUNT {
        let line = stalled.receive();
        let number: u64 = line.rsplit(' ').next().unwrap().parse().unwrap();
        assert_eq!(line.starts_with("[gap]"), number > next, "after {next}");
        lost += number - next;
        next = number + 1;
    }
    assert!(lost > 0);
    assert_eq!(broker.counters().messages_discarded, lost);
}

#[test]
fn the_largest_message_passes_a_small_buffer_and_its_memory_returns() {
    let broker = start_with(|config| config.subscriber_buffer = 1024).unwrap();
    let mut client = Client::log_in(&broker, &["t"]);
    let largest = message("t", vec![7; 64 << 20]);
    client.send(&[&largest[..], &message("t", "after")].concat());
    let held = broker.wait_until(PATIENCE, |it| it.buffer_bytes > 64 << 20);
    assert!(client.frame() == Some(largest));
    assert_eq!(client.receive(), "t: after");
    let released = broker.wait_until(PATIENCE, |it| it.buffer_bytes < 1 << 20);
    held.and(released).unwrap();
}

#[test]
fn a_half_close_is_answered_with_the_rejections_and_then_the_end() {
    let broker = start();
    let mut client = Client::log_in(&broker, &[]);
    client.send(&message("t", [0; 100]).repeat(20_000));
    client.send(&message("#P2P/QUE/orders", "last"));
    client.0.get_ref().shutdown(Shutdown::Write).unwrap();
    assert!(client.receive().starts_with("rejected 400 Queue Not Found"));
    assert_eq!(client.receive(), "closed");
    let counters = broker.counters();
    assert_eq!((counters.messages_in, counters.connections), (20_000, 0));
}

#[test]
fn a_client_that_reads_its_responses_late_gets_them_all() {
    const COUNT: usize = 200_000;
    let broker = start_with(|config| {
        config.socket = SocketOptions {
            send_buffer_size: Some(64 << 10),
            ..SocketOptions::default()
        };
    })
    .unwrap();
    let mut others: Vec<_> = (0..3).map(|_| Client::log_in(&broker, &[])).collect();
    let mut client = Client::log_in(&broker, &[]);
    let mut writer = Client(std::io::BufReader::new(
        client.0.get_ref().try_clone().unwrap(),
    ));
    let sending = thread::spawn(move || writer.send(&message("#P2P/QUE/q", "").repeat(COUNT)));

    broker
        .wait_until(PATIENCE, |it| it.buffer_bytes > 1 << 20)
        .unwrap();
    assert_eq!(others[0].ask(&encode(&Keepalive)), "keepalive");
    assert!(broker.counters().messages_rejected < COUNT as u64);
    assert!((0..COUNT).all(|_| client.receive().starts_with("rejected")));
    sending.join().unwrap();
}

#[test]
fn a_bad_frame_is_explained_even_with_more_behind_it_and_harms_no_other() {
    let broker = start();
    let mut bystander = Client::log_in(&broker, &["t"]);
    let mut offender = Client::log_in(&broker, &[]);
    let bytes = [message("t", "before"), vec![b'G'; 8 << 20]].concat();
    assert_eq!(
        offender.ask(&bytes),
        "400 Protocol Error: not an SMF version 3 frame: the first byte is 0x47"
    );
    assert_eq!(offender.receive(), "closed");
    assert_eq!(bystander.receive(), "t: before");
    assert_eq!(bystander.ask(&message("t", "after")), "t: after");
}

#[test]
fn a_closed_connection_frees_its_place_at_once() {
    let broker = start_with(|config| config.max_connections = 10).unwrap();
    let _residents: Vec<_> = (0..9).map(|_| Client::log_in(&broker, &[])).collect();
    for _ in 0..1000 {
        Client::log_in(&broker, &[]).send(&message("t", "goodbye"));
    }
    let _tenth = Client::log_in(&broker, &[]);
    let mut eleventh = Client::connect(&broker);
    assert_eq!(
        eleventh.ask(&encode(&named("late"))),
        "503 Too Many Clients"
    );
    assert_eq!(eleventh.receive(), "closed");
}

#[test]
fn a_connection_that_never_logs_in_is_closed() {
    let broker = start_with(|config| config.login_timeout = Duration::from_millis(1)).unwrap();
    let mut client = Client::connect(&broker);
    assert_eq!(client.receive(), "503 Timed Out: no login arrived");
    assert_eq!(client.receive(), "closed");
}

#[test]
fn dropping_it_closes_everything_and_it_restarts_on_the_same_port() {
    let mut broker = start();
    let address = broker.address();
    for _ in 0..20 {
        let mut client = Client::log_in(&broker, &[]);
        assert_eq!(client.ask(&subscribe("t")), "200 OK");
        assert!(broker.is_running());
        drop(broker);
        assert_eq!(client.receive(), "closed");
        assert!(TcpStream::connect(address).is_err());
        broker = start_with(|config| config.listen = address).unwrap();
    }
    assert_eq!(broker.url(), format!("tcp://{address}"));
}

#[test]
fn a_bad_configuration_is_refused_with_the_reason() {
    let taken = start();
    let long_password = "s".repeat(Login::MAX_PASSWORD_LEN + 1);
    let user = User::new("ann", &long_password);
    assert!(!format!("{user:?}").contains(&long_password));
    let cases = [
        (
            start_with(|config| config.listen = "0.0.0.0:0".parse().unwrap()),
            "with no users configured",
        ),
        (
            start_with(|config| config.listen = taken.address()),
            "cannot listen on 127.0.0.1:",
        ),
        (
            start_with(|config| config.core = Some(1 << 20)),
            "cannot pin",
        ),
        (
            start_with(|config| config.max_connections = 0),
            "connection limit",
        ),
        (
            start_with(|config| config.users = vec![user]),
            "the password of user \"ann\" must be 0 to 128 bytes long",
        ),
    ];
    for (outcome, reason) in cases {
        let error = outcome.unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn a_wait_that_is_in_vain_shows_the_counters() {
    let error = start().wait_until(Duration::ZERO, |it| it.clients == 1);
    assert!(error.unwrap_err().to_string().contains("clients: 0"));
}

#[test]
fn its_owner_manages_queues_that_outlast_it() {
    let folder = tempfile::tempdir().unwrap();
    let config = BrokerConfig {
        data_dir: Some(folder.path().into()),
        segment_size: 64 << 10,
        ..BrokerConfig::default()
    };
    let broker = Broker::start(config.clone()).unwrap();
    for name in ["q", "gone"] {
        broker.create_queue(&QueueConfig::new(name)).unwrap();
    }
    broker.delete_queue(DEFAULT_VPN, "gone").unwrap();
    let unknown = broker.delete_queue(DEFAULT_VPN, "gone").unwrap_err();
    assert_eq!(unknown.to_string(), r#"queue "gone": Unknown Queue"#);
    let mut client = Client::log_in(&broker, &[]);
    client.send(&message("#P2P/QUE/q", [0; 10_000]).repeat(100));
    assert_eq!(client.ask(&encode(&Keepalive)), "keepalive");
    broker.set_queue_enabled(DEFAULT_VPN, "q", false).unwrap();
    drop(broker);

    let broker = Broker::start(config).unwrap();
    let status = broker.queue_status(DEFAULT_VPN, "q").unwrap();
    assert_eq!((status.depth, status.enabled), (100, false));
    assert_eq!(broker.queue_status(DEFAULT_VPN, "gone"), None);
}
