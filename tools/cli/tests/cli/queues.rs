//! `pub --persistent`, `sub --queue` and `browse`

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use rustix::process::Signal;
use serde_json::json;
use spinwire_broker::{BrokerConfig, DEFAULT_VPN, QueueConfig};
use tempfile::TempDir;

use crate::process::{self, Process};
use crate::{Bus, numbered_lines, private_loopback};

/// The queue `q`, which takes the topics under `t/` and messages of up to 1,000 bytes.
fn config() -> BrokerConfig {
    let queue = QueueConfig {
        subscriptions: vec!["t/>".into()],
        max_message_size: 1000,
        ..QueueConfig::new("q")
    };
    BrokerConfig {
        queues: vec![queue],
        ..BrokerConfig::default()
    }
}

fn holding(lines: impl AsRef<[u8]>) -> Bus {
    let bus = Bus::with(config());
    bus.run("pub --queue q --persistent", lines).succeeded();
    bus
}

fn depth(bus: &Bus) -> usize {
    bus.0.queue_status(DEFAULT_VPN, "q").unwrap().depth
}

/// A place where brokers come and go, with their spool.
struct Site(TempDir, SocketAddr);

impl Site {
    fn new() -> Self {
        Self(TempDir::new().unwrap(), (private_loopback(), 0).into())
    }

    fn open(&mut self) -> Bus {
        let bus = Bus::with(BrokerConfig {
            listen: self.1,
            data_dir: Some(self.0.path().join("spool")),
            ..config()
        });
        self.1 = bus.0.address();
        bus
    }

    fn start(&self, words: &str, settings: &str) -> Process {
        let mut command = process::command(&format!("{words} --url {}?{settings}", self.1));
        Process::spawn(command.current_dir(&self.0))
    }
}

fn await_line(process: &Process, expected: &str) {
    while process.stdout_line() != expected {}
}

#[test]
fn lines_sent_to_a_queue_or_its_topics_wait_there_in_order() {
    let bus = holding(numbered_lines(50_000));
    let odd = b"\n\xff\x00\r\nno newline";
    bus.run("pub --topic t/1 --persistent", odd).succeeded();
    bus.run("pub --topic t/2 --persistent --text --message é", "")
        .succeeded();
    let outcome = bus.ready("sub --queue q --count 50004").finish();
    let expected = [numbered_lines(50_000).as_bytes(), odd, "\né\n".as_bytes()].concat();
    assert!(outcome.succeeded().stdout == expected);
    assert_eq!(depth(&bus), 0);
}

#[test]
fn a_count_leaves_the_rest_untouched() {
    let bus = holding(numbered_lines(30_000));
    let mut taken = String::new();
    for count in [0, 1, 2, 300, 20_000] {
        let sub = bus.ready(&format!("sub --queue q --count {count}"));
        taken += sub.finish().succeeded().text();
    }
    assert!(taken == numbered_lines(20_303));
    assert_eq!(bus.0.counters().deliveries, 20_303);
    assert_eq!(depth(&bus), 30_000 - 20_303);
}

#[test]
fn silence_fails_a_count_but_what_was_printed_is_gone() {
    let bus = holding("a\nb\n");
    let sub = bus.ready("sub --queue q --count 3 --timeout 1");
    assert_eq!(sub.finish().ended(1, "after 2 of 3").text(), "a\nb\n");
    assert_eq!(depth(&bus), 0);
}

#[test]
fn rejected_lines_are_named_and_the_others_are_stored() {
    let (bus, long) = (Bus::with(config()), "x".repeat(2000));
    let lines = format!("a\n{long}\nb\n{long}\n{long}\n{long}\nc\n");
    let outcome = bus.run("pub --queue q --persistent --outcomes", lines);
    outcome
        .ended(1, "line 2: rejected: ")
        .ended(1, "lines 4 to 6: rejected: ")
        .ended(1, "error: messages rejected: 4");
    let outcomes = outcome
        .text()
        .lines()
        .filter(|line| !line.starts_with("accepted"));
    assert_eq!(
        outcomes.collect::<Vec<_>>().join(", "),
        "acknowledged 1, rejected 2, acknowledged 3, rejected 4, rejected 5, rejected 6, \
         acknowledged 7"
    );
    assert_eq!(depth(&bus), 3);
    bus.run("pub --queue absent --persistent --message m", "")
        .ended(1, "the message: rejected: 400 Queue Not Found");
}

