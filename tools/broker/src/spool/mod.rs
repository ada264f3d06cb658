//! Where guaranteed messages and the facts about them are kept: in a log, or just in memory.

mod bodies;
mod reclaim;
pub(crate) mod record;
pub(crate) mod recovery;

use std::collections::VecDeque;

use spinwire_runtime::log::{AppendError, Log, LogError, Position};

use self::bodies::{Bodies, Place};
pub(crate) use self::bodies::{BodyKey, Label};
use self::reclaim::Reclaim;
use self::record::{Change, Draft};

/// How far the ceiling on ids is raised at a time. It is raised again when half of that is used,
/// which leaves hours for the sync.
const CEILING_STEP: u64 = 1 << 36;

/// Notes are cut into records of about this size.
const NOTES_PER_RECORD: usize = 16 << 10;

/// The end of what had been written at some moment.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mark(Position);

impl Mark {
    /// Synced from the start.
    pub(crate) const NOTHING: Self = Self(Position(0));
}

/// Which space a record may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Ordinary,
    /// Also most of what is kept so that consumers can drain a full disk.
    Reserve,
    /// Also the rest, without which the broker could not start nor a consumer bind. Such a record
    /// does not wait for earlier notes, so it must not depend on them.
    Vital,
}

/// Why nothing was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unwritten {
    /// The log's worker has to catch up first.
    Busy,
    Full,
}

#[derive(Debug)]
pub(crate) struct Spool {
    log: Option<Log>,
    /// How many bytes the log keeps back from ordinary records.
    reserve: u64,
    /// Applies when there is no log.
    memory_limit: u64,
    /// Random, and as lasting as the spool.
    id: u64,
    next_number: u64,
    ceiling: u64,
    /// As of the start of the turn, so that all of the turn agrees.
    synced: Position,
    sync_requested: Position,
    /// Whether the disk has been found full since a message was last stored or space was released.
    full: bool,
    /// The messages that have found no room since that was last logged.
    pub(crate) turned_away: u64,
    /// The next record, which is written whole or not at all.
    pub(crate) draft: Draft,
    /// Changes that have happened in memory, and are written before any later record.
    notes: Draft,
    /// Notes that the log could not take yet.
    overdue: VecDeque<Vec<u8>>,
    pub(crate) bodies: Bodies,
    reclaim: Reclaim,
}

impl Spool {
    pub(crate) fn in_memory(id: u64, memory_limit: usize) -> Self {
        Self {
            memory_limit: memory_limit as u64,
            ..Self::new(None, id, 1, Reclaim::default())
        }
    }

    fn new(log: Option<Log>, id: u64, ceiling: u64, reclaim: Reclaim) -> Self {
        let synced = log.as_ref().map_or(Position(0), Log::synced);
        Self {
            draft: Draft::new(log.is_some()),
            notes: Draft::new(log.is_some()),
            log,
            reserve: 0,
            memory_limit: 0,
            id,
            next_number: ceiling,
            ceiling,
            synced,
            sync_requested: synced,
            full: false,
            turned_away: 0,
            overdue: VecDeque::new(),
            bodies: Bodies::default(),
            reclaim,
        }
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn failure(&self) -> Option<&LogError> {
        self.log.as_ref()?.failure()
    }

    pub(crate) fn bytes_on_disk(&self) -> u64 {
        self.log.as_ref().map_or(0, Log::bytes_on_disk)
    }

    pub(crate) fn is_full(&self) -> bool {
        self.full
    }

    /// Whether all that was written before `mark` survives a power failure. Every acknowledgement,
    /// response and delivery waits for this and for nothing else.
    #[inline]
    pub(crate) fn is_synced(&self, mark: Mark) -> bool {
        mark.0 <= self.synced
    }

    #[inline]
    pub(crate) fn end(&self) -> Mark {
        Mark(self.log.as_ref().map_or(Position(0), Log::end))
    }

    pub(crate) fn has_unwritten_notes(&self) -> bool {
        !self.notes.is_empty() || !self.overdue.is_empty()
    }

    /// Whether a turn would find something to do, not counting what waits for the log's worker.
    #[inline]
    pub(crate) fn wants_turn(&self) -> bool {
        self.log.as_ref().is_some_and(|log| {
            log.synced() != self.synced
                || log.end() != self.sync_requested
                || !self.notes.is_empty()
                || self.reclaim.wants_turn
        })
    }

    /// Whether something is retried each turn until the log's worker has done its part.
    #[inline]
    pub(crate) fn awaits_worker(&self) -> bool {
        !self.overdue.is_empty() || self.reclaim.is_moving()
    }

    pub(crate) fn begin_turn(&mut self) {
        if let Some(log) = &self.log {
            self.synced = log.synced();
        }
    }

    /// Asks for one sync of all that the turn has written.
    pub(crate) fn end_turn(&mut self) {
        self.write_notes().ok();
        if let Some(log) = &self.log {
            log.request_sync();
            self.sync_requested = log.end();
        }
    }

    /// A number that has not been used in the life of the spool.
    pub(crate) fn take_number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number - 1
    }

    pub(crate) fn skip_numbers_below(&mut self, number: u64) {
        self.next_number = self.next_number.max(number);
    }

