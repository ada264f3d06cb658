//! Memory for the messages that calls return as their own: replies, and those of transactions.

use bytes::{Bytes, BytesMut};
use spinwire_runtime::resident_buffer;

use crate::shared::Shared;

const MIN_LEN: usize = 4096;
const MAX_BUFFERS: usize = 16;

/// A buffer is used again once the messages cut from it have been dropped, so only messages that
/// are kept cost an allocation.
#[derive(Default)]
pub(super) struct Copies {
    buffers: Vec<BytesMut>,
    is_for_stream: bool,
}

impl Copies {
    /// Makes room for a stream of messages, of which a window may be held at any time.
    pub(super) fn prepare(&mut self, shared: &Shared) {
        const STREAM_BUFFERS: usize = 4;
        self.is_for_stream = true;
        while self.buffers.len() < STREAM_BUFFERS {
            let mut buffer = BytesMut::from(Bytes::from(resident_buffer(
                shared.config.receive_buffer_size,
            )));
            // The first split is what allocates a buffer's reference count.
            drop(buffer.split());
            self.buffers.push(buffer);
        }
    }

    pub(super) fn copy(&mut self, frame: &[u8], shared: &Shared) -> Bytes {
        if frame.len() > shared.config.receive_buffer_size {
            return Bytes::copy_from_slice(frame);
        }
        let reusable = (self.buffers.iter_mut()).position(|buffer| buffer.try_reclaim(frame.len()));
        let index = reusable.unwrap_or_else(|| {
            let usual_len = if self.is_for_stream {
                shared.config.receive_buffer_size
            } else {
                MIN_LEN
            };
            if self.buffers.len() == MAX_BUFFERS {
                self.buffers.remove(0);
            }
            let len = frame.len().next_power_of_two().max(usual_len);
            self.buffers.push(BytesMut::with_capacity(len));
            self.buffers.len() - 1
        });
        self.buffers[index].extend_from_slice(frame);
        self.buffers[index].split().freeze()
    }
}
