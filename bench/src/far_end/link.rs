//! The far end's socket, which spins or blocks until it can go on.

use std::fs::File;
use std::io::ErrorKind::{ConnectionReset, WouldBlock};
use std::io::{self, Read, Write};
use std::mem;
use std::net::TcpStream;
use std::num::NonZeroUsize;
use std::ops::Range;
use std::time::{Duration, Instant};

use socket2::SockRef;

/// How long the far end waits for a client before it gives up, which also ends a stuck run.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Link {
    socket: TcpStream,
    idle: Duration,
}

impl Link {
    pub(super) fn new(socket: TcpStream, blocks: bool) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        socket.set_nonblocking(!blocks)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self {
            socket,
            idle: Duration::ZERO,
        })
    }

    /// The time spent spinning since the last call.
    pub(super) fn take_idle(&mut self) -> Duration {
        mem::take(&mut self.idle)
    }

    /// Sends some of these bytes of `file`, and returns how many.
    pub(super) fn send_file(&mut self, file: &File, bytes: Range<usize>) -> io::Result<usize> {
        let len = NonZeroUsize::new(bytes.len());
        self.retry(|socket| SockRef::from(socket).sendfile(file, bytes.start, len))
    }

    /// Reads the clock only after a refusal, so that an echo is not delayed by it.
    fn retry(
        &mut self,
        mut attempt: impl FnMut(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let mut first_refusal = None;
        let mut waited = Duration::ZERO;
        while waited < PATIENCE {
            match attempt(&self.socket) {
                Err(error) if error.kind() == WouldBlock => {
                    waited = first_refusal.get_or_insert_with(Instant::now).elapsed();
                }
                result => {
                    self.idle += waited;
                    return result;
                }
            }
        }
        Err(io::Error::new(
            io::ErrorKind::TimedOut,
            "the client has stalled",
        ))
    }
}

impl Read for Link {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.retry(|mut socket| socket.read(buffer)) {
            // A client that closes with a keepalive unread resets the connection.
            Err(error) if error.kind() == ConnectionReset => Ok(0),
            result => result,
        }
    }
}

impl Write for Link {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(|mut socket| socket.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
