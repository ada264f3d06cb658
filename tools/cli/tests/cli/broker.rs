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
