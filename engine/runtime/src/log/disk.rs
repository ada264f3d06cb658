//! The steps that change a log's files, each in the order that makes a crash within it harmless.

use std::io;
use std::ops::Range;

use super::format::{Flaw, HEADER, IDENTITY, Identity, Slot};
use super::storage::{FileId, Paging, Storage, View};
use super::{LogError, Options};

/// A mapped segment file. A byte's position is the base plus its offset.
#[derive(Clone, Copy, Debug)]
pub(super) struct Segment {
    pub(super) base: u64,
    pub(super) view: View,
}

impl Segment {
    pub(super) fn file(self) -> FileId {
        FileId::Segment(self.base)
    }

    pub(super) fn size(self) -> usize {
        self.view.len()
    }

    /// The base of the next segment.
    pub(super) fn limit(self) -> u64 {
        self.position(self.size())
    }

    pub(super) fn position(self, offset: usize) -> u64 {
        self.base + offset as u64
    }

    /// The offset that is nearest to `position`.
    pub(super) fn offset(self, position: u64) -> usize {
        (position.clamp(self.base, self.limit()) - self.base) as usize
    }
}

/// The storage, with errors that name their file.
#[derive(Debug)]
pub(super) struct Disk {
    pub(super) storage: Box<dyn Storage>,
    pub(super) options: Options,
}

impl Disk {
    pub(super) fn io_error(
        &self,
        action: &'static str,
        file: FileId,
        cause: io::Error,
    ) -> LogError {
        let path = self.storage.folder().join(file.to_string());
        LogError::Io {
            action,
            path,
            cause,
        }
    }

    pub(super) fn flawed(&self, file: FileId, flaw: Flaw) -> LogError {
        let file = self.storage.folder().join(file.to_string());
        match flaw {
            Flaw::Damaged(offset, cause) => LogError::Damaged {
                file,
                offset,
                cause,
            },
            Flaw::Refused(offset, cause) => LogError::Refused {
                file,
                offset,
                cause,
            },
        }
    }

    pub(super) fn damaged(&self, file: FileId, offset: usize, cause: &str) -> LogError {
        self.flawed(file, Flaw::Damaged(offset, cause.into()))
    }

    pub(super) fn map(&mut self, file: FileId) -> Result<View, LogError> {
        let view = self.storage.map(file);
        view.map_err(|cause| self.io_error("open", file, cause))
    }

    pub(super) fn allocate(&mut self, file: FileId, size: usize) -> Result<View, LogError> {
        match self.storage.allocate(file, size) {
            Ok(view) => Ok(view.prefix(size)),
            Err(cause) => Err(self.io_error("allocate", file, cause)),
        }
    }

    pub(super) fn remove(&mut self, file: FileId) -> Result<(), LogError> {
        let removed = self.storage.remove(file);
        removed.map_err(|cause| self.io_error("remove", file, cause))
    }

    pub(super) fn sync(&mut self, file: FileId, range: Range<usize>) -> Result<(), LogError> {
        let synced = self.storage.sync(file, range);
        synced.map_err(|cause| self.io_error("sync", file, cause))
    }

    pub(super) fn sync_folder(&mut self) -> Result<(), LogError> {
        self.storage.sync_folder().map_err(|cause| LogError::Io {
            action: "sync",
            path: self.storage.folder().into(),
            cause,
        })
    }

    pub(super) fn page(
        &mut self,
        segment: Segment,
        range: Range<usize>,
        paging: Paging,
    ) -> Result<(), LogError> {
        if range.is_empty() {
            return Ok(());
        }
        let paged = self.storage.page(segment.file(), range, paging);
        paged.map_err(|cause| self.io_error("page through", segment.file(), cause))
    }

    pub(super) fn identity(&self, base: u64, size: usize) -> [u8; IDENTITY] {
        let (kind, size) = (self.options.kind, size as u64);
        Identity { kind, base, size }.encode()
    }

    pub(super) fn slot(&self, span: Range<u64>) -> Slot {
        let version = self.options.version;
        Slot { version, span }
    }

    /// Gives a new file its header, and makes it durable.
    pub(super) fn establish(&mut self, file: FileId, view: View) -> Result<(), LogError> {
        let base = match file {
            FileId::Control => 0,
            FileId::Segment(base) => base,
        };
        self.write_header(view, 0, &self.identity(base, view.len()));
        self.sync(file, 0..HEADER)?;
        self.sync_folder()
    }

    /// Records which positions the segments cover. A segment exists before it is counted in, and is
    /// counted out before it goes. Both slots get the value, so that either alone is enough.
    pub(super) fn set_span(&mut self, control: View, span: Range<u64>) -> Result<(), LogError> {
        let slot = self.slot(span).encode();
        for place in [Slot::place(0), Slot::place(1)] {
            self.write_header(control, place.start, &slot);
            self.sync(FileId::Control, place)?;
        }
        Ok(())
    }

    /// Notes that all before `synced` is durable. The segment, which holds that position, has just
    /// been synced, and its next sync takes the note along.
    #[allow(unsafe_code)]
    pub(super) fn mark_synced(&mut self, segment: Segment, synced: u64) {
        // SAFETY: as in `write_header`.
        let header = unsafe { segment.view.bytes(0..HEADER) };
        let [first, second] = [0, 1].map(|index| Slot::decode(header, index).map(|s| s.span.end));
        let older = Slot::place(usize::from(second < first));
        let slot = self.slot(segment.base..synced).encode();
        self.write_header(segment.view, older.start, &slot);
    }

    #[allow(unsafe_code)]
    fn write_header(&mut self, view: View, offset: usize, bytes: &[u8]) {
        // SAFETY: views are of files that are mapped, and only the holder of the disk uses headers.
        unsafe { view.prefix(HEADER).bytes_mut(offset..offset + bytes.len()) }
            .copy_from_slice(bytes);
    }
}
