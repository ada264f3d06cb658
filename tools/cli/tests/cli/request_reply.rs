//! `request` and `reply`

use spinwire::Session;

use crate::process::PATIENCE;
use crate::{Bus, numbered_lines};

#[test]
fn every_line_is_echoed_in_order() {
    let bus = Bus::new();
    let reply = bus.ready("reply --topic svc/* --count 20002");
    let lines = numbered_lines(20_000) + &"x".repeat(3 << 20) + "\nlast\n";
    assert!(
        bus.run("request --topic svc/echo", &lines)
            .succeeded()
            .text()
            == lines
    );
    reply.finish().succeeded();
}

#[test]
fn a_reply_is_printed_before_the_next_line_is_read() {
    let bus = Bus::new();
    let _reply = bus.ready("reply --topic svc");
    let request = bus.start("request --topic svc").fed("one\n");
    assert_eq!(request.stdout_line(), "one");
    assert_eq!(request.fed("two").finish().succeeded().text(), "two\n");
}

#[test]
fn a_fixed_reply_answers_only_requests() {
    let bus = Bus::new();
    let reply = bus.ready("reply --topic svc --message pong --text --sender-id me --count 1");
    bus.run("pub --topic svc --message no-request", "")
        .succeeded();
    let outcome = bus.run("request --topic svc --message ping --json", "");
    let answer = &outcome.succeeded().json()[0];
    assert_eq!(answer["payload"]["string"], "pong");
    assert_eq!(answer["sender_id"], "me");
    assert_eq!(answer["is_reply"], true);
    reply.finish().ended(0, "no readable reply-to");
}

#[test]
fn replies_that_come_out_of_order_are_printed_in_order() {
    let bus = Bus::new();
    let (mut session, mut receiver) = Session::connect(bus.0.url()).unwrap();
    session.subscribe("svc").unwrap();
    let request = bus
        .start("request --topic svc --timeout 10m")
        .fed("a\nb\nc\n");
    // The first request goes alone, and its quick reply lets the next two go together.
    for batch_len in [1, 2] {
        let mut batch = Vec::new();
        while batch.len() < batch_len {
            assert!(receiver.wait(PATIENCE));
            receiver.poll(|request, _| batch.push(request.to_owned_message()));
        }
        for request in batch.iter().rev().map(|request| request.message()) {
            session.reply(&request, request.attachment()).unwrap();
        }
    }
    assert_eq!(request.finish().succeeded().text(), "a\nb\nc\n");
}

#[test]
fn no_reply_is_a_failure_that_names_the_line() {
    let bus = Bus::new();
    let outcome = bus.run("request --topic nobody --timeout 0.05", "a\nb\n");
    assert_eq!(outcome.ended(1, "line 1: no reply came in time").text(), "");
    bus.run("request --topic #P2P/QUE/absent --message m", "")
        .ended(1, "Queue Not Found");
    let reply = bus.ready("reply --topic svc --count 1 --timeout 0.05");
    reply.finish().ended(1, "timed out after 0 of 1");
}
