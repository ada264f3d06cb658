//! Publishing direct messages.

use spinwire_codec::{CheckedDestination, Encoder, Outgoing, Payload, Stamps};
use spinwire_runtime::Nanos;

use super::{Claim, Mode, Outlet, Session, ToDestination};
use crate::message::Timestamp;
use crate::shared::Shared;
use crate::{Error, SendError};

/// From this size, a write of its own costs less than copying a payload into the transmit buffer.
const BY_REFERENCE_LEN: usize = 64 << 10;

/// Whether a send that finds the buffers full waits for room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Patience {
    Refuse,
    /// For up to `send_timeout`.
    Wait,
    /// For up to `send_timeout`, and no later than this.
    WaitUntil(Nanos),
}

/// A wait for room that is under way.
pub(super) struct Waiting {
    deadline: Nanos,
    /// The reactor's progress as of just before the last attempt.
    epoch: u64,
}

impl<M: Mode> Session<M> {
    /// Sends a direct message, waiting up to `send_timeout` for room if the buffers are full.
    ///
    /// Success means that the session has accepted the message. If the broker then refuses it, or
    /// the connection is lost with it, that is reported in an [`Event`](crate::Event), a
    /// [counter](crate::Counters) and the [`CloseReport`](crate::CloseReport).
    ///
    /// ```no_run
    /// # use spinwire::{Outgoing, PreparedDestination};
    /// # let (mut session, _) = spinwire::Session::connect("localhost")?;
    /// session.publish("news/fx", "rates unchanged")?;
    ///
    /// let fills = PreparedDestination::topic("fills/xlon")?;
    /// session.publish(&fills, Outgoing::bytes(&[1, 2, 3]).correlation_id("order-17"))?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[inline]
    pub fn publish<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
    ) -> Result<(), SendError> {
        self.publish_with(to, message, Patience::Wait)
    }

    /// As [`publish`](Self::publish), but full buffers give [`SendError::BackPressured`] at once.
    #[inline]
    pub fn try_publish<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
    ) -> Result<(), SendError> {
        self.publish_with(to, message, Patience::Refuse)
    }

    /// Lends the place of a `len`-byte payload, to be written where it will be sent from.
    ///
    /// ```no_run
    /// # let (mut session, _) = spinwire::Session::connect("localhost")?;
    /// let mut claim = session.try_claim("quotes/eurusd", 8)?;
    /// claim.payload_mut().copy_from_slice(&1.0842_f64.to_le_bytes());
    /// claim.commit();
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    #[inline]
    pub fn try_claim(
        &mut self,
        to: impl ToDestination,
        len: usize,
    ) -> Result<Claim<'_>, SendError> {
        self.claim(to, Outgoing::default(), len)
    }

    /// As [`try_claim`](Self::try_claim), with the headers and properties of `message`, whose own
    /// payload is not used.
    #[inline]
    pub fn try_claim_with(
        &mut self,
        to: impl ToDestination,
        message: Outgoing<'_>,
        len: usize,
    ) -> Result<Claim<'_>, SendError> {
        self.claim(to, message, len)
    }

    /// Waits up to `send_timeout` until the direct messages that this handle has sent are written
    /// to the socket. For guaranteed ones, see [`await_outcomes`](Self::await_outcomes).
    #[inline]
    pub fn flush(&mut self) -> Result<(), Error> {
        let mark = self.mode.begin_flush(&self.shared);
        if self.mode.is_flushed(&self.shared, mark) {
            return Ok(());
        }
        self.await_flush(mark)
    }

    fn await_flush(&mut self, mark: u64) -> Result<(), Error> {
        let shared = &*self.shared;
        if !self.mode.may_wait(shared) {
            return Err(Error::WouldDeadlock);
        }
        let is_down = || shared.state().has_stopped();
        let deadline = Nanos::now() + shared.config.send_timeout;
        let over = |mode: &M| mode.is_flushed(shared, mark) || is_down();
        match self.mode.wait_until(&shared.send_bell, deadline, over) {
            true if self.mode.is_flushed(shared, mark) => Ok(()),
            true => Err(Error::NotConnected),
            false => Err(Error::Timeout(
                "queued messages to be written (see send_timeout)",
            )),
        }
    }

    #[inline(always)]
    fn claim(
        &mut self,
        to: impl ToDestination,
        message: Outgoing<'_>,
        len: usize,
    ) -> Result<Claim<'_>, SendError> {
        let (shared, to) = (&*self.shared, to.check()?);
        if needs_stamps(shared, &message) {
            return claim(&mut self.mode, shared, to, &message, &stamps(shared), len);
        }
        claim(&mut self.mode, shared, to, &message, &Stamps::NONE, len)
    }

    #[inline(always)]
    fn publish_with<'a>(
        &mut self,
        to: impl ToDestination,
        message: impl Into<Outgoing<'a>>,
        patience: Patience,
    ) -> Result<(), SendError> {
        let to = to.check()?;
        let shared = &*self.shared;
        let message = message.into();
        if needs_stamps(shared, &message) {
            return send(
                &mut self.mode,
                shared,
                to,
                &message,
                &stamps(shared),
                patience,
                || {},
            );
        }
        send(
            &mut self.mode,
            shared,
            to,
            &message,
            &Stamps::NONE,
            patience,
            || {},
        )
    }
}

