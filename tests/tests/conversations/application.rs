//! A handler that keeps what it is given, in a form that can be compared.

use spinwire::{
    BrokerError, Cause, Context, DropReason, Error, Event, Handler, Message, OwnedMessage,
    PublishError,
};

pub(crate) type Outcome = (u64, Result<(), PublishError>);

/// An [`Event`], without its flow or host.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Heard {
    Lost(Cause),
    Reconnected,
    Active,
    Standby,
    Interrupted(Error),
    Stopped(Error),
    FlowDown(Error),
    PublishingInterrupted(BrokerError),
    Republishing(u64),
    Dropping(DropReason),
    Other(String),
}

/// What a cut connection raises, and what it raises for each flow.
pub(crate) const CUT: Heard = Heard::Lost(Cause::ClosedByBroker);
pub(crate) const FLOW_CUT: Heard = Heard::Interrupted(Error::NotConnected);

#[derive(Default)]
pub(crate) struct Application {
    pub(crate) messages: Vec<OwnedMessage>,
    pub(crate) outcomes: Vec<Outcome>,
    pub(crate) events: Vec<Heard>,
}

impl Handler for Application {
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        self.messages.push(message.to_owned_message());
    }

    fn on_outcome(&mut self, token: u64, outcome: Result<(), &PublishError>, _: &mut Context<'_>) {
        self.outcomes.push((token, outcome.map_err(Clone::clone)));
    }

    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        self.events.push(match event.clone() {
            Event::ConnectionLost { cause, .. } => Heard::Lost(cause),
            Event::Reconnected { .. } => Heard::Reconnected,
            Event::FlowActive(_) => Heard::Active,
            Event::FlowStandby(_) => Heard::Standby,
            Event::FlowInterrupted { cause, .. } => Heard::Interrupted(cause),
            Event::FlowStopped { reason, .. } => Heard::Stopped(reason),
            Event::FlowDown { error, .. } => Heard::FlowDown(error),
            Event::PublishingInterrupted(refusal) => Heard::PublishingInterrupted(refusal),
            Event::Republishing { count } => Heard::Republishing(count),
            Event::Dropping(reason) => Heard::Dropping(reason),
            other => Heard::Other(other.to_string()),
        });
    }
}

/// The outcomes of messages that the broker has acknowledged.
pub(crate) fn acknowledged(tokens: impl IntoIterator<Item = u64>) -> Vec<Outcome> {
    tokens.into_iter().map(|token| (token, Ok(()))).collect()
}

pub(crate) fn rejected(token: u64, code: u32, text: &str) -> Outcome {
    (token, Err(PublishError::Rejected(refusal(code, text))))
}

pub(crate) fn refusal(code: u32, text: &str) -> BrokerError {
    let text = text.into();
    BrokerError { code, text }
}

pub(crate) fn refused(what: &str, code: u32, text: &str) -> Error {
    let (what, refusal) = (what.into(), refusal(code, text));
    Error::Refused { what, refusal }
}

/// The broker's ending of a flow from the queue `q1`.
pub(crate) fn unbound(code: u32, text: &str) -> Error {
    let (endpoint, reason) = (r#"queue "q1""#.into(), refusal(code, text));
    Error::Unbound { endpoint, reason }
}
