//! The body of an AssuredCtrl frame.
//!
//! ```text
//! versions 3, 4  | version | type | u32 length in bytes | parameters |
//! version 2      | version | type (4 bits), length in words (12) | parameters | padding |
//! parameter      | handling (2 bits), type (6) | u8 length, or 00 and a u32 length | value |
//! ```

use crate::parameter::take_value;
use crate::wire::{Measure, Sink, take_array, take_counted, take_u32_counted};
use crate::{DecodeError, MAX_FRAME_LEN};

const WHAT: &str = "AssuredCtrl body";
const WORD: usize = 4;
const SHORT_HEADER_LEN: usize = 3;
const MAX_WORDS: usize = 0xfff;

/// Takes the handling bits off a parameter's first byte, or the unused ones off a version.
pub(super) const ID_MASK: u8 = 0x3f;

pub(super) mod id {
    pub(crate) const LAST_ID_SENT: u8 = 0x01;
    pub(crate) const LAST_ID_ACKED: u8 = 0x02;
    pub(crate) const WINDOW: u8 = 0x03;
    pub(crate) const APP_ACK: u8 = 0x05;
    pub(crate) const FLOW_ID: u8 = 0x06;
    pub(crate) const QUEUE_NAME: u8 = 0x07;
    pub(crate) const TOPIC_ENDPOINT_NAME: u8 = 0x08;
    pub(crate) const TOPIC: u8 = 0x09;
    pub(crate) const FLOW_NAME: u8 = 0x0a;
    pub(crate) const DURABILITY: u8 = 0x0b;
    pub(crate) const ACCESS_TYPE: u8 = 0x0c;
    pub(crate) const SELECTOR: u8 = 0x0d;
    pub(crate) const LAST_ID_RECEIVED: u8 = 0x10;
    pub(crate) const OTHERS_PERMISSION: u8 = 0x11;
    pub(crate) const FLOW_TYPE: u8 = 0x12;
    pub(crate) const QUOTA: u8 = 0x13;
    pub(crate) const MAX_MESSAGE_SIZE: u8 = 0x14;
    pub(crate) const GRANTED_PERMISSION: u8 = 0x15;
    pub(crate) const RESPECTS_TTL: u8 = 0x16;
    pub(crate) const TX_OPERATION: u8 = 0x17;
    pub(crate) const TX_SESSION_ID: u8 = 0x18;
    pub(crate) const TX_SESSION_NAME: u8 = 0x19;
    pub(crate) const TX_IDS: u8 = 0x1a;
    pub(crate) const TX_STATE: u8 = 0x1b;
    pub(crate) const TX_PUBLISHED: u8 = 0x1c;
    pub(crate) const TX_PUBLISHER_STATE: u8 = 0x1d;
    pub(crate) const TX_CONSUMED: u8 = 0x1e;
    pub(crate) const NO_LOCAL: u8 = 0x1f;
    pub(crate) const ACTIVE: u8 = 0x20;
    pub(crate) const WANT_FLOW_UPDATES: u8 = 0x21;
    pub(crate) const BEHAVIOUR: u8 = 0x22;
    pub(crate) const PUBLISHER_ID: u8 = 0x23;
    pub(crate) const MAX_REDELIVERY: u8 = 0x2a;
    pub(crate) const ENDPOINT_ID: u8 = 0x2c;
    pub(crate) const MAX_UNACKED: u8 = 0x31;
    pub(crate) const REPLAY_START: u8 = 0x33;
    pub(crate) const ENDPOINT_ERROR_ID: u8 = 0x34;
    pub(crate) const RETRANSMIT_REQUEST: u8 = 0x35;
    pub(crate) const SPOOLER_ID: u8 = 0x36;
    pub(crate) const PARTITION_GROUP: u8 = 0x38;
    /// The highest that the protocol is known to define.
    pub(crate) const LAST: u8 = 0x3a;
}

