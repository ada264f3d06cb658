//! The subscriptions that a session has, and the changes that await the broker's word.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use spinwire_codec::{
    Capabilities, Filter, Frame, Response, Subscription, SubscriptionAction, SubscriptionResponse,
};
use spinwire_runtime::Nanos;

use super::pending_changes::{Batch, Pending, PendingChanges};
use super::{Outbound, Phase, Protocol};
use crate::dispatch::{Notice, Route};
use crate::shared::Answer;
use crate::{BrokerError, Cause, Config, Error, Event};

pub(super) const ALREADY_SUBSCRIBED: &str = "subscription already exists";

/// The time allowed for confirming `count` subscriptions that were sent together.
pub(crate) fn confirmation_time(config: &Config, count: usize) -> Duration {
    let each = Duration::from_millis(count as u64);
    config.read_timeout.saturating_add(each)
}

/// Valid filters to add or remove together.
pub(crate) struct SubscriptionChange {
    pub(crate) action: SubscriptionAction,
    pub(crate) filters: Vec<String>,
    /// The handler for the first filter.
    pub(crate) route: Route,
    /// Gets the first failure, or success once all are confirmed. Without it, events are raised.
    pub(crate) answer: Option<Answer<Result<(), Error>>>,
}

#[derive(Default)]
pub(super) struct Subscriptions {
    confirmed: BTreeSet<String>,
    pending: PendingChanges,
    last_tag: u32,
}

impl Subscriptions {
    pub(super) fn len(&self) -> usize {
        self.confirmed.len() + self.pending.len()
    }

    #[inline]
    pub(super) fn is_awaiting(&self) -> bool {
        self.pending.len() > 0
    }

    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.pending.deadline()
    }

    /// Every request of the session draws on these.
    pub(super) fn next_tag(&mut self) -> u32 {
        self.last_tag = self.last_tag % Subscription::MAX_TAG + 1;
        self.last_tag
    }

    /// Sends everything to a new connection. The inbox goes last, so that its answer, whose tag is
    /// returned, covers the rest.
    pub(super) fn restore(&mut self, inbox: &str, outbound: &mut Outbound) -> u32 {
        for filter in &self.confirmed {
            outbound.push_control(&Subscription::new(SubscriptionAction::Add, filter, None));
        }
        for (tag, Pending { action, filter, .. }) in self.pending.iter() {
            outbound.push_control(&Subscription::new(*action, filter, Some(tag)));
        }
        let tag = self.next_tag();
        outbound.push_control(&Subscription::new(
            SubscriptionAction::Add,
            inbox,
            Some(tag),
        ));
        tag
    }
}

impl Protocol {
    fn is_logged_in(&self) -> bool {
        matches!(self.phase, Phase::Restoring { .. } | Phase::Up)
    }

    pub(super) fn change_subscriptions(&mut self, now: Nanos, mut change: SubscriptionChange) {
        let deadline = now + confirmation_time(&self.shared.config, change.filters.len());
        let batch = change.answer.map(Arc::new);
        for filter in change.filters {
            let is_shared = Filter::parse(&filter).is_ok_and(|parsed| parsed.pattern() != filter);
            let pending = Pending {
                action: change.action,
                filter,
                route: change.route.take(),
                deadline,
                batch: batch.clone(),
            };
            if self.phase == Phase::Down || self.leaving.is_some() {
                self.conclude(pending, Err(Error::NotConnected));
            } else if is_shared
                && !self
                    .capabilities
                    .contains(Capabilities::SHARED_SUBSCRIPTIONS)
            {
                self.conclude(pending, Err(Error::Unsupported("shared subscriptions")));
            } else {
                let tag = self.subscriptions.next_tag();
                if self.is_logged_in() {
                    let request = Subscription::new(pending.action, &pending.filter, Some(tag));
                    self.outbound.push_control(&request);
                }
                self.subscriptions.pending.insert(tag, pending);
            }
        }
        self.leave_batch(batch);
    }

    pub(super) fn handle_subscription_response(
        &mut self,
        now: Nanos,
        frame: Frame<'_>,
    ) -> Result<(), Cause> {
        let SubscriptionResponse {
            tag,
            response,
            request,
        } = SubscriptionResponse::parse(frame)?;
        match tag {
            Some(inbox_tag) if self.phase == (Phase::Restoring { inbox_tag }) => {
                return self.handle_inbox_response(now, response);
            }
            Some(tag) => {
                if let Some(pending) = self.subscriptions.pending.remove(tag) {
                    let result = verdict(response, &pending.filter);
                    self.conclude(pending, result);
                } else {
                    self.handle_errand_response(now, Some(tag), response);
                }
            }
            None => {
                let filter = request
                    .map(|request| request.filter.to_string())
                    .unwrap_or_default();
                if let Err(error) = verdict(response, &filter) {
                    self.queue.emit(Event::SubscriptionFailed { filter, error });
                }
            }
        }
        Ok(())
    }

    pub(super) fn expire_subscriptions(&mut self, now: Nanos) {
        while let Some(change) = self.subscriptions.pending.pop_due(now) {
            // The broker may yet act on it, so undo it: a failed call changes nothing.
            let undo = match self.subscriptions.confirmed.contains(&change.filter) {
                true => SubscriptionAction::Add,
                false => SubscriptionAction::Remove,
            };
            if self.is_logged_in() && !self.subscriptions.pending.concerns(&change.filter) {
                self.outbound
                    .push_control(&Subscription::new(undo, &change.filter, None));
            }
            let what = "the broker to confirm a subscription (see read_timeout)";
            self.conclude(change, Err(Error::Timeout(what)));
        }
    }

    pub(super) fn fail_pending_subscriptions(&mut self) {
        while let Some(change) = self.subscriptions.pending.pop_due(Nanos::NEVER) {
            self.conclude(change, Err(Error::NotConnected));
        }
    }

    fn conclude(&mut self, change: Pending, result: Result<(), Error>) {
        let Pending {
            action,
            filter,
            route,
            batch,
            ..
        } = change;
        let adds = action == SubscriptionAction::Add;
        if result.is_ok() && adds {
            self.subscriptions.confirmed.insert(filter.clone());
            self.queue.notify(Notice::AddRoute(filter.clone(), route));
        } else if result.is_ok() {
            self.subscriptions.confirmed.remove(&filter);
            self.queue.notify(Notice::RemoveRoute(filter.clone()));
        }
        match (&batch, result) {
            (Some(_), Ok(())) => {}
            (Some(answer), failure) => self.shared.answer(answer, failure),
            (None, Ok(())) if adds => self.queue.emit_always(Event::Subscribed { filter }),
            (None, Ok(())) => self.queue.emit_always(Event::Unsubscribed { filter }),
            (None, Err(error)) => self
                .queue
                .emit_always(Event::SubscriptionFailed { filter, error }),
        }
        self.leave_batch(batch);
    }

    fn leave_batch(&self, batch: Batch) {
        if let Some(answer) = batch.and_then(Arc::into_inner) {
            self.shared.answer(&answer, Ok(()));
        }
    }
}

/// Adding what is there and removing what is not both leave things as the caller wants them.
pub(super) fn is_as_asked(refusal: &BrokerError) -> bool {
    refusal.says(ALREADY_SUBSCRIBED) || refusal.says("subscription not found")
}

fn verdict(response: Response<'_>, filter: &str) -> Result<(), Error> {
    let refusal = BrokerError::new(response);
    if response.is_ok() || is_as_asked(&refusal) {
        return Ok(());
    }
    Err(Error::Subscription {
        filter: filter.into(),
        refusal,
    })
}
