//! The application's handle on a consumer flow, and what it shares with the reactor.

mod attention;
mod config;
mod ledger;

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use crossbeam_queue::ArrayQueue;
use spinwire_codec::PreparedDestination;
use spinwire_runtime::Waker;

pub(crate) use self::attention::{Attention, MAX_FLOWS};
pub use self::config::{AckMode, FlowConfig};
pub(crate) use self::ledger::{Ledger, Verdict};
pub use self::ledger::{Receipt, Settlement};
use crate::endpoint::Label;
use crate::message::{Ticket, Timestamp};
use crate::shared::Shared;
use crate::{Error, StaleReceipt};

/// Where a flow stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FlowState {
    /// Not bound yet, or on its way back after a passing failure.
    Binding,
    /// Bound and taking messages. Without [`active_indication`](FlowConfig::active_indication), a
    /// standby cannot tell that it is one, and says this too.
    Active,
    /// Bound, while another consumer gets the messages.
    Standby,
    /// Bound, and not asking for messages until [`start`](Flow::start).
    Stopped,
    /// Ended by a final failure.
    Down(Error),
    /// Unbound, or closed with its session.
    Closed,
}

impl FlowState {
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self, Self::Down(_) | Self::Closed)
    }
}

/// A consumer's binding to an endpoint, made by [`bind`](crate::Session::bind). It comes back after
/// outages, and lasts until it is [unbound](crate::Session::unbind) or its session closes.
///
/// Clones are the same flow, and any thread may use them. Dropping them changes nothing.
#[derive(Clone)]
pub struct Flow(Arc<Inner>);

struct Inner {
    /// Tells this flow's receipts from all others in the process.
    id: u32,
    config: FlowConfig,
    ledger: Ledger,
    /// A transacted flow's messages, until its session takes them.
    waiting: Option<ArrayQueue<Waiting>>,
    status: Mutex<Status>,
    is_running: AtomicBool,
    max_unsettled: AtomicU32,
    wants_ack: AtomicBool,
    /// Whether a request has named it for its reply.
    takes_replies: AtomicBool,
    /// Whether a message has found no handler, and whether the reactor has still to report that.
    lacks_handler: AtomicBool,
    found_no_handler: AtomicBool,
    /// Its place in the reactor's table.
    index: AtomicUsize,
    attention: Arc<Attention>,
    waker: Waker,
}

struct Status {
    state: FlowState,
    name: String,
}

pub(crate) struct Waiting {
    pub(crate) frame: Bytes,
    pub(crate) received_at: Timestamp,
    pub(crate) ticket: Ticket,
}

impl Flow {
    pub(crate) fn new(
        config: FlowConfig,
        is_transacted: bool,
        shared: &Shared,
    ) -> Result<Self, Error> {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        config.check()?;
        // After a rebind, a window of repeats may come on top of what is held.
        let capacity = config.unsettled_limit() as usize + usize::from(config.window);
        Ok(Self(Arc::new(Inner {
            id: NEXT_ID.fetch_add(1, Relaxed),
            ledger: Ledger::new(capacity),
            waiting: is_transacted.then(|| ArrayQueue::new(capacity)),
            status: Mutex::new(Status {
                state: FlowState::Binding,
                name: config.endpoint.name.clone(),
            }),
            is_running: AtomicBool::new(!config.starts_stopped),
            max_unsettled: AtomicU32::new(u32::MAX),
            wants_ack: AtomicBool::new(false),
            takes_replies: AtomicBool::new(false),
            lacks_handler: AtomicBool::new(false),
            found_no_handler: AtomicBool::new(false),
            index: AtomicUsize::new(0),
            attention: Arc::clone(&shared.attention),
            waker: shared.waker.clone(),
            config,
        })))
    }

    /// Settles a message of this flow. It never waits or allocates.
    ///
    /// A receipt is refused if it has been used, if it is another flow's, or if this flow has ended
    /// or has had to start afresh. In the last two cases the broker delivers the message again.
    #[inline]
    pub fn settle(&self, receipt: Receipt, settlement: Settlement) -> Result<(), StaleReceipt> {
        self.conclude(receipt, Some(settlement))
    }

    /// Where the flow stands.
    pub fn state(&self) -> FlowState {
        match self.status().state.clone() {
            FlowState::Active | FlowState::Standby if !self.is_running() => FlowState::Stopped,
            state => state,
        }
    }

    /// The name that the broker knows the endpoint by. That of a temporary one is known once it is
    /// bound, and changes if the session comes back to another broker.
    pub fn name(&self) -> String {
        self.status().name.clone()
    }

    /// Stops asking for messages. Those already on their way, a window at most, still arrive.
    pub fn stop(&self) {
        self.0.is_running.store(false, SeqCst);
        self.call_reactor();
    }

