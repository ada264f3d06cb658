//! Publishing guaranteed messages.

use std::sync::atomic::Ordering::Acquire;
use std::time::Duration;

use spinwire_codec::{Outgoing, Stamps};
use spinwire_runtime::Nanos;

use super::keep::{Keeping, keep};
use super::publish::{Patience, needs_stamps, stamps};
use super::{Mode, Session, ToDestination};
use crate::outcomes::Reporting;
use crate::{Error, SendError};

impl<M: Mode> Session<M> {
    /// Sends a guaranteed message, waiting up to `send_timeout` for room. It is persistent unless it
    /// says [otherwise](Outgoing::persistent).
    ///
    /// Success means that the session has accepted the message, and will send it until the broker
    /// answers for it, through any number of outages. Its one outcome then goes to
    /// [`Handler::on_outcome`](crate::Handler::on_outcome) with `token`, which is any number that you
    /// like. Outcomes wait to be polled, so poll, or drop the receiver.
    ///
    /// ```no_run
    /// use spinwire::Destination;
    /// # let (mut session, _) = spinwire::Session::connect("localhost")?;
    /// session.publish_guaranteed(Destination::queue("orders"), "buy 100 VOD", 17)?;
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline]
    pub fn publish_guaranteed<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        token: u64,
    ) -> Result<(), SendError> {
        self.keep(
            to,
            message,
            Keeping::new(token, Reporting::Handler, Patience::Wait),
        )
    }

    /// As [`publish_guaranteed`](Self::publish_guaranteed), but refuses instead of waiting for room.
    #[inline]
    pub fn try_publish_guaranteed<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        token: u64,
    ) -> Result<(), SendError> {
        self.keep(
            to,
            message,
            Keeping::new(token, Reporting::Handler, Patience::Refuse),
        )
    }

    /// Sends a guaranteed message and waits for its outcome, which no handler then gets. That takes
    /// a round trip for each message.
    ///
    /// After [`Error::Timeout`] the message is still on its way.
    pub fn publish_confirmed<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        timeout: Duration,
    ) -> Result<(), Error> {
        if !self.mode.may_wait(&self.shared) {
            return Err(Error::WouldDeadlock);
        }
        let deadline = Nanos::now() + timeout;
        let mailbox = self
            .shared
            .requests
            .take_id()
            .ok_or(SendError::TooManyRequests)?;
        let keeping = Keeping::new(mailbox.0, Reporting::Waiter, Patience::WaitUntil(deadline));
        let mut is_accepted = false;
        let sent = self.keep_then(to, message, keeping, || is_accepted = true);
        if !is_accepted {
            self.shared.requests.release(mailbox);
            return Ok(sent?);
        }
        let outcome = self.await_mailbox(mailbox, deadline);
        outcome
            .unwrap_or(Err(Error::Timeout("the broker to acknowledge a message")))
            .map(drop)
    }

    /// Waits until the broker has acknowledged or rejected every guaranteed message that the session
    /// has accepted so far. Which it was goes to the handler, as ever.
    pub fn await_outcomes(&mut self, timeout: Duration) -> Result<(), Error> {
        let (mark, shared) = (self.mode.guaranteed_ring().claimed(), &*self.shared);
        let is_reached = || shared.send_progress.concluded.load(Acquire) >= mark;
        if !is_reached() && !self.mode.may_wait(shared) {
            return Err(Error::WouldDeadlock);
        }
        let is_over = |_: &M| is_reached() || shared.state().has_stopped();
        match self
            .mode
            .wait_until(&shared.send_bell, Nanos::now() + timeout, is_over)
        {
            true if is_reached() => Ok(()),
            true => Err(Error::NotConnected),
            false => Err(Error::Timeout("the broker to acknowledge messages")),
        }
    }

    #[inline(always)]
    pub(super) fn keep<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        keeping: Keeping<'_>,
    ) -> Result<(), SendError> {
        self.keep_then(to, message, keeping, || {})
    }

    #[inline(always)]
    fn keep_then<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        keeping: Keeping<'_>,
        before_commit: impl FnOnce(),
    ) -> Result<(), SendError> {
        let (to, shared, message) = (to.check()?, &*self.shared, message.into());
        if needs_stamps(shared, &message) {
            return keep(
                &mut self.mode,
                shared,
                to,
                &message,
                &stamps(shared),
                keeping,
                before_commit,
            );
        }
        keep(
            &mut self.mode,
            shared,
            to,
            &message,
            &Stamps::NONE,
            keeping,
            before_commit,
        )
    }
}
