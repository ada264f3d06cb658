//! The parameters of a frame header.
//!
//! | Form        | First byte                             | Then                                 |
//! |-------------|----------------------------------------|--------------------------------------|
//! | padding     | `00`                                   | nothing that counts                  |
//! | standard    | handling (2 bits), `0`, type (5)       | u8 length, or `00` and a u32 length  |
//! | lightweight | handling (2), `1`, type (3), size (2)  | 0 to 3 bytes                         |

use crate::DecodeError;
use crate::wire::{Sink, take, take_array, take_counted, take_u32_counted};

const LIGHTWEIGHT: u8 = 0x20;
const LAST_LIGHTWEIGHT: u8 = LIGHTWEIGHT | 4 << 2;

/// A standard parameter's type, or a lightweight one's first byte without handling and size.
pub(crate) mod id {
    pub(crate) const PUBLISHER_ID: u8 = 0x01;
    pub(crate) const PUBLISHER_MESSAGE_ID: u8 = 0x02;
    pub(crate) const PRIORITY: u8 = 0x03;
    pub(crate) const USER_DATA: u8 = 0x04;
    pub(crate) const USERNAME: u8 = 0x06;
    pub(crate) const PASSWORD: u8 = 0x07;
    pub(crate) const RESPONSE: u8 = 0x08;
    pub(crate) const ATTACHMENT_LENGTH: u8 = 0x0c;
    pub(crate) const DELIVERY_MODE: u8 = 0x10;
    pub(crate) const MESSAGE_ID: u8 = 0x11;
    pub(crate) const PREVIOUS_ID: u8 = 0x12;
    pub(crate) const REDELIVERED: u8 = 0x13;
    pub(crate) const CONTENTS: u8 = 0x16;
    pub(crate) const FLOW_ID: u8 = 0x17;
    pub(crate) const TOPIC: u8 = 0x18;
    pub(crate) const FLOW_REDELIVERED: u8 = 0x19;
    pub(crate) const TIME_TO_LIVE: u8 = 0x1c;
    pub(crate) const TOPIC_SEQUENCE_NUMBER: u8 = 0x1e;
    pub(crate) const EXTENDED: u8 = 0x1f;
    pub(crate) const CORRELATION_TAG: u8 = 0x20;
    pub(crate) const TOPIC_NAME_SPAN: u8 = 0x24;
    pub(crate) const QUEUE_NAME_SPAN: u8 = 0x28;
    pub(crate) const ACK_IMMEDIATELY: u8 = 0x2c;
}

/// The types of the entries inside [`id::EXTENDED`].
pub(crate) mod extended_id {
    pub(crate) const GSS_TOKEN: u16 = 0x28;
    pub(crate) const ACK_MESSAGE_ID: u16 = 0x29;
    pub(crate) const SPOOLER_ID: u16 = 0x2c;
    pub(crate) const MATE_ACK_MESSAGE_ID: u16 = 0x2d;
    pub(crate) const REDELIVERY_COUNT: u16 = 0x2e;
    pub(crate) const OAUTH_ISSUER: u16 = 0x2f;
    pub(crate) const OIDC_ID_TOKEN: u16 = 0x30;
    pub(crate) const OAUTH_ACCESS_TOKEN: u16 = 0x31;
    pub(crate) const TRANSPORT_CONTEXT: u16 = 0x36;
}

/// In a parameter's first byte: a receiver that does not know the type drops the message.
pub(crate) const REQUIRED: u8 = 0x80;
/// The same for an extended entry.
pub(crate) const EXTENDED_REQUIRED: u16 = 0x8000;

pub(crate) struct Parameter<'a> {
    pub(crate) id: u8,
    pub(crate) value: &'a [u8],
    first_byte: u8,
}

impl<'a> Parameter<'a> {
    /// The entries inside, of which only [`id::EXTENDED`] has any.
    #[inline]
    pub(crate) fn extended(&self) -> ExtendedEntries<'a> {
        let has_entries = self.id == id::EXTENDED;
        ExtendedEntries(if has_entries { self.value } else { &[] })
    }

    /// Fails if the sender requires us to understand something that we do not.
    #[inline(always)]
    pub(crate) fn check_understood(&self) -> Result<(), DecodeError> {
        let is_required = || matches!(self.first_byte >> 6, 1 | 2);
        match self.id {
            id::EXTENDED => self.extended().check_understood(),
            id if (id == 0 || id > LAST_LIGHTWEIGHT) && is_required() => {
                Err(DecodeError::UnknownParameter(id.into()))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameters<'a>(&'a [u8]);

impl<'a> Parameters<'a> {
    #[inline(always)]
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The next parameter with all of its bytes, in a header that is known to be sound.
    #[inline]
    pub(crate) fn next_with_bytes(&mut self) -> Option<(Parameter<'a>, &'a [u8])> {
        let before = *self;
        let parameter = self.next().ok()??;
        Some((parameter, self.taken_since(before)))
    }

    /// Takes the topic, the contents summary and the priority, with which most headers start.
    /// Reading them so takes no loop.
    #[inline(always)]
    pub(crate) fn take_usual(&mut self) -> (Option<&'a [u8]>, Option<&'a [u8]>) {
        let (topic, summary) = (self.next_if(id::TOPIC), self.next_if(id::CONTENTS));
        self.next_sized::<1>(id::PRIORITY);
        (topic, summary)
    }

    /// Takes the next parameter if it is a standard one with this id and a value of `N` bytes.
    #[inline(always)]
    pub(crate) fn next_sized<const N: usize>(&mut self, id: u8) -> Option<[u8; N]> {
        let (&[first_byte, len], rest) = self.0.split_first_chunk()?;
        let (&value, rest) = rest.split_first_chunk()?;
        ((first_byte & 0x3f, usize::from(len)) == (id, N + 2)).then(|| {
            self.0 = rest;
            value
        })
    }

    /// The bytes that have been taken since this was `start`.
    #[inline(always)]
    pub(crate) fn taken_since(self, start: Self) -> &'a [u8] {
        &start.0[..start.0.len() - self.0.len()]
    }

    /// Takes the next parameter if it is a standard one with this id, whole and in the short form.
    #[inline(always)]
    fn next_if(&mut self, id: u8) -> Option<&'a [u8]> {
        let &[first_byte, len @ 2..=255, ..] = self.0 else {
            return None;
        };
        if first_byte & 0x3f != id {
            return None;
        }
        Some(&self.0.split_off(..len.into())?[2..])
    }

    #[inline(always)]
    pub(crate) fn next(&mut self) -> Result<Option<Parameter<'a>>, DecodeError> {
        const WHAT: &str = "header parameter";
        let rest = &mut self.0;
        // Padding ends the header.
        let Some(&first_byte @ 1..) = rest.split_off_first() else {
            return Ok(None);
        };
        let (id, value) = if first_byte & LIGHTWEIGHT == 0 {
            (first_byte & 0x1f, take_value(rest, WHAT)?)
        } else {
            let size = usize::from(first_byte & 0x03);
            (first_byte & 0x3c, take(rest, size, WHAT)?)
        };
        Ok(Some(Parameter {
            id,
            value,
            first_byte,
        }))
    }
}

