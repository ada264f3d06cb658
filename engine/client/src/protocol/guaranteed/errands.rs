//! Requests that manage endpoints: creating and deleting them, and changing their subscriptions.
//!
//! Each leaves things the same however often it is made, so one whose answer is lost with the
//! connection is simply made again.

use std::collections::BTreeMap;

use spinwire_codec::assured::{
    CreateEndpoint, DeleteEndpoint, Durability, Message, UnsubscribeEndpoint,
};
use spinwire_codec::{
    Capabilities as Can, Response, Subscription, SubscriptionAction, SubscriptionTarget,
};
use spinwire_runtime::Nanos;

use crate::endpoint::Label;
use crate::protocol::subscriptions::is_as_asked;
use crate::protocol::{Outbound, Phase, Protocol, confirmation_time};
use crate::shared::Confirmation;
use crate::{BrokerError, Endpoint, Error, Flow};

pub(crate) enum Request {
    Create(Endpoint),
    Delete(Endpoint),
    /// Takes a topic endpoint's filter away.
    Unsubscribe(Endpoint),
    Subscription {
        action: SubscriptionAction,
        queue: String,
        filter: String,
    },
}

pub(super) enum Asker {
    Caller(Confirmation),
    /// A flow, as part of its bind.
    Flow(Flow),
}

struct Errand {
    request: Request,
    asker: Asker,
    deadline: Nanos,
}

pub(super) struct Errands {
    by_tag: BTreeMap<u32, Errand>,
    /// No later than the first deadline.
    deadline: Nanos,
}

impl Default for Errands {
    fn default() -> Self {
        Self {
            by_tag: BTreeMap::new(),
            deadline: Nanos::NEVER,
        }
    }
}

impl Errands {
    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        self.deadline
    }

    #[inline]
    pub(super) fn is_awaiting(&self) -> bool {
        !self.by_tag.is_empty()
    }

    pub(super) fn forget_those_of(&mut self, flow: &Flow) {
        (self.by_tag).retain(|_, errand| !matches!(&errand.asker, Asker::Flow(own) if own == flow));
    }

    pub(super) fn forget_those_of_flows(&mut self) {
        (self.by_tag).retain(|_, errand| matches!(errand.asker, Asker::Caller(_)));
    }
}

impl Request {
    fn send(&self, tag: u32, outbound: &mut Outbound) {
        let message = match self {
            Self::Create(endpoint) => Message::CreateEndpoint(CreateEndpoint {
                endpoint: endpoint.on_wire(&endpoint.name),
                durability: Durability::Durable,
                properties: endpoint.properties,
            }),
            Self::Delete(endpoint) => Message::DeleteEndpoint(DeleteEndpoint {
                endpoint: endpoint.on_wire(&endpoint.name),
            }),
            Self::Unsubscribe(endpoint) => Message::UnsubscribeEndpoint(UnsubscribeEndpoint {
                name: (&endpoint.name).into(),
            }),
            Self::Subscription {
                action,
                queue,
                filter,
            } => {
                return outbound.push_control(&Subscription {
                    target: SubscriptionTarget::Queue(queue.into()),
                    ..Subscription::new(*action, filter, Some(tag))
                });
            }
        };
        outbound.push_assured(Some(tag), message);
    }

    /// A refusal that says things are as the caller wants them is no failure.
    fn verdict(&self, response: Response<'_>) -> Result<(), Error> {
        let refusal = BrokerError::new(response);
        let on =
            |verb, endpoint: &Endpoint| format!("to {verb} {}", Label(endpoint, &endpoint.name));
        let what = match self {
            _ if response.is_ok() => return Ok(()),
            Self::Create(_) if refusal.says("already exists") => return Ok(()),
            Self::Delete(_) if refusal.is_unknown_endpoint() => return Ok(()),
            Self::Subscription { .. } if is_as_asked(&refusal) => return Ok(()),
            Self::Create(endpoint) => on("create", endpoint),
            Self::Delete(endpoint) => on("delete", endpoint),
            Self::Unsubscribe(endpoint) => on("unsubscribe", endpoint),
            Self::Subscription { queue, filter, .. } => {
                format!("the subscription {filter:?} of queue {queue:?}")
            }
        };
        Err(Error::Refused { what, refusal })
    }
}

