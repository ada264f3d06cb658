//! Cutting a connection's bytes into frames, and handing each to its handler.

use std::mem;

use spinwire_codec::assured::AssuredCtrl;
use spinwire_codec::{
    DecodeError, Frame, Keepalive, Login, LoginKind, MAX_FRAME_LEN, Protocol, Response, Split,
    Subscription,
};
use spinwire_runtime::Nanos;
use thiserror::Error;

use super::connection::{Phase, Stall};
use super::refusal::{self, Busy};
use super::{BrokerCore, ConnectionId};

/// Leaves room for large tokens, but little for a stranger to make the broker hold.
const MAX_LOGIN_LEN: usize = 64 << 10;

/// Why a connection cannot go on.
#[derive(Debug, Error)]
pub(crate) enum Fault {
    #[error(transparent)]
    Decode(#[from] DecodeError),
    #[error("the first frame must be a login")]
    NotLoggedIn,
    #[error("the client is already logged in")]
    SecondLogin,
    #[error("only a broker sends that kind of AssuredCtrl frame")]
    NotARequest,
    /// Only for now: the frame has had no effect that repeating it would double.
    #[error(transparent)]
    Busy(#[from] Busy),
}

impl BrokerCore {
    /// Takes the next bytes of a connection, cut anywhere, and acts on each frame that they finish.
    #[inline]
    pub fn handle_input(&mut self, id: ConnectionId, now: Nanos, bytes: &[u8]) {
        self.counters.bytes_in.add(bytes.len() as u64);
        if self.connections[id].stall.is_some() {
            self.stall(id, bytes);
        } else if let Some(left) = self.consume(id, now, bytes) {
            self.stall(id, &bytes[bytes.len() - left..]);
        }
    }

    #[cold]
    fn stall(&mut self, id: ConnectionId, bytes: &[u8]) {
        let stall = self.connections[id].stall.get_or_insert_with(|| {
            self.stalled.push(id);
            Stall::default()
        });
        stall.unread.extend_from_slice(bytes);
    }

    /// Goes on with the input that has been waiting for the spool.
    #[cold]
    pub(super) fn retry_stalled(&mut self, now: Nanos) {
        for id in mem::take(&mut self.stalled) {
            let Some(mut stall) = self.connections[id].stall.take() else {
                continue;
            };
            if let Some(left) = self.consume(id, now, &stall.unread) {
                stall.unread.drain(..stall.unread.len() - left);
                self.connections[id].stall = Some(stall);
                self.stalled.push(id);
                continue;
            }
            self.connections.mark_changed(id);
            if stall.input_ended {
                self.handle_end_of_input(id, now);
            }
        }
    }

    /// Returns how many of the bytes are left, if a frame has to wait for the spool.
    fn consume(&mut self, id: ConnectionId, now: Nanos, bytes: &[u8]) -> Option<usize> {
        let mut partial = mem::take(&mut self.connections[id].partial_frame);
        let left = self.handle_frames(id, now, &mut partial, bytes);
        let left = left.inspect_err(|fault| self.fail(id, now, fault)).ok()?;
        if self.is_open(id) {
            let connection = &mut self.connections[id];
            connection.partial_frame = partial;
            connection.note_sign_of_life(now);
        }
        left
    }

    /// Takes note that the peer has finished sending. All that it sent has been acted on, so it is
    /// owed only the responses that are waiting, and the close tells it so.
    pub fn handle_end_of_input(&mut self, id: ConnectionId, now: Nanos) {
        if let Some(stall) = &mut self.connections[id].stall {
            stall.input_ended = true;
        } else if !self.connections[id].partial_frame.is_empty() {
            self.fail(id, now, &DecodeError::Truncated("last frame").into());
        } else if self.is_open(id) {
            self.start_closing(id, now);
        }
    }

    /// Frames are read where they are. Only one that is cut short is gathered in `partial`.
    #[inline(always)]
    fn handle_frames(
        &mut self,
        id: ConnectionId,
        now: Nanos,
        partial: &mut Vec<u8>,
        mut bytes: &[u8],
    ) -> Result<Option<usize>, Fault> {
        loop {
            let limit = match self.connections[id].phase {
                Phase::LoggedIn(_) => MAX_FRAME_LEN,
                Phase::LoggingIn => MAX_LOGIN_LEN,
                Phase::Closing | Phase::Expired => return Ok(None),
            };
            let gathering = !partial.is_empty();
            match Frame::split(if gathering { partial } else { bytes }, limit)? {
                Split::Frame(frame) => {
                    let len = frame.as_bytes().len();
                    match self.handle_frame(id, now, frame) {
                        Err(Fault::Busy(Busy)) => return Ok(Some(bytes.len())),
                        outcome => outcome?,
                    }
                    match gathering {
                        true => partial.clear(),
                        false => bytes = &bytes[len..],
                    }
                }
                Split::Partial { .. } if bytes.is_empty() => return Ok(None),
                Split::Partial { needed } => {
                    let (part, rest) = bytes.split_at(bytes.len().min(needed - partial.len()));
                    partial.extend_from_slice(part);
                    self.connections[id].partial_peak.note(partial.len());
                    bytes = rest;
                }
            }
        }
    }

    #[inline]
    fn handle_frame(
        &mut self,
        id: ConnectionId,
        now: Nanos,
        frame: Frame<'_>,
    ) -> Result<(), Fault> {
        let logged_in = matches!(self.connections[id].phase, Phase::LoggedIn(_));
        if logged_in && frame.protocol() == Protocol::MESSAGE {
            self.publish(id, frame)
        } else {
            self.handle_control(id, now, frame, logged_in)
        }
    }

    #[inline(never)]
    fn handle_control(
        &mut self,
        id: ConnectionId,
        now: Nanos,
        frame: Frame<'_>,
        logged_in: bool,
    ) -> Result<(), Fault> {
        match frame.protocol() {
            Protocol::LOGIN => {
                let request = Login::parse(frame)?;
                match (request.kind, logged_in) {
                    (LoginKind::Login, false) => self.log_in(id, now, &request),
                    (LoginKind::Login, true) => return Err(Fault::SecondLogin),
                    (LoginKind::Update, true) => self.update(id, now, &request),
                    (LoginKind::Update, false) => return Err(Fault::NotLoggedIn),
                }
            }
            _ if !logged_in => return Err(Fault::NotLoggedIn),
            Protocol::KEEPALIVE => {
                self.counters.keepalives.add(1);
                self.connections.respond(id, &Keepalive);
            }
            Protocol::SUBSCRIPTION => self.handle_subscription(id, Subscription::parse(frame)?)?,
            Protocol::ASSURED_CTRL | Protocol::ASSURED_CTRL_PASS_THROUGH => {
                match AssuredCtrl::parse(frame) {
                    // Its sender has asked for it to be dropped without a word.
                    Err(DecodeError::UnknownAssuredParameter { report: false, .. }) => {}
                    parsed => self.handle_assured(id, &parsed?)?,
                }
            }
            _ => self.reject(id, refusal::UNKNOWN_PROTOCOL, None),
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, id: ConnectionId, now: Nanos, fault: &Fault) {
        let text = match fault {
            Fault::Decode(DecodeError::FrameTooLarge { .. }) => {
                format!("Message Too Long: {fault}")
            }
            _ => format!("Protocol Error: {fault}"),
        };
        self.dismiss(id, now, LoginKind::Login, Response::new(400, &text));
        self.counters.protocol_errors.add(1);
    }
}