#[test]
fn outcomes_and_keepalives_do_not_wait_for_input() {
    let mut site = Site::new();
    let bus = site.open();
    let publish = site.start(
        "pub --queue q --persistent --outcomes",
        "keepalive_interval=20ms&keepalive_limit=1000",
    );
    let publish = publish.fed(format!("a\n{}\nhalf a li", "x".repeat(2000)));
    await_line(&publish, "acknowledged 1");
    while !publish.stderr_line().contains("line 2: rejected") {}
    let before = bus.0.counters().keepalives;
    bus.wait_until(|counters| counters.keepalives > before + 2);
}

#[test]
fn both_ends_wait_through_an_outage_that_outlasts_their_time_limits() {
    let mut site = Site::new();
    let bus = site.open();
    let sub = site.start("sub --queue q --count 200", "").ready();
    let settings = "send_timeout=1ms&close_timeout=1ms&guaranteed_ring_size=1KiB";
    let publish = site.start("pub --queue q --persistent", settings);
    bus.wait_until(|counters| counters.clients == 2);
    let (lines, first) = (numbered_lines(200), "line 0\n");
    let publish = publish.fed(first);
    assert_eq!(sub.stdout_line(), "line 0");
    bus.wait_until(|counters| counters.spooled_messages == 0);

    drop(bus);
    let publish = publish.fed(&lines[first.len()..]);
    while !publish.stderr_line().contains("still trying") {}
    let bus = site.open();
    publish.finish().ended(0, "reconnected");
    assert_eq!(
        sub.finish().ended(0, "reconnected").text(),
        &lines[first.len()..]
    );
    assert_eq!(depth(&bus), 0);
}

#[test]
fn an_interrupt_names_what_is_unconfirmed_and_the_journal_sends_it_next_time() {
    let mut site = Site::new();
    let bus = site.open();
    let (words, settings) = (
        "pub --queue q --persistent --outcomes",
        "journal=j&close_timeout=50ms",
    );
    let publish = site.start(words, settings).fed("a\n");
    await_line(&publish, "acknowledged 1");
    drop(bus);
    let publish = publish.fed("b\nc\n");
    await_line(&publish, "accepted 3");
    publish.signal(Signal::INT);
    let outcome = publish.finish_unprompted();
    outcome
        .ended(130, "lines 2 to 3: unconfirmed")
        .ended(130, "after line 3: interrupted");
    assert_eq!(outcome.text(), "unconfirmed 2\nunconfirmed 3\n");

    let bus = site.open();
    let next = site.start(words, "journal=j").finish();
    assert_eq!(
        next.ended(0, "sending 2").text(),
        "acknowledged 2 earlier\nacknowledged 3 earlier\n"
    );
    assert_eq!(
        site.start(words, "journal=j").finish().succeeded().text(),
        ""
    );
    assert_eq!(
        bus.ready("sub --queue q --count 3").finish().text(),
        "a\nb\nc\n"
    );
    assert_eq!(depth(&bus), 0);
}

#[test]
fn a_journal_is_left_alone_by_consumers_and_sent_only_once_its_queue_exists() {
    let mut site = Site::new();
    let bus = site.open();
    let words = "pub --queue new --persistent --outcomes";
    let publish = site.start(words, "journal=j").fed("refused\n");
    await_line(&publish, "rejected 1");
    drop(bus);
    let mut publish = publish.fed("kept\n");
    await_line(&publish, "accepted 2");
    publish.kill();

    let bus = site.open();
    let browse = site.start("browse --queue q --count 0", "journal=j");
    browse.finish().succeeded();
    let sub = site.start("sub --queue q", "journal=j").ready();
    let next = site.start(&format!("{words} --create"), "journal=j");
    let next = next.finish();
    assert_eq!(next.ended(0, "").text(), "acknowledged 2 earlier\n");
    assert_eq!(bus.0.queue_status(DEFAULT_VPN, "new").unwrap().depth, 1);
    drop(sub);
}

#[test]
fn pub_ends_when_its_session_gives_up_although_input_is_open() {
    let mut site = Site::new();
    let bus = site.open();
    let publish = site.start(
        "pub --queue q --persistent --outcomes",
        "reconnect_retry_count=0",
    );
    let publish = publish.fed("a\n");
    await_line(&publish, "acknowledged 1");
    drop(bus);
    publish
        .finish_unprompted()
        .ended(1, "stopped after line 1: the session is down");
}

#[test]
fn what_cannot_be_written_stays_on_the_queue() {
    // More than one write's worth, and less.
    for count in [20_000, 3] {
        let bus = holding(numbered_lines(count));
        let sub = |output: std::process::Stdio| {
            Process::spawn(bus.command("sub --queue q").stdout(output)).finish()
        };
        let (_, closed_pipe) = std::io::pipe().unwrap();
        sub(closed_pipe.into()).ended(141, "");
        sub(File::create("/dev/full").unwrap().into()).ended(1, "cannot write");
        let read_only = File::open("/dev/null").unwrap();
        sub(read_only.into()).ended(1, "cannot write");
        assert_eq!(depth(&bus), count as usize);
    }
}

