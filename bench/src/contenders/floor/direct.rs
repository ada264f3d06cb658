//! The floor of the direct cases.

use std::net::SocketAddr;

use anyhow::Result;

use super::socket::Socket;
use crate::cases::Case;
use crate::contenders::Client;
use crate::frames::Tape;

// Shorter writes make a lower floor.
const WRITE_LEN: usize = 1 << 20;

pub(crate) struct Direct {
    socket: Socket,
    tape: Tape,
    bytes_read: u64,
}

impl Client for Direct {
    fn connect(far_end: SocketAddr, case: &Case) -> Result<Self> {
        Ok(Self {
            socket: Socket::connect(far_end, None)?,
            tape: Tape::new(case.messages, WRITE_LEN)?,
            bytes_read: 0,
        })
    }

    #[inline]
    fn publish(&mut self, _index: u64) -> Result<()> {
        if self.tape.pending() + self.tape.frame_len() > WRITE_LEN {
            self.flush()?;
        }
        self.tape.queue(1);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        while self.tape.pending() > 0 {
            match self.socket.write(&self.tape.bytes()[self.tape.front()])? {
                Some(written) => self.tape.advance(written),
                None => drop(self.poll()?),
            }
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self) -> Result<u64> {
        self.bytes_read += self.socket.read()?.len() as u64;
        Ok(self.bytes_read / self.tape.frame_len() as u64)
    }

    fn writes(&self) -> Result<u64> {
        Ok(self.socket.writes)
    }

    fn digest(&self) -> Option<u64> {
        None
    }
}
