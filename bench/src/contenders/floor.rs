//! The floor: a bare socket loop that moves the same bytes, and neither encodes nor parses them.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, bail};
use spinwire_codec::{ControlFrame, Frame, MAX_FRAME_LEN, Split, Subscription, SubscriptionAction};

use super::Client;
use crate::frames::Tape;
use crate::workload::{Messages, TOPIC};

// Shorter writes make a lower floor.
const WRITE_LEN: usize = 1 << 20;
const READ_LEN: usize = 1 << 20;

pub(super) struct Floor {
    socket: TcpStream,
    tape: Tape,
    buffer: Box<[u8]>,
    bytes_read: u64,
    writes: u64,
}

impl Client for Floor {
    fn connect(far_end: SocketAddr, messages: Messages) -> Result<Self> {
        let mut socket = TcpStream::connect(far_end)?;
        socket.set_nodelay(true)?;
        subscribe(&mut socket)?;
        socket.set_nonblocking(true)?;
        Ok(Self {
            socket,
            tape: Tape::new(messages, WRITE_LEN)?,
            buffer: vec![0; READ_LEN].into(),
            bytes_read: 0,
            writes: 0,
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
            match unless_blocked(self.socket.write(&self.tape.bytes()[self.tape.front()]))? {
                Some(written) => {
                    self.tape.advance(written);
                    self.writes += 1;
                }
                None => drop(self.poll()?),
            }
        }
        Ok(())
    }

    #[inline]
    fn poll(&mut self) -> Result<u64> {
        match unless_blocked(self.socket.read(&mut self.buffer))? {
            Some(0) => bail!("the far end closed the connection"),
            Some(len) => self.bytes_read += len as u64,
            None => {}
        }
        Ok(self.bytes_read / self.tape.frame_len() as u64)
    }

    fn writes(&self) -> Result<u64> {
        Ok(self.writes)
    }

    fn digest(&self) -> Option<u64> {
        None
    }
}

fn subscribe(socket: &mut TcpStream) -> Result<()> {
    let mut request = Vec::new();
    Subscription::new(SubscriptionAction::Add, TOPIC.text, Some(1)).append_to(&mut request)?;
    socket.write_all(&request)?;
    let mut answer = Vec::new();
    while let Split::Partial { needed } = Frame::split(&answer, MAX_FRAME_LEN)? {
        let have = answer.len();
        answer.resize(needed, 0);
        socket.read_exact(&mut answer[have..])?;
    }
    Ok(())
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