#[test]
fn a_reader_that_stalls_and_leaves_costs_no_more_than_the_pipe_held() {
    let bus = holding(numbered_lines(100_000));
    let (reader, writer) = std::io::pipe().unwrap();
    let sub = Process::spawn(bus.command("sub --queue q").stdout(writer)).ready();
    let room = rustix::pipe::fcntl_getpipe_size(&reader).unwrap();
    let mut reader = BufReader::with_capacity(7, reader);
    assert_eq!(reader.fill_buf().unwrap(), b"line 0\n");
    drop(reader);
    sub.finish().ended(141, "");
    assert!(numbered_lines(100_000 - depth(&bus) as u32).len() <= room + 7);
}

#[test]
fn an_interrupted_sub_has_acknowledged_just_what_it_printed() {
    let bus = holding(numbered_lines(200_000));
    let sub = bus.ready("sub --queue q");
    assert_eq!(sub.stdout_line(), "line 0");
    sub.signal(Signal::TERM);
    let printed = 1 + sub
        .finish()
        .ended(143, "interrupted")
        .text()
        .lines()
        .count();
    assert_eq!(depth(&bus), 200_000 - printed);
}

#[test]
fn a_second_signal_ends_a_wind_up() {
    let mut site = Site::new();
    let bus = site.open();
    let publish = site.start("pub --queue q --persistent --outcomes", "close_timeout=10m");
    let publish = publish.fed("a\n");
    await_line(&publish, "acknowledged 1");
    drop(bus);
    let mut publish = publish.fed("b\n");
    await_line(&publish, "accepted 2");
    assert_eq!(publish.pester(Signal::INT), Some(Signal::INT.as_raw()));
}

#[test]
fn sub_outlasts_a_shutdown_of_its_queue_but_not_a_deletion() {
    let bus = Bus::with(config());
    let sub = bus.ready("sub --queue q");
    bus.0.set_queue_enabled(DEFAULT_VPN, "q", false).unwrap();
    assert!(sub.stderr_line().contains("Queue Shutdown"));
    bus.0.set_queue_enabled(DEFAULT_VPN, "q", true).unwrap();
    bus.run("pub --queue q --persistent --message m", "")
        .succeeded();
    assert_eq!(sub.stdout_line(), "m");
    bus.0.delete_queue(DEFAULT_VPN, "q").unwrap();
    sub.finish().ended(1, "Unknown Queue");
}

#[test]
fn a_standby_says_so_and_takes_over() {
    let bus = Bus::with(config());
    let first = bus.ready("sub --queue q --count 1");
    let second = bus.ready("sub --queue q --count 1");
    assert!(second.stderr_line().contains("standing by"));
    bus.run("pub --queue q --persistent", "a\nb\n").succeeded();
    assert_eq!(first.finish().succeeded().text(), "a\n");
    assert_eq!(second.finish().succeeded().text(), "b\n");
}

#[test]
fn a_missing_queue_is_created_only_on_request() {
    let bus = Bus::new();
    for words in ["sub --queue q", "browse --queue q", "reply --queue q"] {
        assert!(
            !bus.run(words, "")
                .ended(1, "Unknown Queue")
                .stderr
                .contains("ready")
        );
    }
    bus.ready("sub --queue q --create --count 0")
        .finish()
        .succeeded();
    for queue in ["q", "other"] {
        bus.run(&format!("pub --queue {queue} --create --persistent"), "m")
            .succeeded();
    }
    assert_eq!(bus.0.counters().spooled_messages, 2);
}

#[test]
fn a_selector_that_cannot_be_applied_takes_nothing() {
    let bus = holding("m");
    for command in ["sub", "browse"] {
        bus.run(&format!("{command} --queue q --selector (("), "")
            .ended(1, "elector");
    }
    assert_eq!(depth(&bus), 1);
}

