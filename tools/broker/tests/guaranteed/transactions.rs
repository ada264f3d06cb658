//! Local transactions.

use spinwire_codec::Text;
use spinwire_codec::assured::{
    Bind, Consumed, Message, OpenPublisher, Operation, Published, Transaction,
};
use spinwire_runtime::log::SimulatedDisk;

use crate::rig::{Delivery, Flow, NOTHING, OK, Publisher, Q, Rig, SEGMENT, ids, queue, texts, to};

const OUT: &str = "#P2P/QUE/out";

/// A transacted session that consumes from `q`.
#[derive(Debug)]
pub(crate) struct Session {
    id: u32,
    name: String,
    pub(crate) publisher: Publisher,
    pub(crate) flow: Flow,
}

fn rig() -> Rig {
    let mut rig = Rig::with([queue("q", &[]), queue("out", &[])]);
    rig.fill(Q, &["a", "b", "c"]);
    rig
}

impl Rig {
    /// Opens a session, or resumes one whose consumer has received up to an id.
    pub(crate) fn session(&mut self, old: Option<(&Session, u64)>) -> Result<Session, String> {
        let client = self.client();
        let request = Transaction {
            session_name: old.map(|(old, _)| Text::from(&old.name)),
            ..Transaction::new(old.map_or(Operation::Open, |_| Operation::Resume))
        };
        self.tell(client, Some(1), Message::Transaction(request));
        let (id, name) = self.answer(client, |answer| match answer {
            Message::TransactionResponse(it) => {
                (it.session_id, it.session_name.unwrap().to_string())
            }
            other => panic!("{other:?}"),
        })?;
        let open = OpenPublisher {
            transacted_session_id: Some(id),
            flow_name: old.map(|(old, _)| Text::from(&old.publisher.name)),
            ..OpenPublisher::default()
        };
        let bind = Bind {
            transacted_session_id: Some(id),
            last_id_received: old.map(|(_, received)| received),
            ..to("q")
        };
        let mut publisher = self.open(client, open)?;
        publisher.last = old.map_or(0, |(old, _)| old.publisher.last);
        let flow = self.bind_on(client, bind)?;
        Ok(Session {
            id,
            name,
            publisher,
            flow,
        })
    }

    fn request(&mut self, it: &Session, operation: Operation, tag: u32, work: (u32, &[Delivery])) {
        let (count, taken) = work;
        let published = (count > 0).then_some(Published {
            flow_id: it.publisher.flow.id,
            count,
            last_id: it.publisher.last,
        });
        let consumed = taken.last().map(|last| Consumed {
            flow_id: it.flow.id,
            first_id: taken[0].id,
            last_id: last.id,
            count: taken.len() as u32,
            last_id_received: last.id,
            window: 255,
        });
        let request = Transaction {
            session_id: Some(it.id),
            published: published.as_slice().into(),
            consumed: consumed.as_slice().into(),
            ..Transaction::new(operation)
        };
        self.tell(it.flow.client, Some(tag), Message::Transaction(request));
    }

    /// Returns the verdict, having passed over what came before it.
    pub(crate) fn commit(&mut self, it: &Session, tag: u32, work: (u32, &[Delivery])) -> String {
        self.run();
        self.frames(it.flow.client);
        self.request(it, Operation::Commit, tag, work);
        (self.answer(it.flow.client, |_| OK.to_owned())).unwrap_or_else(|refusal| refusal)
    }
}

#[test]
fn a_commit_publishes_and_consumes_together_once_synced() {
    let mut rig = rig();
    let mut session = rig.session(None).unwrap();
    let (client, taken) = (session.flow.client, rig.take(session.flow));
    rig.publish(&mut session.publisher, OUT, &["x", "y"]);
    rig.accept(session.flow, 0, u64::MAX);
    assert_eq!(rig.hear(client), ["ack 2"]);
    assert_eq!((rig.depth("q"), rig.depth("out")), ((3, 3), (0, 0)));
    rig.request(&session, Operation::Commit, 2, (2, &taken[..2]));
    rig.turn();
    assert_eq!(rig.heard(client), NOTHING);
    assert_eq!(rig.hear(client), [OK]);
    assert_eq!(rig.depth("q"), (1, 1));
    assert_eq!(rig.commit(&session, 3, (0, &taken[2..])), OK);
    assert_eq!(rig.drain("out"), ["x", "y"]);
    assert_eq!(rig.core.counters().spooled_messages, 0);
}

