//! Frames that wait for the disk.

use std::collections::VecDeque;

use spinwire_codec::ControlFrame;
use spinwire_codec::assured::{AssuredCtrl, Message};

use crate::protocol::connection::Phase;
use crate::protocol::{BrokerCore, ConnectionId};
use crate::spool::{Mark, Spool};

/// Frames that leave in order, each once its mark is synced, with a label for where it goes.
#[derive(Debug)]
pub(crate) struct Held<Label> {
    frames: VecDeque<(Mark, usize, Label)>,
    bytes: VecDeque<u8>,
}

impl<Label> Default for Held<Label> {
    fn default() -> Self {
        Self {
            frames: VecDeque::new(),
            bytes: VecDeque::new(),
        }
    }
}

impl<Label> Held<Label> {
    pub(crate) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn push(&mut self, mark: Mark, frame: &[u8], label: Label) {
        self.frames.push_back((mark, frame.len(), label));
        self.bytes.extend(frame);
    }

    /// Moves the oldest frame into `frame`, if it may leave.
    pub(super) fn pop(&mut self, spool: &Spool, frame: &mut Vec<u8>) -> Option<Label> {
        let (_, len, label) = (self.frames).pop_front_if(|(mark, ..)| spool.is_synced(*mark))?;
        frame.clear();
        let (front, back) = self.bytes.as_slices();
        frame.extend_from_slice(&front[..len.min(front.len())]);
        frame.extend_from_slice(&back[..len - frame.len()]);
        self.bytes.drain(..len);
        Some(label)
    }
}

impl BrokerCore {
    /// Sends `message` once all that has been written so far is synced, so that no answer tells of
    /// something that a crash could undo.
    pub(super) fn send(&mut self, id: ConnectionId, tag: Option<u32>, message: Message<'_>) {
        let mark = self.spool.end();
        self.send_after(mark, id, tag, message);
    }

    pub(super) fn send_after(
        &mut self,
        mark: Mark,
        id: ConnectionId,
        tag: Option<u32>,
        message: Message<'_>,
    ) {
        let version = self.client(id).version;
        let frame = AssuredCtrl {
            version,
            tag,
            message,
        };
        self.hold(mark, id, &frame);
    }

    /// Queues a response whose fields all have a valid length, behind those that are held already.
    pub(crate) fn hold(&mut self, mark: Mark, id: ConnectionId, response: &impl ControlFrame) {
        let held = &mut self.connections.session(id).client.held;
        if held.len() == 0 {
            if self.spool.is_synced(mark) {
                return self.connections.respond(id, response);
            }
            self.agenda.holding.push(id);
        }
        self.scratch.clear();
        let encoded = response.append_to(&mut self.scratch);
        encoded.expect("the response's fields are within their limits");
        held.push(mark, &self.scratch, ());
    }

    pub(super) fn release_responses(&mut self) {
        self.agenda.holding.retain(|&id| {
            let connection = &mut self.connections[id];
            let Phase::LoggedIn(session) = &mut connection.phase else {
                unreachable!("a client that leaves is taken off the agenda");
            };
            let held = &mut session.client.held;
            let before = held.len();
            while held.pop(&self.spool, &mut self.scratch).is_some() {
                connection.outbox.push_urgent(&self.scratch);
            }
            let left = held.len();
            if left < before {
                self.connections.mark_changed(id);
            }
            left > 0
        });
    }
}
