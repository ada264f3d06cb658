//! Help, and mistakes in usage.

use std::net::TcpListener;

use crate::process::run;

#[test]
fn help_goes_to_standard_output_with_examples() {
    for command in [
        "", "perf", "pub", "sub", "browse", "request", "reply", "broker", "decode",
    ] {
        let outcome = run(&format!("{command} --help"), "");
        assert!(
            outcome.succeeded().text().contains("Examples:"),
            "{command}"
        );
    }
    assert!(
        run("--version", "")
            .succeeded()
            .text()
            .starts_with("spinwire ")
    );
}

#[test]
fn a_mistake_gives_status_64_and_its_reason_before_any_connection() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("tcp://{}", listener.local_addr().unwrap());
    let long_topic = format!("pub --url URL --topic {}", "x".repeat(251));
    #[rustfmt::skip]
    let mistakes = [
        ("", "Usage:"),
        ("publish", "unrecognized subcommand"),
        ("decode --hexx", "--hex"),
        ("pub --url URL --message a", "--topic"),
        ("pub --url URL --topic a --queue b", "cannot be used with"),
        ("pub --url URL --topic a --message b --file c", "cannot be used with"),
        ("pub --url URL --json --message b", "cannot be used with"),
        ("pub --url URL --json --priority 1", "cannot be used with"),
        ("pub --url URL --topic=", "is empty"),
        (&long_topic, "over the limit of 250"),
        ("pub --url URL --topic a --property n:u8=256", "too large"),
        ("pub --url URL --topic a --property n:int=1", "not a type"),
        ("pub --url URL --topic a --property n:f32=1e300", "too large"),
        ("pub URL?password=hunter2 --topic a", "'tcp:...'"),
        ("localhost?password=hunter2 pub", "'localhost?password=...'"),
        ("broker --listen 127.0.0.1:0 --user ann:a bob:hunter2", "'bob:...'"),
        ("pub --url http://127.0.0.1:1 --topic a", "bad URL"),
        ("pub --url tcp://127.0.0.1:99999 --topic a", "bad URL"),
        ("sub --url URL?password=hunter2&vpn=x --topic a", "vpn_name"),
        ("sub --url URL?reactor_core=99999 --topic a", "cannot pin"),
        ("sub --url URL", "--topic"),
        ("sub --url URL --topic a//b", "empty level"),
        ("sub --url URL --topic a --count many", "--count"),
        ("sub --url URL --topic a --timeout=-1", "negative"),
        ("sub --url URL --topic a --queue q", "cannot be used with"),
        ("sub --url URL --topic a --selector x", "cannot be used with"),
        ("sub --url URL --topic a --create", "cannot be used with"),
        ("sub --url URL --queue=", "is empty"),
        ("pub --url URL --topic a --create", "cannot be used with"),
        ("pub --url URL --json --create", "--queue"),
        ("pub --url URL --persistent", "--topic"),
        ("pub --url URL --topic t --outcomes", "--persistent"),
        ("pub --url URL --queue q --outcomes --message m", "cannot be used with"),
        ("browse --url URL", "--queue"),
        ("request --url URL --topic a --queue q", "cannot be used with"),
        ("perf --in-memory", "--persistent"),
        ("perf --persistent --in-memory --url URL", "cannot be used with"),
        ("request --url URL --topic a --timeout 0", "more than zero"),
        ("reply --url URL --topic a --text", "--message"),
        ("broker --listen 127.0.0.1", "--listen"),
        ("broker --listen 0.0.0.0:0", "no users"),
        ("broker --listen 127.0.0.1:0 --user hunter2", "NAME:PASSWORD"),
        ("broker --listen 127.0.0.1:0 --users-file /dev/null", "lists no users"),
        ("broker --listen 127.0.0.1:0 --max-connections 0", "more than zero"),
        ("perf --rate 0", "--rate"),
        ("perf --size 65MiB", "at most 64 MiB"),
        ("perf --wait nap", "busy-spin"),
        ("perf --cores 0,0", "twice"),
        ("perf --cores 99999", "cannot pin"),
    ];
    for (words, reason) in mistakes {
        let outcome = run(&words.replace("URL", &url), "");
        assert_eq!(outcome.ended(64, reason).text(), "", "{words}");
        assert!(!outcome.stderr.contains("hunter2"), "{words}");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}
