//! Sending from any thread, through the send ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;

use spinwire_runtime::Nanos;
use spinwire_runtime::ring::SharedProducer;

use super::claim::Slot;
use super::control::{REACTOR_SLACK, leave};
use super::{Context, Outlet, Session};
use crate::driver::SendRings;
use crate::shared::{Answer, Command, Shared};
use crate::{CloseReport, Config, Error, Reactor, Receiver, SendError, State};

/// The mode of a [`Session`] that hands its sends to a reactor on another thread.
#[derive(Clone, Debug)]
pub struct Detached {
    rings: SendRings,
    /// Absent on the handles of an inline session, which closes when its owner drops it.
    _lifeline: Option<Arc<Lifeline>>,
}

impl Session<Detached> {
    /// Connects, on a reactor thread of its own. `config` is a URL or a [`Config`].
    ///
    /// The session closes when [`close`](Self::close) is called, or else when its last clone and
    /// its receiver have been dropped.
    pub fn connect<C>(config: C) -> Result<(Self, Receiver), Error>
    where
        C: TryInto<Config>,
        Error: From<C::Error>,
    {
        let config: Config = config.try_into()?;
        Reactor::spawn(config.strategy(config.reactor_wait), config.reactor_core)?
            .connect::<Config>(config)
    }

    /// Closes the session for all of its handles, after sending what is queued within
    /// `close_timeout`. The receiver can still be polled for what had arrived.
    pub fn close(mut self) -> Result<CloseReport, Error> {
        self.mode.close(&self.shared)
    }

    /// A handle that keeps the session open.
    pub(crate) fn owning(shared: &Arc<Shared>, rings: SendRings, reactor: Reactor) -> Self {
        let lifeline = Lifeline {
            session: Self::borrowing(shared, rings.clone()),
            _reactor: reactor,
        };
        let mut session = Self::borrowing(shared, rings);
        session.mode._lifeline = Some(Arc::new(lifeline));
        session
    }

    /// A handle that does not.
    pub(crate) fn borrowing(shared: &Arc<Shared>, rings: SendRings) -> Self {
        Self {
            shared: Arc::clone(shared),
            mode: Detached {
                rings,
                _lifeline: None,
            },
        }
    }

    #[inline]
    pub(crate) fn context(&mut self) -> Context<'_> {
        Context::off_reactor(&self.shared, &mut self.mode)
    }
}

impl Clone for Session<Detached> {
    fn clone(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            mode: self.mode.clone(),
        }
    }
}

impl Detached {
    fn close(&mut self, shared: &Shared) -> Result<CloseReport, Error> {
        let report = leave(self, shared, true)?;
        let is_closed = || shared.state() == State::Closed;
        shared
            .answer_bell
            .wait_until(Nanos::now() + REACTOR_SLACK, is_closed);
        Ok(report)
    }
}

impl Outlet for Detached {
    type SharedRef = Arc<Shared>;

    #[inline(always)]
    fn slot<'a>(&'a mut self, shared: &'a Shared, len: usize) -> Result<Slot<'a>, SendError> {
        Slot::in_ring(&mut self.rings.direct, shared, len)
    }

    #[inline(always)]
    fn guaranteed_ring(&mut self) -> &mut SharedProducer {
        &mut self.rings.guaranteed
    }

    #[inline(always)]
    fn wake_reactor(&self, shared: &Shared) {
        shared.waker.wake();
    }

    fn dispatches(&self) -> bool {
        false
    }

    fn begin_flush(&mut self, _: &Shared) -> u64 {
        self.rings.direct.claimed()
    }

    fn is_flushed(&self, shared: &Shared, mark: u64) -> bool {
        shared.send_progress.flushed.load(Acquire) >= mark
    }

    fn may_wait(&self, shared: &Shared) -> bool {
        !shared.reactor.is_current()
    }
}

/// Closes the session when the last handle goes.
#[derive(Debug)]
struct Lifeline {
    session: Session,
    _reactor: Reactor,
}

impl Drop for Lifeline {
    fn drop(&mut self) {
        let Session { shared, mode } = &mut self.session;
        // The reactor logs whatever is left unsent. On its own thread, it carries on alone.
        if mode.close(shared) == Err(Error::WouldDeadlock) {
            shared.send_command(Command::Disconnect {
                for_good: true,
                report: Answer::default(),
            });
        }
    }
}
