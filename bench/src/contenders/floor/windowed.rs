//! The floor of the guaranteed cases, which keeps to the same window and ack threshold.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use spinwire_codec::ControlFrame;
use spinwire_codec::assured::{Ack, AckRange, Bind, Endpoint, Message, OpenPublisher, Outcome};

use super::socket::Socket;
use crate::cases::{Case, Task};
use crate::contenders::Client;
use crate::guaranteed::{self, ACK_THRESHOLD, FLOW_ID, WINDOW, Window};
use crate::workload::QUEUE;

/// The most deliveries that wait for an ack.
const MOST_UNACKED: u64 = WINDOW as u64 * ACK_THRESHOLD as u64 / 100;

pub(crate) struct Windowed {
    socket: Socket,
    frames: Window,
    consumes: bool,
    queued: u64,
    sent: u64,
    bytes_read: u64,
    /// The last id in the latest ack, whichever way acks go.
    acked: u64,
    ack_len: u64,
}

impl Windowed {
    fn delivered(&self) -> u64 {
        self.bytes_read / self.frames.frame_len() as u64
    }

    /// Counts deliveries by their length.
    #[inline]
    fn poll_deliveries(&mut self) -> Result<u64> {
        self.bytes_read += self.socket.read()?.len() as u64;
        if self.delivered() - self.acked > MOST_UNACKED {
            self.settle()?;
        }
        Ok(self.delivered())
    }

    /// Reads nothing but the last eight bytes of the last ack, which are its id.
    #[inline]
    fn poll_acks(&mut self) -> Result<u64> {
        let bytes = self.socket.read()?;
        self.bytes_read += bytes.len() as u64;
        if !bytes.is_empty() && self.bytes_read.is_multiple_of(self.ack_len) {
            self.acked = u64::from_be_bytes(*bytes.last_chunk().context("an ack was cut")?);
        }
        Ok(self.acked)
    }
}

impl Client for Windowed {
    fn connect(far_end: SocketAddr, case: &Case) -> Result<Self> {
        let consumes = case.task == Task::GuaranteedConsume;
        let (request, frames) = if consumes {
            let bind = Bind::new(Endpoint::Queue(QUEUE.text.into()), WINDOW);
            (Message::Bind(bind), Window::of_deliveries(case.messages)?)
        } else {
            let open = OpenPublisher {
                window: WINDOW,
                ..OpenPublisher::default()
            };
            let frames = Window::of_publishes(case.messages)?;
            (Message::OpenPublisher(open), frames)
        };
        Ok(Self {
            socket: Socket::connect(far_end, Some(guaranteed::control(request)))?,
            frames,
            consumes,
            queued: 0,
            sent: 0,
            bytes_read: 0,
            acked: 0,
            ack_len: guaranteed::publisher_ack(0).write_to(&mut [0; 64])? as u64,
        })
    }

    #[inline]
    fn publish(&mut self, _index: u64) -> Result<()> {
        self.queued += 1;
        // Half a window at a time overlaps the two ends, but pays for that in system calls.
        if self.queued == u64::from(WINDOW) {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        while self.sent + self.queued - self.acked > WINDOW.into() {
            self.poll_acks()?;
        }
        let frames = self.frames.after(self.sent, self.queued);
        self.socket.write_all(frames)?;
        self.sent += std::mem::take(&mut self.queued);
        Ok(())
    }

    #[inline]
    fn poll(&mut self) -> Result<u64> {
        match self.consumes {
            true => self.poll_deliveries(),
            false => self.poll_acks(),
        }
    }

    fn settle(&mut self) -> Result<()> {
        self.acked = self.delivered();
        let settled = [AckRange {
            first: 0,
            last: self.acked,
            outcome: Outcome::Accepted,
        }];
        let ack = guaranteed::control(Message::Ack(Ack {
            flow_id: FLOW_ID,
            last_id_acked: self.acked,
            window: Some(WINDOW),
            ranges: settled[..].into(),
            ..Ack::default()
        }));
        let mut frame = [0; 64];
        let len = ack.write_to(&mut frame)?;
        self.socket.write_all(&frame[..len])
    }

    fn writes(&self) -> Result<u64> {
        Ok(self.socket.writes)
    }

    fn digest(&self) -> Option<u64> {
        None
    }
}
