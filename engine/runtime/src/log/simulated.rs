//! Storage in memory that fails as a disk does, repeatably.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io, mem};

use fastrand::Rng;

use super::shared::lock;
use super::storage::{FileId, Files, Paging, Storage, View};
use super::{LogError, Position};

const SECTOR: usize = 512;

/// A handle on a disk for one log. Clones share the disk, which outlives the logs opened on it.
///
/// A crash cuts the open log off: it can be dropped at leisure, and nothing it does reaches the
/// disk. Do not crash the disk while another thread is appending to it.
pub struct SimulatedDisk {
    platter: Arc<Mutex<Platter>>,
    /// The life of the process in which a log claimed this handle.
    life: Option<u64>,
    /// Keeps that log's views good after a crash.
    mapped: BTreeMap<FileId, Memory>,
}

struct Platter {
    rng: Rng,
    files: BTreeMap<FileId, File>,
    /// What a power failure could bring back.
    removed: Vec<(FileId, File)>,
    capacity: u64,
    syncs_fail: bool,
    syncs: u64,
    operations_left: Option<u64>,
    life: u64,
    locked: bool,
}

struct File {
    written: Memory,
    durable: Vec<u8>,
    /// Whether its name is durable.
    listed: bool,
}

/// Atomic only so that it may be written through a shared pointer.
#[derive(Clone)]
struct Memory(Arc<[AtomicU8]>);

#[allow(unsafe_code)]
impl Memory {
    fn new(bytes: &[u8], size: usize) -> Self {
        // SAFETY: zero is a valid `AtomicU8`.
        let memory = Self(unsafe { Arc::new_zeroed_slice(size).assume_init() });
        // SAFETY: nobody else has the memory yet.
        unsafe { memory.view().bytes_mut(0..bytes.len()) }.copy_from_slice(bytes);
        memory
    }

    fn view(&self) -> View {
        View::new(self.0.as_ptr().cast_mut().cast(), self.0.len())
    }

    fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: a sync reads only what the writer is done with, and growth reads a segment that
        // the writer does not have. The rest is not for use during an append, as the type says.
        unsafe { self.view().bytes(range) }
    }

    fn all(&self) -> &[u8] {
        self.bytes(0..self.0.len())
    }
}

impl File {
    fn holding(bytes: Vec<u8>) -> Self {
        Self {
            written: Memory::new(&bytes, bytes.len()),
            durable: bytes,
            listed: true,
        }
    }

    fn after_power_loss(self, rng: &mut Rng) -> Self {
        let (written, mut bytes) = (self.written.all(), self.durable);
        if bytes.len() < written.len() && rng.bool() {
            bytes.resize(written.len(), 0);
        }
        for (old, new) in bytes.chunks_mut(SECTOR).zip(written.chunks(SECTOR)) {
            let new = &new[..old.len()];
            if old == new {
                continue;
            }
            let cut = rng.usize(..old.len());
            let kept = match rng.u8(..6) {
                0 | 1 => 0..0,
                2 => 0..cut,
                3 => cut..old.len(),
                _ => 0..old.len(),
            };
            old[kept.clone()].copy_from_slice(&new[kept]);
        }
        Self::holding(bytes)
    }
}

impl Platter {
    fn used(&self) -> u64 {
        let sizes = self.files.values().map(|file| file.written.0.len() as u64);
        sizes.sum()
    }

    fn end_life(&mut self) {
        (self.life, self.locked, self.operations_left) = (self.life + 1, false, None);
    }

    fn file(&mut self, file: FileId) -> io::Result<&mut File> {
        let found = self.files.get_mut(&file);
        found.ok_or(io::ErrorKind::NotFound.into())
    }

    fn begin_sync(&mut self) -> io::Result<()> {
        self.syncs += 1;
        match self.syncs_fail {
            true => Err(io::Error::from_raw_os_error(libc::EIO)),
            false => Ok(()),
        }
    }
}

impl SimulatedDisk {
    /// An empty disk without a limit. The seed decides what each power failure does.
    pub fn new(seed: u64) -> Self {
        Self::on(Arc::new(Mutex::new(Platter {
            rng: Rng::with_seed(seed),
            files: BTreeMap::new(),
            removed: Vec::new(),
            capacity: u64::MAX,
            syncs_fail: false,
            syncs: 0,
            operations_left: None,
            life: 0,
            locked: false,
        })))
    }

    /// Ends the process. All that it wrote stays, and what was not synced still is not.
    pub fn crash_process(&self) {
        let mut platter = lock(&self.platter);
        platter.end_life();
        for file in platter.files.values_mut() {
            if Arc::strong_count(&file.written.0) > 1 {
                file.written = Memory::new(file.written.all(), file.written.0.len());
            }
        }
    }

    /// Ends the process and keeps what was synced. Each other sector is kept, lost or torn, and
    /// each other creation, growth and removal is kept or undone.
    pub fn lose_power(&self) {
        let platter = &mut *lock(&self.platter);
        platter.end_life();
        let removed = platter
            .removed
            .drain(..)
            .map(|(id, file)| (id, file, false));
        let present = mem::take(&mut platter.files).into_iter();
        let present = present.map(|(id, file)| (id, file.listed, file));
        for (id, file, certain) in removed.chain(present.map(|(id, is, file)| (id, file, is))) {
            if certain || platter.rng.bool() {
                let file = file.after_power_loss(&mut platter.rng);
                platter.files.insert(id, file);
            }
        }
    }

