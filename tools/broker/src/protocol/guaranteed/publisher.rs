//! What the broker remembers of each publisher flow, beyond its connection.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::iter;

use spinwire_codec::Text;
use spinwire_codec::assured::{ClosePublisher, Message, OpenPublisher, OpenPublisherResponse};

use super::ending::WaitingCommit;
use crate::protocol::refusal::{self, Busy, Refusal};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::record::{Account, Change, Reason};
use crate::spool::{Mark, Space};

/// How long a flow waits for its client to come back, and how long if it has published nothing.
pub(super) const LINGER_SECONDS: u64 = 24 * 60 * 60;
const UNUSED_LINGER_SECONDS: u64 = 60;

const MAX_WINDOW: u64 = u8::MAX as u64;

#[derive(Debug)]
pub(crate) struct Publisher {
    pub(super) account: Account,
    pub(super) session: Option<u64>,
    /// Its connection and its flow id there.
    pub(super) link: Option<(ConnectionId, u32)>,
    pub(super) window: u8,
    /// The highest id that has been stored or rejected.
    pub(super) last: u64,
    /// The highest id that has been answered on this connection, or will be at the end of the turn.
    pub(super) answered: u64,
    /// The rejections that the client may not have seen, oldest first.
    pub(super) rejections: VecDeque<(u64, Reason)>,
    /// Up to which id the log knows the flow, if it does. A transacted flow's is its last committed.
    pub(super) recorded: Option<u64>,
    pub(super) owes_ack: bool,
    pub(super) wants_retransmission: bool,
    /// It lasts no longer than the link, since a client that resumes repeats its commit.
    pub(super) waiting_commit: Option<Box<WaitingCommit>>,
}

impl Publisher {
    pub(super) fn new(account: Account, session: Option<u64>) -> Self {
        Self {
            account,
            session,
            link: None,
            window: 0,
            last: 0,
            answered: 0,
            rejections: VecDeque::new(),
            recorded: None,
            owes_ack: false,
            wants_retransmission: false,
            waiting_commit: None,
        }
    }

    /// A client that has sent `last` has had the outcome of all that lies a whole window before it.
    pub(super) fn advance_to(&mut self, last: u64) {
        self.last = last;
        let is_seen = |(id, _): &mut (u64, Reason)| *id <= last.saturating_sub(MAX_WINDOW);
        while self.rejections.pop_front_if(is_seen).is_some() {}
    }

    pub(super) fn rejections_after(&self, id: u64) -> impl Iterator<Item = (u64, Reason)> {
        let start = self.rejections.partition_point(|&(other, _)| other <= id);
        self.rejections.range(start..).copied()
    }

    /// The changes that bring a log that knows the flow up to `recorded` to `last`. Rejections come
    /// first, since without them `last` would turn them into successes.
    pub(super) fn changes(
        &self,
        publisher: u64,
        recorded: Option<u64>,
        last: u64,
    ) -> impl Iterator<Item = Change<'_>> {
        let identity = recorded.is_none().then_some(Change::Publisher {
            number: publisher,
            account: Cow::Borrowed(&self.account),
            session: self.session,
        });
        let mut rest = self.rejections_after(recorded.unwrap_or(0)).peekable();
        let rejections = iter::from_fn(move || {
            let (first, reason) = rest.next()?;
            let mut last = first;
            while let Some((id, _)) = rest.next_if(|&next| next == (last.wrapping_add(1), reason)) {
                last = id;
            }
            Some(Change::Rejected {
                publisher,
                first,
                last,
                reason,
            })
        });
        (identity.into_iter().chain(rejections)).chain([Change::Published { publisher, last }])
    }
}

