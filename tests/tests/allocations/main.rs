//! Counts `malloc` on every thread of this process while messages flow, and expects none.
//!
//! The broker runs in a child process, which is this program again. An argument selects the cases
//! whose names contain it.

mod guaranteed;
mod messages;
mod requests;

use std::env;
use std::hint::black_box;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, ExitCode, Stdio};
use std::sync::Barrier;

use spinwire_tests::{Mode, together};

const AS_BROKER: &str = "--as-broker";
const WARM_UP: u64 = 100;

/// Takes the broker's URL, and returns the allocations that it counted.
type Run = Box<dyn Fn(&str) -> u64>;

struct Case {
    name: String,
    run: Run,
    /// A control passes if it sees an allocation.
    is_control: bool,
}

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: String, is_control: bool, run: Run) {
        self.0.push(Case {
            name,
            run,
            is_control,
        });
    }

    /// Adds a case for each of `modes`, which runs `count` times after its warm-up.
    fn in_modes(&mut self, modes: &[Mode], count: u64, what: &str, run: fn(Setup<'_>) -> u64) {
        for &mode in modes {
            let run = move |broker: &str| {
                run(Setup {
                    mode,
                    broker,
                    count,
                })
            };
            self.add(format!("{mode:?}: {count} {what}"), false, Box::new(run));
        }
    }
}

#[derive(Clone, Copy)]
struct Setup<'a> {
    mode: Mode,
    broker: &'a str,
    count: u64,
}

impl Setup<'_> {
    /// Warms `work` up on a few numbers, and counts the allocations over `count` more.
    fn measure(self, mut work: impl FnMut(Range<u64>)) -> u64 {
        let warm_up = WARM_UP.min(self.count / 10);
        work(0..warm_up);
        allocations_in(|| work(warm_up..warm_up + self.count))
    }
}

fn allocations_in(work: impl FnOnce()) -> u64 {
    let so_far = || spinwire_alloc_counter::allocations().expect("counting needs glibc");
    let before = so_far();
    work();
    so_far() - before
}

/// Counts what `work` allocates on a thread that is running already.
fn on_another_thread(work: fn()) -> u64 {
    let step = Barrier::new(2);
    let count = || {
        step.wait();
        let counted = allocations_in(|| {
            step.wait();
            step.wait();
        });
        step.wait();
        counted
    };
    let worker = || {
        step.wait();
        step.wait();
        work();
        step.wait();
        step.wait();
    };
    together(count, worker).0
}

#[expect(unsafe_code, reason = "the control has to call C")]
fn allocate_in_c() {
    // SAFETY: `strdup` is given a C string, and its result is freed once.
    unsafe { libc::free(black_box(libc::strdup(black_box(c"copied".as_ptr()))).cast()) }
}

fn add_controls(cases: &mut Cases) {
    let idle = |_: &str| on_another_thread(|| {});
    cases.add("an idle thread".into(), false, Box::new(idle));
    let boxing = |_: &str| on_another_thread(|| drop(black_box(Box::new(1))));
    let name = "control: a box on another thread";
    cases.add(name.into(), true, Box::new(boxing));
    let in_c = |_: &str| on_another_thread(allocate_in_c);
    cases.add("control: malloc in C code".into(), true, Box::new(in_c));
    let name = "control: owned copies of messages";
    cases.add(name.into(), true, Box::new(messages::owned_copies));
}

/// Serves until standard input ends, as it does when the parent goes.
fn serve() -> ExitCode {
    let broker = spinwire_tests::broker();
    println!("{}", broker.url());
    io::copy(&mut io::stdin(), &mut io::sink()).unwrap();
    ExitCode::SUCCESS
}

fn start_broker() -> (Child, String) {
    let mut child = Command::new(env::current_exe().unwrap())
        .arg(AS_BROKER)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    (child, lines.next().unwrap().unwrap())
}

fn main() -> ExitCode {
    if env::args().any(|argument| argument == AS_BROKER) {
        return serve();
    }
    let mut cases = Cases::default();
    add_controls(&mut cases);
    messages::add_cases(&mut cases);
    requests::add_cases(&mut cases);
    guaranteed::add_cases(&mut cases);
    if let Some(filter) = env::args().skip(1).find(|word| !word.starts_with('-')) {
        cases.0.retain(|case| case.name.contains(&filter));
    }

    let (mut broker, url) = start_broker();
    let mut failed = 0;
    for case in &cases.0 {
        let counted = catch_unwind(AssertUnwindSafe(|| (case.run)(&url))).ok();
        let passed = counted.is_some_and(|count| (count > 0) == case.is_control);
        failed += usize::from(!passed);
        let verdict = if passed { "ok" } else { "FAILED" };
        let finding = counted.map_or("panicked".into(), |count| format!("{count} allocations"));
        println!("{verdict:6} {}: {finding}", case.name);
    }
    assert!(broker.wait().unwrap().success(), "the broker failed");
    println!("{} passed, {failed} failed", cases.0.len() - failed);
    ExitCode::from(u8::from(failed > 0))
}
