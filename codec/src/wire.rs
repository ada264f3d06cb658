//! The byte-level reading and writing that every part of the codec shares.
//!
//! Each encoder is one function, generic over [`Sink`]. It runs once on a [`Measure`], which
//! counts and validates, and then on a [`Cursor`], which writes. So size and bytes cannot disagree.

use core::mem;

use crate::{DecodeError, EncodeError};

/// Splits `len` bytes off the front of `rest`.
#[inline(always)]
pub(crate) fn take<'a>(
    rest: &mut &'a [u8],
    len: usize,
    what: &'static str,
) -> Result<&'a [u8], DecodeError> {
    rest.split_off(..len).ok_or(DecodeError::Truncated(what))
}

/// Splits `N` bytes off the front of `rest`.
#[inline(always)]
pub(crate) fn take_array<const N: usize>(
    rest: &mut &[u8],
    what: &'static str,
) -> Result<[u8; N], DecodeError> {
    let (head, tail) = rest
        .split_first_chunk()
        .ok_or(DecodeError::Truncated(what))?;
    *rest = tail;
    Ok(*head)
}

/// Splits off a value whose announced length also counts the `counted` bytes before it.
#[inline(always)]
pub(crate) fn take_counted<'a>(
    rest: &mut &'a [u8],
    announced: usize,
    counted: usize,
    what: &'static str,
) -> Result<&'a [u8], DecodeError> {
    let len = announced
        .checked_sub(counted)
        .ok_or(DecodeError::Malformed(what))?;
    take(rest, len, what)
}

/// Splits off a value that follows a u32 length, which counts `counted` bytes besides the value.
#[inline(always)]
pub(crate) fn take_u32_counted<'a>(
    rest: &mut &'a [u8],
    counted: usize,
    what: &'static str,
) -> Result<&'a [u8], DecodeError> {
    let announced = u32::from_be_bytes(take_array(rest, what)?);
    take_counted(rest, announced as usize, counted, what)
}

/// A value of exactly `N` bytes.
#[inline(always)]
pub(crate) fn exact<const N: usize>(
    value: &[u8],
    what: &'static str,
) -> Result<[u8; N], DecodeError> {
    value.try_into().map_err(|_| DecodeError::Malformed(what))
}

/// A big-endian integer of at most four bytes.
#[inline(always)]
pub(crate) fn short_uint(bytes: &[u8]) -> usize {
    match *bytes {
        [a] => usize::from(a),
        [a, b] => usize::from(u16::from_be_bytes([a, b])),
        [a, b, c] => u32::from_be_bytes([0, a, b, c]) as usize,
        [a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
        _ => 0,
    }
}

/// Where an encoder puts its bytes.
pub trait Sink: Default {
    /// Four bytes that were passed over, to be filled in later.
    type Hole;

    /// The number of bytes passed so far.
    fn position(&self) -> usize;

    /// Appends several parts. One call checks for room once.
    fn put_all<const N: usize>(&mut self, parts: [&[u8]; N]);

    /// Leaves `len` bytes for someone else to fill.
    fn skip(&mut self, len: usize);

    /// Appends `prefix`, and passes over the four bytes after it.
    fn hole(&mut self, prefix: &[u8]) -> Self::Hole;

    /// Fills a hole with a big-endian number.
    fn fill(hole: Self::Hole, value: usize);

    /// Notes that the input cannot be encoded.
    fn refuse(&mut self, error: EncodeError);

    /// Appends bytes whose number is known at compile time.
    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.put_all([&bytes]);
    }

    /// Appends any number of bytes.
    #[inline(always)]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.put_all([bytes]);
    }

    /// Appends `bytes` and a NUL.
    #[inline(always)]
    fn put_cstring(&mut self, bytes: &[u8]) {
        self.put_all([bytes, &[0]]);
    }

    /// Appends `prefix` and a place for a u32 length, which [`close`](Self::close) fills in.
    #[inline(always)]
    fn open<const N: usize>(&mut self, prefix: [u8; N]) -> Open<Self> {
        Open {
            start: self.position(),
            length: self.hole(&prefix),
        }
    }

    /// Ends a part whose length counts its prefix, the length itself and all that followed.
    #[inline(always)]
    fn close(&mut self, open: Open<Self>) {
        Self::fill(open.length, self.position() - open.start);
    }

    /// Refuses a `field` that is longer than `limit`.
    #[inline(always)]
    fn limit(&mut self, field: &'static str, len: usize, limit: usize) {
        if len > limit {
            self.refuse(EncodeError::TooLong { field, len, limit });
        }
    }

    /// Lends the sink to a function that is not inlined. Only a copy has its address taken, so the
    /// sink itself stays in registers on the paths that do not come here.
    #[inline(always)]
    fn lend(&mut self, write: impl FnOnce(&mut Self)) {
        let mut copy = mem::take(self);
        write(&mut copy);
        *self = copy;
    }
}

