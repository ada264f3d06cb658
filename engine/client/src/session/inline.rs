//! A session that the application polls itself.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use spinwire_codec::Outgoing;
use spinwire_runtime::ring::SharedProducer;
use spinwire_runtime::{Doorbell, Nanos, Reactor, pin_to_core};

use super::claim::{Slot, lane_has_room, make_room_in_lane};
use super::control::leave;
use super::{Outlet, Session, ToDestination};
use crate::dispatch::{Dispatch, Enqueue, Handle, Hold, Inbox, OnMessage};
use crate::driver::{Driver, ReactorId, SendRings, Transport};
use crate::shared::Shared;
use crate::{CloseReport, Config, Context, Error, Handler, Message, Receiver, SendError, State};

/// A session with no thread behind it: the fastest mode, and the one that needs care.
///
/// Nothing happens between calls, keepalives included, so poll it regularly. Sends leave at the
/// next [`poll`](Session::poll) or [`flush`](Session::flush), or when the transmit buffer is full.
///
/// ```no_run
/// let mut session = spinwire::Session::connect_inline("localhost?optimize_for=latency")?;
/// session.subscribe("quotes/>")?;
/// loop {
///     session.poll(|quote, context| {
///         if let Err(refusal) = context.try_publish("orders/new", quote.payload().unwrap_or_default()) {
///             eprintln!("order not sent: {refusal}");
///         }
///     });
/// }
/// # Ok::<(), spinwire::Error>(())
/// ```
pub type InlineSession = Session<Inline>;

/// The mode of an [`InlineSession`].
pub struct Inline {
    driver: Driver,
    reactor: Reactor,
    /// Holds events, and messages read while a call was waiting. `None` once dispatch is detached.
    inbox: Option<Inbox>,
    send_rings: SendRings,
}

impl Session<Inline> {
    /// Connects on the calling thread. `config` is a URL or a [`Config`].
    pub fn connect_inline<C>(config: C) -> Result<Self, Error>
    where
        C: TryInto<Config>,
        Error: From<C::Error>,
    {
        let config: Config = config.try_into()?;
        // First, so that the buffers are allocated near that core.
        config
            .reactor_core
            .map_or(Ok(()), pin_to_core)
            .map_err(Error::Pin)?;
        let reactor =
            Reactor::new(config.strategy(config.reactor_wait)).map_err(Error::from_start)?;
        let (driver, ends) = Driver::new(config, ReactorId::unique(), reactor.waker())?;
        driver.shared().sends_from_reactor.store(true, Relaxed);
        let mut session = Self {
            shared: Arc::clone(driver.shared()),
            mode: Inline {
                driver,
                reactor,
                inbox: Some(ends.inbox),
                send_rings: ends.send_rings,
            },
        };
        session.reconnect().map(|()| session)
    }

    /// Sends what is waiting, reads once, and passes the messages to `on_message` straight from the
    /// receive buffer. It never waits. Returns the work done; zero means that there was none.
    #[inline]
    pub fn poll(&mut self, on_message: impl FnMut(&Message<'_>, &mut Context<'_>)) -> usize {
        self.poll_with(&mut OnMessage(on_message))
    }

    /// As [`poll`](Self::poll), with a handler that also takes replies and events.
    #[inline]
    pub fn poll_with(&mut self, handler: &mut (impl Handler + ?Sized)) -> usize {
        let Inline {
            driver,
            reactor,
            inbox,
            ..
        } = &mut self.mode;
        // With one socket there is nothing for the kernel to select.
        let turn = reactor.turn(Nanos::now());
        let work = match inbox {
            Some(inbox) => driver.poll_into(&turn, &mut Handle { inbox, handler }),
            None => driver.poll_into(&turn, &mut Enqueue),
        };
        if work > 0 {
            self.mode.note_if_closed();
        }
        work
    }

