//! The floor's connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use anyhow::{Result, bail};
use spinwire_codec::assured::AssuredCtrl;
use spinwire_codec::{ControlFrame, Frame, MAX_FRAME_LEN, Split, Subscription, SubscriptionAction};

use crate::frames;
use crate::workload::TOPIC;

const READ_LEN: usize = 1 << 20;

/// A socket that never blocks.
pub(super) struct Socket {
    stream: TcpStream,
    buffer: Box<[u8]>,
    pub(super) writes: u64,
}

impl Socket {
    /// Subscribes to the workload's topic, and then asks for `flow` if there is one.
    pub(super) fn connect(far_end: SocketAddr, flow: Option<AssuredCtrl>) -> Result<Self> {
        let mut stream = TcpStream::connect(far_end)?;
        stream.set_nodelay(true)?;
        let subscription = Subscription::new(SubscriptionAction::Add, TOPIC.text, Some(1));
        ask(&mut stream, &subscription)?;
        if let Some(flow) = flow {
            ask(&mut stream, &flow)?;
        }
        stream.set_nonblocking(true)?;
        Ok(Self {
            stream,
            buffer: vec![0; READ_LEN].into(),
            writes: 0,
        })
    }

    /// What has arrived, which may be nothing.
    #[inline]
    pub(super) fn read(&mut self) -> Result<&[u8]> {
        match unless_blocked(self.stream.read(&mut self.buffer))? {
            Some(0) => bail!("the far end closed the connection"),
            len => Ok(&self.buffer[..len.unwrap_or(0)]),
        }
    }

    /// Writes some of `bytes` and returns how many, unless the socket is full.
    #[inline]
    pub(super) fn write(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        let written = unless_blocked(self.stream.write(bytes))?;
        self.writes += u64::from(written.is_some());
        Ok(written)
    }

    /// Spins until all of `bytes` are written. It does not read meanwhile, so it suits only
    /// traffic that a window bounds.
    #[inline]
    pub(super) fn write_all(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes[self.write(bytes)?.unwrap_or(0)..];
        }
        Ok(())
    }
}

/// Sends a request and skips its answer.
fn ask(stream: &mut TcpStream, request: &impl ControlFrame) -> Result<()> {
    frames::send(request, stream)?;
    let mut answer = Vec::new();
    while let Split::Partial { needed } = Frame::split(&answer, MAX_FRAME_LEN)? {
        let have = answer.len();
        answer.resize(needed, 0);
        stream.read_exact(&mut answer[have..])?;
    }
    Ok(())
}

fn unless_blocked(result: io::Result<usize>) -> io::Result<Option<usize>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        result => result.map(Some),
    }
}
