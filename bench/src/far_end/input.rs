//! What the far end has read, cut into frames.

use std::io::Read;

use anyhow::Result;
use spinwire_codec::{Frame, Split};

const READ_LEN: usize = 256 << 10;

pub(super) struct Input {
    buffer: Box<[u8]>,
    len: usize,
}

impl Input {
    pub(super) fn new() -> Self {
        let buffer = vec![0; READ_LEN].into();
        Self { buffer, len: 0 }
    }

    /// Reads once and returns the new bytes, of which there are none once the client has closed.
    #[inline]
    pub(super) fn read(&mut self, link: &mut impl Read) -> Result<&[u8]> {
        let start = self.len;
        self.len += link.read(&mut self.buffer[start..])?;
        Ok(&self.buffer[start..self.len])
    }

    /// Hands over each whole frame, and keeps the start of one that is not yet whole.
    #[inline]
    pub(super) fn drain(&mut self, mut take: impl FnMut(Frame) -> Result<()>) -> Result<()> {
        let mut rest = &self.buffer[..self.len];
        while let Split::Frame(frame) = Frame::split(rest, READ_LEN)? {
            rest = &rest[frame.as_bytes().len()..];
            take(frame)?;
        }
        let partial = self.len - rest.len()..self.len;
        self.len = partial.len();
        self.buffer.copy_within(partial, 0);
        Ok(())
    }
}