#[test]
fn a_rollback_and_its_repeat_each_restart_delivery() {
    let mut rig = rig();
    let mut session = rig.session(None).unwrap();
    let (last, mut rounds) = (rig.take(session.flow)[2].id, Vec::new());
    rig.publish(&mut session.publisher, OUT, &["x"]);
    for expected in [["a'", "b'", "c'"], ["a''", "b''", "c''"]] {
        rig.request(&session, Operation::Rollback, 2, (1, &[]));
        let state = rig.answer(session.flow.client, |answer| match answer {
            Message::TransactionResponse(it) => it.publishers.iter().next().unwrap(),
            other => panic!("{other:?}"),
        });
        assert_eq!(state.unwrap().last_id, 1);
        let again = rig.take(session.flow);
        assert_eq!(
            (texts(&again), again[0].header.previous_id),
            (expected.into(), 0)
        );
        assert!(again[0].id > last);
        rounds.push(ids(&again));
    }
    assert_eq!(rounds[0], rounds[1]);
    assert_eq!(rig.core.counters().rollbacks, 1);
    assert_eq!(rig.core.counters().spooled_messages, 3);
}

#[test]
fn a_refused_message_fails_the_whole_commit() {
    let mut rig = rig();
    let mut session = rig.session(None).unwrap();
    let taken = rig.take(session.flow);
    rig.publish(&mut session.publisher, OUT, &["x"]);
    rig.publish(&mut session.publisher, "#P2P/QUE/none", &["y"]);
    for again in ["a'", "a''"] {
        assert_eq!(rig.commit(&session, 2, (2, &taken)), "400 Queue Not Found");
        assert_eq!(rig.take(session.flow)[0].text, again);
    }
    rig.publish(&mut session.publisher, OUT, &["z"]);
    assert_eq!(rig.commit(&session, 3, (1, &[])), OK);
    rig.restart();
    assert_eq!((rig.drain("out"), rig.depth("q").0), (vec!["z".into()], 3));
}

#[test]
fn a_commit_that_names_a_lost_flow_or_too_much_fails() {
    let mut rig = rig();
    let mut session = rig.session(None).unwrap();
    rig.publish(&mut session.publisher, OUT, &["x"; 10_001]);
    let refusal = rig.commit(&session, 2, (10_001, &[]));
    assert!(refusal.starts_with("503 Transaction Failure"), "{refusal}");
    let taken = rig.take(session.flow);
    (session.publisher.flow.id, session.flow.id) = (Transaction::NO_ID, Transaction::NO_ID);
    assert!(
        rig.commit(&session, 3, (1, &[]))
            .starts_with("503 Message Publish Failure")
    );
    assert!(
        rig.commit(&session, 4, (0, &taken))
            .starts_with("503 Message Consume Failure")
    );
    assert_eq!((rig.depth("q").0, rig.depth("out").0), (3, 0));
}

/// Publishes "x", loses a second message with the connection, resumes and commits under tag 2.
fn waiting_commit(rig: &mut Rig) -> (Session, Vec<Delivery>) {
    let mut old = rig.session(None).unwrap();
    let taken = rig.take(old.flow);
    rig.publish(&mut old.publisher, OUT, &["x"]);
    old.publisher.last += 1;
    let mut new = rig.session(Some((&old, taken[2].id))).unwrap();
    rig.request(&new, Operation::Commit, 2, (2, &taken));
    assert_eq!(rig.hear(new.flow.client), ["resend after 1"]);
    new.publisher.last -= 1;
    (new, taken)
}

