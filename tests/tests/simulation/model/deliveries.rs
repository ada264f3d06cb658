//! What each queue owes, and what its consumers have had.
//!
//! Applications do not see deliveries in the order in which the broker made them: one that was
//! paused may read a first delivery long after another has had the second. So each check is either
//! blind to that order, or uses a moment before which the broker cannot have sent the message.

use std::collections::{BTreeMap, BTreeSet};

use spinwire::{Message, Settlement};

use super::{Model, Moment, Origin, Route, Serial, Trouble, broken, check};
use crate::tally::Happening;

pub(super) struct Queue {
    is_exclusive: bool,
    /// Earlier messages need not be in it, since it may not have been there.
    owes_from: Serial,
    /// How many flows it has ever had.
    bindings: usize,
    /// By serial.
    pub(super) entries: Vec<Entry>,
}

/// The story of one message in one queue.
#[derive(Clone, Default)]
pub(super) struct Entry {
    first_seen: Option<Moment>,
    has_come_unflagged: bool,
    is_settled: bool,
    /// A later message that a flow got while this one was neither settled nor with that flow.
    overtaken_by: Option<Serial>,
    /// The transactions that received it.
    pub(super) takers: Vec<usize>,
}

impl Queue {
    pub(super) fn durable(is_exclusive: bool) -> Self {
        Self {
            is_exclusive,
            owes_from: 0,
            bindings: 0,
            entries: Vec::new(),
        }
    }

    pub(super) fn add_message(&mut self) {
        self.entries.push(Entry::default());
    }
}

/// One flow's view of its queue.
pub(crate) struct Binding {
    pub(super) queue: usize,
    /// All that the broker had sent it by this moment has been handled.
    caught_up: Moment,
    received: BTreeSet<Serial>,
    /// What it has received and not failed, with the number of interruptions before that.
    kept: BTreeMap<Serial, u32>,
    interruptions: u32,
    is_served: bool,
}

impl Binding {
    pub(crate) fn queue(&self) -> usize {
        self.queue
    }

    /// Whether it has had a message since the last call.
    pub(crate) fn take_is_served(&mut self) -> bool {
        std::mem::take(&mut self.is_served)
    }

    pub(crate) fn note_caught_up(&mut self, moment: Moment) {
        self.caught_up = self.caught_up.max(moment);
    }

    pub(crate) fn note_interrupted(&mut self) {
        self.interruptions += 1;
    }

    /// After a rollback, the queue starts again from its oldest message.
    pub(crate) fn note_rolled_back(&mut self) {
        self.received.clear();
    }
}

impl Model {
    /// `None` makes a temporary queue.
    pub(crate) fn bind(&mut self, queue: Option<usize>) -> Binding {
        let queue = queue.unwrap_or_else(|| {
            self.queues.push(Queue {
                is_exclusive: true,
                owes_from: Serial::MAX,
                bindings: 0,
                entries: vec![Entry::default(); self.messages.len()],
            });
            self.queues.len() - 1
        });
        self.queues[queue].bindings += 1;
        Binding {
            queue,
            caught_up: self.moment,
            received: BTreeSet::new(),
            kept: BTreeMap::new(),
            interruptions: 0,
            is_served: false,
        }
    }

    /// A temporary queue is in place, and may be a new one if it `is_fresh`.
    pub(crate) fn note_temporary_ready(&mut self, binding: &Binding, is_fresh: bool) {
        let owes_from = &mut self.queues[binding.queue].owes_from;
        if is_fresh || *owes_from == Serial::MAX {
            *owes_from = self.messages.len();
        }
    }

    /// A temporary queue goes with its flow, and its messages with it.
    pub(crate) fn note_flow_gone(&mut self, binding: &Binding) {
        if binding.queue >= self.durable_queues {
            self.queues[binding.queue].owes_from = Serial::MAX;
        }
    }

    /// A message for the session's own subscription. `had` holds those that came before.
    pub(crate) fn receive_direct(&mut self, had: &mut BTreeSet<Serial>, received: &Message<'_>) {
        let serial = self.identify(received);
        trace!("receives m{serial} directly");
        Happening::DeliveredDirect.count();
        let message = &self.messages[serial];
        check!(
            had.insert(serial) || message.resends > 0,
            NoUnflaggedDuplicate,
            "m{serial} reached a subscriber twice"
        );
    }

    /// A message for a handler.
    pub(crate) fn receive(&mut self, binding: &mut Binding, received: &Message<'_>) -> Serial {
        let serial = self.deliver(binding, received);
        let is_alone = self.queues[binding.queue].bindings == 1;
        let carries_on = is_alone && self.trouble < Trouble::BrokerForgot;
        let before = binding.kept.insert(serial, binding.interruptions);
        let is_needless = before.is_some_and(|then| then == binding.interruptions || carries_on);
        check!(
            !is_needless || self.messages[serial].resends > 0,
            NoNeedlessDuplicate,
            "m{serial} came twice on a flow that had not failed it"
        );
        serial
    }

