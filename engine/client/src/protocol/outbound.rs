//! The lanes that share the connection. Control frames go first, at the next frame boundary. Of the
//! other two, one that the wire has cut short goes on until it is empty, and then yields.

use std::io::IoSlice;
use std::ops::Range;

use spinwire_codec::ControlFrame;
use spinwire_codec::assured::{AssuredCtrl, Message, Version};
use spinwire_runtime::ring::SharedProducer;

use super::Lane;
use crate::counters::LiveCounters;

/// Enough for keepalives and acks never to allocate. Restoring many subscriptions grows it for a while.
const CONTROL_CAPACITY: usize = 16 << 10;

/// More than the longest ack, and a keepalive after it.
const ACK_ROOM: usize = 2 << 10;

/// The sending side of a connection. A broken one takes nothing; the driver reports the failure.
pub(crate) trait Wire {
    /// Returns how many bytes were taken.
    fn write(&mut self, bytes: &[u8]) -> usize;

    /// As [`write`](Self::write), from several places at once.
    fn write_vectored(&mut self, parts: &[IoSlice<'_>]) -> usize;
}

pub(crate) struct Outbound {
    pub(crate) direct: Lane,
    /// Direct messages wait until the session is up.
    direct_open: bool,
    /// Guaranteed messages as framed for this connection, and the commits that follow them.
    pub(super) guaranteed: Lane,
    /// Where the reactor's own thread puts guaranteed messages.
    pub(crate) guaranteed_ring: SharedProducer,
    pub(super) version: Version,
    control: Vec<u8>,
    control_written: usize,
    bytes_written: u64,
}

impl Outbound {
    pub(super) fn new(lane_capacity: usize, guaranteed_ring: SharedProducer) -> Self {
        Self {
            direct: Lane::new(lane_capacity),
            guaranteed: Lane::new(lane_capacity),
            guaranteed_ring,
            version: Version::V4,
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

    pub(super) fn push_assured(&mut self, tag: Option<u32>, message: Message<'_>) {
        let version = self.version;
        self.push_control(&AssuredCtrl {
            version,
            tag,
            message,
        });
    }

    /// Acks wait where they can still be merged, instead of piling up behind a full socket.
    #[inline]
    pub(super) fn has_room_for_ack(&self) -> bool {
        self.control.len() + ACK_ROOM <= CONTROL_CAPACITY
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

    /// Control and guaranteed frames belong to one connection. Direct messages not yet begun wait for the next.
    pub(super) fn reset_for_new_connection(&mut self, counters: &LiveCounters) {
        self.direct_open = false;
        self.clear_control();
        self.guaranteed.discard();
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
        if self.has_control() || !self.guaranteed.is_empty() {
            writes = self.write_ahead_of_direct(wire, counters);
        }
        if self.may_write_direct() && !self.direct.is_empty() {
            let len = wire.write(self.direct.unwritten());
            writes += self.note_direct_write(len, counters);
        }
        writes
    }

    #[inline(never)]
    fn write_ahead_of_direct(
        &mut self,
        wire: &mut (impl Wire + ?Sized),
        counters: &LiveCounters,
    ) -> usize {
        let mut writes = 0;
        if self.has_control() {
            writes = self.write_control(wire, counters);
        }
        if self.has_control() || self.guaranteed.is_empty() {
            return writes;
        }
        if self.direct_open && self.direct.is_begun() && !self.guaranteed.is_begun() {
            let len = wire.write(self.direct.unwritten());
            writes += self.note_direct_write(len, counters);
            if !self.direct.is_empty() {
                return writes;
            }
        }
        let len = wire.write(self.guaranteed.unwritten());
        self.guaranteed.advance(len);
        writes + self.note_write(len, counters)
    }

    #[inline]
    fn may_write_direct(&self) -> bool {
        self.direct_open && !self.has_control() && self.guaranteed.is_empty()
    }

    fn write_control(&mut self, wire: &mut (impl Wire + ?Sized), counters: &LiveCounters) -> usize {
        let mut writes = 0;
        let lane = match self.guaranteed.is_begun() {
            true => &mut self.guaranteed,
            false => &mut self.direct,
        };
        if let rest @ [_, ..] = lane.rest_of_frame() {
            let (needed, len) = (rest.len(), wire.write(rest));
            lane.advance(len);
            writes = self.note_write(len, counters);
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