#[test]
fn a_commit_runs_when_its_missing_message_arrives_even_if_the_disk_is_behind() {
    for len in (1..SEGMENT).step_by(11) {
        let mut rig = rig();
        let (mut session, _) = waiting_commit(&mut rig);
        // Takes the spare segment, so that at some length the commit alone finds no room.
        let mut other = rig.publisher();
        rig.publish(&mut other, Q, &["z".repeat(SEGMENT / 4).as_str(); 4]);
        let missing = "y".repeat(len);
        rig.publish(&mut session.publisher, OUT, &[&missing]);
        let heard = rig.hear(session.flow.client);
        assert_eq!(heard.iter().filter(|line| *line == OK).count(), 1, "{len}");
        assert_eq!(rig.drain("out"), ["x", &missing]);
        assert_eq!(rig.depth("q").0, 4);
    }
}

#[test]
fn a_commit_that_has_waited_lets_a_flow_at_its_limit_go_on() {
    let mut limited = queue("q", &[]);
    limited.max_unacknowledged = 3;
    let mut rig = Rig::with([limited, queue("out", &[])]);
    rig.fill(Q, &["a", "b", "c", "d"]);
    let (mut session, _) = waiting_commit(&mut rig);
    rig.publish(&mut session.publisher, OUT, &["y"]);
    rig.run();
    assert_eq!(rig.depth("q"), (1, 1));
}

#[test]
fn a_commit_under_a_new_tag_is_a_repeat_even_after_a_reconnect_or_a_crash() {
    for outage in ["none", "reconnect", "crash"] {
        let mut rig = rig();
        let (mut session, taken) = waiting_commit(&mut rig);
        rig.publish(&mut session.publisher, OUT, &["y"]);
        assert_eq!(rig.hear(session.flow.client), ["ack 2", OK]);
        if outage == "crash" {
            rig.crash();
        }
        if outage != "none" {
            session = rig.session(Some((&session, taken[2].id))).unwrap();
        }
        for tag in [3, 4] {
            assert_eq!(rig.commit(&session, tag, (2, &taken)), OK, "{outage}");
        }
        rig.publish(&mut session.publisher, OUT, &["z"]);
        assert_eq!(rig.commit(&session, 5, (1, &[])), OK);
        assert_eq!(rig.drain("out"), ["x", "y", "z"]);
        assert_eq!((rig.depth("q").0, rig.core.counters().rollbacks), (0, 0));
    }
}

#[test]
fn a_failed_commit_under_a_new_tag_leaves_the_next_transaction_its_ids() {
    let mut rig = rig();
    let (mut session, taken) = waiting_commit(&mut rig);
    rig.publish(&mut session.publisher, "#P2P/QUE/none", &["y"]);
    let refusal = rig.answer(session.flow.client, |_| ()).unwrap_err();
    let first = rig.take(session.flow);
    assert_eq!(rig.commit(&session, 3, (2, &taken)), refusal);
    let second = rig.take(session.flow);
    assert_eq!(
        (ids(&second), second[0].header.previous_id),
        (ids(&first), 0)
    );
    assert_eq!(rig.commit(&session, 4, (0, &first)), OK);
    assert_eq!((rig.depth("q").0, rig.depth("out").0), (0, 0));
}

#[test]
fn a_waiting_commit_ends_with_its_connection_or_gives_way_to_a_later_one() {
    let mut rig = rig();
    let (old, taken) = waiting_commit(&mut rig);
    let mut new = rig.session(Some((&old, taken[2].id))).unwrap();
    rig.publish(&mut new.publisher, OUT, &["y"]);
    assert_eq!(rig.hear(new.flow.client), ["ack 2"]);
    new.publisher.last += 1;
    rig.request(&new, Operation::Commit, 3, (3, &taken));
    rig.request(&new, Operation::Rollback, 4, (3, &[]));
    new.publisher.last -= 1;
    rig.publish(&mut new.publisher, OUT, &["z"]);
    rig.run();
    assert_eq!((rig.depth("q").0, rig.core.counters().rollbacks), (3, 1));
}

#[test]
fn a_transaction_lost_in_a_crash_is_not_taken_for_a_repeat_of_the_one_before() {
    let mut rig = rig();
    let mut old = rig.session(None).unwrap();
    rig.publish(&mut old.publisher, OUT, &["x"]);
    assert_eq!(rig.commit(&old, 2, (1, &[])), OK);
    rig.publish(&mut old.publisher, OUT, &["lost"]);
    // A new segment brings a checkpoint.
    rig.fill(OUT, &[&"y".repeat(SEGMENT)]);
    rig.crash();
    let new = rig.session(Some((&old, 0))).unwrap();
    rig.take(new.flow);
    rig.request(&new, Operation::Commit, 3, (1, &[]));
    assert_eq!(rig.hear(new.flow.client), ["resend after 1"]);
}

