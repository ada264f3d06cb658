//! The workload in terms of spinwire's codec.

use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use spinwire_codec::{
    ControlFrame, Encoder, Frame, MessageView, Outgoing, PreparedDestination, Stamps, Value,
};

use crate::workload::{self, CYCLE, FIRM, Fields, Messages, PRICE, QUANTITY, TOPIC, VENUE};

/// Builds message `index` as an application would, and hands it to `send`.
#[inline(always)]
pub fn with_outgoing<T>(messages: Messages, index: u64, send: impl FnOnce(Outgoing) -> T) -> T {
    match messages.fields(index) {
        None => send(Outgoing::bytes(messages.payload)),
        Some(fields) => send(rich(messages.payload, fields, &properties(fields))),
    }
}

#[inline(always)]
fn properties(fields: &Fields) -> [(&'static str, Value<'static>); 4] {
    [
        (VENUE.text, fields.venue.text.into()),
        (QUANTITY.text, fields.quantity.into()),
        (PRICE.text, fields.price.into()),
        (FIRM.text, fields.firm.into()),
    ]
}

#[inline(always)]
fn rich<'a>(payload: &'a [u8], fields: &Fields, properties: &'a [(&str, Value)]) -> Outgoing<'a> {
    Outgoing::bytes(payload)
        .correlation_id(fields.correlation_id.text)
        .app_message_id(fields.message_id.text)
        .sequence_number(fields.sequence_number)
        .sender_timestamp(fields.sender_timestamp)
        .properties(properties)
}

/// Reads what a receiver reads, or gives `None` if a part is missing.
#[inline(always)]
pub fn digest(message: &MessageView, rich: bool) -> Option<u64> {
    let bare = workload::bare_digest(message.topic().as_bytes(), message.attachment());
    if !rich {
        return Some(bare);
    }
    let headers = message.headers().ok()?;
    let quantity = message.property(QUANTITY.text).ok()??.as_i64()?;
    let id = headers.correlation_id?.as_bytes();
    Some(bare + workload::rich_digest(id, headers.sequence_number?, quantity))
}

/// The frame of message `index`.
pub fn encode(messages: Messages, index: u64) -> Result<Vec<u8>> {
    let destination = PreparedDestination::topic(TOPIC.text)?;
    with_outgoing(messages, index, |message| {
        let encoder = Encoder::new(&destination, &message, &Stamps::NONE)?;
        let mut frame = vec![0; encoder.frame_len()];
        encoder.write(&mut frame);
        Ok(frame)
    })
}

/// Sends a short control frame in one write.
pub(crate) fn send(frame: &impl ControlFrame, link: &mut impl Write) -> Result<()> {
    let mut buffer = [0; 256];
    let len = frame.write_to(&mut buffer)?;
    Ok(link.write_all(&buffer[..len])?)
}

/// Fails unless `frame` holds all that message `index` holds, in any order of headers.
pub(crate) fn check(frame: Frame, messages: Messages, index: u64) -> Result<()> {
    let expected = encode(messages, index)?;
    let expected = MessageView::parse(Frame::parse(&expected)?)?;
    let actual = MessageView::parse(frame)?;
    ensure!(
        actual.topic() == expected.topic()
            && actual.attachment() == expected.attachment()
            && actual.headers()? == expected.headers()?
            && actual.properties()? == expected.properties()?,
        "message {index} is not that of the workload"
    );
    Ok(())
}

/// The endless run of frames, encoded ahead of time, for senders that must cost next to nothing.
pub(crate) struct Tape {
    /// A whole cycle more than the longest write, so that a write may start anywhere in the first.
    bytes: Vec<u8>,
    frame_len: usize,
    position: usize,
    pending: usize,
}

impl Tape {
    pub(crate) fn new(messages: Messages, longest_write: usize) -> Result<Self> {
        let frames = (0..CYCLE as u64).map(|index| encode(messages, index));
        let cycle = frames.collect::<Result<Vec<_>>>()?.concat();
        Ok(Self {
            bytes: cycle.repeat(1 + longest_write.div_ceil(cycle.len())),
            frame_len: cycle.len() / CYCLE,
            position: 0,
            pending: 0,
        })
    }

    /// The length of every frame.
    pub(crate) fn frame_len(&self) -> usize {
        self.frame_len
    }

    /// Queues the next `count` frames.
    #[inline]
    pub(crate) fn queue(&mut self, count: u64) {
        self.pending += count as usize * self.frame_len;
    }

    /// How many bytes are queued.
    #[inline]
    pub(crate) fn pending(&self) -> usize {
        self.pending
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Where in [`bytes`](Self::bytes) the front of the queue lies.
    pub(crate) fn front(&self) -> Range<usize> {
        self.position..self.bytes.len().min(self.position + self.pending)
    }

    pub(crate) fn advance(&mut self, written: usize) {
        self.pending -= written;
        self.position = (self.position + written) % (CYCLE * self.frame_len);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tape_cut_anywhere_plays_the_workload_in_order() {
        let messages = Messages::new(100, true);
        let mut tape = Tape::new(messages, 4096).unwrap();
        tape.queue(1000);
        let mut played = Vec::<u8>::new();
        while tape.pending() > 0 {
            let written = tape.front().len().min(3001);
            played.extend(&tape.bytes()[tape.front()][..written]);
            tape.advance(written);
        }
        let expected = (0..1000).flat_map(|index| encode(messages, index).unwrap());
        assert!(played.into_iter().eq(expected));
    }
}
