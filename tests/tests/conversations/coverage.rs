//! Ties the tests to the recordings and to `docs/differences.md`, both ways.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::play::RECORDED;
use crate::recorded::{binding, consuming, endpoints, publishing, transactions};
use crate::unusual;

/// Those that play a conversation or show a difference.
const TESTS: &[fn()] = &[
    binding::bind_variants,
    binding::active_flow,
    binding::temporary_topic_endpoint,
    binding::rebind_resume,
    binding::rebind_new_router,
    binding::rebind_partition_group,
    binding::unbind_replay_started,
    binding::unbind_service_unavailable,
    binding::unbind_unsolicited,
    consuming::consume,
    consuming::consume_duplicates_and_gaps,
    consuming::consume_max_unacked,
    consuming::consume_metadata,
    consuming::consume_redelivered,
    consuming::consume_settle,
    consuming::consume_threshold,
    consuming::browse,
    endpoints::provision,
    endpoints::errors,
    endpoints::temporary_queue,
    publishing::publish,
    publishing::publish_nack,
    publishing::publish_resume,
    publishing::publish_resume_unknown_flow,
    publishing::publish_retransmit,
    publishing::publish_retransmit_request,
    publishing::publish_unsolicited_close,
    publishing::version_2,
    publishing::version_3,
    transactions::transaction_commit_rollback_v3,
    transactions::transaction_commit_rollback_v4,
    transactions::transaction_commit_fails_v3,
    transactions::transaction_commit_fails_v4,
    transactions::transaction_commit_retransmit_v4,
    transactions::transaction_publish_nack_v4,
    transactions::transaction_two_flows_v4,
    transactions::transaction_flow_unbound_v4,
    transactions::transaction_new_router_v4,
    transactions::transaction_resume_v4,
    transactions::transaction_resume_commit_v3,
    transactions::transaction_resume_commit_v4,
    transactions::transaction_resume_unknown_v4,
    unusual::binding::a_bind_with_no_usable_answer_is_repeated_on_a_new_connection,
    unusual::binding::ids_are_forgotten_when_the_endpoint_is_another_one,
    unusual::capabilities::a_bind_that_needs_a_missing_feature_is_not_sent,
    unusual::consuming::a_gap_that_is_not_filled_ends_the_connection,
    unusual::publishing::the_widest_window_is_asked_for_and_kept_to,
    unusual::publishing::a_refusal_or_a_window_of_zero_leaves_the_session_up_and_asking,
    unusual::transactions::an_ack_covers_what_is_waiting_and_grants_the_room_that_is_left,
    unusual::transactions::unbinding_a_flow_that_was_taken_from_fails_the_commit,
];

thread_local! {
    static PLAYED: RefCell<BTreeSet<&'static str>> = RefCell::default();
    static CITED: RefCell<BTreeSet<&'static str>> = RefCell::default();
}

/// The first column of the page's tables.
fn documented() -> BTreeSet<&'static str> {
    let rows = include_str!("../../../docs/differences.md").lines();
    let entry = |row: &'static str| Some(row.strip_prefix("| **")?.split_once("** |")?.0);
    rows.filter_map(entry).collect()
}

/// Notes that the running test shows this entry of the page.
#[track_caller]
pub(crate) fn cite(entry: &'static str) {
    assert!(documented().contains(entry), "{entry:?} is undocumented");
    CITED.with_borrow_mut(|cited| cited.insert(entry));
}

pub(crate) fn note_played(conversation: &'static str) {
    PLAYED.with_borrow_mut(|played| played.insert(conversation));
}

#[test]
fn every_conversation_is_played_to_its_end_and_every_documented_difference_is_shown() {
    TESTS.iter().for_each(|test| test());
    let recorded: BTreeSet<_> = RECORDED.iter().map(|it| &*it.conversation).collect();
    let unplayed = &recorded - &PLAYED.take();
    assert!(unplayed.is_empty(), "no test plays {unplayed:?}");
    let unshown = &documented() - &CITED.take();
    assert!(unshown.is_empty(), "no test shows {unshown:?}");
}
