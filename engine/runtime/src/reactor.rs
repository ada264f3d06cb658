//! The duty cycle: poll, and idle if there was nothing to do.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use mio::event::Source;
use mio::{Events, Interest, Poll, Registry, Token};

use crate::doorbell::SleepFlag;
use crate::{Idler, Nanos, WaitStrategy};

const WAKER: Token = Token(usize::MAX);
const EVENTS_PER_SELECT: usize = 1024;

/// Up to this many streams, trying each costs less than asking the kernel which are ready.
const MAX_DIRECT_STREAMS: usize = 3;

/// How often listeners are checked while streams are read directly.
const DIRECT_SELECT_INTERVAL: Duration = Duration::from_millis(1);

/// How often a blocking reactor that is too busy to sleep looks for other ready sockets.
const BUSY_SELECT_INTERVAL: Duration = Duration::from_micros(20);

/// Something that a [`Reactor`] drives.
pub trait Pollable {
    /// Does a bounded amount of work without blocking, and returns how much.
    ///
    /// Zero promises that there is nothing to do before a socket is ready, the [`Waker`] is used
    /// or the deadline passes. While [`Turn::is_direct`], try every stream, ready or not.
    fn poll(&mut self, turn: &Turn<'_>) -> usize;

    /// Takes note that the socket opened under `key` is ready. A stale key may turn up.
    fn on_ready(&mut self, key: u32, readiness: Readiness);

    /// When it must next be polled even if nothing happens.
    fn deadline(&self) -> Nanos;

    /// Whether its work is over, so that a [`ReactorThread`](crate::ReactorThread) can drop it.
    fn is_finished(&self) -> bool {
        false
    }
}

/// What the kernel reported about a socket, to be passed to its `set_ready`.
#[derive(Clone, Copy, Debug)]
pub struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    pub(crate) closed: bool,
    /// Which of a thread's pollables the socket belongs to.
    pub(crate) owner: u32,
}

/// One pass of the reactor: the time, and the means to open and use sockets.
#[derive(Clone, Copy, Debug)]
pub struct Turn<'a> {
    now: Nanos,
    direct: bool,
    registry: &'a Registry,
    pub(crate) stream_count: &'a Arc<()>,
    pub(crate) owner: u32,
}

impl Turn<'_> {
    /// The time at the start of this pass.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.now
    }

    /// Whether streams are so few that they are tried without waiting for readiness.
    #[inline]
    pub fn is_direct(&self) -> bool {
        self.direct
    }

    pub(crate) fn register(&self, source: &mut impl Source, key: u32) -> io::Result<()> {
        let token = Token((self.owner as usize) << u32::BITS | key as usize);
        let interests = Interest::READABLE | Interest::WRITABLE;
        self.registry.register(source, token, interests)
    }
}

/// Wakes a blocked [`Reactor`] from any thread. It does nothing for the other wait strategies.
#[derive(Clone, Debug)]
pub struct Waker(Option<Arc<(SleepFlag, mio::Waker)>>);

impl Waker {
    /// Makes sure that the reactor polls again. Call it after handing it work.
    #[inline]
    pub fn wake(&self) {
        if let Some((sleeping, waker)) = self.0.as_deref()
            && sleeping.take()
            && let Err(error) = waker.wake()
        {
            log::error!("cannot wake the reactor: {error}");
        }
    }
}

/// Drives a [`Pollable`] on the calling thread.
///
/// ```no_run
/// # use spinwire_runtime::{Nanos, Pollable, Reactor, WaitStrategy};
/// # fn run(mut task: impl Pollable) -> std::io::Result<()> {
/// let mut reactor = Reactor::new(WaitStrategy::BusySpin)?;
/// while !task.is_finished() {
///     let work = reactor.poll(&mut task);
///     reactor.idle(work, &mut task, Nanos::NEVER);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Reactor {
    selector: Poll,
    events: Events,
    last_select: Nanos,
    /// Each open stream holds a clone.
    stream_count: Arc<()>,
    idler: Idler,
    waker: Waker,
}

impl Reactor {
    /// A reactor that idles by `strategy`.
    pub fn new(strategy: WaitStrategy) -> io::Result<Self> {
        let selector = Poll::new()?;
        let waker = match strategy {
            WaitStrategy::Block => Some(mio::Waker::new(selector.registry(), WAKER)?),
            _ => None,
        };
        Ok(Self {
            selector,
            events: Events::with_capacity(EVENTS_PER_SELECT),
            last_select: Nanos::now(),
            stream_count: Arc::new(()),
            idler: Idler::new(strategy),
            waker: Waker(waker.map(|waker| Arc::new((SleepFlag::default(), waker)))),
        })
    }

    /// A handle with which other threads end this reactor's sleep.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// A turn for using sockets outside [`poll`](Self::poll), as of `now`.
    #[inline]
    pub fn turn(&self, now: Nanos) -> Turn<'_> {
        Turn {
            now,
            direct: self.is_direct(),
            registry: self.selector.registry(),
            stream_count: &self.stream_count,
            owner: 0,
        }
    }

    /// Polls `task` once, without blocking, and returns the work that it did.
    #[inline]
    pub fn poll(&mut self, task: &mut impl Pollable) -> usize {
        let now = Nanos::now();
        let interval = match (self.is_direct(), &self.waker.0) {
            (true, _) => DIRECT_SELECT_INTERVAL,
            (false, Some(_)) => BUSY_SELECT_INTERVAL,
            (false, None) => Duration::ZERO,
        };
        if now >= self.last_select + interval {
            self.select(task, Duration::ZERO);
        }
        task.poll(&self.turn(now))
    }

    /// Pauses by the wait strategy unless the last poll did `work`, at most until `limit`.
    ///
    /// Always poll between two calls. A blocking reactor uses the first to announce its sleep, so
    /// that the next poll sees any work that arrived without a wake-up.
    #[inline]
    pub fn idle(&mut self, work: usize, task: &mut impl Pollable, limit: Nanos) {
        let Some((sleeping, _)) = self.waker.0.as_deref() else {
            return self.idler.idle(work);
        };
        if work > 0 {
            sleeping.lower();
        } else if !sleeping.is_raised() {
            sleeping.raise();
        } else {
            self.sleep(task, limit);
        }
    }

    fn sleep(&mut self, task: &mut impl Pollable, limit: Nanos) {
        let timeout = task.deadline().min(limit) - Nanos::now();
        self.select(task, timeout);
        if let Some((sleeping, _)) = self.waker.0.as_deref() {
            sleeping.lower();
        }
    }

    #[inline]
    fn is_direct(&self) -> bool {
        Arc::strong_count(&self.stream_count) - 1 <= MAX_DIRECT_STREAMS
    }

    fn select(&mut self, task: &mut impl Pollable, timeout: Duration) {
        match self.selector.poll(&mut self.events, Some(timeout)) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            // The rest are a bad descriptor or buffer, and this type owns both.
            Err(error) => panic!("cannot wait for sockets: {error}"),
        }
        self.last_select = Nanos::now();
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            let Token(token) = event.token();
            let closed = event.is_read_closed() || event.is_error();
            let readiness = Readiness {
                readable: event.is_readable() || closed,
                writable: event.is_writable() || closed,
                closed,
                owner: (token >> u32::BITS) as u32,
            };
            task.on_ready(token as u32, readiness);
        }
    }
}