impl Protocol {
    pub(in crate::protocol) fn manage(
        &mut self,
        now: Nanos,
        request: Request,
        answer: Confirmation,
    ) {
        if self.phase == Phase::Down || self.leaving.is_some() {
            return self.shared.answer(&answer, Err(Error::NotConnected));
        }
        self.start_errand(now, request, Asker::Caller(answer));
    }

    pub(super) fn start_errand(&mut self, now: Nanos, request: Request, asker: Asker) {
        let deadline =
            now + confirmation_time(&self.shared.config, self.guaranteed.errands.by_tag.len());
        let errand = Errand {
            request,
            asker,
            deadline,
        };
        if let Err(error) = self.check_errand(&errand.request) {
            return self.conclude_errand(now, errand, Err(error));
        }
        let tag = self.subscriptions.next_tag();
        if self.is_up() {
            errand.request.send(tag, &mut self.outbound);
        }
        let errands = &mut self.guaranteed.errands;
        errands.deadline = errands.deadline.min(deadline);
        errands.by_tag.insert(tag, errand);
    }

    fn check_errand(&self, request: &Request) -> Result<(), Error> {
        let sets_discards =
            matches!(request, Request::Create(it) if it.properties.behaviour.is_some());
        self.require(&[
            match request {
                Request::Create(_) | Request::Delete(_) => {
                    (true, Can::ENDPOINT_MANAGEMENT, "provisioning")
                }
                Request::Unsubscribe(_) => (true, Can::GUARANTEED_CONSUME, "guaranteed messaging"),
                Request::Subscription { .. } => {
                    (true, Can::QUEUE_SUBSCRIPTIONS, "queue subscriptions")
                }
            },
            (sets_discards, Can::DISCARD_BEHAVIOUR, "rejects_on_discard"),
        ])
    }

    pub(super) fn resend_errands(&mut self) {
        for (&tag, errand) in &self.guaranteed.errands.by_tag {
            errand.request.send(tag, &mut self.outbound);
        }
    }

    pub(in crate::protocol) fn handle_errand_response(
        &mut self,
        now: Nanos,
        tag: Option<u32>,
        response: Response<'_>,
    ) {
        if let Some(errand) = tag.and_then(|tag| self.guaranteed.errands.by_tag.remove(&tag)) {
            let result = errand.request.verdict(response);
            self.conclude_errand(now, errand, result);
        }
    }

    pub(super) fn expire_errands(&mut self, now: Nanos) {
        let errands = &mut self.guaranteed.errands;
        if now < errands.deadline {
            return;
        }
        let due: Vec<_> = errands
            .by_tag
            .extract_if(.., |_, errand| errand.deadline <= now)
            .collect();
        let deadlines = errands.by_tag.values().map(|errand| errand.deadline);
        errands.deadline = deadlines.min().unwrap_or(Nanos::NEVER);
        for (_, errand) in due {
            let what = "the broker to answer a request about an endpoint (see read_timeout)";
            self.conclude_errand(now, errand, Err(Error::Timeout(what)));
        }
    }

    /// Only callers' are left by now, since the connection is gone.
    pub(super) fn fail_errands(&mut self) {
        for errand in std::mem::take(&mut self.guaranteed.errands)
            .by_tag
            .into_values()
        {
            self.conclude_errand(Nanos::NEVER, errand, Err(Error::NotConnected));
        }
    }

    fn conclude_errand(&mut self, now: Nanos, errand: Errand, result: Result<(), Error>) {
        match errand.asker {
            Asker::Flow(flow) => self.continue_binding(now, &flow, result),
            Asker::Caller(answer) => {
                if let (
                    Request::Subscription {
                        action,
                        queue,
                        filter,
                    },
                    Ok(()),
                ) = (&errand.request, &result)
                {
                    self.remember_subscription(*action, queue, filter);
                }
                self.shared.answer(&answer, result);
            }
        }
    }

    /// A flow that may have to make its queue anew must know what the queue attracts.
    fn remember_subscription(&mut self, action: SubscriptionAction, queue: &str, filter: &str) {
        for consumer in self.guaranteed.consumers.iter_mut() {
            let config = consumer.flow.config();
            if config.endpoint.is_queue() && consumer.flow.name() == queue {
                match action {
                    SubscriptionAction::Add => consumer.subscriptions.insert(filter.into()),
                    SubscriptionAction::Remove => consumer.subscriptions.remove(filter),
                };
            }
        }
    }
}
