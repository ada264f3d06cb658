//! The state of one consumer's or browser's flow.

use std::collections::VecDeque;
use std::ops::Range;

use crate::protocol::ConnectionId;
use crate::spool::Mark;

/// A message that has been sent on a flow.
#[derive(Clone, Copy, Debug)]
pub(super) struct Delivery {
    pub(super) id: u64,
    pub(super) sequence: u64,
}

#[derive(Debug)]
pub(super) struct Flow {
    pub(super) id: u32,
    pub(super) connection: ConnectionId,
    /// The tag of its bind.
    pub(super) tag: Option<u32>,
    /// The transacted session that settles its messages.
    pub(super) session: Option<u64>,
    /// For a browser: the sequence from which it goes on.
    pub(super) browse_from: Option<u64>,
    pub(super) no_local: bool,
    pub(super) wants_updates: bool,
    /// Nothing is delivered before the response that waits for this mark.
    pub(super) starts_at: Mark,
    /// How many messages may follow `received`.
    pub(super) window: usize,
    /// The highest id that the client is known to have.
    pub(super) received: u64,
    /// The id of the last message sent, or zero after a start.
    pub(super) previous_id: u64,
    /// In the order of their ids.
    pub(super) unsettled: VecDeque<Delivery>,
    /// Unsettled deliveries up to this id come from before a rebind or a restart, and are repeated.
    pub(super) inherited: u64,
    /// The second at which inherited messages that are still unsettled are delivered afresh.
    pub(super) inheritance_ends: Option<u64>,
}

impl Flow {
    /// The index of the first unsettled delivery after `id`.
    pub(super) fn index_after(&self, id: u64) -> usize {
        (self.unsettled).partition_point(|delivery| delivery.id <= id)
    }

    pub(super) fn window_is_open(&self) -> bool {
        // Too many are on their way if the oldest of the last `window` has not arrived.
        match self.unsettled.len().checked_sub(self.window) {
            Some(index) => (self.unsettled.get(index)).is_some_and(|old| old.id <= self.received),
            None => true,
        }
    }

    pub(super) fn note_transport_ack(&mut self, id: u64, window: usize) {
        self.received = self
            .received
            .max(id.min(self.previous_id.max(self.inherited)));
        self.window = window;
    }

    /// The next inherited delivery to repeat.
    pub(super) fn next_repeat(&self) -> Option<Delivery> {
        if self.previous_id >= self.inherited || self.browse_from.is_some() {
            return None;
        }
        let next = self.unsettled.get(self.index_after(self.previous_id));
        next.copied().filter(|next| next.id <= self.inherited)
    }

    /// Whether a client whose last message was `id` had it from this flow. No other flow of the
    /// endpoint has used that id.
    pub(super) fn could_end_at(&self, id: u64) -> bool {
        self.received == id || !indices(&self.unsettled, id, id).is_empty()
    }
}

/// The indices of the deliveries with ids from `first` to `last`, however far apart those are.
pub(super) fn indices(deliveries: &VecDeque<Delivery>, first: u64, last: u64) -> Range<usize> {
    let start = deliveries.partition_point(|delivery| delivery.id < first);
    let end = deliveries.partition_point(|delivery| delivery.id <= last);
    start.min(end)..end
}
