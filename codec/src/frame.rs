//! Frames: the 12-byte header, and cutting a byte stream at frame boundaries.
//!
//! ```text
//! 0        1          2          3      4              8             12
//! | flags, | handling,| class of | hop  | header length| frame length| parameters | body |
//! | version| protocol | service  | limit| u32          | u32         |            |      |
//! ```

use core::fmt;

use crate::parameter::Parameters;
use crate::wire::Sink;
use crate::{DecodeError, MAX_FRAME_LEN};

pub(crate) const FIXED_HEADER_LEN: usize = 12;
pub(crate) const VERSION: u8 = 3;
const VERSION_MASK: u8 = 0x07;
const PROTOCOL_MASK: u8 = 0x3f;

/// In the protocol byte: asks a peer that lacks the protocol for an error. Set on all that a
/// client sends.
pub(crate) const MUST_UNDERSTAND: u8 = 0x80;

/// Flags in the first byte.
pub(crate) mod flag {
    pub(crate) const DISCARD_INDICATION: u8 = 0x80;
    pub(crate) const ELIDING_ELIGIBLE: u8 = 0x40;
    pub(crate) const DELIVER_TO_ONE: u8 = 0x20;
    pub(crate) const GUARANTEED: u8 = 0x10;
    pub(crate) const DMQ_ELIGIBLE: u8 = 0x08;
}

/// What a frame carries. Receivers skip frames of a protocol that they do not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protocol(pub u8);

impl Protocol {
    /// An [`AssuredCtrl`](crate::assured::AssuredCtrl).
    pub const ASSURED_CTRL: Self = Self(0x09);
    /// An [`AssuredCtrl`](crate::assured::AssuredCtrl) that keeps its place among messages: a
    /// commit or a rollback.
    pub const ASSURED_CTRL_PASS_THROUGH: Self = Self(0x13);
    /// A [`Keepalive`](crate::Keepalive).
    pub const KEEPALIVE: Self = Self(0x0b);
    /// A [`Login`](crate::Login) or a [`LoginResponse`](crate::LoginResponse).
    pub const LOGIN: Self = Self(0x0c);
    /// A [`MessageView`](crate::MessageView) or a [`Rejection`](crate::Rejection).
    pub const MESSAGE: Self = Self(0x0d);
    /// A [`Subscription`](crate::Subscription) or a
    /// [`SubscriptionResponse`](crate::SubscriptionResponse).
    pub const SUBSCRIPTION: Self = Self(0x0f);
}

/// One whole frame whose lengths have been checked.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    bytes: &'a [u8],
    header_len: usize,
}

/// What stands at the front of a byte stream.
#[derive(Clone, Copy, Debug)]
pub enum Split<'a> {
    /// A whole frame.
    Frame(Frame<'a>),
    /// The start of one. Call again once the stream holds `needed` bytes in all.
    Partial {
        /// The frame's length, or the length of the fixed header while even that is cut short.
        needed: usize,
    },
}

