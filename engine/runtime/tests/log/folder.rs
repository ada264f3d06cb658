//! The log in a real folder, with its worker on a thread.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;
use std::{env, fs, io};

use spinwire_runtime::log::{
    AppendError, Folder, Log, MAX_RECORD, Options, Position, SimulatedDisk, WorkerThread,
};
use tempfile::tempdir;

use crate::{OPTIONS, Opened, files_in, open, open_folder};

/// A user of a log who relies on the notifications alone.
struct Threaded {
    log: Log,
    news: Receiver<()>,
    thread: WorkerThread,
}

impl Threaded {
    fn new(Opened { log, worker, .. }: Opened) -> Self {
        let (sender, news) = mpsc::sync_channel(1);
        let thread = worker.spawn(move || _ = sender.try_send(())).unwrap();
        Self { log, news, thread }
    }

    fn until<T>(&mut self, mut attempt: impl FnMut(&mut Log) -> Option<T>) -> T {
        loop {
            if let Some(value) = attempt(&mut self.log) {
                return value;
            }
            self.news.recv_timeout(Duration::from_secs(60)).unwrap();
        }
    }

    fn append(&mut self, record: &[u8]) -> Result<Position, AppendError> {
        self.until(|log| Some(log.append(&[record])).filter(|r| *r != Err(AppendError::NotReady)))
    }

    fn sync(&mut self) {
        self.log.request_sync();
        self.until(|log| (log.synced() == log.end()).then_some(()));
    }
}

#[test]
fn a_folder_is_created_and_locked_until_the_log_and_its_worker_are_gone() {
    let parent = tempdir().unwrap();
    let path = parent.path().join("a/b");
    let Opened { log, worker, .. } = open_folder(&path, OPTIONS).unwrap();
    let _synced = log.synced_handle();
    drop(worker);
    let error = Folder::open(&path).unwrap_err().to_string();
    assert!(error.starts_with(&format!("the folder {path:?} is in use")));
    drop(log);
    Folder::open(&path).unwrap();
}

#[test]
fn a_killed_process_leaves_its_records_and_no_lock() {
    const FOLDER: &str = "SPINWIRE_TEST_LOG_FOLDER";
    if let Some(path) = env::var_os(FOLDER) {
        let mut user = Threaded::new(open_folder(path.as_ref(), OPTIONS).unwrap());
        (0..100).for_each(|index| _ = user.append(&[index; 100]).unwrap());
        eprintln!("appended");
        io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }
    let folder = tempdir().unwrap();
    let mut child = Command::new(env::current_exe().unwrap())
        .args(["a_killed_process_leaves", "--nocapture"])
        .env(FOLDER, folder.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let said = BufReader::new(child.stderr.take().unwrap()).lines().next();
    let locked = Folder::open(folder.path()).is_err();
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(
        (said.unwrap().unwrap().as_str(), locked),
        ("appended", true)
    );
    let replayed = open_folder(folder.path(), OPTIONS).unwrap().replayed;
    let records = replayed.into_iter().map(|(_, record)| record);
    assert!(records.eq((0..100).map(|index| vec![index; 100])));
}

#[test]
fn the_largest_record_fits_whatever_the_segment_size() {
    let folder = tempdir().unwrap();
    let mut user = Threaded::new(open_folder(folder.path(), OPTIONS).unwrap());
    let records = [
        vec![1; 10],
        vec![2; MAX_RECORD],
        vec![3; 9000],
        vec![4; 9000],
    ];
    let records = records.map(|record| (user.append(&record).unwrap(), record));
    user.until(|log| log.warm_up(records[1].0).then_some(()));
    assert!(user.log.read(records[1].0) == records[1].1);
    drop(user);
    assert!(open_folder(folder.path(), OPTIONS).unwrap().replayed == records);
}

#[test]
fn released_space_is_given_back_and_other_files_stay() {
    let folder = tempdir().unwrap();
    let others = ["0.segment", "00000000000000AA.segment", "notes.txt"];
    for name in others {
        fs::write(folder.path().join(name), name).unwrap();
    }
    let mut user = Threaded::new(open_folder(folder.path(), OPTIONS).unwrap());
    (0..40).for_each(|_| _ = user.append(&[1; 1000]).unwrap());
    user.log.release_before(user.log.end());
    user.until(|log| (log.bytes_on_disk() <= 2 * 2048).then_some(()));
    drop(user);
    assert_eq!(
        open_folder(folder.path(), OPTIONS).unwrap().replayed.len(),
        1
    );
    let files = files_in(folder.path());
    assert!(others.iter().all(|name| files[*name] == name.as_bytes()));
    assert_eq!(files.len(), others.len() + 3);
}

/// The bytes of the files in `folder` that this process has in memory.
fn resident(folder: &Path) -> usize {
    let (mut inside, mut kibibytes) = (false, 0);
    for line in fs::read_to_string("/proc/self/smaps").unwrap().lines() {
        inside |= line.contains(folder.to_str().unwrap());
        if let Some(size) = line.strip_prefix("Rss:").filter(|_| inside) {
            kibibytes += size.trim_end_matches("kB").trim().parse::<usize>().unwrap();
            inside = false;
        }
    }
    kibibytes << 10
}

#[test]
fn a_backlog_stays_on_disk_and_holds_no_descriptors() {
    const SEGMENT: usize = 64 << 10;
    let folder = tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap();
    let options = Options {
        segment_size: SEGMENT,
        ..OPTIONS
    };
    let mut opened = open_folder(&path, options).unwrap();
    let records = opened.fill(900, 16_000);
    assert!((1..=3 * SEGMENT + 8192).contains(&resident(&path)));
    drop(opened);

    let mut opened = open_folder(&path, options).unwrap();
    assert!(resident(&path) <= 3 * SEGMENT + 8192);
    for (position, record) in &records {
        assert!(opened.log.read(*position) == record);
    }
    opened.settle();
    assert!(resident(&path) < 70 * SEGMENT);
    let descriptors = fs::read_dir("/proc/self/fd").unwrap();
    let targets = descriptors.filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    assert_eq!(targets.filter(|file| file.starts_with(&path)).count(), 1);
}

#[test]
fn the_thread_notices_space_by_itself() {
    let disk = SimulatedDisk::new(0);
    let mut user = Threaded::new(open(disk.clone(), OPTIONS).unwrap());
    disk.set_capacity(0);
    let refusal = (0..100).find_map(|_| user.append(&[1; 500]).err());
    assert_eq!(refusal, Some(AppendError::Full));
    user.sync();
    disk.set_capacity(u64::MAX);
    user.until(|log| log.append(&[&[1; 500]]).ok());
}

#[test]
fn an_idle_thread_syncs_the_last_mark() {
    let disk = SimulatedDisk::new(0);
    let mut user = Threaded::new(open(disk.clone(), OPTIONS).unwrap());
    let before = disk.syncs();
    user.append(b"order").unwrap();
    user.sync();
    user.until(|_| (disk.syncs() == before + 2).then_some(()));
}

#[test]
fn dropping_the_thread_syncs_and_ends_the_log() {
    let disk = SimulatedDisk::new(0);
    let mut user = Threaded::new(open(disk.clone(), OPTIONS).unwrap());
    (0..20).for_each(|_| _ = user.append(&[1; 500]).unwrap());
    drop(user.thread);
    assert_eq!(user.log.append(&[]), Err(AppendError::Failed));
    disk.lose_power();
    assert_eq!(open(disk, OPTIONS).unwrap().replayed.len(), 20);
}
