//! Local transactions.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use spinwire_codec::Outgoing;
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::{self, SharedProducer};

use super::control::ask;
use super::keep::Keeping;
use super::publish::Patience;
use super::{Mode, Session, ToDestination};
use crate::flow::Waiting;
use crate::message::Delivered;
use crate::outcomes::Reporting;
use crate::protocol::NewFlow;
use crate::shared::{Command, Confirmation, Shared};
use crate::transaction::{Ending, TransactionLink};
use crate::{
    CommitError, ConfigError, Error, Flow, FlowConfig, FlowState, OwnedMessage, SendError,
};

/// A series of transactions. What one receives and publishes takes effect together at its commit, or
/// not at all; then the next begins. Dropping this rolls the open one back.
///
/// Messages are taken one by one instead of going to a handler, so it is always plain which
/// transaction has them. Calls are given a handle on the session that it was opened on, which they
/// wait through, and so it works in every mode.
///
/// ```no_run
/// # use std::time::Duration;
/// let (mut session, _) = spinwire::Session::connect("localhost")?;
/// let mut transacted = session.open_transacted()?;
/// transacted.bind(&mut session, "orders")?;
/// while let Some(order) = transacted.receive(&mut session, Duration::MAX)? {
///     transacted.publish(&mut session, "fills/new", order.message().attachment())?;
///     if let Err(error) = transacted.commit(&mut session) {
///         eprintln!("{error}");
///     }
/// }
/// # Ok::<(), spinwire::Error>(())
/// ```
pub struct TransactedSession {
    shared: Arc<Shared>,
    link: Arc<TransactionLink>,
    ring: SharedProducer,
    flows: Vec<Flow>,
    /// The flows take turns.
    next_flow: usize,
    /// From the start of a commit or a rollback until its verdict has been returned.
    ending: Option<Ending>,
}

impl<M: Mode> Session<M> {
    /// Opens a series of transactions, and waits for the broker to agree.
    pub fn open_transacted(&mut self) -> Result<TransactedSession, Error> {
        let (transacted, command) = TransactedSession::new(&self.shared);
        let limit = self.shared.config.read_timeout;
        ask(&mut self.mode, &self.shared, limit, |answer| {
            command(Some(answer))
        })?
        .map(|()| transacted)
    }

    /// As [`open_transacted`](Self::open_transacted), without waiting. It can be used at once, and a
    /// refusal shows in its calls.
    pub fn start_open_transacted(&mut self) -> Result<TransactedSession, Error> {
        let (transacted, command) = TransactedSession::new(&self.shared);
        self.shared.start(command(None)).map(|()| transacted)
    }
}

impl TransactedSession {
    fn new(shared: &Shared) -> (Self, impl FnOnce(Option<Confirmation>) -> Command + use<>) {
        let (ring, consumer) = ring::many_to_one(shared.config.guaranteed_ring_size);
        let link = Arc::new(TransactionLink::new());
        let transacted = Self {
            shared: shared.to_arc(),
            link: Arc::clone(&link),
            ring,
            flows: Vec::new(),
            next_flow: 0,
            ending: None,
        };
        (transacted, |answer| {
            Command::OpenTransacted(link, consumer, answer)
        })
    }

    /// Starts consuming from an endpoint, as [`Session::bind`] does. The ack mode plays no part.
    /// Unbinding a flow that the open transaction has received from makes its commit fail.
    pub fn bind(
        &mut self,
        session: &mut Session<impl Mode>,
        flow: impl Into<FlowConfig>,
    ) -> Result<Flow, Error> {
        self.check(session)?;
        let flow = session.bind_and_wait(self.new_flow(flow.into())?)?;
        Ok(self.adopt(flow))
    }

    /// As [`bind`](Self::bind), without waiting.
    pub fn start_bind(&mut self, flow: impl Into<FlowConfig>) -> Result<Flow, Error> {
        let flow = self.new_flow(flow.into())?.start(&self.shared)?;
        Ok(self.adopt(flow))
    }

    /// Takes a message into the transaction, waiting up to `timeout` for one. It is an error if none
    /// can come, or if the last transaction has no verdict yet.
    ///
    /// The message lies in a buffer that is used again once it is dropped, so this allocates only
    /// for messages that are kept.
    pub fn receive(
        &mut self,
        session: &mut Session<impl Mode>,
        timeout: Duration,
    ) -> Result<Option<OwnedMessage>, Error> {
        self.check(session)?;
        let mut received = self.try_receive();
        if let Ok(None) = received {
            let Session { shared, mode } = session;
            if !mode.may_wait(shared) {
                return Err(Error::WouldDeadlock);
            }
            mode.wait_until(&shared.reply_bell, Nanos::now() + timeout, |_| {
                received = self.try_receive();
                !matches!(received, Ok(None))
            });
        }
        received
    }

    /// As [`receive`](Self::receive), without waiting.
    pub fn try_receive(&mut self) -> Result<Option<OwnedMessage>, Error> {
        if self.ending.is_some() {
            return Err(SendError::TransactionEnding.into());
        }
        match self.take_waiting() {
            None => self.obstacle().map_or(Ok(None), Err),
            message => Ok(message),
        }
    }

    fn take_waiting(&mut self) -> Option<OwnedMessage> {
        for _ in 0..self.flows.len() {
            self.next_flow = (self.next_flow + 1) % self.flows.len();
            let flow = &self.flows[self.next_flow];
            while let Some(Waiting {
                frame,
                received_at,
                ticket,
            }) = flow.waiting()?.pop()
            {
                if flow.conclude(ticket.receipt, None).is_ok() {
                    let delivered = Some(Delivered {
                        flow: flow.clone(),
                        ticket,
                    });
                    return Some(OwnedMessage {
                        frame,
                        received_at,
                        delivered,
                    });
                }
            }
        }
        None
    }

