//! The ring's storage: words that serve as atomic headers on one lap and as plain bytes on another.
//!
//! Loom sees only its own atomics and cells. Under it each word has a stand-in of both kinds, and
//! every access to bytes is mirrored on them.

pub(super) use std::sync::atomic::Ordering;

#[cfg(spinwire_loom)]
pub(super) use loom::sync::atomic::AtomicU64;
#[cfg(not(spinwire_loom))]
pub(super) use std::sync::atomic::AtomicU64;

const WORD: usize = size_of::<u64>();

pub(super) struct Memory {
    words: Box<[std::sync::atomic::AtomicU64]>,
    #[cfg(spinwire_loom)]
    model: Box<[(AtomicU64, loom::cell::UnsafeCell<()>)]>,
}

// SAFETY: the model's cells hold nothing; they only let loom check who accesses what.
#[cfg(spinwire_loom)]
unsafe impl Sync for Memory {}

impl Memory {
    /// `capacity` is a power of two, and at least a word.
    pub(super) fn new(capacity: usize) -> Self {
        let mut words: Box<[_]> = (0..capacity / WORD).map(|_| Default::default()).collect();
        crate::overflow::touch_pages(&mut words);
        Self {
            #[cfg(spinwire_loom)]
            model: words.iter().map(|_| Default::default()).collect(),
            words,
        }
    }

    #[inline]
    pub(super) fn capacity(&self) -> u64 {
        (self.words.len() * WORD) as u64
    }

    /// The bytes from `position` to the physical end.
    #[inline]
    pub(super) fn contiguous(&self, position: u64) -> u64 {
        self.capacity() - (self.index(position) * WORD) as u64
    }

    #[inline]
    fn index(&self, position: u64) -> usize {
        (position as usize / WORD) & (self.words.len() - 1)
    }

    #[inline]
    pub(super) fn word(&self, position: u64) -> &AtomicU64 {
        #[cfg(spinwire_loom)]
        return &self.model[self.index(position)].0;
        #[cfg(not(spinwire_loom))]
        &self.words[self.index(position)]
    }

    /// The address of `len` contiguous bytes that the caller is about to read.
    #[inline]
    pub(super) fn readable(&self, position: u64, len: usize) -> *const u8 {
        #[cfg(spinwire_loom)]
        for (_, cell) in self.modelled(position, len) {
            cell.with(|_| ());
        }
        self.address(position, len)
    }

    /// The address of `len` contiguous bytes that the caller is about to write.
    #[inline]
    pub(super) fn writable(&self, position: u64, len: usize) -> *mut u8 {
        #[cfg(spinwire_loom)]
        self.model_write(position, len, 0x4000_0000_0000_0001);
        self.address(position, len)
    }

    /// Zeroes `len` contiguous bytes.
    ///
    /// # Safety
    /// No other thread may access them.
    #[inline]
    pub(super) unsafe fn clear(&self, position: u64, len: usize) {
        #[cfg(spinwire_loom)]
        self.model_write(position, len, 0);
        // SAFETY: they lie within the words, and the caller has them to itself.
        unsafe { self.address(position, len).write_bytes(0, len) }
    }

    /// Writing through this pointer is allowed because atomics are interior-mutable.
    #[inline]
    fn address(&self, position: u64, len: usize) -> *mut u8 {
        debug_assert!(len as u64 <= self.contiguous(position));
        self.words[self.index(position)..]
            .as_ptr()
            .cast::<u8>()
            .cast_mut()
    }

    #[cfg(spinwire_loom)]
    fn modelled(&self, position: u64, len: usize) -> &[(AtomicU64, loom::cell::UnsafeCell<()>)] {
        &self.model[self.index(position)..][..len.div_ceil(WORD)]
    }

    /// A record's bytes are modelled as a plausible header, so that reading them as one shows.
    #[cfg(spinwire_loom)]
    fn model_write(&self, position: u64, len: usize, value: u64) {
        for (word, cell) in self.modelled(position, len) {
            cell.with_mut(|_| word.store(value, Ordering::Relaxed));
        }
    }
}
