//! Space for one frame, in the send ring or in the transmit buffer.

use std::fmt;
use std::ops::Range;

use spinwire_codec::Layout;
use spinwire_runtime::ring::{self, NoRoom, SharedProducer};
use spinwire_runtime::{Spill, Waker};

use crate::SendError;
use crate::protocol::{Lane, Outbound, Wire};
use crate::shared::Shared;

/// A message whose payload is being written in place. Dropping it sends nothing.
///
/// In a detached session, other threads' later messages wait behind an open claim, so keep it short.
#[must_use = "a claim sends nothing until it is committed"]
pub struct Claim<'a> {
    pub(super) slot: Slot<'a>,
    pub(super) layout: Layout,
}

impl Claim<'_> {
    /// The payload. It starts out with bytes of this session's earlier messages, so write all of it.
    #[inline]
    pub fn payload_mut(&mut self) -> &mut [u8] {
        let Range { start, end } = self.layout.attachment;
        &mut self.slot.bytes()[start..end]
    }

    /// Sends the message.
    #[inline]
    pub fn commit(self) {
        self.slot.commit(&self.layout);
    }
}

impl fmt::Debug for Claim<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Claim({} bytes)", self.layout.attachment.len())
    }
}

pub(crate) enum Slot<'a> {
    Lane(&'a mut Lane, usize),
    Ring(ring::Claim<'a>, WakeAfter<'a>),
}

/// Wakes the reactor once a claim is over. Even an aborted one may have held others' messages up.
pub(crate) struct WakeAfter<'a>(&'a Waker);

impl Drop for WakeAfter<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.wake();
    }
}

impl<'a> Slot<'a> {
    /// A slot in the transmit buffer, which has room for `len` bytes.
    #[inline(always)]
    pub(super) fn in_lane(outbound: &'a mut Outbound, len: usize) -> Self {
        Self::Lane(&mut outbound.direct, len)
    }

    #[inline(always)]
    pub(super) fn in_ring(
        ring: &'a mut SharedProducer,
        shared: &'a Shared,
        len: usize,
    ) -> Result<Self, SendError> {
        // The reactor copies a record into the transmit buffer, so it must fit there too.
        let limit = ring.max_len().min(shared.config.transmit_buffer_size);
        let claim = if len <= limit {
            ring.claim(len).map_err(refusal)?
        } else {
            claim_spilled(ring, shared, len, limit)?
        };
        Ok(Self::Ring(claim, WakeAfter(&shared.waker)))
    }

    #[inline(always)]
    pub(super) fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Lane(lane, len) => lane.slot(*len),
            Self::Ring(claim, _) => claim,
        }
    }

    #[inline(always)]
    pub(super) fn commit(self, layout: &Layout) {
        // No frame has a sequence number at offset 0, and every offset fits in a ring's tag.
        let sequence_number_at = layout.sequence_number.unwrap_or(0) as u32;
        match self {
            Self::Lane(lane, len) => lane.commit(len, sequence_number_at),
            Self::Ring(claim, _wake) => claim.commit(sequence_number_at),
        }
    }
}

#[inline(always)]
pub(super) fn lane_has_room(outbound: &Outbound, len: usize) -> bool {
    outbound.direct.has_room(len) && outbound.direct.is_accepting()
}

/// Writes out the transmit buffer so that `len` bytes fit, or says why they cannot.
#[cold]
pub(super) fn make_room_in_lane(
    outbound: &mut Outbound,
    wire: &mut (impl Wire + ?Sized),
    shared: &Shared,
    len: usize,
) -> Result<(), SendError> {
    if !outbound.direct.is_accepting() {
        return Err(SendError::NotConnected);
    }
    outbound.write(wire, &shared.counters);
    let lane = &mut outbound.direct;
    if !lane.is_empty() {
        return Err(SendError::BackPressured);
    }
    // An aborted claim may have left a spill behind, which must not count against this one.
    lane.use_spill(None);
    if len > lane.capacity() {
        lane.use_spill(Some(spill(shared, len, lane.capacity())?));
        shared.counters.overflows.add_shared(1);
    }
    Ok(())
}

#[cold]
pub(super) fn claim_spilled<'a>(
    ring: &'a mut SharedProducer,
    shared: &Shared,
    len: usize,
    limit: usize,
) -> Result<ring::Claim<'a>, SendError> {
    let claim = ring.claim_spilled(spill(shared, len, limit)?);
    let claim = claim.map_err(|(no_room, _)| refusal(no_room))?;
    shared.counters.overflows.add_shared(1);
    Ok(claim)
}

fn spill(shared: &Shared, len: usize, limit: usize) -> Result<Spill, SendError> {
    shared
        .send_budget
        .try_spill(len)
        .ok_or_else(|| match shared.state() {
            _ if shared.send_budget.is_zero() => SendError::TooLarge { len, limit },
            crate::State::Down | crate::State::Closed => SendError::NotConnected,
            _ => SendError::BackPressured,
        })
}

#[inline]
pub(super) fn refusal(no_room: NoRoom) -> SendError {
    match no_room {
        NoRoom::Closed => SendError::NotConnected,
        NoRoom::Full | NoRoom::TooLarge => SendError::BackPressured,
    }
}
