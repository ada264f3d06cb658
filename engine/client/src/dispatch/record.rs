//! A [`Delivery`] as bytes in the dispatch ring.
//!
//! ```text
//! | receive timestamp: u64 | request id: u64 | the frame, if any |      the tag says which kind
//! ```

use super::Delivery;
use crate::message::Timestamp;
use crate::{Message, RequestError, RequestId};

const PREFIX_LEN: usize = 16;

const MESSAGE: u32 = 0;
const REPLY: u32 = 1;
const LATE: u32 = 2;
const TIMEOUT: u32 = 3;
const DISCONNECTED: u32 = 4;
const DROPPED: u32 = 5;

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