#[test]
fn a_crash_at_any_point_leaves_a_commit_whole_or_absent_and_the_repeat_says_which() {
    let mut seen = [false; 2];
    for seed in 0..200 {
        let mut rig = Rig::on(SimulatedDisk::new(seed), rig().config);
        rig.fill(Q, &["a", "b", "c"]);
        let mut old = rig.session(None).unwrap();
        let taken = rig.take(old.flow);
        let large = "x".repeat(5_000);
        rig.publish(&mut old.publisher, OUT, &[large.as_str(); 4]);
        rig.request(&old, Operation::Commit, 2, (4, &taken));
        for _ in 0..seed % 16 {
            rig.turn();
            rig.step_disk();
        }
        rig.turn();
        let answered = rig.heard(old.flow.client).contains(&OK.into());
        rig.crash();
        let committed = match (rig.depth("q").0, rig.depth("out").0) {
            (0, 4) => true,
            (3, 0) if !answered => false,
            other => panic!("seed {seed}: {other:?}"),
        };
        seen[usize::from(committed)] = true;

        let mut new = rig.session(Some((&old, taken[2].id))).unwrap();
        new.publisher.last = 0;
        rig.publish(&mut new.publisher, OUT, &[large.as_str(); 4]);
        assert_eq!(
            rig.commit(&new, 2, (4, &taken)) == OK,
            committed,
            "seed {seed}"
        );
        assert_eq!(rig.depth("out").0, if committed { 4 } else { 0 });
    }
    assert_eq!(seen, [true; 2]);
}

#[test]
fn a_session_ends_when_it_is_closed_or_has_waited_an_hour() {
    let mut rig = rig();
    let mut closed = rig.session(None).unwrap();
    rig.take(closed.flow);
    rig.request(&closed, Operation::Close, 2, (0, &[]));
    assert_eq!(rig.hear(closed.flow.client), [OK]);
    assert_eq!(rig.depth("q"), (3, 0));
    rig.publish(&mut closed.publisher, OUT, &["x"]);

    let mut lost = rig.session(None).unwrap();
    rig.publish(&mut lost.publisher, OUT, &["x"]);
    rig.cut(lost.flow.client);
    rig.wait(3_602);
    assert_eq!(rig.core.counters().spooled_messages, 3);
    rig.crash();
    for old in [closed, lost] {
        let refusal = rig.session(Some((&old, 0))).unwrap_err();
        assert_eq!(refusal, "400 Unknown Transacted Session Name");
    }
}

#[test]
fn resuming_gives_a_client_no_more_sessions_than_opening() {
    let mut rig = rig();
    let (other, client) = (rig.session(None).unwrap(), rig.client());
    for _ in 0..100 {
        let open = Transaction::new(Operation::Open);
        assert_eq!(rig.ask(client, Message::Transaction(open)), OK);
    }
    let resume = Transaction {
        session_name: Some(Text::from(&other.name)),
        ..Transaction::new(Operation::Resume)
    };
    let refusal = rig.ask(client, Message::Transaction(resume));
    assert_eq!(refusal, "503 Max Transacted Sessions Exceeded");
}

#[test]
fn a_commit_that_would_make_too_many_copies_fails() {
    let others = (0..200).map(|n| queue(&format!("r{n}"), &["t"]));
    let mut rig = Rig::with(others.chain([queue("q", &[])]).collect::<Vec<_>>());
    let mut session = rig.session(None).unwrap();
    rig.publish(&mut session.publisher, "t", &["x"; 5_001]);
    let refusal = rig.commit(&session, 2, (5_001, &[]));
    assert!(refusal.contains("1,000,000 copies"), "{refusal}");
    rig.publish(&mut session.publisher, "t", &["y"]);
    assert_eq!(rig.commit(&session, 3, (1, &[])), OK);
    assert_eq!(rig.drain("r0"), ["y"]);
}
