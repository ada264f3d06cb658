//! Reading a log back into the facts that it holds.

use std::collections::BTreeMap;

use spinwire_runtime::log::{Log, LogError, Options, Position, Storage, Worker};

use super::bodies::Place;
use super::reclaim::Reclaim;
use super::record::{self, Account, Attempts, Author, Change, Definition, Reason};
use super::{BodyKey, Label, Spool};

/// The facts, by number. A fact may turn up before the checkpoint that defines its subject, and
/// counts only if one does.
#[derive(Debug, Default)]
pub(crate) struct Facts {
    pub(crate) endpoints: BTreeMap<u64, EndpointFacts>,
    pub(crate) publishers: BTreeMap<u64, PublisherFacts>,
    pub(crate) sessions: BTreeMap<u64, SessionFacts>,
    /// Each is pinned.
    pub(crate) bodies: BTreeMap<u64, BodyKey>,
}

#[derive(Debug, Default)]
pub(crate) struct EndpointFacts {
    pub(crate) definition: Option<Definition>,
    pub(crate) subscriptions: BTreeMap<String, Author>,
    pub(crate) offered: u64,
    /// The number of each one's body, by sequence.
    pub(crate) entries: BTreeMap<u64, (u64, Attempts)>,
}

#[derive(Debug, Default)]
pub(crate) struct PublisherFacts {
    pub(crate) account: Option<Account>,
    pub(crate) session: Option<u64>,
    pub(crate) last: u64,
    pub(crate) rejections: BTreeMap<u64, Reason>,
}

#[derive(Debug, Default)]
pub(crate) struct SessionFacts {
    pub(crate) account: Option<Account>,
    pub(crate) committed_tag: Option<u32>,
}

#[derive(Debug)]
struct FoundBody {
    position: Position,
    record_len: u32,
    frame_len: u32,
    redelivered: bool,
}

#[derive(Debug)]
struct Replay {
    id: u64,
    ceiling: u64,
    checkpoint: Position,
    bodies: BTreeMap<u64, FoundBody>,
    facts: Facts,
}

impl Spool {
    /// Opens the spool in `storage`, or makes one with this id.
    pub(crate) fn open(
        storage: Box<dyn Storage>,
        segment_size: usize,
        new_id: u64,
    ) -> Result<(Self, Facts, Worker), LogError> {
        let reserve = segment_size / 4;
        let options = Options {
            kind: record::KIND,
            version: record::VERSION,
            segment_size,
            reserve,
        };
        let mut replay = Replay {
            id: new_id,
            ceiling: 1,
            checkpoint: Position(0),
            bodies: BTreeMap::new(),
            facts: Facts::default(),
        };
        let (log, worker) = Log::open(storage, options, |position, bytes| {
            let apply = |change, rest| replay.apply(change, position, bytes.len(), rest);
            record::read(bytes, apply).map_err(|error| format!("a record is malformed: {error}"))
        })?;
        let reclaim = Reclaim::new(segment_size, replay.checkpoint);
        let mut spool = Self::new(Some(log), replay.id, replay.ceiling, reclaim);
        spool.reserve = reserve as u64;
        let mut found: Vec<_> = replay.bodies.into_iter().collect();
        found.sort_unstable_by_key(|(_, body)| body.position);
        for (number, body) in found {
            let label = Label {
                number,
                redelivered: body.redelivered,
                origin: None,
            };
            let place = Place::Log {
                position: body.position,
                record_len: body.record_len,
            };
            let key = spool.bodies.insert(label, body.frame_len as usize, place);
            replay.facts.bodies.insert(number, key);
        }
        Ok((spool, replay.facts, worker))
    }
}

impl Replay {
    fn apply(&mut self, change: Change<'_>, position: Position, record_len: usize, rest: usize) {
        let Facts {
            endpoints,
            publishers,
            sessions,
            ..
        } = &mut self.facts;
        match change {
            Change::Spool { id, ceiling } => (self.id, self.ceiling) = (id, ceiling),
            Change::Checkpoint => self.checkpoint = position,
            Change::Endpoint { number, definition } => {
                endpoints.entry(number).or_default().definition = Some(definition.into_owned());
            }
            Change::Subscription {
                endpoint,
                filter,
                author,
            } => {
                let subscriptions = &mut endpoints.entry(endpoint).or_default().subscriptions;
                match author {
                    Some(author) => subscriptions.insert(filter.into(), author),
                    None => subscriptions.remove(filter),
                };
            }
            Change::Offered { endpoint, sequence } => {
                endpoints.entry(endpoint).or_default().offered = sequence;
            }
            Change::Body {
                number,
                redelivered,
            } => {
                let body = FoundBody {
                    position,
                    record_len: record_len as u32,
                    frame_len: rest as u32,
                    redelivered,
                };
                self.bodies.insert(number, body);
            }
            Change::Entry {
                endpoint,
                sequence,
                body,
                attempts,
            } => {
                let entries = &mut endpoints.entry(endpoint).or_default().entries;
                entries.insert(sequence, (body, attempts));
            }
            Change::Removed {
                endpoint,
                first,
                last,
            } => {
                let entries = &mut endpoints.entry(endpoint).or_default().entries;
                entries.extract_if(first..=last, |_, _| true).for_each(drop);
            }
            Change::Publisher {
                number,
                account,
                session,
            } => {
                let publisher = publishers.entry(number).or_default();
                (publisher.account, publisher.session) = (Some(account.into_owned()), session);
            }
            Change::Published { publisher, last } => {
                publishers.entry(publisher).or_default().last = last;
            }
            Change::Rejected {
                publisher,
                first,
                last,
                reason,
            } => {
                let rejections = &mut publishers.entry(publisher).or_default().rejections;
                rejections.extend((first..=last).map(|id| (id, reason)));
            }
            Change::Session { number, account } => {
                sessions.entry(number).or_default().account = Some(account.into_owned());
            }
            Change::Committed { session, tag } => {
                sessions.entry(session).or_default().committed_tag = Some(tag);
            }
            Change::Forgotten { number } => {
                endpoints.remove(&number);
                publishers.remove(&number);
                sessions.remove(&number);
            }
        }
    }
}
