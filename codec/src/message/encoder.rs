//! Turning a message into a frame, byte for byte as the vendor's client does.
//!
//! Everything here is inlined into its caller, so that the parts which a message lacks are
//! compiled away and a bare message costs two copies and a few stores. Debug builds call it
//! instead, which keeps them quick to compile.

use core::ops::Range;

use super::metadata::{OutgoingMetadata, kind};
use super::section;
use crate::frame::{FIXED_HEADER_LEN, MUST_UNDERSTAND, VERSION};
use crate::parameter::{self, EXTENDED_HEADER_LEN, REQUIRED, extended_id, id};
use crate::sdt::{tag, write};
use crate::wire::{Cursor, Measure, Sink};
use crate::{CheckedDestination, EncodeError, MAX_FRAME_LEN, Outgoing, Payload, Protocol, Stamps};

const HOP_LIMIT: u8 = 255;
const MAX_USER_DATA_LEN: usize = 36;

/// A message that has been checked and measured, ready to be written in place.
#[derive(Debug)]
// In a `Result`, the error overlays the first fields. If a reference were among them, the compiler
// would lose track of what it points to, and could no longer drop the unused parts.
#[repr(C)]
pub struct Encoder<'m, 'a> {
    attachment_len: usize,
    metadata_len: usize,
    header_len: usize,
    destination: CheckedDestination<'m>,
    message: &'m Outgoing<'a>,
    stamps: &'m Stamps<'a>,
    /// Whether the attachment is left for the caller to fill.
    has_gap: bool,
}

/// Where the parts that are filled in later lie in a written frame.
#[derive(Clone, Debug)]
pub struct Layout {
    /// The attachment.
    pub attachment: Range<usize>,
    /// The offset of the big-endian `i64` that [`Stamps::sequence_number`] asked for. It is filled
    /// in last, so that numbers follow the order on the wire and a refused send leaves no gap.
    pub sequence_number: Option<usize>,
}

impl<'m, 'a> Encoder<'m, 'a> {
    /// Checks and measures `message`.
    #[inline(always)]
    pub fn new(
        destination: impl Into<CheckedDestination<'m>>,
        message: &'m Outgoing<'a>,
        stamps: &'m Stamps<'a>,
    ) -> Result<Self, EncodeError> {
        Self::with_gap(destination, message, stamps, None)
    }

