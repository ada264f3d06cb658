//! Connections as TCP gives them: ordered bytes in bounded buffers, in any pieces, until a cut.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::rc::{Rc, Weak};

use fastrand::Rng;
use spinwire::simulation::Network;
use spinwire_runtime::Nanos;

use crate::scenario::NetworkPlan;
use crate::tally::Happening;
use crate::tap::Tap;

/// A due time that has always come.
pub(crate) const AT_ONCE: Nanos = Nanos(0);

pub(crate) fn at_once_if(condition: bool) -> Nanos {
    if condition { AT_ONCE } else { Nanos::NEVER }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum End {
    Closed,
    Reset,
}

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    bytes: VecDeque<u8>,
    /// What the reader finds after the bytes.
    end: Option<End>,
    /// Nothing more gets through, not even the end. Holds what has been written in vain.
    severed: Option<usize>,
    stalled_until: Nanos,
    /// Whether the writer has bytes that it has not got rid of.
    has_backlog: bool,
    wakes_reader: bool,
    wakes_writer: bool,
}

impl Pipe {
    fn end_with(&mut self, end: Option<End>) {
        if self.severed.is_none() {
            (self.end, self.severed) = (end, Some(0));
            self.wakes_reader = true;
        }
    }

    fn lose_some(&mut self, rng: &mut Rng) {
        let kept = rng.usize(..=self.bytes.len());
        Happening::BytesLostInFlight.count_if(kept < self.bytes.len());
        self.bytes.truncate(kept);
    }
}

/// One end of a connection. Dropping it closes it.
pub(crate) struct Socket {
    pub(crate) link: usize,
    plan: NetworkPlan,
    rng: Rng,
    now: Nanos,
    incoming: Rc<RefCell<Pipe>>,
    outgoing: Rc<RefCell<Pipe>>,
    taps: [Tap; 2],
}

impl Socket {
    fn pair(link: usize, plan: NetworkPlan, rng: &mut Rng) -> [Self; 2] {
        let pipes: [Rc<RefCell<Pipe>>; 2] = Default::default();
        [0, 1].map(|side| Self {
            link,
            plan,
            rng: rng.fork(),
            now: AT_ONCE,
            incoming: Rc::clone(&pipes[side]),
            outgoing: Rc::clone(&pipes[1 - side]),
            taps: Default::default(),
        })
    }

    /// When its owner is next woken. As with edge-triggered epoll, that takes a change.
    pub(crate) fn due_at(&self) -> Nanos {
        let incoming = self.incoming.borrow();
        let readable = at_once_if(incoming.wakes_reader).max(incoming.stalled_until);
        readable.min(at_once_if(self.outgoing.borrow().wakes_writer))
    }

    pub(crate) fn begin_turn(&mut self, now: Nanos) {
        self.now = now;
        let mut incoming = self.incoming.borrow_mut();
        incoming.wakes_reader &= now < incoming.stalled_until;
        self.outgoing.borrow_mut().wakes_writer = false;
    }

    /// Has its owner woken again if there is more to read.
    pub(crate) fn ask_for_more(&self) {
        let mut pipe = self.incoming.borrow_mut();
        pipe.wakes_reader |= !pipe.bytes.is_empty() || pipe.end.is_some();
    }

    /// Whether all that the peer has had to say so far has been read.
    pub(crate) fn is_drained(&self) -> bool {
        let pipe = self.incoming.borrow();
        pipe.bytes.is_empty() && !pipe.has_backlog
    }

    pub(crate) fn set_backlog(&self, has_backlog: bool) {
        self.outgoing.borrow_mut().has_backlog = has_backlog;
    }

