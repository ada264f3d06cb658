//! The byte-level reading and writing that every part of the codec shares.
//!
//! Each encoder is one function, generic over [`Sink`]. It runs once on a [`Measure`], which
//! counts and validates, and then on a [`Cursor`], which writes. So size and bytes cannot disagree.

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
pub trait Sink: Sized {
    /// The number of bytes passed so far.
    fn position(&self) -> usize;

    /// Appends bytes whose number is known at compile time.
    fn put<const N: usize>(&mut self, bytes: [u8; N]);

    /// Appends any number of bytes.
    fn put_slice(&mut self, bytes: &[u8]);

    /// Leaves `len` bytes for someone else to fill.
    fn skip(&mut self, len: usize);

    /// Overwrites four bytes that were passed earlier.
    fn patch(&mut self, at: usize, value: u32);

    /// Notes that the input cannot be encoded.
    fn refuse(&mut self, error: EncodeError);

    /// Appends `bytes` and a NUL.
    #[inline(always)]
    fn put_cstring(&mut self, bytes: &[u8]) {
        self.put_slice(bytes);
        self.put([0]);
    }

    /// Appends `prefix` and a place for a u32 length, which [`close`](Self::close) fills in.
    #[inline(always)]
    fn open<const N: usize>(&mut self, prefix: [u8; N]) -> Open {
        let start = self.position();
        self.put(prefix);
        self.put([0; 4]);
        Open {
            start,
            length_at: start + N,
        }
    }

    /// Ends a part whose length counts its prefix, the length itself and all that followed.
    #[inline(always)]
    fn close(&mut self, open: Open) {
        self.patch(open.length_at, (self.position() - open.start) as u32);
    }

    /// Refuses a `field` that is longer than `limit`.
    #[inline(always)]
    fn limit(&mut self, field: &'static str, len: usize, limit: usize) {
        if len > limit {
            self.refuse(EncodeError::TooLong { field, len, limit });
        }
    }
}

/// A part whose length is not yet written.
#[must_use]
#[derive(Debug)]
pub struct Open {
    start: usize,
    length_at: usize,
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
    #[inline(always)]
    fn position(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, _: [u8; N]) {
        self.len += N;
    }

    #[inline(always)]
    fn put_slice(&mut self, bytes: &[u8]) {
        self.len += bytes.len();
    }

    #[inline(always)]
    fn skip(&mut self, len: usize) {
        self.len += len;
    }

    #[inline(always)]
    fn patch(&mut self, _: usize, _: u32) {}

    #[inline(always)]
    fn refuse(&mut self, error: EncodeError) {
        self.refusal.get_or_insert(error);
    }
}

/// Writes into a buffer that a [`Measure`] has sized.
pub(crate) struct Cursor<'a> {
    buffer: &'a mut [u8],
    position: usize,
}

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub(crate) fn new(buffer: &'a mut [u8]) -> Self {
        Self {
            buffer,
            position: 0,
        }
    }

    #[inline(always)]
    fn advance(&mut self, len: usize) -> &mut [u8] {
        let start = self.position;
        self.position += len;
        &mut self.buffer[start..self.position]
    }
}

impl Sink for Cursor<'_> {
    #[inline(always)]
    fn position(&self) -> usize {
        self.position
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, bytes: [u8; N]) {
        self.advance(N).copy_from_slice(&bytes);
    }

    #[inline(always)]
    fn put_slice(&mut self, bytes: &[u8]) {
        copy(self.advance(bytes.len()), bytes);
    }

    #[inline(always)]
    fn skip(&mut self, len: usize) {
        self.position += len;
    }

    #[inline(always)]
    fn patch(&mut self, at: usize, value: u32) {
        self.buffer[at..at + 4].copy_from_slice(&value.to_be_bytes());
    }

    #[inline(always)]
    fn refuse(&mut self, _: EncodeError) {}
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

    match from.len() {
        0 => {}
        1 => to[0] = from[0],
        2..4 => both_ends::<2>(to, from),
        4..8 => both_ends::<4>(to, from),
        8..16 => both_ends::<8>(to, from),
        16..=32 => both_ends::<16>(to, from),
        _ => to.copy_from_slice(from),
    }
}
