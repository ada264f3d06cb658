//! Reclaiming the log, and a full or failing disk.

use spinwire_codec::assured::{AckRange, Bind, Message, OpenPublisher, Outcome};

use crate::rig::{NOTHING, OK, Q, Rig, SEGMENT, queue, to};

const OLD: &str = "#P2P/QUE/old";

fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("{n:0200}")).collect()
}

fn as_strs(payloads: &[String]) -> Vec<&str> {
    payloads.iter().map(String::as_str).collect()
}

#[test]
fn a_few_old_messages_do_not_keep_the_log_long() {
    let mut rig = Rig::with([
        queue("q", &[]),
        queue("old", &["both"]),
        queue("r", &["both"]),
    ]);
    rig.fill("both", &["first"]);
    let mut session = rig.session(None).unwrap();
    rig.unbind(session.flow);
    rig.publish(&mut session.publisher, OLD, &["staged"]);
    let (mut publisher, mut refused) = (rig.publisher(), rig.publisher());
    rig.publish(&mut refused, "#P2P/QUE/none", &["a", "b"]);
    let batch = numbered(20);
    for _ in 0..100 {
        rig.publish(&mut publisher, Q, &as_strs(&batch));
        assert_eq!(rig.drain("q"), batch);
        assert!(rig.disk.used() < 8 * SEGMENT as u64, "{}", rig.disk.used());
    }
    assert_eq!(rig.commit(&session, 2, (1, &[])), OK);
    rig.crash();
    assert_eq!(rig.drain("old"), ["first", "staged"]);
    assert_eq!(rig.drain("r"), ["first"]);
    assert_eq!(rig.resume(&refused, 1).unwrap().last, 1);
    assert_eq!(rig.resume(&publisher, 0).unwrap().last, 2_000);
}

#[test]
fn an_old_backlog_is_read_by_the_worker_and_then_given_back() {
    let mut rig = Rig::new();
    let backlog = numbered(2_000);
    assert_eq!(rig.fill(Q, &as_strs(&backlog)), "ack 2000");
    rig.crash();
    let flow = rig.bind(Bind {
        window: 0,
        ..to("q")
    });
    rig.ack(flow, 0, 255, &[]);
    rig.turn();
    assert_eq!(rig.heard(flow.client), NOTHING);
    rig.cut(flow.client);
    assert_eq!(rig.drain("q"), backlog);
    assert!(rig.disk.used() < 4 * SEGMENT as u64, "{}", rig.disk.used());
}

#[test]
fn a_full_disk_refuses_messages_until_consumers_have_freed_it() {
    for (pinned, crash) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut rig = Rig::with([queue("q", &[]), queue("old", &[])]);
        rig.disk.set_capacity(4 * SEGMENT as u64 + 2_048);
        if pinned {
            rig.fill(OLD, &["pin"]);
        }
        for _ in 0..5 {
            let (mut publisher, sent) = (rig.publisher(), numbered(250));
            rig.publish(&mut publisher, Q, &as_strs(&sent));
            let heard = rig.hear(publisher.flow.client);
            let refusals = heard
                .iter()
                .filter(|it| it.contains("503 Spool Over Quota"));
            let stored = sent.len() - refusals.count();
            assert!((30..sent.len()).contains(&stored), "{stored}");
            if crash {
                rig.crash();
            }
            let client = rig.client();
            assert_eq!(
                rig.ask(client, Message::OpenPublisher(OpenPublisher::default())),
                OK
            );
            assert_eq!(rig.drain("q"), sent[..stored]);
            rig.wait(3);
        }
        assert_eq!(rig.depth("old").0, usize::from(pinned));
    }
}

#[test]
fn acks_that_use_up_the_reserve_stop_neither_a_start_nor_the_next_consumer() {
    let mut rig = Rig::with([queue("q", &["t"]), queue("r", &["t"])]);
    rig.disk.set_capacity(4 * SEGMENT as u64 + 2_048);
    assert!(rig.fill("t", &["x"; 600]).starts_with("nack 600"));
    let stored = rig.depth("r").0;
    let flow = rig.bind(Bind {
        window: 1,
        ..to("q")
    });
    while let [delivery] = &rig.take(flow)[..] {
        let (first, last, outcome) = (delivery.id, delivery.id, Outcome::Accepted);
        rig.ack(
            flow,
            last,
            1,
            &[AckRange {
                first,
                last,
                outcome,
            }],
        );
    }
    assert!(!rig.core.is_synced());
    rig.crash();
    assert!(rig.drain("q").iter().all(|text| text == "x'"));
    assert_eq!(rig.drain("r"), vec!["x"; stored]);
    assert_eq!(rig.fill("t", &["y"; 100]), "ack 100");
}

#[test]
fn after_a_failed_sync_nothing_is_acknowledged() {
    let mut rig = Rig::new();
    let mut publisher = rig.publisher();
    rig.disk.fail_syncs(true);
    for _ in 0..2 {
        rig.publish(&mut publisher, Q, &["a"]);
        assert_eq!(rig.hear(publisher.flow.client), NOTHING);
        rig.disk.fail_syncs(false);
    }
    let failure = rig.core.check_spool().unwrap_err().to_string();
    assert!(
        failure.starts_with("the spool has failed: cannot sync"),
        "{failure}"
    );
}

#[test]
fn a_transacted_consumer_drains_a_full_disk_one_message_at_a_time() {
    for len in (60..200).step_by(10) {
        let mut rig = Rig::new();
        rig.disk.set_capacity(4 * SEGMENT as u64 + 2_048);
        let session = rig.session(None).unwrap();
        let last = rig.fill(Q, &["x".repeat(len).as_str(); 250]);
        assert!(last.starts_with("nack 250"), "{last}");
        for (tag, taken) in (2..).zip(rig.take(session.flow).chunks(1)) {
            assert_eq!(rig.commit(&session, tag, (0, taken)), OK, "{len}");
            rig.wait(1);
        }
        assert_eq!(rig.depth("q"), (0, 0));
    }
}