    /// Adds a guaranteed message to the transaction, waiting up to `send_timeout` for room. If the
    /// broker will not take it, the commit fails.
    #[inline]
    pub fn publish<'a>(
        &mut self,
        session: &mut Session<impl Mode>,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
    ) -> Result<(), SendError> {
        session.keep(to, message, self.keeping(session.shared(), Patience::Wait)?)
    }

    /// As [`publish`](Self::publish), but refuses instead of waiting for room.
    #[inline]
    pub fn try_publish<'a>(
        &mut self,
        session: &mut Session<impl Mode>,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
    ) -> Result<(), SendError> {
        session.keep(
            to,
            message,
            self.keeping(session.shared(), Patience::Refuse)?,
        )
    }

    /// Commits the transaction, and waits up to `send_timeout` for the verdict, through outages too.
    /// After [`CommitError::Pending`], call it again to go on waiting.
    pub fn commit(&mut self, session: &mut Session<impl Mode>) -> Result<(), CommitError> {
        self.check(session).map_err(CommitError::Pending)?;
        self.start_commit();
        self.await_verdict(session)
    }

    /// Undoes the transaction: what it published is dropped, and what it received comes again.
    /// After an error, call it again to go on waiting. A commit that has begun cannot be undone.
    pub fn rollback(&mut self, session: &mut Session<impl Mode>) -> Result<(), Error> {
        self.check(session)?;
        if self.ending == Some(Ending::Commit) {
            return Err(SendError::TransactionEnding.into());
        }
        self.start_rollback();
        match self.await_verdict(session) {
            Err(CommitError::Pending(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// Starts a commit, unless a commit or a rollback is under way. See
    /// [`poll_verdict`](Self::poll_verdict).
    pub fn start_commit(&mut self) {
        self.start_ending(Ending::Commit);
    }

    /// Starts a rollback, unless a commit or a rollback is under way. Its verdict is
    /// [`CommitError::RolledBackAsAsked`].
    pub fn start_rollback(&mut self) {
        self.start_ending(Ending::Rollback);
    }

    /// Takes the verdict on the commit or rollback under way, once there is one. The next
    /// transaction begins then.
    pub fn poll_verdict(&mut self) -> Option<Result<(), CommitError>> {
        let verdict = self.ending.and_then(|_| self.link.take_verdict())?;
        self.ending = None;
        Some(verdict)
    }

    fn start_ending(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.link.ask_for(ending);
            self.shared.waker.wake();
        }
    }

    fn await_verdict(&mut self, session: &mut Session<impl Mode>) -> Result<(), CommitError> {
        let Session { shared, mode } = session;
        if !mode.may_wait(shared) {
            return self
                .poll_verdict()
                .unwrap_or(Err(CommitError::Pending(Error::WouldDeadlock)));
        }
        let is_down = || shared.state().has_stopped();
        let mut verdict = None;
        mode.wait_until(
            &shared.reply_bell,
            Nanos::now() + shared.config.send_timeout,
            |_| {
                let is_down = is_down();
                verdict = self.poll_verdict();
                verdict.is_some() || is_down
            },
        );
        verdict.unwrap_or_else(|| {
            Err(CommitError::Pending(match is_down() {
                true => Error::NotConnected,
                false => Error::Timeout("the end of a transaction (see send_timeout)"),
            }))
        })
    }

    #[inline(always)]
    fn keeping(&mut self, shared: &Shared, patience: Patience) -> Result<Keeping<'_>, SendError> {
        if !std::ptr::eq(shared, &*self.shared) {
            return Err(SendError::OtherSession);
        }
        if self.ending.is_some() {
            return Err(SendError::TransactionEnding);
        }
        Ok(Keeping {
            transaction: Some(&mut self.ring),
            ..Keeping::new(0, Reporting::Event, patience)
        })
    }

    fn check(&self, session: &Session<impl Mode>) -> Result<(), Error> {
        match std::ptr::eq(session.shared(), &*self.shared) {
            true => Ok(()),
            false => Err(SendError::OtherSession.into()),
        }
    }

    /// Why no message can come, if that is so.
    fn obstacle(&self) -> Option<Error> {
        if let Some(error) = self.link.failure() {
            return Some(error);
        }
        if self.shared.state().has_stopped() {
            return Some(Error::NotConnected);
        }
        let mut obstacle = Error::NoFlow;
        for flow in &self.flows {
            match flow.state() {
                FlowState::Down(error) => obstacle = error,
                FlowState::Closed => {}
                _ => return None,
            }
        }
        Some(obstacle)
    }

    fn new_flow(&self, config: FlowConfig) -> Result<NewFlow, Error> {
        if config.browses {
            let reason = "a transaction cannot browse".into();
            return Err(ConfigError::Value {
                key: "browse",
                reason,
            }
            .into());
        }
        self.link.failure().map_or(Ok(()), Err)?;
        NewFlow::new(config, None, Some(self.link.id), &self.shared)
    }

    fn adopt(&mut self, flow: Flow) -> Flow {
        (self.flows).retain(|flow| !flow.state().has_ended());
        self.flows.push(flow.clone());
        flow
    }
}

impl Drop for TransactedSession {
    fn drop(&mut self) {
        self.shared
            .send_command(Command::CloseTransacted(self.link.id));
    }
}

impl fmt::Debug for TransactedSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TransactedSession")
            .field("flows", &self.flows)
            .finish_non_exhaustive()
    }
}
