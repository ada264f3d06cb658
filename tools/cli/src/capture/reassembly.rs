//! One direction of a TCP connection, put back in order.

use std::collections::BTreeMap;

/// What holding a segment costs besides its bytes.
const SEGMENT_OVERHEAD: usize = 96;

/// The next stretch of a stream.
pub(super) enum Piece {
    Bytes(Vec<u8>),
    /// This many bytes are not in the capture.
    Gap(u64),
}

/// Positions count bytes from the stream's start, so unlike sequence numbers they do not wrap.
pub(super) struct Reassembly {
    first_sequence: u32,
    /// The position of the next piece.
    delivered: u64,
    /// Up to here, what is missing will not be sent again.
    settled: u64,
    /// The end of the furthest segment, even an empty one.
    sent: u64,
    waiting: BTreeMap<u64, Vec<u8>>,
    held: usize,
}

impl Reassembly {
    pub(super) fn starting_at(first_sequence: u32) -> Self {
        Self {
            first_sequence,
            delivered: 0,
            settled: 0,
            sent: 0,
            waiting: BTreeMap::new(),
            held: 0,
        }
    }

    pub(super) fn first_sequence(&self) -> u32 {
        self.first_sequence
    }

    /// The memory taken by segments that wait for an earlier one.
    pub(super) fn held(&self) -> usize {
        self.held
    }

    /// Takes a segment. Of bytes that come twice, the first copy counts.
    pub(super) fn insert(&mut self, sequence: u32, payload: &[u8]) {
        let ahead = self.distance_to(sequence);
        let Some(fresh) = payload.get(ahead.min(0).unsigned_abs() as usize..) else {
            return;
        };
        let position = self.delivered + ahead.max(0) as u64;
        self.sent = self.sent.max(position + fresh.len() as u64);
        if fresh.is_empty() {
            return;
        }
        let bytes = self.waiting.entry(position).or_insert_with(|| {
            self.held += SEGMENT_OVERHEAD;
            Vec::new()
        });
        let more = fresh.get(bytes.len()..).unwrap_or_default();
        bytes.extend_from_slice(more);
        self.held += more.len();
    }

    /// Notes that the peer has everything before `sequence`.
    pub(super) fn acknowledge(&mut self, sequence: u32) {
        let ahead = self.distance_to(sequence).max(0) as u64;
        self.settled = self.settled.max(self.delivered + ahead);
    }

    /// Stops waiting for what is missing so far, and returns how many bytes are known to have
    /// been sent after the last piece.
    pub(super) fn give_up(&mut self) -> u64 {
        let ends = self
            .waiting
            .iter()
            .map(|(at, bytes)| at + bytes.len() as u64);
        let end = ends.max().unwrap_or(0).max(self.delivered);
        self.settled = self.settled.max(self.sent);
        // A FIN takes up a sequence number too.
        (self.settled - end).saturating_sub(1)
    }

    pub(super) fn next(&mut self) -> Option<Piece> {
        let first = self.waiting.first_entry()?;
        let position = *first.key();
        if position > self.delivered {
            let missing = position - self.delivered;
            return (position <= self.settled).then(|| {
                self.delivered = position;
                Piece::Gap(missing)
            });
        }
        let mut bytes = first.remove();
        self.held -= SEGMENT_OVERHEAD + bytes.len();
        bytes.drain(..bytes.len().min((self.delivered - position) as usize));
        self.delivered += bytes.len() as u64;
        Some(Piece::Bytes(bytes))
    }

    fn distance_to(&self, sequence: u32) -> i32 {
        let next = self.first_sequence.wrapping_add(self.delivered as u32);
        sequence.wrapping_sub(next).cast_signed()
    }
}
