//! Taking up a spool at the start, keeping its log short, and leaving it tidy.

use std::borrow::Cow;

use log::{info, warn};
use spinwire_codec::assured::Operation;
use spinwire_runtime::log::Worker;

use super::backlog::Entry;
use super::bind::TEMPORARY_SECONDS;
use super::ending::Ending;
use super::publisher::{self, Publisher};
use super::session::{self, TransactedSession};
use crate::Error;
use crate::protocol::BrokerCore;
use crate::protocol::refusal::Refusal;
use crate::queue::DEFAULT_DEAD_MESSAGE_QUEUE;
use crate::spool::record::Change;
use crate::spool::recovery::{EndpointFacts, Facts};
use crate::spool::{Mark, Space, Unwritten};

/// How many bytes of old messages one turn may copy.
const MOVE_BUDGET: usize = 256 << 10;

impl BrokerCore {
    pub(crate) fn restore(&mut self, mut facts: Facts) {
        for (number, endpoint) in std::mem::take(&mut facts.endpoints) {
            self.restore_endpoint(number, endpoint, &facts);
        }
        // The rest have been consumed, or belong to transactions that were never committed.
        (facts.bodies.values()).for_each(|&body| self.spool.bodies.unpin(body));

        for (number, found) in facts.sessions {
            let Some(account) = found.account else {
                continue;
            };
            let mut session = TransactedSession::new(account);
            session.last = found.committed_tag.map(|tag| Ending {
                operation: Operation::Commit,
                tag,
                last_id: None,
                response: Refusal::OK,
            });
            self.sessions.table.insert(number, session);
            (self.sessions.lingering).start(number, session::LINGER_SECONDS);
        }
        for (number, found) in facts.publishers {
            let Some(account) = found.account else {
                continue;
            };
            let mut publisher = Publisher::new(account, found.session);
            publisher.rejections = found.rejections.into_iter().collect();
            publisher.recorded = Some(found.last);
            publisher.advance_to(found.last);
            self.publishers.table.insert(number, publisher);
            match found.session {
                None => (self.publishers.lingering).start(number, publisher::LINGER_SECONDS),
                Some(session) if self.sessions.table.contains_key(&session) => {
                    self.replace_publisher(session, number);
                    if let Some(last) = &mut self.sessions[session].last {
                        last.last_id = Some(found.last);
                    }
                }
                Some(_) => self.forget_publisher(number),
            }
        }
        let (messages, endpoints) = (self.spool.bodies.len(), self.endpoints.table.len());
        info!("the spool holds {messages} messages in {endpoints} endpoints");
    }

    fn restore_endpoint(&mut self, number: u64, found: EndpointFacts, facts: &Facts) {
        let Some(definition) = found.definition else {
            return;
        };
        if definition.temporary {
            self.endpoints.lingering.start(number, TEMPORARY_SECONDS);
        }
        self.insert_endpoint(number, definition);
        for (filter, author) in found.subscriptions {
            self.set_subscription(number, &filter, Some(author));
        }
        let endpoint = &mut self.endpoints[number];
        let last = found.entries.keys().next_back().copied().unwrap_or(0);
        endpoint.offered = match found.offered {
            u64::MAX => last,
            offered => offered,
        };
        endpoint.recorded_offer = found.offered;
        endpoint.next_sequence = last.max(endpoint.offered) + 1;
        for (sequence, (body, mut attempts)) in found.entries {
            // A body is given up once its entries are gone, even if the disk was too full to say so.
            let Some(&body) = facts.bodies.get(&body) else {
                continue;
            };
            attempts.deliveries = (attempts.deliveries).max((sequence <= found.offered).into());
            endpoint.backlog.push(Entry {
                sequence,
                body,
                size: self.spool.bodies[body].frame_len,
                stored_at: Mark::NOTHING,
                attempts,
            });
            self.spool.bodies.hold(body, (number, sequence));
        }
        self.keep_last_value(number);
    }

