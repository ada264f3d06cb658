//! Putting a new session together: its rings, its journal, and what the journal still holds.

use std::collections::VecDeque;
use std::sync::Arc;

use spinwire_runtime::Waker;
use spinwire_runtime::log::Storage;
use spinwire_runtime::ring::{self, SharedProducer};

use super::ReactorId;
use crate::dispatch::{DispatchQueue, Inbox};
use crate::journal::{Journal, Recovered};
use crate::outcomes::{Entry, Reporting};
use crate::protocol::Protocol;
use crate::session::largest_record;
use crate::shared::Shared;
use crate::{Config, Error};

/// The application's ends of the rings that carry its messages.
#[derive(Clone, Debug)]
pub(crate) struct SendRings {
    pub(crate) direct: SharedProducer,
    pub(crate) guaranteed: SharedProducer,
}

/// The ends of a new session's rings that belong to the application.
pub(crate) struct Ends {
    pub(crate) send_rings: SendRings,
    pub(crate) inbox: Inbox,
}

pub(crate) fn assemble(
    mut config: Config,
    journal: Option<Box<dyn Storage>>,
    (reactor, waker): (ReactorId, Waker),
    seed: u64,
) -> Result<(Protocol, Ends), Error> {
    let opened = journal.map(|storage| Journal::open(storage, &config));
    let (journal, recovered) = opened.transpose()?.unzip();
    let recovered = recovered.unwrap_or_default();
    config.max_outcomes = config.max_outcomes.max(recovered.len());
    let shared = Shared::new(config, reactor, waker, journal);
    let (direct, send_ring) = ring::many_to_one(shared.config.send_ring_size);
    let (guaranteed, kept) = restore(&recovered, &shared);
    let (queue, inbox) = DispatchQueue::new(&shared);
    let count = recovered.len() as u64;
    let protocol = Protocol::new(
        shared,
        send_ring,
        (guaranteed.clone(), kept),
        count,
        queue,
        seed,
    );
    let send_rings = SendRings { direct, guaranteed };
    Ok((protocol, Ends { send_rings, inbox }))
}

/// The guaranteed ring with the recovered messages in it, and larger than configured if they need that.
fn restore(
    recovered: &VecDeque<Recovered>,
    shared: &Arc<Shared>,
) -> (SharedProducer, ring::Consumer) {
    let mut size = match shared.config.publish_window {
        0 => ring::MIN_CAPACITY,
        _ => shared.config.guaranteed_ring_size,
    };
    let ring = loop {
        let (mut producer, consumer) = ring::many_to_one(size);
        let spills_all = size >= ring::MAX_CAPACITY;
        if recovered
            .iter()
            .all(|message| restore_one(message, spills_all, &mut producer, shared))
        {
            break (producer, consumer);
        }
        size *= 2;
    };
    for _ in recovered
        .iter()
        .filter(|it| it.entry.reporting == Reporting::Handler)
    {
        shared.outcomes.reserve();
    }
    ring
}

/// Returns whether there was room.
fn restore_one(
    message: &Recovered,
    spills: bool,
    ring: &mut SharedProducer,
    shared: &Shared,
) -> bool {
    let len = Entry::LEN + message.frame.len();
    let claim = match spills || len > largest_record(ring, shared) {
        true => ring.claim_spilled(shared.send_budget.force_spill(len)).ok(),
        false => ring.claim(len).ok(),
    };
    claim.is_some_and(|mut claim| {
        message.entry.write(&mut claim);
        claim[Entry::LEN..].copy_from_slice(&message.frame);
        claim.commit(message.sequence_number_at);
        true
    })
}
