//! `kill -9` on a broker, a journalled publisher and a consumer, in the thick of their traffic.
//!
//! A message's number is its line in the publisher's input, so `pub --outcomes` says which numbers
//! were accepted and which were acknowledged. `SPINWIRE_SEED` chooses other victims and moments.

use std::collections::BTreeSet;
use std::io::{self, PipeWriter, Write};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::{env, fs, mem};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::process::{self, Process};

const ROUNDS: usize = 50;
/// A kill comes after up to this many of a round's messages have got through.
const LATEST_KILL: u64 = 2_000;
/// The input of a round lasts until the kill, within this bound.
const MOST_IN_A_ROUND: u64 = 50_000;
/// How often each kind of victim must be shown to have died with messages in its hands.
const LEAST_HITS: usize = 3;

const RETRY_SOON: &str = "reconnect_delay=2ms&reconnect_max_delay=20ms";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Victim {
    Broker,
    Publisher,
    Consumer,
}

const VICTIMS: [Victim; 3] = [Victim::Broker, Victim::Publisher, Victim::Consumer];

#[test]
fn no_kill_loses_an_accepted_message() {
    let seed = env::var("SPINWIRE_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("SPINWIRE_SEED={seed}");
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut victims: Vec<_> = VICTIMS.into_iter().cycle().take(ROUNDS).collect();
    rng.shuffle(&mut victims);

    let mut rig = Rig::start();
    let mut hits = [0; VICTIMS.len()];
    let mut began_calm = true;
    for victim in victims {
        let marked = rig.book.marked;
        rig.play(victim, rng.u64(1..=LATEST_KILL), rng.bool());
        // Some kills come before the last has been made good.
        let ends_calm = rng.u8(..5) > 0;
        if ends_calm {
            rig.catch_up();
        }
        // Only a message that was on its way at this kill has cause to be marked.
        hits[victim as usize] += usize::from(began_calm && ends_calm && rig.book.marked > marked);
        began_calm = ends_calm;
    }

    let book = rig.finish();
    println!(
        "accepted: {}, acknowledged: {}, repeats: {}, hits on {VICTIMS:?}: {hits:?}",
        book.accepted.len(),
        book.acknowledged.len(),
        book.repeats
    );
    for (promise, numbers) in [
        ("acknowledged", &book.acknowledged),
        ("accepted", &book.accepted),
    ] {
        let lost: Vec<_> = numbers.difference(&book.consumed).collect();
        assert!(
            lost.is_empty(),
            "{} {promise} messages are lost, from {}",
            lost.len(),
            lost[0]
        );
    }
    assert!(hits.iter().all(|&hits| hits >= LEAST_HITS), "{hits:?}");
    assert!(book.recovered > 0 && book.repeats > 0);
}

fn payload(number: u64) -> String {
    format!("{number} {}", "x".repeat((number * 37 % 300) as usize))
}

fn write_line(input: &mut PipeWriter, number: u64) -> io::Result<()> {
    let line = format!("{{\"payload\":{{\"string\":\"{}\"}}}}\n", payload(number));
    input.write_all(line.as_bytes())
}

/// What the publishers were told, and what the consumers printed.
#[derive(Default)]
struct Book {
    accepted: BTreeSet<u64>,
    acknowledged: BTreeSet<u64>,
    consumed: BTreeSet<u64>,
    /// The last line that this publisher has accepted, or else the last that was another's.
    accepted_until: u64,
    /// Outcomes of messages that came from the journal.
    recovered: u64,
    /// Deliveries that were marked as redelivered.
    marked: u64,
    repeats: u64,
}

impl Book {
    fn note_outcome(&mut self, line: &str) {
        let words: Vec<_> = line.split(' ').collect();
        let number = words[1].parse().unwrap();
        match words[0] {
            "accepted" => {
                let earlier = mem::replace(&mut self.accepted_until, number);
                self.accepted.extend(earlier + 1..=number);
            }
            "acknowledged" => drop(self.acknowledged.insert(number)),
            _ => panic!("the publisher printed {line:?}"),
        }
        self.recovered += u64::from(words.last() == Some(&"earlier"));
    }

    fn note_delivery(&mut self, line: &str) {
        let message: Value = serde_json::from_str(line).unwrap();
        let text = message["payload"]["string"].as_str().unwrap();
        let number = text.split_once(' ').unwrap().0.parse().unwrap();
        assert_eq!(text, payload(number));
        let is_marked = message["redelivered"] == true;
        self.marked += u64::from(is_marked);
        if self.consumed.insert(number) {
            assert_eq!(self.consumed.last(), Some(&number), "{number} came late");
        } else {
            assert!(is_marked, "{number} came again, and is not marked");
            self.repeats += 1;
        }
    }
}

struct Rig {
    broker: Process,
    publisher: Process,
    consumer: Process,
    input: PipeWriter,
    /// The last line that has been written.
    written: u64,
    book: Book,
    site: Site,
}

impl Rig {
    fn start() -> Self {
        let mut site = Site::new();
        let broker = site.start_broker();
        let (publisher, input) = site.start_publisher(0);
        Self {
            broker,
            publisher,
            consumer: site.start_consumer(),
            input,
            written: 0,
            book: Book::default(),
            site,
        }
    }

    /// Feeds the publisher, kills once `count` more lines have been consumed or acknowledged, and
    /// starts the victim again.
    fn play(&mut self, victim: Victim, count: u64, watches_consumer: bool) {
        let feeder = Feeder::start(&self.input, self.written);
        let moment = self.written + count;
        match (watches_consumer, victim) {
            (true, _) => self.await_consumed(moment),
            // A consumer that keeps up holds nothing for most of the time, unless it hangs first.
            (false, Victim::Consumer) => {
                self.await_consumed(moment);
                self.consumer.signal(Signal::STOP);
                self.await_acknowledged(moment + LATEST_KILL);
            }
            (false, _) => self.await_acknowledged(moment),
        }
        let last_words = match victim {
            Victim::Broker => self.broker.kill(),
            Victim::Publisher => self.publisher.kill(),
            Victim::Consumer => self.consumer.kill(),
        };
        feeder.is_stopped.store(true, Relaxed);
        // The feeder may be held up until the broker is back.
        if victim == Victim::Broker {
            self.broker = self.site.start_broker();
        }
        self.written = feeder.thread.join().unwrap();
        match victim {
            Victim::Broker => {}
            Victim::Publisher => {
                last_words
                    .iter()
                    .for_each(|line| self.book.note_outcome(line));
                self.book.accepted_until = self.written;
                (self.publisher, self.input) = self.site.start_publisher(self.written);
            }
            Victim::Consumer => {
                last_words
                    .iter()
                    .for_each(|line| self.book.note_delivery(line));
                self.consumer = self.site.start_consumer();
            }
        }
    }

    /// Sends one more message and waits for it, so that all before it have had their turn.
    fn catch_up(&mut self) {
        self.written += 1;
        write_line(&mut self.input, self.written).unwrap();
        self.await_acknowledged(self.written);
        self.await_consumed(self.written);
    }

    fn await_acknowledged(&mut self, number: u64) {
        while self.book.acknowledged.last() < Some(&number) {
            self.book.note_outcome(&self.publisher.stdout_line());
        }
    }

    fn await_consumed(&mut self, number: u64) {
        while self.book.consumed.last() < Some(&number) {
            self.book.note_delivery(&self.consumer.stdout_line());
        }
    }

    fn finish(mut self) -> Book {
        self.catch_up();
        drop(self.input);
        assert_eq!(self.publisher.finish().ended(0, "").text(), "");
        self.book
    }
}

/// Writes lines as fast as the publisher takes them.
struct Feeder {
    is_stopped: Arc<AtomicBool>,
    /// Gives the last line that it wrote or tried to.
    thread: JoinHandle<u64>,
}

impl Feeder {
    fn start(input: &PipeWriter, after: u64) -> Self {
        let (mut input, is_stopped) =
            (input.try_clone().unwrap(), Arc::new(AtomicBool::new(false)));
        let stop = Arc::clone(&is_stopped);
        let bound = after + MOST_IN_A_ROUND;
        let is_last =
            move |&number: &u64| write_line(&mut input, number).is_err() || stop.load(Relaxed);
        let thread = thread::spawn(move || (after + 1..=bound).find(is_last).unwrap_or(bound));
        Self { is_stopped, thread }
    }
}

/// What outlives the processes.
struct Site {
    folder: TempDir,
    address: String,
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("queues.json"), r#"{"queueName": "q"}"#).unwrap();
        let address = format!("{}:0", crate::private_loopback());
        Self { folder, address }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = process::command(words);
        command.current_dir(&self.folder);
        command
    }

    fn start_broker(&mut self) -> Process {
        let words = format!(
            "broker --data-dir spool --queues queues.json --listen {}",
            self.address
        );
        let broker = Process::spawn(&mut self.command(&words));
        self.address = broker.stdout_line().replace("listening on tcp://", "");
        broker
    }

    /// Blank lines take the place of those that earlier publishers were given.
    fn start_publisher(&self, blank_lines: u64) -> (Process, PipeWriter) {
        let words = format!(
            "pub --queue q --persistent --json --outcomes --url {}?{RETRY_SOON}\
             &journal=journal&journal_segment_size=1MiB&guaranteed_ring_size=256KiB",
            self.address
        );
        let (reader, mut input) = io::pipe().unwrap();
        let publisher = Process::spawn(self.command(&words).stdin(reader));
        input.write_all(&vec![b'\n'; blank_lines as usize]).unwrap();
        (publisher, input)
    }

    fn start_consumer(&self) -> Process {
        let words = format!("sub --queue q --json --url {}?{RETRY_SOON}", self.address);
        Process::spawn(&mut self.command(&words)).ready()
    }
}
