//! Lowers the process's limit on descriptors, so this program holds a single test.

mod support;

use std::fs::File;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use spinwire_codec::Login;
use support::{Client, PATIENCE, encode, message, start};

struct Warnings(AtomicUsize);

impl log::Log for Warnings {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        self.0.fetch_add(1, Relaxed);
    }

    fn flush(&self) {}
}

static WARNINGS: Warnings = Warnings(AtomicUsize::new(0));

#[test]
fn without_descriptors_it_warns_once_serves_on_and_recovers() {
    log::set_logger(&WARNINGS).unwrap();
    log::set_max_level(log::LevelFilter::Warn);
    let broker = start();
    let mut resident = Client::log_in(&broker, &["t"]);
    let limit = Rlimit {
        current: Some(64),
        ..getrlimit(Resource::Nofile)
    };
    setrlimit(Resource::Nofile, limit).unwrap();
    let mut hoard: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();

    // The newcomer's own socket takes the last descriptor.
    hoard.pop();
    let mut newcomer = Client::connect(&broker);
    newcomer.send(&encode(&Login::default()));
    let start = Instant::now();
    while WARNINGS.0.load(Relaxed) == 0 {
        assert!(start.elapsed() < PATIENCE, "no warning came");
        thread::sleep(Duration::from_millis(1));
    }
    for _ in 0..1000 {
        assert_eq!(resident.ask(&message("t", "x")), "t: x");
    }

    drop(hoard);
    assert_eq!(newcomer.receive(), "200 OK");
    assert_eq!(WARNINGS.0.load(Relaxed), 1);
}
