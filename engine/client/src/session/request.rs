//! Request and reply.

use std::time::Duration;

use spinwire_codec::{MessageView, Outgoing, Stamps, Text};
use spinwire_runtime::Nanos;

use super::control::REACTOR_SLACK;
use super::destination::Check;
use super::keep::{Keeping, keep};
use super::publish::{Patience, send, stamps};
use super::{Mode, Session, ToDestination};
use crate::outcomes::Reporting;
use crate::protocol::{MailboxOutcome, Started};
use crate::{Error, Flow, OwnedMessage, RequestError, RequestId, SendError, State};

impl<M: Mode> Session<M> {
    /// Sends a request and waits for its reply. The session sets the message's reply-to destination
    /// and correlation id.
    ///
    /// The reply lies in a buffer that is used again once it is dropped, so this allocates only for
    /// replies that are kept.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # let (mut session, _) = spinwire::Session::connect("localhost")?;
    /// let reply = session.request("prices/get", "EURUSD", Duration::from_secs(1))?;
    /// println!("{:?}", reply.message().payload());
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn request<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<OwnedMessage, Error> {
        self.request_and_wait(None, to, &message.into(), timeout)
    }

    /// As [`request`](Self::request), with guaranteed messages both ways. The reply comes through
    /// `replies`, usually a flow on a [temporary queue](crate::Endpoint::temporary_queue), and is
    /// acknowledged as it is handed over. A request that times out is still delivered.
    pub fn request_guaranteed<'a>(
        &mut self,
        replies: &Flow,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<OwnedMessage, Error> {
        self.request_and_wait(Some(replies), to, &message.into(), timeout)
    }

    #[inline(always)]
    fn request_and_wait(
        &mut self,
        replies: Option<&Flow>,
        to: impl ToDestination,
        message: &Outgoing<'_>,
        timeout: Duration,
    ) -> Result<OwnedMessage, Error> {
        if !self.mode.may_wait(&self.shared) {
            return Err(Error::WouldDeadlock);
        }
        let Started { id, deadline, .. } =
            self.send_request(replies, to, message, timeout, true)?;
        match self
            .await_mailbox(id, deadline + REACTOR_SLACK)
            .transpose()?
            .flatten()
        {
            Some(reply) => Ok(reply),
            None if self.state() == State::Closed => Err(RequestError::Disconnected.into()),
            None => Err(RequestError::Timeout.into()),
        }
    }

    /// Waits for what the reactor posts under `id`, which is given up either way.
    pub(super) fn await_mailbox(
        &mut self,
        id: RequestId,
        deadline: Nanos,
    ) -> Option<MailboxOutcome> {
        let shared = &*self.shared;
        let is_closed = || shared.state() == State::Closed;
        let over = |_: &M| shared.requests.has_outcome(id) || is_closed();
        self.mode.wait_until(&shared.reply_bell, deadline, over);
        shared.requests.collect(id)
    }

    /// Sends a request without waiting, so that up to `max_requests` can be in flight. Its one
    /// outcome goes to [`Handler::on_reply`](crate::Handler::on_reply) under the id returned.
    pub fn start_request<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<RequestId, SendError> {
        let started = self.send_request(None, to, &message.into(), timeout, false)?;
        Ok(started.id)
    }

    /// As [`start_request`](Self::start_request), with guaranteed messages both ways. The reply is
    /// acknowledged as the ack mode of `replies` says.
    pub fn start_request_guaranteed<'a>(
        &mut self,
        replies: &Flow,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<RequestId, SendError> {
        let started = self.send_request(Some(replies), to, &message.into(), timeout, false)?;
        Ok(started.id)
    }

    /// Answers `request`, waiting for room as [`publish`](Self::publish) does. The reply to a
    /// guaranteed request is guaranteed too, and its rejection is an [event](crate::Event::Rejected).
    pub fn reply<'a>(
        &mut self,
        request: &MessageView<'_>,
        reply: impl Into<Outgoing<'a>>,
    ) -> Result<(), SendError> {
        let headers = request.headers().unwrap_or_default();
        let to = headers.reply_to.ok_or(SendError::NoReplyAddress)?;
        let shared = &*self.shared;
        let stamps = Stamps {
            correlation_id: headers.correlation_id,
            is_reply: true,
            ..stamps(shared)
        };
        let (mode, to, reply) = (&mut self.mode, to.check()?, &reply.into());
        if request.is_guaranteed() {
            let keeping = Keeping::new(0, Reporting::Event, Patience::Wait);
            return keep(mode, shared, to, reply, &stamps, keeping, || {});
        }
        send(mode, shared, to, reply, &stamps, Patience::Wait, || {})
    }

    fn send_request(
        &mut self,
        replies: Option<&Flow>,
        to: impl ToDestination,
        message: &Outgoing<'_>,
        timeout: Duration,
        blocking: bool,
    ) -> Result<Started, SendError> {
        let to = to.check()?;
        let shared = &*self.shared;
        let inbox = match replies {
            None => shared.inbox(),
            Some(flow) if !flow.belongs_to(shared) => return Err(SendError::OtherSession),
            Some(flow) => flow.reply_address().ok_or(SendError::UnusableReplyFlow)?,
        };
        let id = shared
            .requests
            .take_id()
            .ok_or(SendError::TooManyRequests)?;
        let request = Started {
            id,
            deadline: Nanos::now() + timeout,
            blocking,
        };
        let patience = if blocking {
            Patience::WaitUntil(request.deadline)
        } else {
            Patience::Refuse
        };
        let correlation_id = id.correlation_id();
        let stamps = Stamps {
            reply_to: Some(inbox.destination()),
            correlation_id: Some(Text::from_bytes(&correlation_id)),
            ..stamps(shared)
        };
        let mut is_announced = false;
        let announce = || {
            is_announced = true;
            shared.requests.announce(request);
        };
        let mode = &mut self.mode;
        let sent = match replies {
            None => send(mode, shared, to, message, &stamps, patience, announce),
            Some(_) => {
                let keeping = Keeping::new(id.0, Reporting::Request, patience);
                keep(mode, shared, to, message, &stamps, keeping, announce)
            }
        };
        // Once it is on its way it has an outcome, even if the journal could not sync it.
        if !is_announced {
            shared.requests.release(id);
            sent?;
        }
        Ok(request)
    }
}
