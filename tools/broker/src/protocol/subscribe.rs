//! Adding and removing subscriptions.

use spinwire_codec::{
    Filter, MAX_TOPIC_LEN, Subscription, SubscriptionAction, SubscriptionResponse,
    SubscriptionTarget,
};

use super::connection::Session;
use super::inbox::Inbox;
use super::refusal::{self, Busy, Refusal};
use super::routes::Subscriber;
use super::{BrokerCore, ConnectionId};
use crate::counters::decrement;

impl BrokerCore {
    pub(super) fn handle_subscription(
        &mut self,
        id: ConnectionId,
        request: Subscription<'_>,
    ) -> Result<(), Busy> {
        let (outcome, owner) = match request.target {
            SubscriptionTarget::Session => (self.change_subscription(id, &request), None),
            SubscriptionTarget::Queue(name) => (
                self.change_queue_subscription(id, name, &request),
                Some(name),
            ),
            SubscriptionTarget::Client(name) => (Err(refusal::NO_SUBSCRIPTION_MANAGER), Some(name)),
        };
        if outcome.is_ok() && request.flags & Subscription::CONFIRM == 0 {
            return Ok(());
        }
        // A filter or name that is too long cannot be echoed.
        let longest = request.filter.len().max(owner.unwrap_or_default().len());
        let response = SubscriptionResponse {
            tag: request.tag,
            response: refusal::verdict(outcome)?,
            request: (longest <= MAX_TOPIC_LEN).then_some(request),
        };
        match request.target {
            SubscriptionTarget::Queue(_) => self.hold(self.spool.end(), id, &response),
            _ => self.connections.respond(id, &response),
        }
        Ok(())
    }

    fn change_subscription(
        &mut self,
        id: ConnectionId,
        request: &Subscription<'_>,
    ) -> Result<(), Refusal> {
        let text = request.filter.to_str().ok();
        let filter = text.and_then(|text| Filter::parse(text).ok());
        let filter = filter.ok_or(refusal::BAD_SUBSCRIPTION)?;
        let deliver_always = request.flags & Subscription::DELIVER_ALWAYS != 0;
        match request.action {
            SubscriptionAction::Add => self.subscribe(id, filter, deliver_always),
            SubscriptionAction::Remove => self.unsubscribe(id, filter),
        }
    }

    fn subscribe(
        &mut self,
        id: ConnectionId,
        filter: Filter<'_>,
        deliver_always: bool,
    ) -> Result<(), Refusal> {
        let session = self.connections.session(id);
        match session.subscriptions.get(filter.as_str()) {
            Some(&held) if held == deliver_always => return Err(refusal::ALREADY_SUBSCRIBED),
            Some(_) => return Err(refusal::SUBSCRIPTION_CONFLICT),
            None if !session.inbox.permits(filter) => return Err(refusal::FOREIGN_INBOX),
            None if !has_room(session, filter, self.config.max_subscriptions) => {
                return Err(refusal::TOO_MANY_SUBSCRIPTIONS);
            }
            None => {}
        }
        let text = filter.as_str().into();
        session.subscriptions.insert(text, deliver_always);
        let routes = &mut self.vpns[session.vpn].routes;
        routes.add(filter, Subscriber::new(id, deliver_always));
        self.counters.subscriptions.add(1);
        Ok(())
    }

    fn unsubscribe(&mut self, id: ConnectionId, filter: Filter<'_>) -> Result<(), Refusal> {
        let session = self.connections.session(id);
        match session.subscriptions.remove(filter.as_str()) {
            Some(deliver_always) => {
                let routes = &mut self.vpns[session.vpn].routes;
                routes.remove(filter, Subscriber::new(id, deliver_always));
                decrement(&self.counters.subscriptions);
                Ok(())
            }
            None if session.inbox.permits(filter) => Err(refusal::NOT_SUBSCRIBED),
            // After a rename a client gives up its old inbox, which the rename took already.
            None => Ok(()),
        }
    }

    pub(super) fn unsubscribe_where(
        &mut self,
        id: ConnectionId,
        unwanted: impl Fn(&Inbox, Filter<'_>) -> bool,
    ) {
        let session = self.connections.session(id);
        let routes = &mut self.vpns[session.vpn].routes;
        session.subscriptions.retain(|text, &mut deliver_always| {
            let filter = Filter::parse(text).expect("it was checked when it was added");
            let goes = unwanted(&session.inbox, filter);
            if goes {
                routes.remove(filter, Subscriber::new(id, deliver_always));
                decrement(&self.counters.subscriptions);
            }
            !goes
        });
    }
}

/// The subscription to its inbox, without which a client cannot connect, is not counted.
fn has_room(session: &Session, filter: Filter<'_>, limit: usize) -> bool {
    let held = &session.subscriptions;
    held.len() < limit || {
        let inbox = format!("{}/>", session.inbox.base());
        filter.as_str() == inbox || held.len() == limit && held.contains_key(inbox.as_str())
    }
}
