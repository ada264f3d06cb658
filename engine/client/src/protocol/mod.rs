//! A session's protocol state machine. It takes bytes and time as arguments, and owns no socket,
//! thread or clock: the [driver](crate::driver) does what it asks for.
//!
//! ```text
//!   Down --connect--> Dialling --> LoggingIn --> Restoring --> Up
//!    ^                 ^    |          |             |          |
//!    |             Pausing  v          v             v          v
//!    |                 ^    +----------+-- failure or loss -----'
//!    |                 |    |
//!    '--retries spent--+----'
//! ```

mod connection;
mod copies;
mod guaranteed;
mod inbound;
mod keepalive;
mod lane;
mod leaving;
mod login;
mod outbound;
mod pending_changes;
mod redial;
mod request_slots;
mod requests;
mod subscriptions;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};

use smallvec::SmallVec;
use spinwire_codec::{Capabilities, Keepalive};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::{Consumer, SharedProducer};

use self::guaranteed::Guaranteed;
pub(crate) use self::guaranteed::{NewFlow, Request};
pub(crate) use self::inbound::Stop;
use self::keepalive::{Liveness, Verdict};
pub(crate) use self::lane::Lane;
use self::leaving::Leaving;
pub(crate) use self::login::generate_client_name;
pub(crate) use self::outbound::{Outbound, Wire};
use self::redial::Redial;
pub use self::request_slots::RequestId;
pub(crate) use self::request_slots::{
    MAX_REQUESTS, Outcome as MailboxOutcome, RequestSlots, Started,
};
use self::requests::Requests;
use self::subscriptions::Subscriptions;
pub(crate) use self::subscriptions::{SubscriptionChange, confirmation_time};
use crate::config::Host;
use crate::dispatch::DispatchQueue;
use crate::shared::{Answer, Command, Shared};
use crate::{Cause, CloseReport, Error, State};

/// The most commands taken in one poll.
const COMMANDS_PER_POLL: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Down,
    Pausing,
    Dialling,
    LoggingIn,
    /// Waiting for the answer to the inbox's subscription, which covers those sent before it.
    Restoring {
        inbox_tag: u32,
    },
    Up,
}

/// What the state machine wants done to its connection.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum LinkRequest {
    /// Drop the connection, if there is one, and open one to this host.
    Dial(Host),
    /// Tell the broker that nothing more will be sent, and keep reading.
    FinishSending,
    HangUp,
}

pub(crate) struct Protocol {
    pub(crate) shared: Arc<Shared>,
    pub(crate) outbound: Outbound,
    pub(crate) queue: DispatchQueue,
    /// As told to the broker.
    pub(crate) process_id: u32,
    send_ring: Consumer,
    phase: Phase,
    /// When the phase times out or, for a pause, ends.
    phase_deadline: Nanos,
    link_request: Option<LinkRequest>,
    redial: Redial,
    liveness: Liveness,
    capabilities: Capabilities,
    inbox_initial: u8,
    subscriptions: Subscriptions,
    requests: Requests,
    guaranteed: Guaranteed,
    connect_answers: SmallVec<[Answer<Result<(), Error>>; 1]>,
    leaving: Option<Leaving>,
    /// What has gone astray since the last report.
    report: CloseReport,
    /// Whether the next message delivered must carry the discard indication.
    dropped_last: bool,
    /// Whether the latest read has not been searched for guaranteed messages.
    has_fresh_input: bool,
    finished: bool,
}

impl Protocol {
    pub(crate) fn new(
        shared: Arc<Shared>,
        send_ring: Consumer,
        guaranteed_ring: (SharedProducer, Consumer),
        recovered: u64,
        queue: DispatchQueue,
        seed: u64,
    ) -> Self {
        let config = &shared.config;
        let mut redial = Redial::new(seed);
        redial.has_generated_name = shared.has_generated_name;
        Self {
            outbound: Outbound::new(config.transmit_buffer_size, guaranteed_ring.0),
            guaranteed: Guaranteed::new(guaranteed_ring.1, recovered, config, seed),
            queue,
            process_id: std::process::id(),
            send_ring,
            phase: Phase::Down,
            phase_deadline: Nanos::NEVER,
            link_request: None,
            redial,
            liveness: Liveness::default(),
            capabilities: Capabilities::default(),
            inbox_initial: 0,
            subscriptions: Subscriptions::default(),
            requests: Requests::new(config.max_requests),
            connect_answers: SmallVec::new(),
            leaving: None,
            report: CloseReport::default(),
            dropped_last: false,
            has_fresh_input: false,
            finished: false,
            shared,
        }
    }

    /// Whether the session has been closed for good.
    pub(crate) fn is_finished(&self) -> bool {
        self.finished
    }

    #[inline]
    pub(crate) fn sends_keepalives(&self) -> bool {
        self.liveness.deadline() != Nanos::NEVER
    }

    #[inline]
    fn is_up(&self) -> bool {
        self.phase == Phase::Up
    }

    #[inline]
    pub(crate) fn poll_link_request(&mut self) -> Option<LinkRequest> {
        self.link_request.as_ref()?;
        self.link_request.take()
    }

