//! Standard output, a line at a time.

use std::io::{self, ErrorKind, IsTerminal, Write};

use anyhow::{Context, Result, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::terminal;

/// The capacity of a pipe on Linux.
const BATCH_LEN: usize = 64 << 10;

/// The reader of standard output has gone, as `head` does once it has enough.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub(crate) struct ClosedPipe;

/// Fails with [`ClosedPipe`] if the reader has gone, which otherwise only a write would show.
pub(crate) fn ensure_reader() -> Result<()> {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    rustix::io::retry_on_intr(|| poll(&mut watched, Some(&Timespec::default())))?;
    ensure!(!watched[0].revents().contains(PollFlags::ERR), ClosedPipe);
    Ok(())
}

/// Gathers whole lines, so that a busy pipeline costs one write for many of them.
pub(crate) struct Output {
    lines: Vec<u8>,
    is_terminal: bool,
}

impl Output {
    pub(crate) fn new() -> Self {
        Self {
            lines: Vec::with_capacity(2 * BATCH_LEN),
            is_terminal: io::stdout().is_terminal(),
        }
    }

    /// Adds the line that `write` appends, escaped if it goes to a terminal. If `write` fails,
    /// nothing is added.
    pub(crate) fn line(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Result<()>) -> Result<()> {
        let start = self.lines.len();
        write(&mut self.lines).inspect_err(|_| self.lines.truncate(start))?;
        if self.is_terminal {
            terminal::escape(&self.lines.split_off(start), &mut self.lines);
        }
        self.lines.push(b'\n');
        Ok(())
    }

    /// Adds lines that are already fit for a terminal.
    pub(crate) fn text(&mut self, lines: &[u8]) {
        self.lines.extend_from_slice(lines);
    }

    pub(crate) fn is_full(&self) -> bool {
        self.lines.len() >= BATCH_LEN
    }

    pub(crate) fn flush_if_full(&mut self) -> Result<()> {
        if self.is_full() {
            self.flush()?;
        }
        Ok(())
    }

    pub(crate) fn flush(&mut self) -> Result<()> {
        if self.lines.is_empty() {
            return Ok(());
        }
        let written = RawStdout.write_all(&self.lines);
        self.lines.clear();
        match written {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Err(ClosedPipe.into()),
            other => other.context("cannot write to standard output"),
        }
    }
}

/// `io::Stdout` reports success when the descriptor is not open for writing, and a queue's messages
/// are acknowledged on the strength of that report.
struct RawStdout;

impl Write for RawStdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(rustix::io::write(io::stdout(), bytes)?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
