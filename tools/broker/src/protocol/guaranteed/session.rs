//! Transacted sessions: opening, resuming and closing them.

use std::borrow::Cow;

use spinwire_codec::Text;
use spinwire_codec::assured::{
    List, Message, Operation, Transaction, TransactionResponse, Version,
};

use super::bind::End;
use super::ending::Ending;
use super::transaction::Staged;
use crate::protocol::refusal::{self, Busy, Refusal};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::Space;
use crate::spool::record::{Account, Change};

/// How long a session waits for its client to come back.
pub(super) const LINGER_SECONDS: u64 = 60 * 60;

const MAX_SESSIONS_PER_CLIENT: usize = 100;

#[derive(Debug)]
pub(crate) struct TransactedSession {
    pub(super) account: Account,
    pub(super) connection: Option<ConnectionId>,
    pub(super) publisher: Option<u64>,
    pub(super) staged: Staged,
    /// The last commit or rollback.
    pub(super) last: Option<Ending>,
}

impl TransactedSession {
    pub(super) fn new(account: Account) -> Self {
        Self {
            account,
            connection: None,
            publisher: None,
            staged: Staged::default(),
            last: None,
        }
    }

    pub(super) fn changes(&self, number: u64) -> impl Iterator<Item = Change<'_>> {
        let account = Cow::Borrowed(&self.account);
        let committed = self.last.filter(Ending::is_committed);
        let committed = committed.map(|Ending { tag, .. }| Change::Committed {
            session: number,
            tag,
        });
        [Change::Session { number, account }]
            .into_iter()
            .chain(committed)
    }
}

impl BrokerCore {
    pub(super) fn handle_transaction(
        &mut self,
        id: ConnectionId,
        tag: Option<u32>,
        request: &Transaction<'_>,
    ) -> Result<(), Busy> {
        let version = self.client(id).version;
        let mut answer = TransactionResponse {
            response: Refusal::OK,
            operation: request.operation.response(version),
            session_id: request.session_id.unwrap_or(Transaction::NO_ID),
            session_name: None,
            state: None,
            ids: request.ids,
            publishers: List::default(),
        };
        let known = self.find_session(id, answer.session_id);
        let is_at_limit = self.client(id).sessions.len() >= MAX_SESSIONS_PER_CLIENT;
        let outcome = match (request.operation, known) {
            _ if version < Version::V4 => Err(refusal::OLD_TRANSACTIONS),
            (Operation::Open | Operation::Resume, _) if is_at_limit => {
                Err(refusal::TOO_MANY_SESSIONS)
            }
            (Operation::Open, _) => self.add_session(id).map(Some),
            (Operation::Resume, _) => self.reclaim_session(id, request.session_name).map(Some),
            (Operation::Close, Ok(number)) => {
                self.forget_session(number);
                Ok(None)
            }
            (Operation::Commit | Operation::Rollback, Ok(number)) => {
                return self.end_transaction(id, tag, number, request, answer);
            }
            _ => Err(refusal::UNKNOWN_SESSION_ID),
        };
        answer.response = refusal::verdict(outcome.map(drop))?;
        let name = outcome.ok().flatten().map(|number| {
            answer.session_id = self.agenda.take_wire_id();
            self.client(id).sessions.push((answer.session_id, number));
            self.sessions[number].connection = Some(id);
            self.sessions.lingering.cancel(number);
            self.name_of(number)
        });
        let answer = TransactionResponse {
            session_name: name.as_ref().map(Text::from),
            ..answer
        };
        self.send(id, tag, Message::TransactionResponse(answer));
        Ok(())
    }

    pub(super) fn find_session(&mut self, id: ConnectionId, wire_id: u32) -> Result<u64, Refusal> {
        super::look_up(&self.client(id).sessions, wire_id).ok_or(refusal::UNKNOWN_SESSION_ID)
    }

    fn add_session(&mut self, id: ConnectionId) -> Result<u64, Refusal> {
        let (number, session) = (
            self.spool.take_number(),
            TransactedSession::new(self.account(id)),
        );
        (session.changes(number)).for_each(|change| self.spool.draft.push(&change));
        self.spool.write(Space::Reserve)?;
        self.sessions.table.insert(number, session);
        Ok(number)
    }

    /// Finds a session by name, and takes it from a connection that is not yet known to be dead.
    fn reclaim_session(
        &mut self,
        id: ConnectionId,
        name: Option<Text<'_>>,
    ) -> Result<u64, Refusal> {
        let account = self.account(id);
        let number = name.and_then(|name| self.number_of(name)).filter(|number| {
            (self.sessions.table.get(number)).is_some_and(|session| session.account == account)
        });
        let number = number.ok_or(refusal::UNKNOWN_SESSION_NAME)?;
        for (flow_id, endpoint) in self.flows_of(number) {
            self.interrupt_flow(endpoint, flow_id, refusal::RESUMED_ELSEWHERE);
        }
        if let Some(publisher) = self.sessions[number].publisher {
            self.close_publisher(publisher, refusal::RESUMED_ELSEWHERE);
        }
        self.detach_session(number);
        Ok(number)
    }

    /// The id and the endpoint of each of the session's consumer flows.
    pub(super) fn flows_of(&mut self, number: u64) -> Vec<(u32, u64)> {
        let Some(id) = self.sessions[number].connection else {
            return Vec::new();
        };
        let flows = self.connections.session(id).client.flows.iter().copied();
        let is_its = |&(flow_id, endpoint): &(u32, u64)| {
            self.endpoints[endpoint].flow(flow_id).session == Some(number)
        };
        flows.filter(is_its).collect()
    }

    /// A session has one publisher flow, so a new one ends the old and what it has published.
    pub(super) fn replace_publisher(&mut self, number: u64, publisher: u64) {
        if let Some(old) = self.sessions[number].publisher.replace(publisher) {
            self.forget_publisher(old);
            self.unstage(number);
            if let Some(last) = &mut self.sessions[number].last {
                last.last_id = None;
            }
        }
    }

    pub(super) fn detach_session(&mut self, number: u64) {
        if let Some(id) = self.sessions[number].connection.take() {
            (self.client(id).sessions).retain(|&(_, other)| other != number);
            (self.sessions.lingering).start(number, self.agenda.second + LINGER_SECONDS);
        }
    }

    fn forget_session(&mut self, number: u64) {
        for (flow_id, endpoint) in self.flows_of(number) {
            // Ending one may have deleted a temporary endpoint under another.
            if self.endpoints.table.contains_key(&endpoint) {
                self.end_flow(endpoint, flow_id, End::Closed);
            }
        }
        self.unstage(number);
        self.detach_session(number);
        self.sessions.lingering.cancel(number);
        let session = self.sessions.table.remove(&number).expect("it exists");
        if let Some(publisher) = session.publisher {
            self.forget_publisher(publisher);
        }
        self.spool.note(&Change::Forgotten { number });
    }

    pub(super) fn expire_sessions(&mut self) {
        while let Some(number) = self.sessions.lingering.pop_due(self.agenda.second) {
            self.forget_session(number);
        }
    }
}
