//! Accepting a guaranteed message: into a ring where it is kept until its outcome, and the journal.

use std::sync::MutexGuard;

use spinwire_codec::{
    CheckedDestination, EncodeError, Encoder, Layout, MAX_FRAME_LEN, Outgoing, Stamps,
};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::{self, SharedProducer};

use super::Outlet;
use super::claim::{claim_spilled, refusal};
use super::publish::{Patience, await_room};
use crate::SendError;
use crate::journal::{Journal, Writer};
use crate::outcomes::{Entry, MAX_ADDED_HEADER_LEN, Outcomes, Reporting};
use crate::shared::Shared;

/// How a guaranteed message is to be accepted.
pub(super) struct Keeping<'a> {
    /// A transaction's ring, in place of the session's ring and journal.
    pub(super) transaction: Option<&'a mut SharedProducer>,
    pub(super) token: u64,
    pub(super) reporting: Reporting,
    pub(super) patience: Patience,
}

impl Keeping<'_> {
    #[inline(always)]
    pub(super) fn new(token: u64, reporting: Reporting, patience: Patience) -> Self {
        Self {
            transaction: None,
            token,
            reporting,
            patience,
        }
    }
}

/// As with a direct message, nothing here may take the address of `message` out of line.
#[inline(always)]
pub(super) fn keep<'a>(
    mode: &mut impl Outlet,
    shared: &Shared,
    to: CheckedDestination<'_>,
    message: &Outgoing<'a>,
    stamps: &Stamps<'a>,
    mut keeping: Keeping<'_>,
    before_commit: impl FnOnce(),
) -> Result<(), SendError> {
    let encoder = Encoder::new(to, message, stamps)?;
    let entry = Entry {
        token: keeping.token,
        journal_position: 0,
        reporting: keeping.reporting,
        mode: message.delivery_mode(),
    };
    let journal = shared
        .journal
        .as_ref()
        .filter(|_| keeping.transaction.is_none());
    let mut waiting = None;
    let position = loop {
        if keeping.transaction.is_none() && !shared.publishes_guaranteed() {
            return Err(SendError::NoGuaranteedMessaging);
        }
        let ring = keeping
            .transaction
            .as_deref_mut()
            .unwrap_or(mode.guaranteed_ring());
        let refusal = match Slot::claim(ring, shared, journal, entry, encoder.frame_len()) {
            Ok(mut slot) => {
                let layout = encoder.write(&mut slot.claim[Entry::LEN..]);
                match slot.record(&layout) {
                    Ok(position) => {
                        before_commit();
                        slot.commit();
                        break position;
                    }
                    Err(refusal) => refusal,
                }
            }
            Err(refusal) => refusal,
        };
        await_room(mode, shared, refusal, keeping.patience, &mut waiting)?;
    };
    mode.wake_reactor(shared);
    match journal {
        Some(journal) if journal.holds_up_sends() => await_sync(shared, journal, position),
        _ => Ok(()),
    }
}

/// The journal has a thread of its own, so any thread can wait for it.
fn await_sync(shared: &Shared, journal: &Journal, position: u64) -> Result<(), SendError> {
    let mut result = None;
    shared.send_bell.wait_until(Nanos::NEVER, || {
        result = journal.poll_synced(position);
        result.is_some()
    });
    result.unwrap_or(Err(SendError::JournalFailed))
}

/// All that a message needs. Dropping it gives all of it back.
struct Slot<'a> {
    claim: ring::Claim<'a>,
    reservation: Reservation<'a>,
    journal: Option<(&'a Journal, MutexGuard<'a, Writer>)>,
    entry: Entry,
    sequence_number_at: u32,
}

struct Reservation<'a>(Option<&'a Outcomes>);

impl Drop for Reservation<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0.inspect(|outcomes| outcomes.cancel_reservation());
    }
}

impl<'a> Slot<'a> {
    #[inline(always)]
    fn claim(
        ring: &'a mut SharedProducer,
        shared: &'a Shared,
        journal: Option<&'a Journal>,
        entry: Entry,
        frame_len: usize,
    ) -> Result<Self, SendError> {
        let outcomes = Some(&shared.outcomes).filter(|_| entry.reporting == Reporting::Handler);
        if outcomes.is_some_and(|outcomes| !outcomes.reserve()) {
            return Err(shared.refusal_for_lack_of_outcomes());
        }
        let reservation = Reservation(outcomes);
        let journal = journal.map(|journal| (journal, journal.lock()));
        let (len, limit) = (Entry::LEN + frame_len, largest_record(ring, shared));
        let claim = if len <= limit {
            ring.claim(len).map_err(refusal)?
        } else if frame_len + MAX_ADDED_HEADER_LEN > MAX_FRAME_LEN {
            return Err(EncodeError::FrameTooLarge(frame_len + MAX_ADDED_HEADER_LEN).into());
        } else {
            claim_spilled(ring, shared, len, limit)?
        };
        Ok(Self {
            claim,
            reservation,
            journal,
            entry,
            sequence_number_at: 0,
        })
    }

    /// Completes the record, and returns its position in the journal.
    #[inline(always)]
    fn record(&mut self, layout: &Layout) -> Result<u64, SendError> {
        self.sequence_number_at = layout.sequence_number.unwrap_or(0) as u32;
        if let Some((journal, writer)) = &mut self.journal {
            let frame = &self.claim[Entry::LEN..];
            self.entry.journal_position =
                journal.append(writer, self.entry, self.sequence_number_at, frame)?;
        }
        self.entry.write(&mut self.claim);
        Ok(self.entry.journal_position)
    }

    #[inline(always)]
    fn commit(mut self) {
        self.reservation.0 = None;
        self.claim.commit(self.sequence_number_at);
    }
}

/// The largest record that needs no allocation. Its frame must fit in the transmit buffer too.
#[inline(always)]
pub(crate) fn largest_record(ring: &SharedProducer, shared: &Shared) -> usize {
    ring.max_len()
        .min(shared.config.transmit_buffer_size - MAX_ADDED_HEADER_LEN)
}
