//! The log allocates nothing on any thread. The count is the process's, so this test is alone.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use spinwire_alloc_counter::allocations;
use spinwire_runtime::log::{AppendError, Folder, Log, Options};

fn until<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::park_timeout(deadline - Instant::now()),
        }
        assert!(Instant::now() < deadline, "gave up waiting");
    }
}

#[test]
fn appending_syncing_reading_and_releasing_allocate_nothing() {
    const BACKLOG: usize = 200;
    let folder = tempfile::tempdir().unwrap();
    let options = Options {
        kind: *b"test    ",
        version: 1,
        segment_size: 16 << 10,
        reserve: 1024,
    };
    let storage = Box::new(Folder::open(folder.path()).unwrap());
    let (mut log, worker) = Log::open(storage, options, |_, _| Ok(())).unwrap();
    let this_thread = thread::current();
    let _worker = worker.spawn(move || this_thread.unpark()).unwrap();
    let payload = vec![7; 40_000];
    let mut backlog = VecDeque::with_capacity(BACKLOG + 1);

    let mut run = |records| {
        for index in 0..records {
            let length = if index % 100 == 0 { 40_000 } else { 500 };
            backlog.push_back(until(|| match log.append(&[&payload[..length]]) {
                Err(AppendError::NotReady) => None,
                appended => Some(appended.unwrap()),
            }));
            log.request_sync();
            if backlog.len() > BACKLOG {
                let oldest = backlog.pop_front().unwrap();
                until(|| log.warm_up(oldest).then_some(()));
                assert_eq!(log.read(oldest)[0], 7);
                log.release_before(oldest);
            }
        }
        until(|| (log.synced() == log.end()).then_some(()));
        log.start()
    };
    let start = run(2 * BACKLOG);
    let before = allocations().expect("glibc");
    let later = run(3000);
    assert_eq!(allocations(), Some(before));
    assert!(later.0 - start.0 > 100 * options.segment_size as u64);
}
