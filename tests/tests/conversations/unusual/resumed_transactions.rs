//! Verdicts that must stay true when a resume goes otherwise than recorded.

use spinwire::{CommitError, TransactedSession};
use spinwire_codec::Response;
use spinwire_codec::assured::{
    Message, OpenPublisherResponse, Operation, Transaction, TransactionResponse,
};

use super::drain;
use crate::frames::{USUAL, bind_refusal, bound_as, deliveries, grant, offer, verdict};
use crate::rig::{BACK_OFF, READ_TIMEOUT, Rig};

fn answer(
    code: u32,
    text: &'static str,
    operation: Operation,
    name: Option<&'static str>,
) -> Message<'static> {
    Message::TransactionResponse(TransactionResponse {
        response: Response::new(code, text),
        operation,
        session_id: 3,
        session_name: name.map(Into::into),
        state: None,
        ids: None,
        publishers: Default::default(),
    })
}

fn granted(last: u64, name: &'static str) -> Message<'static> {
    Message::OpenPublisherResponse(OpenPublisherResponse {
        transacted_session_id: Some(3),
        last_id_acked: Some(last),
        flow_name: Some(name.into()),
        ..grant(255)
    })
}

fn opened(name: Option<&'static str>) -> (Rig, TransactedSession) {
    let mut rig = Rig::connect(offer(USUAL, 4), "publish_window=0");
    let transacted = rig.session().start_open_transacted().unwrap();
    rig.request();
    rig.answer(answer(200, "OK", Operation::OpenResponse, name));
    rig.request();
    rig.answer(granted(0, "p1"));
    (rig, transacted)
}

fn consuming() -> (Rig, TransactedSession) {
    let (mut rig, mut transacted) = opened(Some("s1"));
    transacted.start_bind("q1").unwrap();
    rig.request();
    rig.answer(Message::BindResponse(bound_as(21)));
    rig.request();
    rig.write(&deliveries(21, 0, &[101]));
    assert_eq!(rig.take_all(&mut transacted), [101]);
    (rig, transacted)
}

#[test]

fn a_commit_after_a_refused_resume_names_its_messages() {
    let (mut rig, mut transacted) = opened(Some("s1"));
    rig.publish_in(&mut transacted, 2);
    drain(&mut rig);
    rig.reconnect();
    transacted.start_commit();
    rig.request();
    rig.answer(answer(
        503,
        "Service Unavailable",
        Operation::ResumeResponse,
        None,
    ));
    rig.wait(BACK_OFF);
    rig.request();
    rig.answer(answer(200, "OK", Operation::ResumeResponse, Some("s1")));
    // The publisher's open, which is not answered yet.
    rig.request();
    assert!(drain(&mut rig).is_empty());
}

#[test]

fn a_new_publisher_flow_dooms_the_transaction() {
    let (mut rig, mut transacted) = opened(Some("s1"));
    rig.publish_in(&mut transacted, 2);
    drain(&mut rig);
    rig.say(verdict(7, 2, Response::OK));
    rig.reconnect();
    rig.request();
    rig.answer(answer(200, "OK", Operation::ResumeResponse, Some("s1")));
    rig.request();
    rig.answer(granted(0, "another"));
    transacted.start_commit();
    assert!(drain(&mut rig)[0].contains(&Transaction::NO_ID.to_string()));
}

#[test]

fn a_commit_is_not_repeated_in_a_new_session() {
    let (mut rig, mut transacted) = opened(None);
    rig.publish_in(&mut transacted, 1);
    transacted.start_commit();
    drain(&mut rig);
    rig.reconnect();
    rig.request();
    rig.answer(answer(200, "OK", Operation::OpenResponse, None));
    rig.request();
    rig.answer(granted(1, "p1"));
    drain(&mut rig);
    assert!(matches!(
        transacted.poll_verdict(),
        Some(Err(CommitError::InDoubt(_)))
    ));
}

#[test]

fn a_marker_added_to_a_repeat_does_not_prove_a_rollback() {
    let (mut rig, mut transacted) = consuming();
    transacted.start_commit();
    drain(&mut rig);
    rig.reconnect();
    rig.request();
    rig.answer(answer(200, "OK", Operation::ResumeResponse, Some("s1")));
    rig.request();
    rig.answer(bind_refusal(503, "Unknown Queue"));
    rig.request();
    rig.answer(granted(0, "p1"));
    rig.request();
    rig.answer(answer(
        503,
        "Message Consume Failure",
        Operation::CommitResponse,
        None,
    ));
    let last_verdict = transacted.poll_verdict();
    assert!(matches!(last_verdict, Some(Err(CommitError::InDoubt(_)))));
}

#[test]

fn a_flow_moves_after_a_repeated_rollback() {
    let (mut rig, mut transacted) = consuming();
    transacted.start_rollback();
    drain(&mut rig);
    rig.reconnect();
    rig.request();
    rig.answer(answer(200, "OK", Operation::ResumeResponse, Some("s1")));
    rig.request();
    rig.answer(Message::BindResponse(bound_as(22)));
    rig.write(&deliveries(22, 0, &[102]));
    rig.request();
    rig.answer(granted(0, "p1"));
    rig.request();
    rig.request();
    rig.answer(answer(200, "OK", Operation::RollbackResponse, None));
    assert!(transacted.poll_verdict().is_some());
    rig.heard();
    rig.write(&deliveries(22, 102, &[103, 104]));
    for _ in 0..10 {
        rig.wait(READ_TIMEOUT);
    }
    let (heard, got) = (rig.heard(), rig.take_all(&mut transacted));
    drain(&mut rig);
    assert!(
        !heard.is_empty() || !got.is_empty(),
        "the flow is bound and idle"
    );
}
