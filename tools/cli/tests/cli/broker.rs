//! `broker`

use rustix::process::Signal;

use crate::process::{Process, command, run};

const BROKER: &str = "broker --listen 127.0.0.1:0 --in-memory";

fn url_of(broker: &Process) -> String {
    let line = broker.stdout_line();
    line.strip_prefix("listening on ").unwrap().to_owned()
}

#[test]
fn it_serves_at_the_url_that_it_prints_and_stops_on_a_signal() {
    for signal in [Signal::INT, Signal::TERM] {
        let broker = Process::start(BROKER);
        let url = url_of(&broker);
        let sub = Process::start(&format!("sub --url {url} --topic t --count 1")).ready();
        let publish = format!("pub --url {url} --topic t --message hello");
        run(&publish, "").succeeded();
        assert_eq!(sub.finish().succeeded().text(), "hello\n");
        let taken = format!(
            "broker --in-memory --listen {}",
            url.strip_prefix("tcp://").unwrap()
        );
        run(&taken, "").ended(1, "cannot listen");

        broker.signal(signal);
        assert_eq!(broker.finish().succeeded().text(), "");
        run(&publish, "").ended(1, "cannot connect");
    }
}

#[test]
fn users_come_from_arguments_a_file_and_the_environment() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "# The desk\r\n\r\ndesk/bob:b:@/\r\n").unwrap();
    let broker = Process::spawn(
        command(BROKER)
            .args(["--user", "ann:a", "--users-file"])
            .arg(file.path())
            .env("SPINWIRE_USERS", "cy:c\ndi:d"),
    );
    let url = url_of(&broker);
    let log_in = |settings: &str, password: &str| {
        let mut publish = command("pub --topic t --message m");
        publish.env("SPINWIRE_URL", format!("{url}?{settings}"));
        Process::spawn(publish.env("SPINWIRE_PASSWORD", password)).finish()
    };
    log_in("username=ann", "a").succeeded();
    log_in("username=bob&vpn_name=desk", "b:@/").succeeded();
    log_in("username=di", "d").succeeded();
    log_in("username=ann", "c").ended(1, "401 Unauthorized");
    log_in("username=bob", "b:@/").ended(1, "401 Unauthorized");
    log_in("username=ann&vpn_name=other", "a").ended(1, "403 Message VPN Not Allowed");
}

#[test]
fn a_client_over_the_limit_is_refused() {
    let broker = Process::start(&format!("{BROKER} --max-connections 1"));
    let subscribe = format!("sub --topic t --url {}", url_of(&broker));
    let _first = Process::start(&subscribe).ready();
    run(&subscribe, "").ended(1, "503 Too Many Clients");
}

#[test]
fn a_slow_subscriber_is_told_of_discards_and_fails() {
    let broker = Process::start(&format!("{BROKER} --subscriber-buffer 64KiB"));
    let url = url_of(&broker);
    let sub = Process::start(&format!("sub --url {url} --topic t --timeout 2")).ready();
    let json = Process::start(&format!("sub --url {url} --topic t --timeout 2 --json")).ready();
    json.signal(Signal::STOP);
    sub.signal(Signal::STOP);
    let lines = ("x".repeat(9_999) + "\n").repeat(5_000);
    run(&format!("pub --url {url} --topic t"), lines).succeeded();
    sub.signal(Signal::CONT);
    assert!(sub.stderr_line().contains("messages were discarded"));
    sub.finish().ended(1, "error: messages were discarded");
    json.signal(Signal::CONT);
    let outcome = json.finish();
    let output = outcome.ended(0, "messages were discarded");
    assert!(output.text().contains(r#""discard_indication":true"#));
}

#[test]
fn it_stores_in_the_users_data_folder_and_locks_it() {
    let home = tempfile::tempdir().unwrap();
    let queues = home.path().join("queues.json");
    std::fs::write(&queues, r#"{"queueName": "q", "subscriptions": ["t"]}"#).unwrap();
    let on_disk = || {
        let mut broker = command("broker --listen 127.0.0.1:0");
        broker.env("HOME", home.path());
        broker
    };
    let broker = Process::spawn(on_disk().arg("--queues").arg(&queues));
    let line = broker.stderr_line();
    let folder = line.strip_prefix("storing messages in ").unwrap();
    assert!(
        std::path::Path::new(folder).starts_with(home.path()),
        "{folder}"
    );
    let publish = format!("pub --url {} --topic t --persistent", url_of(&broker));
    run(&publish, "a\nb\n").succeeded();
    Process::spawn(&mut on_disk())
        .finish()
        .ended(1, "is in use");
    broker.signal(Signal::KILL);
    drop(broker);

    let broker = Process::spawn(command("broker --listen 127.0.0.1:0 --data-dir").arg(folder));
    let consume = format!("sub --url {} --queue q --count 2", url_of(&broker));
    let consumer = Process::start(&consume).ready();
    assert_eq!(consumer.finish().succeeded().text(), "a\nb\n");
}

#[test]
fn the_queues_file_takes_the_defaults_of_what_the_broker_lacks() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let json = r#"[
        {"queueName": "small", "accessType": "non-exclusive", "maxMsgSize": 2, "maxTtl": 5,
         "respectTtlEnabled": false, "eventBindCountThreshold": {"setPercent": 80}},
        {"queueName": "closed", "permission": "no-access", "owner": ""}
    ]"#;
    std::fs::write(&file, format!("\u{feff}{json}")).unwrap();
    let broker = Process::spawn(command(BROKER).arg("--queues").arg(file.path()));
    let url = url_of(&broker);
    let publish = format!("pub --url {url} --queue small --persistent");
    run(&publish, "ok").succeeded();
    run(&publish, "long").ended(1, "Document Is Too Large");
    run(&format!("sub --url {url} --queue closed"), "").ended(1, "403 Permission Not Allowed");
}

#[test]
fn a_mistake_in_the_queues_file_is_named() {
    for (json, cause) in [
        (
            r#"{"queueName": "q", "respectTtlEnabled": true}"#,
            "supports only false",
        ),
        (
            r#"{"queueName": "q", "partitionCount": 4}"#,
            "partitionCount is 4",
        ),
        (
            r#"{"queueName": "q", "maxMsgsize": 4}"#,
            r#""maxMsgsize" is not a queue property"#,
        ),
        (
            r#"[{"queueName": "q", "accessType": "shared"}]"#,
            "[0].accessType",
        ),
        (
            r#"{"accessType": "exclusive"}"#,
            "missing field `queueName`",
        ),
        (r#"{"queueName": "q", "subscriptions": ["a//b"]}"#, "a//b"),
        (
            r#"{"queueName": "q"} {"queueName": "r"}"#,
            "trailing characters",
        ),
    ] {
        run(&format!("{BROKER} --queues /dev/stdin"), json).ended(64, cause);
    }
    run(&format!("{BROKER} --data-dir spool"), "").ended(64, "cannot be used with");
}
