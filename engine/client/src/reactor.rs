//! A thread that drives sessions.

use std::sync::Arc;

use spinwire_runtime::{Nanos, Pollable, ReactorThread, Readiness, Turn, WaitStrategy};

use crate::dispatch::{Handle, Inbox};
use crate::driver::{Driver, ReactorId};
use crate::{Config, Error, Handler, Receiver, Session};

/// One thread that drives any number of sessions. Each has its own rings, so one that is stalled
/// holds up no other.
///
/// The thread runs until this handle, its clones and its sessions are all gone.
///
/// ```no_run
/// use spinwire::{Reactor, WaitStrategy};
///
/// let reactor = Reactor::spawn(WaitStrategy::BusySpin, Some(3))?;
/// let (_, prices) = reactor.connect("tcp://market-data")?;
/// let (orders, _) = reactor.connect("tcp://orders")?;
/// # Ok::<(), spinwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Reactor {
    thread: Arc<ReactorThread>,
    id: ReactorId,
}

impl Reactor {
    /// Starts the thread, pinned to `core` if one is given.
    pub fn spawn(wait: WaitStrategy, core: Option<usize>) -> Result<Self, Error> {
        let thread = ReactorThread::spawn("spinwire", wait, core).map_err(Error::from_start)?;
        Ok(Self {
            thread: Arc::new(thread),
            id: ReactorId::unique(),
        })
    }

    /// Connects a session on this reactor, as [`Session::connect`] does on one of its own.
    pub fn connect<C>(&self, config: C) -> Result<(Session, Receiver), Error>
    where
        C: TryInto<Config>,
        Error: From<C::Error>,
    {
        let (driver, ends) = Driver::new(config.try_into()?, self.id, self.thread.waker())?;
        let session = Session::owning(driver.shared(), ends.send_rings, self.clone());
        let receiver = Receiver::new(ends.inbox, session.clone());
        let no_handler: Option<(Inbox, Box<dyn Handler + Send>)> = None;
        self.start(driver, no_handler, session)
            .map(|session| (session, receiver))
    }

    /// Connects a session whose `handler` runs on the reactor's thread, straight from the receive
    /// buffer. That saves a copy and a hand-off, but a slow handler delays every session there.
    pub fn connect_with<C>(
        &self,
        config: C,
        handler: impl Handler + Send + 'static,
    ) -> Result<Session, Error>
    where
        C: TryInto<Config>,
        Error: From<C::Error>,
    {
        let (driver, ends) = Driver::new(config.try_into()?, self.id, self.thread.waker())?;
        let session = Session::owning(driver.shared(), ends.send_rings, self.clone());
        self.start(driver, Some((ends.inbox, Box::new(handler))), session)
    }

    fn start<H: Handler + Send + ?Sized + 'static>(
        &self,
        driver: Driver,
        handling: Option<(Inbox, Box<H>)>,
        mut session: Session,
    ) -> Result<Session, Error> {
        self.thread.attach(Hosted {
            reactor: self.clone(),
            driver,
            handling,
            finished: false,
        });
        session.reconnect()?;
        Ok(session)
    }
}

/// A session as the reactor's thread holds it.
struct Hosted<H: ?Sized> {
    /// Keeps the thread going until the session has closed. It is dropped before the driver says
    /// so, which leaves the closing thread with the last handle and lets it join the reactor.
    reactor: Reactor,
    driver: Driver,
    handling: Option<(Inbox, Box<H>)>,
    finished: bool,
}

impl<H: Handler + ?Sized> Pollable for Hosted<H> {
    fn poll(&mut self, turn: &Turn<'_>) -> usize {
        self.reactor.id.adopt_thread();
        let work = match &mut self.handling {
            None => self.driver.poll(turn),
            Some((inbox, handler)) => {
                let handler = &mut **handler;
                self.driver.poll_into(turn, &mut Handle { inbox, handler })
            }
        };
        // Until a poll finds nothing to do, a handler may have outcomes of requests still to come.
        self.finished = work == 0 && self.driver.protocol.is_finished();
        work
    }

    fn on_ready(&mut self, key: u32, readiness: Readiness) {
        self.driver.on_ready(key, readiness);
    }

    fn deadline(&self) -> Nanos {
        self.driver.deadline()
    }

    fn is_finished(&self) -> bool {
        self.finished
    }
}