#[test]
fn json_describes_each_delivery_and_can_be_published_again() {
    let bus = Bus::with(config());
    let lines = r#"{"payload": {"string": "a"}, "user_properties": [["k", {"u8": 1}]]}
        {"payload": {"bytes": "00ff"}, "delivery_mode": "non_persistent"}"#;
    bus.run("pub --json --topic t/1 --persistent", lines)
        .succeeded();
    let full_disk = File::create("/dev/full").unwrap();
    Process::spawn(bus.command("sub --queue q --count 1").stdout(full_disk)).finish();

    let take = || bus.ready("sub --queue q --json --count 2").finish();
    let (first, mut ids) = (take(), std::collections::BTreeSet::new());
    bus.run("pub --json", &first.succeeded().stdout).succeeded();
    for (outcome, is_repeat) in [(first, true), (take(), false)] {
        let mut messages = outcome.json();
        for message in &mut messages {
            let id = message
                .as_object_mut()
                .unwrap()
                .remove("replication_group_message_id");
            let id = id.unwrap().as_str().unwrap().to_owned();
            assert!(id.starts_with("rmid1:") && ids.insert(id));
        }
        let mut expected = json!([
            {
                "destination": {"topic": "t/1"}, "payload": {"string": "a"}, "priority": 4,
                "user_properties": [["k", {"u8": 1}]],
                "delivery_mode": "persistent", "delivery_count": 1,
            },
            {
                "destination": {"topic": "t/1"}, "payload": {"bytes": "00ff"}, "priority": 4,
                "delivery_mode": "non_persistent", "delivery_count": 1,
            },
        ]);
        if is_repeat {
            (expected[0]["redelivered"], expected[0]["delivery_count"]) = (json!(true), json!(2));
        }
        assert_eq!(json!(messages), expected);
    }
}

#[test]
fn messages_to_a_queue_are_confirmed_even_if_not_persistent() {
    let bus = Bus::with(config());
    bus.run("pub --queue q", format!("a\n{}\n", "x".repeat(2000)))
        .ended(1, "line 2: rejected: ");
    let sub = bus.ready("sub --queue q --count 1");
    assert_eq!(sub.finish().succeeded().text(), "a\n");
}

#[test]
fn a_line_may_ask_to_go_direct() {
    let lines = "{\"delivery_mode\": \"direct\"}\n\n{}\n";
    let outcome = Bus::new().run("pub --json --topic t --persistent --outcomes", lines);
    let mut outcomes = outcome.succeeded().text().lines();
    assert_eq!(
        outcomes.find(|line| !line.starts_with("accepted")),
        Some("acknowledged 3")
    );
}

#[test]
fn browse_ends_by_itself_and_leaves_every_message() {
    let bus = holding(numbered_lines(20_000));
    let browse = |options| bus.run(&format!("browse --queue q {options}"), "");
    assert!(browse("").succeeded().text() == numbered_lines(20_000));
    assert!(browse("--count 30000").succeeded().text() == numbered_lines(20_000));
    assert_eq!(browse("--count 2").succeeded().text(), numbered_lines(2));
    assert_eq!(depth(&bus), 20_000);
    let first = bus.ready("sub --queue q --json --count 1").finish().json();
    assert_eq!(first[0]["delivery_count"], 1);
    assert_eq!(
        holding("")
            .run("browse --queue q --timeout 10ms", "")
            .succeeded()
            .text(),
        ""
    );
}

#[test]
fn browse_leaves_a_long_queue_without_complaint() {
    let bus = holding(numbered_lines(20_000));
    // Deliveries race with the end of the command.
    for _ in 0..10 {
        let outcome = bus.run("browse --queue q --count 300", "");
        assert!(outcome.succeeded().text() == numbered_lines(300));
        let (_, closed_pipe) = std::io::pipe().unwrap();
        let mut browse = bus.command("browse --queue q");
        let outcome = Process::spawn(browse.stdout(closed_pipe)).finish();
        outcome.succeeded();
    }
}

#[test]
fn browse_does_not_take_a_stalled_broker_for_the_end() {
    let broker = Process::start("broker --in-memory --listen 127.0.0.1:0");
    let url = broker.stdout_line().replace("listening on", "--url");
    let lines = numbered_lines(100_000);
    process::run(
        &format!("pub --queue q --create --persistent {url}"),
        &lines,
    )
    .succeeded();
    let browse = Process::start(&format!(
        "browse --queue q --timeout 1 {url}?keepalive_interval=500ms"
    ));
    assert_eq!(browse.stdout_line(), "line 0");
    broker.signal(Signal::STOP);
    assert!(browse.stderr_line().contains("connection lost"));
    broker.signal(Signal::CONT);
    assert!(browse.finish().ended(0, "").text() == &lines["line 0\n".len()..]);
}

#[test]
fn requests_wait_on_a_queue_for_their_service() {
    let bus = Bus::with(config());
    let request = bus
        .start("request --queue q --timeout 60")
        .fed(numbered_lines(500));
    bus.wait_until(|counters| counters.spooled_messages > 0);
    bus.ready("reply --queue q --count 500")
        .finish()
        .succeeded();
    assert_eq!(request.finish().succeeded().text(), numbered_lines(500));
    assert_eq!(depth(&bus), 0);
    bus.run("request --queue absent --message m", "")
        .ended(1, "rejected");
}
