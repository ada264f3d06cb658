//! Adding and removing subscriptions.

use spinwire_codec::{
    Filter, Response, Subscription, SubscriptionAction, SubscriptionResponse, SubscriptionTarget,
};

use super::connection::Session;
use super::inbox::Inbox;
use super::refusal::{self, Refusal};
use super::routes::Subscriber;
use super::{BrokerCore, ConnectionId};
use crate::counters::decrement;

impl BrokerCore {
    pub(super) fn handle_subscription(&mut self, id: ConnectionId, request: Subscription<'_>) {
        let outcome = match request.target {
            SubscriptionTarget::Session => self.change_subscription(id, &request),
            SubscriptionTarget::Queue(_) => Err(refusal::NO_QUEUE_TO_SUBSCRIBE),
            SubscriptionTarget::Client(_) => Err(refusal::NO_SUBSCRIPTION_MANAGER),
        };
        if outcome.is_ok() && request.flags & Subscription::CONFIRM == 0 {
            return;
        }
        let mut response = SubscriptionResponse {
            tag: request.tag,
            response: outcome.err().unwrap_or(Response::OK),
            request: Some(request),
        };
        // A filter or name that is too long cannot be echoed.
        if self.connections.try_respond(id, &response).is_err() {
            response.request = None;
            self.connections.respond(id, &response);
        }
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
