//! Which outcomes each publisher is owed, in this life of its process or, by its journal, the next.

use std::collections::VecDeque;

use spinwire::{JournalSync, PublishError};

use super::{Model, Serial, broken, check};
use crate::machine::Crash;
use crate::tally::Happening;

/// A background journal promises all but the last two syncs, and a step makes at most one.
const STEPS_TO_SYNC: u8 = 2;
/// The outcomes that the smallest journal's reserve holds while the next segment is being made.
const RESERVED_RECORDS: usize = 7;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    /// Its outcome must come, unless the power fails first. Counts the journal's steps since.
    Unsynced(u8),
    Synced,
    /// The journal may have lost it, or may have lost the record of its outcome.
    MaybeLost,
    MaybeRepeated,
}

impl Standing {
    fn is_certain(self) -> bool {
        matches!(self, Self::Unsynced(_) | Self::Synced)
    }
}

pub(super) struct Publisher {
    journal: Option<JournalSync>,
    awaited: VecDeque<(Serial, Standing)>,
    /// Those whose outcome was `Unconfirmed`, which the journal keeps.
    unconfirmed: Vec<Serial>,
    /// Those whose other outcome has been seen since the journal was opened.
    answered: Vec<Serial>,
    answers_since_idle: usize,
    has_been_full: bool,
    /// Whether the journal may have had no room to record an outcome.
    may_lack_records: bool,
}

impl Publisher {
    pub(super) fn new(journal: Option<JournalSync>) -> Self {
        Self {
            journal,
            awaited: VecDeque::new(),
            unconfirmed: Vec::new(),
            answered: Vec::new(),
            answers_since_idle: 0,
            has_been_full: false,
            may_lack_records: false,
        }
    }

    pub(super) fn await_outcome(&mut self, serial: Serial) {
        let standing = match self.journal {
            Some(JournalSync::Always) => Standing::Synced,
            _ => Standing::Unsynced(0),
        };
        self.awaited.push_back((serial, standing));
    }

    fn put_back(&mut self, serials: Vec<Serial>, standing: Standing) {
        for serial in serials.into_iter().rev() {
            self.awaited.push_front((serial, standing));
        }
    }

    fn doubt_answers(&mut self) {
        let answered = std::mem::take(&mut self.answered);
        self.put_back(answered, Standing::MaybeRepeated);
    }
}

impl Model {
    pub(crate) fn awaited_outcome(&self, client: usize) -> Option<Serial> {
        let mut awaited = self.publishers[client].awaited.iter();
        awaited.find_map(|&(serial, standing)| standing.is_certain().then_some(serial))
    }

    pub(crate) fn is_acknowledged(&self, serial: Serial) -> bool {
        self.messages[serial].is_acknowledged
    }

    pub(crate) fn note_outcome(
        &mut self,
        client: usize,
        serial: Serial,
        outcome: Result<(), &PublishError>,
    ) {
        trace!("has the outcome of m{serial}: {outcome:?}");
        self.tick();
        let publisher = &mut self.publishers[client];
        loop {
            match publisher.awaited.pop_front() {
                Some((next, _)) if next == serial => break,
                Some((_, Standing::MaybeRepeated)) => {}
                Some((_, Standing::MaybeLost)) => Happening::JournalLostTail.count(),
                Some((next, _)) => broken!(OneOutcomeInOrder, "m{serial}'s came before m{next}'s"),
                None => broken!(OneOutcomeInOrder, "m{serial} had one too many"),
            }
        }
        let message = &mut self.messages[serial];
        match outcome {
            Ok(()) => {
                Happening::Acknowledged.count();
                message.is_acknowledged = true;
            }
            Err(PublishError::Rejected(why)) => {
                check!(self.may_reject, Progress, "m{serial} was rejected: {why}");
                message.is_rejected = true;
            }
            Err(_) => {
                Happening::Unconfirmed.count();
                return publisher.unconfirmed.push(serial);
            }
        }
        publisher.answered.push(serial);
        publisher.answers_since_idle += 1;
        publisher.may_lack_records |=
            publisher.has_been_full || publisher.answers_since_idle > RESERVED_RECORDS;
        self.check_rejection(serial);
    }

    /// The journal's worker has taken a step, or has found none to take.
    pub(crate) fn note_journal_step(&mut self, client: usize, is_idle: bool) {
        let publisher = &mut self.publishers[client];
        if is_idle {
            publisher.answers_since_idle = 0;
        }
        if publisher.journal == Some(JournalSync::Background) {
            for (_, standing) in &mut publisher.awaited {
                *standing = match *standing {
                    Standing::Unsynced(steps) if steps + 1 == STEPS_TO_SYNC => Standing::Synced,
                    Standing::Unsynced(steps) => Standing::Unsynced(steps + 1),
                    other => other,
                };
            }
        }
    }

    pub(crate) fn note_journal_full(&mut self, client: usize) {
        self.publishers[client].has_been_full = true;
    }

    pub(crate) fn note_close(&mut self, client: usize) {
        if let Some(serial) = self.awaited_outcome(client) {
            broken!(OneOutcomeInOrder, "m{serial} had none by the close");
        }
        let publisher = &mut self.publishers[client];
        publisher.awaited.clear();
        let unconfirmed = std::mem::take(&mut publisher.unconfirmed);
        publisher.put_back(unconfirmed, Standing::Synced);
        if !publisher.may_lack_records {
            publisher.answered.clear();
        }
    }

    pub(crate) fn note_crash(&mut self, client: usize, crash: Crash) {
        let publisher = &mut self.publishers[client];
        if crash == Crash::PowerLoss {
            publisher.doubt_answers();
            for (_, standing) in &mut publisher.awaited {
                if let Standing::Unsynced(_) = standing {
                    *standing = Standing::MaybeLost;
                }
            }
        }
    }

    /// A new session has started, whose messages join `stream`. Opening a journal syncs it.
    pub(crate) fn note_start(&mut self, client: usize, stream: usize) {
        let publisher = &mut self.publishers[client];
        if std::mem::take(&mut publisher.may_lack_records) {
            publisher.doubt_answers();
        }
        publisher.answered.clear();
        if publisher.journal.is_none() {
            publisher.awaited.clear();
        }
        for (serial, standing) in &mut publisher.awaited {
            let message = &mut self.messages[*serial];
            message.resends += 1;
            if standing.is_certain() {
                Happening::JournalResent.count();
                (*standing, message.stream) = (Standing::Synced, stream);
            }
        }
    }
}
