//! The reactor's side of one transacted session.

use std::sync::Arc;

use spinwire_codec::assured::{Consumed, Published, Transaction, TransactionIds};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::Consumer as Ring;

use super::publisher::Publisher;
use super::refusals::Refusals;
use crate::shared::Confirmation;
use crate::transaction::{Ending, TransactionLink};
use crate::{CommitError, Error};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// For a connection or the deadline.
    Waiting,
    Opening {
        tag: u32,
    },
    Open {
        session_id: u32,
    },
}

/// A commit or a rollback that has been sent at least once.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub(super) tag: u32,
    /// That of the attempt before the broker asked for missing messages.
    pub(super) earlier_tag: u32,
    /// Whether it has been sent on this connection, and is not to be repeated there.
    pub(super) is_on_its_way: bool,
    pub(super) needs_new_tag: bool,
    /// Whether any attempt was a commit with no marker.
    pub(super) could_commit: bool,
    /// Whether the latest attempt had a marker, and whether there was one before it.
    pub(super) is_marked: bool,
    pub(super) is_repeat: bool,
}

pub(super) struct Transacted {
    pub(super) link: Arc<TransactionLink>,
    pub(super) stage: Stage,
    pub(super) deadline: Nanos,
    /// Empty until a broker has named the session.
    pub(super) name: String,
    /// In the older dialect: the open transaction's number.
    pub(super) number: u32,
    pub(super) publisher: Publisher,
    pub(super) publisher_tag: u32,
    /// The publisher's count of transmissions when the transaction began.
    pub(super) transmitted_before: u64,
    pub(super) sent: Option<Sent>,
    pub(super) lost_published: bool,
    pub(super) lost_consumed: bool,
    /// Kept to save allocating it for each commit.
    pub(super) consumed: Vec<Consumed>,
    pub(super) refusals: Refusals,
    /// Whoever waits for the first open.
    pub(super) answer: Option<Confirmation>,
    pub(super) is_closing: bool,
}

impl Transacted {
    pub(super) fn new(
        link: Arc<TransactionLink>,
        ring: Ring,
        answer: Option<Confirmation>,
    ) -> Self {
        Self {
            link,
            stage: Stage::Waiting,
            deadline: Nanos::NEVER,
            name: String::new(),
            number: 0,
            publisher: Publisher::new(ring, u8::MAX, 0),
            publisher_tag: 0,
            transmitted_before: 0,
            sent: None,
            lost_published: false,
            lost_consumed: false,
            consumed: Vec::with_capacity(8),
            refusals: Refusals::default(),
            answer,
            is_closing: false,
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline.min(self.publisher.deadline())
    }

    pub(super) fn is_awaiting(&self) -> bool {
        self.session_id().is_none() || self.publisher.has_messages() || self.link.ending().is_some()
    }

    pub(super) fn holds_up_leaving(&self, is_up: bool) -> bool {
        self.link.ending().is_some() || self.is_closing && is_up
    }

    pub(super) fn wind_down(&mut self) {
        self.is_closing = true;
    }

    pub(super) fn suspend(&mut self) {
        (self.stage, self.deadline) = (Stage::Waiting, Nanos::NEVER);
        self.publisher.suspend();
        if let Some(sent) = &mut self.sent {
            sent.is_on_its_way = false;
        }
    }

    pub(super) fn session_id(&self) -> Option<u32> {
        match self.stage {
            Stage::Open { session_id } => Some(session_id),
            _ => None,
        }
    }

    pub(super) fn published(&self) -> u64 {
        self.publisher.transmitted - self.transmitted_before
    }

    /// The broker has lost what the transaction had published, if anything.
    pub(super) fn lose_published(&mut self) {
        self.lost_published |= self.published() > 0;
    }

    pub(super) fn is_doomed(&self) -> bool {
        self.lost_published || self.lost_consumed
    }

    pub(super) fn ids(&self) -> TransactionIds {
        TransactionIds {
            current: self.number,
            next: self.number.wrapping_add(1),
        }
    }

    /// The verdict on an ending that the broker will never answer.
    pub(super) fn unanswered_verdict(&self, error: Error) -> CommitError {
        match self.link.ending() {
            Some(Ending::Rollback) => CommitError::RolledBackAsAsked,
            _ if self.sent.is_some_and(|sent| sent.could_commit) => CommitError::InDoubt(error),
            _ => CommitError::RolledBack(error),
        }
    }

    /// The publisher's part in a commit or a rollback.
    pub(super) fn published_entry(&self, ending: Ending) -> Option<Published> {
        match self.published() {
            _ if self.lost_published && ending == Ending::Commit => Some(Published {
                flow_id: Transaction::NO_ID,
                count: 1,
                last_id: 0,
            }),
            count if count == 0 || !self.publisher.is_open() => None,
            count => Some(Published {
                flow_id: self.publisher.flow_id().unwrap_or(Transaction::NO_ID),
                count: count.try_into().unwrap_or(u32::MAX),
                last_id: self.publisher.last_sent(),
            }),
        }
    }
}
