//! The small world that a seed draws. Each setting is mostly either absent or extreme, since a mix
//! of everything in moderation reaches fewer corners.

use std::time::Duration;

use fastrand::Rng;
use spinwire::{AckMode, Config, JournalSync, Retries};

use crate::faults::Fault;

const CLIENT_NAMES: [&str; 4] = ["ann", "bob", "cat", "dan"];

pub(crate) fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub(crate) fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

fn millis(rng: &mut Rng, choices: &[u64]) -> Duration {
    Duration::from_millis(one_of(rng, choices))
}

#[derive(Debug)]
pub(crate) struct Scenario {
    /// How long the faults go on, and how many there are on average.
    pub(crate) steps: u32,
    pub(crate) fault_count: u32,
    pub(crate) faults: Vec<Fault>,
    /// The applications act once in so many steps, even while the product has work.
    pub(crate) interleaving: u32,
    pub(crate) messages: usize,
    pub(crate) largest_payload: usize,
    pub(crate) network: NetworkPlan,
    pub(crate) segment_size: usize,
    /// Whether a disk that has filled up gets no more room until the queues have drained.
    pub(crate) spool_stays_full: bool,
    pub(crate) queues: Vec<QueuePlan>,
    pub(crate) clients: Vec<ClientPlan>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct NetworkPlan {
    pub(crate) buffer_size: usize,
    split_per_cent: u8,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct QueuePlan {
    pub(crate) is_exclusive: bool,
    pub(crate) quota: Option<u64>,
    pub(crate) max_unacknowledged: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct ClientPlan {
    pub(crate) name: &'static str,
    /// Whether it logs in under the same name after a restart, which displaces its old connection.
    pub(crate) keeps_name: bool,
    pub(crate) is_inline: bool,
    pub(crate) close_timeout: Duration,
    pub(crate) journal: Option<JournalSync>,
    pub(crate) publishes: bool,
    pub(crate) sends_direct: bool,
    pub(crate) subscribes: bool,
    pub(crate) flows: Vec<FlowPlan>,
    /// The flows of its transacted session, if it has one.
    pub(crate) transacted_flows: Option<Vec<FlowPlan>>,
    settings_seed: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct FlowPlan {
    /// `None` for a temporary queue, which takes every topic.
    pub(crate) queue: Option<usize>,
    pub(crate) ack_mode: AckMode,
    pub(crate) window: u8,
    pub(crate) max_unsettled: u32,
    pub(crate) ack_threshold: u8,
    pub(crate) ack_timer: Duration,
    pub(crate) active_indication: bool,
    /// Whether the application fails and rejects messages, and whether it stops and unbinds.
    pub(crate) refuses: bool,
    pub(crate) is_restless: bool,
    /// Whether it keeps its oldest receipt, which holds up the spool's oldest segment.
    pub(crate) hoards: bool,
}

impl Scenario {
    pub(crate) fn draw(rng: &mut Rng) -> Self {
        let is_large = one_in(rng, 50);
        let queues: Vec<_> = (0..rng.usize(1..=3))
            .map(|_| QueuePlan::draw(rng))
            .collect();
        let mut clients: Vec<_> = CLIENT_NAMES[..rng.usize(1..=4)]
            .iter()
            .map(|name| ClientPlan::draw(name, queues.len(), rng))
            .collect();
        clients[0].publishes = true;
        for queue in 0..queues.len() {
            if !clients.iter().any(|client| client.consumes_from(queue)) {
                let client = rng.usize(..clients.len());
                clients[client].flows.push(FlowPlan::draw(Some(queue), rng));
            }
        }
        let segment_size = one_of(rng, &[2 << 10, 4 << 10, 16 << 10]);
        // Commits need room on the disk, and the reserve for them is finite.
        let commits_to_consume = clients
            .iter()
            .any(|it| it.transacted_flows.iter().flatten().next().is_some());
        let rarity = rng.u32(1..=5);
        let faults = Fault::ALL.into_iter().filter(|_| one_in(rng, rarity));
        Self {
            faults: faults.collect(),
            steps: if is_large { 6000 } else { rng.u32(300..4000) },
            fault_count: one_of(rng, &[2, 5, 10, 25]),
            interleaving: one_of(rng, &[3, 8, 30]),
            messages: if is_large { 700 } else { rng.usize(10..200) },
            largest_payload: one_of(rng, &[8, 100, 100, 600, 3000]),
            network: NetworkPlan {
                buffer_size: one_of(rng, &[150, 1000, 1 << 16, 1 << 16]),
                split_per_cent: one_of(rng, &[0, 5, 40]),
            },
            segment_size,
            spool_stays_full: segment_size > 4 << 10 && !commits_to_consume,
            queues,
            clients,
        }
    }

    pub(crate) fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    /// Whether the broker can have cause to reject a message.
    pub(crate) fn may_reject(&self) -> bool {
        let has_quota = self.queues.iter().any(|queue| queue.quota.is_some());
        has_quota || self.has(Fault::FullSpool) || self.has(Fault::DisabledQueue)
    }
}

impl NetworkPlan {
    /// How many of `len` bytes one read or write moves.
    pub(crate) fn piece_of(self, len: usize, rng: &mut Rng) -> usize {
        match len > 1 && rng.u8(..100) < self.split_per_cent {
            true => rng.usize(1..len),
            false => len,
        }
    }
}

impl QueuePlan {
    fn draw(rng: &mut Rng) -> Self {
        Self {
            is_exclusive: !one_in(rng, 3),
            quota: one_in(rng, 4).then(|| rng.u64(300..3000)),
            max_unacknowledged: one_of(rng, &[1, 5, 10_000, 10_000, 10_000]),
        }
    }
}

impl ClientPlan {
    fn draw(name: &'static str, queues: usize, rng: &mut Rng) -> Self {
        use JournalSync::{Always, Background, Never};
        let durable_flows = |most, rng: &mut Rng| -> Vec<_> {
            (0..rng.usize(0..=most))
                .map(|_| FlowPlan::draw(Some(rng.usize(..queues)), rng))
                .collect()
        };
        let mut flows = durable_flows(2, rng);
        flows.extend(one_in(rng, 8).then(|| FlowPlan::draw(None, rng)));
        Self {
            name,
            keeps_name: rng.bool(),
            is_inline: rng.bool(),
            close_timeout: millis(rng, &[20, 2000]),
            journal: rng
                .bool()
                .then(|| one_of(rng, &[Never, Background, Always])),
            publishes: rng.bool(),
            sends_direct: one_in(rng, 4),
            subscribes: one_in(rng, 6),
            flows,
            transacted_flows: one_in(rng, 3).then(|| durable_flows(2, rng)),
            settings_seed: rng.u64(..),
        }
    }

    fn consumes_from(&self, queue: usize) -> bool {
        let mut flows = (self.flows.iter()).chain(self.transacted_flows.iter().flatten());
        flows.any(|flow| flow.queue == Some(queue))
    }

    /// The session's settings in one life of its process.
    pub(crate) fn config(&self, life: u32) -> Config {
        let rng = &mut Rng::with_seed(self.settings_seed);
        let size = |rng: &mut Rng| one_of(rng, &[1 << 10, 1 << 10, 4 << 10, 32 << 10]);
        let any_window = rng.u32(1..=255);
        let life = if self.keeps_name { 0 } else { life };
        Config::default()
            .client_name(&format!("{}-{life}", self.name))
            .connect_retry_count(Retries::Forever)
            .connect_timeout(millis(rng, &[500, 3000]))
            .read_timeout(millis(rng, &[1500, 5000]))
            .close_timeout(self.close_timeout)
            // The broker never gives up on a client whose interval is under a second.
            .keepalive_interval(millis(rng, &[1000, 2000]))
            .keepalive_limit(rng.u32(1..=3))
            .reconnect_delay(millis(rng, &[1, 50]))
            .reconnect_max_delay(millis(rng, &[500, 2000]))
            .publish_window(one_of(rng, &[1, 2, 3, 8, any_window, 255]))
            .publish_ack_timeout(millis(rng, &[100, 2000]))
            .journal_sync(self.journal.unwrap_or(JournalSync::Never))
            .journal_segment_size(one_of(rng, &[1 << 10, 4 << 10]))
            .send_ring_size(size(rng))
            .guaranteed_ring_size(size(rng))
            .dispatch_ring_size(size(rng))
            .transmit_buffer_size(size(rng))
            .receive_buffer_size(size(rng))
            .overflow_budget(one_of(rng, &[1, 8 << 10, 1 << 20]))
            .max_requests(1)
            .max_outcomes(one_of(rng, &[2, 16, 400, 400]))
    }
}

impl FlowPlan {
    fn draw(queue: Option<usize>, rng: &mut Rng) -> Self {
        use AckMode::{AfterHandler, Lazy, Manual, OnReceipt};
        Self {
            queue,
            ack_mode: one_of(rng, &[AfterHandler, Lazy, OnReceipt, Manual, Manual]),
            window: one_of(rng, &[1, 2, 5, 20, 255]),
            max_unsettled: one_of(rng, &[1, 3, 10, 300]),
            ack_threshold: one_of(rng, &[1, 60, 75]),
            ack_timer: millis(rng, &[20, 1000]),
            active_indication: rng.bool(),
            refuses: one_in(rng, 3),
            is_restless: one_in(rng, 3),
            hoards: one_in(rng, 3),
        }
    }
}