    /// Asks for messages again. One that made the flow stop itself comes only after a rebind.
    pub fn start(&self) {
        self.0.lacks_handler.store(false, Relaxed);
        self.0.is_running.store(true, SeqCst);
        self.call_reactor();
    }

    /// Has the acknowledgements that [`AckMode::Lazy`] is holding back sent at the next poll.
    pub fn flush_acks(&self) {
        self.0.wants_ack.store(true, SeqCst);
        self.call_reactor();
    }

    /// Lowers the flow's [limit on unsettled messages](FlowConfig::max_unsettled), even to zero, or
    /// raises it again up to what was configured. Messages already on their way still arrive.
    pub fn set_max_unsettled(&self, messages: u32) {
        self.0.max_unsettled.store(messages, SeqCst);
        self.call_reactor();
    }

    #[inline]
    pub(crate) fn max_unsettled(&self) -> u32 {
        self.0.max_unsettled.load(SeqCst)
    }

    #[inline]
    pub(crate) fn conclude(&self, receipt: Receipt, verdict: Verdict) -> Result<(), StaleReceipt> {
        if receipt.flow != self.0.id || !self.0.ledger.settle(receipt, verdict) {
            return Err(StaleReceipt);
        }
        self.call_reactor();
        Ok(())
    }

    #[inline]
    fn call_reactor(&self) {
        if self.0.attention.add(self.index()) {
            self.0.waker.wake();
        }
    }

    #[cold]
    pub(crate) fn note_no_handler(&self, receipt: Receipt) {
        // The message stays on the broker, and the flow stops taking more to no purpose.
        self.0.lacks_handler.store(true, Relaxed);
        let is_lost = self.config().ack_mode == AckMode::OnReceipt;
        if (self.conclude(receipt, None).is_ok() || is_lost)
            && self.0.is_running.swap(false, SeqCst)
        {
            self.0.found_no_handler.store(true, SeqCst);
            self.call_reactor();
        }
    }

    #[inline]
    pub(crate) fn lacks_handler(&self) -> bool {
        self.0.lacks_handler.load(Relaxed)
    }

    #[inline]
    pub(crate) fn take_no_handler(&self) -> bool {
        take(&self.0.found_no_handler)
    }

    #[inline]
    pub(crate) fn take_wants_ack(&self) -> bool {
        take(&self.0.wants_ack)
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.0.is_running.load(SeqCst)
    }

    #[inline]
    pub(crate) fn id(&self) -> u32 {
        self.0.id
    }

    #[inline]
    pub(crate) fn config(&self) -> &FlowConfig {
        &self.0.config
    }

    #[inline]
    pub(crate) fn ledger(&self) -> &Ledger {
        &self.0.ledger
    }

    #[inline]
    pub(crate) fn is_transacted(&self) -> bool {
        self.0.waiting.is_some()
    }

    #[inline]
    pub(crate) fn waiting(&self) -> Option<&ArrayQueue<Waiting>> {
        self.0.waiting.as_ref()
    }

    #[inline]
    pub(crate) fn index(&self) -> usize {
        self.0.index.load(Relaxed)
    }

    pub(crate) fn set_index(&self, index: usize) {
        self.0.index.store(index, Relaxed);
    }

    pub(crate) fn belongs_to(&self, shared: &Shared) -> bool {
        Arc::ptr_eq(&self.0.attention, &shared.attention)
    }

    pub(crate) fn set_state(&self, state: FlowState) {
        self.status().state = state;
    }

    pub(crate) fn set_name(&self, name: &str) {
        name.clone_into(&mut self.status().name);
    }

    /// Where to send a message for this flow, if it is bound to a queue.
    pub(crate) fn reply_address(&self) -> Option<PreparedDestination> {
        let status = self.status();
        let has_ended = status.state.has_ended();
        let is_usable = self.config().endpoint.is_queue() && !self.is_transacted() && !has_ended;
        self.0.takes_replies.fetch_or(is_usable, Relaxed);
        is_usable.then(|| PreparedDestination::queue(&status.name).ok())?
    }

    pub(crate) fn takes_replies(&self) -> bool {
        self.0.takes_replies.load(Relaxed)
    }

    fn status(&self) -> MutexGuard<'_, Status> {
        self.0.status.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Lowers a flag that is seldom up, and says whether it was.
#[inline]
fn take(flag: &AtomicBool) -> bool {
    flag.load(SeqCst) && flag.swap(false, SeqCst)
}

impl PartialEq for Flow {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Flow {}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Label(&self.config().endpoint, &self.name()).fmt(f)
    }
}

impl fmt::Debug for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Flow({self}, {:?})", self.state())
    }
}
