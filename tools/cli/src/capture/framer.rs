//! Frames out of a stream that may have holes, start anywhere, or not be SMF at all.

use std::mem;

use anyhow::Result;
use spinwire_codec::{DecodeError, Frame, MAX_FRAME_LEN, MessageView, Protocol, Split};

use super::Finding;
use crate::json;

/// The longest header that a search believes in.
const MAX_HEADER_LEN: u32 = 128 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// At the first byte of a connection, which settles whether it is SMF.
    Opening,
    /// Looking for a frame boundary.
    Searching,
    /// At a frame boundary.
    InStep,
    /// Some other protocol.
    Foreign,
}

pub(super) struct Framer {
    state: State,
    buffer: Vec<u8>,
    /// Whether any frame was found. Until then the stream may be anything, and nothing is reported.
    is_smf: bool,
    /// Bytes passed over before the first frame.
    skipped: u64,
    /// Bytes missing from the capture before the first frame.
    missing: u64,
}

/// Takes a framer's findings.
pub(super) type Report<'r> = &'r mut dyn FnMut(Finding<'_>) -> Result<()>;

impl Framer {
    pub(super) fn new(from_the_start: bool) -> Self {
        Self {
            state: match from_the_start {
                true => State::Opening,
                false => State::Searching,
            },
            buffer: Vec::new(),
            is_smf: false,
            skipped: 0,
            missing: 0,
        }
    }

    pub(super) fn is_smf(&self) -> bool {
        self.is_smf
    }

    pub(super) fn is_foreign(&self) -> bool {
        self.state == State::Foreign
    }

    pub(super) fn held(&self) -> usize {
        self.buffer.capacity()
    }

    pub(super) fn push(&mut self, bytes: &[u8], report: Report<'_>) -> Result<()> {
        self.buffer.extend_from_slice(bytes);
        self.cut(true, report)
    }

    /// The stream breaks off here, and `missing` bytes that were sent next are not to be had.
    pub(super) fn interrupt(&mut self, missing: u64, report: Report<'_>) -> Result<()> {
        self.cut(false, report)?;
        let partial = mem::take(&mut self.buffer).len();
        if !self.is_foreign() {
            self.state = State::Searching;
        }
        match (self.is_smf, missing, partial) {
            (false, ..) => self.missing += missing,
            (true, 0, 0) => {}
            (true, 0, _) => report(Finding::Loss(format!(
                "the stream ends {partial} bytes into a frame"
            )))?,
            (true, ..) => report(gap(missing))?,
        }
        Ok(())
    }

    /// Reports the whole frames in the buffer, and keeps what may yet become one.
    fn cut(&mut self, more_to_come: bool, report: Report<'_>) -> Result<()> {
        let mut buffer = mem::take(&mut self.buffer);
        let mut rest = &buffer[..];
        while !rest.is_empty() {
            match self.state {
                State::Foreign => rest = &[],
                State::InStep => match Frame::split(rest, MAX_FRAME_LEN) {
                    Ok(Split::Frame(frame)) => {
                        rest = &rest[frame.as_bytes().len()..];
                        report(Finding::Frame(frame))?;
                    }
                    Ok(Split::Partial { .. }) => break,
                    Err(error) => {
                        self.state = State::Searching;
                        report(Finding::Loss(error.to_string()))?;
                    }
                },
                State::Opening | State::Searching => match starts_with_frame(rest) {
                    Some(true) => self.fall_in_step(report)?,
                    None if more_to_come => break,
                    Some(false) if self.state == State::Opening => self.state = State::Foreign,
                    _ => {
                        rest = &rest[1..];
                        self.skipped += 1;
                    }
                },
            }
        }
        let used = buffer.len() - rest.len();
        if used > 0 {
            buffer.drain(..used);
            buffer.shrink_to_fit();
        }
        self.buffer = buffer;
        Ok(())
    }

    fn fall_in_step(&mut self, report: Report<'_>) -> Result<()> {
        self.state = State::InStep;
        match (
            mem::replace(&mut self.is_smf, true),
            self.missing,
            self.skipped,
        ) {
            (true, ..) | (false, 0, 0) => Ok(()),
            (false, 0, skipped) => report(Finding::LateStart(skipped)),
            (false, missing, _) => report(gap(missing)),
        }
    }
}

fn gap(missing: u64) -> Finding<'static> {
    Finding::Loss(format!(
        "{missing} bytes are missing from the capture, and with them at least one frame"
    ))
}

/// Whether a frame starts here, or `None` if it is too early to say. SMF has no marker to look for,
/// so only a whole frame that makes sense will do.
fn starts_with_frame(bytes: &[u8]) -> Option<bool> {
    let Ok(split) = Frame::split(bytes, MAX_FRAME_LEN) else {
        return Some(false);
    };
    let &[_, protocol, _, _, a, b, c, d] = bytes.first_chunk()?;
    let is_known = matches!(
        Protocol(protocol & 0x3f),
        Protocol::KEEPALIVE
            | Protocol::LOGIN
            | Protocol::MESSAGE
            | Protocol::SUBSCRIPTION
            | Protocol::ASSURED_CTRL
            | Protocol::ASSURED_CTRL_PASS_THROUGH
    );
    match split {
        _ if !is_known || u32::from_be_bytes([a, b, c, d]) > MAX_HEADER_LEN => Some(false),
        Split::Partial { .. } => None,
        Split::Frame(frame) => Some(match (frame.protocol(), MessageView::parse(frame)) {
            (Protocol::MESSAGE, Ok(message)) => !message.topic().is_empty(),
            (Protocol::MESSAGE, Err(error)) => error == DecodeError::Rejection,
            (Protocol::KEEPALIVE, _) => frame.body().is_empty(),
            _ => json::Frame::of(frame).is_ok(),
        }),
    }
}
