//! One TCP connection.

use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use mio::net::TcpStream;
use socket2::{Domain, SockRef, Socket, Type};

use super::options::{SocketOptions, named};
use crate::{Readiness, Turn};

/// A non-blocking TCP connection that remembers its readiness, so that a call which is known to
/// block gives [`ErrorKind::WouldBlock`] without entering the kernel.
#[derive(Debug)]
pub struct Stream {
    socket: TcpStream,
    readable: bool,
    writable: bool,
    /// The end of the stream is reported once, maybe along with data, so it must be remembered.
    closed: bool,
    _counted: Arc<()>,
}

impl Stream {
    /// Starts connecting. Readiness arrives under `key`; see [`is_connected`](Self::is_connected).
    pub fn connect(
        address: SocketAddr,
        options: &SocketOptions,
        turn: &Turn<'_>,
        key: u32,
    ) -> io::Result<Self> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        options.apply(&socket)?;
        if let Some(local) = options.local_address {
            let bound = socket.bind(&SocketAddr::new(local, 0).into());
            named(format_args!("bind to the local address {local}"), bound)?;
        }
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Self::register(TcpStream::from_std(socket.into()), turn, key),
        }
    }

    pub(super) fn register(mut socket: TcpStream, turn: &Turn<'_>, key: u32) -> io::Result<Self> {
        turn.register(&mut socket, key)?;
        Ok(Self {
            socket,
            readable: true,
            writable: true,
            closed: false,
            _counted: Arc::clone(turn.stream_count),
        })
    }

    /// Whether [`connect`](Self::connect) has finished, or why it failed.
    pub fn is_connected(&self) -> io::Result<bool> {
        if let Some(error) = self.socket.take_error()? {
            return Err(error);
        }
        match self.socket.peer_addr() {
            // Dialling an unused local port can connect a socket to itself, which would then keep
            // the broker from listening there.
            Ok(peer) if peer == self.socket.local_addr()? => {
                Err(ErrorKind::ConnectionRefused.into())
            }
            Ok(_) => Ok(true),
            Err(error) if error.kind() == ErrorKind::NotConnected => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Takes note of what the kernel reported.
    #[inline]
    pub fn set_ready(&mut self, readiness: Readiness) {
        self.readable |= readiness.readable;
        self.writable |= readiness.writable;
        self.closed |= readiness.closed;
    }

    /// Whether more may be waiting, for which no further readiness would be reported.
    #[inline]
    pub fn may_have_more(&self) -> bool {
        self.readable
    }

    /// Reads once. Zero bytes mean that the peer has finished sending.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8], turn: &Turn<'_>) -> io::Result<usize> {
        if !(self.readable || turn.is_direct()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        let result = (&self.socket).read(buffer);
        // A short read has emptied the socket, so the call that would confirm it is saved.
        self.readable = matches!(result, Ok(len) if len == buffer.len() || self.closed);
        result
    }

    /// Writes once, and returns how much the kernel took: zero if it is full.
    #[inline]
    pub fn write(&mut self, bytes: &[u8], turn: &Turn<'_>) -> io::Result<usize> {
        self.send(turn, |socket| {
            socket.send_with_flags(bytes, libc::MSG_NOSIGNAL)
        })
    }

    /// As [`write`](Self::write), from several places at once.
    pub fn write_vectored(&mut self, parts: &[IoSlice<'_>], turn: &Turn<'_>) -> io::Result<usize> {
        self.send(turn, |socket| {
            socket.send_vectored_with_flags(parts, libc::MSG_NOSIGNAL)
        })
    }

    #[inline]
    fn send(
        &mut self,
        turn: &Turn<'_>,
        send: impl FnOnce(SockRef<'_>) -> io::Result<usize>,
    ) -> io::Result<usize> {
        if !(self.writable || turn.is_direct()) {
            return Ok(0);
        }
        let result = send(SockRef::from(&self.socket));
        self.writable = !matches!(&result, Err(error) if error.kind() == ErrorKind::WouldBlock);
        if self.writable { result } else { Ok(0) }
    }

    /// Tells the peer that nothing more will be sent. Reading goes on.
    pub fn finish_sending(&self) -> io::Result<()> {
        self.socket.shutdown(Shutdown::Write)
    }
}

impl AsFd for Stream {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
