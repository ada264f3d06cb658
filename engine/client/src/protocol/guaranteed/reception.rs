//! What one consumer flow has received, what it has settled, and what the broker has been told.
//!
//! An acknowledgement names exactly the ids that the application settled. A range over unused ids
//! would be shorter, but could remove a message that was never seen.

use std::collections::VecDeque;

use spinwire_codec::GuaranteedHeader;
use spinwire_codec::assured::{Ack, AckRange, Consumed, Outcome};
use spinwire_runtime::Nanos;

use crate::flow::Verdict;
use crate::{AckMode, Flow, Receipt, Settlement};

/// How many runs of settled ids are remembered, to recognise them when they come again after an
/// outage. A message that has been forgotten is delivered again, marked as redelivered.
const HISTORY_LEN: usize = 4096;

/// No message has this id, which stands for "nothing yet" on the wire too.
const NO_ID: u64 = 0;

/// What to do with a delivery.
pub(super) enum Arrival {
    /// Hand it to the application, which may have seen it before if it is a repeat.
    Wanted { is_repeat: bool },
    /// The application holds it, or is done with it.
    Duplicate,
    /// One before it is missing, or there is no room for it.
    Gap,
}

/// What the open transaction has taken from a flow.
#[derive(Clone, Copy, Default)]
struct Taken {
    first_id: u64,
    last_id: u64,
    count: u32,
}

pub(super) struct Reception {
    flow: Flow,
    /// The highest id received.
    last_id: u64,
    /// The highest id that the broker has been told of ahead of its handling, and the most that
    /// `last_serial` can be by then.
    expected_id: u64,
    expected_serial: u64,
    last_serial: u64,
    /// The message in each of the ledger's slots.
    ids: Box<[u64]>,
    /// In the order freed, which keeps `ids` nearly sorted from `finger` round.
    free: VecDeque<u32>,
    finger: usize,
    unsent: Vec<AckRange>,
    history: VecDeque<AckRange>,
    /// How many of the newest runs of `history` the broker may have missed.
    to_repeat: usize,
    taken: Taken,
    /// Whether the application has settled a message of a transaction that cannot commit now.
    took_forgotten: bool,
    /// Whether the broker takes failures and rejections.
    takes_negatives: bool,
    /// Whether one has been left unsaid for that reason.
    lacked_negatives: bool,
    limit: u32,
    /// An ack is due after more deliveries than this, or more settlements than that.
    threshold: u32,
    settled_threshold: u32,
    /// The window last granted, and the deliveries and settlements since.
    granted: u8,
    received: u32,
    settled: u32,
    is_urgent: bool,
    /// When the next ack is due at the latest.
    pub(super) timer: Nanos,
}

impl Reception {
    pub(super) fn new(flow: Flow) -> Self {
        let (capacity, config) = (flow.ledger().capacity(), flow.config());
        let is_transacted = flow.is_transacted();
        Self {
            last_id: NO_ID,
            expected_id: NO_ID,
            expected_serial: 0,
            last_serial: 0,
            ids: vec![NO_ID; capacity].into(),
            free: (0..capacity as u32).collect(),
            finger: 0,
            unsent: Vec::with_capacity(Ack::MAX_RANGES),
            history: VecDeque::with_capacity(if is_transacted { 0 } else { HISTORY_LEN }),
            to_repeat: 0,
            taken: Taken::default(),
            took_forgotten: false,
            takes_negatives: false,
            lacked_negatives: false,
            limit: match is_transacted {
                true => config.unsettled_limit().min(config.window.into()),
                false => config.unsettled_limit(),
            },
            threshold: 0,
            settled_threshold: 0,
            granted: 0,
            received: 0,
            settled: 0,
            is_urgent: false,
            timer: Nanos::NEVER,
            flow,
        }
    }

    pub(super) fn last_id(&self) -> Option<u64> {
        (self.last_id != NO_ID).then_some(self.last_id)
    }