/// The layout of a body, and the dialect of transactions. A broker answers in the request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Version {
    /// The short layout.
    V2 = 2,
    /// The long layout, with numbered transactions.
    V3 = 3,
    /// The long layout, with transactions matched by tag.
    V4 = 4,
}

impl Version {
    /// The version to send, given a broker's
    /// [`assured_ctrl_versions`](crate::LoginResponse::assured_ctrl_versions). `None` if it offers
    /// only versions that are unknown here.
    pub fn negotiate(offered: Option<[u8; 2]>) -> Option<Self> {
        let Some([lowest, highest]) = offered else {
            return Some(Self::V2);
        };
        let mut known = [Self::V4, Self::V3, Self::V2].into_iter();
        known.find(|&version| (lowest..=highest).contains(&(version as u8)))
    }
}

/// Splits a body into its version, its type and its parameters.
#[inline]
pub(super) fn split(mut body: &[u8]) -> Result<(Version, u8, Parameters<'_>), DecodeError> {
    let rest = &mut body;
    let [version, kind] = take_array(rest, WHAT)?;
    let version = match version & ID_MASK {
        0..=2 => {
            let [low] = take_array(rest, WHAT)?;
            let words = usize::from(u16::from_be_bytes([kind, low])) & MAX_WORDS;
            let parameters = take_counted(rest, words * WORD, SHORT_HEADER_LEN, WHAT)?;
            return Ok((Version::V2, kind >> 4, Parameters(parameters)));
        }
        3 => Version::V3,
        4 => Version::V4,
        _ => {
            return Err(DecodeError::Malformed(
                "AssuredCtrl body: its version is above 4",
            ));
        }
    };
    Ok((version, kind, Parameters(take_u32_counted(rest, 6, WHAT)?)))
}

/// Writes a body around the parameters of `message`.
#[inline]
pub(super) fn write(out: &mut impl Sink, version: Version, kind: u8, message: &super::Message<'_>) {
    if version == Version::V2 {
        let mut measure = Measure::default();
        message.write_parameters(&mut measure);
        let len = SHORT_HEADER_LEN + measure.position();
        out.limit(WHAT, len, MAX_WORDS * WORD);
        let words = len.div_ceil(WORD);
        out.put([version as u8, kind << 4 | (words >> 8) as u8, words as u8]);
        message.write_parameters(out);
        out.put_slice(&[0; WORD][..words * WORD - len]);
    } else {
        let body = out.open([version as u8, kind]);
        message.write_parameters(out);
        out.close(body);
    }
    out.limit("AssuredCtrl frame", out.position(), MAX_FRAME_LEN);
}

/// The parameters of a body, or those that are still to be read.
#[derive(Clone, Copy, Default)]
pub(super) struct Parameters<'a>(&'a [u8]);

impl<'a> Parameters<'a> {
    /// The next type and value. Fails at an unknown type that the sender does not let us skip.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<(u8, &'a [u8])>, DecodeError> {
        // Unlike in a frame header, parameters may follow padding.
        while let Some(&first_byte) = self.0.split_off_first() {
            if first_byte == 0 {
                continue;
            }
            let value = take_value(&mut self.0, "AssuredCtrl parameter")?;
            let (handling, id) = (first_byte >> 6, first_byte & ID_MASK);
            if matches!(handling, 1 | 2) && !(1..=id::LAST).contains(&id) {
                let report = handling == 2;
                return Err(DecodeError::UnknownAssuredParameter { id, report });
            }
            return Ok(Some((id, value)));
        }
        Ok(None)
    }

    /// Moves past the next parameter of this type, and returns its value.
    #[inline]
    pub(super) fn next_of(&mut self, wanted: u8) -> Result<Option<&'a [u8]>, DecodeError> {
        while let Some((id, value)) = self.next()? {
            if id == wanted {
                return Ok(Some(value));
            }
        }
        Ok(None)
    }

    /// Fails if any of the parameters would.
    pub(super) fn check(mut self) -> Result<(), DecodeError> {
        while self.next()?.is_some() {}
        Ok(())
    }
}
