//! Answering a request to commit or roll back: now, once its messages are here, or as before.
//!
//! A client that is asked for missing messages may send its request again under a new tag, or may
//! not, and may heed the answer to either. So each is answered, and only the first has any effect.

use spinwire_codec::assured::{
    Consumed, List, Message, Operation, Published, PublisherState, Transaction, TransactionResponse,
};

use super::MAX_FLOWS_PER_CLIENT;
use crate::protocol::refusal::{self, Busy, Refusal};
use crate::protocol::{BrokerCore, ConnectionId};

/// A commit or rollback that has been answered.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ending {
    pub(super) operation: Operation,
    pub(super) tag: u32,
    /// An id of the session's publisher that no later transaction can end with.
    pub(super) last_id: Option<u64>,
    pub(super) response: Refusal,
}

impl Ending {
    pub(super) fn is_committed(&self) -> bool {
        self.operation == Operation::Commit && self.response.is_ok()
    }

    fn is_repeated_by(&self, request: &Request) -> bool {
        let last_id = request.published.map(|published| published.last_id);
        self.operation == request.operation
            && (request.tag == Some(self.tag) || last_id.is_some() && last_id == self.last_id)
    }
}

/// A request to commit or roll back, apart from what it has consumed.
#[derive(Clone, Copy, Debug)]
struct Request {
    connection: ConnectionId,
    session: u64,
    operation: Operation,
    tag: Option<u32>,
    /// What it has published on the session's flow, if anything.
    published: Option<Published>,
    /// Whether it names any other publisher flow, as a client does that has lost its own.
    names_lost_flow: bool,
    answer: TransactionResponse<'static>,
}

/// A commit whose last messages have not arrived.
#[derive(Debug)]
pub(super) struct WaitingCommit {
    request: Request,
    last_id: u64,
    consumed: Vec<Consumed>,
}

impl BrokerCore {
    pub(super) fn end_transaction(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        session: u64,
        transaction: &Transaction<'_>,
        answer: TransactionResponse<'static>,
    ) -> Result<(), Busy> {
        // One more than a client can have is enough to fail the commit.
        let consumed = || transaction.consumed.iter().take(MAX_FLOWS_PER_CLIENT + 1);
        consumed().for_each(|consumed| self.note_receipt(id, consumed));
        let publisher = self.sessions[session].publisher;
        let link = publisher.and_then(|publisher| self.publishers[publisher].link);
        let is_own = |entry: &Published| Some((id, entry.flow_id)) == link;
        let mut published = transaction.published.iter().filter(|entry| entry.count > 0);
        let request = Request {
            connection: id,
            session,
            operation: transaction.operation,
            tag,
            published: published.find(is_own),
            names_lost_flow: !transaction.published.iter().all(|entry| is_own(&entry)),
            answer,
        };
        if let Some(last) = (self.sessions[session].last).filter(|it| it.is_repeated_by(&request)) {
            if !last.is_committed() {
                self.restart_flows(session);
            }
            self.answer_ending(&request, last.response);
        } else if let Some((publisher, last_id)) = publisher.zip(self.awaited_id(&request)) {
            self.publishers[publisher].waiting_commit = Some(Box::new(WaitingCommit {
                request,
                last_id,
                consumed: consumed().collect(),
            }));
            self.request_retransmission(publisher);
        } else {
            self.decide(&request, transaction.consumed)?;
        }
        Ok(())
    }

    /// Runs the commit that waits for this publisher, if its messages are all here.
    pub(super) fn run_waiting_commit(&mut self, number: u64) -> Result<(), Busy> {
        let publisher = &mut self.publishers[number];
        let last = publisher.last;
        let Some(commit) = (publisher.waiting_commit).take_if(|it| it.last_id <= last) else {
            return Ok(());
        };
        let outcome = self.decide(&commit.request, commit.consumed[..].into());
        outcome.inspect_err(|Busy| self.publishers[number].waiting_commit = Some(commit))
    }

    /// A commit stands in for a transport ack.
    fn note_receipt(&mut self, id: ConnectionId, consumed: Consumed) {
        if let Some(endpoint) = self.client(id).endpoint_of(consumed.flow_id) {
            let window = consumed.window.min(u8::MAX.into()) as usize;
            let flow = self.endpoints[endpoint].flow(consumed.flow_id);
            flow.note_transport_ack(consumed.last_id_received, window);
            self.endpoints.wake(endpoint);
        }
    }

    /// A commit's last id, if all that is wrong with its messages is that the last have not arrived.
    fn awaited_id(&self, request: &Request) -> Option<u64> {
        let (session, published) = (&self.sessions[request.session], request.published?);
        let missing = (published.last_id).saturating_sub(self.publishers[session.publisher?].last);
        let count = missing.saturating_add(session.staged.len() as u64);
        (request.operation == Operation::Commit
            && !request.names_lost_flow
            && missing > 0
            && count == u64::from(published.count))
        .then_some(published.last_id)
    }

    fn decide(&mut self, request: &Request, consumed: List<'_, Consumed>) -> Result<(), Busy> {
        let count = request.published.map_or(0, |it| it.count as usize);
        let response = refusal::verdict(match request.operation {
            Operation::Commit => self.commit(
                request.connection,
                request.tag,
                request.session,
                (!request.names_lost_flow).then_some(count),
                consumed,
            ),
            _ => Ok(()),
        })?;
        if request.operation == Operation::Rollback || !response.is_ok() {
            self.roll_back(request.session);
        }
        self.answer_ending(request, response);
        Ok(())
    }

    fn answer_ending(&mut self, request: &Request, response: Refusal) {
        let last_id = request.published.map(|published| published.last_id);
        let session = &mut self.sessions[request.session];
        let repeated = session.last.filter(|last| last.is_repeated_by(request));
        session.last = request.tag.map(|tag| Ending {
            operation: request.operation,
            tag,
            last_id: last_id.or(repeated.and_then(|last| last.last_id)),
            response,
        });
        let state = session.publisher.and_then(|number| {
            let publisher = &mut self.publishers[number];
            let (_, flow_id) = publisher.link?;
            (publisher.waiting_commit, publisher.wants_retransmission) = (None, false);
            self.send_owed_ack(number);
            let publisher = &mut self.publishers[number];
            // What never arrived is rolled back too, and its ids are not used again.
            publisher.last = publisher.last.max(last_id.unwrap_or(0));
            publisher.answered = publisher.last;
            Some(PublisherState {
                flow_id,
                last_id: publisher.last,
                window: publisher.window.into(),
            })
        });
        let answer = Message::TransactionResponse(TransactionResponse {
            response,
            publishers: state.as_slice().into(),
            ..request.answer
        });
        self.send(request.connection, request.tag, answer);
    }
}
