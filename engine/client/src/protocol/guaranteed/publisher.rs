//! One publisher flow: which of the kept messages go out, under which ids, and which are done with.
//!
//! ```text
//! the ring:   | on this connection | sent before, to go again | never sent |
//!             0                   next                       sent
//! ```
//!
//! A message has no id of its own: the oldest is `last_acked + 1`. So a new flow renumbers them all
//! by one assignment.

use std::thread;
use std::time::Duration;

use spinwire_codec::assured::{Ack, OpenPublisher, OpenPublisherResponse};
use spinwire_codec::{DecodeError, GuaranteedHeader, Reframer, Response};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::{Consumer, Upcoming};

use super::refusals::Refusals;
use crate::outcomes::Entry;
use crate::protocol::Lane;
use crate::shared::Shared;
use crate::{BrokerError, Cause, Message};

/// A broker acknowledges unasked once a third of the window has come, which means little below this.
const SMALL_WINDOW: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Closed,
    Opening,
    Open,
}

/// How an answer to an open was taken.
pub(super) enum Opened {
    /// The broker knew the flow.
    Resumed,
    /// A new flow. What was sent before goes again under new ids, and looks new to the broker.
    New,
    /// The broker does not know the flow's name. Ask again, for a new flow.
    Unknown,
    Refused(BrokerError),
}

/// How a flow's messages are sent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Style {
    Ordinary,
    /// A commit will acknowledge them, so the end of a burst does not ask for an ack.
    Transacted,
    /// In the older dialect of transactions, which has no acks and so no window.
    Unacknowledged,
}

pub(super) struct Publisher {
    ring: Consumer,
    stage: Stage,
    /// Empty until a broker has named the flow.
    name: String,
    flow_id: Option<u32>,
    publisher_id: Option<u32>,
    wanted_window: u8,
    window: u64,
    /// How far `next` may go: the window, one while retransmitting, or zero while not open.
    limit: u64,
    last_acked: u64,
    next: u64,
    sent: u64,
    /// The messages that have left the ring. With `next`, it numbers them in order of acceptance.
    concluded: u64,
    /// Up to this number they came from a journal, so an earlier process may have sent them.
    recovered: u64,
    /// The broker's last id, if it has lost messages that are no longer here.
    broker_behind: Option<u64>,
    /// The first transmissions so far.
    pub(super) transmitted: u64,
    pub(super) refusals: Refusals,
    deadline: Nanos,
}

impl Publisher {
    pub(super) fn new(ring: Consumer, window: u8, recovered: u64) -> Self {
        Self {
            ring,
            stage: Stage::Closed,
            name: String::new(),
            flow_id: None,
            publisher_id: None,
            wanted_window: window,
            window: 0,
            limit: 0,
            last_acked: 0,
            next: 0,
            sent: 0,
            concluded: 0,
            recovered,
            broker_behind: None,
            transmitted: 0,
            refusals: Refusals::default(),
            deadline: Nanos::NEVER,
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline
    }

    pub(super) fn set_deadline(&mut self, deadline: Nanos) {
        self.deadline = deadline;
    }

    #[inline(always)]
    pub(super) fn has_work(&self) -> bool {
        self.has_messages()
            && self.next < self.limit
            && (self.sent == 0 || self.ring.has_upcoming())
    }

    /// Whether the ring holds anything, if only an aborted claim.
    #[inline(always)]
    pub(super) fn has_messages(&self) -> bool {
        !self.ring.is_empty()
    }

    /// Whether every message accepted so far has left the ring.
    pub(super) fn is_drained(&self) -> bool {
        self.ring.position() == self.ring.claimed()
    }

    /// Whether every message has been sent, and none is to go again.
    pub(super) fn is_caught_up(&self) -> bool {
        !self.ring.has_upcoming() && !self.is_retransmitting()
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.ring.has_upcoming()
    }

    pub(super) fn is_retransmitting(&self) -> bool {
        self.is_open() && self.limit < self.window
    }

    pub(super) fn is_open(&self) -> bool {
        self.stage == Stage::Open
    }

    pub(super) fn is_opening(&self) -> bool {
        self.stage == Stage::Opening
    }

    #[inline]
    pub(super) fn is_flow(&self, flow_id: u32) -> bool {
        self.is_open() && self.flow_id.is_none_or(|own| own == flow_id)
    }

    pub(super) fn flow_id(&self) -> Option<u32> {
        self.flow_id
    }

    pub(super) fn last_sent(&self) -> u64 {
        self.last_acked.wrapping_add(self.sent)
    }

    /// The messages that have been sent and have no outcome.
    pub(super) fn in_flight(&self) -> u64 {
        self.sent
    }

    /// Those, and the ones that an earlier process may have sent.
    pub(super) fn in_doubt(&self) -> u64 {
        self.sent.max(self.recovered.saturating_sub(self.concluded))
    }

    /// Whether the broker has lost messages that it had acknowledged.
    pub(super) fn has_lost_messages(&self) -> bool {
        self.broker_behind.is_some()
    }

    /// The ring's position up to which every message has its outcome.
    pub(super) fn position(&self) -> u64 {
        self.ring.position()
    }

    pub(super) fn set_accepting(&mut self, accepting: bool) {
        self.ring.set_closed(!accepting);
    }

    pub(super) fn open(&mut self, transacted: Option<u32>, deadline: Nanos) -> OpenPublisher<'_> {
        (self.stage, self.deadline) = (Stage::Opening, deadline);
        let resumes = !self.name.is_empty();
        OpenPublisher {
            last_id_acked: if resumes { self.last_acked } else { 0 },
            last_id_sent: if resumes { self.last_sent() } else { 0 },
            window: self.wanted_window,
            transacted_session_id: transacted,
            flow_name: (resumes || transacted.is_none()).then(|| (&self.name).into()),
        }
    }