    /// Makes the spool's name, a new range of ids and the configured queues last, before any client
    /// can learn of them.
    pub(crate) fn establish(&mut self, worker: &mut Worker) -> Result<(), Error> {
        self.insist(worker, |core| match core.spool.raise_ceiling_over(0) {
            Ok(()) => Ok(()),
            Err(Unwritten::Busy) => Err(Error::SpoolBusy),
            Err(Unwritten::Full) => Err(Error::DiskFull),
        })?;
        self.insist(worker, Self::create_configured_queues)?;
        self.record_offers(Space::Ordinary);
        self.insist(worker, |core| {
            core.take_turn();
            let synced = core.spool.is_synced(core.spool.end());
            synced.then_some(()).ok_or(Error::SpoolBusy)
        })
    }

    /// Repeats `attempt` for as long as the worker can help it.
    fn insist(
        &mut self,
        worker: &mut Worker,
        attempt: impl Fn(&mut Self) -> Result<(), Error>,
    ) -> Result<(), Error> {
        loop {
            match attempt(self) {
                Err(Error::SpoolBusy | Error::DiskFull) if worker.work() => {}
                outcome => return self.check_spool().and(outcome),
            }
        }
    }

    pub(crate) fn create_configured_queues(&mut self) -> Result<(), Error> {
        let queues = self.config.queues.clone();
        (queues.iter()).try_for_each(|queue| self.create_queue(queue))?;
        for queue in &queues {
            let (name, dead) = (&queue.name, &queue.dead_message_queue);
            if dead != DEFAULT_DEAD_MESSAGE_QUEUE && self.queue_status(&queue.vpn, dead).is_none() {
                warn!("the dead message queue {dead:?} of queue {name:?} does not exist");
            }
        }
        Ok(())
    }

    /// Records what each endpoint with no consumer has delivered, so that a start flags no more.
    pub(super) fn record_offers(&mut self, space: Space) {
        let offers: Vec<_> = (self.endpoints.table.iter())
            .filter(|(_, it)| it.consumers.is_empty() && it.offered != it.recorded_offer)
            .map(|(&number, it)| (number, it.offered))
            .collect();
        for (number, offered) in offers {
            self.record_offer(number, offered, space).ok();
        }
    }

    pub(super) fn reclaim_space(&mut self) {
        if self.spool.checkpoint_is_due() {
            self.draft_all_facts();
            self.spool.write_checkpoint();
        }
        self.spool.release();
        let mut budget = MOVE_BUDGET;
        while let Some(body) = self.spool.next_to_move(&mut budget) {
            for index in 0..self.spool.bodies[body].holders.len() {
                let (number, sequence) = self.spool.bodies[body].holders[index];
                let entry = self.endpoints[number].backlog.get(sequence).copied();
                let change = self.entry_change(number, &entry.expect("a holder has its entry"));
                self.spool.draft.push(&change);
            }
            if self.spool.move_body(body).is_err() {
                break;
            }
        }
    }

    fn draft_all_facts(&mut self) {
        let draft = &mut self.spool.draft;
        for (&number, endpoint) in &self.endpoints.table {
            draft.push(&Change::Offered {
                endpoint: number,
                sequence: endpoint.recorded_offer,
            });
            let definition = Cow::Borrowed(&endpoint.definition);
            draft.push(&Change::Endpoint { number, definition });
            for (filter, &author) in &endpoint.subscriptions {
                draft.push(&Change::Subscription {
                    endpoint: number,
                    filter,
                    author: Some(author),
                });
            }
        }
        for (&number, session) in &self.sessions.table {
            (session.changes(number)).for_each(|change| draft.push(&change));
        }
        for (&number, publisher) in &self.publishers.table {
            if let Some(recorded) = publisher.recorded {
                // After a restart, a commit that ends at this id is taken for a repeat.
                let last = publisher.session.map_or(publisher.last, |_| recorded);
                (publisher.changes(number, None, last)).for_each(|change| draft.push(&change));
            }
        }
    }
}
