//! A reactor on a thread of its own, shared by any number of pollables.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{fmt, io};

use crossbeam_queue::SegQueue;
use thiserror::Error;

use crate::{
    Nanos, PinError, Pollable, Reactor, Readiness, Turn, WaitStrategy, Waker, pin_to_core,
};

type Task = Box<dyn Pollable + Send>;

/// Why a [`ReactorThread`] could not start.
#[derive(Debug, Error)]
pub enum StartError {
    /// The system refused a descriptor or a thread.
    #[error("cannot start a reactor: {0}")]
    Io(#[from] io::Error),
    /// The core is not available.
    #[error(transparent)]
    Pin(#[from] PinError),
}

#[derive(Default)]
struct Inbox {
    attached: SegQueue<Task>,
    stop: AtomicBool,
}

/// A thread that loops over [`Reactor::poll`] and [`Reactor::idle`].
///
/// A pollable is dropped when it finishes or panics, and the others carry on; only its `deadline`
/// must not panic. Dropping this handle stops the thread and drops those that are left.
pub struct ReactorThread {
    inbox: Arc<Inbox>,
    waker: Waker,
    thread: Option<JoinHandle<()>>,
}

impl ReactorThread {
    /// Starts the thread, pinned to `core` if one is given.
    pub fn spawn(
        name: &str,
        strategy: WaitStrategy,
        core: Option<usize>,
    ) -> Result<Self, StartError> {
        let mut reactor = Reactor::new(strategy)?;
        let waker = reactor.waker();
        let inbox = Arc::<Inbox>::default();
        let mut tasks = Tasks {
            slots: Vec::new(),
            inbox: Arc::clone(&inbox),
        };
        let (report, pinned) = mpsc::channel();
        let thread = thread::Builder::new().name(name.into()).spawn(move || {
            // The receiver lives until this arrives.
            let _ = report.send(core.map_or(Ok(()), pin_to_core));
            while !tasks.is_finished() {
                let work = reactor.poll(&mut tasks);
                reactor.idle(work, &mut tasks, Nanos::NEVER);
            }
        })?;
        let handle = Self {
            inbox,
            waker,
            thread: Some(thread),
        };
        pinned.recv().map_err(io::Error::other)??;
        Ok(handle)
    }

    /// A handle with which other threads end this reactor's sleep.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Hands `task` to the thread, which polls it from its next turn on.
    pub fn attach(&self, task: impl Pollable + Send + 'static) {
        self.inbox.attached.push(Box::new(task));
        self.waker.wake();
    }
}

impl Drop for ReactorThread {
    fn drop(&mut self) {
        self.inbox.stop.store(true, Release);
        self.waker.wake();
        // A pollable may hold the last handle, and a thread cannot join itself.
        if let Some(thread) = self.thread.take()
            && thread.thread().id() != thread::current().id()
        {
            let _ = thread.join();
        }
    }
}

impl fmt::Debug for ReactorThread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReactorThread").finish_non_exhaustive()
    }
}

/// The thread's pollables. A slot's index marks its sockets, so slots never move.
struct Tasks {
    slots: Vec<Option<Task>>,
    inbox: Arc<Inbox>,
}

impl Pollable for Tasks {
    fn poll(&mut self, turn: &Turn<'_>) -> usize {
        while !self.inbox.attached.is_empty() {
            let task = self.inbox.attached.pop();
            match self.slots.iter_mut().find(|slot| slot.is_none()) {
                Some(free) => *free = task,
                None => self.slots.push(task),
            }
        }
        // Counting the request to stop as work keeps the loop from sleeping on it.
        let mut work = usize::from(self.is_finished());
        let mut turn = *turn;
        for (owner, slot) in (0..).zip(&mut self.slots) {
            turn.owner = owner;
            retain_if(slot, |task| {
                work += task.poll(&turn);
                !task.is_finished()
            });
        }
        work
    }

    fn on_ready(&mut self, key: u32, readiness: Readiness) {
        if let Some(slot) = self.slots.get_mut(readiness.owner as usize) {
            retain_if(slot, |task| {
                task.on_ready(key, readiness);
                true
            });
        }
    }

    fn deadline(&self) -> Nanos {
        let deadlines = self.slots.iter().flatten().map(|task| task.deadline());
        deadlines.min().unwrap_or(Nanos::NEVER)
    }

    fn is_finished(&self) -> bool {
        self.inbox.stop.load(Acquire)
    }
}

/// Drops the task in `slot` if `keep` says no or panics.
#[inline]
fn retain_if(slot: &mut Option<Task>, keep: impl FnOnce(&mut Task) -> bool) {
    if let Some(task) = slot
        && !catch_unwind(AssertUnwindSafe(|| keep(task))).unwrap_or(false)
    {
        // Its destructor may panic too.
        let _ = catch_unwind(AssertUnwindSafe(|| drop(slot.take())));
    }
}
