//! The metadata section: the payload's kind, the reply flag, headers and user properties.
//!
//! ```text
//! 01 | 00, u24 length | stream { bytes: kind, flags; map { "h": headers, "p": properties } }
//! ```

use crate::sdt::read::Field;
use crate::sdt::{tag, write};
use crate::wire::{Sink, take};
use crate::{DecodeError, Destination, Map, Text, TraceContext};

/// The first byte of the preamble.
pub(super) mod kind {
    pub(in crate::message) const BYTES: u8 = 0x80;
    pub(in crate::message) const COMPRESSED: u8 = 0x40;
    pub(in crate::message) const TEXT: u8 = 0x07;
    pub(in crate::message) const MAP: u8 = 0x0a;
    pub(in crate::message) const STREAM: u8 = 0x0b;
}

const REPLY_FLAG: u8 = 0x80;
const SDT_BLOCK: u8 = 0;
const BLOCK_INDEX_LEN: usize = 5;
const WIDE_STREAM: u8 = tag::STREAM | tag::WIDE;
const MAX_BLOCK_LEN: usize = 0xff_ffff;

/// The headers that travel end to end, untouched by brokers. An empty string is a value.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Headers<'a> {
    /// The application's id for this message.
    pub app_message_id: Option<Text<'a>>,
    /// The application's name for this kind of message.
    pub app_message_type: Option<Text<'a>>,
    /// What ties a reply to its request.
    pub correlation_id: Option<Text<'a>>,
    /// Who sent the message.
    pub sender_id: Option<Text<'a>>,
    /// The payload's media type.
    pub http_content_type: Option<Text<'a>>,
    /// The payload's content encoding.
    pub http_content_encoding: Option<Text<'a>>,
    /// When it was sent, in milliseconds since 1970.
    pub sender_timestamp: Option<i64>,
    /// Its place in the sender's sequence.
    pub sequence_number: Option<i64>,
    /// When it stops being of use, in milliseconds since 1970. Only carried: nothing expires by it.
    pub expiration: Option<i64>,
    /// Where replies go.
    pub reply_to: Option<Destination<'a>>,
    /// W3C baggage, as given.
    pub baggage: Option<Text<'a>>,
    /// The span in which the message was created.
    pub creation_context: Option<TraceContext<'a>>,
}

/// What a session adds to a message as it sends it.
///
/// The reply address and the correlation id replace the application's, since a request cannot
/// complete otherwise. The generated headers only fill in for those that it left out.
#[derive(Clone, Copy, Debug)]
pub struct Stamps<'a> {
    /// Replaces [`Headers::reply_to`].
    pub reply_to: Option<Destination<'a>>,
    /// Replaces [`Headers::correlation_id`].
    pub correlation_id: Option<Text<'a>>,
    /// Marks the message as a reply.
    pub is_reply: bool,
    /// Fills in [`Headers::sender_id`].
    pub sender_id: Option<Text<'a>>,
    /// Fills in [`Headers::sender_timestamp`].
    pub sender_timestamp: Option<i64>,
    /// Leaves a place for [`Headers::sequence_number`]; see [`Layout`](crate::Layout).
    pub sequence_number: bool,
    /// Leaves out the transport trace context, for a broker that cannot carry it.
    pub omit_transport_context: bool,
}

impl Stamps<'_> {
    /// Adds nothing.
    pub const NONE: Self = Self {
        reply_to: None,
        correlation_id: None,
        is_reply: false,
        sender_id: None,
        sender_timestamp: None,
        sequence_number: false,
        omit_transport_context: false,
    };

    #[inline(always)]
    pub(super) fn has_headers(&self) -> bool {
        self.reply_to.is_some()
            | self.correlation_id.is_some()
            | self.sender_id.is_some()
            | self.sender_timestamp.is_some()
            | self.sequence_number
    }
}

/// A received metadata section, parsed as far as its preamble.
pub(super) struct Metadata<'a> {
    pub(super) kind: u8,
    pub(super) is_reply: bool,
    after_preamble: &'a [u8],
}

impl<'a> Metadata<'a> {
    const NONE: Self = Self::new(kind::BYTES, 0, &[]);

    #[inline(always)]
    const fn new(kind: u8, flags: u8, after_preamble: &'a [u8]) -> Self {
        Self {
            kind,
            is_reply: flags & REPLY_FLAG != 0,
            after_preamble,
        }
    }

