//! Subscription changes that await the broker's word, found by tag, by deadline or by filter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use spinwire_codec::SubscriptionAction;
use spinwire_runtime::Nanos;

use crate::Error;
use crate::dispatch::Route;
use crate::shared::Answer;

/// Shared by the filters of one call, so that the last to finish can tell that it is.
pub(super) type Batch = Option<Arc<Answer<Result<(), Error>>>>;

pub(super) struct Pending {
    pub(super) action: SubscriptionAction,
    pub(super) filter: String,
    pub(super) route: Route,
    pub(super) deadline: Nanos,
    pub(super) batch: Batch,
}

#[derive(Default)]
pub(super) struct PendingChanges {
    by_tag: BTreeMap<u32, Pending>,
    by_deadline: BTreeSet<(Nanos, u32)>,
    by_filter: BTreeSet<(String, u32)>,
}

impl PendingChanges {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.by_tag.len()
    }

    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        let first = self.by_deadline.first();
        first.map_or(Nanos::NEVER, |&(deadline, _)| deadline)
    }

    /// In the order in which they were asked for.
    pub(super) fn iter(&self) -> impl Iterator<Item = (u32, &Pending)> {
        self.by_tag.iter().map(|(&tag, change)| (tag, change))
    }

    pub(super) fn concerns(&self, filter: &str) -> bool {
        let next = self.by_filter.range((filter.to_owned(), 0)..).next();
        next.is_some_and(|(found, _)| found == filter)
    }

    pub(super) fn insert(&mut self, tag: u32, change: Pending) {
        self.by_deadline.insert((change.deadline, tag));
        self.by_filter.insert((change.filter.clone(), tag));
        self.by_tag.insert(tag, change);
    }

    pub(super) fn remove(&mut self, tag: u32) -> Option<Pending> {
        let change = self.by_tag.remove(&tag)?;
        self.by_deadline.remove(&(change.deadline, tag));
        self.by_filter.remove(&(change.filter.clone(), tag));
        Some(change)
    }

    /// Takes out a change whose deadline is no later than `now`.
    pub(super) fn pop_due(&mut self, now: Nanos) -> Option<Pending> {
        let &(deadline, tag) = self.by_deadline.first()?;
        (deadline <= now).then(|| self.remove(tag))?
    }
}
