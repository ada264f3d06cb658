//! `pub` and `sub`

use std::fs::File;
use std::io::{BufRead, BufReader};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::json;

use crate::decode::recorded;
use crate::process::Process;
use crate::{Bus, numbered_lines};

#[test]
fn lines_pass_through_unchanged_and_in_order() {
    let bus = Bus::new();
    let sub = bus.ready("sub --topic a/* --topic b/> --count 50005");
    let odd = b"\n\xff\x00\x1b[2J\r\nno newline";
    bus.run("pub --topic a/1", numbered_lines(50_000))
        .succeeded();
    bus.run("pub --topic c --message unseen", "").succeeded();
    bus.run("pub --topic b/1/2", odd).succeeded();
    bus.run("pub --topic a/2 --text --message -é", "")
        .succeeded();
    bus.run("pub --topic a/3", "last\none too many\n")
        .succeeded();
    let lines = numbered_lines(50_000);
    let expected = [lines.as_bytes(), odd, "\n-é\nlast\n".as_bytes()].concat();
    assert!(sub.finish().succeeded().stdout == expected);
}

#[test]
fn a_line_is_printed_before_the_next_is_read() {
    let bus = Bus::new();
    let sub = bus.ready("sub --topic t");
    let publish = bus.start("pub --topic t").fed("one\ntw");
    assert_eq!(sub.stdout_line(), "one");
    let publish = publish.fed("o\n");
    assert_eq!(sub.stdout_line(), "two");
    publish.finish().succeeded();
}

#[test]
fn every_recorded_message_keeps_its_json_form_through_the_broker() {
    let mut records = recorded(false);
    records.retain(|record| {
        let to = &record["expect"]["destination"];
        record["from"] == "client" && to["topic"].as_str().is_some_and(|to| !to.starts_with('#'))
    });
    let sent: Vec<_> = records
        .iter()
        .map(|record| record["expect"].clone())
        .collect();
    assert!(sent.len() > 80);

    let bus = Bus::new();
    let sub = bus.ready(&format!("sub --topic > --json --count {}", sent.len()));
    let lines: String = sent
        .iter()
        .map(|message| format!("{message}\r\n\n"))
        .collect();
    bus.run("pub --json", lines).succeeded();
    assert!(sub.finish().succeeded().json() == sent);
}

#[test]
fn options_become_headers_and_properties() {
    let bus = Bus::new();
    let sub = bus.ready("sub --topic t --json --count 1");
    let words = "pub --topic t --file - --text --message-id i --message-type y --content-type c \
                 --sender-id s --priority 9 --ttl 1.5 --correlation-id r --reply-to back \
                 --property a=b=c --property n:i64=-5 --property x:y:string=";
    bus.run(words, "two\nlines\n").succeeded();
    let expected = json!({
        "destination": {"topic": "t"},
        "payload": {"string": "two\nlines\n"},
        "user_properties": [["a", {"string": "b=c"}], ["n", {"i64": -5}], ["x:y", {"string": ""}]],
        "app_message_id": "i",
        "app_message_type": "y",
        "http_content_type": "c",
        "sender_id": "s",
        "priority": 9,
        "ttl_ms": 1500,
        "correlation_id": "r",
        "reply_to": {"topic": "back"},
    });
    assert_eq!(sub.finish().succeeded().json(), [expected]);
}

#[test]
fn maps_streams_and_xml_are_printed_as_text() {
    let bus = Bus::new();
    let sub = bus.ready("sub --topic t --count 4");
    let lines = r#"{"payload": {"map": [["k", {"u8": 1}]]}}
        {"payload": {"stream": [{"null": null}]}, "destination": {"topic": "elsewhere"}}
        {"xml": "3c612f3e"}
        {"xml": "3c612f3e", "payload": {"string": "text"}}"#;
    bus.run("pub --json --topic t", lines).succeeded();
    let expected = "{\"map\":[[\"k\",{\"u8\":1}]]}\n{\"stream\":[{\"null\":null}]}\n<a/>\ntext\n";
    assert_eq!(sub.finish().succeeded().text(), expected);
}

#[test]
fn a_large_file_is_one_message() {
    let mut bytes = vec![0; 20_000_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &bytes).unwrap();

    let bus = Bus::new();
    let sub = bus.ready("sub --topic t --count 1");
    let mut publish = bus.command("pub --topic t");
    Process::spawn(publish.arg("--file").arg(file.path()))
        .finish()
        .succeeded();
    bytes.push(b'\n');
    assert!(sub.finish().succeeded().stdout == bytes);
}

