//! Joins the [state machine](crate::protocol) to a socket and a clock. One poll is the same
//! whether a reactor thread calls it or the application does.

mod assembly;
mod link;
mod reactor_id;
mod transport;

use std::sync::Arc;
use std::time::Duration;

use spinwire_codec::Frame;
use spinwire_runtime::log::Folder;
use spinwire_runtime::{Fill, Nanos, Pollable, ReadBuffer, Readiness, Turn, Waker};

pub(crate) use self::assembly::{Ends, SendRings, assemble};
use self::link::Link;
pub(crate) use self::reactor_id::ReactorId;
pub(crate) use self::transport::Transport;
use crate::dispatch::{Dispatch, Enqueue};
use crate::message::Timestamp;
use crate::protocol::{LinkRequest, Protocol, Stop};
use crate::shared::Shared;
use crate::{Cause, Config, ConfigError, DropReason, Error, Event, JournalSync};

/// How long time-outs wait for the session to read what has already arrived, which may be the very
/// answer. Only a flood that never lets up makes them wait this long.
const READ_GRACE: Duration = Duration::from_millis(100);

pub(crate) struct Driver<T = Link> {
    pub(crate) protocol: Protocol,
    pub(crate) link: T,
    input: ReadBuffer,
    /// The bytes at the front of `input` that are done with.
    handled: usize,
    /// How the last look at `input` ended. More is read only once its frames are all handled.
    stop: Stop,
    received_at: Timestamp,
    last_poll: Nanos,
    /// A longer gap between polls is a stall: even a sleeping reactor polls at every keepalive.
    max_gap: Nanos,
    /// When a time-out that is being held back is acted on regardless.
    grace_ends: Option<Nanos>,
}

impl Driver {
    pub(crate) fn new(
        config: Config,
        reactor: ReactorId,
        waker: Waker,
    ) -> Result<(Self, Ends), Error> {
        config.validate()?;
        if config.journal.is_none() && config.journal_sync == JournalSync::Always {
            let (key, reason) = ("journal_sync", "there is no journal to sync".into());
            return Err(ConfigError::Value { key, reason }.into());
        }
        let folder = config.journal.as_ref().map(Folder::open).transpose();
        let storage = folder
            .map_err(Error::from_journal)?
            .map(|folder| Box::new(folder) as _);
        let (protocol, ends) = assemble(config, storage, (reactor, waker), fastrand::u64(..))?;
        if let Some(journal) = &protocol.shared.journal {
            journal.start(Arc::downgrade(&protocol.shared))?;
        }
        Ok((Self::over(Link::default(), protocol), ends))
    }
}

impl<T: Transport> Driver<T> {
    const NEEDS_INPUT: Stop = Stop::Partial { needed: 0 };

    pub(crate) fn over(link: T, protocol: Protocol) -> Self {
        let config = &protocol.shared.config;
        Self {
            max_gap: Nanos::default() + config.keepalive_interval.saturating_mul(2),
            link,
            input: ReadBuffer::new(config.receive_buffer_size),
            protocol,
            handled: 0,
            stop: Self::NEEDS_INPUT,
            received_at: Timestamp::default(),
            last_poll: Nanos::NEVER,
            grace_ends: None,
        }
    }

    pub(crate) fn shared(&self) -> &Arc<Shared> {
        &self.protocol.shared
    }

    /// Whether a message is waiting in the receive buffer.
    pub(crate) fn is_paused(&self) -> bool {
        self.stop == Stop::Paused
    }

    /// Sends, reads once, dispatches, and sends what that produced. Returns the work done.
    #[inline]
    pub(crate) fn poll_into(&mut self, turn: &Turn<'_>, dispatch: &mut impl Dispatch) -> usize {
        let _driving = self.protocol.shared.reactor.enter();
        let now = turn.now();
        self.note_gap(now);
        let mut work = 0;
        if self.protocol.has_outgoing_work() {
            work += self.protocol.handle_application(now) + self.transmit(turn);
        }

        let (queued, behind) = dispatch.catch_up(self.protocol.ports(&mut self.link.wire(turn)));
        work += queued;
        let mut drained = false;
        if !behind {
            let received = self.receive(turn, dispatch);
            drained = received == 0;
            work += received;
        }
        if now >= self.protocol.deadline() {
            work += self.handle_timeout(now, drained, behind);
        } else {
            self.grace_ends = None;
        }
        if work > 0 && self.protocol.has_outgoing_work() {
            work += self.transmit(turn);
        }
        self.protocol.queue.end(self.stop == Stop::Paused);
        work
    }

    #[inline]
    fn note_gap(&mut self, now: Nanos) {
        let last = std::mem::replace(&mut self.last_poll, now);
        if now.0.saturating_sub(last.0) > self.max_gap.0 && self.protocol.sends_keepalives() {
            self.protocol.queue.emit(Event::Stalled(now - last));
        }
    }

