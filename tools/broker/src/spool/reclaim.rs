//! Giving the start of the log back.
//!
//! A segment can go once a checkpoint lies after it and none of its bodies is needed. When a few
//! old bodies hold up many segments, they are copied to the end.

use std::mem;

use spinwire_runtime::log::Position;

use super::record::Change;
use super::{BodyKey, Space, Spool, Unwritten};

/// Bodies are moved once the log is this many times their size. Gaps at the ends of segments can
/// double a log that holds nothing else, and moving must not go on for ever.
const MAX_GROWTH: u64 = 3;

/// At least this many times a checkpoint's size is written between two of them.
const CHECKPOINT_SPACING: u64 = 8;

#[derive(Debug, Default)]
pub(super) struct Reclaim {
    segment_size: u64,
    reserve: u64,
    /// Where the last whole checkpoint starts.
    checkpoint: Position,
    checkpoint_len: u64,
    /// The start of one that is not all in the log yet.
    unfinished: Option<Position>,
    /// The bodies before this position are being moved, into this space.
    moving: Option<(Position, Space)>,
    /// Whether moving stopped only to let other work in.
    pub(super) wants_turn: bool,
    buffer: Vec<u8>,
}

impl Reclaim {
    pub(super) fn new(segment_size: usize, reserve: usize, checkpoint: Position) -> Self {
        Self {
            segment_size: segment_size as u64,
            reserve: reserve as u64,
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
    /// Starts a checkpoint if one is due. The caller then notes every fact, and ends it.
    ///
    /// They are written ahead of need, so that a full disk can be freed without writing anything.
    pub(crate) fn begin_checkpoint(&mut self) -> bool {
        let (Some(log), reclaim) = (&self.log, &mut self.reclaim) else {
            return false;
        };
        let since = log.end().0 - reclaim.checkpoint.0;
        let due = reclaim.unfinished.is_none()
            && (self.full || since >= CHECKPOINT_SPACING * reclaim.checkpoint_len)
            && reclaim.checkpoint < log.segment_of(log.end()).start;
        if due {
            reclaim.unfinished = Some(log.end());
            let (id, ceiling) = (self.id, self.ceiling);
            self.note(&Change::Spool { id, ceiling });
        }
        due
    }

    pub(crate) fn end_checkpoint(&mut self) {
        let Position(start) = self.reclaim.unfinished.expect("one has begun");
        self.note(&Change::Checkpoint { start });
        self.write_notes().ok();
        let overdue: usize = self.overdue.iter().map(Vec::len).sum();
        self.reclaim.checkpoint_len = self.end().0.0 - start + overdue as u64;
    }

    /// Releases the segments that are not needed, and decides whether to move bodies.
    pub(crate) fn release(&mut self) {
        let written = self.write_notes().is_ok();
        let (Some(log), reclaim) = (&mut self.log, &mut self.reclaim) else {
            return;
        };
        if let Some(start) = reclaim.unfinished.take_if(|_| written) {
            reclaim.checkpoint = start;
        }
        let oldest = self.bodies.oldest().map_or(log.end(), |(oldest, _)| oldest);
        let old_start = log.start();
        log.release_before(oldest.min(reclaim.checkpoint));
        self.full &= log.start() == old_start;
        let allowed = MAX_GROWTH * self.bodies.cost() + 2 * reclaim.segment_size;
        if reclaim.moving.is_none() && reclaim.checkpoint.0.saturating_sub(oldest.0) > allowed {
            reclaim.moving = Some((log.segment_of(oldest).end, Space::Ordinary));
        }
    }

    /// On a full disk, has the oldest segment's bodies moved into the reserve, if they leave room
    /// there and the log holds enough else to be worth it. This walks the segment's bodies.
    pub(crate) fn consider_rescue(&mut self) {
        let (Some(log), reclaim, true) = (&self.log, &mut self.reclaim, self.full) else {
            return;
        };
        let limit = log.segment_of(log.start()).end;
        if limit <= reclaim.checkpoint && self.bodies.cost_before(limit) <= reclaim.reserve / 2 {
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
