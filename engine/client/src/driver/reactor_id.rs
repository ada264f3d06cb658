//! Knowing whether the current thread is in the middle of polling a given reactor, in which case
//! waiting for that reactor could never end.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

thread_local! {
    static POLLING: Cell<Option<ReactorId>> = const { Cell::new(None) };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReactorId(u64);

impl ReactorId {
    pub(crate) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }

    /// Marks the thread as polling this reactor until the guard is dropped.
    #[inline]
    pub(crate) fn enter(self) -> impl Drop {
        struct Restore(Option<ReactorId>);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                POLLING.set(self.0);
            }
        }

        Restore(POLLING.replace(Some(self)))
    }

    /// Marks the thread as this reactor's own, between polls too: handlers are dropped there.
    #[inline]
    pub(crate) fn adopt_thread(self) {
        POLLING.set(Some(self));
    }

    pub(crate) fn is_current(self) -> bool {
        POLLING.get() == Some(self)
    }
}