    pub(crate) fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.now < self.incoming.borrow().stalled_until {
            self.ask_for_more();
            return Err(ErrorKind::WouldBlock.into());
        }
        let pipe = &mut *self.incoming.borrow_mut();
        let most = pipe.bytes.len().min(buffer.len());
        if most == 0 {
            return match pipe.end {
                None => Err(ErrorKind::WouldBlock.into()),
                Some(End::Closed) => Ok(0),
                Some(End::Reset) => Err(ErrorKind::ConnectionReset.into()),
            };
        }
        let len = self.plan.piece_of(most, &mut self.rng);
        Happening::SplitRead.count_if(len < most);
        pipe.bytes.read_exact(&mut buffer[..len])?;
        pipe.wakes_writer |= pipe.has_backlog;
        self.taps[0].pass("gets from", self.link, &buffer[..len]);
        Ok(len)
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) -> usize {
        let pipe = &mut *self.outgoing.borrow_mut();
        let used = pipe.bytes.len() + pipe.severed.unwrap_or(0);
        let most = bytes.len().min(self.plan.buffer_size - used);
        let len = self.plan.piece_of(most, &mut self.rng);
        Happening::FullSocketBuffer.count_if(most < bytes.len());
        Happening::ShortWrite.count_if(len < most);
        match &mut pipe.severed {
            Some(in_vain) => *in_vain += len,
            None => {
                pipe.bytes.extend(&bytes[..len]);
                pipe.wakes_reader |= len > 0;
            }
        }
        pipe.has_backlog = len < bytes.len();
        pipe.wakes_writer |= len < most;
        self.taps[1].pass("sends on ", self.link, &bytes[..len]);
        len
    }

    pub(crate) fn is_whole(&self) -> bool {
        self.incoming.borrow().severed.is_none() && self.outgoing.borrow().severed.is_none()
    }

    /// Whether a real write would fail.
    pub(crate) fn is_broken(&self) -> bool {
        let has_ended = self.incoming.borrow().end.is_some();
        has_ended && self.outgoing.borrow().severed.is_some()
    }

    pub(crate) fn finish_sending(&mut self) {
        self.outgoing.borrow_mut().end_with(Some(End::Closed));
    }

    /// Some of what is in flight still arrives. A side that does not notice just hears no more.
    pub(crate) fn cut(&mut self, this_side_notices: bool, peer_notices: bool) {
        let sides = [
            (&self.incoming, this_side_notices),
            (&self.outgoing, peer_notices),
        ];
        for (pipe, notices) in sides {
            let mut pipe = pipe.borrow_mut();
            pipe.lose_some(&mut self.rng);
            pipe.end_with(notices.then_some(End::Reset));
        }
    }

    /// Holds up one direction.
    pub(crate) fn stall(&mut self, is_outgoing: bool, until: Nanos) {
        let pipe = [&self.incoming, &self.outgoing][usize::from(is_outgoing)];
        pipe.borrow_mut().stalled_until = until;
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // Closing with input unread resets the connection.
        if !self.incoming.borrow().bytes.is_empty() {
            self.cut(false, true);
        }
        self.finish_sending();
        let mut incoming = self.incoming.borrow_mut();
        incoming.end_with(None);
        incoming.wakes_writer = true;
    }
}

/// What the broker's machine does about a new connection.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Accept,
    Refuse,
    Silence,
}

/// The broker's listening port.
pub(crate) struct Port {
    pub(crate) answer: Answer,
    pub(crate) backlog: VecDeque<Socket>,
    plan: NetworkPlan,
    rng: Rng,
    /// Those of every link so far.
    pipes: Vec<[Weak<RefCell<Pipe>>; 2]>,
}

impl Port {
    pub(crate) fn new(plan: NetworkPlan, rng: Rng) -> Rc<RefCell<Self>> {
        Rc::new(RefCell::new(Self {
            answer: Answer::Refuse,
            backlog: VecDeque::new(),
            plan,
            rng,
            pipes: Vec::new(),
        }))
    }

    pub(crate) fn shut(&mut self, answer: Answer) {
        self.answer = answer;
        self.backlog.clear();
    }

    pub(crate) fn end_stalls(&self) {
        for pipe in self.pipes.iter().flatten().filter_map(Weak::upgrade) {
            pipe.borrow_mut().stalled_until = AT_ONCE;
        }
    }
}

/// A client's side of the network.
pub(crate) struct Dialler {
    pub(crate) socket: Option<Socket>,
    port: Rc<RefCell<Port>>,
    is_dialling: bool,
}

impl Dialler {
    pub(crate) fn new(port: Rc<RefCell<Port>>) -> Self {
        Self {
            socket: None,
            port,
            is_dialling: false,
        }
    }

    pub(crate) fn due_at(&self) -> Nanos {
        match &self.socket {
            Some(socket) => socket.due_at(),
            None => at_once_if(self.is_dialling && self.port.borrow().answer != Answer::Silence),
        }
    }
}

impl Network for Dialler {
    fn dial(&mut self, _: &str) {
        self.is_dialling = true;
    }

    fn poll_open(&mut self) -> io::Result<bool> {
        let port = &mut *self.port.borrow_mut();
        self.is_dialling = port.answer == Answer::Silence;
        match port.answer {
            Answer::Silence => return Ok(false),
            Answer::Refuse => return Err(ErrorKind::ConnectionRefused.into()),
            Answer::Accept => {}
        }
        let [near, far] = Socket::pair(port.pipes.len(), port.plan, &mut port.rng);
        (port.pipes).push([&near.incoming, &near.outgoing].map(Rc::downgrade));
        port.backlog.push_back(far);
        self.socket = Some(near);
        Ok(true)
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.as_mut().expect("it is open").read(buffer)
    }

    fn write(&mut self, bytes: &[u8]) -> usize {
        match self.socket.as_mut().expect("it is open") {
            socket if socket.is_broken() => 0,
            socket => socket.write(bytes),
        }
    }

    fn finish_sending(&mut self) {
        self.socket.as_mut().expect("it is open").finish_sending();
    }

    fn hang_up(&mut self) {
        (self.socket, self.is_dialling) = (None, false);
    }
}
