//! The session as a handler sees it.

use std::fmt;

use spinwire_runtime::ring::SharedProducer;

use super::claim::{Slot, lane_has_room, make_room_in_lane};
use super::{Detached, Outlet, Session};
use crate::SendError;
use crate::protocol::{Outbound, Wire};
use crate::shared::Shared;

/// The session that a handler was called for, to publish, reply and subscribe through.
///
/// On the reactor's thread, which includes an inline session's `poll`, it never waits: a send that
/// finds no room gives [`SendError::BackPressured`], and a call that needs an answer gives
/// [`Error::WouldDeadlock`](crate::Error::WouldDeadlock). What it sends there leaves at the end of
/// the poll.
pub type Context<'a> = Session<Handling<'a>>;

/// The mode of a [`Context`].
pub struct Handling<'a>(Thread<'a>);

enum Thread<'a> {
    Reactor(&'a mut Outbound, &'a mut dyn Wire),
    Receiver(&'a mut Detached),
}

impl<'a> Context<'a> {
    #[inline(always)]
    pub(crate) fn on_reactor(
        shared: &'a Shared,
        outbound: &'a mut Outbound,
        wire: &'a mut dyn Wire,
    ) -> Self {
        let mode = Handling(Thread::Reactor(outbound, wire));
        Self { shared, mode }
    }

    #[inline(always)]
    pub(super) fn off_reactor(shared: &'a Shared, detached: &'a mut Detached) -> Self {
        let mode = Handling(Thread::Receiver(detached));
        Self { shared, mode }
    }
}

impl<'h> Outlet for Handling<'h> {
    type SharedRef = &'h Shared;

    #[inline(always)]
    fn slot<'a>(&'a mut self, shared: &'a Shared, len: usize) -> Result<Slot<'a>, SendError> {
        match &mut self.0 {
            Thread::Receiver(detached) => detached.slot(shared, len),
            Thread::Reactor(outbound, wire) => {
                if !lane_has_room(outbound, len) {
                    make_room_in_lane(outbound, *wire, shared, len)?;
                }
                Ok(Slot::in_lane(outbound, len))
            }
        }
    }

    #[inline(always)]
    fn guaranteed_ring(&mut self) -> &mut SharedProducer {
        match &mut self.0 {
            Thread::Receiver(detached) => detached.guaranteed_ring(),
            Thread::Reactor(outbound, _) => &mut outbound.guaranteed_ring,
        }
    }

    #[inline(always)]
    fn wake_reactor(&self, shared: &Shared) {
        if let Thread::Receiver(detached) = &self.0 {
            detached.wake_reactor(shared);
        }
    }

    fn dispatches(&self) -> bool {
        true
    }

    fn begin_flush(&mut self, shared: &Shared) -> u64 {
        match &mut self.0 {
            Thread::Receiver(detached) => detached.begin_flush(shared),
            Thread::Reactor(outbound, wire) => {
                outbound.write(*wire, &shared.counters);
                0
            }
        }
    }

    fn is_flushed(&self, shared: &Shared, mark: u64) -> bool {
        match &self.0 {
            Thread::Receiver(detached) => detached.is_flushed(shared, mark),
            Thread::Reactor(outbound, _) => outbound.direct.is_empty(),
        }
    }

    fn may_wait(&self, shared: &Shared) -> bool {
        matches!(&self.0, Thread::Receiver(detached) if detached.may_wait(shared))
    }
}

impl fmt::Debug for Handling<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Handling")
    }
}
