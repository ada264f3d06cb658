//! Statistics that one thread writes and any thread reads.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// A statistic that costs its writer a plain store and its readers no lock.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to the count. Only one thread may use this, or updates get lost.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    /// Adds to a count that several threads write, at the price of a locked instruction.
    #[inline]
    pub fn add_shared(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// Replaces the value, for a level that also falls.
    #[inline]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// The current value.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// Declares a set of statistics once, as a public snapshot of `u64`s and as the crate's live
/// [`Counter`]s, whose `snapshot` method reads them.
///
/// ```
/// spinwire_runtime::counters! {
///     /// What has happened so far.
///     pub struct Counters, live in LiveCounters {
///         /// Frames read.
///         frames,
///     }
/// }
/// let live = LiveCounters::default();
/// live.frames.add(2);
/// assert_eq!(live.snapshot().frames, 2);
/// ```
#[macro_export]
macro_rules! counters {
    ($(#[$doc:meta])* pub struct $snapshot:ident, live in $live:ident {
        $($(#[$field_doc:meta])* $field:ident),* $(,)?
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct $snapshot {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        /// Aligned so that its writer shares no cache line with a neighbouring field's readers.
        #[derive(Debug, Default)]
        #[repr(align(128))]
        pub(crate) struct $live {
            $(pub(crate) $field: $crate::Counter,)*
        }

        impl $live {
            pub(crate) fn snapshot(&self) -> $snapshot {
                $snapshot { $($field: self.$field.get(),)* }
            }
        }
    };
}