impl<'a> Frame<'a> {
    /// Cuts the first frame off `stream`. One over `limit` bytes is refused from its header alone.
    #[inline(always)]
    pub fn split(stream: &'a [u8], limit: usize) -> Result<Split<'a>, DecodeError> {
        if let Some(&first) = stream.first()
            && first & VERSION_MASK != VERSION
        {
            return Err(DecodeError::NotSmf(first));
        }
        let Some(&[_, _, _, _, h0, h1, h2, h3, f0, f1, f2, f3]) = stream.first_chunk() else {
            return Ok(Split::Partial {
                needed: FIXED_HEADER_LEN,
            });
        };
        let header = u32::from_be_bytes([h0, h1, h2, h3]);
        let frame = u32::from_be_bytes([f0, f1, f2, f3]);
        let (header_len, len) = (header as usize, frame as usize);
        if header_len < FIXED_HEADER_LEN || header_len > len {
            return Err(DecodeError::HeaderLength { header, frame });
        }
        if len > limit {
            return Err(DecodeError::FrameTooLarge { len, limit });
        }
        Ok(match stream.get(..len) {
            Some(bytes) => Split::Frame(Self { bytes, header_len }),
            None => Split::Partial { needed: len },
        })
    }

    /// The frame that `bytes` starts with, which must be whole.
    #[inline(always)]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        match Self::split(bytes, MAX_FRAME_LEN)? {
            Split::Frame(frame) => Ok(frame),
            Split::Partial { .. } => Err(DecodeError::Truncated("frame")),
        }
    }

    /// Sets the discard indication on an encoded message: some before it were dropped.
    ///
    /// # Panics
    /// If `frame` is empty.
    #[inline]
    pub fn set_discard_indication(frame: &mut [u8]) {
        frame[0] |= flag::DISCARD_INDICATION;
    }

    /// Whether `bytes` start with a guaranteed message, however little of it has come.
    #[inline(always)]
    pub fn starts_guaranteed(bytes: &[u8]) -> bool {
        Self::starts_message(bytes, flag::GUARANTEED, flag::GUARANTEED)
    }

    /// Whether `bytes` start with a message that has just these `flags`, out of those in `mask`.
    #[inline(always)]
    pub(crate) fn starts_message(bytes: &[u8], mask: u8, flags: u8) -> bool {
        let mask = u16::from_le_bytes([mask, PROTOCOL_MASK]);
        let wanted = u16::from_le_bytes([flags, Protocol::MESSAGE.0]);
        (bytes.first_chunk()).is_some_and(|&start| u16::from_le_bytes(start) & mask == wanted)
    }

    /// All of the frame's bytes.
    #[inline(always)]
    pub fn as_bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// What the frame carries.
    #[inline(always)]
    pub fn protocol(&self) -> Protocol {
        Protocol(self.bytes[1] & PROTOCOL_MASK)
    }

    /// What follows the header.
    #[inline(always)]
    pub fn body(&self) -> &'a [u8] {
        &self.bytes[self.header_len..]
    }

    /// Whether the frame answers a request, which tells the two directions of a protocol apart.
    pub fn is_response(&self) -> Result<bool, DecodeError> {
        Ok(self.find(crate::parameter::id::RESPONSE)?.is_some())
    }

    #[inline(always)]
    pub(crate) fn has_flag(&self, flag: u8) -> bool {
        self.bytes[0] & flag != 0
    }

    #[inline(always)]
    pub(crate) fn parameters(&self) -> Parameters<'a> {
        Parameters::new(&self.bytes[FIXED_HEADER_LEN..self.header_len])
    }

    /// The value of the first header parameter with this id.
    pub(crate) fn find(&self, id: u8) -> Result<Option<&'a [u8]>, DecodeError> {
        let mut parameters = self.parameters();
        while let Some(parameter) = parameters.next()? {
            if parameter.id == id {
                return Ok(Some(parameter.value));
            }
        }
        Ok(None)
    }

    /// The value of the first extended entry with this id.
    pub(crate) fn find_extended(&self, id: u16) -> Result<Option<&'a [u8]>, DecodeError> {
        let mut parameters = self.parameters();
        while let Some(parameter) = parameters.next()? {
            let mut entries = parameter.extended();
            while let Some(entry) = entries.next()? {
                if entry.id == id {
                    return Ok(Some(entry.value));
                }
            }
        }
        Ok(None)
    }
}

/// Leaves the bytes out, since a login's hold the password.
impl fmt::Debug for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Frame")
            .field("protocol", &self.protocol())
            .field("len", &self.bytes.len())
            .finish_non_exhaustive()
    }
}

/// Writes a control frame at the start of `out`.
pub(crate) fn write_control<S: Sink>(
    out: &mut S,
    protocol_byte: u8,
    parameters: impl FnOnce(&mut S),
    body: impl FnOnce(&mut S),
) {
    write_flagged_control(out, 0, protocol_byte, parameters, body);
}

/// As [`write_control`], with `flags` in the first byte.
#[inline]
pub(crate) fn write_flagged_control<S: Sink>(
    out: &mut S,
    flags: u8,
    protocol_byte: u8,
    parameters: impl FnOnce(&mut S),
    body: impl FnOnce(&mut S),
) {
    const HOP_LIMIT: u8 = 1;
    let header = out.open([VERSION | flags, protocol_byte, 0, HOP_LIMIT]);
    let frame_len = out.hole(&[]);
    parameters(out);
    out.close(header);
    body(out);
    S::fill(frame_len, out.position());
}
