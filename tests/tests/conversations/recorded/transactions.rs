//! Local transactions, in the dialects of versions 3 and 4.

use spinwire::{CommitError, Error, Flow, FlowState, TransactedSession};
use spinwire_codec::GuaranteedHeader;
use spinwire_codec::assured::{Bind, Consumed, Message, Operation, Transaction};

use crate::application::Heard::{Active, Interrupted, Reconnected};
use crate::application::{CUT, FLOW_CUT, refused, unbound};
use crate::coverage::cite;
use crate::frames::{USUAL, ack, bind_refusal, header_of, offer, plain_bind};
use crate::play::Play;

pub(crate) const INTERRUPTED: Option<Result<(), CommitError>> =
    Some(Err(CommitError::RolledBack(Error::TransactionInterrupted)));

/// What stands in a commit for a flow whose messages are gone.
const LOST_FLOW: Consumed = Consumed {
    flow_id: Transaction::NO_ID,
    first_id: 0,
    last_id: 0,
    count: 1,
    last_id_received: 0,
    window: 255,
};

fn over_quota() -> Option<Result<(), CommitError>> {
    let refusal = refused("the commit", 503, "Spool Over Quota");
    Some(Err(CommitError::RolledBack(refusal)))
}

/// Starts with the session and its publisher flow open. The name ends with the version.
pub(crate) fn opened(conversation: &str) -> (Play, TransactedSession) {
    let version = conversation.rsplit_once("-v").unwrap().1.parse().unwrap();
    let mut play = Play::offering(conversation, offer(USUAL, version));
    let transacted = play.session().start_open_transacted().unwrap();
    play.through(4);
    (play, transacted)
}

/// Plays the bind in frame `number`, and the flow's start.
pub(crate) fn bind(
    play: &mut Play,
    transacted: &mut TransactedSession,
    number: usize,
    queue: &str,
) -> Flow {
    let flow = transacted.start_bind(queue).unwrap();
    let Message::Bind(theirs) = play.control(number) else {
        panic!("frame {number} is no bind");
    };
    let window = 255;
    let ours = Message::Bind(Bind { window, ..theirs });
    play.differs(number, "Transacted window", ours);
    play.omits(number + 2, "Transacted window");
    play.through(number + 3);
    assert_eq!(play.heard(), [Active]);
    flow
}

/// Starts with 101 and 102 taken and two messages published, from frame `first_publish`.
pub(crate) fn busy(conversation: &str, first_publish: usize) -> (Play, TransactedSession, Flow) {
    let (mut play, mut transacted) = opened(conversation);
    let flow = bind(&mut play, &mut transacted, 5, "q1");
    play.through(first_publish - 1);
    play.publish_in(&mut transacted, 2);
    play.through(12);
    assert_eq!(play.take_all(&mut transacted), [101, 102]);
    (play, transacted, flow)
}

/// Commits, and plays through frame `number`, before which there must be no verdict.
#[track_caller]
fn commit(
    play: &mut Play,
    transacted: &mut TransactedSession,
    number: usize,
) -> Option<Result<(), CommitError>> {
    transacted.start_commit();
    play.through(number - 1);
    assert_eq!(transacted.poll_verdict(), None);
    play.through(number);
    transacted.poll_verdict()
}

/// The client sends the commit in frame `number` with other entries for its consumer flows.
#[track_caller]
fn commits_with(play: &mut Play, number: usize, entry: &'static str, consumed: &[Consumed]) {
    let Message::Transaction(theirs) = play.control(number) else {
        panic!("frame {number} is no commit");
    };
    let consumed = consumed.into();
    let ours = Message::Transaction(Transaction { consumed, ..theirs });
    play.differs(number, entry, ours);
}

/// The client sends the message in frame `number` again at once, on the new publisher flow.
#[track_caller]
fn resends(play: &mut Play, number: usize) {
    cite("Transacted messages after a reconnect");
    let repeat = GuaranteedHeader {
        flow_id: Some(8),
        ack_immediately: true,
        redelivered: true,
        ..header_of(play.bytes(number))
    };
    assert_eq!(header_of(&play.frame()), repeat);
}