    /// Unless it was refused, [`resend_all`](Self::resend_all) should follow.
    pub(super) fn handle_open_response(
        &mut self,
        answer: &OpenPublisherResponse<'_>,
        style: Style,
        mut conclude: impl FnMut(Entry, Option<Response<'_>>),
    ) -> Result<Opened, Cause> {
        self.suspend();
        if !answer.response.is_ok() {
            let refusal = BrokerError::new(answer.response);
            if refusal.says("unknown flow name") && !self.name.is_empty() {
                self.forget_name();
                return Ok(Opened::Unknown);
            }
            return Ok(Opened::Refused(refusal));
        }
        let window = answer.window.unwrap_or(self.wanted_window);
        if window > self.wanted_window {
            return Err(DecodeError::Malformed("publisher window: more than was asked for").into());
        }
        if window == 0 {
            let refusal = Response::new(403, "the broker grants no publisher window");
            return Ok(Opened::Refused(BrokerError::new(refusal)));
        }
        let name = answer.flow_name.map(|name| name.to_string());
        // A flow that has more than was ever sent on it is somebody else's, or a new one.
        let resumed = !self.name.is_empty()
            && name.as_ref().is_none_or(|name| *name == self.name)
            && answer
                .last_id_acked
                .is_none_or(|last| last <= self.last_sent());
        if let Some(name) = name.filter(|name| !name.contains('\0')) {
            self.name = name;
        }
        self.broker_behind = None;
        match answer.last_id_acked {
            Some(last) if resumed && last < self.last_acked => {
                self.broker_behind = (style != Style::Ordinary).then_some(last);
            }
            Some(last) if resumed => {
                self.conclude(self.sent.min(last - self.last_acked), None, &mut conclude);
                self.last_acked = last;
            }
            None if resumed => {}
            last => self.last_acked = last.unwrap_or(0),
        }
        (self.stage, self.window, self.limit) = (Stage::Open, window.into(), window.into());
        (self.flow_id, self.publisher_id) = (answer.flow_id, answer.publisher_id);
        Ok(match resumed {
            true => Opened::Resumed,
            false => Opened::New,
        })
    }

    /// The flow is gone, though the broker may remember it.
    pub(super) fn suspend(&mut self) {
        (self.stage, self.limit, self.deadline) = (Stage::Closed, 0, Nanos::NEVER);
    }

    pub(super) fn forget_name(&mut self) {
        self.name.clear();
    }

    pub(super) fn resend_all(&mut self) {
        self.ring.rewind();
        self.next = 0;
    }

    /// Sends the oldest message again, and each further one as its predecessor is acknowledged.
    pub(super) fn retransmit(&mut self) {
        if self.sent > 0 {
            self.resend_all();
            self.limit = 1;
        }
    }

    /// Queues what the window and the lane have room for, and returns how many messages that was.
    #[inline]
    pub(super) fn transmit(
        &mut self,
        now: Nanos,
        style: Style,
        lane: &mut Lane,
        shared: &Shared,
    ) -> usize {
        let (mut count, before) = (0, self.transmitted);
        while self.next < self.limit
            && let Some(record) = self.ring.look_ahead()
        {
            let (entry, frame) = Entry::read(&record);
            let number = self.concluded + self.next + 1;
            let is_repeat = self.next < self.sent;
            let previous_id = self.last_acked.wrapping_add(self.next);
            let header = GuaranteedHeader {
                delivery_mode: entry.mode,
                flow_id: self.flow_id,
                publisher_id: self.publisher_id,
                message_id: previous_id.wrapping_add(1),
                previous_id: (self.broker_behind.filter(|_| self.next == 0)).unwrap_or(previous_id),
                ack_immediately: is_repeat
                    || self.window < SMALL_WINDOW
                    || style == Style::Ordinary && record.is_last()
 // Such messages fill the ring before the broker would acknowledge unasked.
 || style == Style::Transacted && frame.len() * self.window as usize > shared.config.guaranteed_ring_size,
                redelivered: is_repeat || number <= self.recovered,
                ..GuaranteedHeader::default()
            };
            let message = Message::reparse(frame, Default::default());
            let reframer = Reframer::new(&message, Some(&header));
            let reframer = reframer.expect("room for the header is checked on acceptance");
            let len = reframer.frame_len();
            if !lane.make_room(len, &shared.send_budget) {
                break;
            }
            let slot = lane.slot(len);
            reframer.write(slot);
            if record.tag() != 0 {
                // The body, where the sequence number lies, has only moved.
                let at = record.tag() as usize + len - frame.len();
                slot[at..][..size_of::<u64>()].copy_from_slice(&number.to_be_bytes());
            }
            lane.commit(len, 0);
            record.pass();
            self.next += 1;
            self.sent = self.sent.max(self.next);
            self.transmitted += u64::from(!is_repeat);
            count += 1;
            if style == Style::Unacknowledged {
                self.conclude(1, None, &mut |_, _| {});
            }
        }
        if self.sent == 0 {
            self.drop_aborted_claims();
        } else if count > 0 && self.deadline == Nanos::NEVER {
            self.deadline = now + shared.config.publish_ack_timeout;
        }
        let first = self.transmitted - before;
        shared.counters.guaranteed_sent.add(first);
        shared.counters.retransmissions.add(count - first);
        count as usize
    }

    /// Concludes the messages that `ack` covers.
    #[inline]
    pub(super) fn handle_ack(
        &mut self,
        now: Nanos,
        ack: &Ack<'_>,
        timeout: Duration,
        mut conclude: impl FnMut(Entry, Option<Response<'_>>),
    ) {
        let covered = ack.last_id_acked.saturating_sub(self.last_acked);
        let refusal = ack.response.filter(|response| !response.is_ok());
        // A refusal of what was never sent says nothing that can be trusted.
        let count = match refusal {
            Some(_) if covered > self.sent => 0,
            _ => covered.min(self.sent),
        };
        if count > 0 {
            self.conclude(count, refusal, &mut conclude);
            self.refusals.clear();
            self.deadline = if self.sent > 0 {
                now + timeout
            } else {
                Nanos::NEVER
            };
        }
        if ack.retransmit_request {
            let has_fallen_behind =
                ack.last_id_acked < self.last_acked && !self.has_lost_messages();
            if has_fallen_behind {
                self.broker_behind = Some(ack.last_id_acked);
            }
            // Each message that followed a gap may bring a request of its own.
            if has_fallen_behind || !self.is_retransmitting() {
                self.retransmit();
            }
        }
    }

    /// Takes the oldest `count` messages out. A `refusal` is that of the last.
    #[inline]
    fn conclude(
        &mut self,
        count: u64,
        refusal: Option<Response<'_>>,
        conclude: &mut impl FnMut(Entry, Option<Response<'_>>),
    ) {
        for left in (0..count).rev() {
            let record = self.ring.peek().expect("a sent message is in the ring");
            let (entry, _) = Entry::read(&record);
            record.consume();
            conclude(entry, refusal.filter(|_| left == 0));
        }
        self.last_acked = self.last_acked.wrapping_add(count);
        self.concluded += count;
        self.sent -= count;
        self.next = self.next.saturating_sub(count);
        self.broker_behind = self.broker_behind.filter(|_| count == 0);
        if self.sent == 0 && self.is_open() {
            self.limit = self.window;
        }
        self.drop_aborted_claims();
    }

    fn drop_aborted_claims(&mut self) {
        self.ring.peek();
        self.ring.release();
    }

    /// A transaction has ended, and its messages with it. The next id follows `last_id`, if given.
    pub(super) fn end_transaction(&mut self, last_id: Option<u64>) {
        self.conclude(self.sent, None, &mut |_, _| {});
        self.last_acked = last_id.unwrap_or(self.last_acked);
        self.broker_behind = self.broker_behind.filter(|_| last_id.is_none());
        if self.is_open() {
            self.deadline = Nanos::NEVER;
        }
    }

    /// The number of messages that have no outcome. The ring must be closed.
    pub(super) fn count_kept(&mut self) -> u64 {
        self.resend_all();
        let mut count = 0;
        while !self.ring.has_seen_all() {
            match self.ring.look_ahead().map(Upcoming::pass) {
                Some(()) => count += 1,
                // A sender is between its claim and its commit, where no application code runs.
                None => thread::yield_now(),
            }
        }
        self.resend_all();
        count
    }

    /// Takes every message out, sent or not.
    pub(super) fn abandon(&mut self, mut abandon: impl FnMut(Entry)) {
        self.sent = self.count_kept();
        self.conclude(self.sent, None, &mut |entry, _| abandon(entry));
    }
}
