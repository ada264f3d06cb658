use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;

use spinwire_runtime::{
    Listener, Nanos, Pollable, ReactorThread, Readiness, SocketOptions, StartError, Turn,
    WaitStrategy, available_cores, pin_to_core,
};

use crate::{PATIENCE, eventually, hand_overs};

/// Polls a closure, which gives its work or `None` to finish. Readiness makes it panic.
struct Task<F> {
    poll: F,
    finished: bool,
    _alive: mpsc::Sender<()>,
}

impl<F: FnMut(&Turn<'_>) -> Option<usize>> Pollable for Task<F> {
    fn poll(&mut self, turn: &Turn<'_>) -> usize {
        let work = (self.poll)(turn);
        self.finished = work.is_none();
        work.unwrap_or(0)
    }

    fn on_ready(&mut self, _: u32, _: Readiness) {
        panic!("a deliberate panic in on_ready");
    }

    fn deadline(&self) -> Nanos {
        Nanos::NEVER
    }

    fn is_finished(&self) -> bool {
        self.finished
    }
}

/// Tells when a task has been dropped.
struct Lifetime(Receiver<()>);

impl Lifetime {
    #[track_caller]
    fn wait_for_end(self) {
        let ended = self.0.recv_timeout(PATIENCE);
        assert_eq!(ended, Err(RecvTimeoutError::Disconnected));
    }
}

fn attach(
    reactor: &ReactorThread,
    poll: impl FnMut(&Turn<'_>) -> Option<usize> + Send + 'static,
) -> Lifetime {
    let (alive, lifetime) = mpsc::channel();
    reactor.attach(Task {
        poll,
        finished: false,
        _alive: alive,
    });
    Lifetime(lifetime)
}

/// Attaches a task that copies one number to another, and returns a check that it still does.
fn attach_mirror(reactor: &ReactorThread) -> impl Fn() + use<> {
    let numbers = Arc::<[AtomicU64; 2]>::default();
    let (theirs, waker) = (Arc::clone(&numbers), reactor.waker());
    attach(reactor, move |_| {
        let asked = theirs[0].load(Relaxed);
        Some((theirs[1].swap(asked, Relaxed) != asked).into())
    });
    move || {
        let asked = numbers[0].load(Relaxed) + 1;
        numbers[0].store(asked, Relaxed);
        waker.wake();
        eventually(|| (numbers[1].load(Relaxed) == asked).then_some(()));
    }
}

fn spawn(strategy: WaitStrategy) -> ReactorThread {
    ReactorThread::spawn("test-reactor", strategy, None).unwrap()
}

#[test]
fn no_wake_up_is_lost() {
    for strategy in WaitStrategy::ALL {
        let reactor = spawn(strategy);
        let ask = attach_mirror(&reactor);
        (0..hand_overs(strategy)).for_each(|_| ask());
    }
}

#[test]
fn a_finished_pollable_is_dropped() {
    for strategy in WaitStrategy::ALL {
        let reactor = spawn(strategy);
        for _ in 0..hand_overs(strategy) / 10 {
            attach(&reactor, |_| None).wait_for_end();
        }
    }
}

#[test]
fn a_panicking_pollable_is_dropped_and_the_others_carry_on() {
    struct PanicOnDrop;
    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            panic!("a deliberate panic in drop");
        }
    }

    for strategy in WaitStrategy::ALL {
        let reactor = spawn(strategy);
        let ask = attach_mirror(&reactor);

        attach(&reactor, |_| panic!("a deliberate panic in poll")).wait_for_end();
        ask();

        let any_port = (Ipv4Addr::LOCALHOST, 0).into();
        let mut listener = Listener::bind(any_port, &SocketOptions::default(), 0).unwrap();
        let _client = std::net::TcpStream::connect(listener.local_address().unwrap()).unwrap();
        let mut accepted = Vec::new();
        let told_of_readiness = attach(&reactor, move |turn| {
            accepted.extend(listener.accept(turn, 1).unwrap());
            Some(0)
        });
        told_of_readiness.wait_for_end();
        ask();

        let guard = PanicOnDrop;
        let finishing = attach(&reactor, move |_| {
            let _owned = &guard;
            None
        });
        finishing.wait_for_end();
        ask();
    }
}

#[test]
fn dropping_the_handle_drops_what_is_left() {
    for strategy in WaitStrategy::ALL {
        for _ in 0..hand_overs(strategy) / 50 {
            let reactor = spawn(strategy);
            let Lifetime(lifetime) = attach(&reactor, |_| Some(0));
            drop(reactor);
            assert_eq!(lifetime.try_recv(), Err(mpsc::TryRecvError::Disconnected));
        }
    }
}

#[test]
fn a_pollable_may_drop_the_last_handle() {
    for strategy in WaitStrategy::ALL {
        let reactor = spawn(strategy);
        let (hand_over, handed) = mpsc::channel::<ReactorThread>();
        let (report, dropped) = mpsc::channel();
        let lifetime = attach(&reactor, move |_| {
            if let Ok(reactor) = handed.try_recv() {
                drop(reactor);
                report.send(()).unwrap();
            }
            Some(0)
        });
        let waker = reactor.waker();
        hand_over.send(reactor).unwrap();
        waker.wake();
        dropped.recv_timeout(PATIENCE).unwrap();
        lifetime.wait_for_end();
    }
}

#[test]
fn the_thread_is_named_and_pinned() {
    let core = available_cores().pop().unwrap();
    let reactor = ReactorThread::spawn("pinned", WaitStrategy::Block, Some(core)).unwrap();
    let (report, seen) = mpsc::channel();
    attach(&reactor, move |_| {
        let name = thread::current().name().map(str::to_owned);
        report.send((name, available_cores())).unwrap();
        None
    });
    let expected = (Some("pinned".to_owned()), vec![core]);
    assert_eq!(seen.recv_timeout(PATIENCE), Ok(expected));
}

#[test]
fn a_core_that_does_not_exist_is_an_error_that_names_it() {
    let cores = available_cores();
    for core in [1023, 1024, usize::MAX] {
        let error = ReactorThread::spawn("pinned", WaitStrategy::Block, Some(core)).unwrap_err();
        assert!(matches!(error, StartError::Pin(_)));
        let text = error.to_string();
        assert!(text.contains(&format!("core {core};")), "{text}");
        assert!(text.contains(&format!("{cores:?}")), "{text}");

        assert!(pin_to_core(core).is_err());
        assert_eq!(available_cores(), cores);
    }
}
