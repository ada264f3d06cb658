//! Tells the suite what the session hands to its handler.

use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};
use spinwire::{Context, Destination, Event, Flow, Handler, Message, OwnedMessage, PublishError};

/// Keeps every flow and message that it has reported, for later commands to name.
#[derive(Clone, Default)]
pub(crate) struct Reporter(Arc<Mutex<Reported>>);

#[derive(Default)]
struct Reported {
    flows: Vec<Flow>,
    messages: Vec<OwnedMessage>,
}

impl Reporter {
    /// A flow's first message can come before its bind returns, so either may give it its number.
    pub(crate) fn number(&self, flow: &Flow) -> usize {
        let flows = &mut self.reported().flows;
        let known = flows.iter().position(|known| known == flow);
        known.unwrap_or_else(|| {
            flows.push(flow.clone());
            flows.len() - 1
        })
    }

    pub(crate) fn flow(&self, number: usize) -> Flow {
        self.reported().flows[number].clone()
    }

    pub(crate) fn message(&self, number: usize) -> OwnedMessage {
        self.reported().messages[number].clone()
    }

    pub(crate) fn describe(&self, message: &Message<'_>) -> Value {
        let messages = &mut self.reported().messages;
        messages.push(message.to_owned_message());
        let payload = message.payload().expect("a payload that decodes");
        json!({
            "handle": messages.len() - 1,
            "destination": match message.destination() {
                Destination::Topic(name) => json!({ "topic": name.to_string() }),
                Destination::Queue(name) => json!({ "queue": name.to_string() }),
            },
            "text": String::from_utf8_lossy(payload.as_bytes()),
            "delivery_mode": format!("{:?}", message.delivery_mode()),
            "redelivered": message.is_redelivered(),
            "delivery_count": message.delivery_count(),
            "replication_id": message.replication_group_message_id().map(|id| id.to_string()),
        })
    }

    fn reported(&self) -> MutexGuard<'_, Reported> {
        self.0.lock().unwrap()
    }
}

impl Handler for Reporter {
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        let flow = message.flow().map(|flow| self.number(flow));
        let message = self.describe(message);
        println!("{}", json!({ "message": message, "flow": flow }));
    }

    fn on_outcome(&mut self, token: u64, outcome: Result<(), &PublishError>, _: &mut Context<'_>) {
        let refusal = outcome.err().map(ToString::to_string);
        println!("{}", json!({ "outcome": token, "refusal": refusal }));
    }

    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        eprintln!("{event}");
        let (name, flow) = match event {
            Event::Reconnected { .. } => ("reconnected", None),
            Event::Republishing { .. } => ("republishing", None),
            Event::FlowActive(flow) => ("active", Some(flow)),
            Event::FlowDown { flow, .. } => ("down", Some(flow)),
            _ => return,
        };
        let flow = flow.map(|flow| self.number(flow));
        println!("{}", json!({ "event": name, "flow": flow }));
    }
}
