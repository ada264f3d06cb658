//! The set of flows that the reactor should look at. Any thread adds to it, without allocating.

use std::iter;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

const BITS: usize = u64::BITS as usize;

/// The most flows that a session can have.
pub(crate) const MAX_FLOWS: usize = BITS * BITS;

pub(crate) struct Attention {
    /// A bit for each word that is not zero, so that an idle poll takes one load.
    summary: AtomicU64,
    words: [AtomicU64; BITS],
}

impl Attention {
    pub(crate) fn new() -> Self {
        Self {
            summary: AtomicU64::new(0),
            words: [const { AtomicU64::new(0) }; BITS],
        }
    }

    /// Returns whether the flow is new to the set, in which case the reactor may need waking.
    ///
    /// SeqCst, as in the ledger's queue: either the reactor's look after taking the bit sees the
    /// caller's change, or the caller sees that the bit has been taken.
    #[inline]
    pub(crate) fn add(&self, index: usize) -> bool {
        let (word, bit) = (&self.words[index / BITS], 1 << (index % BITS));
        let is_new = word.load(SeqCst) & bit == 0;
        if is_new {
            word.fetch_or(bit, SeqCst);
            self.summary.fetch_or(1 << (index / BITS), SeqCst);
        }
        is_new
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.summary.load(Relaxed) == 0
    }

    /// Takes the numbers of the words that have something in them.
    #[inline]
    pub(crate) fn take_words(&self) -> impl Iterator<Item = usize> + use<> {
        set_bits(self.summary.swap(0, SeqCst))
    }

    /// Takes the flows in one word.
    #[inline]
    pub(crate) fn take_flows(&self, word: usize) -> impl Iterator<Item = usize> + use<> {
        set_bits(self.words[word].swap(0, SeqCst)).map(move |bit| word * BITS + bit)
    }
}

#[inline]
fn set_bits(mut word: u64) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize)?;
        word &= word - 1;
        Some(bit)
    })
}
