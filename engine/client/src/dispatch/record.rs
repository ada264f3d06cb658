//! A [`Delivery`] as bytes in the dispatch ring.
//!
//! ```text
//! | receive timestamp: u64 | request id: u64 | the frame, if any |      the tag says which kind
//! | receive timestamp: u64 | ticket: 5 x u64  | the frame |             a guaranteed message
//! ```

use spinwire_codec::{Frame, MessageView};

use super::Delivery;
use crate::message::{Ticket, Timestamp};
use crate::{Message, Receipt, RequestError, RequestId};

const PREFIX_LEN: usize = 16;

const MESSAGE: u32 = 0;
const REPLY: u32 = 1;
const LATE: u32 = 2;
const TIMEOUT: u32 = 3;
const DISCONNECTED: u32 = 4;
const DROPPED: u32 = 5;
const REJECTED: u32 = 6;
pub(super) const GUARANTEED: u32 = 7;

#[derive(Clone, Copy)]
pub(super) struct Record<'a> {
    pub(super) tag: u32,
    received_at: Timestamp,
    request: RequestId,
    frame: &'a [u8],
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub(super) fn new(delivery: Delivery<'a>) -> Self {
        const NONE: RequestId = RequestId(0);
        let (tag, request, message) = match delivery {
            Delivery::Message(message) => (MESSAGE, NONE, Some(message)),
            Delivery::Late(message) => (LATE, NONE, Some(message)),
            Delivery::Reply(id, Ok(message)) => (REPLY, id, Some(message)),
            Delivery::Reply(id, Err(RequestError::Timeout)) => (TIMEOUT, id, None),
            Delivery::Reply(id, Err(RequestError::Disconnected)) => (DISCONNECTED, id, None),
            Delivery::Reply(id, Err(RequestError::Dropped)) => (DROPPED, id, None),
            Delivery::Reply(id, Err(RequestError::Rejected)) => (REJECTED, id, None),
        };
        Self {
            tag,
            received_at: message.map_or(Timestamp(0), |message| message.received_at),
            request,
            frame: message.map_or(&[], |message| message.frame().as_bytes()),
        }
    }

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        PREFIX_LEN + self.frame.len()
    }

    /// The request that this is the outcome of.
    pub(super) fn request(&self) -> Option<RequestId> {
        (!matches!(self.tag, MESSAGE | LATE)).then_some(self.request)
    }

    pub(super) fn holds_message(&self) -> bool {
        !self.frame.is_empty()
    }

    #[inline(always)]
    pub(super) fn write(&self, bytes: &mut [u8]) {
        let (prefix, frame) = bytes.split_at_mut(PREFIX_LEN);
        prefix[..8].copy_from_slice(&self.received_at.0.to_ne_bytes());
        prefix[8..].copy_from_slice(&self.request.0.to_ne_bytes());
        frame.copy_from_slice(self.frame);
    }

    #[inline(always)]
    pub(super) fn read(tag: u32, bytes: &'a [u8]) -> Self {
        let (prefix, frame) = bytes.split_at(PREFIX_LEN);
        let (words, _) = prefix.as_chunks();
        Self {
            tag,
            received_at: Timestamp(u64::from_ne_bytes(words[0])),
            request: RequestId(u64::from_ne_bytes(words[1])),
            frame,
        }
    }

    #[inline(always)]
    pub(super) fn delivery(&self) -> Delivery<'a> {
        let failure = match self.tag {
            TIMEOUT => RequestError::Timeout,
            DISCONNECTED => RequestError::Disconnected,
            DROPPED => RequestError::Dropped,
            REJECTED => RequestError::Rejected,
            tag => {
                let message = Message::reparse(self.frame, self.received_at);
                return match tag {
                    MESSAGE => Delivery::Message(message),
                    REPLY => Delivery::Reply(self.request, Ok(message)),
                    _ => Delivery::Late(message),
                };
            }
        };
        Delivery::Reply(self.request, Err(failure))
    }
}

/// A guaranteed message as a record with the tag [`GUARANTEED`].
pub(super) struct GuaranteedRecord<'a>(pub(super) Message<'a>, pub(super) Ticket);

impl<'a> GuaranteedRecord<'a> {
    const PREFIX_LEN: usize = 6 * size_of::<u64>();

    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        Self::PREFIX_LEN + self.0.frame().as_bytes().len()
    }

    #[inline(always)]
    pub(super) fn write(&self, bytes: &mut [u8]) {
        let Self(message, ticket) = self;
        let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
        let flags = [
            ticket.spooler_id.is_some(),
            ticket.request.is_some(),
            ticket.counts_deliveries,
            ticket.is_repeat,
        ];
        let words = [
            message.received_at.0,
            pair(ticket.receipt.flow, ticket.receipt.slot),
            ticket.receipt.serial,
            ticket.spooler_id.unwrap_or(0),
            ticket.request.map_or(0, |id| id.0),
            pair(ticket.flow_index, u32::from_ne_bytes(flags.map(u8::from))),
        ];
        let (prefix, frame) = bytes.split_at_mut(Self::PREFIX_LEN);
        prefix.copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        frame.copy_from_slice(message.frame().as_bytes());
    }

    #[inline(always)]
    pub(super) fn read(bytes: &'a [u8]) -> Self {
        let (prefix, frame) = bytes.split_at(Self::PREFIX_LEN);
        let word = |index: usize| u64::from_ne_bytes(prefix.as_chunks().0[index]);
        let [has_spooler, has_request, counts_deliveries, is_repeat] =
            (word(5) as u32).to_ne_bytes().map(|flag| flag != 0);
        let ticket = Ticket {
            receipt: Receipt {
                flow: (word(1) >> 32) as u32,
                slot: word(1) as u32,
                serial: word(2),
            },
            flow_index: (word(5) >> 32) as u32,
            spooler_id: has_spooler.then(|| word(3)),
            request: has_request.then(|| RequestId(word(4))),
            counts_deliveries,
            is_repeat,
        };
        let parsed = Frame::parse(frame).and_then(MessageView::parse_guaranteed);
        let (view, _) = parsed.expect("these bytes have been parsed before");
        Self(Message::new(view, Timestamp(word(0))), ticket)
    }
}