#[track_caller]
fn finish_after_one_outage(mut play: Play) {
    assert_eq!(play.heard(), [CUT, FLOW_CUT, Reconnected, Active]);
    play.finish();
}

fn commit_and_roll_back(conversation: &str, second_publish: usize) {
    let (mut play, mut transacted, flow) = busy(conversation, 9);
    assert_eq!(commit(&mut play, &mut transacted, 14), Some(Ok(())));

    play.through(second_publish - 1);
    play.publish_in(&mut transacted, 2);
    play.through(18);
    assert_eq!(play.take_all(&mut transacted), [103, 104]);
    transacted.start_rollback();
    play.through(22);
    assert_eq!(
        transacted.poll_verdict(),
        Some(Err(CommitError::RolledBackAsAsked))
    );

    assert_eq!(play.take_all(&mut transacted), [103, 104]);
    assert!(play.message(103).is_redelivered());
    play.publish_in(&mut transacted, 1);
    assert_eq!(commit(&mut play, &mut transacted, 25), Some(Ok(())));
    assert_eq!(commit(&mut play, &mut transacted, 27), Some(Ok(())));

    drop(transacted);
    play.omits(28, "Last ack");
    play.through(32);
    assert_eq!(flow.state(), FlowState::Closed);
    play.finish();
}

#[test]
pub(crate) fn transaction_commit_rollback_v3() {
    commit_and_roll_back("transaction-commit-rollback-v3", 17);
}

#[test]
pub(crate) fn transaction_commit_rollback_v4() {
    commit_and_roll_back("transaction-commit-rollback-v4", 15);
}

#[test]
pub(crate) fn transaction_commit_fails_v3() {
    let (mut play, mut transacted, _) = busy("transaction-commit-fails-v3", 10);
    assert_eq!(commit(&mut play, &mut transacted, 14), over_quota());
    play.finish();
}

#[test]
pub(crate) fn transaction_commit_fails_v4() {
    let (mut play, mut transacted, _) = busy("transaction-commit-fails-v4", 10);
    assert_eq!(commit(&mut play, &mut transacted, 14), over_quota());
    play.through(15);
    assert_eq!(play.take_all(&mut transacted), [101]);
    play.publish_in(&mut transacted, 1);
    assert_eq!(commit(&mut play, &mut transacted, 17), None);
    assert_ne!(play.our_tag(13), play.our_tag(17));
    play.finish();
}

#[test]
pub(crate) fn transaction_commit_retransmit_v4() {
    let (mut play, mut transacted) = opened("transaction-commit-retransmit-v4");
    play.publish_in(&mut transacted, 2);
    assert_eq!(commit(&mut play, &mut transacted, 12), Some(Ok(())));
    assert_ne!(play.our_tag(7), play.our_tag(11));
    play.finish();
}

#[test]
pub(crate) fn transaction_publish_nack_v4() {
    let (mut play, mut transacted) = opened("transaction-publish-nack-v4");
    play.publish_in(&mut transacted, 2);
    play.through(7);
    assert_eq!(commit(&mut play, &mut transacted, 9), over_quota());
    play.finish();
}

#[test]
pub(crate) fn transaction_two_flows_v4() {
    let (mut play, mut transacted) = opened("transaction-two-flows-v4");
    bind(&mut play, &mut transacted, 5, "q1");
    bind(&mut play, &mut transacted, 9, "q2");
    play.through(15);
    assert_eq!(play.take_all(&mut transacted), [105, 101, 109]);
    let Message::Transaction(theirs) = play.control(16) else {
        panic!("frame 16 is no commit");
    };
    let mut consumed: Vec<_> = theirs.consumed.iter().collect();
    consumed.reverse();
    transacted.start_commit();
    commits_with(&mut play, 16, "Order in a commit", &consumed);
    play.through(17);
    assert_eq!(transacted.poll_verdict(), Some(Ok(())));
    play.finish();
}

