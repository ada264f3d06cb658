//! A session on a network, a disk and a clock that the caller supplies, for deterministic tests. The
//! same seed and the same calls always give the same bytes.
//!
//! Nothing here runs by itself, so use only the calls that never wait: those named `try_` or
//! `start_`, and those of a [`Flow`](crate::Flow).

use std::fmt;
use std::io::{self, IoSlice};

use spinwire_runtime::log::Storage;
use spinwire_runtime::{Nanos, Reactor, Turn, WaitStrategy, Waker};

use crate::config::Host;
use crate::dispatch::{Enqueue, Handle, Inbox};
use crate::driver::{Driver, ReactorId, Transport, assemble};
use crate::journal::Journal;
use crate::shared::{Answer, Command};
use crate::{CloseReport, Config, Error, Handler, Session, State};

/// A session's connections, one at a time. Nothing may block.
pub trait Network {
    /// Starts on a connection to `host`, which is given with its port.
    fn dial(&mut self, host: &str);

    /// Whether that connection has opened.
    fn poll_open(&mut self) -> io::Result<bool>;

    /// As a socket's: `WouldBlock` if nothing has come, and zero at the end.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Returns how many bytes were taken. A broken connection takes none, and fails a read.
    fn write(&mut self, bytes: &[u8]) -> usize;

    /// Tells the peer that nothing more will be sent.
    fn finish_sending(&mut self);

    /// Drops the connection, if there is one.
    fn hang_up(&mut self);
}

/// The real session, with no thread, socket or clock. Dropping it says nothing to the broker.
pub struct Simulated<N: Network> {
    driver: Driver<Simulation<N>>,
    reactor: Reactor,
    inbox: Inbox,
    session: Session,
    report: Answer<CloseReport>,
}

impl<N: Network> Simulated<N> {
    /// A session that starts to connect at its first poll. `journal` stands in for that setting.
    pub fn new(
        mut config: Config,
        network: N,
        journal: Option<Box<dyn Storage>>,
        seed: u64,
    ) -> Result<Self, Error> {
        config.validate()?;
        let reactor = Reactor::new(WaitStrategy::BusySpin).map_err(Error::from_start)?;
        if config.client_name.is_empty() {
            config.client_name = format!("simulated/{seed:016x}");
        }
        let (mut protocol, ends) = assemble(
            config,
            journal,
            (ReactorId::unique(), reactor.waker()),
            seed,
        )?;
        protocol.process_id = 0;
        let session = Session::borrowing(&protocol.shared, ends.send_rings);
        let link = Simulation {
            network,
            stage: Stage::Closed,
        };
        let mut simulated = Self {
            driver: Driver::over(link, protocol),
            reactor,
            inbox: ends.inbox,
            session,
            report: Answer::default(),
        };
        simulated.start_connect();
        Ok(simulated)
    }

    /// The handle to send and bind through. As with a real one, use it only once it has connected.
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    /// The network that it was given.
    pub fn network(&mut self) -> &mut N {
        &mut self.driver.link.network
    }

    /// One turn of an inline session. Returns the work done.
    pub fn poll(&mut self, now: Nanos, handler: &mut (impl Handler + ?Sized)) -> usize {
        let dispatch = &mut Handle {
            inbox: &mut self.inbox,
            handler,
        };
        let work = self.driver.poll_into(&self.reactor.turn(now), dispatch);
        self.note_if_closed();
        work
    }

    /// One turn of a detached session's reactor. Returns the work done.
    pub fn poll_reactor(&mut self, now: Nanos) -> usize {
        let work = self.driver.poll_into(&self.reactor.turn(now), &mut Enqueue);
        self.note_if_closed();
        work
    }

    /// One poll of a detached session's receiver. Returns the work done.
    pub fn poll_receiver(&mut self, handler: &mut (impl Handler + ?Sized)) -> usize {
        self.inbox.drain(handler, &mut self.session.context())
    }

    /// One step of the journal's thread. Returns whether there was one.
    pub fn poll_journal(&mut self) -> bool {
        self.driver
            .shared()
            .journal
            .as_ref()
            .is_some_and(Journal::work)
    }

    /// When it must next be polled, even if nothing happens.
    pub fn deadline(&self) -> Nanos {
        self.driver.protocol.deadline()
    }

    /// Starts what [`Session::reconnect`] does.
    pub fn start_connect(&mut self) {
        self.driver
            .shared()
            .send_command(Command::Connect(Answer::default()));
    }

    /// Starts what [`Session::close`] does.
    pub fn start_close(&mut self) {
        let report = Answer::clone(&self.report);
        self.driver.shared().send_command(Command::Disconnect {
            for_good: true,
            report,
        });
    }

    /// The report, once it has closed.
    pub fn close_report(&self) -> Option<CloseReport> {
        self.report.get().copied()
    }

    fn note_if_closed(&self) {
        if self.driver.protocol.is_finished() {
            self.driver.shared().set_state(State::Closed);
        }
    }
}

impl<N: Network> fmt::Debug for Simulated<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Simulated").field(&self.session).finish()
    }
}

#[derive(PartialEq, Eq)]
enum Stage {
    Closed,
    Dialling,
    Open,
}

struct Simulation<N> {
    network: N,
    stage: Stage,
}

impl<N: Network> Transport for Simulation<N> {
    fn dial(&mut self, host: &Host, _: &Waker) -> io::Result<()> {
        self.stage = Stage::Dialling;
        self.network.dial(&host.to_string());
        Ok(())
    }

    fn is_dialling(&self) -> bool {
        self.stage == Stage::Dialling
    }

    fn continue_dialling(&mut self, _: &Turn<'_>, _: &Config) -> io::Result<bool> {
        let is_open = self
            .network
            .poll_open()
            .inspect_err(|_| self.stage = Stage::Closed)?;
        if is_open {
            self.stage = Stage::Open;
        }
        Ok(is_open)
    }

    fn read(&mut self, buffer: &mut [u8], _: &Turn<'_>) -> io::Result<usize> {
        match self.stage {
            Stage::Open => self.network.read(buffer),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        }
    }

    fn write(&mut self, bytes: &[u8], _: &Turn<'_>) -> usize {
        match self.stage {
            Stage::Open => self.network.write(bytes),
            _ => 0,
        }
    }

    fn write_vectored(&mut self, parts: &[IoSlice<'_>], turn: &Turn<'_>) -> usize {
        let first = parts.iter().find(|part| !part.is_empty());
        first.map_or(0, |part| self.write(part, turn))
    }

    fn has_failed(&self) -> bool {
        false
    }

    fn take_failure(&mut self) -> Option<io::Error> {
        None
    }

    fn finish_sending(&mut self) -> io::Result<()> {
        self.network.finish_sending();
        Ok(())
    }

    fn hang_up(&mut self) {
        self.stage = Stage::Closed;
        self.network.hang_up();
    }
}