    /// When [`handle_timeout`](Self::handle_timeout) is next needed.
    #[inline]
    pub(crate) fn deadline(&self) -> Nanos {
        let leaving = self
            .leaving
            .as_ref()
            .map_or(Nanos::NEVER, Leaving::deadline);
        self.phase_deadline
            .min(self.liveness.deadline())
            .min(self.subscriptions.deadline())
            .min(self.requests.deadline())
            .min(self.guaranteed.deadline())
            .min(leaving)
    }

    /// Whether [`handle_application`](Self::handle_application) or
    /// [`poll_transmit`](Self::poll_transmit) has anything to do. Most polls of a spinning loop stop
    /// at these few loads, and the shorter they are, the sooner a message is seen.
    #[inline(always)]
    pub(crate) fn has_outgoing_work(&self) -> bool {
        !self.outbound.direct.is_empty()
            || self.outbound.has_control()
            || !self.send_ring.is_empty()
            || self.shared.send_progress.flushed.load(Relaxed) != self.send_ring.position()
            || !self.shared.commands.is_empty()
            || self.shared.requests.has_started()
            || self.has_guaranteed_work()
            || self.leaving.is_some()
            || !self.is_up()
            || self.link_request.is_some()
    }

    /// Takes in what the application's threads have asked for and sent.
    #[inline]
    pub(crate) fn handle_application(&mut self, now: Nanos) -> usize {
        let mut work = 0;
        while work < COMMANDS_PER_POLL
            && !self.shared.commands.is_empty()
            && let Some(command) = self.shared.commands.pop()
        {
            self.handle_command(now, command);
            work += 1;
        }
        work + self.drain_send_ring() + self.requests.adopt_started(&self.shared)
    }

    #[cold]
    fn handle_command(&mut self, now: Nanos, command: Command) {
        match command {
            Command::Connect(answer) => self.connect(now, answer),
            Command::Subscriptions(change) => self.change_subscriptions(now, change),
            Command::Bind(flow, answer) => self.bind_flow(now, flow, answer),
            Command::Unbind(flow, answer) => self.unbind_flow(now, &flow, answer),
            Command::Manage(request, answer) => self.manage(now, request, answer),
            Command::OpenTransacted(link, ring, answer) => {
                self.open_transacted(now, link, ring, answer)
            }
            Command::CloseTransacted(id) => self.close_transacted(now, id),
            Command::Disconnect { for_good, report } => self.start_leaving(now, for_good, report),
        }
    }

    #[inline]
    fn drain_send_ring(&mut self) -> usize {
        let before = self.send_ring.position();
        let moved = self.outbound.direct.take_from(&mut self.send_ring);
        if self.send_ring.position() != before {
            self.send_ring.release();
            self.shared.note_send_progress();
        }
        moved
    }

    /// Writes what is waiting, as far as `wire` takes it. Returns the work done.
    #[inline]
    pub(crate) fn poll_transmit(&mut self, now: Nanos, wire: &mut impl Wire) -> usize {
        if self
            .leaving
            .as_ref()
            .is_some_and(Leaving::has_finished_sending)
        {
            return self.continue_leaving(now);
        }
        let queued = self.queue_guaranteed(|| now);
        let writes = self.outbound.write(wire, &self.shared.counters);
        let flushed = &self.shared.send_progress.flushed;
        let position = self.send_ring.position();
        // Records that a disconnect has discarded are passed too, but were not written.
        let caught_up =
            self.outbound.direct.is_empty() && self.is_up() && flushed.load(Relaxed) != position;
        if caught_up {
            flushed.store(position, Release);
        }
        if caught_up || writes > 0 {
            self.shared.note_send_progress();
            // Or an inline owner that refills the lane before each poll would starve the ring.
            self.drain_send_ring();
        }
        if self.leaving.is_some() {
            return queued + writes + self.continue_leaving(now);
        }
        queued + writes
    }

    /// Acts on the deadlines that have passed. `listening` is false while the application's own
    /// slowness keeps the session from reading, which says nothing about the broker.
    #[cold]
    pub(crate) fn handle_timeout(&mut self, now: Nanos, listening: bool) {
        if now >= self.requests.deadline() {
            self.requests.expire(now, &self.shared, &mut self.queue);
        }
        if now >= self.subscriptions.deadline() {
            self.expire_subscriptions(now);
        }
        if now >= self.liveness.deadline() {
            match self
                .liveness
                .tick(now, listening, &self.outbound, &self.shared.config)
            {
                Verdict::Ask => self.outbound.push_control(&Keepalive),
                Verdict::Wait => {}
                Verdict::Dead(silence) => self.handle_loss(now, Cause::Silent(silence)),
            }
        }
        if now >= self.guaranteed.deadline() {
            self.handle_guaranteed_timeout(now, listening);
        }
        if now >= self.phase_deadline {
            self.handle_phase_timeout(now);
        }
        self.handle_leaving_timeout(now);
    }

    fn set_accepting(&mut self, accepting: bool) {
        self.send_ring.set_closed(!accepting);
        self.set_accepting_guaranteed(accepting);
        self.outbound.direct.set_accepting(accepting);
    }
}

/// However the session ends, even by a handler's panic, nobody is left waiting on it.
impl Drop for Protocol {
    fn drop(&mut self) {
        if !self.finished {
            self.leave_abruptly();
        }
        // So that no flow or transaction is left waiting to be taken up.
        while let Some(command) = self.shared.commands.pop() {
            self.handle_command(Nanos::NEVER, command);
        }
        self.shared.set_state(State::Closed);
    }
}