pub(crate) struct ExtendedEntry<'a> {
    pub(crate) id: u16,
    pub(crate) value: &'a [u8],
    required: bool,
}

/// Entries that start with a u16: required (1 bit), size mode (3), type (12).
pub(crate) struct ExtendedEntries<'a>(&'a [u8]);

impl<'a> ExtendedEntries<'a> {
    fn check_understood(mut self) -> Result<(), DecodeError> {
        while let Some(entry) = self.next()? {
            if entry.required && !matches!(entry.id, 0x28..=0x33 | 0x36) {
                return Err(DecodeError::UnknownParameter(entry.id));
            }
        }
        Ok(())
    }

    /// The next entry's type and all of its bytes, in a header that is known to be sound.
    pub(crate) fn next_with_bytes(&mut self) -> Option<(u16, &'a [u8])> {
        let before = self.0;
        let entry = self.next().ok()??;
        Some((entry.id, &before[..before.len() - self.0.len()]))
    }

    pub(crate) fn next(&mut self) -> Result<Option<ExtendedEntry<'a>>, DecodeError> {
        const WHAT: &str = "extended header parameter";
        let rest = &mut self.0;
        if rest.is_empty() {
            return Ok(None);
        }
        let head = u16::from_be_bytes(take_array(rest, WHAT)?);
        let value = match head >> 12 & 0x7 {
            0 => &[],
            mode @ 1..=4 => take(rest, 1 << (mode - 1), WHAT)?,
            5 => {
                let [len] = take_array(rest, WHAT)?;
                take_counted(rest, len.into(), 3, WHAT)?
            }
            6 => {
                let len = u16::from_be_bytes(take_array(rest, WHAT)?);
                take_counted(rest, len.into(), 4, WHAT)?
            }
            _ => return Err(DecodeError::Malformed(WHAT)),
        };
        Ok(Some(ExtendedEntry {
            id: head & 0x0fff,
            value,
            required: head & EXTENDED_REQUIRED != 0,
        }))
    }
}

/// Splits off what follows the first byte of a standard parameter, and returns its value.
#[inline(always)]
pub(crate) fn take_value<'a>(
    rest: &mut &'a [u8],
    what: &'static str,
) -> Result<&'a [u8], DecodeError> {
    match take_array(rest, what)? {
        [0] => take_u32_counted(rest, 6, what),
        [len] => take_counted(rest, len.into(), 2, what),
    }
}

/// Writes a standard parameter whose value has a fixed size.
#[inline(always)]
pub(crate) fn write<const N: usize>(out: &mut impl Sink, first_byte: u8, value: [u8; N]) {
    out.put_all([&[first_byte, const { N as u8 + 2 }], &value]);
}

/// Starts a standard parameter of `len` value bytes, in the short form if it fits.
#[inline(always)]
pub(crate) fn begin(out: &mut impl Sink, first_byte: u8, len: usize) {
    if let Ok(len) = u8::try_from(len + 2) {
        out.put([first_byte, len]);
    } else {
        out.put([first_byte, 0]);
        out.put(((len + 6) as u32).to_be_bytes());
    }
}

/// The bytes that [`begin_extended`] writes.
pub(crate) const EXTENDED_HEADER_LEN: usize = 4;

/// Starts an extended entry of `len` value bytes, with the u16 length that the vendor's client
/// always uses.
pub(crate) fn begin_extended(out: &mut impl Sink, id: u16, field: &'static str, len: usize) {
    const U16_LENGTH: u16 = 6 << 12;
    out.limit(field, len, usize::from(u16::MAX) - EXTENDED_HEADER_LEN);
    out.put((U16_LENGTH | id).to_be_bytes());
    out.put(((len + EXTENDED_HEADER_LEN) as u16).to_be_bytes());
}