    /// Flips a bit of the record at `position`, which is in a segment, while no log is open.
    pub fn corrupt(&self, Position(position): Position) {
        let mut platter = lock(&self.platter);
        let found = platter
            .files
            .range_mut(..=FileId::Segment(position))
            .next_back();
        let Some((FileId::Segment(base), file)) = found else {
            panic!("no segment holds position {position}");
        };
        let offset = (position - base) as usize;
        file.written.0[offset].fetch_xor(1, Relaxed);
        if let Some(byte) = file.durable.get_mut(offset) {
            *byte ^= 1;
        }
    }

    /// Sets how many bytes the files may take. Files that exist keep their space.
    pub fn set_capacity(&self, bytes: u64) {
        lock(&self.platter).capacity = bytes;
    }

    /// How many bytes the files take.
    pub fn used(&self) -> u64 {
        lock(&self.platter).used()
    }

    /// Makes syncs fail, or work again.
    pub fn fail_syncs(&self, fail: bool) {
        lock(&self.platter).syncs_fail = fail;
    }

    /// How many syncs have been tried.
    pub fn syncs(&self) -> u64 {
        lock(&self.platter).syncs
    }

    /// Lets this many more operations through and fails the rest, until the next crash. That puts
    /// the crash in the middle of a worker's step, or of an opening.
    pub fn halt_after(&self, operations: u64) {
        lock(&self.platter).operations_left = Some(operations);
    }

    fn on(platter: Arc<Mutex<Platter>>) -> Self {
        Self {
            platter,
            life: None,
            mapped: BTreeMap::new(),
        }
    }

    fn operate(&self) -> io::Result<MutexGuard<'_, Platter>> {
        let mut platter = lock(&self.platter);
        if self.life != Some(platter.life) || platter.operations_left == Some(0) {
            return Err(io::Error::other("the simulated process has crashed"));
        }
        platter.operations_left = platter.operations_left.map(|left| left - 1);
        Ok(platter)
    }

    fn keep_mapped(&mut self, file: FileId, memory: Memory) -> View {
        let view = memory.view();
        self.mapped.insert(file, memory);
        view
    }
}

impl Clone for SimulatedDisk {
    fn clone(&self) -> Self {
        Self::on(Arc::clone(&self.platter))
    }
}

impl Drop for SimulatedDisk {
    fn drop(&mut self) {
        if let Some(life) = self.life {
            let mut platter = lock(&self.platter);
            platter.locked &= life != platter.life;
        }
    }
}

impl fmt::Debug for SimulatedDisk {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("SimulatedDisk").finish_non_exhaustive()
    }
}

impl Storage for SimulatedDisk {}

impl Files for SimulatedDisk {
    fn folder(&self) -> &Path {
        Path::new("simulated")
    }

    fn claim(&mut self) -> Result<Vec<FileId>, LogError> {
        let mut platter = lock(&self.platter);
        if mem::replace(&mut platter.locked, true) {
            let folder = self.folder().into();
            return Err(LogError::Locked { folder });
        }
        self.life = Some(platter.life);
        Ok(platter.files.keys().copied().collect())
    }

    fn map(&mut self, file: FileId) -> io::Result<View> {
        let memory = self.operate()?.file(file)?.written.clone();
        Ok(self.keep_mapped(file, memory))
    }

    fn allocate(&mut self, file: FileId, size: usize) -> io::Result<View> {
        let mut platter = self.operate()?;
        let free = platter.capacity.saturating_sub(platter.used());
        let file_now = platter.files.entry(file).or_insert_with(|| File {
            listed: false,
            ..File::holding(Vec::new())
        });
        let missing = size.saturating_sub(file_now.written.0.len());
        if missing as u64 > free {
            return Err(io::Error::from_raw_os_error(libc::ENOSPC));
        } else if missing > 0 {
            file_now.written = Memory::new(file_now.written.all(), size);
        }
        let memory = file_now.written.clone();
        drop(platter);
        Ok(self.keep_mapped(file, memory))
    }

    fn remove(&mut self, file: FileId) -> io::Result<()> {
        let mut platter = self.operate()?;
        let removed = platter.files.remove(&file).ok_or(io::ErrorKind::NotFound)?;
        platter.removed.push((file, removed));
        drop(platter);
        self.mapped.remove(&file);
        Ok(())
    }

    fn sync(&mut self, file: FileId, range: Range<usize>) -> io::Result<()> {
        let mut platter = self.operate()?;
        platter.begin_sync()?;
        let file = platter.file(file)?;
        file.durable.resize(file.written.0.len(), 0);
        file.durable[range.clone()].copy_from_slice(file.written.bytes(range));
        Ok(())
    }

    fn sync_folder(&mut self) -> io::Result<()> {
        let mut platter = self.operate()?;
        platter.begin_sync()?;
        platter.removed.clear();
        for file in platter.files.values_mut() {
            file.listed = true;
        }
        Ok(())
    }

    fn page(&mut self, _: FileId, _: Range<usize>, _: Paging) -> io::Result<()> {
        self.operate().map(drop)
    }
}
