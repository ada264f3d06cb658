//! Accepting TCP connections.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;

use mio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use crate::{SocketOptions, Stream, Turn};

/// The kernel lowers this to its own limit.
const BACKLOG: i32 = 4096;

/// A non-blocking listening socket. It can be bound on any thread, and joins the reactor on which
/// it first accepts.
#[derive(Debug)]
pub struct Listener {
    socket: TcpListener,
    key: u32,
    registered: bool,
    readable: bool,
}

impl Listener {
    /// Listens on `address`. Its readiness arrives under `key`, and connections inherit `options`.
    pub fn bind(address: SocketAddr, options: &SocketOptions, key: u32) -> io::Result<Self> {
        let socket = Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(true)?;
        options.apply(&socket)?;
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        Ok(Self {
            socket: TcpListener::from_std(socket.into()),
            key,
            registered: false,
            readable: true,
        })
    }

    /// The address listened on, with the port that the system chose for port 0.
    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    /// Takes note that a connection is waiting.
    pub fn set_ready(&mut self) {
        self.readable = true;
    }

    /// Takes a waiting connection, whose readiness will arrive under `key`. When none is waiting
    /// this costs no system call. After an error the connection may still be waiting, and is not
    /// announced again: call again later.
    pub fn accept(
        &mut self,
        turn: &Turn<'_>,
        key: u32,
    ) -> io::Result<Option<(Stream, SocketAddr)>> {
        if !self.registered {
            turn.register(&mut self.socket, self.key)?;
            self.registered = true;
        }
        if !self.readable {
            return Ok(None);
        }
        match self.socket.accept() {
            Ok((socket, peer)) => Ok(Some((Stream::register(socket, turn, key)?, peer))),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}