    /// Takes up a new binding. Its first ack is due at once, unless it is on standby.
    pub(super) fn start(
        &mut self,
        max_unacked: Option<u32>,
        takes_negatives: bool,
        is_active: bool,
    ) {
        let config = self.flow.config();
        let span = (self.limit.min(config.window.into())).min(max_unacked.unwrap_or(u32::MAX));
        self.threshold = span * u32::from(config.ack_threshold) / 100;
        // The broker stops at its own limit, which only settlements lift.
        self.settled_threshold = max_unacked.map_or(u32::MAX, |limit| limit / 2);
        self.expected_id = NO_ID;
        self.takes_negatives = takes_negatives;
        self.to_repeat = self.history.len();
        self.is_urgent = is_active;
    }

    pub(super) fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Takes note that up to `count` messages, the last with this id, are about to be handled.
    /// Returns whether that is worth an ack now.
    pub(super) fn expect(&mut self, last_id: u64, count: u32) -> bool {
        // A commit names what has arrived, so a transaction's flow must have all of that in hand.
        let is_worthwhile = self.received + count > self.threshold
            && last_id > self.last_id
            && count as usize <= self.free.len()
            && !self.flow.is_transacted();
        if is_worthwhile {
            (self.expected_id, self.is_urgent) = (last_id, true);
            self.expected_serial = self.last_serial + u64::from(count);
        }
        is_worthwhile
    }

    #[inline(always)]
    pub(super) fn classify(&mut self, now: Nanos, header: &GuaranteedHeader) -> Arrival {
        let id = header.message_id;
        if header.previous_id > self.last_id || id == NO_ID {
            return Arrival::Gap;
        }
        if self.timer == Nanos::NEVER {
            self.timer = now + self.flow.config().ack_timer;
        }
        let is_repeat = id <= self.last_id;
        if is_repeat && self.is_known(id) {
            self.received += 1;
            return Arrival::Duplicate;
        }
        match self.free.is_empty() {
            true => Arrival::Gap,
            false => Arrival::Wanted { is_repeat },
        }
    }

    /// If the message is known as settled, the broker is told again.
    #[cold]
    fn is_known(&mut self, id: u64) -> bool {
        // Neither has anything to tell the broker, or to gain from a repeat.
        if self.flow.config().browses || self.flow.is_transacted() {
            return true;
        }
        let covers = |run: &AckRange| (run.first..=run.last).contains(&id);
        if let Some(age) = self.history.iter().rev().position(covers) {
            self.to_repeat = self.to_repeat.max(age + 1);
            self.is_urgent = true;
            return true;
        }
        let mut slots = (self.finger..self.ids.len()).chain(0..self.finger);
        let held = slots.find(|&slot| self.ids[slot] == id);
        self.finger = held.unwrap_or(self.finger);
        held.is_some() || self.unsent.iter().any(covers)
    }

    /// Takes in a [wanted](Arrival::Wanted) message. Returns its receipt, and what
    /// [`retract`](Self::retract) needs.
    #[inline(always)]
    pub(super) fn admit(&mut self, id: u64) -> (Receipt, u64) {
        let slot = self.free.pop_front().expect("a wanted message has room");
        self.last_serial += 1;
        let receipt = Receipt {
            flow: self.flow.id(),
            slot,
            serial: self.last_serial,
        };
        self.ids[slot as usize] = id;
        self.flow.ledger().hold(receipt);
        self.received += u32::from(!self.is_expected(id));
        let last_id = self.last_id;
        self.last_id = last_id.max(id);
        (receipt, last_id)
    }

    /// Undoes the last [`admit`](Self::admit), of a message that nobody has seen.
    pub(super) fn retract(&mut self, receipt: Receipt, last_id: u64) {
        self.flow.ledger().revoke(receipt.slot);
        let id = std::mem::replace(&mut self.ids[receipt.slot as usize], NO_ID);
        self.free.push_front(receipt.slot);
        self.last_serial -= 1;
        self.last_id = last_id;
        self.received -= u32::from(!self.is_expected(id));
    }

