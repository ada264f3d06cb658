//! The log's promises one by one, on the simulated disk.

use std::collections::BTreeSet;

use spinwire_runtime::log::{AppendError, LogError, MAX_RECORD, Options, Position, SimulatedDisk};

use crate::{OPTIONS, Opened, open};

fn fresh(seed: u64) -> (SimulatedDisk, Opened) {
    let disk = SimulatedDisk::new(seed);
    let opened = open(disk.clone(), OPTIONS).unwrap();
    (disk, opened)
}

#[test]
fn a_group_commit_is_one_sync_and_covers_only_what_was_requested() {
    let (disk, mut opened) = fresh(0);
    let (syncs, synced) = (disk.syncs(), opened.log.synced_handle());
    for _ in 0..3 {
        opened.append(b"order").unwrap();
        opened.log.request_sync();
    }
    let late = opened.append(b"late").unwrap();
    opened.settle();
    assert_eq!((disk.syncs() - syncs, synced.get()), (1, late));
}

#[test]
fn a_power_failure_can_take_any_part_of_what_is_not_synced() {
    let survivors = (0..300).map(|seed| {
        let (disk, mut opened) = fresh(seed);
        opened.fill(1, 10);
        for _ in 0..3 {
            opened.append(&[7; 300]).unwrap();
        }
        disk.lose_power();
        open(disk, OPTIONS).unwrap().replayed.len()
    });
    assert_eq!(survivors.collect::<BTreeSet<_>>(), [1, 2, 3, 4].into());
}

#[test]
fn after_a_power_failure_damage_is_reported_in_all_but_the_last_commit() {
    for seed in 0..200 {
        let (disk, mut opened) = fresh(seed);
        let commits = (0..2 + seed % 9).flat_map(|_| opened.fill(1, 400));
        let commits: Vec<_> = commits.collect();
        disk.lose_power();
        disk.corrupt(commits[commits.len() - 2].0);
        let reopened = open(disk, OPTIONS);
        assert!(matches!(reopened, Err(LogError::Damaged { .. })), "{seed}");
    }
}

#[test]
fn a_crashed_log_no_longer_reaches_the_disk() {
    let (disk, mut old) = fresh(0);
    let locked = open(disk.clone(), OPTIONS);
    assert!(matches!(locked, Err(LogError::Locked { .. })));
    let position = old.append(b"before").unwrap();
    disk.crash_process();
    old.append(b"after").unwrap();
    let new = open(disk, OPTIONS).unwrap();
    assert_eq!(new.replayed, [(position, b"before".into())]);
}

#[test]
fn a_full_disk_takes_acknowledgements_and_recovers_when_they_free_space() {
    let (disk, mut opened) = fresh(0);
    disk.set_capacity(3 * 2048);
    let refusal = (0..1000).find_map(|_| opened.append(&[1; 20]).err());
    assert_eq!(refusal, Some(AppendError::Full));
    let acknowledgements = (0..1000).map_while(|_| opened.log.append_reserved(&[&[2; 8]]).ok());
    assert!(acknowledgements.count() >= OPTIONS.reserve / 16);
    assert_eq!(
        opened.log.append_reserved(&[&[2; 8]]),
        Err(AppendError::Full)
    );

    disk.crash_process();
    let mut opened = open(disk.clone(), OPTIONS).unwrap();
    assert_eq!(opened.append(&[1; 20]), Err(AppendError::Full));
    opened.log.release_before(opened.log.end());
    opened.settle();
    opened.log.append(&[&[1; 20]]).unwrap();
}

#[test]
fn a_record_too_large_for_the_disk_blocks_no_other_and_fits_once_there_is_space() {
    let (disk, mut opened) = fresh(0);
    disk.set_capacity(20_000);
    assert_eq!(opened.append(&[1; 30_000]), Err(AppendError::Full));
    assert_eq!(opened.log.append(&[&[2; 5000]]), Err(AppendError::NotReady));
    assert!(opened.append(&[1; 30_000]).is_err());
    opened.log.append(&[&[2; 5000]]).unwrap();
    opened.fill(10, 300);
    assert_eq!(opened.append(&[1; 30_000]), Err(AppendError::Full));
    disk.set_capacity(60_000);
    opened.settle();
    opened.log.append(&[&[1; 30_000]]).unwrap();
}

#[test]
fn a_record_over_the_limit_is_refused() {
    let (_, mut opened) = fresh(0);
    let quarter = vec![0; MAX_RECORD / 4];
    let parts: [&[u8]; 5] = [&quarter, &quarter, &quarter, &quarter, b"!"];
    assert_eq!(opened.log.append(&parts), Err(AppendError::TooLarge));
}

#[test]
fn a_failed_sync_is_final() {
    let (disk, mut opened) = fresh(0);
    let position = opened.append(b"order").unwrap();
    disk.fail_syncs(true);
    opened.log.request_sync();
    assert!(opened.worker.work(), "the failure is news");
    disk.fail_syncs(false);
    opened.log.request_sync();
    assert_eq!(opened.append(b"another"), Err(AppendError::Failed));
    assert_eq!(opened.log.synced(), position);
    let failure = opened.log.failure().unwrap().to_string();
    assert!(failure.starts_with("cannot sync \"simulated/0000000000000000.segment\""));
    assert_eq!(opened.log.read(position), b"order");
}

#[test]
fn whole_segments_are_released_but_never_the_writers() {
    let (disk, mut opened) = fresh(0);
    let records = opened.fill(20, 500);
    let segment = opened.log.segment_of(records[7].0);
    assert_eq!(segment, Position(4096)..Position(6144));
    opened.log.release_before(records[7].0);
    assert_eq!(opened.log.start(), segment.start);
    assert_eq!(opened.log.segment_of(Position(0)), segment);
    opened.settle();
    assert_eq!(opened.log.bytes_on_disk(), 6 * 2048);
    opened.log.release_before(Position(u64::MAX));
    opened.settle();
    assert_eq!(opened.log.bytes_on_disk(), 2 * 2048);
    disk.lose_power();
    assert_eq!(open(disk, OPTIONS).unwrap().replayed, records[18..]);
}

#[test]
#[should_panic = "is released"]
fn a_released_segment_cannot_be_read() {
    let (_, mut opened) = fresh(0);
    let records = opened.fill(20, 500);
    opened.log.release_before(records[10].0);
    opened.log.read(records[0].0);
}

#[test]
fn the_worker_keeps_ahead_of_a_reader_of_the_backlog() {
    let (_, mut opened) = fresh(0);
    let records = opened.fill(3000, 100);
    assert!(opened.log.warm_up(records[2990].0));
    // The second pass finds that the first has not stayed in memory.
    for _ in 0..2 {
        assert!(!opened.log.warm_up(records[0].0));
        for (position, record) in &records {
            opened.settle();
            assert!(opened.log.warm_up(*position), "{position:?}");
            assert_eq!(opened.log.read(*position), record);
        }
    }
}

#[test]
fn opening_with_a_higher_version_shuts_older_programs_out() {
    let (disk, mut opened) = fresh(0);
    let records = opened.fill(1, 10);
    drop(opened);
    let newer = Options {
        version: OPTIONS.version + 1,
        ..OPTIONS
    };
    assert_eq!(open(disk.clone(), newer).unwrap().replayed, records);
    let error = open(disk, OPTIONS).unwrap_err().to_string();
    assert!(error.contains("version 4, newer than version 3"), "{error}");
}