#[test]
fn pub_stops_at_a_bad_line_and_names_it() {
    let bus = Bus::new();
    let lines = "{}\n{\"priority\": 256}\n{}\n";
    bus.run("pub --json --topic t", lines)
        .ended(1, "line 2: priority: invalid value");
    bus.run("pub --text --topic t", b"a\n\xff\nb\n")
        .ended(1, "line 2: not text");
    bus.run("pub --json", "{}")
        .ended(1, "line 1: destination: missing");
    assert_eq!(bus.0.counters().messages_in, 2);
}

#[test]
fn pub_fails_if_the_broker_rejects_a_message() {
    let outcome = Bus::new().run("pub --queue absent --message m", "");
    outcome.ended(1, "Queue Not Found").ended(1, "rejected: 1");
}

#[test]
fn after_an_outage_sub_carries_on_and_pub_owns_up() {
    let bus = Bus::new();
    let sub = bus.ready("sub --topic t --count 2");
    // The answer to a keepalive would confirm the first message.
    let words = format!("pub --topic t --url {}?keepalive_interval=0", bus.0.url());
    let publish = Process::start(&words).fed("before\n");
    assert_eq!(sub.stdout_line(), "before");

    let bus = bus.restart();
    assert!(sub.stderr_line().contains("connection lost"));
    while !sub.stderr_line().contains("were missed") {}
    bus.wait_until(|counters| counters.clients == 2);
    publish.fed("after\n").finish().ended(1, "unconfirmed: 1");
    assert_eq!(sub.finish().succeeded().text(), "after\n");
}

#[test]
fn sub_fails_when_its_session_gives_up() {
    let bus = Bus::new();
    let words = format!(
        "sub --topic t --url {}?reconnect_retry_count=0",
        bus.0.url()
    );
    let sub = Process::start(&words).ready();
    drop(bus);
    sub.finish().ended(1, "the session is down");
}

#[test]
fn silence_is_a_failure_only_if_the_count_was_not_reached() {
    let bus = Bus::new();
    bus.ready("sub --topic t --timeout 0.05")
        .finish()
        .succeeded();
    bus.ready("sub --topic t --count 0").finish().succeeded();
    let short = bus.ready("sub --topic t --timeout 50ms --count 3");
    short.finish().ended(1, "timed out after 0 of 3 messages");
}

#[test]
fn a_refused_subscription_is_not_ready() {
    let outcome = Bus::new().run("sub --topic t --topic #P2P/other/>", "");
    assert!(
        !outcome
            .ended(1, "403 Subscription ACL Denied")
            .stderr
            .contains("ready")
    );
}

#[test]
fn a_closed_pipe_ends_sub_quietly_and_a_full_disk_does_not() {
    let bus = Bus::new();
    let closed_pipe = || std::io::pipe().unwrap().1;
    let full_disk = File::create("/dev/full").unwrap();
    let subs = [
        bus.command("sub --topic t").stdout(closed_pipe()),
        bus.command("sub --topic t --count 2").stdout(closed_pipe()),
        bus.command("sub --topic t --count 1").stdout(full_disk),
    ]
    .map(|command| Process::spawn(command).ready());
    bus.run("pub --topic t --message m", "").succeeded();
    let [endless, counting, on_disk] = subs.map(Process::finish);
    endless.succeeded();
    assert_eq!((counting.status, &*counting.stderr), (Some(141), ""));
    on_disk.ended(1, "cannot write to standard output");
}

#[test]
fn sub_needs_no_further_message_to_see_that_its_reader_has_gone() {
    let bus = Bus::new();
    let (reader, writer) = std::io::pipe().unwrap();
    let sub = Process::spawn(bus.command("sub --topic t").stdout(writer)).ready();
    bus.run("pub --topic t --message m", "").succeeded();
    let first = BufReader::new(reader).lines().next().unwrap();
    assert_eq!(first.unwrap(), "m");
    sub.finish().succeeded();
}

#[test]
fn a_terminal_gets_control_characters_escaped() {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    let name = ptsname(&screen, []).unwrap();
    let terminal = File::create(name.to_str().unwrap()).unwrap();

    let bus = Bus::new();
    let mut subscribe = bus.command("sub --topic t --count 1");
    let sub = Process::spawn(subscribe.stdout(terminal)).ready();
    bus.run("pub --topic t", b"\x1b[2J\xff\r\n").succeeded();
    sub.finish().succeeded();
    let shown = BufReader::new(File::from(screen)).lines().next().unwrap();
    assert_eq!(shown.unwrap(), r"\u001b[2J\xff\r");
}
