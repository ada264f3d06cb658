//! The child's side of the far end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result, ensure};
use socket2::SockRef;
use spinwire_codec::{
    Capabilities, ControlFrame, Frame, LoginResponse, Protocol, Response, Split, Subscription,
    SubscriptionResponse,
};

use super::link::{Link, PATIENCE};
use crate::Core;
use crate::cases::{Case, Task};
use crate::frames::{self, Tape};
use crate::workload::{CYCLE, Messages, TOPIC};

const READ_LEN: usize = 256 << 10;
const REPLAY_WRITE_LEN: usize = 1 << 20;

/// Serves one connection for `case`, as the parent directs.
pub(crate) fn serve(case: &Case) -> Result<()> {
    Core::FarEnd.pin()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
    println!("{}", listener.local_addr()?);
    let (socket, _) = listener.accept().context("no client came")?;
    let mut peer = Peer::new(Link::new(socket, case.far_end_blocks)?, case.messages);
    let mut replay = Replay::new(case.messages)?;
    peer.log_in()?;

    let echoes = matches!(case.task, Task::RoundTrip | Task::Load { .. });
    if !echoes {
        for count in io::stdin().lines() {
            let count = count?.parse()?;
            match case.task {
                Task::Receive => replay.send(&mut peer.link, count)?,
                _ => peer.count(count)?,
            }
            println!("{}", peer.link.take_idle().as_nanos());
        }
    }
    while peer.receive(echoes)? {}
    println!("{}", peer.counted);
    Ok(())
}

/// Frames sent straight from the page cache. Copying them into the socket would cost the far end
/// more than reading them costs a client, and it is the client that is measured.
struct Replay {
    tape: Tape,
    file: File,
}

impl Replay {
    fn new(messages: Messages) -> Result<Self> {
        let tape = Tape::new(messages, REPLAY_WRITE_LEN)?;
        let mut file = tempfile::tempfile().context("cannot create a file of frames")?;
        file.write_all(tape.bytes())?;
        Ok(Self { tape, file })
    }

    fn send(&mut self, link: &mut Link, count: u64) -> Result<()> {
        self.tape.queue(count);
        while self.tape.pending() > 0 {
            self.tape
                .advance(link.send_file(&self.file, self.tape.front())?);
        }
        Ok(())
    }
}

struct Peer<L> {
    link: L,
    messages: Messages,
    /// Starts with the first `partial` bytes of a frame that is not yet whole.
    buffer: Box<[u8]>,
    partial: usize,
    subscribed: bool,
    counted: u64,
}

impl<L: Read + Write> Peer<L> {
    fn new(link: L, messages: Messages) -> Self {
        let buffer = vec![0; READ_LEN].into();
        Self {
            link,
            messages,
            buffer,
            partial: 0,
            subscribed: false,
            counted: 0,
        }
    }

    /// Answers the client until it has subscribed to the workload's topic.
    fn log_in(&mut self) -> Result<()> {
        while !self.subscribed {
            ensure!(
                self.receive(false)?,
                "the client closed before it subscribed"
            );
        }
        Ok(())
    }

    fn count(&mut self, count: u64) -> Result<()> {
        let total = self.counted + count;
        while self.counted < total {
            ensure!(
                self.receive(false)?,
                "the client closed {} messages short",
                total - self.counted
            );
        }
        ensure!(
            self.counted == total,
            "the client sent {} messages too many",
            self.counted - total
        );
        Ok(())
    }

    /// Reads once, and returns whether the connection is still open.
    fn receive(&mut self, echo: bool) -> Result<bool> {
        let end = self.partial + self.link.read(&mut self.buffer[self.partial..])?;
        if end == self.partial {
            return Ok(false);
        }
        // Echoing first keeps the counting out of the round trip.
        if echo {
            self.link.write_all(&self.buffer[self.partial..end])?;
        }
        let mut rest = &self.buffer[..end];
        while let Split::Frame(frame) = Frame::split(rest, READ_LEN)? {
            rest = &rest[frame.as_bytes().len()..];
            if frame.protocol() == Protocol::MESSAGE {
                // The first cycle shows, during the warm-up, that each client sets every field.
                if self.counted < CYCLE as u64 {
                    frames::check(frame, self.messages, self.counted)?;
                }
                self.counted += 1;
            } else if !self.subscribed {
                self.subscribed = answer(frame, &mut self.link)?;
            }
        }
        self.partial = rest.len();
        self.buffer.copy_within(end - self.partial..end, 0);
        Ok(true)
    }
}

/// Grants a login or a subscription, and returns whether it was that to the workload's topic.
fn answer(request: Frame, link: &mut impl Write) -> Result<bool> {
    let mut answer = Vec::new();
    let mut is_topic = false;
    match request.protocol() {
        Protocol::LOGIN => LoginResponse {
            vpn: Some("default".into()),
            inbox_base: Some("#P2P/v:far-end/client".into()),
            capabilities: Some(Capabilities::default()),
            ..LoginResponse::default()
        }
        .append_to(&mut answer)?,
        Protocol::SUBSCRIPTION => {
            let Subscription { tag, filter, .. } = Subscription::parse(request)?;
            is_topic = filter == TOPIC.text;
            if tag.is_some() {
                SubscriptionResponse {
                    tag,
                    response: Response::OK,
                    request: None,
                }
                .append_to(&mut answer)?;
            }
        }
        _ => {}
    }
    link.write_all(&answer)?;
    Ok(is_topic)
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    fn count_of(sent: Messages, sent_count: u64, wanted: u64) -> Result<(), String> {
        let frames = (0..sent_count).flat_map(|index| frames::encode(sent, index).unwrap());
        let mut peer = Peer::new(frames.collect::<VecDeque<u8>>(), Messages::new(100, true));
        peer.count(wanted).map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_exact_count_passes() {
        let rich = Messages::new(100, true);
        // More than one read holds, so that frames are cut.
        assert_eq!(count_of(rich, 2000, 2000), Ok(()));
        assert_eq!(
            count_of(rich, 2000, 2002).unwrap_err(),
            "the client closed 2 messages short"
        );
        assert_eq!(
            count_of(rich, 2000, 1998).unwrap_err(),
            "the client sent 2 messages too many"
        );
    }

    #[test]
    fn a_client_that_leaves_fields_out_is_refused() {
        let error = count_of(Messages::new(100, false), 10, 10).unwrap_err();
        assert_eq!(error, "message 0 is not that of the workload");
    }
}