    pub(super) fn deliver(&mut self, binding: &mut Binding, received: &Message<'_>) -> Serial {
        let (queue, is_flagged) = (binding.queue, received.is_redelivered());
        let serial = self.identify(received);
        trace!("receives m{serial} from q{queue}, redelivered: {is_flagged}");
        let is_attracted = self.attracts(queue, serial);
        check!(is_attracted, Intact, "m{serial} strayed into q{queue}");
        self.check_not_consumed(queue, serial, binding.caught_up);
        self.note_overtaken(binding, serial);
        binding.received.insert(serial);
        binding.is_served = true;

        let (now, message) = (self.tick(), &self.messages[serial]);
        let entry = &mut self.queues[queue].entries[serial];
        let first_seen = *entry.first_seen.get_or_insert(now);
        // A journal's repeat can reach the broker before what a dead process left in flight.
        let is_known_repeat = first_seen <= binding.caught_up && message.resends == 0;
        check!(
            is_flagged || !(entry.has_come_unflagged || is_known_repeat),
            NoUnflaggedDuplicate,
            "m{serial} came again from q{queue} as if it were new"
        );
        check!(
            !entry.is_settled || self.trouble > Trouble::None || message.resends > 0,
            NoNeedlessDuplicate,
            "m{serial} came again from q{queue}, although nothing kept its ack from the broker"
        );
        entry.has_come_unflagged |= !is_flagged;
        Happening::Delivered.count();
        Happening::Redelivered.count_if(first_seen < now);
        Happening::DirectMessageQueued.count_if(message.origin == Origin::Direct);
        Happening::DeliveredFromTemporaryQueue.count_if(queue >= self.durable_queues);
        serial
    }

    pub(crate) fn settle(&mut self, binding: &mut Binding, serial: Serial, how: Settlement) {
        trace!("settles m{serial} of q{} as {how:?}", binding.queue);
        self.tick();
        Happening::SettledAsRejected.count_if(how == Settlement::Rejected);
        if how == Settlement::Failed {
            Happening::SettledAsFailed.count();
            binding.kept.remove(&serial);
        } else {
            self.queues[binding.queue].entries[serial].is_settled = true;
        }
    }

    fn attracts(&self, queue: usize, serial: Serial) -> bool {
        match self.messages[serial].route {
            Route::Queue(addressed) => addressed == queue,
            Route::Topic(bits) => queue >= self.durable_queues || bits & 1 << queue != 0,
        }
    }

    /// Whether the message is known to have been put in the queue. One that anybody has received
    /// is in all its queues, unless it is direct.
    fn is_owed(&self, queue: usize, serial: Serial) -> bool {
        let message = &self.messages[serial];
        let is_stored = match message.origin {
            Origin::Direct => self.queues[queue].entries[serial].first_seen.is_some(),
            Origin::Publisher(_) => message.is_acknowledged || message.is_seen,
            Origin::Transaction(transaction) => self.transactions[transaction].is_committed(),
        };
        is_stored && serial >= self.queues[queue].owes_from && self.attracts(queue, serial)
    }

    fn may_be_removed(&self, entry: &Entry) -> bool {
        let may_commit = |&taker: &usize| self.transactions[taker].may_be_committed();
        entry.is_settled || entry.takers.iter().any(may_commit)
    }

    /// Whether it matters that a message was overtaken shows only later, if it proves to be owed.
    fn note_overtaken(&mut self, binding: &Binding, serial: Serial) {
        let (queue, stream) = (binding.queue, self.messages[serial].stream);
        if !self.queues[queue].is_exclusive {
            return;
        }
        for earlier in 0..serial {
            if self.messages[earlier].stream == stream
                && !self.may_be_removed(&self.queues[queue].entries[earlier])
                && !binding.received.contains(&earlier)
            {
                let entry = &mut self.queues[queue].entries[earlier];
                entry.overtaken_by.get_or_insert(serial);
            }
        }
    }

    pub(super) fn check_order(&self, queue: usize) {
        for (serial, entry) in self.queues[queue].entries.iter().enumerate() {
            // It may have been rejected the first time, and taken from the journal the second.
            let may_be_late = self.may_reject && self.messages[serial].resends > 0;
            if let Some(later) = entry.overtaken_by
                && self.is_owed(queue, serial)
                && entry.first_seen.is_some()
                && !may_be_late
            {
                broken!(ExclusiveOrder, "m{later} overtook m{serial} on q{queue}");
            }
        }
    }

    /// Whether a disk that holds this much is too small for some message that is still needed and
    /// all that was stored after it, which shows that the message has been moved.
    pub(crate) fn shows_compaction(&self, disk_bytes: u64) -> bool {
        let mut stored_since = vec![0; self.streams + 1];
        self.messages
            .iter()
            .enumerate()
            .rev()
            .any(|(serial, message)| {
                let owing =
                    || (0..self.durable_queues).filter(|&queue| self.is_owed(queue, serial));
                let stored = &mut stored_since[message.stream];
                *stored += owing().next().map_or(0, |_| message.payload.len() as u64);
                let is_needed =
                    |queue: usize| !self.may_be_removed(&self.queues[queue].entries[serial]);
                *stored > disk_bytes && owing().any(is_needed)
            })
    }

    /// The queue must hold at least what it owes and no application has let go.
    pub(crate) fn check_depth(&self, queue: usize, depth: usize) {
        let entries = self.queues[queue].entries.iter().enumerate();
        let kept: Vec<_> = entries
            .filter(|&(serial, entry)| self.is_owed(queue, serial) && !self.may_be_removed(entry))
            .map(|(serial, _)| serial)
            .collect();
        check!(
            kept.len() <= depth,
            NothingLost,
            "q{queue} holds {depth} messages, but nobody has settled {kept:?}"
        );
    }
}