    /// As [`new`](Self::new). Given a `gap`, that many raw bytes take the place of the message's
    /// payload, and the caller fills them in at [`Layout::attachment`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn with_gap(
        destination: impl Into<CheckedDestination<'m>>,
        message: &'m Outgoing<'a>,
        stamps: &'m Stamps<'a>,
        gap: Option<usize>,
    ) -> Result<Self, EncodeError> {
        let attachment_len = match gap {
            Some(len) if len > MAX_FRAME_LEN => return Err(EncodeError::FrameTooLarge(len)),
            Some(len) => len,
            None => {
                let mut measure = Measure::default();
                write_payload(&mut measure, message.payload);
                measure.finish()?
            }
        };
        let mut encoder = Self {
            destination: destination.into(),
            message,
            stamps,
            has_gap: gap.is_some(),
            attachment_len,
            metadata_len: 0,
            header_len: 0,
        };
        let mut measure = Measure::default();
        encoder.metadata().write(&mut measure);
        encoder.metadata_len = measure.finish()?;
        let mut measure = Measure::default();
        encoder.write_parameters(&mut measure);
        encoder.header_len = FIXED_HEADER_LEN + measure.finish()?;
        match encoder.frame_len() {
            len if len > MAX_FRAME_LEN => Err(EncodeError::FrameTooLarge(len)),
            _ => Ok(encoder),
        }
    }

    /// The size of the frame.
    #[inline(always)]
    pub fn frame_len(&self) -> usize {
        self.header_len + self.message.xml.len() + self.attachment_len + self.metadata_len
    }

    /// Writes the frame at the start of `buffer`.
    ///
    /// # Panics
    /// If `buffer` is shorter than [`frame_len`](Self::frame_len).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write(&self, buffer: &mut [u8]) -> Layout {
        let message = self.message;
        let out = &mut Cursor::new(&mut buffer[..self.frame_len()]);
        let start_of_header = [
            VERSION | message.flags,
            MUST_UNDERSTAND | Protocol::MESSAGE.0,
            (message.class_of_service as u8 - 1) << 4,
            HOP_LIMIT,
        ];
        out.put_all([
            &start_of_header,
            &(self.header_len as u32).to_be_bytes(),
            &(self.frame_len() as u32).to_be_bytes(),
        ]);
        self.write_parameters(out);
        if !message.xml.is_empty() {
            out.put_slice(message.xml);
        }
        let start = out.position();
        if self.has_gap {
            out.skip(self.attachment_len);
        } else {
            write_payload(out, message.payload);
        }
        Layout {
            attachment: start..start + self.attachment_len,
            sequence_number: self.metadata().write(out),
        }
    }

    #[inline(always)]
    fn metadata(&self) -> OutgoingMetadata<'m, 'a> {
        let (message, stamps) = (self.message, self.stamps);
        let expiration = message.headers.expiration;
        let expiration = expiration.filter(|&at| at != 0 && message.time_to_live_ms == 0);
        OutgoingMetadata {
            kind: match message.payload {
                _ if self.has_gap => kind::BYTES,
                Payload::Absent | Payload::Bytes(_) => kind::BYTES,
                Payload::Text(_) => kind::TEXT,
                Payload::Map(_) => kind::MAP,
                Payload::Stream(_) => kind::STREAM,
            },
            is_reply: message.is_reply | stamps.is_reply,
            has_headers: message.has_headers | expiration.is_some() | stamps.has_headers(),
            headers: &message.headers,
            stamps,
            expiration,
            properties: message.properties,
        }
    }

    #[inline(always)]
    fn write_parameters(&self, out: &mut impl Sink) {
        let message = self.message;
        self.destination.write(out);
        self.write_contents_summary(out);
        out.put([id::PRIORITY, 3, message.priority]);
        if let Some(context) = &message.transport_context
            && !self.stamps.omit_transport_context
        {
            let len = context.encoded_len();
            parameter::begin(out, id::EXTENDED, EXTENDED_HEADER_LEN + len);
            parameter::begin_extended(out, extended_id::TRANSPORT_CONTEXT, "trace context", len);
            context.write(out);
        }
        if message.time_to_live_ms != 0 {
            parameter::begin(out, id::TIME_TO_LIVE, size_of::<u64>());
            out.put(message.time_to_live_ms.to_be_bytes());
        }
        if !message.user_data.is_empty() {
            out.limit("user data", message.user_data.len(), MAX_USER_DATA_LEN);
            parameter::begin(out, id::USER_DATA, message.user_data.len());
            out.put_slice(message.user_data);
        }
    }

    /// Lists the body's sections, unless the body is just the attachment.
    #[inline(always)]
    fn write_contents_summary(&self, out: &mut impl Sink) {
        #[inline(always)]
        fn entry(out: &mut impl Sink, section: u8, len: usize) {
            let [a, b, c, d] = (len as u32).to_be_bytes();
            match len {
                0 => {}
                1..=0xff => out.put([section | 2, d]),
                0x100..=0xffff => out.put([section | 3, c, d]),
                _ => out.put([section | 5, a, b, c, d]),
            }
        }

        #[inline(always)]
        fn entries(out: &mut impl Sink, encoder: &Encoder<'_, '_>) {
            entry(out, section::XML, encoder.message.xml.len());
            entry(out, section::ATTACHMENT, encoder.attachment_len);
            entry(out, section::METADATA, encoder.metadata_len);
        }

        if self.message.xml.len() + self.metadata_len != 0 {
            let mut measure = Measure::default();
            entries(&mut measure, self);
            out.put([REQUIRED | id::CONTENTS, measure.position() as u8 + 2]);
            entries(out, self);
        }
    }
}

#[inline(always)]
fn write_payload(out: &mut impl Sink, payload: Payload<'_>) {
    match payload {
        Payload::Absent => {}
        Payload::Bytes(bytes) => out.put_slice(bytes),
        Payload::Text(text) => {
            let field = write::open(out, tag::STRING);
            out.put_cstring(text.as_bytes());
            out.close(field);
        }
        Payload::Map(map) => out.lend(|out| write::nested_map(out, map, 0)),
        Payload::Stream(stream) => out.lend(|out| write::stream(out, stream, 0)),
    }
}