#[test]
pub(crate) fn transaction_flow_unbound_v4() {
    let (mut play, mut transacted, _) = busy("transaction-flow-unbound-v4", 10);
    let rebind = Message::Bind(Bind {
        transacted_session_id: Some(3),
        ..plain_bind()
    });
    play.adds(13, "Queue shut down", rebind);
    assert_eq!(play.heard(), [Interrupted(unbound(503, "Queue Shutdown"))]);
    transacted.start_commit();
    play.expect_silence();
    play.answer(bind_refusal(503, "Queue Shutdown"));
    cite("Interrupted transaction");
    assert_eq!(commit(&mut play, &mut transacted, 15), INTERRUPTED);
    let refusal = refused(r#"the bind to queue "q1""#, 503, "Queue Shutdown");
    assert_eq!(play.heard(), [Interrupted(refusal)]);
    play.finish();
}

#[test]
pub(crate) fn transaction_new_router_v4() {
    let (mut play, mut transacted, _) = busy("transaction-new-router-v4", 10);
    play.offer.virtual_router = Some("v:other".into());
    play.reconnect();
    play.differs(19, "Interrupted transaction", ack(22, 0, 255, &[]));
    resends(&mut play, 10);
    resends(&mut play, 11);
    transacted.start_commit();
    commits_with(&mut play, 20, "Interrupted transaction", &[LOST_FLOW]);
    play.through(21);
    assert_eq!(transacted.poll_verdict(), INTERRUPTED);
    finish_after_one_outage(play);
}

#[test]
pub(crate) fn transaction_resume_v4() {
    let (mut play, mut transacted, _) = busy("transaction-resume-v4", 11);
    play.reconnect();
    play.through(19);
    resends(&mut play, 12);
    play.through(22);
    assert_eq!(commit(&mut play, &mut transacted, 24), Some(Ok(())));
    finish_after_one_outage(play);
}

#[test]
pub(crate) fn transaction_resume_commit_v3() {
    let (mut play, mut transacted, _) = busy("transaction-resume-commit-v3", 10);
    assert_eq!(commit(&mut play, &mut transacted, 13), None);
    play.reconnect();
    assert_eq!(commit(&mut play, &mut transacted, 15), Some(Ok(())));
    play.through(20);
    finish_after_one_outage(play);
}

#[test]
pub(crate) fn transaction_resume_commit_v4() {
    let (mut play, mut transacted, _) = busy("transaction-resume-commit-v4", 10);
    assert_eq!(commit(&mut play, &mut transacted, 13), None);
    let first_tag = play.our_tag(13);
    play.reconnect();
    play.crosses(17);
    play.adds(18, "Ack timing", ack(22, 102, 255, &[]));
    assert_eq!(commit(&mut play, &mut transacted, 21), Some(Ok(())));
    assert_eq!(play.our_tag(20), first_tag);
    finish_after_one_outage(play);
}

#[test]
pub(crate) fn transaction_resume_unknown_v4() {
    let (mut play, mut transacted, _) = busy("transaction-resume-unknown-v4", 11);
    play.reconnect();
    let open = Message::Transaction(Transaction::new(Operation::Open));
    play.adds(14, "Forgotten transacted session", open);
    assert_eq!(play.heard(), [CUT, FLOW_CUT, Reconnected]);

    // From here on it goes as it does with another broker.
    let mut sequel = Play::over(play.finish(), "transaction-new-router-v4");
    let [opened, bind, bound, open_publisher, publisher, failure] =
        [14, 15, 17, 16, 18, 21].map(|number| sequel.control(number));
    sequel.answer(opened);
    sequel.expect(bind);
    sequel.answer(bound);
    sequel.expect(open_publisher);
    sequel.answer(publisher);
    sequel.expect(ack(22, 0, 255, &[]));
    resends(&mut sequel, 10);
    resends(&mut sequel, 11);
    transacted.start_commit();
    let Message::Transaction(doomed) = sequel.control(20) else {
        panic!("frame 20 is no commit");
    };
    let consumed = [LOST_FLOW][..].into();
    sequel.expect(Message::Transaction(Transaction { consumed, ..doomed }));
    sequel.answer(failure);
    assert_eq!(transacted.poll_verdict(), INTERRUPTED);
}
