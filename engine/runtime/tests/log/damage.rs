//! Real files that have been tampered with, and the format's fixture.

use std::fs;
use std::path::PathBuf;

use spinwire_runtime::log::{Folder, Log, Options, Position};
use tempfile::{TempDir, tempdir};

use crate::{OPTIONS, Records, files_in, open_folder};

const CONTROL: &str = "log.control";

fn segment(index: u64) -> String {
    format!("{:016x}.segment", index * 2048)
}

/// Three segments and a spare, as the death of the process leaves them.
struct Sample {
    folder: TempDir,
    records: Records,
}

impl Sample {
    fn new() -> Self {
        let folder = tempdir().unwrap();
        let records = open_folder(folder.path(), OPTIONS).unwrap().fill(8, 500);
        Self { folder, records }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let mut bytes = fs::read(self.path(name)).unwrap();
        change(&mut bytes);
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Checks that opening fails with a message that names `file`, and alters nothing.
    #[track_caller]
    fn assert_stops(&self, options: Options, file: &str, message: &str) {
        let before = files_in(self.folder.path());
        let error = open_folder(self.folder.path(), options).unwrap_err();
        let expected = format!("{:?} {message}", self.path(file));
        assert!(error.to_string().starts_with(&expected), "{error}");
        assert!(files_in(self.folder.path()) == before);
    }

    fn replayed(&self) -> Records {
        open_folder(self.folder.path(), OPTIONS).unwrap().replayed
    }
}

#[test]
fn a_flipped_bit_in_any_synced_record_stops_the_opening() {
    let sample = Sample::new();
    for (Position(position), _) in &sample.records {
        let (file, start) = (segment(position / 2048), *position as usize % 2048);
        for offset in (0..9).chain([507]) {
            let flip = |bytes: &mut Vec<u8>| bytes[start + offset] ^= 1 << (offset % 8);
            sample.edit(&file, flip);
            let message = format!("is damaged at offset {start}: a synced record");
            sample.assert_stops(OPTIONS, &file, &message);
            sample.edit(&file, flip);
        }
    }
}

#[test]
fn a_flipped_bit_anywhere_else_is_reported_or_loses_nothing() {
    let sample = Sample::new();
    let pristine = files_in(sample.folder.path());
    let headers = [CONTROL.into(), segment(0), segment(2), segment(3)].map(|file| (file, 0..88));
    for (file, offsets) in headers.into_iter().chain([(segment(0), 1612..1640)]) {
        for offset in offsets.step_by(3) {
            sample.edit(&file, |bytes| bytes[offset] ^= 1 << (offset % 8));
            match open_folder(sample.folder.path(), OPTIONS) {
                Ok(opened) => assert!(opened.replayed == sample.records, "{file} at {offset}"),
                Err(error) => assert!(error.to_string().contains(&file), "{error}"),
            }
            for (name, bytes) in &pristine {
                sample.edit(name, |changed| changed.clone_from(bytes));
            }
        }
    }
}

#[test]
fn a_missing_or_truncated_file_stops_the_opening() {
    for file in (0..4).map(segment).chain([CONTROL.into()]) {
        let sample = Sample::new();
        for length in [2047, 600, 50, 0] {
            if length < 88 || file != CONTROL {
                sample.edit(&file, |bytes| bytes.truncate(length));
                let message = format!("is damaged at offset {length}: the file is truncated");
                sample.assert_stops(OPTIONS, &file, &message);
            }
        }
        fs::remove_file(sample.path(&file)).unwrap();
        sample.assert_stops(
            OPTIONS,
            &file,
            "is damaged at offset 0: the file is missing",
        );
    }
}

#[test]
fn an_old_control_file_does_not_cost_newer_segments() {
    let sample = Sample::new();
    let old = fs::read(sample.path(CONTROL)).unwrap();
    let mut opened = open_folder(sample.folder.path(), OPTIONS).unwrap();
    opened.fill(8, 500);
    drop(opened);
    fs::write(sample.path(CONTROL), old).unwrap();
    sample.assert_stops(
        OPTIONS,
        CONTROL,
        "is damaged at offset 40: it does not list",
    );
}

#[test]
fn another_kind_or_a_newer_version_stops_the_opening() {
    let sample = Sample::new();
    let kind = *b"journal ";
    let message = r#"cannot be used: at offset 16, the log's kind is "test", not "journal""#;
    sample.assert_stops(Options { kind, ..OPTIONS }, CONTROL, message);
    let version = 2;
    let message =
        "cannot be used: at offset 44, the records are of version 3, newer than version 2";
    sample.assert_stops(Options { version, ..OPTIONS }, CONTROL, message);
    sample.edit(CONTROL, |bytes| bytes[8] = 2);
    let message = "cannot be used: at offset 8, the log format is version 2, newer than version 1";
    sample.assert_stops(OPTIONS, CONTROL, message);
}

#[test]
fn a_refusal_by_the_replay_leaves_even_a_torn_tail_alone() {
    let sample = Sample::new();
    sample.edit(&segment(2), |bytes| bytes[1500] = 1);
    let before = files_in(sample.folder.path());
    let folder = Box::new(Folder::open(sample.folder.path()).unwrap());
    let refuse = |_, record: &[u8]| match record[0] {
        7 => Err("no such queue".into()),
        _ => Ok(()),
    };
    let error = Log::open(folder, OPTIONS, refuse).unwrap_err().to_string();
    let expected = "1000.segment\" cannot be used: at offset 596, no such queue";
    assert!(error.ends_with(expected), "{error}");
    assert!(files_in(sample.folder.path()) == before);
}

#[test]
fn a_record_beyond_a_tear_never_comes_back() {
    let mut sample = Sample::new();
    let append = |sample: &Sample, records: &[&[u8]]| {
        let mut opened = open_folder(sample.folder.path(), OPTIONS).unwrap();
        let positions = records.iter().map(|record| opened.append(record).unwrap());
        positions.collect::<Vec<_>>()[0]
    };
    let torn = append(&sample, &[b"torn", b"stale"]);
    sample.edit(&segment(2), |bytes| bytes[torn.0 as usize % 2048 + 8] = 0);
    assert_eq!(append(&sample, &[b"anew"]), torn);
    sample.records.push((torn, b"anew".into()));
    assert!(sample.replayed() == sample.records);
}

#[test]
fn damage_after_the_opening_fails_the_log_before_it_is_read() {
    use std::os::unix::fs::FileExt;

    let sample = Sample::new();
    let mut opened = open_folder(sample.folder.path(), OPTIONS).unwrap();
    let file = fs::File::options()
        .write(true)
        .open(sample.path(&segment(0)));
    file.unwrap().write_all_at(b"?", 100).unwrap();
    assert!(!opened.log.warm_up(sample.records[0].0));
    opened.settle();
    assert!(!opened.log.warm_up(sample.records[0].0));
    let failure = opened.log.failure().unwrap().to_string();
    assert!(failure.contains("is damaged at offset 88"), "{failure}");
}

#[test]
fn format_version_1_is_written_and_read_as_the_fixture_has_it() {
    let (written, restored) = (tempdir().unwrap(), tempdir().unwrap());
    // A file's name and size on one line, then its bytes up to the zeroes with which it ends.
    for file in include_str!("format-1.hex").split("\n\n") {
        let mut words = file.split_whitespace();
        let (name, size) = (words.next().unwrap(), words.next().unwrap());
        let mut bytes = hex::decode(words.collect::<String>()).unwrap();
        bytes.resize(size.parse().unwrap(), 0);
        fs::write(restored.path().join(name), bytes).unwrap();
    }
    let options = Options {
        segment_size: 512,
        reserve: 0,
        ..OPTIONS
    };
    let mut opened = open_folder(written.path(), options).unwrap();
    let records: [&[u8]; 4] = [b"first", b"", &[0; 380], b"last"];
    let records = records.map(|record| (opened.append(record).unwrap(), record.to_vec()));
    opened.fill(0, 0);
    assert_eq!(files_in(written.path()), files_in(restored.path()));
    let replayed = open_folder(restored.path(), options).unwrap().replayed;
    assert_eq!(replayed, records);
}
