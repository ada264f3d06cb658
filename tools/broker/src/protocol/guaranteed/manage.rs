//! What the broker's owner may do to queues.

use log::info;

use super::MAX_GUARANTEED_SIZE;
use super::definition::check_subscription;
use crate::protocol::BrokerCore;
use crate::protocol::refusal::{self, Refusal};
use crate::spool::Space;
use crate::spool::record::{Author, Definition, Kind};
use crate::{Error, QueueConfig, QueueStatus};

impl QueueConfig {
    pub(crate) fn check(&self) -> Result<(), Error> {
        let definition = Definition::of_queue(self).checked();
        definition.map_err(|refusal| failure(&self.name, refusal))?;
        if self.max_message_size > MAX_GUARANTEED_SIZE {
            return Err(Error::Queue {
                name: self.name.clone(),
                cause: format!("the broker takes no message over {MAX_GUARANTEED_SIZE} bytes"),
            });
        }
        self.subscriptions.iter().try_for_each(|text| {
            let checked = check_subscription(text).map(drop);
            checked.map_err(|refusal| Error::Queue {
                name: self.name.clone(),
                cause: format!("subscription {text:?}: {}", refusal.text),
            })
        })
    }
}

fn failure(name: &str, refusal: Refusal) -> Error {
    match refusal {
        refusal::BUSY => Error::SpoolBusy,
        refusal::NO_SPACE => Error::DiskFull,
        _ => Error::Queue {
            name: name.into(),
            cause: refusal.text.to_string(),
        },
    }
}

/// Each change takes effect at once, and survives a crash once the broker
/// [`is_synced`](Self::is_synced). After [`Error::SpoolBusy`], let the log's worker work and call again.
impl BrokerCore {
    /// Creates a queue, or gives these settings to the one of that name, which keeps its messages
    /// and the subscriptions that clients have added.
    pub fn create_queue(&mut self, config: &QueueConfig) -> Result<(), Error> {
        config.check()?;
        (self.define_queue(config)).map_err(|refusal| failure(&config.name, refusal))
    }

    fn define_queue(&mut self, config: &QueueConfig) -> Result<(), Refusal> {
        let mut definition = Definition::of_queue(config);
        let number = match self.find_endpoint(&config.vpn, Kind::Queue, &config.name) {
            Some(number) => {
                definition.enabled = self.endpoints[number].definition.enabled;
                self.redefine(number, definition)?;
                number
            }
            None => self.create_endpoint(definition)?,
        };
        let mut unwanted = self.endpoints[number].subscriptions.clone();
        for filter in &config.subscriptions {
            if unwanted.remove(filter.as_str()) != Some(Author::Management) {
                self.record_subscription(number, filter, Some(Author::Management))?;
            }
        }
        unwanted.retain(|_, author| *author == Author::Management);
        (unwanted.keys()).try_for_each(|filter| self.record_subscription(number, filter, None))
    }

    fn redefine(&mut self, number: u64, definition: Definition) -> Result<(), Refusal> {
        let old = &self.endpoints[number].definition;
        if *old == definition {
            return Ok(());
        }
        // Which flows are active would change under them.
        let must_rebind = old.exclusive != definition.exclusive;
        self.record_definition(number, &definition, Space::Reserve)?;
        self.endpoints[number].definition = definition;
        let endpoint = &self.endpoints[number];
        if !endpoint.definition.enabled {
            info!("{endpoint} is disabled");
            self.end_flows(number, refusal::QUEUE_SHUTDOWN);
        } else {
            info!("{endpoint} is enabled, with new settings");
            if must_rebind {
                self.end_flows(number, refusal::REBIND);
            }
            self.endpoints.wake(number);
        }
        Ok(())
    }

    /// Deletes a queue and its messages. Its flows are unbound with `503 Unknown Queue`.
    pub fn delete_queue(&mut self, vpn: &str, name: &str) -> Result<(), Error> {
        self.change_queue(vpn, name, Self::delete_endpoint)
    }

    /// Disables or enables a queue. A disabled one keeps its messages, but takes neither messages
    /// nor flows, and its flows are unbound with `503 Queue Shutdown`.
    pub fn set_queue_enabled(&mut self, vpn: &str, name: &str, enabled: bool) -> Result<(), Error> {
        self.change_queue(vpn, name, |core, number| {
            let old = core.endpoints[number].definition.clone();
            core.redefine(number, Definition { enabled, ..old })
        })
    }

    fn change_queue(
        &mut self,
        vpn: &str,
        name: &str,
        change: impl FnOnce(&mut Self, u64) -> Result<(), Refusal>,
    ) -> Result<(), Error> {
        let number = self.find_endpoint(vpn, Kind::Queue, name);
        let number = number.ok_or(refusal::unknown_endpoint(Kind::Queue));
        (number.and_then(|number| change(self, number))).map_err(|refusal| failure(name, refusal))
    }

    /// The queue as it is now, if there is one.
    pub fn queue_status(&self, vpn: &str, name: &str) -> Option<QueueStatus> {
        let endpoint = &self.endpoints[self.find_endpoint(vpn, Kind::Queue, name)?];
        Some(QueueStatus {
            depth: endpoint.backlog.len(),
            unacknowledged: endpoint.backlog.out(),
            bytes: endpoint.backlog.bytes(),
            flows: endpoint.flows().count(),
            subscriptions: endpoint.subscriptions.len(),
            enabled: endpoint.definition.enabled,
        })
    }
}
