//! Request and reply.

use std::time::Duration;

use spinwire_codec::{MessageView, Outgoing, Stamps, Text};
use spinwire_runtime::Nanos;

use super::control::REACTOR_SLACK;
use super::destination::Check;
use super::publish::{Patience, send, stamps};
use super::{Mode, Session, ToDestination};
use crate::protocol::Started;
use crate::{Error, OwnedMessage, RequestError, RequestId, SendError, State};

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
        if !self.mode.may_wait(&self.shared) {
            return Err(Error::WouldDeadlock);
        }
        let Started { id, deadline, .. } = self.send_request(to, &message.into(), timeout, true)?;
        let shared = &*self.shared;
        let is_closed = || shared.state() == State::Closed;
        let over = |_: &M| shared.requests.has_outcome(id) || is_closed();
        self.mode
            .wait_until(&shared.reply_bell, deadline + REACTOR_SLACK, over);
        match shared.requests.collect(id) {
            Some(outcome) => Ok(outcome?),
            None if is_closed() => Err(RequestError::Disconnected.into()),
            None => Err(RequestError::Timeout.into()),
        }
    }

    /// Sends a request without waiting, so that up to `max_requests` can be in flight. Its one
    /// outcome goes to [`Handler::on_reply`](crate::Handler::on_reply) under the id returned.
    pub fn start_request<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<RequestId, SendError> {
        let started = self.send_request(to, &message.into(), timeout, false)?;
        Ok(started.id)
    }

    /// Answers `request`, waiting for room as [`publish`](Self::publish) does.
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
        send(
            &mut self.mode,
            shared,
            to.check()?,
            &reply.into(),
            &stamps,
            Patience::Wait,
            || {},
        )
    }

    fn send_request(
        &mut self,
        to: impl ToDestination,
        message: &Outgoing<'_>,
        timeout: Duration,
        blocking: bool,
    ) -> Result<Started, SendError> {
        let to = to.check()?;
        let shared = &*self.shared;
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
        let (inbox, correlation_id) = (shared.inbox(), id.correlation_id());
        let stamps = Stamps {
            reply_to: Some(inbox.destination()),
            correlation_id: Some(Text::from_bytes(&correlation_id)),
            ..stamps(shared)
        };
        let announce = || shared.requests.announce(request);
        send(
            &mut self.mode,
            shared,
            to,
            message,
            &stamps,
            patience,
            announce,
        )
        .inspect_err(|_| shared.requests.release(id))?;
        Ok(request)
    }
}