    #[inline(always)]
    #[rustfmt::skip]
    pub(super) fn parse(section: &'a [u8]) -> Result<Self, DecodeError> {
        // Reading the opening as the vendor's client writes it takes a few compares.
        if let Some((opening, rest)) = section.split_first_chunk()
            && let &[1, SDT_BLOCK, _, _, _,
                     WIDE_STREAM, a, b, c, d,
                     tag::BYTES, 4, kind, flags] = opening
            && u32::from_be_bytes([a, b, c, d]) as usize == section.len() - BLOCK_INDEX_LEN
        {
            return Ok(Self::new(kind, flags, rest));
        }
        if section.is_empty() {
            return Ok(Self::NONE);
        }
        Self::parse_unusual(section)
    }

    #[cold]
    #[inline(never)]
    fn parse_unusual(section: &'a [u8]) -> Result<Self, DecodeError> {
        const WHAT: &str = "metadata section";
        let (block_len, mut rest) = match *section {
            [1, SDT_BLOCK, a, b, c, ref rest @ ..] => (u32::from_be_bytes([0, a, b, c]), rest),
            [1, SDT_BLOCK, ..] => return Err(DecodeError::Truncated(WHAT)),
            // Like the vendor's client, read nothing from a section with several or foreign blocks.
            _ => return Ok(Self::NONE),
        };
        let stream = Field::take(&mut take(&mut rest, block_len as usize, WHAT)?)?;
        let mut fields = stream.contents;
        let preamble = Field::take(&mut fields)?;
        match (stream.tag, preamble.tag, preamble.contents) {
            (tag::STREAM, tag::BYTES, &[kind]) => Ok(Self::new(kind, 0, fields)),
            (tag::STREAM, tag::BYTES, &[kind, flags, ..]) => Ok(Self::new(kind, flags, fields)),
            _ => Err(DecodeError::Malformed(WHAT)),
        }
    }

    /// The entries of the inner map with this one-letter name.
    #[inline(always)]
    fn map(mut self, name: u8) -> Result<Option<&'a [u8]>, DecodeError> {
        if self.after_preamble.is_empty() {
            return Ok(None);
        }
        let outer = Field::take(&mut self.after_preamble)?;
        if outer.tag != tag::MAP {
            return Err(DecodeError::Malformed("metadata section"));
        }
        let mut entries = outer.contents;
        while !entries.is_empty() {
            let (key, field) = Field::take_entry(&mut entries)?;
            if key.as_bytes() == [name] && field.tag == tag::MAP {
                return Ok(Some(field.contents));
            }
        }
        Ok(None)
    }

    #[inline(always)]
    pub(super) fn properties(self) -> Result<Option<Map<'a>>, DecodeError> {
        Ok(self.map(b'p')?.map(|entries| Map::encoded(entries, 1)))
    }

    /// Unknown keys, and known ones of another type, are skipped as the vendor's client skips them.
    #[inline(always)]
    pub(super) fn headers(self) -> Result<Headers<'a>, DecodeError> {
        let mut headers = Headers::default();
        let mut entries = self.map(b'h')?.unwrap_or_default();
        while !entries.is_empty() {
            let (key, field) = Field::take_entry(&mut entries)?;
            let integer = || field.contents.try_into().ok().map(i64::from_be_bytes);
            match (field.tag, key.as_bytes()) {
                (tag::STRING, b"mi") => headers.app_message_id = Some(field.text()?),
                (tag::STRING, b"mt") => headers.app_message_type = Some(field.text()?),
                (tag::STRING, b"ci") => headers.correlation_id = Some(field.text()?),
                (tag::STRING, b"si") => headers.sender_id = Some(field.text()?),
                (tag::STRING, b"ct") => headers.http_content_type = Some(field.text()?),
                (tag::STRING, b"ce") => headers.http_content_encoding = Some(field.text()?),
                (tag::STRING, b"bag") => headers.baggage = Some(field.text()?),
                (tag::SIGNED, b"ts") => headers.sender_timestamp = integer(),
                (tag::SIGNED, b"sn") => headers.sequence_number = integer(),
                (tag::SIGNED, b"ex") => headers.expiration = integer(),
                (tag::DESTINATION, b"rt") => headers.reply_to = Some(field.destination()?),
                (tag::BYTES, b"ctx") => {
                    headers.creation_context = Some(TraceContext::parse(field.contents)?);
                }
                _ => {}
            }
        }
        Ok(headers)
    }
}

