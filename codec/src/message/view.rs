//! A received message.

use core::fmt;
use core::time::Duration;

use super::metadata::{Metadata, kind};
use super::section;
use crate::frame::flag;
use crate::parameter::{Parameter, Parameters, extended_id, id};
use crate::sdt::read::Field;
use crate::sdt::tag;
use crate::wire::{exact, short_uint};
use crate::{
    ClassOfService, DecodeError, Destination, Frame, GuaranteedHeader, Headers, Map, NameSpan,
    Payload, Stream, Text, TraceContext, Value,
};

/// A message, borrowed from the bytes that it arrived in.
///
/// Parsing finds the topic and the body's sections. Everything else is read when it is asked for,
/// which is why those accessors can fail: brokers pass on whatever a publisher put there.
#[derive(Clone, Copy)]
pub struct MessageView<'a> {
    frame: Frame<'a>,
    topic: Text<'a>,
    body: Body<'a>,
}

/// The header parameter that says how the body is divided.
#[derive(Clone, Copy)]
enum Sections<'a> {
    Summary(&'a [u8]),
    AttachmentLength(&'a [u8]),
}

/// What the header says about where things are.
#[derive(Clone, Copy)]
struct Outline<'a> {
    topic: &'a [u8],
    sections: Option<Sections<'a>>,
}

impl<'a> Outline<'a> {
    #[inline(always)]
    fn from_usual(parameters: &mut Parameters<'a>) -> Self {
        let (topic, summary) = parameters.take_usual();
        Self {
            topic: topic.unwrap_or_default(),
            sections: summary.map(Sections::Summary),
        }
    }

    #[inline(never)]
    fn from_any(mut parameters: Parameters<'a>) -> Result<Self, DecodeError> {
        let mut outline = Self::from_usual(&mut parameters);
        while let Some(parameter) = parameters.next()? {
            outline.note(&parameter)?;
        }
        Ok(outline)
    }

    #[inline(always)]
    fn note(&mut self, parameter: &Parameter<'a>) -> Result<(), DecodeError> {
        match parameter.id {
            id::TOPIC => self.topic = parameter.value,
            id::CONTENTS => self.sections = Some(Sections::Summary(parameter.value)),
            id::ATTACHMENT_LENGTH => {
                self.sections = Some(Sections::AttachmentLength(parameter.value))
            }
            id::RESPONSE => return Err(DecodeError::Rejection),
            _ => parameter.check_understood()?,
        }
        Ok(())
    }

    #[inline(always)]
    fn view(self, frame: Frame<'a>) -> Result<MessageView<'a>, DecodeError> {
        let body = match self.sections {
            None => Body {
                attachment: frame.body(),
                ..Body::default()
            },
            Some(Sections::Summary(summary)) => Body::from_summary(summary, frame.body())?,
            Some(Sections::AttachmentLength(len)) => {
                Body::from_attachment_length(len, frame.body())?
            }
        };
        // The last byte is the NUL; the vendor's client drops it unseen too.
        let topic = Text::from_bytes(self.topic.split_last().map_or(self.topic, |(_, name)| name));
        Ok(MessageView { frame, topic, body })
    }
}

#[derive(Clone, Copy, Default)]
struct Body<'a> {
    xml: &'a [u8],
    attachment: &'a [u8],
    metadata: &'a [u8],
}

impl<'a> Body<'a> {
    #[inline(always)]
    fn from_summary(mut summary: &[u8], mut rest: &'a [u8]) -> Result<Self, DecodeError> {
        let mut body = Self::default();
        while let &[entry, ref after @ ..] = summary {
            let len;
            (len, summary) = match (entry & 0x0f, after) {
                (2, [a, after @ ..]) => (usize::from(*a), after),
                (size @ 3..=5, _) if after.len() >= usize::from(size - 1) => {
                    let (len, after) = after.split_at(usize::from(size - 1));
                    (short_uint(len), after)
                }
                _ => return Err(DecodeError::Malformed("contents summary")),
            };
            let bytes = rest.split_off(..len).ok_or(DecodeError::SectionsOverrun)?;
            match entry & 0xf0 {
                section::ATTACHMENT => body.attachment = bytes,
                section::METADATA => body.metadata = bytes,
                section::XML => body.xml = bytes,
                _ => {}
            }
        }
        Ok(body)
    }

