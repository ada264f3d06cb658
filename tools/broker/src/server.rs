//! Moves bytes between sockets and the protocol logic.

use std::io::{self, ErrorKind};
use std::mem;
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use log::{debug, info, warn};
use spinwire_runtime::log::WorkerThread;
use spinwire_runtime::{Listener, Nanos, Pollable, Readiness, Stream, Turn, resident_buffer};

use crate::Error;
use crate::protocol::{BrokerCore, ConnectionId, Status};

pub(crate) const LISTENER_KEY: u32 = u32::MAX;

/// The most that one connection is read in a turn: small enough to be forwarded from the cache.
const READ_LEN: usize = 128 << 10;
const ACCEPTS_PER_TURN: usize = 16;

/// The pause after accepting fails, which it does for as long as descriptors are used up.
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Something that the owner wants done. It is called each turn until it says that it is done.
pub(crate) type Command = Box<dyn FnMut(&mut BrokerCore) -> bool + Send>;

/// The server's end of a [`Broker`](crate::Broker).
pub(crate) struct Owner {
    inbox: mpsc::Receiver<Command>,
    commands: Vec<Command>,
    /// Why the spool failed, if it has.
    failure: Arc<OnceLock<String>>,
}

impl Owner {
    pub(crate) fn new(inbox: mpsc::Receiver<Command>, failure: Arc<OnceLock<String>>) -> Self {
        Self {
            inbox,
            commands: Vec::new(),
            failure,
        }
    }

    #[inline]
    fn serve(&mut self, core: &mut BrokerCore) {
        self.commands.extend(self.inbox.try_iter());
        self.commands.retain_mut(|command| !command(core));
        if let Err(Error::SpoolFailed(cause)) = core.check_spool() {
            self.failure.get_or_init(|| cause);
        }
    }
}

/// A turn reads each active connection once, then writes each once.
pub(crate) struct Server {
    listener: Listener,
    /// When to try again, while accepting fails.
    accept_retry: Option<Nanos>,
    core: BrokerCore,
    /// Dropping it syncs what the core has written.
    _worker: Option<WorkerThread>,
    owner: Owner,
    /// Indexed by connection id, which is also the socket's key.
    links: Vec<Option<Link>>,
    /// The connections that may have something to read or write.
    active: Vec<ConnectionId>,
    /// Shared by all connections, so that an idle one holds no buffer.
    read_buffer: Box<[u8]>,
}

struct Link {
    stream: Stream,
    active: bool,
    input_ended: bool,
    output_ended: bool,
}

impl Server {
    pub(crate) fn new(
        listener: Listener,
        core: BrokerCore,
        worker: Option<WorkerThread>,
        owner: Owner,
    ) -> Self {
        Self {
            listener,
            accept_retry: None,
            core,
            _worker: worker,
            owner,
            links: Vec::new(),
            active: Vec::new(),
            read_buffer: resident_buffer(READ_LEN),
        }
    }

    fn accept(&mut self, turn: &Turn<'_>) -> bool {
        if self.accept_retry.is_some_and(|retry| turn.now() < retry) {
            return false;
        }
        let key = self.core.next_connection_id().0 as u32;
        match self.listener.accept(turn, key) {
            Ok(Some((stream, peer))) => {
                let id = self.core.connect(turn.now(), peer);
                self.links
                    .resize_with(self.links.len().max(id.0 + 1), || None);
                self.links[id.0] = Some(Link {
                    stream,
                    active: false,
                    input_ended: false,
                    output_ended: false,
                });
                self.activate(id);
                true
            }
            Ok(None) => {
                if self.accept_retry.take().is_some() {
                    info!("accepting connections again");
                }
                false
            }
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => true,
            Err(error) => {
                if self
                    .accept_retry
                    .replace(turn.now() + ACCEPT_RETRY)
                    .is_none()
                {
                    warn!("cannot accept connections for now: {error}");
                }
                false
            }
        }
    }

