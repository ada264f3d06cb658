//! Socket options.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use socket2::Socket;

/// How TCP sockets are set up. An option that the system refuses is an error that names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SocketOptions {
    /// Sends small writes at once (`TCP_NODELAY`). On by default.
    pub no_delay: bool,
    /// The kernel's send buffer in bytes; `None` leaves it to tune itself.
    pub send_buffer_size: Option<usize>,
    /// The kernel's receive buffer in bytes; `None` leaves it to tune itself.
    pub receive_buffer_size: Option<usize>,
    /// The address that outgoing connections come from.
    pub local_address: Option<IpAddr>,
    /// How long a read may poll the network device (`SO_BUSY_POLL`).
    pub busy_poll: Option<Duration>,
}

impl Default for SocketOptions {
    fn default() -> Self {
        Self {
            no_delay: true,
            send_buffer_size: None,
            receive_buffer_size: None,
            local_address: None,
            busy_poll: None,
        }
    }
}

impl SocketOptions {
    /// Applies all but the local address, which only an outgoing connection has.
    pub(super) fn apply(&self, socket: &Socket) -> io::Result<()> {
        named("set TCP_NODELAY", socket.set_tcp_nodelay(self.no_delay))?;
        if let Some(size) = self.send_buffer_size {
            named("set SO_SNDBUF", socket.set_send_buffer_size(size))?;
        }
        if let Some(size) = self.receive_buffer_size {
            named("set SO_RCVBUF", socket.set_recv_buffer_size(size))?;
        }
        if let Some(duration) = self.busy_poll {
            let micros = duration.as_micros().min(i32::MAX as u128) as u32;
            named("set SO_BUSY_POLL", socket.set_busy_poll(micros))?;
        }
        Ok(())
    }
}

/// Says in the error which step failed, which a bare "invalid argument" does not.
pub(super) fn named(step: impl std::fmt::Display, result: io::Result<()>) -> io::Result<()> {
    result.map_err(|error| io::Error::new(error.kind(), format!("cannot {step}: {error}")))
}
