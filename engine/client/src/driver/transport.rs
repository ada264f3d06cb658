//! What a driver needs of its connection.

use std::io::{self, IoSlice};

use spinwire_runtime::{Turn, Waker};

use crate::Config;
use crate::config::Host;
use crate::protocol::Wire;

/// One connection at a time, of which nothing ever blocks.
pub(crate) trait Transport: Sized {
    fn dial(&mut self, host: &Host, waker: &Waker) -> io::Result<()>;

    fn is_dialling(&self) -> bool;

    /// Returns whether the connection has just opened.
    fn continue_dialling(&mut self, turn: &Turn<'_>, config: &Config) -> io::Result<bool>;

    fn read(&mut self, buffer: &mut [u8], turn: &Turn<'_>) -> io::Result<usize>;

    /// Returns how many bytes were taken. A broken connection takes none.
    fn write(&mut self, bytes: &[u8], turn: &Turn<'_>) -> usize;

    fn write_vectored(&mut self, parts: &[IoSlice<'_>], turn: &Turn<'_>) -> usize;

    /// Whether a write has failed, which is reported once all that had arrived has been read.
    fn has_failed(&self) -> bool;

    fn take_failure(&mut self) -> Option<io::Error>;

    fn finish_sending(&mut self) -> io::Result<()>;

    fn hang_up(&mut self);

    /// The sending side, for the length of a turn.
    #[inline]
    fn wire<'a>(&'a mut self, turn: &'a Turn<'a>) -> impl Wire + 'a {
        (self, turn)
    }
}

impl<T: Transport> Wire for (&mut T, &Turn<'_>) {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> usize {
        self.0.write(bytes, self.1)
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> usize {
        self.0.write_vectored(parts, self.1)
    }
}