    #[inline]
    fn activate(&mut self, id: ConnectionId) {
        if let Some(link) = &mut self.links[id.0]
            && !mem::replace(&mut link.active, true)
        {
            self.active.push(id);
        }
    }

    /// Returns whether anything arrived.
    fn read(&mut self, id: ConnectionId, turn: &Turn<'_>) -> bool {
        let link = self.links[id.0].as_mut().expect("an active link is open");
        if !link.wants_input(self.core.status(id)) {
            return false;
        }
        match link.stream.read(&mut self.read_buffer, turn) {
            Ok(len @ 1..) => self
                .core
                .handle_input(id, turn.now(), &self.read_buffer[..len]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return false,
            end => {
                end.inspect_err(log_lost_link).ok();
                link.input_ended = true;
                self.core.handle_end_of_input(id, turn.now());
            }
        }
        true
    }

    /// Writes to each active connection, and keeps those active that cannot wait for readiness.
    fn write_all(&mut self, turn: &Turn<'_>) -> usize {
        let mut work = 0;
        self.active.retain(|&id| {
            let link = self.links[id.0].as_mut().expect("an active link is open");
            let wrote = link.write(&mut self.core, id, turn);
            let (status, has_output) = (self.core.status(id), self.core.has_output(id));
            if status == Status::Expired || link.input_ended && !has_output {
                self.core.disconnect(id);
                self.links[id.0] = None;
                work += 1;
                return false;
            }
            // Closing with input unread would reset the connection and could lose the last words.
            if status == Status::Closing && !has_output && !link.output_ended {
                link.output_ended = true;
                link.stream.finish_sending().inspect_err(log_lost_link).ok();
            }
            let unread = link.wants_input(status) && link.stream.may_have_more();
            work += usize::from(wrote || unread);
            link.active = wrote && has_output || unread || turn.is_direct();
            link.active
        });
        work
    }
}

impl Link {
    fn wants_input(&self, status: Status) -> bool {
        !self.input_ended && matches!(status, Status::Open | Status::Closing)
    }

    /// Returns whether anything left.
    fn write(&mut self, core: &mut BrokerCore, id: ConnectionId, turn: &Turn<'_>) -> bool {
        if !core.has_output(id) {
            return false;
        }
        let parts = core.output(id);
        let total = parts.iter().map(|part| part.len()).sum();
        let written = match parts.iter().find(|part| part.len() == total) {
            Some(only) => self.stream.write(only, turn),
            None => self.stream.write_vectored(&parts, turn),
        };
        // The peer is gone, but what it published is still to be read. Its end follows that.
        let len = written.inspect_err(log_lost_link).unwrap_or(total);
        core.handle_sent(id, len);
        len > 0
    }
}

fn log_lost_link(error: &io::Error) {
    debug!("a connection broke: {error}");
}

impl Pollable for Server {
    fn poll(&mut self, turn: &Turn<'_>) -> usize {
        let mut work = 0;
        for index in 0..self.active.len() {
            work += usize::from(self.read(self.active[index], turn));
        }
        self.core.handle_timeout(turn.now());
        self.owner.serve(&mut self.core);
        while let Some(id) = self.core.poll_changed() {
            self.activate(id);
        }
        work += self.write_all(turn);
        work + (0..ACCEPTS_PER_TURN)
            .take_while(|_| self.accept(turn))
            .count()
    }

    fn on_ready(&mut self, key: u32, readiness: Readiness) {
        if key == LISTENER_KEY {
            self.listener.set_ready();
        } else if let Some(Some(link)) = self.links.get_mut(key as usize) {
            link.stream.set_ready(readiness);
            self.activate(ConnectionId(key as usize));
        }
    }

    fn deadline(&self) -> Nanos {
        let retry = self.accept_retry.unwrap_or(Nanos::NEVER);
        self.core.deadline().min(retry)
    }

    fn is_finished(&self) -> bool {
        self.owner.failure.get().is_some()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.core.close();
    }
}
