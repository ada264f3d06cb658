//! A broker's verdict on a request or a message.

use super::sealed;
use crate::frame::write_control;
use crate::parameter::{self, REQUIRED, id};
use crate::wire::{Sink, take_array};
use crate::{DecodeError, Frame, MAX_TOPIC_LEN, Protocol, Text};

/// A status code and its text. Many failures share a code, so the text carries the meaning.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response<'a> {
    /// 200 for success; anything else is a failure.
    pub code: u32,
    /// The broker's words.
    pub text: Text<'a>,
}

impl<'a> Response<'a> {
    /// Success.
    pub const OK: Self = Self::new(200, "OK");

    /// A response with this code and text.
    pub const fn new(code: u32, text: &'a str) -> Self {
        Self {
            code,
            text: Text::from_bytes(text.as_bytes()),
        }
    }

    /// Whether the request succeeded.
    pub fn is_ok(&self) -> bool {
        self.code == Self::OK.code
    }

    pub(super) fn of(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let missing = DecodeError::Malformed("response: it has no status code");
        Self::parse(frame.find(id::RESPONSE)?.ok_or(missing)?)
    }

    #[inline]
    pub(crate) fn parse(mut value: &'a [u8]) -> Result<Self, DecodeError> {
        Ok(Self {
            code: u32::from_be_bytes(take_array(&mut value, "response")?),
            text: Text::without_nul(value),
        })
    }

    pub(crate) fn write(&self, out: &mut impl Sink) {
        parameter::begin(out, id::RESPONSE, size_of::<u32>() + self.text.len());
        out.put(self.code.to_be_bytes());
        out.put_slice(self.text.as_bytes());
    }
}

impl Default for Response<'_> {
    fn default() -> Self {
        Self::OK
    }
}

/// A broker's refusal of a direct message. It does not say which one, at most its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rejection<'a> {
    /// Why.
    pub response: Response<'a>,
    /// The refused message's topic.
    pub topic: Option<Text<'a>>,
}

impl<'a> Rejection<'a> {
    /// Parses a frame for which [`MessageView::parse`](crate::MessageView::parse) gave
    /// [`DecodeError::Rejection`].
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        Ok(Self {
            response: Response::of(frame)?,
            topic: frame.find(id::TOPIC)?.map(Text::without_nul),
        })
    }
}

impl sealed::Write for Rejection<'_> {
    fn write<S: Sink>(&self, out: &mut S) {
        let parameters = |out: &mut S| {
            self.response.write(out);
            if let Some(topic) = self.topic {
                out.limit("topic", topic.len(), MAX_TOPIC_LEN);
                parameter::begin(out, REQUIRED | id::TOPIC, topic.len() + 1);
                out.put_cstring(topic.as_bytes());
            }
        };
        write_control(out, Protocol::MESSAGE.0, parameters, |_| {});
    }
}
