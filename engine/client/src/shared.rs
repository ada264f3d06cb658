//! What a session's handles and its reactor both see.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};
use std::sync::{Arc, OnceLock, PoisonError, RwLock, Weak};

use crossbeam_queue::SegQueue;
use spinwire_codec::PreparedDestination;
use spinwire_runtime::ring::Consumer;
use spinwire_runtime::{Budget, Doorbell, WaitStrategy, Waker};

use crate::counters::LiveCounters;
use crate::dispatch::SideQueue;
use crate::driver::ReactorId;
use crate::flow::Attention;
use crate::journal::Journal;
use crate::outcomes::Outcomes;
use crate::protocol::{NewFlow, Request, RequestSlots, SubscriptionChange, generate_client_name};
use crate::transaction::TransactionLink;
use crate::{CloseReport, Config, Error, Flow, SendError, State};

/// Where the reactor leaves the result of a command for the thread that waits on it.
pub(crate) type Answer<T> = Arc<OnceLock<T>>;

/// The answer to a command that succeeds or fails.
pub(crate) type Confirmation = Answer<Result<(), Error>>;

/// A request to the reactor. These are rare, and may allocate.
pub(crate) enum Command {
    Connect(Confirmation),
    Subscriptions(SubscriptionChange),
    Bind(NewFlow, Option<Confirmation>),
    Unbind(Flow, Option<Confirmation>),
    Manage(Request, Confirmation),
    OpenTransacted(Arc<TransactionLink>, Consumer, Option<Confirmation>),
    CloseTransacted(u32),
    Disconnect {
        for_good: bool,
        report: Answer<CloseReport>,
    },
}

/// How far sending has come, for threads that wait for room or for a flush.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct SendProgress {
    /// Changes whenever a refused send is worth another try.
    epoch: AtomicU64,
    /// The same, when it is not the reactor that has made room.
    relief: AtomicU64,
    /// The send ring's position up to which everything has left the session.
    pub(crate) flushed: AtomicU64,
    /// The guaranteed ring's position up to which the broker has answered for everything.
    pub(crate) concluded: AtomicU64,
}

impl SendProgress {
    pub(crate) fn epoch(&self) -> u64 {
        self.epoch.load(Acquire) + self.relief.load(Acquire)
    }
}

pub(crate) struct Shared {
    /// The settings, with the client name filled in.
    pub(crate) config: Config,
    pub(crate) has_generated_name: bool,
    pub(crate) generates_headers: bool,
    pub(crate) reactor: ReactorId,
    pub(crate) waker: Waker,
    pub(crate) commands: SegQueue<Command>,
    pub(crate) requests: RequestSlots,
    pub(crate) outcomes: Outcomes,
    pub(crate) journal: Option<Journal>,
    pub(crate) attention: Arc<Attention>,
    pub(crate) side_queue: SideQueue,
    pub(crate) send_budget: Budget,
    pub(crate) send_progress: SendProgress,
    pub(crate) counters: LiveCounters,
    /// Rung when `send_progress` moves.
    pub(crate) send_bell: Doorbell,
    /// Rung when there is something to dispatch.
    pub(crate) dispatch_bell: Doorbell,
    /// Rung when a call that waits for the broker's word on a message or a transaction may have it.
    pub(crate) reply_bell: Doorbell,
    /// Rung when a command has its answer. Nobody needs to spin for that.
    pub(crate) answer_bell: Doorbell,
    state: AtomicU8,
    /// Whether the session is inline, so that a send waits in the reactor and not on a bell.
    pub(crate) sends_from_reactor: AtomicBool,
    me: Weak<Self>,
    publishes_guaranteed: AtomicBool,
    carries_transport_context: AtomicBool,
    inbox: RwLock<Option<PreparedDestination>>,
}

