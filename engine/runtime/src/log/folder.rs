//! Storage in real files.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fmt::Write;
use std::fs::{self, DirBuilder, File, TryLockError};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};
use std::{io, mem};

use memmap2::{Advice, MmapRaw, UncheckedAdvice};

use super::LogError;
use super::shared::EXPECTED_SEGMENTS;
use super::storage::{FileId, Files, Paging, Storage, View};

/// A locked folder. The lock lasts until the log and its worker are dropped or the process ends.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// Holds the lock, and is the only descriptor kept: a mapping needs none.
    handle: File,
    /// Sorted by file.
    mappings: VecDeque<(FileId, MmapRaw)>,
    /// Reused, so that naming a file allocates nothing.
    file_path: OsString,
}

impl Folder {
    /// Creates the folder, for its owner's eyes only, if it is missing, and locks it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, LogError> {
        let given = path.as_ref();
        let failed = |action, cause| LogError::Io {
            action,
            path: given.into(),
            cause,
        };
        let path = path::absolute(given).map_err(|cause| failed("find the folder", cause))?;
        create_durably(&path).map_err(|cause| failed("create the folder", cause))?;
        let handle = File::open(&path).map_err(|cause| failed("open the folder", cause))?;
        match handle.try_lock() {
            Ok(()) => Ok(Self {
                path,
                handle,
                mappings: VecDeque::with_capacity(EXPECTED_SEGMENTS),
                file_path: OsString::new(),
            }),
            Err(TryLockError::WouldBlock) => Err(LogError::Locked { folder: path }),
            Err(TryLockError::Error(cause)) => Err(failed("lock the folder", cause)),
        }
    }

    fn path_of(&mut self, file: FileId) -> &Path {
        self.file_path.clear();
        self.file_path.push(&self.path);
        write!(self.file_path, "/{file}").expect("a string takes any text");
        self.file_path.as_ref()
    }

    fn open_file(&mut self, file: FileId, create: bool) -> io::Result<File> {
        let mut options = File::options();
        options.read(true).write(true).create(create).mode(0o600);
        options.open(self.path_of(file))
    }

    fn index_of(&self, file: FileId) -> Result<usize, usize> {
        self.mappings.binary_search_by_key(&file, |(id, _)| *id)
    }

    fn mapping(&self, file: FileId) -> &MmapRaw {
        &self.mappings[self.index_of(file).expect("the file is mapped")].1
    }

    fn keep_mapped(&mut self, file: FileId, opened: &File) -> io::Result<View> {
        let mapping = MmapRaw::map_raw(opened)?;
        let view = View::new(mapping.as_mut_ptr(), mapping.len());
        match self.index_of(file) {
            Ok(index) => self.mappings[index].1 = mapping,
            Err(index) => self.mappings.insert(index, (file, mapping)),
        }
        Ok(view)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between fork and exec, shares the handle.
        drop(self.handle.unlock());
    }
}

impl Storage for Folder {}

impl Files for Folder {
    fn folder(&self) -> &Path {
        &self.path
    }

    fn claim(&mut self) -> Result<Vec<FileId>, LogError> {
        let list = || {
            let mut files = Vec::new();
            for entry in fs::read_dir(&self.path)? {
                files.extend(entry?.file_name().to_str().and_then(FileId::parse));
            }
            Ok(files)
        };
        list().map_err(|cause| LogError::Io {
            action: "list",
            path: self.path.clone(),
            cause,
        })
    }

    fn map(&mut self, file: FileId) -> io::Result<View> {
        let opened = self.open_file(file, false)?;
        self.keep_mapped(file, &opened)
    }

    fn allocate(&mut self, file: FileId, size: usize) -> io::Result<View> {
        let opened = self.open_file(file, true)?;
        reserve_space(&opened, size as u64)?;
        let view = self.keep_mapped(file, &opened)?;
        // The kernel's read-ahead makes huge folios, and each sync would write a whole one. It is only
        // advice, and failing now would leave the caller with a view of the mapping just replaced.
        let _ = self.mapping(file).advise(Advice::Random);
        Ok(view)
    }

