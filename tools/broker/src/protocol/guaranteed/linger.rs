//! What outlives its connection, and for how long.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

/// How many of one kind may wait for their client. Past that, those due first go early.
const MAX_LINGERING: usize = 10_000;

/// What clients can resume, by number.
#[derive(Debug)]
pub(crate) struct Resumable<T> {
    pub(super) table: BTreeMap<u64, T>,
    /// Those that wait for their client.
    pub(super) lingering: Linger,
}

impl<T> Default for Resumable<T> {
    fn default() -> Self {
        Self {
            table: BTreeMap::new(),
            lingering: Linger::default(),
        }
    }
}

impl<T> Index<u64> for Resumable<T> {
    type Output = T;

    fn index(&self, number: u64) -> &T {
        &self.table[&number]
    }
}

impl<T> IndexMut<u64> for Resumable<T> {
    fn index_mut(&mut self, number: u64) -> &mut T {
        self.table.get_mut(&number).expect("the number is in use")
    }
}

/// Numbers, and the second at which each is given up. Time counts only while the broker runs.
#[derive(Debug, Default)]
pub(super) struct Linger {
    deadlines: BTreeMap<u64, u64>,
    in_order: BTreeSet<(u64, u64)>,
}

impl Linger {
    pub(super) fn is_empty(&self) -> bool {
        self.deadlines.is_empty()
    }

    pub(super) fn start(&mut self, number: u64, deadline: u64) {
        self.cancel(number);
        self.deadlines.insert(number, deadline);
        self.in_order.insert((deadline, number));
    }

    pub(super) fn cancel(&mut self, number: u64) {
        if let Some(deadline) = self.deadlines.remove(&number) {
            self.in_order.remove(&(deadline, number));
        }
    }

    pub(super) fn pop_due(&mut self, second: u64) -> Option<u64> {
        let &(deadline, number) = self.in_order.first()?;
        (deadline < second || self.in_order.len() > MAX_LINGERING).then(|| {
            self.cancel(number);
            number
        })
    }
}
