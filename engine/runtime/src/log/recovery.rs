//! Opening a log: first a survey that alters nothing, then the repair.

use super::disk::{Disk, Segment};
use super::format::{Entry, Flaw, HEADER, IDENTITY, Identity, RECORD_HEADER, SEAL, Slot};
use super::storage::{FileId, Paging, View};
use super::warmth::WARM_SEGMENTS;
use super::{LogError, Position};

pub(super) type Replay<'a> = &'a mut dyn FnMut(Position, &[u8]) -> Result<(), String>;

/// A log that is durable up to `end`, and blank from there on.
#[derive(Debug)]
pub(super) struct Recovered {
    pub(super) control: View,
    /// Never empty. The last holds `end`.
    pub(super) segments: Vec<Segment>,
    pub(super) spare: Option<Segment>,
    pub(super) end: u64,
}

pub(super) fn recover(disk: &mut Disk, replay: Replay<'_>) -> Result<Recovered, LogError> {
    let mut files = disk.storage.claim()?;
    files.sort_unstable();
    let bases = files.iter().filter_map(|file| match file {
        FileId::Control => None,
        FileId::Segment(base) => Some(*base),
    });
    let bases: Vec<u64> = bases.collect();
    let span = match read_control(disk, files.contains(&FileId::Control), bases.is_empty())? {
        Some(slot) => slot.span,
        None => 0..0,
    };
    let (live, strays): (Vec<u64>, Vec<u64>) = bases.iter().partition(|base| span.contains(base));
    for &base in strays.iter().filter(|&&base| base >= span.end) {
        check_unused(disk, base)?;
    }
    if span.is_empty() {
        return create(disk, &strays);
    }
    if live.first() != Some(&span.start) {
        return Err(missing(disk, span.start));
    }
    let limits = live[1..].iter().chain([&span.end]);
    let segments = live.iter().zip(limits);
    let segments = segments.map(|(&base, &limit)| map_segment(disk, base, limit));
    let segments = segments.collect::<Result<Vec<_>, _>>()?;
    let marks = segments.iter().filter_map(|segment| mark(segment.view));
    let synced = marks.max().unwrap_or(span.start);
    let end = replay_records(disk, &segments, synced, replay)?;
    repair(disk, segments, strays, synced, end)
}

/// The whole of a file, for as long as the survey of it takes.
#[allow(unsafe_code)]
fn contents(view: &View) -> &[u8] {
    // SAFETY: there is no writer yet, and no caller writes or unmaps while it holds the bytes.
    unsafe { view.bytes(0..view.len()) }
}

/// The control file's slot, or nothing if the log's creation never got as far as a segment.
fn read_control(disk: &mut Disk, exists: bool, alone: bool) -> Result<Option<Slot>, LogError> {
    let file = FileId::Control;
    match (exists, alone) {
        (false, true) => return Ok(None),
        (false, false) => return Err(disk.damaged(file, 0, "the file is missing")),
        (true, _) => {}
    }
    let view = disk.map(file)?;
    let bytes = contents(&view);
    let mut partly_written = bytes.iter().zip(disk.identity(0, HEADER));
    let slots_blank = bytes.iter().skip(IDENTITY).all(|&byte| byte == 0);
    if alone && slots_blank && partly_written.all(|(&byte, due)| byte == due || byte == 0) {
        return Ok(None);
    }
    Identity::decode(bytes, disk.options.kind, 0).map_err(|flaw| disk.flawed(file, flaw))?;
    let known = disk.options.version;
    match (0..2).find_map(|index| Some((Slot::place(index), Slot::decode(bytes, index)?))) {
        Some((place, Slot { version, .. })) if version > known => {
            let cause = format!(
                "the records are of version {version}, newer than version {known}, which this \
                 program reads"
            );
            Err(disk.flawed(file, Flaw::Refused(place.start + 4, cause)))
        }
        Some((_, slot)) => Ok(Some(slot)),
        None if alone && bytes[Slot::place(1)].iter().all(|&byte| byte == 0) => Ok(None),
        None => Err(disk.damaged(file, IDENTITY, "neither slot matches its checksum")),
    }
}

/// A segment beyond the span was being prepared or discarded, unless the control file is stale.
fn check_unused(disk: &mut Disk, base: u64) -> Result<(), LogError> {
    let file = FileId::Segment(base);
    let view = disk.map(file)?;
    if view.len() < HEADER || mark(view).is_none() {
        return Ok(());
    }
    let cause = format!("it does not list {file}, which holds synced records");
    Err(disk.damaged(FileId::Control, IDENTITY, &cause))
}

fn missing(disk: &Disk, base: u64) -> LogError {
    disk.damaged(FileId::Segment(base), 0, "the file is missing")
}

fn map_segment(disk: &mut Disk, base: u64, limit: u64) -> Result<Segment, LogError> {
    let file = FileId::Segment(base);
    let view = disk.map(file)?;
    let identity = Identity::decode(contents(&view), disk.options.kind, base);
    let identity = identity.map_err(|flaw| disk.flawed(file, flaw))?;
    let (len, size) = (view.len() as u64, limit - base);
    if size < identity.size {
        Err(disk.damaged(file, 32, "the segment overlaps the next"))
    } else if len >= size {
        // The file is longer if a crash interrupted its growth.
        let segment = Segment {
            base,
            view: view.prefix(size as usize),
        };
        Ok(segment)
    } else if len == identity.size {
        Err(missing(disk, base + len))
    } else if len < identity.size {
        Err(disk.damaged(file, view.len(), "the file is truncated"))
    } else {
        let next = FileId::Segment(base + len);
        let cause = format!("the file is truncated, or {next} is missing");
        Err(disk.damaged(file, view.len(), &cause))
    }
}