    fn remove(&mut self, file: FileId) -> io::Result<()> {
        if let Ok(index) = self.index_of(file) {
            self.mappings.remove(index);
        }
        fs::remove_file(self.path_of(file))
    }

    fn sync(&mut self, file: FileId, range: Range<usize>) -> io::Result<()> {
        self.mapping(file).flush_range(range.start, range.len())
    }

    fn sync_folder(&mut self) -> io::Result<()> {
        self.handle.sync_all()
    }

    #[allow(unsafe_code)]
    fn page(&mut self, file: FileId, range: Range<usize>, paging: Paging) -> io::Result<()> {
        let mapping = self.mapping(file);
        let (start, len) = (range.start, range.len());
        let populated = match paging {
            Paging::ForReading => {
                mapping.advise(Advice::Normal)?;
                mapping.advise_range(Advice::PopulateRead, start, len)
            }
            Paging::ForWriting => mapping.advise_range(Advice::PopulateWrite, start, len),
            // SAFETY: the pages of a shared file mapping come back as they were.
            Paging::Out => unsafe {
                return mapping.unchecked_advise_range(UncheckedAdvice::DontNeed, start, len);
            },
            // SAFETY: nobody uses the range again. What a file system cannot discard goes when the
            // file does.
            Paging::Discard => unsafe {
                drop(mapping.unchecked_advise_range(UncheckedAdvice::Remove, start, len));
                return Ok(());
            },
        };
        // Linux before 5.14 does not know that advice.
        if !matches!(&populated, Err(error) if error.kind() == io::ErrorKind::InvalidInput) {
            return populated;
        }
        for offset in range.clone().step_by(4096).chain(range.last()) {
            // SAFETY: callers pass ranges inside the mapping, and have those for writing to
            // themselves.
            unsafe {
                let byte = mapping.as_mut_ptr().add(offset);
                let value = byte.read_volatile();
                if paging == Paging::ForWriting {
                    byte.write_volatile(value);
                }
            }
        }
        Ok(())
    }
}

fn create_durably(folder: &Path) -> io::Result<()> {
    let missing = folder.ancestors().take_while(|path| !path.exists()).count();
    let mut builder = DirBuilder::new();
    builder.recursive(true).mode(0o700).create(folder)?;
    let mut parents = folder.ancestors().skip(1).take(missing);
    parents.try_for_each(|parent| File::open(parent)?.sync_all())
}

/// Leaves no hole in the first `size` bytes: a write to a mapped hole on a full disk is a SIGBUS.
#[allow(unsafe_code)]
fn reserve_space(file: &File, size: u64) -> io::Result<()> {
    let metadata = file.metadata()?;
    let missing = size.saturating_sub(metadata.len().min(metadata.blocks() * 512));
    // An attempt that is bound to fail would first take all the space that others have left.
    // SAFETY: all zeroes is a valid `statvfs`, and the call only writes to it.
    let (known, disk) = unsafe {
        let mut disk: libc::statvfs = mem::zeroed();
        (libc::fstatvfs(file.as_raw_fd(), &mut disk) == 0, disk)
    };
    if known && disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < missing {
        return Err(io::Error::from_raw_os_error(libc::ENOSPC));
    }
    loop {
        // SAFETY: the call takes no pointers.
        match unsafe { libc::posix_fallocate(file.as_raw_fd(), 0, size as libc::off_t) } {
            0 => return Ok(()),
            libc::EINTR => {}
            // XFS asks for free space even to allocate what is already allocated.
            libc::ENOSPC if missing == 0 => return Ok(()),
            code => {
                file.set_len(metadata.len())?;
                return Err(io::Error::from_raw_os_error(code));
            }
        }
    }
}
