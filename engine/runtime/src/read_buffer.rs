//! Gathering a byte stream until whole records can be read from it in place.

use std::{fmt, io, mem};

use crate::resident_buffer;

/// What one [`ReadBuffer::fill`] achieved.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fill {
    /// This many bytes arrived.
    Bytes(usize),
    /// Nothing is waiting, or there is no room for it.
    Nothing,
    /// The peer has finished sending.
    End,
}

/// A receive buffer in which every record is contiguous.
///
/// The cycle is [`fill`](Self::fill), parse [`unread`](Self::unread), [`consume`](Self::consume)
/// the whole records, and [`expect`](Self::expect) the partial one that is left. A record larger
/// than the buffer gets an allocation of its own for as long as it is unread.
pub struct ReadBuffer {
    bytes: Box<[u8]>,
    /// The usual buffer, set aside while `bytes` holds one oversized record.
    usual: Option<Box<[u8]>>,
    start: usize,
    end: usize,
    to_skip: usize,
}

impl ReadBuffer {
    /// A buffer of `capacity` bytes.
    pub fn new(capacity: usize) -> Self {
        Self {
            bytes: resident_buffer(capacity),
            usual: None,
            start: 0,
            end: 0,
            to_skip: 0,
        }
    }

    /// The size of the largest record that needs no allocation.
    pub fn capacity(&self) -> usize {
        self.usual.as_ref().unwrap_or(&self.bytes).len()
    }

    /// Whether a record larger than [`capacity`](Self::capacity) is being gathered.
    #[inline]
    pub fn is_enlarged(&self) -> bool {
        self.usual.is_some()
    }

    /// The bytes that have arrived and have not been consumed.
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..self.end]
    }

    /// The same bytes, for changing in place.
    #[inline]
    pub fn unread_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..self.end]
    }

    /// Calls `read` once on the free space, if there is any. It follows [`io::Read::read`].
    #[inline]
    pub fn fill(&mut self, read: impl FnOnce(&mut [u8]) -> io::Result<usize>) -> io::Result<Fill> {
        let space = &mut self.bytes[self.end..];
        if space.is_empty() {
            return Ok(Fill::Nothing);
        }
        match read(space) {
            Ok(0) => Ok(Fill::End),
            Ok(len) => {
                self.end += len;
                if self.to_skip > 0 {
                    self.skip(self.to_skip);
                }
                Ok(Fill::Bytes(len))
            }
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(Fill::Nothing),
            Err(error) => Err(error),
        }
    }

    /// Lets go of the first `len` unread bytes.
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.start += len;
        if self.start >= self.end {
            (self.start, self.end) = (0, 0);
            if let Some(usual) = self.usual.take() {
                self.bytes = usual;
            }
        }
    }

    /// Makes room for the partly received record at the front to reach `len` bytes.
    #[inline]
    pub fn expect(&mut self, len: usize) {
        let partial = self.start..self.end;
        if len > self.bytes.len() {
            let mut larger = vec![0; len].into_boxed_slice();
            larger[..partial.len()].copy_from_slice(self.unread());
            let smaller = mem::replace(&mut self.bytes, larger);
            self.usual.get_or_insert(smaller);
        } else if self.start > 0 {
            self.bytes.copy_within(partial.clone(), 0);
        }
        (self.start, self.end) = (0, partial.len());
    }

    /// Throws away the next `len` bytes, including those that are yet to arrive.
    pub fn skip(&mut self, len: usize) {
        let here = len.min(self.unread().len());
        self.to_skip = len - here;
        self.consume(here);
    }

    /// Forgets everything, for a new connection.
    pub fn clear(&mut self) {
        self.skip(self.unread().len());
    }
}

impl fmt::Debug for ReadBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ReadBuffer({} unread)", self.unread().len())
    }
}