/// The position up to which a segment's header says that the log was synced.
fn mark(view: View) -> Option<u64> {
    let slots = (0..2).filter_map(|index| Slot::decode(contents(&view), index));
    slots.map(|slot| slot.span.end).max()
}

/// Returns the position after the last good entry.
fn replay_records(
    disk: &mut Disk,
    segments: &[Segment],
    synced: u64,
    replay: Replay<'_>,
) -> Result<u64, LogError> {
    for (index, &segment) in segments.iter().enumerate() {
        disk.page(segment, 0..segment.size(), Paging::ForReading)?;
        let bytes = contents(&segment.view);
        let mut offset = HEADER;
        loop {
            let position = segment.position(offset);
            match Entry::decode(&bytes[offset..], position) {
                Ok(Entry::Record(record)) => {
                    let refused = |cause| disk.flawed(segment.file(), Flaw::Refused(offset, cause));
                    replay(Position(position), record).map_err(refused)?;
                    offset += RECORD_HEADER + record.len();
                }
                Ok(Entry::Seal(next)) if next == segment.limit() => break,
                Ok(Entry::Seal(next)) => return Err(missing(disk, next)),
                Err(cause) if position < synced => {
                    return Err(disk.damaged(segment.file(), offset, cause));
                }
                Err(_) if offset + SEAL > segment.size() => {
                    return Err(disk.damaged(segment.file(), offset, "no room is left for a seal"));
                }
                Err(_) => return Ok(position),
            }
        }
        if let Some(cold) = (index + 1).checked_sub(WARM_SEGMENTS) {
            disk.page(segments[cold], 0..segments[cold].size(), Paging::Out)?;
        }
    }
    Err(missing(disk, segments[segments.len() - 1].limit()))
}

fn create(disk: &mut Disk, strays: &[u64]) -> Result<Recovered, LogError> {
    let control = disk.allocate(FileId::Control, HEADER)?;
    disk.establish(FileId::Control, control)?;
    disk.set_span(control, 0..0)?;
    remove_all(disk, strays)?;
    let file = FileId::Segment(0);
    let view = disk.allocate(file, disk.options.usual_segment_size())?;
    let segment = Segment { base: 0, view };
    disk.establish(file, view)?;
    disk.set_span(control, 0..segment.limit())?;
    Ok(Recovered {
        control,
        segments: vec![segment],
        spare: None,
        end: segment.position(HEADER),
    })
}

/// Needs no free space, and comes to the same result if it is interrupted and run again.
fn repair(
    disk: &mut Disk,
    mut segments: Vec<Segment>,
    mut strays: Vec<u64>,
    synced: u64,
    end: u64,
) -> Result<Recovered, LogError> {
    let used = segments.partition_point(|segment| segment.base < end);
    let kept = segments.len().min(used + 1);
    strays.extend(segments.drain(kept..).map(|segment| segment.base));

    for segment in segments.iter_mut().filter(|kept| kept.limit() > synced) {
        // A copy of the folder may have holes.
        segment.view = disk.allocate(segment.file(), segment.size())?;
        // After a failed sync Linux calls pages clean that it never wrote.
        let unsynced = segment.offset(synced)..segment.offset(end);
        disk.page(*segment, unsynced, Paging::ForWriting)?;
        erase_from(*segment, segment.offset(end).max(HEADER));
        disk.sync(segment.file(), 0..segment.size())?;
    }
    let control = disk.allocate(FileId::Control, HEADER)?;
    disk.set_span(control, segments[0].base..segments[kept - 1].limit())?;
    remove_all(disk, &strays)?;

    let spare = segments.drain(used..).next();
    if end > synced {
        disk.mark_synced(segments[used - 1], end);
        disk.sync(segments[used - 1].file(), 0..HEADER)?;
    }
    Ok(Recovered {
        control,
        segments,
        spare,
        end,
    })
}

/// Whole records can lie beyond a tear. Left there, they would pass for the sequel of a later one.
#[allow(unsafe_code)]
fn erase_from(segment: Segment, offset: usize) {
    const BLANK: [u8; 4096] = [0; 4096];
    // SAFETY: there is no writer yet, and the replay has given its bytes back.
    let tail = unsafe { segment.view.bytes_mut(offset..segment.size()) };
    for chunk in tail.chunks_mut(BLANK.len()) {
        if *chunk != BLANK[..chunk.len()] {
            chunk.fill(0);
        }
    }
}

/// The sync also covers an earlier process's removals: a segment may grow over their positions.
fn remove_all(disk: &mut Disk, bases: &[u64]) -> Result<(), LogError> {
    let mut files = bases.iter().copied().map(FileId::Segment);
    files.try_for_each(|file| disk.remove(file))?;
    disk.sync_folder()
}
