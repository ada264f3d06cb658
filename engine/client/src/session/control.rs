//! Subscribing, disconnecting and reconnecting: the calls that go to the reactor as commands.

use std::time::Duration;

use spinwire_codec::SubscriptionAction::{self, Add, Remove};
use spinwire_runtime::Nanos;

use super::{Mode, Outlet, Session};
use crate::dispatch::Route;
use crate::error::check_filter;
use crate::protocol::{SubscriptionChange, confirmation_time};
use crate::shared::{Answer, Command, Shared};
use crate::{CloseReport, Context, Error, Message, State};

/// The reactor keeps the time limits. A caller gives up this much later, in case it is not running.
pub(super) const REACTOR_SLACK: Duration = Duration::from_secs(1);

impl<M: Mode> Session<M> {
    /// Subscribes, and waits for the broker to confirm. The subscription is restored after every
    /// reconnect. Subscribing twice is not an error.
    ///
    /// In a filter, `*` ends a level and matches the rest of it, and a last level `>` matches one or
    /// more levels. `#share/GROUP/FILTER` shares the messages among the group's members.
    pub fn subscribe(&mut self, filter: &str) -> Result<(), Error> {
        self.change_and_wait(change(Add, [filter], None)?)
    }

    /// Subscribes to many filters in one round trip. On an error, which is the first, the others
    /// may have succeeded.
    pub fn subscribe_all(
        &mut self,
        filters: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<(), Error> {
        self.change_and_wait(change(Add, filters, None)?)
    }

    /// Subscribes with a handler for this filter alone, in place of any that it had.
    ///
    /// The handler runs during a poll, like the session's, which gets a matching message only if a
    /// plain subscription matches too.
    pub fn subscribe_with(
        &mut self,
        filter: &str,
        handler: impl FnMut(&Message<'_>, &mut Context<'_>) + Send + 'static,
    ) -> Result<(), Error> {
        self.change_and_wait(change(Add, [filter], Some(Box::new(handler)))?)
    }

    /// Removes a subscription, and waits for the broker to confirm.
    pub fn unsubscribe(&mut self, filter: &str) -> Result<(), Error> {
        self.change_and_wait(change(Remove, [filter], None)?)
    }

    /// Subscribes without waiting. [`Event::Subscribed`](crate::Event::Subscribed) or
    /// [`Event::SubscriptionFailed`](crate::Event::SubscriptionFailed) follows.
    pub fn start_subscribe(&mut self, filter: &str) -> Result<(), Error> {
        self.start_change(change(Add, [filter], None)?)
    }

    /// Unsubscribes without waiting. [`Event::Unsubscribed`](crate::Event::Unsubscribed) or
    /// [`Event::SubscriptionFailed`](crate::Event::SubscriptionFailed) follows.
    pub fn start_unsubscribe(&mut self, filter: &str) -> Result<(), Error> {
        self.start_change(change(Remove, [filter], None)?)
    }

    /// Sends what is queued, within `close_timeout`, and goes [down](State::Down). Subscriptions,
    /// flows and unacknowledged guaranteed messages are kept for [`reconnect`](Self::reconnect).
    pub fn disconnect(&mut self) -> Result<CloseReport, Error> {
        leave(&mut self.mode, &self.shared, false)
    }

    /// Connects a session that is [down](State::Down), with the retries of a first connect. If it is
    /// already on its way back, this waits for it.
    pub fn reconnect(&mut self) -> Result<(), Error> {
        ask(
            &mut self.mode,
            &self.shared,
            Duration::MAX,
            Command::Connect,
        )?
    }

    fn start_change(&mut self, change: SubscriptionChange) -> Result<(), Error> {
        self.shared.start(Command::Subscriptions(change))
    }

    fn change_and_wait(&mut self, change: SubscriptionChange) -> Result<(), Error> {
        let limit = confirmation_time(&self.shared.config, change.filters.len());
        ask(&mut self.mode, &self.shared, limit, |answer| {
            let answer = Some(answer);
            Command::Subscriptions(SubscriptionChange { answer, ..change })
        })?
    }
}

fn change(
    action: SubscriptionAction,
    filters: impl IntoIterator<Item: AsRef<str>>,
    route: Route,
) -> Result<SubscriptionChange, Error> {
    let check = |filter: &str| check_filter(filter).map(|()| filter.to_owned());
    Ok(SubscriptionChange {
        action,
        filters: filters
            .into_iter()
            .map(|filter| check(filter.as_ref()))
            .collect::<Result<_, _>>()?,
        route,
        answer: None,
    })
}

/// Disconnects, `for_good` or not, and waits for the report.
pub(super) fn leave(
    mode: &mut impl Outlet,
    shared: &Shared,
    for_good: bool,
) -> Result<CloseReport, Error> {
    let command = |report| Command::Disconnect { for_good, report };
    ask(mode, shared, shared.config.close_timeout, command)
}

/// Sends a command and waits for its answer, which the reactor gives within `limit`.
pub(super) fn ask<T: Clone>(
    mode: &mut impl Outlet,
    shared: &Shared,
    limit: Duration,
    command: impl FnOnce(Answer<T>) -> Command,
) -> Result<T, Error> {
    if !mode.may_wait(shared) {
        return Err(Error::WouldDeadlock);
    }
    let is_closed = || shared.state() == State::Closed;
    if is_closed() {
        return Err(Error::NotConnected);
    }
    let answer = Answer::default();
    shared.send_command(command(Answer::clone(&answer)));
    let deadline = Nanos::now() + limit + REACTOR_SLACK;
    mode.wait_until(&shared.answer_bell, deadline, |_| {
        answer.get().is_some() || is_closed()
    });
    match answer.get() {
        Some(answer) => Ok(answer.clone()),
        None if is_closed() => Err(Error::NotConnected),
        None => Err(Error::Timeout(
            "the reactor, which is stuck or is not being polled",
        )),
    }
}
