//! Distributed-tracing context.
//!
//! ```text
//! | version, sampling | trace id | span id | injection | zero | state length | state |
//! | 1                 | 16       | 8       | 1         | 4    | 2            |       |
//! ```

use crate::wire::{Sink, take, take_array};
use crate::{DecodeError, Text};

const VERSION: u8 = 0x10;
const SAMPLING_MASK: u8 = 0x0c;
const SAMPLED: u8 = 0x04;
const FIXED_LEN: usize = 32;

/// The standard by which a [`TraceContext`] was put into the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Injection(pub u8);

impl Injection {
    /// SMF's own.
    pub const SMF: Self = Self(0);
    /// W3C Trace Context, the usual one.
    pub const W3C: Self = Self(1);
}

/// The span that a message belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TraceContext<'a> {
    /// The trace.
    pub trace_id: [u8; 16],
    /// The span within it.
    pub span_id: [u8; 8],
    /// Whether the trace is being recorded.
    pub sampled: bool,
    /// How the context was injected.
    pub injection: Injection,
    /// The W3C `tracestate` value; empty if there is none.
    pub state: Text<'a>,
}

impl<'a> TraceContext<'a> {
    pub(super) fn parse(mut bytes: &'a [u8]) -> Result<Self, DecodeError> {
        const WHAT: &str = "trace context";
        let rest = &mut bytes;
        let [flags] = take_array(rest, WHAT)?;
        let trace_id = take_array(rest, WHAT)?;
        let span_id = take_array(rest, WHAT)?;
        let [injection, _, _, _, _, high, low] = take_array(rest, WHAT)?;
        let state = take(rest, u16::from_be_bytes([high, low]).into(), WHAT)?;
        Ok(Self {
            trace_id,
            span_id,
            sampled: flags & SAMPLING_MASK == SAMPLED,
            injection: Injection(injection),
            state: Text::from_bytes(state),
        })
    }

    #[inline(always)]
    pub(super) fn encoded_len(&self) -> usize {
        FIXED_LEN + self.state.len()
    }

    #[inline(always)]
    pub(super) fn write(&self, out: &mut impl Sink) {
        out.limit("trace state", self.state.len(), u16::MAX.into());
        out.put([VERSION | if self.sampled { SAMPLED } else { 0 }]);
        out.put(self.trace_id);
        out.put(self.span_id);
        out.put([self.injection.0, 0, 0, 0, 0]);
        out.put((self.state.len() as u16).to_be_bytes());
        out.put_slice(self.state.as_bytes());
    }
}