    #[inline]
    fn transmit(&mut self, turn: &Turn<'_>) -> usize {
        // Before, so that nothing is written to a connection that has been given up; after, because
        // the last write may be what a disconnect was waiting for.
        let mut work = self.tend_link(turn);
        work += self
            .protocol
            .poll_transmit(turn.now(), &mut self.link.wire(turn));
        work + self.tend_link(turn)
    }

    #[inline]
    fn tend_link(&mut self, turn: &Turn<'_>) -> usize {
        match self.protocol.poll_link_request() {
            None if !self.link.is_dialling() => 0,
            request => self.change_link(turn, request),
        }
    }

    #[cold]
    fn change_link(&mut self, turn: &Turn<'_>, request: Option<LinkRequest>) -> usize {
        let shared = &self.protocol.shared;
        let progress = match &request {
            None => self.link.continue_dialling(turn, &shared.config),
            Some(LinkRequest::FinishSending) => self.link.finish_sending().map(|()| false),
            Some(request) => {
                self.input.clear();
                (self.handled, self.stop) = (0, Self::NEEDS_INPUT);
                self.link.hang_up();
                match request {
                    LinkRequest::Dial(host) => self.link.dial(host, &shared.waker).map(|()| false),
                    _ => Ok(false),
                }
            }
        };
        match progress {
            Ok(false) => return usize::from(request.is_some()),
            Ok(true) => self.protocol.handle_link_open(),
            Err(error) => self.protocol.handle_loss(turn.now(), error.into()),
        }
        1
    }

    #[inline]
    fn receive(&mut self, turn: &Turn<'_>, dispatch: &mut impl Dispatch) -> usize {
        let mut work = 0;
        if matches!(self.stop, Stop::Partial { .. }) {
            let cause = match self.input.fill(|space| self.link.read(space, turn)) {
                Ok(Fill::Nothing) => return 0,
                Ok(Fill::Bytes(len)) => {
                    self.note_input(len);
                    None
                }
                Ok(Fill::End) => Some(
                    self.link
                        .take_failure()
                        .map_or(Cause::ClosedByBroker, Cause::from),
                ),
                Err(error) => Some(error.into()),
            };
            if let Some(cause) = cause {
                self.protocol.handle_loss(turn.now(), cause);
                return 1;
            }
            work = 1;
        }
        // What a broken connection still holds is delivered, but must not hold up the reconnect.
        let urgent = self.protocol.awaits_response() || self.link.has_failed();
        self.protocol.queue.begin(urgent);
        let (frames, stop) = self.protocol.handle_input(
            (turn.now(), self.received_at),
            self.input.unread_mut(),
            &mut self.handled,
            &mut self.link.wire(turn),
            dispatch,
        );
        // An interrupted look that finds nothing more has still not read the socket.
        work += usize::from(self.stop == Stop::Interrupted && frames == 0);
        self.stop = stop;
        if let Stop::Partial { needed } = stop {
            self.make_room(needed);
        }
        work.max(frames)
    }

    #[inline]
    fn note_input(&mut self, len: usize) {
        self.stop = Stop::Interrupted;
        self.protocol.note_input(len);
        if self.protocol.shared.config.generate_receive_timestamp {
            self.received_at = Timestamp::now();
        }
    }

    #[inline]
    fn make_room(&mut self, needed: usize) {
        self.input.consume(std::mem::take(&mut self.handled));
        if needed > self.input.capacity() && !self.input.is_enlarged() {
            let shared = &self.protocol.shared;
            if shared.send_budget.is_zero() {
                let is_guaranteed = Frame::starts_guaranteed(self.input.unread_mut());
                self.input.skip(needed);
                if is_guaranteed {
                    return self.protocol.note_oversized_delivery();
                }
                return self.protocol.note_drop(DropReason::TooLarge);
            }
            shared.counters.overflows.add_shared(1);
        }
        self.input.expect(needed);
    }

    #[cold]
    fn handle_timeout(&mut self, now: Nanos, drained: bool, behind: bool) -> usize {
        if !drained && now < *self.grace_ends.get_or_insert(now + READ_GRACE) {
            return 0;
        }
        self.grace_ends = None;
        self.protocol
            .handle_timeout(now, !(behind || self.is_paused()));
        1
    }
}

/// On its own, a driver sends its messages to the dispatch ring.
impl Pollable for Driver {
    #[inline]
    fn poll(&mut self, turn: &Turn<'_>) -> usize {
        self.poll_into(turn, &mut Enqueue)
    }

    fn on_ready(&mut self, _: u32, readiness: Readiness) {
        self.link.set_ready(readiness);
    }

    fn deadline(&self) -> Nanos {
        self.protocol.deadline().min(self.link.deadline())
    }
}