    /// Whether an ack has covered this new message already.
    #[inline(always)]
    fn is_expected(&self, id: u64) -> bool {
        self.last_id < id && id <= self.expected_id
    }

    /// Gathers the application's settlements. Returns false if it stopped at a full ack.
    #[inline]
    pub(super) fn collect(&mut self, now: Nanos) -> bool {
        while self.unsent.len() < Ack::MAX_RANGES {
            let Some((slot, verdict)) = self.flow.ledger().collect() else {
                if self.settled > 0 && self.timer == Nanos::NEVER {
                    self.timer = now + self.flow.config().ack_timer;
                }
                return true;
            };
            self.note_verdict(slot, verdict);
        }
        false
    }

    /// Settles a message that has just been handled on this thread, without going round by the
    /// ledger's queue.
    #[inline(always)]
    pub(super) fn settle(&mut self, receipt: Receipt, verdict: Verdict) {
        if self.unsent.len() == Ack::MAX_RANGES {
            let _ = self.flow.conclude(receipt, verdict);
        } else if self.flow.ledger().release(receipt) {
            self.note_verdict(receipt.slot, verdict);
        }
    }

    #[inline(always)]
    fn note_verdict(&mut self, slot: u32, verdict: Verdict) {
        let id = std::mem::replace(&mut self.ids[slot as usize], NO_ID);
        self.free.push_back(slot);
        self.settled += 1;
        if self.flow.is_transacted() {
            return self.note_taken(id);
        }
        let outcome = match verdict.filter(|_| id != NO_ID) {
            None => return,
            Some(Settlement::Accepted) => Outcome::Accepted,
            Some(_) if self.flow.config().browses => return,
            Some(_) if !self.takes_negatives => return self.lacked_negatives = true,
            Some(Settlement::Failed) => Outcome::Failed,
            Some(Settlement::Rejected) => Outcome::Rejected,
        };
        self.is_urgent |=
            outcome != Outcome::Accepted || self.flow.config().ack_mode != AckMode::Lazy;
        let run = AckRange {
            first: id,
            last: id,
            outcome,
        };
        if !self.unsent.last_mut().is_some_and(|last| extend(last, run)) {
            self.unsent.push(run);
        }
    }

    fn note_taken(&mut self, id: u64) {
        if id == NO_ID {
            return self.took_forgotten = true;
        }
        if self.taken.count == 0 {
            self.taken.first_id = id;
        }
        self.taken.last_id = id;
        self.taken.count = self.taken.count.saturating_add(1);
    }

