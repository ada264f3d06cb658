//! Transactions: each takes effect whole or not at all, and its verdict says which.

use spinwire::{CommitError, Message};

use super::{Binding, Model, Moment, Origin, Route, Serial, broken, check};
use crate::tally::Happening;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Open,
    /// A commit has been started, and nothing shows yet how it went.
    Committing,
    /// Shown by its verdict, or by the arrival of something that it published.
    Committed(Moment),
    RolledBack,
}

pub(super) struct Transaction {
    stage: Stage,
    has_verdict: bool,
    /// The queue and the serial of each message that it received.
    inputs: Vec<(usize, Serial)>,
    /// Whether a commit would be bound to show.
    reaches_a_queue: bool,
}

impl Transaction {
    pub(super) fn add_output(&mut self, route: Route) {
        self.reaches_a_queue |= route != Route::NO_DURABLE_QUEUE;
    }

    pub(super) fn is_committed(&self) -> bool {
        matches!(self.stage, Stage::Committed(_))
    }

    pub(super) fn may_be_committed(&self) -> bool {
        self.is_committed() || self.stage == Stage::Committing
    }
}

impl Model {
    pub(crate) fn begin_transaction(&mut self) -> usize {
        self.transactions.push(Transaction {
            stage: Stage::Open,
            has_verdict: false,
            inputs: Vec::new(),
            reaches_a_queue: false,
        });
        self.transactions.len() - 1
    }

    pub(crate) fn take(&mut self, id: usize, binding: &mut Binding, received: &Message<'_>) {
        let serial = self.deliver(binding, received);
        trace!("has m{serial} in transaction {id}");
        self.transactions[id].inputs.push((binding.queue, serial));
        self.queues[binding.queue].entries[serial].takers.push(id);
    }

    pub(crate) fn start_commit(&mut self, id: usize) {
        trace!("commits transaction {id}");
        self.transactions[id].stage = Stage::Committing;
    }

    pub(crate) fn note_verdict(&mut self, id: usize, verdict: &Result<(), CommitError>) {
        trace!("has the verdict on transaction {id}: {verdict:?}");
        let transaction = &mut self.transactions[id];
        match (verdict, transaction.stage) {
            (Err(CommitError::InDoubt(_)), Stage::Committing | Stage::Committed(_)) => return,
            (Ok(()), Stage::Committing | Stage::Committed(_)) => {
                Happening::Committed.count();
                self.note_committed(id);
            }
            (Err(CommitError::RolledBack(_)), Stage::Committing) => {
                Happening::CommitRefused.count();
                transaction.stage = Stage::RolledBack;
            }
            (Err(CommitError::RolledBackAsAsked), Stage::Open) => {
                Happening::RolledBackAsAsked.count();
                transaction.stage = Stage::RolledBack;
            }
            (_, stage) => broken!(WholeOrAbsent, "{id} is {stage:?} but got {verdict:?}"),
        }
        self.transactions[id].has_verdict = true;
    }

    pub(super) fn note_output_seen(&mut self, id: usize, serial: Serial) {
        let Transaction { stage, .. } = self.transactions[id];
        check!(
            self.transactions[id].may_be_committed(),
            WholeOrAbsent,
            "m{serial} was delivered, but its transaction {id} is {stage:?}"
        );
        self.note_committed(id);
    }

    fn note_committed(&mut self, id: usize) {
        if self.transactions[id].is_committed() {
            return;
        }
        self.transactions[id].stage = Stage::Committed(self.tick());
        for &(queue, serial) in &self.transactions[id].inputs {
            check!(
                self.commits_of(queue, serial).count() <= 1 + self.messages[serial].resends,
                WholeOrAbsent,
                "transaction {id} consumed m{serial} of q{queue} a second time"
            );
        }
    }

    fn commits_of(&self, queue: usize, serial: Serial) -> impl Iterator<Item = Moment> {
        let takers = self.queues[queue].entries[serial].takers.iter();
        takers.filter_map(|&id| match self.transactions[id].stage {
            Stage::Committed(moment) => Some(moment),
            _ => None,
        })
    }

    /// A delivery that the broker made after `sent_after` cannot be of what was consumed by then.
    pub(super) fn check_not_consumed(&self, queue: usize, serial: Serial, sent_after: Moment) {
        let commits = self.commits_of(queue, serial);
        check!(
            commits.filter(|&at| at <= sent_after).count() <= self.messages[serial].resends,
            WholeOrAbsent,
            "m{serial} came again from q{queue} after a commit had consumed it"
        );
    }

    /// At most what the transactions that were never ended have left on the broker.
    pub(crate) fn abandoned_bytes(&self) -> u64 {
        const MAX_OVERHEAD: u64 = 128;
        let is_abandoned = |origin| matches!(origin, Origin::Transaction(id) if !self.transactions[id].has_verdict);
        let messages = self.messages.iter().filter(|it| is_abandoned(it.origin));
        messages
            .map(|it| it.payload.len() as u64 + MAX_OVERHEAD)
            .sum()
    }

    /// With every queue drained, a commit that has not shown did not happen, so it consumed nothing.
    pub(super) fn resolve_unanswered_commits(&mut self) {
        for transaction in self.transactions.iter_mut().filter(|it| !it.has_verdict) {
            Happening::UnansweredCommitWhole.count_if(transaction.is_committed());
            if transaction.stage == Stage::Committing && transaction.reaches_a_queue {
                Happening::UnansweredCommitAbsent.count();
                transaction.stage = Stage::RolledBack;
            }
        }
    }
}
