//! Space that a producer is writing.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::{fmt, ptr};

use super::header::{HEADER_LEN, Header, Kind};
use super::{MAX_TAG, Shared};
use crate::Spill;

pub(super) const SPILL_POINTER_LEN: usize = size_of::<*mut Spill>();

/// A record being written, which derefs to its bytes. They start with stale contents.
///
/// Dropping it aborts the record. Leaking it stalls the ring for good.
#[must_use = "dropping a claim aborts it"]
pub struct Claim<'a> {
    shared: &'a Shared,
    position: u64,
    /// What committing stores, apart from the tag.
    header: Header,
    /// Not a reference, which would promise exclusive access beyond the commit.
    bytes: *mut [u8],
}

impl<'a> Claim<'a> {
    /// # Safety
    /// The caller must have reserved a record of `len` bytes at `position`.
    #[inline]
    pub(super) unsafe fn in_place(shared: &'a Shared, position: u64, len: usize) -> Self {
        let start = shared.memory.writable(position + HEADER_LEN, len);
        Self {
            shared,
            position,
            header: Header::new(Kind::Bytes, 0, len),
            bytes: ptr::slice_from_raw_parts_mut(start, len),
        }
    }

    /// # Safety
    /// The caller must have reserved a record of [`SPILL_POINTER_LEN`] bytes at `position`.
    pub(super) unsafe fn spilled(shared: &'a Shared, position: u64, spill: Spill) -> Self {
        let spill = Box::into_raw(Box::new(spill));
        let slot = shared
            .memory
            .writable(position + HEADER_LEN, SPILL_POINTER_LEN);
        // SAFETY: the slot is reserved for us, and records are aligned for a pointer.
        unsafe { slot.cast::<*mut Spill>().write(spill) };
        Self {
            shared,
            position,
            header: Header::new(Kind::Spilled, 0, SPILL_POINTER_LEN),
            // SAFETY: nobody else can reach the spill until the header is stored.
            bytes: ptr::from_mut::<[u8]>(unsafe { &mut *spill }),
        }
    }

    /// Hands the record to the consumer, along with a `tag` of at most [`MAX_TAG`].
    #[inline]
    pub fn commit(self, tag: u32) {
        debug_assert!(tag <= MAX_TAG);
        let claim = ManuallyDrop::new(self);
        claim.finish(claim.header.kind(), tag);
    }

    #[inline]
    fn finish(&self, kind: Kind, tag: u32) {
        Header::new(kind, tag, self.header.len()).store(&self.shared.memory, self.position);
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        if self.header.kind() == Kind::Spilled {
            // SAFETY: the record is still ours, and as padding its pointer is never followed.
            drop(unsafe { self.shared.take_spill(self.position) });
        }
        self.finish(Kind::Padding, 0);
    }
}

impl Deref for Claim<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and ours alone until the header is stored.
        unsafe { &*self.bytes }
    }
}

impl DerefMut for Claim<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.bytes }
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Claim({} bytes)", self.bytes.len())
    }
}
