//! A new frame header in front of an unchanged body.
//!
//! ```text
//! topic, [contents summary], priority | guaranteed fields | the other parameters | name span
//! ```

use core::iter;

use crate::frame::{FIXED_HEADER_LEN, flag};
use crate::parameter::{self, Parameter, Parameters, id};
use crate::wire::{Cursor, Measure, Sink};
use crate::{
    Destination, EncodeError, Frame, GuaranteedHeader, MAX_FRAME_LEN, MAX_TOPIC_LEN, MessageView,
};

/// An encoded message with its guaranteed fields replaced, measured and ready to be written.
///
/// Those fields change with every transmission and the rest never does. So a publisher encodes a
/// message once and reframes it to send and resend it, and a broker reframes what it stored to
/// deliver it.
///
/// ```
/// # use spinwire_codec::{Frame, GuaranteedHeader, MessageView, Reframer};
/// # let stored = b"\x03\x8d\0\xff\0\0\0\x12\0\0\0\x14\x98\x06t/a\0hi";
/// let header = GuaranteedHeader { flow_id: Some(7), message_id: 1, ..Default::default() };
/// let reframer = Reframer::new(&MessageView::parse(Frame::parse(stored)?)?, Some(&header))?;
/// let mut buffer = [0; 128];
/// reframer.write(&mut buffer);
///
/// let sent = MessageView::parse(Frame::parse(&buffer)?)?;
/// assert_eq!(sent.guaranteed_header()?, Some(header));
/// assert_eq!(sent.attachment(), b"hi");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Reframer<'a> {
    frame: Frame<'a>,
    /// The parameters that go before the guaranteed fields, and the rest.
    usual: &'a [u8],
    others: Parameters<'a>,
    guaranteed: Option<(&'a GuaranteedHeader, [u8; 3])>,
    header_len: usize,
}

impl<'a> Reframer<'a> {
    /// Measures `message` with these guaranteed fields, or with none as a direct message. Any that
    /// it has now are dropped.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn new(
        message: &MessageView<'a>,
        guaranteed: Option<&'a GuaranteedHeader>,
    ) -> Result<Self, EncodeError> {
        let mut others = message.frame().parameters();
        others.take_usual();
        let mut reframer = Self {
            usual: others.taken_since(message.frame().parameters()),
            others,
            frame: message.frame(),
            guaranteed: guaranteed.map(|header| (header, name_span(message))),
            header_len: FIXED_HEADER_LEN,
        };
        let mut measure = Measure::default();
        measure.limit("topic", message.topic().len(), MAX_TOPIC_LEN);
        reframer.write_parameters(&mut measure);
        reframer.header_len += measure.finish()?;
        match reframer.frame_len() {
            len if len > MAX_FRAME_LEN => Err(EncodeError::FrameTooLarge(len)),
            _ => Ok(reframer),
        }
    }

    /// The size of the new header.
    #[inline]
    pub fn header_len(&self) -> usize {
        self.header_len
    }

    /// The size of the new frame.
    #[inline]
    pub fn frame_len(&self) -> usize {
        self.header_len + self.frame.body().len()
    }

    /// Writes the frame at the start of `buffer`.
    ///
    /// # Panics
    /// If `buffer` is shorter than [`frame_len`](Self::frame_len).
    #[inline(always)]
    pub fn write(&self, buffer: &mut [u8]) {
        let (header, body) = buffer[..self.frame_len()].split_at_mut(self.header_len);
        self.write_header(header);
        body.copy_from_slice(self.frame.body());
    }

    /// Writes just the header, for a caller that sends [`Frame::body`] from where it lies.
    ///
    /// # Panics
    /// If `buffer` is shorter than [`header_len`](Self::header_len).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn write_header(&self, buffer: &mut [u8]) {
        let old = self.frame.as_bytes();
        let flags = old[0] & !flag::GUARANTEED | self.guaranteed.map_or(0, |_| flag::GUARANTEED);
        let out = &mut Cursor::new(&mut buffer[..self.header_len]);
        out.put_all([
            &[flags, old[1], old[2], old[3]],
            &(self.header_len as u32).to_be_bytes(),
            &(self.frame_len() as u32).to_be_bytes(),
        ]);
        self.write_parameters(out);
    }

    #[inline(always)]
    fn write_parameters(&self, out: &mut impl Sink) {
        out.put_slice(self.usual);
        if let Some((header, _)) = self.guaranteed {
            header.write(out);
        }
        if !self.others.is_empty() {
            out.lend(|out| copy_others(out, self.others));
        }
        if let Some((_, name_span)) = self.guaranteed {
            out.put(name_span);
        }
    }
}

/// Copies the parameters that are not guaranteed fields.
#[inline(never)]
fn copy_others(out: &mut impl Sink, mut parameters: Parameters<'_>) {
    while let Some((parameter, bytes)) = parameters.next_with_bytes() {
        match parameter.id {
            id::EXTENDED => copy_other_entries(out, &parameter, bytes[0]),
            id::TOPIC_NAME_SPAN | id::QUEUE_NAME_SPAN => {}
            id if GuaranteedHeader::owns(id) => {}
            _ => out.put_slice(bytes),
        }
    }
}

/// The lightweight parameter that says where the destination's name lies in the topic.
#[inline(always)]
fn name_span(message: &MessageView<'_>) -> [u8; 3] {
    let (id, name) = match message.destination() {
        Destination::Topic(name) => (id::TOPIC_NAME_SPAN, name),
        Destination::Queue(name) => (id::QUEUE_NAME_SPAN, name),
    };
    [
        id | 2,
        (message.topic().len() - name.len()) as u8,
        name.len() as u8,
    ]
}

/// Copies an extended parameter without its guaranteed fields, if it holds anything else.
fn copy_other_entries(out: &mut impl Sink, parameter: &Parameter<'_>, first_byte: u8) {
    let others = || {
        let mut entries = parameter.extended();
        iter::from_fn(move || entries.next_with_bytes())
            .filter_map(|(id, bytes)| (!GuaranteedHeader::owns_extended(id)).then_some(bytes))
    };
    let len = others().map(<[u8]>::len).sum();
    if len != 0 {
        parameter::begin(out, first_byte, len);
        others().for_each(|bytes| out.put_slice(bytes));
    }
}
