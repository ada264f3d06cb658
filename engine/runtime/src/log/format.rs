//! The bytes on disk. Integers are little-endian, and checksums are CRC-32 (IEEE).
//!
//! ```text
//! header  0 magic | 8 format | 12 checksum | 16 kind | 24 base | 32 size | 40 slot | 64 slot | 88
//! slot    0 checksum | 4 user's version | 8 start | 16 end | 24
//! record  0 checksum | 4 length, these 8 bytes included | 8 payload
//! seal    0 checksum | 4 0xffff_ffff | 8 base of the next segment | 16
//! ```

use std::ops::Range;

const MAGIC: [u8; 8] = *b"SPINWLOG";
const FORMAT: u32 = 1;
const SEAL_TAG: u32 = u32::MAX;

/// The part of a header that never changes.
pub(super) const IDENTITY: usize = 40;
pub(super) const SLOT: usize = 24;
pub(super) const HEADER: usize = IDENTITY + 2 * SLOT;
pub(super) const RECORD_HEADER: usize = 8;
pub(super) const SEAL: usize = 16;

/// What is wrong with a file, and at which offset.
#[derive(Debug)]
pub(super) enum Flaw {
    Damaged(usize, String),
    Refused(usize, String),
}

/// Which log a file belongs to and where in it, and its size when it was created.
#[derive(Clone, Copy, Debug)]
pub(super) struct Identity {
    pub(super) kind: [u8; 8],
    pub(super) base: u64,
    pub(super) size: u64,
}

impl Identity {
    pub(super) fn encode(self) -> [u8; IDENTITY] {
        let mut bytes = [0; IDENTITY];
        bytes[..8].copy_from_slice(&MAGIC);
        bytes[8..12].copy_from_slice(&FORMAT.to_le_bytes());
        bytes[16..24].copy_from_slice(&self.kind);
        bytes[24..32].copy_from_slice(&self.base.to_le_bytes());
        bytes[32..].copy_from_slice(&self.size.to_le_bytes());
        stamp(&mut bytes[12..], 0);
        bytes
    }

    /// Reads the header of a file that should be of this `kind` and `base`.
    pub(super) fn decode(file: &[u8], kind: [u8; 8], base: u64) -> Result<Self, Flaw> {
        let damaged = |offset, cause: &str| Err(Flaw::Damaged(offset, cause.into()));
        if file.len() >= 12 && file[..8] == MAGIC && u32_at(file, 8) > FORMAT {
            let found = u32_at(file, 8);
            let cause = format!("the log format is version {found}, newer than version {FORMAT}");
            return Err(Flaw::Refused(8, cause + ", which this program reads"));
        }
        if file.len() < HEADER {
            return damaged(file.len(), "the file is truncated within its header");
        }
        if file[..8] != MAGIC || u32_at(file, 8) != FORMAT {
            return damaged(0, "the file does not begin as a log's files do");
        }
        if !is_stamped(&file[12..IDENTITY], 0) {
            return damaged(12, "the header does not match its checksum");
        }
        if file[16..24] != kind {
            let [found, wanted] = [&file[16..24], &kind].map(|k| k.trim_ascii().escape_ascii());
            let cause = format!("the log's kind is \"{found}\", not \"{wanted}\"");
            return Err(Flaw::Refused(16, cause));
        }
        if u64_at(file, 24) != base {
            return damaged(24, "the header belongs to a file of another name");
        }
        let size = u64_at(file, 32);
        Ok(Self { kind, base, size })
    }
}

/// The part of a header that is rewritten. There are two, so that one is whole if the other tears.
#[derive(Clone, Debug)]
pub(super) struct Slot {
    pub(super) version: u32,
    /// In the control file, the positions that segments cover. In a segment, those known to be
    /// synced.
    pub(super) span: Range<u64>,
}

impl Slot {
    pub(super) fn place(index: usize) -> Range<usize> {
        let start = IDENTITY + index * SLOT;
        start..start + SLOT
    }

    pub(super) fn encode(&self) -> [u8; SLOT] {
        let mut bytes = [0; SLOT];
        bytes[4..8].copy_from_slice(&self.version.to_le_bytes());
        bytes[8..16].copy_from_slice(&self.span.start.to_le_bytes());
        bytes[16..].copy_from_slice(&self.span.end.to_le_bytes());
        stamp(&mut bytes, 0);
        bytes
    }

    pub(super) fn decode(header: &[u8], index: usize) -> Option<Self> {
        let bytes = &header[Self::place(index)];
        is_stamped(bytes, 0).then(|| Self {
            version: u32_at(bytes, 4),
            span: u64_at(bytes, 8)..u64_at(bytes, 16),
        })
    }
}

/// What follows a segment's header.
#[derive(Debug)]
pub(super) enum Entry<'a> {
    Record(&'a [u8]),
    /// The segment is finished, and the log goes on in the one with this base.
    Seal(u64),
}

impl<'a> Entry<'a> {
    /// Checks the entry at `position`, with which `bytes` begin.
    pub(super) fn decode(bytes: &'a [u8], position: u64) -> Result<Self, &'static str> {
        let entry = Self::extent(bytes).ok_or("a synced record is missing or has a bad length")?;
        if !is_stamped(entry, position) {
            Err("a synced record does not match its checksum")
        } else if u32_at(entry, 4) == SEAL_TAG {
            Ok(Self::Seal(u64_at(entry, RECORD_HEADER)))
        } else {
            Ok(Self::Record(&entry[RECORD_HEADER..]))
        }
    }

    /// The whole of the entry with which `bytes` begin, unchecked.
    pub(super) fn extent(bytes: &[u8]) -> Option<&[u8]> {
        let length = match u32_at(bytes.get(..RECORD_HEADER)?, 4) {
            SEAL_TAG => SEAL,
            length => length as usize,
        };
        bytes.get(..length).filter(|_| length >= RECORD_HEADER)
    }
}

/// Fills `out`, which has the record's exact size.
#[inline]
pub(super) fn write_record(out: &mut [u8], position: u64, parts: &[&[u8]]) {
    write_entry(out, position, out.len() as u32, parts);
}

pub(super) fn write_seal(out: &mut [u8], position: u64, next_base: u64) {
    write_entry(out, position, SEAL_TAG, &[&next_base.to_le_bytes()]);
}

#[inline]
fn write_entry(out: &mut [u8], position: u64, length: u32, parts: &[&[u8]]) {
    out[4..RECORD_HEADER].copy_from_slice(&length.to_le_bytes());
    let mut offset = RECORD_HEADER;
    for part in parts {
        out[offset..offset + part.len()].copy_from_slice(part);
        offset += part.len();
    }
    stamp(out, position);
}

/// Puts the checksum of the rest of `bytes` into the first four.
fn stamp(bytes: &mut [u8], position: u64) {
    let checksum = checksum(bytes, position);
    bytes[..4].copy_from_slice(&checksum.to_le_bytes());
}

fn is_stamped(bytes: &[u8], position: u64) -> bool {
    u32_at(bytes, 0) == checksum(bytes, position)
}

/// Starts from the position, so that a record is valid only where it was written.
fn checksum(bytes: &[u8], position: u64) -> u32 {
    let mut hasher = crc32fast::Hasher::new_with_initial((position ^ (position >> 32)) as u32);
    hasher.update(&bytes[4..]);
    hasher.finalize()
}

fn u32_at(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(*bytes[offset..].first_chunk().expect("a checked length"))
}

fn u64_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(*bytes[offset..].first_chunk().expect("a checked length"))
}
