//! Telling the operator of messages that were refused or destroyed.

use std::mem;

use log::warn;

use super::endpoint::Endpoint;
use crate::protocol::BrokerCore;

/// An endpoint's counts of messages since they were last logged.
#[derive(Debug, Default)]
pub(super) struct Losses {
    pub(super) over_quota: u64,
    pub(super) too_large: u64,
    /// Dead, with no queue to go to.
    pub(super) dead: u64,
}

impl Endpoint {
    pub(super) fn report_losses(&mut self) {
        let losses = mem::take(&mut self.losses);
        if let count @ 1.. = losses.over_quota {
            warn!("{self} is over its quota; messages turned away: {count}");
        }
        if let count @ 1.. = losses.too_large {
            let limit = self.definition.max_message_size;
            warn!("{self} takes no message over {limit} bytes; messages turned away: {count}");
        }
        if let count @ 1.. = losses.dead {
            let queue = &self.definition.dead_message_queue;
            warn!("{self} has no dead message queue {queue:?}; dead messages deleted: {count}");
        }
    }
}

impl BrokerCore {
    pub(super) fn report_losses(&mut self) {
        (self.endpoints.table.values_mut()).for_each(Endpoint::report_losses);
        if let count @ 1.. = mem::take(&mut self.spool.turned_away) {
            warn!("the spool is full; messages turned away: {count}");
        }
    }
}
