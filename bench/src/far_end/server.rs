//! The child's side of the far end.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use socket2::SockRef;
use spinwire_codec::{Capabilities, Protocol};

use super::flows::{Flow, FlowPeer, Queue, Spool};
use super::input::Input;
use super::link::{Link, PATIENCE};
use super::login;
use crate::Core;
use crate::cases::{Case, Task};
use crate::frames::{self, Tape};
use crate::workload::{CYCLE, Messages};

const REPLAY_WRITE_LEN: usize = 1 << 20;

/// Serves one connection for `case`, as the parent directs.
pub(crate) fn serve(case: &Case) -> Result<()> {
    Core::FarEnd.pin()?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    SockRef::from(&listener).set_read_timeout(Some(PATIENCE))?;
    println!("{}", listener.local_addr()?);
    let (socket, _) = listener.accept().context("no client came")?;
    let link = Link::new(socket, case.far_end_blocks)?;
    let counted = match case.task {
        Task::GuaranteedPublish => serve_flow(link, Spool::new(case.messages)),
        Task::GuaranteedConsume => serve_flow(link, Queue::new(case.messages)?),
        _ => serve_direct(link, case),
    };
    println!("{}", counted?);
    Ok(())
}

fn serve_direct(link: Link, case: &Case) -> Result<u64> {
    let mut peer = Peer::new(link, case.messages);
    let mut replay = Replay::new(case.messages)?;
    peer.log_in()?;

    let echoes = matches!(case.task, Task::RoundTrip | Task::Load { .. });
    if !echoes {
        for_each_count(|count| {
            match case.task {
                Task::Receive => replay.send(&mut peer.link, count)?,
                _ => peer.count(count)?,
            }
            Ok(peer.link.take_idle())
        })?;
    }
    while peer.receive(echoes)? {}
    Ok(peer.counted)
}

fn serve_flow(link: Link, flow: impl Flow) -> Result<u64> {
    let mut peer = FlowPeer::accept(link, flow)?;
    for_each_count(|count| {
        peer.transfer(count)?;
        Ok(peer.link.take_idle())
    })?;
    peer.finish()
}

/// Carries out each count from the parent, and tells it the time spent waiting for the client.
fn for_each_count(mut transfer: impl FnMut(u64) -> Result<Duration>) -> Result<()> {
    for count in io::stdin().lines() {
        println!("{}", transfer(count?.parse()?)?.as_nanos());
    }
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
    input: Input,
    subscribed: bool,
    counted: u64,
}

impl<L: Read + Write> Peer<L> {
    fn new(link: L, messages: Messages) -> Self {
        Self {
            link,
            messages,
            input: Input::new(),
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
        let bytes = self.input.read(&mut self.link)?;
        if bytes.is_empty() {
            return Ok(false);
        }
        // Echoing first keeps the counting out of the round trip.
        if echo {
            self.link.write_all(bytes)?;
        }
        self.input.drain(|frame| {
            if frame.protocol() == Protocol::MESSAGE {
                // The first cycle shows, during the warm-up, that each client sets every field.
                if self.counted < CYCLE as u64 {
                    frames::check(frame, self.messages, self.counted)?;
                }
                self.counted += 1;
            } else if !self.subscribed {
                self.subscribed = login::answer(frame, Capabilities::default(), &mut self.link)?;
            }
            Ok(())
        })?;
        Ok(true)
    }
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
