//! Deciding when a buffer that has grown should shrink again.

/// The room that a buffer never gives back, in bytes.
pub(super) const MIN_CAPACITY: usize = 16 << 10;

/// The most bytes that a buffer has held lately.
#[derive(Debug, Default)]
pub(super) struct Peak(usize);

impl Peak {
    #[inline]
    pub(super) fn note(&mut self, len: usize) {
        self.0 = self.0.max(len);
    }

    /// Ends a period, and returns the capacity to keep. The margin is wide so that steady traffic
    /// does not make a buffer shrink and grow by turns.
    pub(super) fn capacity_to_keep(&mut self, len: usize, capacity: usize) -> usize {
        let peak = std::mem::replace(&mut self.0, len);
        match peak < capacity / 16 {
            true => (peak * 4).max(MIN_CAPACITY),
            false => capacity,
        }
    }
}