    /// The form that came before summaries: XML, then an attachment of the given length.
    #[inline(always)]
    fn from_attachment_length(length: &[u8], bytes: &'a [u8]) -> Result<Self, DecodeError> {
        if !(1..=4).contains(&length.len()) {
            return Err(DecodeError::Malformed("attachment length"));
        }
        let xml_len = bytes.len().checked_sub(short_uint(length));
        let (xml, attachment) = bytes.split_at(xml_len.ok_or(DecodeError::SectionsOverrun)?);
        Ok(Self {
            xml,
            attachment,
            metadata: &[],
        })
    }
}

impl<'a> MessageView<'a> {
    /// Parses a frame of [`Protocol::MESSAGE`](crate::Protocol::MESSAGE). A broker's rejection
    /// shares that protocol, and gives [`DecodeError::Rejection`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let mut parameters = frame.parameters();
        let mut outline = Outline::from_usual(&mut parameters);
        if !parameters.is_empty() {
            // From the start, so that what has been read need not be kept in memory for this.
            outline = Outline::from_any(frame.parameters())?;
        }
        outline.view(frame)
    }

    /// The message that `stream` starts with, if it is all there and is of the commonest kind: direct,
    /// with no discard indication, and with nothing in its frame header but the topic, the contents
    /// summary and the priority. For any other frame, use [`Frame::split`] and [`parse`](Self::parse).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn parse_plain(stream: &'a [u8]) -> Option<Self> {
        if !Frame::starts_message(stream, flag::GUARANTEED | flag::DISCARD_INDICATION, 0) {
            return None;
        }
        let frame = Frame::parse(stream).ok()?;
        let mut parameters = frame.parameters();
        let (topic, summary) = parameters.take_usual();
        let outline = Outline {
            topic: topic?,
            sections: summary.map(Sections::Summary),
        };
        parameters.is_empty().then_some(outline)?.view(frame).ok()
    }

    /// As [`parse`](Self::parse) and [`guaranteed_header`](Self::guaranteed_header), in one pass.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn parse_guaranteed(frame: Frame<'a>) -> Result<(Self, GuaranteedHeader), DecodeError> {
        let mut parameters = frame.parameters();
        let mut outline = Outline::from_usual(&mut parameters);
        let header = GuaranteedHeader::read(parameters, |other| outline.note(other))?;
        Ok((outline.view(frame)?, header))
    }

    /// The frame that holds the message.
    #[inline]
    pub fn frame(&self) -> Frame<'a> {
        self.frame
    }

    /// The topic as it is on the wire, where a queue's name has a prefix.
    #[inline]
    pub fn topic(&self) -> Text<'a> {
        self.topic
    }

    /// The topic or queue that the message was sent to.
    pub fn destination(&self) -> Destination<'a> {
        Destination::from_wire_topic(self.topic)
    }

    /// The payload, by the kind that its sender declared.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn payload(&self) -> Result<Payload<'a>, DecodeError> {
        let mut attachment = self.body.attachment;
        if attachment.is_empty() {
            return Ok(Payload::Absent);
        }
        let kind = Metadata::parse(self.body.metadata)?.kind;
        if kind & kind::COMPRESSED != 0 && self.is_deflated()? {
            return Err(DecodeError::CompressedPayload);
        }
        if !matches!(kind, kind::TEXT | kind::MAP | kind::STREAM) {
            return Ok(Payload::Bytes(attachment));
        }
        let field = Field::take(&mut attachment)?;
        match (kind, field.tag) {
            (kind::TEXT, tag::STRING) => field.text().map(Payload::Text),
            (kind::MAP, tag::MAP) => Ok(Payload::Map(Map::encoded(field.contents, 1))),
            (kind::STREAM, tag::STREAM) => Ok(Payload::Stream(Stream::encoded(field.contents, 1))),
            _ => Err(DecodeError::Malformed("payload: not of its declared kind")),
        }
    }

    #[cold]
    fn is_deflated(self) -> Result<bool, DecodeError> {
        let encoding = self.headers()?.http_content_encoding;
        Ok(encoding.is_some_and(|encoding| encoding.as_bytes().ends_with(b"deflate")))
    }

    /// The payload's bytes as they are on the wire, with the framing of text, a map or a stream.
    /// For a bytes message this is the payload, and the cheapest way to it.
    #[inline]
    pub fn attachment(&self) -> &'a [u8] {
        self.body.attachment
    }

    /// The XML part, which a message may have beside its payload.
    #[inline]
    pub fn xml(&self) -> Option<&'a [u8]> {
        Some(self.body.xml).filter(|xml| !xml.is_empty())
    }

    /// All end-to-end headers, read in one pass.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn headers(&self) -> Result<Headers<'a>, DecodeError> {
        Metadata::parse(self.body.metadata)?.headers()
    }

    /// The user properties, if a map of them was attached.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn properties(&self) -> Result<Option<Map<'a>>, DecodeError> {
        Metadata::parse(self.body.metadata)?.properties()
    }

    /// The user property with this name.
    #[inline]
    pub fn property(&self, name: &str) -> Result<Option<Value<'a>>, DecodeError> {
        self.properties()?.map_or(Ok(None), |map| map.get(name))
    }

    /// Whether the sender marked the message as a reply.
    #[inline]
    pub fn is_reply(&self) -> bool {
        Metadata::parse(self.body.metadata).is_ok_and(|metadata| metadata.is_reply)
    }

    /// The priority, if the sender gave one.
    pub fn priority(&self) -> Option<u8> {
        self.integer(id::PRIORITY).map(u8::from_be_bytes)
    }

    /// How long queues keep the message, if there is a limit.
    pub fn time_to_live(&self) -> Option<Duration> {
        let ms = u64::from_be_bytes(self.integer(id::TIME_TO_LIVE)?);
        (ms != 0).then(|| Duration::from_millis(ms))
    }

    /// The broker's count of messages on this topic, if it keeps one.
    pub fn topic_sequence_number(&self) -> Option<u64> {
        self.integer(id::TOPIC_SEQUENCE_NUMBER)
            .map(u64::from_be_bytes)
    }

    /// The user data from the frame header.
    pub fn user_data(&self) -> Option<&'a [u8]> {
        self.parameter(id::USER_DATA)
    }

    /// The span of the last hop.
    pub fn transport_context(&self) -> Result<Option<TraceContext<'a>>, DecodeError> {
        let context = self.frame.find_extended(extended_id::TRANSPORT_CONTEXT)?;
        context.map(TraceContext::parse).transpose()
    }

    /// The class of service.
    pub fn class_of_service(&self) -> ClassOfService {
        match self.frame.as_bytes()[2] >> 4 & 0x3 {
            0 => ClassOfService::One,
            1 => ClassOfService::Two,
            _ => ClassOfService::Three,
        }
    }

    /// Whether messages before this one were dropped because the subscriber was too slow.
    #[inline]
    pub fn discard_indication(&self) -> bool {
        self.frame.has_flag(flag::DISCARD_INDICATION)
    }

    /// Whether a broker may skip the message for a newer one on the same topic.
    #[inline]
    pub fn eliding_eligible(&self) -> bool {
        self.frame.has_flag(flag::ELIDING_ELIGIBLE)
    }

    /// Whether the message is meant for just one of the matching subscribers.
    #[inline]
    pub fn deliver_to_one(&self) -> bool {
        self.frame.has_flag(flag::DELIVER_TO_ONE)
    }

    /// Whether a queue may move the message to its dead message queue.
    #[inline]
    pub fn dmq_eligible(&self) -> bool {
        self.frame.has_flag(flag::DMQ_ELIGIBLE)
    }

    /// Whether this is a guaranteed message and not a direct one.
    #[inline]
    pub fn is_guaranteed(&self) -> bool {
        self.frame.has_flag(flag::GUARANTEED)
    }

    /// The ids and flags of a guaranteed message, read in one pass. `None` for a direct one.
    #[inline]
    pub fn guaranteed_header(&self) -> Result<Option<GuaranteedHeader>, DecodeError> {
        let header = self
            .is_guaranteed()
            .then(|| GuaranteedHeader::parse(self.frame));
        header.transpose()
    }

    /// Where the sender of a guaranteed message says that the destination's name lies in
    /// [`topic`](Self::topic). It is for diagnostics: nothing here relies on it.
    pub fn name_span(&self) -> Option<NameSpan> {
        let queue = self.integer(id::QUEUE_NAME_SPAN).map(NameSpan::Queue);
        queue.or_else(|| self.integer(id::TOPIC_NAME_SPAN).map(NameSpan::Topic))
    }

    /// The encoded list of the body's sections, for diagnostics.
    pub fn contents_summary(&self) -> Option<&'a [u8]> {
        self.parameter(id::CONTENTS)
    }

    fn parameter(&self, id: u8) -> Option<&'a [u8]> {
        // `parse` has walked all the parameters, so this walk cannot fail.
        self.frame.find(id).ok().flatten()
    }

    fn integer<const N: usize>(&self, id: u8) -> Option<[u8; N]> {
        exact(self.parameter(id)?, "integer parameter").ok()
    }
}

impl fmt::Debug for MessageView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Message")
            .field("topic", &self.topic)
            .field("attachment_len", &self.body.attachment.len())
            .finish_non_exhaustive()
    }
}
