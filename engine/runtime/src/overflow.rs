//! Memory: buffers made at start-up, and the budget for what does not fit in them.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::{fmt, hint};

const PAGE: usize = 4096;

/// A zeroed buffer whose pages are all mapped, so that first use takes no page fault.
pub fn resident_buffer(len: usize) -> Box<[u8]> {
    let mut buffer = vec![0; len].into_boxed_slice();
    touch_pages(&mut buffer);
    buffer
}

pub(crate) fn touch_pages<T: Default>(buffer: &mut [T]) {
    for item in buffer.iter_mut().step_by(PAGE / size_of::<T>()) {
        *hint::black_box(item) = T::default();
    }
}

#[derive(Debug)]
struct Account {
    limit: usize,
    total: Arc<AtomicUsize>,
    own: AtomicUsize,
}

/// A limit on the bytes held in [`Spill`]s. Clones draw on the same account.
///
/// An account that holds nothing is admitted one spill of any size, so the largest message always
/// gets through. A limit of zero admits none.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Account>);

impl Budget {
    /// A budget of `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self::account(limit, Arc::default())
    }

    /// Another account under the same limit. With one for each direction, a backlog in one cannot
    /// stop the other for good.
    pub fn sibling(&self) -> Self {
        Self::account(self.0.limit, Arc::clone(&self.0.total))
    }

    fn account(limit: usize, total: Arc<AtomicUsize>) -> Self {
        Self(Arc::new(Account {
            limit,
            total,
            own: AtomicUsize::new(0),
        }))
    }

    /// Whether nothing is ever admitted.
    pub fn is_zero(&self) -> bool {
        self.0.limit == 0
    }

    /// Whether this account holds something and the limit has been passed.
    #[inline]
    pub fn is_overdrawn(&self) -> bool {
        self.0.own.load(Acquire) > 0 && self.0.total.load(Acquire) > self.0.limit
    }

    /// Allocates `len` zeroed bytes, if the budget has room.
    pub fn try_spill(&self, len: usize) -> Option<Spill> {
        let Account { limit, total, own } = &*self.0;
        let within_limit = |held: usize| held.checked_add(len).filter(|sum| sum <= limit);
        if total.fetch_update(AcqRel, Acquire, within_limit).is_ok() {
            own.fetch_add(len, AcqRel);
        } else if *limit > 0 && own.compare_exchange(0, len, AcqRel, Acquire).is_ok() {
            total.fetch_add(len, AcqRel);
        } else {
            return None;
        }
        Some(self.allocate(len))
    }

    /// Allocates `len` zeroed bytes whatever the limit, for what is bounded in another way.
    pub fn force_spill(&self, len: usize) -> Spill {
        self.0.own.fetch_add(len, AcqRel);
        self.0.total.fetch_add(len, AcqRel);
        self.allocate(len)
    }

    /// The bytes must have been charged already.
    fn allocate(&self, len: usize) -> Spill {
        Spill {
            bytes: vec![0; len].into_boxed_slice(),
            budget: self.clone(),
        }
    }
}

/// Bytes on the heap, charged to a [`Budget`] until they are dropped.
pub struct Spill {
    bytes: Box<[u8]>,
    budget: Budget,
}

impl Deref for Spill {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Spill {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Drop for Spill {
    fn drop(&mut self) {
        self.budget.0.total.fetch_sub(self.len(), AcqRel);
        self.budget.0.own.fetch_sub(self.len(), AcqRel);
    }
}

impl fmt::Debug for Spill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spill({} bytes)", self.len())
    }
}
