//! Taking messages from a queue, and acknowledging those that are done with.

use anyhow::Result;
use spinwire::{
    AckMode, Flow, FlowConfig, FlowState, Message, Receipt, Session, Settlement, State,
};

use crate::connection;

/// Which of a queue's messages to take.
#[derive(clap::Args)]
pub(crate) struct Selection {
    /// Take only the queue's messages for which this JMS expression is true
    #[arg(long, value_name = "EXPRESSION", requires = "queue")]
    selector: Option<String>,
}

impl Selection {
    pub(crate) fn of(&self, queue: &str) -> FlowConfig {
        FlowConfig::new(queue).selector(self.selector.as_deref().unwrap_or_default())
    }
}

/// A flow, and the messages that have been taken from it and not yet acknowledged.
pub(crate) struct Withdrawal {
    flow: Flow,
    taken: Vec<Receipt>,
    /// How many messages the broker may still hand over, counting those that are held. Any more
    /// would go back to it marked as redelivered, though nobody had seen them.
    allowance: u64,
    has_acknowledged: bool,
}

impl Withdrawal {
    pub(crate) fn start(session: &mut Session, config: FlowConfig, wanted: u64) -> Result<Self> {
        let config = config.ack_mode(AckMode::Manual).active_indication();
        let withdrawal = Self {
            flow: session.bind(config.stopped()).map_err(connection::blame)?,
            taken: Vec::new(),
            allowance: wanted,
            has_acknowledged: false,
        };
        withdrawal.apply_allowance();
        withdrawal.flow.start();
        Ok(withdrawal)
    }

    #[inline]
    pub(crate) fn take(&mut self, message: &Message<'_>) {
        self.taken.extend(message.receipt());
    }

    /// A message stays on the queue, and so another is wanted in its place.
    pub(crate) fn pass_over(&mut self) {
        self.allowance = self.allowance.saturating_add(1);
        self.apply_allowance();
    }

    /// Removes from the queue all that has been taken.
    pub(crate) fn acknowledge(&mut self) {
        if self.taken.is_empty() {
            return;
        }
        self.has_acknowledged = true;
        self.allowance -= self.taken.len() as u64;
        self.apply_allowance();
        for receipt in self.taken.drain(..) {
            // If the receipt is stale, the message comes again and says that it is a repeat.
            let _ = self.flow.settle(receipt, Settlement::Accepted);
        }
    }

    /// Leaves on the queue all that has been taken.
    pub(crate) fn abandon(&mut self) {
        self.taken.clear();
    }

    /// Whether an outage is holding up acknowledgements.
    pub(crate) fn is_held_up(&self) -> bool {
        self.has_acknowledged && self.flow.state() == FlowState::Binding
    }

    /// Returns once the broker has read the acknowledgements, or warns that it may not have.
    pub(crate) fn end(self, session: &mut Session) {
        let reconnects = session.counters().reconnects;
        let is_confirmed = !self.is_held_up()
            && session.unbind(&self.flow).is_ok()
            && session.state() == State::Connected
            && session.counters().reconnects == reconnects;
        if self.has_acknowledged && !is_confirmed {
            log::warn!("the last messages may come again: their acknowledgement was not confirmed");
        }
    }

    fn apply_allowance(&self) {
        let limit = self.allowance.try_into().unwrap_or(u32::MAX);
        self.flow.set_max_unsettled(limit);
    }
}