    pub(super) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty() || self.to_repeat > 0
    }

    pub(super) fn take_lacked_negatives(&mut self) -> bool {
        std::mem::take(&mut self.lacked_negatives)
    }

    /// How many more messages may come.
    #[inline]
    pub(super) fn room(&self) -> u8 {
        let expected = match self.is_expected(self.expected_id) {
            true => self.expected_serial.saturating_sub(self.last_serial) as u32,
            false => 0,
        };
        let held = (self.ids.len() - self.free.len()) as u32 + expected;
        let limit = self.limit.min(self.flow.max_unsettled());
        match self.flow.is_running() {
            true => (limit.saturating_sub(held)).min(self.flow.config().window.into()) as u8,
            false => 0,
        }
    }

    /// Whether the broker should be told now that the window is `window`.
    #[inline]
    pub(super) fn is_ack_due(&self, now: Nanos, window: u8) -> bool {
        let credit = u32::from(self.granted).saturating_sub(self.received);
        self.is_urgent
            || self.received > self.threshold
            || self.settled > self.settled_threshold
            || (credit == 0) != (window == 0)
            || self.unsent.len() == Ack::MAX_RANGES
            || now >= self.timer
    }

    /// Has `send` send an ack. Returns false if another must follow.
    #[inline]
    pub(super) fn acknowledge(
        &mut self,
        flow_id: u32,
        window: u8,
        send: impl FnOnce(Ack<'_>),
    ) -> bool {
        let fresh = self.unsent.len();
        let repeats = self.to_repeat.min(Ack::MAX_RANGES - fresh);
        let oldest = self.history.len() - self.to_repeat;
        self.unsent
            .extend(self.history.range(oldest..oldest + repeats));
        self.to_repeat -= repeats;
        send(Ack {
            flow_id,
            last_id_acked: self.last_id.max(self.expected_id),
            window: Some(window),
            ranges: self.unsent[..].into(),
            ..Ack::default()
        });
        for index in 0..fresh {
            self.remember(self.unsent[index]);
        }
        self.unsent.clear();
        self.note_granted(window);
        self.is_urgent = self.to_repeat > 0;
        !self.is_urgent
    }

    fn remember(&mut self, run: AckRange) {
        // A failed one too, since it comes back under a new id.
        if self
            .history
            .back_mut()
            .is_some_and(|last| extend(last, run))
        {
            return;
        }
        if self.history.len() == HISTORY_LEN {
            self.history.pop_front();
        }
        self.history.push_back(run);
        if self.to_repeat > 0 {
            self.to_repeat = self.history.len().min(self.to_repeat + 1);
        }
    }

    pub(super) fn note_granted(&mut self, window: u8) {
        (self.granted, self.received, self.settled) = (window, 0, 0);
        (self.is_urgent, self.timer) = (false, Nanos::NEVER);
    }

    /// Whether the open transaction has taken anything from this flow.
    pub(super) fn has_taken(&self) -> bool {
        self.taken.count > 0
    }

    pub(super) fn take_took_forgotten(&mut self) -> bool {
        std::mem::take(&mut self.took_forgotten)
    }

    /// This flow's part in a commit, which also serves as its ack.
    pub(super) fn consumed(&mut self, flow_id: u32) -> Consumed {
        let window = self.room();
        self.note_granted(window);
        Consumed {
            flow_id,
            first_id: self.taken.first_id,
            last_id: self.taken.last_id,
            count: self.taken.count,
            last_id_received: self.last_id,
            window: window.into(),
        }
    }

    pub(super) fn begin_transaction(&mut self) {
        (self.taken, self.took_forgotten) = (Taken::default(), false);
    }

    /// After a rollback the broker starts again from the oldest message, with a full window.
    pub(super) fn restart(&mut self) {
        self.forget();
        self.is_urgent |= self.granted != self.flow.config().window;
    }

    /// Makes stale the receipts that the application still holds.
    pub(super) fn revoke_receipts(&mut self) {
        while self
            .flow
            .waiting()
            .is_some_and(|queue| queue.pop().is_some())
        {}
        for (slot, id) in (0..).zip(&mut self.ids) {
            if *id != NO_ID && self.flow.ledger().revoke(slot) {
                *id = NO_ID;
                self.free.push_back(slot);
            }
        }
    }

    /// Starts afresh, because the broker has, and its ids may now mean other messages. Receipts go
    /// stale, and what was settled and not yet sent will be delivered again.
    pub(super) fn forget(&mut self) {
        self.revoke_receipts();
        // An id that is left has been taken, though the ledger's queue may not show it yet.
        let is_taking = self.flow.is_transacted() && self.ids.iter().any(|&id| id != NO_ID);
        self.took_forgotten |= self.has_taken() || is_taking;
        self.ids.fill(NO_ID);
        self.taken = Taken::default();
        self.unsent.clear();
        self.history.clear();
        self.expected_id = NO_ID;
        (self.last_id, self.to_repeat, self.received) = (NO_ID, 0, 0);
    }
}

/// Makes one run of two, if `next` follows on from `run`.
#[inline]
fn extend(run: &mut AckRange, next: AckRange) -> bool {
    let follows = run.outcome == next.outcome && run.last.checked_add(1) == Some(next.first);
    if follows {
        run.last = next.last;
    }
    follows
}
