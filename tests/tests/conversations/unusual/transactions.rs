//! Transactions that start as a recorded one does, and then go another way.

use spinwire::{CommitError, Error, TransactedSession};
use spinwire_codec::Protocol;
use spinwire_codec::assured::{
    Message, Operation, Transaction, TransactionIds, TransactionResponse, TransactionState, Unbind,
    UnbindResponse,
};

use super::consuming::undecodable;
use super::expect_time_out;
use crate::application::Heard::FlowDown;
use crate::coverage::cite;
use crate::frames::{USUAL, ack, control, deliveries, delivery, offer};
use crate::play::Play;
use crate::recorded::transactions::{INTERRUPTED, bind, busy, opened};
use crate::rig::{ACK_TIMER, READ_TIMEOUT};

/// The commit in frame 13 has been sent.
fn committing(conversation: &str) -> (Play, TransactedSession) {
    let (mut play, mut transacted, _) = busy(conversation, 10);
    transacted.start_commit();
    play.through(13);
    (play, transacted)
}

/// The answer in frame `number`, under our client's tag.
fn answer_to_commit(play: &Play, number: usize) -> Vec<u8> {
    play.encode(Some(play.our_tag(13)), play.control(number))
}

#[test]
fn a_commit_whose_answer_has_no_session_id_is_repeated_on_a_new_connection() {
    const SESSION_ID: [u8; 2] = [0x18, 6];
    let (mut play, mut transacted) = committing("transaction-resume-commit-v4");
    let tag = play.our_tag(13);
    let mut answer = answer_to_commit(&play, 21);
    let at = answer.windows(2).rposition(|it| it == SESSION_ID).unwrap();
    answer[at] = 0x3f;
    play.write(&answer);
    expect_time_out(&mut play, "transaction");
    assert_eq!(transacted.poll_verdict(), None);
    play.crosses(17);
    play.expect(ack(22, 102, 255, &[]));
    play.through(21);
    assert_eq!(play.our_tag(20), tag);
    assert_eq!(transacted.poll_verdict(), Some(Ok(())));
}

#[test]
fn an_unanswered_open_is_repeated_on_a_new_connection() {
    let mut play = Play::consumer("transaction-publish-nack-v4");
    let _transacted = play.session().start_open_transacted().unwrap();
    play.through(1);
    expect_time_out(&mut play, "transaction");
    play.again(1);
    play.through(3);
}

#[test]
fn a_commit_may_be_answered_on_the_pass_through_protocol() {
    let (mut play, mut transacted) = committing("transaction-resume-commit-v4");
    let mut answer = answer_to_commit(&play, 21);
    answer[1] = Protocol::ASSURED_CTRL_PASS_THROUGH.0;
    play.write(&answer);
    assert_eq!(transacted.poll_verdict(), Some(Ok(())));
}

#[test]
fn a_commit_that_was_sent_to_another_broker_is_in_doubt() {
    let (mut play, mut transacted) = committing("transaction-resume-commit-v4");
    play.offer.virtual_router = Some("v:other".into());
    play.reconnect();
    play.expect(Message::Transaction(Transaction::new(Operation::Open)));
    let doubt = CommitError::InDoubt(Error::TransactionInterrupted);
    assert_eq!(transacted.poll_verdict(), Some(Err(doubt)));
}

#[test]
fn in_version_3_a_commit_that_the_broker_never_saw_is_sent_again() {
    let (mut play, mut transacted) = committing("transaction-resume-commit-v3");
    play.reconnect();
    let Message::TransactionResponse(resumed) = play.control(15) else {
        panic!("frame 15 is no answer");
    };
    play.request();
    play.answer(Message::TransactionResponse(TransactionResponse {
        state: Some(TransactionState::New),
        ids: Some(TransactionIds {
            current: 0,
            next: 1,
        }),
        ..resumed
    }));
    for answer in [play.control(18), play.control(19)] {
        play.request();
        play.answer(answer);
    }
    play.expect(ack(22, 102, 255, &[]));
    let frame = play.frame();
    let Message::Transaction(commit) = control(&frame).unwrap().message else {
        panic!("no commit was sent");
    };
    assert_eq!(
        (commit.operation, commit.ids),
        (Operation::Commit, resumed.ids)
    );
    assert_eq!(transacted.poll_verdict(), None);
}

#[test]
fn version_2_opens_a_session_as_version_3_does() {
    let mut play = Play::offering("transaction-commit-fails-v3", offer(USUAL, 2));
    let _transacted = play.session().start_open_transacted().unwrap();
    let [open, opened, open_publisher] = [1, 2, 3].map(|number| play.control(number));
    play.expect(open);
    play.answer(opened);
    play.expect(open_publisher);
}

#[test]
fn deliveries_that_a_failed_commit_overtook_are_dropped() {
    let (mut play, mut transacted) = committing("transaction-commit-fails-v4");
    play.write(&delivery(21, 102, 103));
    play.through(14);
    assert!(transacted.poll_verdict().unwrap().is_err());
    play.write(&delivery(21, 103, 104));
    play.wait(READ_TIMEOUT);
    assert_eq!(play.heard(), []);
    play.expect(ack(21, 0, 255, &[]));
    play.through(15);
    assert_eq!(play.take_all(&mut transacted), [101]);
}

#[test]
pub(crate) fn an_ack_covers_what_is_waiting_and_grants_the_room_that_is_left() {
    cite("Transacted window");
    let (mut play, _transacted, _) = busy("transaction-commit-fails-v4", 10);
    play.write(&deliveries(21, 102, &[103, 104, 105]));
    play.wait(ACK_TIMER);
    play.expect(ack(21, 105, 252, &[]));
}

#[test]
pub(crate) fn unbinding_a_flow_that_was_taken_from_fails_the_commit() {
    cite("Unbinding in a transaction");
    let (mut play, mut transacted, flow) = busy("transaction-flow-unbound-v4", 10);
    let (flow_id, endpoint_error_id) = (21, None);
    play.unbind(&flow);
    play.expect(Message::Unbind(Unbind {
        flow_id,
        endpoint_error_id,
    }));
    play.say(Message::UnbindResponse(UnbindResponse {
        response: Default::default(),
        flow_id,
        endpoint_error_id,
    }));
    transacted.start_commit();
    play.again(14);
    play.again(15);
    assert_eq!(transacted.poll_verdict(), INTERRUPTED);
}

#[test]
fn an_undecodable_delivery_ends_a_transacted_flow() {
    let (mut play, mut transacted) = opened("transaction-commit-fails-v4");
    bind(&mut play, &mut transacted, 5, "q1");
    play.write(&[undecodable(), delivery(21, 101, 102)].concat());
    let heard = play.heard();
    assert!(
        matches!(heard[..], [FlowDown(Error::Undecodable(_))]),
        "{heard:?}"
    );
    assert!(matches!(
        transacted.try_receive(),
        Err(Error::Undecodable(_))
    ));
}
