//! Received messages, borrowed and owned.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use spinwire_codec::{Frame, MessageView};

/// Wall-clock time in nanoseconds since 1970, where zero stands for "not taken".
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) fn now() -> Self {
        Self(UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    }

    pub(crate) fn as_millis(self) -> i64 {
        (self.0 / 1_000_000) as i64
    }
}

/// A received message, borrowed from the session's buffer for the length of a handler call.
///
/// It derefs to [`MessageView`], which has the topic, payload, headers and properties.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub(crate) view: MessageView<'a>,
    pub(crate) received_at: Timestamp,
}

impl<'a> Message<'a> {
    /// Views the copy of a frame that has been parsed once already.
    #[inline(always)]
    pub(crate) fn reparse(frame: &'a [u8], received_at: Timestamp) -> Self {
        let view = match Frame::parse(frame) {
            Ok(frame) => MessageView::parse(frame),
            Err(error) => Err(error),
        };
        Self {
            view: view.expect("these bytes parsed when they were received"),
            received_at,
        }
    }

    /// When the message was read from the socket, if `generate_receive_timestamp` is on.
    pub fn receive_timestamp(&self) -> Option<SystemTime> {
        let Timestamp(nanos) = self.received_at;
        (nanos != 0).then(|| UNIX_EPOCH + Duration::from_nanos(nanos))
    }

    /// Copies the message, to keep it or hand it to another thread. This allocates.
    pub fn to_owned_message(&self) -> OwnedMessage {
        OwnedMessage {
            frame: Bytes::copy_from_slice(self.frame().as_bytes()),
            received_at: self.received_at,
        }
    }
}

impl<'a> Deref for Message<'a> {
    type Target = MessageView<'a>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}

/// A message that owns its bytes. Clones share them.
#[derive(Clone)]
pub struct OwnedMessage {
    pub(crate) frame: Bytes,
    pub(crate) received_at: Timestamp,
}

impl OwnedMessage {
    /// The message's contents.
    pub fn message(&self) -> Message<'_> {
        Message::reparse(&self.frame, self.received_at)
    }

    /// The [attachment](MessageView::attachment), sharing this message's bytes.
    pub fn attachment(&self) -> Bytes {
        self.frame.slice_ref(self.message().attachment())
    }
}

impl fmt::Debug for OwnedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(f)
    }
}