/// A part whose length is not yet written.
#[must_use]
#[expect(
    missing_debug_implementations,
    reason = "it is public only for a sealed trait"
)]
pub struct Open<S: Sink> {
    start: usize,
    length: S::Hole,
}

/// Counts bytes and keeps the first refusal.
#[derive(Default)]
pub(crate) struct Measure {
    len: usize,
    refusal: Option<EncodeError>,
}

impl Measure {
    /// The number of bytes that `write` produces.
    #[inline(always)]
    pub(crate) fn of(write: impl FnOnce(&mut Self)) -> Result<usize, EncodeError> {
        let mut measure = Self::default();
        write(&mut measure);
        measure.finish()
    }

    #[inline(always)]
    pub(crate) fn finish(self) -> Result<usize, EncodeError> {
        self.refusal.map_or(Ok(self.len), Err)
    }
}

impl Sink for Measure {
    type Hole = ();

    #[inline(always)]
    fn position(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn put_all<const N: usize>(&mut self, parts: [&[u8]; N]) {
        self.len += total_len(parts);
    }

    #[inline(always)]
    fn skip(&mut self, len: usize) {
        self.len += len;
    }

    #[inline(always)]
    fn hole(&mut self, prefix: &[u8]) {
        self.len += prefix.len() + size_of::<u32>();
    }

    #[inline(always)]
    fn fill((): (), _: usize) {}

    #[inline(always)]
    fn refuse(&mut self, error: EncodeError) {
        core::hint::cold_path();
        self.refusal.get_or_insert(error);
    }
}

/// Writes into a buffer that a [`Measure`] has sized.
#[derive(Default)]
pub(crate) struct Cursor<'a> {
    rest: &'a mut [u8],
    capacity: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            capacity: buffer.len(),
            rest: buffer,
        }
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) -> &'a mut [u8] {
        let (passed, rest) = mem::take(&mut self.rest).split_at_mut(len);
        self.rest = rest;
        passed
    }
}

impl<'a> Sink for Cursor<'a> {
    type Hole = &'a mut [u8];

    #[inline(always)]
    fn position(&self) -> usize {
        self.capacity - self.rest.len()
    }

    #[inline(always)]
    fn put_all<const N: usize>(&mut self, parts: [&[u8]; N]) {
        let mut room = Self::new(self.advance(total_len(parts)));
        // Spelled out, since the compiler unrolls a loop too late to make use of constant parts.
        macro_rules! copy_parts {
            ($($index:literal)*) => {$(
                if let Some(part) = parts.get($index) {
                    copy(room.advance(part.len()), part);
                }
            )*};
        }
        const { assert!(N <= 4) };
        copy_parts!(0 1 2 3);
    }

    #[inline(always)]
    fn skip(&mut self, len: usize) {
        self.advance(len);
    }

    #[inline(always)]
    fn hole(&mut self, prefix: &[u8]) -> Self::Hole {
        let room = self.advance(prefix.len() + size_of::<u32>());
        let (before, hole) = room.split_at_mut(prefix.len());
        before.copy_from_slice(prefix);
        hole
    }

    #[inline(always)]
    fn fill(hole: Self::Hole, value: usize) {
        hole.copy_from_slice(&(value as u32).to_be_bytes());
    }

    #[inline(always)]
    fn refuse(&mut self, _: EncodeError) {}
}

#[inline(always)]
fn total_len<const N: usize>(parts: [&[u8]; N]) -> usize {
    let mut total = 0;
    for part in parts {
        total += part.len();
    }
    total
}

/// Copies between slices of one length. Keys, ids and topics are short, and for them two
/// overlapping moves cost less than the call to `memcpy` alone.
#[inline(always)]
fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn both_ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let tail = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[tail..][..N].copy_from_slice(&from[tail..]);
    }

    let len = from.len();
    if len > 32 {
        to.copy_from_slice(from);
    } else if len >= 16 {
        both_ends::<16>(to, from);
    } else if len >= 8 {
        both_ends::<8>(to, from);
    } else if len >= 4 {
        both_ends::<4>(to, from);
    } else if len >= 2 {
        both_ends::<2>(to, from);
    } else if len == 1 {
        to[0] = from[0];
    }
}
