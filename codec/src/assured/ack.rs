//! Acknowledgements, from a broker to a publisher and from a consumer to a broker.

use super::List;
use super::body::{Parameters, id};
use super::field::{Field, Received, parse, wire_enum};
use super::list::Entry;
use crate::parameter::{self, REQUIRED};
use crate::wire::{Sink, take_array};
use crate::{DecodeError, Response};

wire_enum! {
    /// How a consumer settles a message. Any but `Accepted` needs
    /// [`FlowType::NegativeOutcomes`](super::FlowType::NegativeOutcomes).
    Outcome: u8 {
        /// The broker removes it.
        Accepted = 0,
        /// The broker delivers it again.
        Failed = 1,
        /// Named by the protocol, and never seen in use.
        Released = 2,
        /// The broker moves it to the dead message queue, or discards it.
        Rejected = 3,
    }
}

/// Settles the messages of one flow whose ids lie in a range. The range may span any number of
/// unused ids, so a receiver must not walk it id by id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AckRange {
    /// The lowest id.
    pub first: u64,
    /// The highest id, which is included.
    pub last: u64,
    /// What becomes of the messages.
    pub outcome: Outcome,
}

/// Each range has a parameter to itself.
impl Entry for AckRange {
    const ID: u8 = id::APP_ACK;
    const LEN: usize = 16;

    #[inline]
    fn take(rest: &mut &[u8]) -> Result<Self, DecodeError> {
        const WHAT: &str = "ack range";
        Ok(Self {
            first: u64::from_be_bytes(take_array(rest, WHAT)?),
            last: u64::from_be_bytes(take_array(rest, WHAT)?),
            outcome: match core::mem::take(rest) {
                [] => Outcome::Accepted,
                outcome => parse(outcome, "outcome")?,
            },
        })
    }

    #[inline]
    fn put(self, out: &mut impl Sink) {
        out.put_all([&self.first.to_be_bytes(), &self.last.to_be_bytes()]);
        if self.outcome != Outcome::Accepted {
            out.put([self.outcome as u8]);
        }
    }
}

/// An acknowledgement in either direction. The wire has one type for both, and only the receiver's
/// role tells them apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Ack<'a> {
    /// From a broker: an error rejects the message `last_id_acked` alone, and acknowledges those
    /// before it. Absent counts as success.
    pub response: Option<Response<'a>>,
    /// The flow.
    pub flow_id: u32,
    /// All up to this id have arrived. From a consumer, that settles nothing.
    pub last_id_acked: u64,
    /// From a consumer, always: how many messages may follow `last_id_acked`. Zero stops the flow.
    pub window: Option<u8>,
    /// From a consumer: the messages that it settles.
    pub ranges: List<'a, AckRange>,
    /// From a broker: asks for the messages after `last_id_acked` again.
    pub retransmit_request: bool,
}

impl Ack<'_> {
    /// The most ranges that the vendor's client puts in one ack. More can be encoded, but nothing
    /// shows that a broker takes them.
    pub const MAX_RANGES: usize = 63;
}

/// Acks are frequent, so they are read in one pass instead of field by field.
impl<'a> Field<'a> for Ack<'a> {
    #[inline]
    fn read(from: Received<'a>, _: u8, _: &'static str) -> Result<Self, DecodeError> {
        let (mut flow_id, mut last_id_acked, mut window) = (None, None, None);
        let (mut first_range, mut retransmit_request) = (None::<Parameters<'a>>, false);
        let mut rest = from.parameters;
        while let (here, Some((id, mut value))) = (rest, rest.next()?) {
            match id {
                id::FLOW_ID => flow_id = Some(parse(value, "flow_id")?),
                id::LAST_ID_ACKED => last_id_acked = Some(parse(value, "last_id_acked")?),
                id::WINDOW => window = Some(parse(value, "window")?),
                id::RETRANSMIT_REQUEST => retransmit_request = true,
                id::APP_ACK => {
                    AckRange::take(&mut value)?;
                    first_range.get_or_insert(here);
                }
                _ => {}
            }
        }
        Ok(Self {
            response: from.response,
            flow_id: flow_id.ok_or(DecodeError::MissingParameter("flow_id"))?,
            last_id_acked: last_id_acked.ok_or(DecodeError::MissingParameter("last_id_acked"))?,
            window,
            ranges: List::checked(first_range.unwrap_or_default()),
            retransmit_request,
        })
    }

    #[inline]
    fn write(&self, out: &mut impl Sink, _: u8) {
        // Only a consumer sends a window, and only a client is known to set handling bits.
        let handling = self.window.map_or(0, |_| REQUIRED);
        self.flow_id.write(out, handling | id::FLOW_ID);
        self.last_id_acked.write(out, handling | id::LAST_ID_ACKED);
        self.window.write(out, handling | id::WINDOW);
        self.ranges.iter().for_each(|range| {
            let len = AckRange::LEN + usize::from(range.outcome != Outcome::Accepted);
            parameter::begin(out, handling | id::APP_ACK, len);
            range.put(out);
        });
        self.retransmit_request.write(out, id::RETRANSMIT_REQUEST);
    }
}