impl Shared {
    pub(crate) fn new(
        mut config: Config,
        reactor: ReactorId,
        waker: Waker,
        journal: Option<Journal>,
    ) -> Arc<Self> {
        let has_generated_name = config.client_name.is_empty();
        if has_generated_name {
            config.client_name = generate_client_name();
        }
        Arc::new_cyclic(|me| Self {
            has_generated_name,
            me: Weak::clone(me),
            sends_from_reactor: AtomicBool::new(false),
            outcomes: Outcomes::new(if config.publish_window == 0 {
                1
            } else {
                config.max_outcomes
            }),
            journal,
            attention: Arc::new(Attention::new()),
            publishes_guaranteed: AtomicBool::new(false),
            generates_headers: config.generate_sender_id
                || config.generate_send_timestamp
                || config.generate_sequence_number,
            reactor,
            waker,
            commands: SegQueue::new(),
            requests: RequestSlots::new(config.max_requests),
            side_queue: SideQueue::default(),
            send_budget: Budget::new(config.overflow_budget),
            send_progress: SendProgress::default(),
            counters: LiveCounters::default(),
            send_bell: Doorbell::new(config.strategy(config.send_wait)),
            dispatch_bell: Doorbell::new(config.strategy(config.dispatch_wait)),
            reply_bell: Doorbell::new(config.strategy(config.dispatch_wait)),
            answer_bell: Doorbell::new(WaitStrategy::Block),
            state: AtomicU8::new(State::Down as u8),
            carries_transport_context: AtomicBool::new(false),
            inbox: RwLock::new(None),
            config,
        })
    }

    pub(crate) fn to_arc(&self) -> Arc<Self> {
        self.me.upgrade().expect("it is borrowed from one")
    }

    /// Sends a command that nobody waits for.
    pub(crate) fn start(&self, command: Command) -> Result<(), Error> {
        if self.state() == State::Closed {
            return Err(Error::NotConnected);
        }
        self.send_command(command);
        Ok(())
    }

    pub(crate) fn send_command(&self, command: Command) {
        self.commands.push(command);
        self.waker.wake();
    }

    pub(crate) fn answer<T>(&self, answer: &Answer<T>, value: T) {
        // The first answer stands, which is how one failure speaks for a whole batch.
        let _ = answer.set(value);
        self.answer_bell.ring();
    }

    pub(crate) fn state(&self) -> State {
        const STATES: [State; 4] = [
            State::Connecting,
            State::Connected,
            State::Down,
            State::Closed,
        ];
        STATES[usize::from(self.state.load(Acquire))]
    }

    /// Every waiter's condition depends on the state, so all are woken.
    pub(crate) fn set_state(&self, state: State) {
        self.state.store(state as u8, Release);
        self.note_send_progress();
        for bell in [&self.dispatch_bell, &self.reply_bell, &self.answer_bell] {
            bell.ring();
        }
    }

    /// Only the reactor calls this.
    #[inline]
    pub(crate) fn note_send_progress(&self) {
        let epoch = &self.send_progress.epoch;
        epoch.store(epoch.load(Relaxed) + 1, Release);
        self.send_bell.ring();
    }

    /// Outcomes have been polled, or the journal has moved on.
    pub(crate) fn note_relief(&self) {
        self.send_progress.relief.fetch_add(1, Release);
        self.send_bell.ring();
        if self.sends_from_reactor.load(Relaxed) {
            self.waker.wake();
        }
    }

    #[inline(always)]
    pub(crate) fn publishes_guaranteed(&self) -> bool {
        self.publishes_guaranteed.load(Relaxed)
    }

    pub(crate) fn set_publishes_guaranteed(&self, publishes: bool) {
        self.publishes_guaranteed.store(publishes, Relaxed);
    }

    /// Polling helps only if there is something to poll.
    #[cold]
    pub(crate) fn refusal_for_lack_of_outcomes(&self) -> SendError {
        match self.state() {
            State::Down | State::Closed => SendError::NotConnected,
            _ if self.outcomes.is_empty() => SendError::BackPressured,
            _ => SendError::TooManyOutcomes,
        }
    }

    /// Takes on what the broker said at login.
    pub(crate) fn set_broker(&self, inbox: PreparedDestination, carries_transport_context: bool) {
        *self.inbox.write().unwrap_or_else(PoisonError::into_inner) = Some(inbox);
        self.carries_transport_context
            .store(carries_transport_context, Relaxed);
    }

    pub(crate) fn inbox(&self) -> PreparedDestination {
        let inbox = self.inbox.read().unwrap_or_else(PoisonError::into_inner);
        inbox
            .clone()
            .expect("no handle is given out before the first login")
    }

    #[inline]
    pub(crate) fn carries_transport_context(&self) -> bool {
        self.carries_transport_context.load(Relaxed)
    }
}
