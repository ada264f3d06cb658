//! What clients may do to endpoints: create and delete them, and change what they attract.

use log::warn;
use spinwire_codec::assured::{self, CreateEndpoint, Durability, Permission};
use spinwire_codec::{Subscription, SubscriptionAction, Text};

use super::definition::{check_subscription, kind_and_name};
use crate::protocol::refusal::{self, Refusal};
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::Space;
use crate::spool::record::{Author, Change, Definition, Kind};

impl BrokerCore {
    pub(super) fn find_for(
        &mut self,
        id: ConnectionId,
        endpoint: assured::Endpoint<'_>,
    ) -> Result<u64, Refusal> {
        let (kind, name) = kind_and_name(endpoint);
        let directory = &self.vpns[self.connections.session(id).vpn].directory;
        (directory.find(kind, name)).ok_or(refusal::unknown_endpoint(kind))
    }

    fn find_permitted(
        &mut self,
        id: ConnectionId,
        endpoint: assured::Endpoint<'_>,
        needed: Permission,
    ) -> Result<u64, Refusal> {
        let number = self.find_for(id, endpoint)?;
        self.endpoints[number].permits(&self.connections.session(id).username, needed)?;
        Ok(number)
    }

    pub(super) fn provision(
        &mut self,
        id: ConnectionId,
        request: &CreateEndpoint<'_>,
    ) -> Result<(), Refusal> {
        if request.durability != Durability::Durable {
            return Err(refusal::BAD_DURABILITY);
        }
        if let Ok(number) = self.find_for(id, request.endpoint) {
            let existing = &self.endpoints[number].definition;
            let agrees = existing.clone().with(&request.properties)? == *existing;
            return Err(match agrees {
                true => refusal::ENDPOINT_EXISTS,
                false => refusal::PROPERTY_MISMATCH,
            });
        }
        let (kind, name) = kind_and_name(request.endpoint);
        let definition = Definition::for_client(self.account(id), kind, name);
        self.create_endpoint(definition.with(&request.properties)?.checked()?)?;
        Ok(())
    }

    pub(super) fn deprovision(
        &mut self,
        id: ConnectionId,
        endpoint: assured::Endpoint<'_>,
    ) -> Result<(), Refusal> {
        let number = self.find_permitted(id, endpoint, Permission::Delete)?;
        self.delete_endpoint(number)
    }

    pub(crate) fn change_queue_subscription(
        &mut self,
        id: ConnectionId,
        queue: Text<'_>,
        request: &Subscription<'_>,
    ) -> Result<(), Refusal> {
        let queue = assured::Endpoint::Queue(queue);
        let number = self.find_permitted(id, queue, Permission::ModifyTopic)?;
        let text = request.filter.to_str().unwrap_or_default();
        let (filter, _) = check_subscription(text)?;
        let permitted = self.connections.session(id).inbox.permits(filter);
        let subscriptions = &self.endpoints[number].subscriptions;
        let author = match (request.action, subscriptions.get(text)) {
            (SubscriptionAction::Add, Some(_)) => Err(refusal::ALREADY_SUBSCRIBED),
            (SubscriptionAction::Add, None) if !permitted => Err(refusal::FOREIGN_INBOX),
            (SubscriptionAction::Add, None) => Ok(Some(Author::Client)),
            (SubscriptionAction::Remove, None) => Err(refusal::NOT_SUBSCRIBED),
            (SubscriptionAction::Remove, Some(Author::Management)) => Err(refusal::NO_PERMISSION),
            (SubscriptionAction::Remove, Some(Author::Client)) => Ok(None),
        };
        self.record_subscription(number, text, author?)
    }

    pub(super) fn unsubscribe_endpoint(
        &mut self,
        id: ConnectionId,
        name: Text<'_>,
    ) -> Result<(), Refusal> {
        let endpoint = assured::Endpoint::Topic(name);
        let number = self.find_permitted(id, endpoint, Permission::ModifyTopic)?;
        if self.endpoints[number].flows().next().is_some() {
            return Err(refusal::FLOWS_BOUND);
        }
        self.change_topic(number, None)
    }

    /// The topic that a bind names, if the client may have it. Only a topic endpoint takes one.
    pub(super) fn checked_topic<'a>(
        &mut self,
        id: ConnectionId,
        kind: Kind,
        topic: Option<Text<'a>>,
    ) -> Result<Option<&'a str>, Refusal> {
        let Some(topic) = topic.filter(|topic| kind == Kind::Topic && !topic.is_empty()) else {
            return Ok(None);
        };
        let text = topic.to_str().unwrap_or_default();
        let Ok((filter, false)) = check_subscription(text) else {
            return Err(refusal::BAD_ENDPOINT_TOPIC);
        };
        let permitted = self.connections.session(id).inbox.permits(filter);
        permitted
            .then_some(Some(text))
            .ok_or(refusal::FOREIGN_INBOX)
    }

    /// Gives a topic endpoint the topic of a bind.
    pub(super) fn adopt_topic(
        &mut self,
        id: ConnectionId,
        number: u64,
        topic: Option<&str>,
    ) -> Result<(), Refusal> {
        let endpoint = &self.endpoints[number];
        let current = endpoint.subscriptions.keys().next().map(|topic| &**topic);
        match (current, topic) {
            (None, None) => Err(refusal::BAD_ENDPOINT_TOPIC),
            (Some(_), None) => Ok(()),
            _ if current == topic => Ok(()),
            _ if endpoint.flows().next().is_some() => Err(refusal::TOPIC_MISMATCH),
            _ => {
                let username = &self.connections.session(id).username;
                endpoint.permits(username, Permission::ModifyTopic)?;
                self.change_topic(number, topic)
            }
        }
    }

    /// The messages go with the old topic, in one record, so that none is left under the new one.
    fn change_topic(&mut self, endpoint: u64, topic: Option<&str>) -> Result<(), Refusal> {
        let old = self.endpoints[endpoint]
            .subscriptions
            .keys()
            .next()
            .cloned();
        let changes = [(old.as_deref(), None), (topic, Some(Author::Client))];
        let changes = changes.map(|(filter, author)| Some((filter?, author)));
        for &(filter, author) in changes.iter().flatten() {
            self.spool.draft.push(&Change::Subscription {
                endpoint,
                filter,
                author,
            });
        }
        self.spool.draft.push(&Change::Removed {
            endpoint,
            first: 0,
            last: u64::MAX,
        });
        self.spool.write(Space::Reserve)?;
        if let count @ 1.. = self.endpoints[endpoint].backlog.len() {
            let endpoint = &self.endpoints[endpoint];
            warn!(
                "the topic of {endpoint} has changed, which empties it; messages deleted: {count}"
            );
        }
        self.drop_messages(endpoint);
        for &(filter, author) in changes.iter().flatten() {
            self.set_subscription(endpoint, filter, author);
        }
        Ok(())
    }
}
