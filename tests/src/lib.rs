//! What the tests that span spinwire's crates share: a [`Client`] in any [`Mode`], a scripted
//! [`Mock`] of a broker, and a [`Relay`] that injects faults. All of it stays on loopback.

mod client;
mod mock;
mod recorder;
mod relay;

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, panic, thread};

use socket2::{Domain, Socket, Type};
use spinwire_broker::{Broker, BrokerConfig};

pub use client::{Client, Mode};
pub use mock::{Mock, Peer, encode, encode_message, view};
pub use recorder::{Recorder, Seen};
pub use relay::Relay;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Panics, showing the value, unless it matches the pattern.
#[macro_export]
macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            ref other => panic!("{other:?} is not {}", stringify!($pattern $(if $guard)?)),
        }
    };
}

/// An embedded broker with default settings.
pub fn broker() -> Broker {
    Broker::start(BrokerConfig::default()).unwrap()
}

/// A URL for `hosts` that reconnects quickly, unless `settings` say otherwise. None of its timers
/// fires within [`PATIENCE`], since that would make up for a lost wake-up.
pub fn url(hosts: &str, settings: &str) -> String {
    let timers = "keepalive_interval=0&read_timeout=1m&connect_timeout=1m";
    format!("{hosts}?{timers}&reconnect_delay=1ms&reconnect_max_delay=20ms&{settings}")
}

/// Waits for something that wakes nobody, such as a counter.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        thread::sleep(Duration::from_micros(200));
    }
}

/// Runs `here` on this thread and `there` on another, at the same time.
pub fn together<A, B: Send>(here: impl FnOnce() -> A, there: impl FnOnce() -> B + Send) -> (A, B) {
    thread::scope(|scope| {
        let there = scope.spawn(there);
        let here = here();
        let there = there.join();
        (here, there.unwrap_or_else(|why| panic::resume_unwind(why)))
    })
}

/// Runs the calling test in a process of its own, since it looks at the whole process.
pub fn alone(test: impl FnOnce()) {
    const ALONE: &str = "SPINWIRE_TEST_ALONE";
    if env::var_os(ALONE).is_some() {
        return test();
    }
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(ALONE, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("ok. 1 passed"), "{report}");
}

/// How many of each this process has.
pub fn descriptors_and_threads() -> [usize; 2] {
    ["/proc/self/fd", "/proc/self/task"].map(|folder| fs::read_dir(folder).unwrap().count())
}

/// A payload of `len` bytes that starts with `number`. Its period is prime, so that a shift by the
/// size of any buffer shows.
pub fn numbered(number: u64, len: usize) -> Vec<u8> {
    let filler = (0..243).map(|byte: u8| byte ^ number as u8);
    let period: Vec<u8> = number.to_le_bytes().into_iter().chain(filler).collect();
    let mut payload = period.repeat(len.div_ceil(period.len()));
    payload.truncate(len);
    payload
}

/// The number that a [`numbered`] payload starts with.
pub fn number_of(payload: &[u8]) -> u64 {
    u64::from_le_bytes(*payload.first_chunk().expect("a numbered payload"))
}

/// A loopback port that refuses connections, and that nothing else can take meanwhile.
#[derive(Debug)]
pub struct ClosedPort(Socket);

impl ClosedPort {
    /// Reserves a port.
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let any_port = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        socket.bind(&any_port.into()).unwrap();
        Self(socket)
    }

    /// `tcp://HOST:PORT`.
    pub fn url(&self) -> String {
        format!(
            "tcp://{}",
            self.0.local_addr().unwrap().as_socket().unwrap()
        )
    }
}
