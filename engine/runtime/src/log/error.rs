//! Why a log cannot be opened or written.

use std::io;
use std::path::PathBuf;

use thiserror::Error;

use super::MAX_RECORD;

/// Why a record was not appended. Nothing of it is in the log.
#[derive(Clone, Copy, Debug, Error, PartialEq, Eq)]
pub enum AppendError {
    /// The worker is preparing a segment. Try again once it has notified.
    #[error("the log's next segment is not ready yet")]
    NotReady,
    /// There is no room for a segment. The worker keeps trying, and notifies when there is.
    #[error("the disk is full")]
    Full,
    /// The record is longer than [`MAX_RECORD`].
    #[error("a record can have at most {MAX_RECORD} bytes")]
    TooLarge,
    /// The log takes no more records. [`Log::failure`](super::Log::failure) says why.
    #[error("the log has failed")]
    Failed,
}

/// Why a log did not open, or failed for good.
#[derive(Debug, Error)]
#[non_exhaustive]
pub enum LogError {
    /// Another log has the folder open.
    #[error("the folder {folder:?} is in use: another process or session has it locked")]
    Locked {
        /// The folder.
        folder: PathBuf,
    },
    /// The operating system refused something.
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        /// What was tried.
        action: &'static str,
        /// On which file or folder.
        path: PathBuf,
        /// The system's answer.
        cause: io::Error,
    },
    /// Something that had been synced is missing or has changed.
    #[error("{file:?} is damaged at offset {offset}: {cause}")]
    Damaged {
        /// The file.
        file: PathBuf,
        /// Where in the file.
        offset: usize,
        /// What is wrong there.
        cause: String,
    },
    /// The log is of another kind or a newer version, or the replay refused a record.
    #[error("{file:?} cannot be used: at offset {offset}, {cause}")]
    Refused {
        /// The file.
        file: PathBuf,
        /// Where in the file.
        offset: usize,
        /// What was found there.
        cause: String,
    },
    /// The [`Worker`](super::Worker) was dropped.
    #[error("the log's worker has stopped")]
    Stopped,
}
