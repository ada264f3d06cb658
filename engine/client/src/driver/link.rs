//! The connection: looking a host up, trying its addresses, and then reading and writing.

use std::io::{self, ErrorKind, IoSlice};

use spinwire_runtime::{Addresses, Lookup, Nanos, Readiness, Stream, Turn, Waker};

use super::Transport;
use crate::Config;
use crate::config::Host;

/// A session has one socket, so any key will do.
const KEY: u32 = 0;

#[derive(Default)]
pub(crate) enum Link {
    #[default]
    Closed,
    LookingUp(Lookup),
    Connecting {
        stream: Stream,
        /// When the next address gets its turn.
        deadline: Nanos,
        untried: Addresses,
    },
    Open {
        stream: Stream,
        /// A failed write. It is reported once all that had arrived has been read.
        failure: Option<io::Error>,
    },
}

impl Transport for Link {
    fn dial(&mut self, host: &Host, waker: &Waker) -> io::Result<()> {
        *self = Self::LookingUp(Lookup::start(&host.name, host.port, waker)?);
        Ok(())
    }

    #[inline]
    fn is_dialling(&self) -> bool {
        matches!(self, Self::LookingUp(_) | Self::Connecting { .. })
    }

    fn continue_dialling(&mut self, turn: &Turn<'_>, config: &Config) -> io::Result<bool> {
        match std::mem::take(self) {
            Self::LookingUp(lookup) => match lookup.poll() {
                Some(addresses) => {
                    self.try_next(addresses?, ErrorKind::NotFound.into(), turn, config)?
                }
                None => *self = Self::LookingUp(lookup),
            },
            Self::Connecting {
                stream,
                deadline,
                untried,
            } => match stream.is_connected() {
                Ok(true) => {
                    *self = Self::Open {
                        stream,
                        failure: None,
                    };
                    return Ok(true);
                }
                Ok(false) if turn.now() < deadline => {
                    *self = Self::Connecting {
                        stream,
                        deadline,
                        untried,
                    };
                }
                Ok(false) => self.try_next(untried, ErrorKind::TimedOut.into(), turn, config)?,
                Err(error) => self.try_next(untried, error, turn, config)?,
            },
            other => *self = other,
        }
        Ok(false)
    }

    #[inline]
    fn read(&mut self, buffer: &mut [u8], turn: &Turn<'_>) -> io::Result<usize> {
        let Self::Open { stream, failure } = self else {
            return Err(ErrorKind::WouldBlock.into());
        };
        match stream.read(buffer, turn) {
            Err(error) => Err(failure.take().unwrap_or(error)),
            bytes => bytes,
        }
    }

    #[inline]
    fn has_failed(&self) -> bool {
        matches!(
            self,
            Self::Open {
                failure: Some(_),
                ..
            }
        )
    }

    fn take_failure(&mut self) -> Option<io::Error> {
        match self {
            Self::Open { failure, .. } => failure.take(),
            _ => None,
        }
    }

    fn finish_sending(&mut self) -> io::Result<()> {
        match self {
            Self::Open { stream, .. } => stream.finish_sending(),
            _ => Ok(()),
        }
    }

    fn hang_up(&mut self) {
        *self = Self::Closed;
    }

    #[inline]
    fn write(&mut self, bytes: &[u8], turn: &Turn<'_>) -> usize {
        self.send(|stream| stream.write(bytes, turn))
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>], turn: &Turn<'_>) -> usize {
        self.send(|stream| stream.write_vectored(parts, turn))
    }
}

impl Link {
    pub(super) fn deadline(&self) -> Nanos {
        match self {
            Self::Connecting { deadline, .. } => *deadline,
            _ => Nanos::NEVER,
        }
    }

    /// Starts on the first address that can be started on, or fails with the last error.
    fn try_next(
        &mut self,
        mut untried: Addresses,
        mut error: io::Error,
        turn: &Turn<'_>,
        config: &Config,
    ) -> io::Result<()> {
        while !untried.is_empty() {
            // An address that swallows packets gets only its share of the time.
            let deadline = match untried.len() {
                1 => Nanos::NEVER,
                count => turn.now() + config.connect_timeout / (count as u32 + 1),
            };
            match Stream::connect(untried.remove(0), &config.socket_options(), turn, KEY) {
                Ok(stream) => {
                    *self = Self::Connecting {
                        stream,
                        deadline,
                        untried,
                    };
                    return Ok(());
                }
                Err(refusal) => error = refusal,
            }
        }
        Err(error)
    }

    pub(super) fn set_ready(&mut self, readiness: Readiness) {
        if let Self::Connecting { stream, .. } | Self::Open { stream, .. } = self {
            stream.set_ready(readiness);
        }
    }

    #[inline]
    fn send(&mut self, send: impl FnOnce(&mut Stream) -> io::Result<usize>) -> usize {
        let Self::Open {
            stream,
            failure: failure @ None,
        } = self
        else {
            return 0;
        };
        send(stream).unwrap_or_else(|error| {
            *failure = Some(error);
            0
        })
    }
}
