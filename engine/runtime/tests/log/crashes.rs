//! Random use of a log, with crashes at any point, against a list of what it should hold.

use std::{env, panic};

use fastrand::Rng;
use spinwire_runtime::log::{AppendError, Options, Position, SimulatedDisk};

use crate::{OPTIONS, Opened, Records, open};

struct World {
    rng: Rng,
    disk: SimulatedDisk,
    /// All that was appended and has not been found lost.
    records: Records,
    /// The records before this must survive.
    promised: Position,
    /// Each release's position, and the log's end at the time.
    releases: Vec<(Position, Position)>,
}

impl World {
    fn live(&mut self) {
        let options = Options {
            segment_size: self.rng.usize(400..3000),
            reserve: self.rng.usize(..300),
            ..OPTIONS
        };
        if self.rng.u8(..3) == 0 {
            self.disk.halt_after(self.rng.u64(..60));
        }
        let mut opened = open(self.disk.clone(), options);
        match &mut opened {
            Ok(opened) => {
                self.check_replay(opened);
                (0..self.rng.usize(..150)).for_each(|_| self.act(opened));
            }
            Err(error) => assert!(error.to_string().ends_with("has crashed"), "{error}"),
        }
        self.disk.fail_syncs(false);
        if self.rng.bool() {
            self.disk.lose_power();
        } else {
            self.disk.crash_process();
            if opened.is_ok() && self.rng.bool() {
                self.check_all_is_there();
            }
        }
    }

    /// Also shows that the log takes records again.
    fn check_all_is_there(&mut self) {
        self.promised = Position(u64::MAX);
        self.disk.set_capacity(u64::MAX);
        let mut opened = open(self.disk.clone(), OPTIONS).unwrap();
        self.check_replay(&opened);
        let position = opened.append(b"alive").unwrap();
        self.records.push((position, b"alive".into()));
    }

    fn check_replay(&mut self, Opened { log, replayed, .. }: &Opened) {
        let gone = self.records.partition_point(|(at, _)| *at < log.start());
        let kept = self.records.split_off(gone);
        assert!(kept.starts_with(replayed), "the replay is no prefix");
        if let Some((lost, _)) = kept.get(replayed.len()) {
            assert!(*lost >= self.promised, "{lost:?} is lost");
        }
        if let Some((last_gone, _)) = self.records.last() {
            let mut releases = self.releases.iter();
            let release = releases.find(|(before, _)| last_gone < before);
            let (_, end) = release.expect("only released records go");
            assert!(log.end() >= *end, "a release overtook what preceded it");
        }
        assert!(replayed.iter().all(|(at, _)| *at < log.synced()));
        assert_eq!(log.synced(), log.end());
        self.records.clone_from(replayed);
        self.promised = log.synced();
        self.releases.retain(|(_, end)| *end <= log.end());
    }

    fn act(&mut self, Opened { log, worker, .. }: &mut Opened) {
        let chosen = self
            .rng
            .choice(&self.records)
            .filter(|r| r.0 >= log.start());
        match (self.rng.u16(..400), chosen) {
            (0..180, _) => {
                // Few lengths, so that a new record often ends where a stale one begins.
                let length = *self
                    .rng
                    .choice(&[0, 24, 24, 56, 56, 248, 248, 600])
                    .unwrap();
                let length = if self.rng.u8(..60) == 0 { 4000 } else { length };
                let record = vec![self.rng.u8(..); length];
                let parts = record.split_at(self.rng.usize(..=length));
                let end = log.end();
                let appended = match self.rng.u8(..4) {
                    0 => log.append_reserved(&[parts.0, parts.1]),
                    _ => log.append(&[parts.0, parts.1]),
                };
                match appended {
                    Ok(position) => {
                        assert!(end <= position && position < log.end());
                        self.records.push((position, record));
                    }
                    Err(error) => {
                        assert_eq!(log.end(), end);
                        assert_eq!(error == AppendError::Failed, log.failure().is_some());
                    }
                }
            }
            (180..200, _) => log.request_sync(),
            (200..210, Some(&(position, _))) => {
                log.release_before(position);
                self.releases.push((position, log.end()));
            }
            (210..230, Some((position, record))) => assert_eq!(log.read(*position), record),
            (230, _) => self.disk.fail_syncs(true),
            (231..235, _) => {
                let spare = self.rng.u64(..4000);
                self.disk.set_capacity(self.disk.used() + spare);
            }
            (235..240, _) => self.disk.set_capacity(u64::MAX),
            _ => drop(worker.work()),
        }
        assert!(self.promised <= log.synced() && log.synced() <= log.end());
        self.promised = log.synced();
        let failure = log.failure().map(|failure| failure.to_string());
        assert!(!failure.is_some_and(|text| text.contains("damaged")));
    }
}

fn simulate(seed: u64) {
    let mut world = World {
        rng: Rng::with_seed(seed),
        disk: SimulatedDisk::new(!seed),
        records: Vec::new(),
        promised: Position(0),
        releases: Vec::new(),
    };
    (0..12).for_each(|_| world.live());
}

/// `SPINWIRE_SEED` replays one seed, and `SPINWIRE_SEEDS` sets how many are tried.
#[test]
fn the_replay_is_a_prefix_that_holds_all_that_was_synced() {
    let number = |name| env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..number("SPINWIRE_SEEDS").unwrap_or(3000);
    for seed in number("SPINWIRE_SEED").map_or(all, |seed| seed..seed + 1) {
        let outcome = panic::catch_unwind(|| simulate(seed));
        assert!(outcome.is_ok(), "replay with SPINWIRE_SEED={seed}");
    }
}
