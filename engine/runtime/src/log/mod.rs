//! An append-only log of checksummed records in mapped segment files. `docs/storage.md` gives the
//! format, and what survives which failure.
//!
//! The [`Log`] copies records in and lends them out, and so suits a reactor. Its [`Worker`] does
//! all that waits for the disk.
//!
//! ```
//! use spinwire_runtime::log::{Folder, Log, Options};
//!
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path();
//! let options = Options {
//!     kind: *b"example ",
//!     version: 1,
//!     segment_size: 1 << 20,
//!     reserve: 64 << 10,
//! };
//! let (mut log, mut worker) = Log::open(Box::new(Folder::open(path)?), options, |_, _| Ok(()))?;
//! let position = log.append(&[b"buy ", b"100"])?;
//! log.request_sync();
//! while worker.work() {} // Or `worker.spawn(notify)`.
//! assert!(position < log.synced());
//! assert_eq!(log.read(position), b"buy 100");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod disk;
mod error;
mod folder;
mod format;
mod recovery;
mod shared;
#[cfg(feature = "simulation")]
mod simulated;
mod storage;
mod warmth;
mod worker;
mod writer;

pub use error::{AppendError, LogError};
pub use folder::Folder;
pub use shared::Synced;
#[cfg(feature = "simulation")]
pub use simulated::SimulatedDisk;
pub use storage::Storage;
pub use worker::{Worker, WorkerThread};
pub use writer::Log;

/// The largest record, in bytes, whatever the segment size.
pub const MAX_RECORD: usize = (64 << 20) + (256 << 10);

/// A place in a log, counted in bytes, with gaps. A record keeps its position for life, and a later
/// record has a greater one. None has position 0.
///
/// The positions of records that a power failure took, and so were never synced, are used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

/// What a log holds and how it is cut up. The sizes may change from one opening to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// Names the user of the log. A log of another kind is refused.
    pub kind: [u8; 8],
    /// The version of the user's records. A log last opened with a higher one is refused.
    pub version: u32,
    /// The size of a segment file, raised if need be to 512 bytes and to twice the reserve. The
    /// disk must have room for two.
    pub segment_size: usize,
    /// How many bytes are kept for [`Log::append_reserved`]. A record takes 8 more than its length.
    pub reserve: usize,
}

impl Options {
    fn usual_segment_size(&self) -> usize {
        self.segment_size.max(2 * self.reserve).max(512)
    }
}
