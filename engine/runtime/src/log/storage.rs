//! What a log needs of a disk.

use std::fmt::{self, Debug, Display};
use std::ops::Range;
use std::path::Path;
use std::{io, slice};

use super::LogError;

/// Where a log keeps its files: a [`Folder`](super::Folder), or in tests a `SimulatedDisk`.
// Sealed, because the log's memory safety rests on what `Files` promises.
#[allow(private_bounds)]
pub trait Storage: Files + Send + Debug {}

/// A flat folder of mapped files. Nothing is durable until it has been synced.
pub(crate) trait Files {
    fn folder(&self) -> &Path;

    /// Takes the storage for one log, and lists that log's files in any order.
    fn claim(&mut self) -> Result<Vec<FileId>, LogError>;

    /// Maps the whole of an existing file, and alters nothing. The view is good until the file is
    /// removed or successfully allocated again, or the storage is dropped.
    fn map(&mut self, file: FileId) -> io::Result<View>;

    /// Creates or lengthens a file, with real space behind its first `size` bytes, and maps it.
    fn allocate(&mut self, file: FileId, size: usize) -> io::Result<View>;

    fn remove(&mut self, file: FileId) -> io::Result<()>;

    /// Makes a range of a mapped file durable, and its length.
    fn sync(&mut self, file: FileId, range: Range<usize>) -> io::Result<()>;

    /// Makes creations and removals durable.
    fn sync_folder(&mut self) -> io::Result<()>;

    /// Moves a range of a mapped file into or out of memory.
    fn page(&mut self, file: FileId, range: Range<usize>, paging: Paging) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Paging {
    ForReading,
    /// Also makes the pages dirty. Nobody else may be using them.
    ForWriting,
    Out,
    /// May also give the space back, and so lose the contents. Nobody may use them again.
    Discard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FileId {
    Control,
    /// The segment whose first byte has this position.
    Segment(u64),
}

impl FileId {
    /// The inverse of `to_string`.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let base = name.strip_suffix(".segment");
        let base = base.and_then(|digits| u64::from_str_radix(digits, 16).ok());
        Some(base.map_or(Self::Control, Self::Segment)).filter(|file| file.to_string() == name)
    }
}

impl Display for FileId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Control => out.write_str("log.control"),
            Self::Segment(base) => write!(out, "{base:016x}.segment"),
        }
    }
}

/// The memory of a mapped file, which the storage owns.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    start: *mut u8,
    len: usize,
}

// SAFETY: a view is only an address. Its accessors leave the ordering of accesses to the caller.
#[allow(unsafe_code)]
unsafe impl Send for View {}

#[allow(unsafe_code)]
impl View {
    pub(super) fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    pub(super) fn len(self) -> usize {
        self.len
    }

    pub(super) fn prefix(self, len: usize) -> Self {
        Self::new(self.address(&(0..len)), len)
    }

    /// # Safety
    ///
    /// Throughout `'a` the file stays mapped and nobody writes to `range`.
    pub(super) unsafe fn bytes<'a>(self, range: Range<usize>) -> &'a [u8] {
        // SAFETY: the range is inside the mapping, and the caller vouches for the rest.
        unsafe { slice::from_raw_parts(self.address(&range), range.len()) }
    }

    /// # Safety
    ///
    /// Throughout `'a` the file stays mapped and nobody else uses `range`.
    pub(super) unsafe fn bytes_mut<'a>(self, range: Range<usize>) -> &'a mut [u8] {
        // SAFETY: the range is inside the mapping, and the caller vouches for the rest.
        unsafe { slice::from_raw_parts_mut(self.address(&range), range.len()) }
    }

    fn address(self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }
}