/// If not, a send is compiled with constant stamps, which halves the cost of a bare message.
#[inline(always)]
pub(super) fn needs_stamps(shared: &Shared, message: &Outgoing<'_>) -> bool {
    shared.generates_headers || message.has_transport_context()
}

#[inline(always)]
fn claim<'s, 'a, M: Mode>(
    mode: &'s mut M,
    shared: &'s Shared,
    to: CheckedDestination<'_>,
    message: &Outgoing<'a>,
    stamps: &Stamps<'a>,
    len: usize,
) -> Result<Claim<'s>, SendError> {
    let encoder = Encoder::with_gap(to, message, stamps, Some(len))?;
    let slot = mode.slot(shared, encoder.frame_len());
    let mut slot = slot.inspect_err(|error| count_refusal(shared, *error))?;
    let layout = encoder.write(slot.bytes());
    Ok(Claim { slot, layout })
}

/// What the configuration adds to every message.
#[inline(always)]
pub(super) fn stamps(shared: &Shared) -> Stamps<'_> {
    let config = &shared.config;
    Stamps {
        sender_id: config
            .generate_sender_id
            .then(|| (&config.client_name).into()),
        sender_timestamp: config
            .generate_send_timestamp
            .then(|| Timestamp::now().as_millis()),
        sequence_number: config.generate_sequence_number,
        omit_transport_context: !shared.carries_transport_context(),
        ..Stamps::NONE
    }
}

/// Nothing here may take the address of `message` out of line: only while it stays in registers
/// does the compiler drop the code for the parts that it lacks.
#[inline(always)]
pub(super) fn send<'a, M: Mode>(
    mode: &mut M,
    shared: &Shared,
    to: CheckedDestination<'_>,
    message: &Outgoing<'a>,
    stamps: &Stamps<'a>,
    patience: Patience,
    before_commit: impl FnOnce(),
) -> Result<(), SendError> {
    let by_reference = match message.payload() {
        Payload::Bytes(bytes) if M::SENDS_BY_REFERENCE && bytes.len() >= BY_REFERENCE_LEN => {
            Some(bytes)
        }
        _ => None,
    };
    let encoder = Encoder::with_gap(to, message, stamps, by_reference.map(<[u8]>::len))?;
    let len = encoder.frame_len();
    let mut waiting = None;
    let gap = loop {
        let refusal = match mode.slot(shared, len) {
            Ok(mut slot) => {
                let layout = encoder.write(slot.bytes());
                before_commit();
                slot.commit(&layout);
                break layout.attachment;
            }
            Err(refusal) => refusal,
        };
        await_room(mode, shared, refusal, patience, &mut waiting)?;
    };
    if let Some(payload) = by_reference {
        mode.send_by_reference(len, gap, payload);
    }
    Ok(())
}

/// Returns when another attempt is worth making, or with the final refusal.
#[cold]
pub(super) fn await_room(
    mode: &mut impl Outlet,
    shared: &Shared,
    refusal: SendError,
    patience: Patience,
    waiting: &mut Option<Waiting>,
) -> Result<(), SendError> {
    if waiting.is_none() {
        count_refusal(shared, refusal);
    }
    let may_pass = refusal == SendError::BackPressured
        || refusal == SendError::TooManyOutcomes && !mode.dispatches();
    if !may_pass || patience == Patience::Refuse || !mode.may_wait(shared) {
        return Err(refusal);
    }
    let progress = || shared.send_progress.epoch();
    let deadline = match waiting {
        // Room may have appeared before the progress was noted, so try again before waiting.
        None => match (Nanos::now() + shared.config.send_timeout, patience) {
            (deadline, Patience::WaitUntil(limit)) => deadline.min(limit),
            (deadline, _) => deadline,
        },
        Some(Waiting { deadline, epoch }) => {
            let moved = mode.wait_until(&shared.send_bell, *deadline, |_| progress() != *epoch);
            if !moved || Nanos::now() >= *deadline {
                return Err(refusal);
            }
            *deadline
        }
    };
    *waiting = Some(Waiting {
        deadline,
        epoch: progress(),
    });
    Ok(())
}

#[cold]
fn count_refusal(shared: &Shared, refusal: SendError) {
    if refusal == SendError::BackPressured {
        shared.counters.back_pressured.add_shared(1);
    }
}