impl BrokerCore {
    pub(super) fn open_publisher(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        request: &OpenPublisher<'_>,
    ) -> Result<(), Busy> {
        let mut answer = OpenPublisherResponse {
            transacted_session_id: request.transacted_session_id,
            ..OpenPublisherResponse::default()
        };
        let number = match self.find_or_add_publisher(id, request) {
            Ok(number) => number,
            Err(refusal) => {
                answer.response = refusal::verdict(Err(refusal))?;
                let message = Message::OpenPublisherResponse(answer);
                self.send_after(Mark::NOTHING, id, tag, message);
                return Ok(());
            }
        };
        self.close_publisher(number, refusal::RESUMED_ELSEWHERE);
        self.publishers.lingering.cancel(number);
        let flow_id = self.agenda.take_wire_id();
        self.client(id).publishers.push((flow_id, number));

        let publisher = &mut self.publishers[number];
        (publisher.link, publisher.window) = (Some((id, flow_id)), request.window);
        publisher.last = publisher.last.max(request.last_id_acked);
        (publisher.rejections).retain(|&(id, _)| id > request.last_id_acked);
        // The answer acknowledges all up to its id, so it stops short of the first rejection.
        let first_rejected = publisher.rejections.front();
        publisher.answered = first_rejected.map_or(publisher.last, |(id, _)| id - 1);
        // Every login opens a flow, and one that the log does not know has nothing to wait for.
        let mark = (publisher.recorded).map_or(Mark::NOTHING, |_| self.spool.end());

        answer.last_id_acked = Some(publisher.answered);
        let name = self.name_of(number);
        let message = Message::OpenPublisherResponse(OpenPublisherResponse {
            window: Some(request.window),
            flow_id: Some(flow_id),
            flow_name: Some(Text::from(&name)),
            publisher_id: Some(flow_id),
            ..answer
        });
        self.send_after(mark, id, tag, message);
        Ok(())
    }

    fn find_or_add_publisher(
        &mut self,
        id: ConnectionId,
        request: &OpenPublisher<'_>,
    ) -> Result<u64, Refusal> {
        self.client(id).check_room()?;
        let session = request.transacted_session_id;
        let session = (session.map(|session| self.find_session(id, session))).transpose()?;
        let account = self.account(id);
        if let Some(name) = request.flow_name.filter(|name| !name.is_empty()) {
            let is_its_own = |number: &u64| {
                let publisher = self.publishers.table.get(number);
                publisher.is_some_and(|known| known.account == account && known.session == session)
            };
            return (self.number_of(name).filter(is_its_own)).ok_or(refusal::UNKNOWN_FLOW_NAME);
        }
        let number = self.spool.take_number();
        let mut publisher = Publisher::new(account, session);
        if let Some(session) = session {
            // A client that cannot resume this flow after a restart gives its transaction up.
            for change in publisher.changes(number, None, 0) {
                self.spool.draft.push(&change);
            }
            self.spool.write(Space::Reserve)?;
            publisher.recorded = Some(0);
            self.replace_publisher(session, number);
        }
        self.publishers.table.insert(number, publisher);
        Ok(number)
    }

    /// Takes a flow from its connection, if it has one, and tells that client why.
    pub(super) fn close_publisher(&mut self, number: u64, why: Refusal) {
        if let Some((id, flow_id)) = self.detach_publisher(number) {
            let response = Some(why);
            let notice = ClosePublisher { response, flow_id };
            self.send(id, None, Message::ClosePublisher(notice));
        }
    }

    pub(super) fn detach_publisher(&mut self, number: u64) -> Option<(ConnectionId, u32)> {
        let publisher = &mut self.publishers[number];
        let (id, flow_id) = publisher.link.take()?;
        (publisher.owes_ack, publisher.wants_retransmission) = (false, false);
        publisher.waiting_commit = None;
        if publisher.session.is_none() {
            let seconds = match publisher.last {
                0 => UNUSED_LINGER_SECONDS,
                _ => LINGER_SECONDS,
            };
            (self.publishers.lingering).start(number, self.agenda.second + seconds);
        }
        (self.client(id).publishers).retain(|&(_, other)| other != number);
        Some((id, flow_id))
    }

    pub(super) fn forget_publisher(&mut self, number: u64) {
        self.detach_publisher(number);
        self.publishers.lingering.cancel(number);
        let publisher = self.publishers.table.remove(&number);
        if publisher.is_some_and(|publisher| publisher.recorded.is_some()) {
            self.spool.note(&Change::Forgotten { number });
        }
    }

    pub(super) fn expire_publishers(&mut self) {
        while let Some(number) = self.publishers.lingering.pop_due(self.agenda.second) {
            self.forget_publisher(number);
        }
    }
}
