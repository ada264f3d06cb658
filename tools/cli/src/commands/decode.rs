//! `spinwire decode`

use std::fmt;
use std::io::{Cursor, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use spinwire_codec::{Frame, MAX_FRAME_LEN, Split};

use crate::capture::{self, Finding, Observer, Sighting};
use crate::input::{self, Lines, READ_LEN, Source};
use crate::output::Output;
use crate::{json, readable};

/// Show the frames in a packet capture, a raw SMF stream or lines of hex
///
/// Reads pcap and pcapng files and raw streams, and tells them apart by their first bytes. What
/// cannot be decoded is reported, the rest is still shown, and the exit status is 1.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spinwire decode trace.pcapng
  tcpdump -U -w - port 55555 | spinwire decode --json
  echo 038d00ff000000150000001a9806612f620003030468656c6c6f | spinwire decode --hex")]
pub(crate) struct Decode {
    /// The file to read, or - for standard input
    #[arg(default_value = "-")]
    file: PathBuf,

    /// Read one frame a line, as hex digits; spaces and colons between them are ignored
    #[arg(long)]
    hex: bool,

    /// Print one JSON object a line, including any passwords and tokens
    #[arg(long)]
    json: bool,
}

impl Decode {
    pub(crate) fn run(self) -> Result<()> {
        let source = input::open(&self.file)?;
        let mut printer = Printer {
            output: Output::new(),
            json: self.json,
            faults: 0,
        };
        let outcome = match self.hex {
            true => hex_lines(source, &mut printer),
            false => binary(source, &mut printer),
        };
        printer.output.flush()?;
        outcome?;
        match printer.faults {
            0 => Ok(()),
            1 => bail!("1 part of the input could not be decoded"),
            faults => bail!("{faults} parts of the input could not be decoded"),
        }
    }
}

fn hex_lines(source: Source, printer: &mut Printer) -> Result<()> {
    let mut lines = Lines::new(source);
    loop {
        if lines.may_block() {
            printer.idle()?;
        }
        let Some((number, line)) = lines.next()? else {
            return Ok(());
        };
        let Some(line) = input::content(line) else {
            continue;
        };
        let place = Place::Line(number);
        match unhex(line) {
            Ok(bytes) => match only_frame(&bytes) {
                Ok(frame) => printer.frame(&place, frame)?,
                Err(fault) => printer.fault(&place, fault)?,
            },
            Err(fault) => printer.fault(&place, fault)?,
        }
    }
}

fn unhex(line: &[u8]) -> Result<Vec<u8>> {
    let mut digits = line.to_vec();
    digits.retain(|byte| !b" \t:".contains(byte));
    let digits = digits.strip_prefix(b"0x").unwrap_or(&digits);
    if let Some(stray) = digits.iter().find(|byte| !byte.is_ascii_hexdigit()) {
        bail!("'{}' is not a hex digit", stray.escape_ascii());
    }
    Ok(const_hex::decode(digits)?)
}

fn only_frame(bytes: &[u8]) -> Result<Frame<'_>> {
    let len = bytes.len();
    match Frame::split(bytes, MAX_FRAME_LEN)? {
        Split::Frame(frame) if frame.as_bytes().len() == len => Ok(frame),
        Split::Frame(frame) => {
            bail!(
                "the frame ends after {} of the line's {len} bytes",
                frame.as_bytes().len()
            )
        }
        Split::Partial { needed } => bail!("truncated frame: {len} bytes of at least {needed}"),
    }
}

fn binary(mut source: Source, printer: &mut Printer) -> Result<()> {
    let mut start = Vec::new();
    while capture::is_incomplete_header(&start) && read_more(&mut source, &mut start)? {}
    if !capture::has_magic(&start) {
        return raw_stream(start, source, printer);
    }
    capture::read(Box::new(Cursor::new(start).chain(source)), printer)
}

fn raw_stream(mut buffer: Vec<u8>, mut source: Source, printer: &mut Printer) -> Result<()> {
    let mut offset = 0;
    loop {
        let mut rest = &buffer[..];
        while let Split::Frame(frame) =
            Frame::split(rest, MAX_FRAME_LEN).with_context(|| match offset {
                0 => "neither a capture nor an SMF stream (for hex digits, add --hex)".to_owned(),
                _ => Place::Offset(offset).to_string(),
            })?
        {
            printer.frame(&Place::Offset(offset), frame)?;
            rest = &rest[frame.as_bytes().len()..];
            offset += frame.as_bytes().len() as u64;
        }
        let partial = rest.len();
        buffer.drain(..buffer.len() - partial);
        printer.idle()?;
        if !read_more(&mut source, &mut buffer)? {
            let place = Place::Offset(offset);
            ensure!(
                partial == 0,
                "{place}: the input ends {partial} bytes into a frame"
            );
            return Ok(());
        }
    }
}

/// Appends what one read gives, and returns whether that was anything.
fn read_more(source: &mut Source, buffer: &mut Vec<u8>) -> Result<bool> {
    let start = buffer.len();
    buffer.resize(start + READ_LEN, 0);
    let len = source
        .read(&mut buffer[start..])
        .context("cannot read the input")?;
    buffer.truncate(start + len);
    Ok(len > 0)
}

/// Where in the input a frame is.
enum Place {
    Line(u64),
    Offset(u64),
    Capture(Sighting),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(number) => write!(f, "line {number}"),
            Self::Offset(offset) => write!(f, "offset {offset}"),
            Self::Capture(sighting) => sighting.fmt(f),
        }
    }
}

struct Printer {
    output: Output,
    json: bool,
    faults: u64,
}

#[derive(Serialize)]
struct Captured<'a> {
    capture: &'a Sighting,
    #[serde(flatten)]
    frame: json::Frame<'a>,
}

impl Printer {
    fn frame(&mut self, place: &Place, wire: Frame<'_>) -> Result<()> {
        let frame = match json::Frame::of(wire) {
            Ok(frame) => frame,
            Err(fault) => return self.fault(place, fault),
        };
        if self.json {
            self.output.line(|line| match place {
                Place::Capture(capture) => json::write(line, &Captured { capture, frame }),
                _ => json::write(line, &frame),
            })?;
        } else {
            let lines = readable::describe(&place.to_string(), &frame, wire.as_bytes().len())?;
            self.output.text(&lines);
        }
        self.output.flush_if_full()
    }

    fn fault(&mut self, place: &Place, fault: impl fmt::Display) -> Result<()> {
        self.faults += 1;
        // Keeps the report in its place among the frames.
        self.output.flush()?;
        log::error!("{place}: {fault}");
        Ok(())
    }
}

impl Observer for Printer {
    fn found(&mut self, sighting: Sighting, finding: Finding<'_>) -> Result<()> {
        let place = Place::Capture(sighting);
        match finding {
            Finding::Frame(frame) => self.frame(&place, frame),
            Finding::Loss(reason) => self.fault(&place, reason),
            Finding::LateStart(skipped) => {
                log::warn!("{place}: the capture starts inside a frame; skipped {skipped} bytes");
                Ok(())
            }
        }
    }

    fn idle(&mut self) -> Result<()> {
        self.output.flush()
    }
}
