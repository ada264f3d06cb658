//! The lanes that share the connection. Control frames go first, at the next frame boundary.

use std::io::IoSlice;
use std::ops::Range;

use spinwire_codec::ControlFrame;

use super::DirectLane;
use crate::counters::LiveCounters;

/// Enough for keepalives never to allocate. Restoring many subscriptions grows it for a while.
const CONTROL_CAPACITY: usize = 4096;

/// The sending side of a connection. A broken one takes nothing; the driver reports the failure.
pub(crate) trait Wire {
    /// Returns how many bytes were taken.
    fn write(&mut self, bytes: &[u8]) -> usize;

    /// As [`write`](Self::write), from several places at once.
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> usize;
}

pub(crate) struct Outbound {
    pub(crate) direct: DirectLane,
    /// Direct messages wait until the session is up.
    direct_open: bool,
    control: Vec<u8>,
    control_written: usize,
    bytes_written: u64,
}

impl Outbound {
    pub(super) fn new(direct_capacity: usize) -> Self {
        Self {
            direct: DirectLane::new(direct_capacity),
            direct_open: false,
            control: Vec::with_capacity(CONTROL_CAPACITY),
            control_written: 0,
            bytes_written: 0,
        }
    }

    pub(super) fn push_control(&mut self, frame: &impl ControlFrame) {
        let appended = frame.append_to(&mut self.control);
        appended.expect("settings and filters are checked when they are given");
    }

    #[inline]
    pub(super) fn has_control(&self) -> bool {
        !self.control.is_empty()
    }

    pub(super) fn bytes_written(&self) -> u64 {
        self.bytes_written
    }

    pub(super) fn open_direct_lane(&mut self) {
        self.direct_open = true;
    }

    /// Control frames belong to one connection. Direct messages not yet begun wait for the next.
    pub(super) fn reset_for_new_connection(&mut self, counters: &LiveCounters) {
        self.direct_open = false;
        self.clear_control();
        self.direct.abandon_partial_frame();
        counters.messages_sent.set(self.direct.sent());
    }

    fn clear_control(&mut self) {
        self.control.clear();
        self.control.shrink_to(CONTROL_CAPACITY);
        self.control_written = 0;
    }

    /// Writes what is waiting, as far as `wire` takes it. Returns the number of writes.
    #[inline]
    pub(crate) fn write(
        &mut self,
        wire: &mut (impl Wire + ?Sized),
        counters: &LiveCounters,
    ) -> usize {
        let mut writes = 0;
        if self.has_control() {
            writes = self.write_control(wire, counters);
        }
        if self.may_write_direct() && !self.direct.is_empty() {
            let len = wire.write(self.direct.unwritten());
            writes += self.note_direct_write(len, counters);
        }
        writes
    }

    #[inline]
    fn may_write_direct(&self) -> bool {
        self.direct_open && !self.has_control()
    }

    #[cold]
    fn write_control(&mut self, wire: &mut (impl Wire + ?Sized), counters: &LiveCounters) -> usize {
        let mut writes = 0;
        if let rest @ [_, ..] = self.direct.rest_of_frame() {
            let (needed, len) = (rest.len(), wire.write(rest));
            writes = self.note_direct_write(len, counters);
            if len < needed {
                return writes;
            }
        }
        let len = wire.write(&self.control[self.control_written..]);
        self.control_written += len;
        if self.control_written == self.control.len() {
            self.clear_control();
        }
        writes + self.note_write(len, counters)
    }

    /// Completes the last frame queued, whose `gap` was left for `payload`, by writing straight
    /// from the caller's memory. Only what the wire does not take at once is copied.
    pub(crate) fn write_by_reference(
        &mut self,
        frame_len: usize,
        gap: Range<usize>,
        payload: &[u8],
        wire: &mut impl Wire,
        counters: &LiveCounters,
    ) {
        let unwritten = self.direct.unwritten();
        let frame_start = unwritten.len() - frame_len;
        let (start, end) = (frame_start + gap.start, frame_start + gap.end);
        let parts = [&unwritten[..start], payload, &unwritten[end..]].map(IoSlice::new);
        let len = if self.may_write_direct() {
            wire.write_vectored(&parts)
        } else {
            0
        };
        let taken = len.clamp(start, end);
        let rest = self.direct.unwritten_mut(taken..end);
        rest.copy_from_slice(&payload[taken - start..]);
        self.note_direct_write(len, counters);
    }

    #[inline]
    fn note_direct_write(&mut self, len: usize, counters: &LiveCounters) -> usize {
        self.direct.advance(len);
        self.note_write(len, counters)
    }

    #[inline]
    fn note_write(&mut self, len: usize, counters: &LiveCounters) -> usize {
        if len == 0 {
            return 0;
        }
        self.bytes_written += len as u64;
        counters.bytes_sent.set(self.bytes_written);
        counters.messages_sent.set(self.direct.sent());
        counters.writes.add(1);
        1
    }
}