    /// Sees to it that ids after a restart lie well above `id` and the numbers taken so far.
    pub(crate) fn raise_ceiling_over(&mut self, id: u64) -> Result<(), Unwritten> {
        let highest = id.max(self.next_number);
        if highest + CEILING_STEP / 2 > self.ceiling {
            let (id, ceiling) = (self.id, highest + CEILING_STEP);
            self.record(&Change::Spool { id, ceiling }, Space::Vital)?;
            self.ceiling = ceiling;
        }
        Ok(())
    }

    pub(crate) fn record(&mut self, change: &Change<'_>, space: Space) -> Result<(), Unwritten> {
        self.draft.push(change);
        self.write(space)
    }

    /// Writes the draft, and starts the next whether or not that works.
    pub(crate) fn write(&mut self, space: Space) -> Result<(), Unwritten> {
        self.append_draft(&[], space).map(drop)
    }

    /// Writes the draft with a message at its end. The body is pinned.
    pub(crate) fn store(&mut self, label: Label, frame: &[u8]) -> Result<BodyKey, Unwritten> {
        let place = self.append_body(&label, frame, Space::Ordinary);
        let place = place.and_then(|place| match place {
            Some(place) => Ok(place),
            None if self.bodies.memory() + frame.len() as u64 > self.memory_limit => {
                Err(Unwritten::Full)
            }
            None => Ok(Place::Memory(self.bodies.copy(frame))),
        });
        let place =
            place.inspect_err(|&why| self.turned_away += u64::from(why == Unwritten::Full))?;
        self.full = false;
        Ok(self.bodies.insert(label, frame.len(), place))
    }

    fn append_body(
        &mut self,
        label: &Label,
        frame: &[u8],
        space: Space,
    ) -> Result<Option<Place>, Unwritten> {
        self.draft.push(&Change::Body {
            number: label.number,
            redelivered: label.redelivered,
        });
        let record_len = (self.draft.len() + frame.len()) as u32;
        let position = self.append_draft(frame, space)?;
        Ok(position.map(|position| Place::Log {
            position,
            record_len,
        }))
    }

    fn append_draft(&mut self, frame: &[u8], space: Space) -> Result<Option<Position>, Unwritten> {
        let outcome = match (self.write_notes(), &mut self.log) {
            (_, None) => Ok(None),
            (Err(unwritten), _) if space != Space::Vital => Err(unwritten),
            (_, Some(log)) => {
                append(log, &[self.draft.finish(), frame], space, self.reserve).map(Some)
            }
        };
        self.full |= outcome == Err(Unwritten::Full);
        self.draft.clear();
        outcome
    }

    /// Writes a change as soon as it can. A crash before then undoes it, which must be harmless.
    pub(crate) fn note(&mut self, change: &Change<'_>) {
        self.notes.push(change);
        self.cut_notes();
    }

    pub(crate) fn note_removal(&mut self, endpoint: u64, sequence: u64) {
        self.notes.push_removal(endpoint, sequence);
        self.cut_notes();
    }

    fn cut_notes(&mut self) {
        if self.notes.len() >= NOTES_PER_RECORD {
            self.write_notes().ok();
        }
    }

    pub(crate) fn write_notes(&mut self) -> Result<(), Unwritten> {
        let Some(log) = &mut self.log else {
            return Ok(());
        };
        let mut append =
            |notes: &[u8]| append(log, &[notes], Space::Reserve, self.reserve).map(drop);
        let mut outcome = Ok(());
        while let (Ok(()), Some(notes)) = (outcome, self.overdue.front()) {
            outcome = append(notes).inspect(|()| drop(self.overdue.pop_front()));
        }
        if !self.notes.is_empty() {
            let notes = self.notes.finish();
            outcome = outcome.and_then(|()| append(notes));
            if outcome.is_err() {
                self.overdue.push_back(notes.to_vec());
            }
            self.notes.clear();
        }
        self.full |= outcome == Err(Unwritten::Full);
        outcome
    }

    /// Whether [`frame`](Self::frame) would return at once. If not, the log's worker fetches it.
    pub(crate) fn warm_up(&self, key: BodyKey) -> bool {
        match (&self.bodies[key].place, &self.log) {
            (Place::Log { position, .. }, Some(log)) => log.warm_up(*position),
            _ => true,
        }
    }

    pub(crate) fn frame(&self, key: BodyKey) -> &[u8] {
        let body = &self.bodies[key];
        match &body.place {
            Place::Memory(frame) => frame,
            Place::Log { position, .. } => {
                let record = self.log.as_ref().expect("it is in a log").read(*position);
                &record[record.len() - body.frame_len as usize..]
            }
        }
    }
}

fn room_before_vital_space(log: &Log, reserve: u64) -> u64 {
    (log.segment_of(log.end()).end.0 - log.end().0).saturating_sub(reserve / 4)
}

fn append(
    log: &mut Log,
    parts: &[&[u8]],
    space: Space,
    reserve: u64,
) -> Result<Position, Unwritten> {
    let leaves_vital_space = |log: &Log| {
        let len: usize = parts.iter().map(|part| part.len()).sum();
        len as u64 <= room_before_vital_space(log, reserve)
    };
    let outcome = log.append(parts).or_else(|error| match space {
        Space::Vital => log.append_reserved(parts),
        Space::Reserve if leaves_vital_space(log) => log.append_reserved(parts),
        _ => Err(error),
    });
    outcome.map_err(|error| match error {
        // A log that has failed stops the broker, and until then nothing is answered.
        AppendError::NotReady | AppendError::Failed => Unwritten::Busy,
        AppendError::Full | AppendError::TooLarge => Unwritten::Full,
    })
}
