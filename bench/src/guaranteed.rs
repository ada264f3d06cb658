//! The terms of the guaranteed cases, and their frames for those that must cost next to nothing.

use anyhow::{Context, Result};
use spinwire_codec::assured::{Ack, AssuredCtrl, Message, Version};
use spinwire_codec::{Frame, GuaranteedHeader, MessageView, Reframer, Response};

use crate::frames;
use crate::workload::Messages;

/// How many messages may be unacknowledged, in either direction.
pub(crate) const WINDOW: u8 = 255;
/// A consumer acknowledges once it has received more than this percentage of the window. It is
/// the highest that the vendor allows, and its fastest.
pub(crate) const ACK_THRESHOLD: u8 = 75;
/// The far end's id for the one flow of a run.
pub(crate) const FLOW_ID: u32 = 7;
/// The far end's id for the publisher.
pub(crate) const PUBLISHER_ID: u32 = 1001;

/// A control frame with no tag.
pub(crate) fn control(message: Message) -> AssuredCtrl {
    AssuredCtrl {
        version: Version::V4,
        tag: None,
        message,
    }
}

/// The far end's ack of the messages up to `last_id_acked`.
pub(crate) fn publisher_ack(last_id_acked: u64) -> AssuredCtrl<'static> {
    control(Message::Ack(Ack {
        response: Some(Response::OK),
        flow_id: FLOW_ID,
        last_id_acked,
        ..Ack::default()
    }))
}

/// Where a frame holds its id and the one before it.
#[derive(Clone, Copy)]
pub(crate) struct IdOffsets {
    previous: usize,
    own: usize,
}

impl IdOffsets {
    /// Looks for the ids of message `id` in its frame.
    pub(crate) fn find(frame: &[u8], id: u64) -> Option<Self> {
        let find = |id: u64| frame.array_windows().position(|at| *at == id.to_be_bytes());
        Some(Self {
            previous: find(id - 1)?,
            own: find(id)?,
        })
    }

    /// Whether `frame` has the ids of message `id` here.
    #[inline]
    pub(crate) fn hold(self, frame: &[u8], id: u64) -> bool {
        let holds = |at: usize, id: u64| frame.get(at..at + 8) == Some(&id.to_be_bytes());
        holds(self.previous, id - 1) && holds(self.own, id)
    }

    #[inline]
    fn write(self, frame: &mut [u8], id: u64) {
        frame[self.previous..][..8].copy_from_slice(&(id - 1).to_be_bytes());
        frame[self.own..][..8].copy_from_slice(&id.to_be_bytes());
    }
}

/// A window's worth of bare frames, encoded ahead of time but for their ids.
pub(crate) struct Window {
    bytes: Vec<u8>,
    frame_len: usize,
    ids: IdOffsets,
}

impl Window {
    /// Frames as a publisher sends them.
    pub(crate) fn of_publishes(messages: Messages) -> Result<Self> {
        Self::new(messages, Some(PUBLISHER_ID))
    }

    /// Frames as a broker delivers them.
    pub(crate) fn of_deliveries(messages: Messages) -> Result<Self> {
        Self::new(messages, None)
    }

    fn new(messages: Messages, publisher_id: Option<u32>) -> Result<Self> {
        const CONSPICUOUS_ID: u64 = 0xfedc_ba98_7654_3210;
        let header = GuaranteedHeader {
            flow_id: Some(FLOW_ID),
            publisher_id,
            message_id: CONSPICUOUS_ID,
            previous_id: CONSPICUOUS_ID - 1,
            ..GuaranteedHeader::default()
        };
        let direct = frames::encode(messages, 0)?;
        let reframer = Reframer::new(&MessageView::parse(Frame::parse(&direct)?)?, Some(&header))?;
        let mut frame = vec![0; reframer.frame_len()];
        reframer.write(&mut frame);
        Ok(Self {
            bytes: frame.repeat(WINDOW.into()),
            frame_len: frame.len(),
            ids: IdOffsets::find(&frame, CONSPICUOUS_ID).context("the frame has no ids")?,
        })
    }

    /// The length of every frame.
    pub(crate) fn frame_len(&self) -> usize {
        self.frame_len
    }

    /// The frames of the `count` messages that follow id `last`, which must fit the window.
    #[inline]
    pub(crate) fn after(&mut self, last: u64, count: u64) -> &[u8] {
        let frames = &mut self.bytes[..count as usize * self.frame_len];
        for (frame, id) in frames.chunks_exact_mut(self.frame_len).zip(last + 1..) {
            self.ids.write(frame, id);
        }
        frames
    }
}