/// A metadata section to be written.
pub(super) struct OutgoingMetadata<'m, 'a> {
    pub(super) kind: u8,
    pub(super) is_reply: bool,
    /// Whether `headers` or `stamps` have any header to write.
    pub(super) has_headers: bool,
    pub(super) headers: &'m Headers<'a>,
    pub(super) stamps: &'m Stamps<'a>,
    pub(super) expiration: Option<i64>,
    pub(super) properties: Option<Map<'a>>,
}

impl OutgoingMetadata<'_, '_> {
    /// Writes the section, if one is needed, and returns the place left for a sequence number.
    #[inline(always)]
    pub(super) fn write<S: Sink>(&self, out: &mut S) -> Option<usize> {
        let needed = (self.kind != kind::BYTES)
            | self.is_reply
            | self.has_headers
            | self.properties.is_some();
        if !needed {
            return None;
        }
        // The block's type, which is zero, is the high byte of its length.
        let block = out.hole(&[1]);
        let block_start = out.position();
        let stream = write::open(out, tag::STREAM);
        let flags = if self.is_reply { REPLY_FLAG } else { 0 };
        write::scalar(out, tag::BYTES, [self.kind, flags]);
        let outer = write::open(out, tag::MAP);
        let mut sequence_number_at = None;
        if self.has_headers {
            key(out, b"h\0");
            let headers = write::open(out, tag::MAP);
            self.write_own_headers(out);
            sequence_number_at = self.write_stamps(out);
            integer(out, b"ex\0", self.expiration);
            out.close(headers);
        }
        if let Some(properties) = self.properties {
            key(out, b"p\0");
            write::map(out, properties, 0);
        }
        out.close(outer);
        out.close(stream);
        let block_len = out.position() - block_start;
        out.limit("block of headers and properties", block_len, MAX_BLOCK_LEN);
        S::fill(block, block_len);
        sequence_number_at
    }

    #[inline(always)]
    fn write_own_headers(&self, out: &mut impl Sink) {
        let (headers, stamps) = (self.headers, self.stamps);
        text(out, b"mi\0", headers.app_message_id);
        text(out, b"mt\0", headers.app_message_type);
        if stamps.correlation_id.is_none() {
            text(out, b"ci\0", headers.correlation_id);
        }
        text(out, b"si\0", headers.sender_id);
        text(out, b"ct\0", headers.http_content_type);
        text(out, b"ce\0", headers.http_content_encoding);
        integer(out, b"ts\0", headers.sender_timestamp);
        integer(out, b"sn\0", headers.sequence_number);
        if stamps.reply_to.is_none() {
            reply_to(out, headers.reply_to);
        }
        text(out, b"bag\0", headers.baggage);
        if let Some(context) = &headers.creation_context {
            key(out, b"ctx\0");
            write::begin(out, tag::BYTES, context.encoded_len());
            context.write(out);
        }
    }

    /// Like the vendor's client, puts what the library adds after what the application set.
    #[inline(always)]
    fn write_stamps(&self, out: &mut impl Sink) -> Option<usize> {
        let (headers, stamps) = (self.headers, self.stamps);
        reply_to(out, stamps.reply_to);
        text(out, b"ci\0", stamps.correlation_id);
        if headers.sender_id.is_none() {
            text(out, b"si\0", stamps.sender_id);
        }
        if headers.sender_timestamp.is_none() {
            integer(out, b"ts\0", stamps.sender_timestamp);
        }
        if stamps.sequence_number && headers.sequence_number.is_none() {
            integer(out, b"sn\0", Some(0));
            return Some(out.position() - size_of::<i64>());
        }
        None
    }
}

#[inline(always)]
fn key<const N: usize>(out: &mut impl Sink, name: &[u8; N]) {
    write::scalar(out, tag::STRING, *name);
}

#[inline(always)]
fn text<const N: usize>(out: &mut impl Sink, name: &[u8; N], value: Option<Text<'_>>) {
    if let Some(value) = value {
        key(out, name);
        write::string(out, value);
    }
}

#[inline(always)]
fn integer<const N: usize>(out: &mut impl Sink, name: &[u8; N], value: Option<i64>) {
    if let Some(value) = value {
        key(out, name);
        write::scalar(out, tag::SIGNED, value.to_be_bytes());
    }
}

#[inline(always)]
fn reply_to(out: &mut impl Sink, value: Option<Destination<'_>>) {
    if let Some(value) = value {
        key(out, b"rt\0");
        write::destination(out, value);
    }
}