    /// Keeps the session running, by the `reactor_wait` strategy, until there is something for
    /// [`poll`](Self::poll) to deliver. Returns false if nothing came within `timeout`, or if the
    /// session is closed and all has been delivered.
    ///
    /// Once dispatch is detached, this just runs the session for that long.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let (deadline, shared) = (Nanos::now() + timeout, &*self.shared);
        let is_closed = || shared.state() == State::Closed;
        if self.mode.inbox.is_none() {
            self.mode.run_until(deadline, || Enqueue, |_| is_closed());
            return false;
        }
        let has_delivery = |mode: &mut Inline| {
            mode.driver.is_paused()
                || mode
                    .inbox
                    .as_mut()
                    .is_some_and(|inbox| inbox.has_delivery(shared))
        };
        self.mode
            .run_until(deadline, || Hold, |mode| has_delivery(mode) || is_closed());
        has_delivery(&mut self.mode)
    }

    /// Publishes and flushes: the message is with the kernel when this returns.
    #[inline]
    pub fn send_now<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
    ) -> Result<(), Error> {
        self.publish(to, message).map_err(Error::Send)?;
        self.flush()
    }

    /// A handle through which other threads send. Their messages leave when this session is polled.
    pub fn detach_sends(&self) -> Session {
        Session::borrowing(&self.shared, self.mode.send_rings.clone())
    }

    /// Moves dispatch to whichever thread polls the receiver, which can be taken only once. From then
    /// on [`poll`](Self::poll) copies messages to the dispatch ring and calls no handler.
    pub fn detach_dispatch(&mut self) -> Option<Receiver> {
        Some(Receiver::new(self.mode.inbox.take()?, self.detach_sends()))
    }

    /// Closes the session, after sending what is queued within `close_timeout`. Dropping it does
    /// the same, and logs the report if it is not clean.
    pub fn close(mut self) -> Result<CloseReport, Error> {
        leave(&mut self.mode, &self.shared, true)
    }

    /// As [`close`](Self::close), and then gives `handler` all that has not been polled, such as the
    /// last outcomes of guaranteed messages.
    pub fn close_with(
        mut self,
        handler: &mut (impl Handler + ?Sized),
    ) -> Result<CloseReport, Error> {
        let report = leave(&mut self.mode, &self.shared, true);
        while self.poll_with(handler) > 0 {}
        report
    }
}

impl Inline {
    /// Polls at least once unless `done` holds already, and says whether it came to hold.
    fn run_until<D: Dispatch>(
        &mut self,
        deadline: Nanos,
        dispatch: impl Fn() -> D,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        while !done(self) {
            let now = Nanos::now();
            let work = self
                .driver
                .poll_into(&self.reactor.turn(now), &mut dispatch());
            self.note_if_closed();
            if done(self) {
                break;
            }
            if now >= deadline {
                return false;
            }
            self.reactor.idle(work, &mut self.driver, deadline);
        }
        true
    }

    /// A detached handle can close the session while its owner still holds it.
    #[inline]
    fn note_if_closed(&self) {
        if self.driver.protocol.is_finished() {
            self.driver.shared().set_state(State::Closed);
        }
    }

    #[cold]
    fn make_room(&mut self, shared: &Shared, len: usize) -> Result<(), SendError> {
        let turn = self.reactor.turn(Nanos::default());
        let Driver { protocol, link, .. } = &mut self.driver;
        make_room_in_lane(&mut protocol.outbound, &mut link.wire(&turn), shared, len)
    }
}

/// Writing needs no time, so the turns made for it do not read the clock.
impl Outlet for Inline {
    type SharedRef = Arc<Shared>;

    const SENDS_BY_REFERENCE: bool = true;

    #[inline(always)]
    fn slot<'a>(&'a mut self, shared: &'a Shared, len: usize) -> Result<Slot<'a>, SendError> {
        if !lane_has_room(&self.driver.protocol.outbound, len) {
            self.make_room(shared, len)?;
        }
        Ok(Slot::in_lane(&mut self.driver.protocol.outbound, len))
    }

    #[inline(always)]
    fn guaranteed_ring(&mut self) -> &mut SharedProducer {
        &mut self.send_rings.guaranteed
    }

    #[inline(always)]
    fn wake_reactor(&self, _: &Shared) {}

    fn dispatches(&self) -> bool {
        self.inbox.is_some()
    }

    fn send_by_reference(&mut self, frame_len: usize, gap: Range<usize>, payload: &[u8]) {
        let turn = self.reactor.turn(Nanos::default());
        let Driver { protocol, link, .. } = &mut self.driver;
        let counters = &protocol.shared.counters;
        protocol.outbound.write_by_reference(
            frame_len,
            gap,
            payload,
            &mut link.wire(&turn),
            counters,
        );
    }

    #[inline]
    fn begin_flush(&mut self, shared: &Shared) -> u64 {
        let turn = self.reactor.turn(Nanos::default());
        let Driver { protocol, link, .. } = &mut self.driver;
        protocol.queue_guaranteed(Nanos::now);
        protocol
            .outbound
            .write(&mut link.wire(&turn), &shared.counters);
        0
    }

    #[inline]
    fn is_flushed(&self, _: &Shared, _: u64) -> bool {
        self.driver.protocol.outbound.direct.is_empty()
    }

    fn may_wait(&self, _: &Shared) -> bool {
        true
    }

    fn wait_until(
        &mut self,
        _: &Doorbell,
        deadline: Nanos,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> bool {
        self.run_until(deadline, || Enqueue, |mode| condition(mode))
    }
}

impl Drop for Inline {
    fn drop(&mut self) {
        let shared = Arc::clone(self.driver.shared());
        // The state machine logs whatever is left unsent.
        let _ = leave(self, &shared, true);
    }
}

impl fmt::Debug for Inline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Inline")
    }
}
