//! Giving the start of the log back.
//!
//! A segment can go once a checkpoint lies after it and none of its bodies is needed. When a few
//! old bodies hold up many segments, they are copied to the end.

use std::mem;

use spinwire_runtime::log::Position;

use super::record::Change;
use super::{BodyKey, Space, Spool, Unwritten, room_before_vital_space};

/// Bodies are moved once the log is this many times their size. Gaps at the ends of segments can
/// double a log that holds nothing else, and moving must not go on for ever.
const MAX_GROWTH: u64 = 3;

/// At least this many times a checkpoint's size is written between two of them.
const CHECKPOINT_SPACING: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Reclaim {
    segment_size: u64,
    /// Where the last checkpoint is.
    checkpoint: Position,
    checkpoint_len: u64,
    /// Whether one has found no room within the last second.
    checkpoint_refused: bool,
    /// The bodies before this position are being moved, into this space.
    moving: Option<(Position, Space)>,
    /// Whether moving stopped only to let other work in.
    pub(super) wants_turn: bool,
    buffer: Vec<u8>,
}

impl Reclaim {
    pub(super) fn new(segment_size: usize, checkpoint: Position) -> Self {
        Self {
            segment_size: segment_size as u64,
            checkpoint,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn is_moving(&self) -> bool {
        self.moving.is_some()
    }
}

impl Spool {
    /// Checkpoints are written ahead of need, so that a full disk can be freed without a write.
    pub(crate) fn checkpoint_is_due(&self) -> bool {
        let (Some(log), reclaim) = (&self.log, &self.reclaim) else {
            return false;
        };
        let since = log.end().0 - reclaim.checkpoint.0;
        !reclaim.checkpoint_refused
            && (self.full || since >= CHECKPOINT_SPACING * reclaim.checkpoint_len)
            && reclaim.checkpoint < log.segment_of(log.end()).start
    }

    /// Writes a draft that holds every fact.
    pub(crate) fn write_checkpoint(&mut self) {
        let (id, ceiling) = (self.id, self.ceiling);
        self.draft.push(&Change::Spool { id, ceiling });
        self.draft.push(&Change::Checkpoint);
        self.reclaim.checkpoint_len = self.draft.len() as u64;
        match self.append_draft(&[], Space::Reserve) {
            Ok(position) => self.reclaim.checkpoint = position.expect("there is a log"),
            Err(unwritten) => self.reclaim.checkpoint_refused = unwritten == Unwritten::Full,
        }
    }

    /// Releases the segments that are not needed, and decides whether to move bodies.
    pub(crate) fn release(&mut self) {
        // What gave a body up is synced before the body goes, unless the disk is too full for it.
        self.write_notes().ok();
        let (Some(log), reclaim) = (&mut self.log, &mut self.reclaim) else {
            return;
        };
        let oldest = self.bodies.oldest().map_or(log.end(), |(oldest, _)| oldest);
        let old_start = log.start();
        log.release_before(oldest.min(reclaim.checkpoint));
        self.full &= log.start() == old_start;
        let allowed = MAX_GROWTH * self.bodies.cost() + 2 * reclaim.segment_size;
        if !self.full
            && reclaim.moving.is_none()
            && reclaim.checkpoint.0.saturating_sub(oldest.0) > allowed
        {
            reclaim.moving = Some((log.segment_of(oldest).end, Space::Ordinary));
        }
    }

    /// On a full disk, has the oldest segment's bodies moved into the reserve if they are few. This
    /// walks them, so it is for once a second.
    pub(crate) fn consider_rescue(&mut self) {
        self.reclaim.checkpoint_refused = false;
        let (Some(log), reclaim, true) = (&self.log, &mut self.reclaim, self.full) else {
            return;
        };
        let limit = log.segment_of(log.start()).end;
        // Moving only some would free nothing, and leave consumers no room to free the rest.
        let affordable = room_before_vital_space(log, self.reserve).min(self.reserve) * 2 / 3;
        if limit <= reclaim.checkpoint && self.bodies.cost_before(limit) <= affordable {
            reclaim.moving = Some((limit, Space::Reserve));
        }
    }

    /// The next body to move, unless `budget` bytes have been moved in this turn.
    pub(crate) fn next_to_move(&mut self, budget: &mut usize) -> Option<BodyKey> {
        self.reclaim.wants_turn = false;
        let (limit, _) = self.reclaim.moving?;
        let Some((_, key)) = self.bodies.oldest().filter(|(oldest, _)| *oldest < limit) else {
            self.reclaim.moving = None;
            self.reclaim.wants_turn = true;
            return None;
        };
        self.reclaim.wants_turn = *budget == 0;
        let may_move = *budget > 0 && self.warm_up(key);
        *budget = budget.saturating_sub(self.bodies[key].frame_len as usize);
        may_move.then_some(key)
    }

    /// Writes a body again, behind a draft that holds its entries.
    pub(crate) fn move_body(&mut self, key: BodyKey) -> Result<(), Unwritten> {
        let (_, space) = self.reclaim.moving.expect("bodies are being moved");
        let mut frame = mem::take(&mut self.reclaim.buffer);
        frame.clear();
        frame.extend_from_slice(self.frame(key));
        let label = self.bodies[key].label.clone();
        let outcome = self.append_body(&label, &frame, space);
        self.reclaim.buffer = frame;
        if matches!(outcome, Err(Unwritten::Full)) {
            self.reclaim.moving = None;
        }
        (self.bodies).relocate(key, outcome?.expect("there is a log"));
        Ok(())
    }
}
