//! The application's handle on a session. Each call is written once, for all three modes.

mod claim;
mod context;
mod control;
mod destination;
mod detached;
mod flows;
mod guaranteed;
mod inline;
mod keep;
mod publish;
mod request;
mod transacted;

use std::fmt;
use std::ops::{Deref, Range};

use spinwire_codec::PreparedDestination;
use spinwire_runtime::ring::SharedProducer;
use spinwire_runtime::{Doorbell, Nanos};

pub use self::claim::Claim;
use self::claim::Slot;
pub use self::context::{Context, Handling};
pub use self::destination::ToDestination;
pub use self::detached::Detached;
pub use self::inline::{Inline, InlineSession};
pub(crate) use self::keep::largest_record;
pub use self::transacted::TransactedSession;
use crate::shared::Shared;
use crate::{Counters, SendError, State};

/// A connection to a broker that comes back after outages, with its subscriptions.
///
/// The mode says how its sends reach the socket:
///
/// | Type | Sends | Made by |
/// |---|---|---|
/// | `Session` | through a ring to a reactor thread; clone it for each thread | [`connect`](Session::connect) |
/// | [`InlineSession`] | into the transmit buffer; you poll it | [`connect_inline`](Session::connect_inline) |
/// | [`Context`] | as suits the thread that the handler is on | being a handler |
///
/// Calls named `try_` or `start_` never wait. The others wait within a configured time limit,
/// except in a handler on the reactor's own thread, where they fail at once instead.
pub struct Session<M: Mode = Detached> {
    shared: M::SharedRef,
    mode: M,
}

/// How a [`Session`] reaches its connection: [`Detached`], [`Inline`] or [`Handling`].
#[expect(private_bounds, reason = "this seals the trait")]
pub trait Mode: Outlet {}

impl Mode for Detached {}
impl Mode for Inline {}
impl Mode for Handling<'_> {}

/// What differs between the modes.
pub(crate) trait Outlet: Sized {
    type SharedRef: Deref<Target = Shared>;

    /// Whether [`send_by_reference`](Self::send_by_reference) is available.
    const SENDS_BY_REFERENCE: bool = false;

    /// The place for a frame of `len` bytes.
    fn slot<'a>(&'a mut self, shared: &'a Shared, len: usize) -> Result<Slot<'a>, SendError>;

    /// The ring that keeps the session's guaranteed messages.
    fn guaranteed_ring(&mut self) -> &mut SharedProducer;

    /// Has the reactor look at what this thread has put in a ring.
    fn wake_reactor(&self, shared: &Shared);

    /// Whether this is the thread that runs the handlers, and so cannot wait for them.
    fn dispatches(&self) -> bool;

    /// Fills the `gap` in the frame just committed, without copying what can be written at once.
    fn send_by_reference(&mut self, _frame_len: usize, _gap: Range<usize>, _payload: &[u8]) {
        unreachable!("this mode does not send by reference");
    }

    /// Hurries along what has been accepted, and returns a mark for [`is_flushed`](Self::is_flushed).
    fn begin_flush(&mut self, shared: &Shared) -> u64;

    fn is_flushed(&self, shared: &Shared, mark: u64) -> bool;

    /// Whether the session can make progress while this thread waits.
    fn may_wait(&self, shared: &Shared) -> bool;

    /// Waits until `condition` holds or `deadline` passes, and says whether it held. `bell` is rung
    /// when it may have changed; a mode with no other thread to ring it polls instead.
    fn wait_until(
        &mut self,
        bell: &Doorbell,
        deadline: Nanos,
        mut condition: impl FnMut(&Self) -> bool,
    ) -> bool {
        bell.wait_until(deadline, || condition(self))
    }
}

impl<M: Mode> Session<M> {
    /// Where the session stands with its broker.
    pub fn state(&self) -> State {
        self.shared.state()
    }

    /// The session's totals so far.
    pub fn counters(&self) -> Counters {
        self.shared.counters.snapshot()
    }

    /// The name that the broker knows the session by.
    pub fn client_name(&self) -> &str {
        &self.shared.config.client_name
    }

    /// The session's private topic, where replies to its requests arrive. The broker chooses it, and
    /// may choose another after a reconnect.
    pub fn inbox(&self) -> PreparedDestination {
        self.shared.inbox()
    }

    #[inline(always)]
    pub(crate) fn shared(&self) -> &Shared {
        &self.shared
    }
}

impl<M: Mode> fmt::Debug for Session<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session")
            .field("client_name", &self.client_name())
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
