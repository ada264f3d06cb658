//! The log through its public API. Its allocations are counted in `log_allocation.rs`.

mod crashes;
mod damage;
mod folder;
mod simulated;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use spinwire_runtime::log::{
    AppendError, Folder, Log, LogError, Options, Position, Storage, Worker,
};

const OPTIONS: Options = Options {
    kind: *b"test    ",
    version: 3,
    segment_size: 2048,
    reserve: 256,
};

type Records = Vec<(Position, Vec<u8>)>;

/// A log whose worker is driven by hand.
#[derive(Debug)]
struct Opened {
    log: Log,
    worker: Worker,
    replayed: Records,
}

fn open(storage: impl Storage + 'static, options: Options) -> Result<Opened, LogError> {
    let mut replayed = Vec::new();
    let (log, worker) = Log::open(Box::new(storage), options, |position, record| {
        replayed.push((position, record.to_vec()));
        Ok(())
    })?;
    Ok(Opened {
        log,
        worker,
        replayed,
    })
}

fn open_folder(path: &Path, options: Options) -> Result<Opened, LogError> {
    open(Folder::open(path)?, options)
}

/// Each file's name and contents.
fn files_in(folder: &Path) -> BTreeMap<String, Vec<u8>> {
    let entries = fs::read_dir(folder).unwrap().map(Result::unwrap);
    let files = entries.map(|entry| {
        let name = entry.file_name().into_string().unwrap();
        (name, fs::read(entry.path()).unwrap())
    });
    files.collect()
}

impl Opened {
    fn settle(&mut self) {
        let busy = (0..10_000).take_while(|_| self.worker.work()).count();
        assert!(busy < 10_000, "the worker never runs out of work");
    }

    /// Lets the worker work if the log is not ready.
    fn append(&mut self, record: &[u8]) -> Result<Position, AppendError> {
        self.log.append(&[record]).or_else(|_| {
            self.settle();
            self.log.append(&[record])
        })
    }

    /// Appends and syncs `count` records that differ.
    fn fill(&mut self, count: usize, length: usize) -> Records {
        let records = (0..count).map(|index| vec![index as u8; length]);
        let records = records.map(|record| (self.append(&record).unwrap(), record));
        let records = records.collect();
        self.log.request_sync();
        self.settle();
        assert_eq!(self.log.synced(), self.log.end());
        records
    }
}
