//! Files and standard input.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use spinwire_codec::MAX_FRAME_LEN;

pub(crate) const READ_LEN: usize = 64 << 10;

/// Room for the largest frame with each byte as a JSON escape, such as `\u0000`.
const MAX_LINE_LEN: usize = 6 * MAX_FRAME_LEN;

pub(crate) type Source = Box<dyn Read + Send>;

/// Opens a file, or standard input for `-`.
pub(crate) fn open(path: &Path) -> Result<Source> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
    Ok(Box::new(file))
}

/// Numbered lines of any bytes.
pub(crate) struct Lines<R> {
    reader: BufReader<R>,
    line: Vec<u8>,
    number: u64,
}

impl<R: Read> Lines<R> {
    pub(crate) fn new(source: R) -> Self {
        Self {
            reader: BufReader::with_capacity(READ_LEN, source),
            line: Vec::new(),
            number: 0,
        }
    }

    /// Whether [`next`](Self::next) has to read, and so may block.
    pub(crate) fn may_block(&self) -> bool {
        !self.reader.buffer().contains(&b'\n')
    }

    /// The next line's number, and its bytes without the newline.
    pub(crate) fn next(&mut self) -> Result<Option<(u64, &[u8])>> {
        self.line.clear();
        self.number += 1;
        let number = self.number;
        let mut bounded = (&mut self.reader).take(MAX_LINE_LEN as u64);
        let read = bounded.read_until(b'\n', &mut self.line);
        let len = read.context("cannot read the input")?;
        ensure!(
            len < MAX_LINE_LEN,
            "line {number} is too long to hold a message"
        );
        let line = self.line.strip_suffix(b"\n").unwrap_or(&self.line);
        Ok((len > 0).then_some((number, line)))
    }
}

/// A line of text without what editors put around it, or `None` if that is all there is.
pub(crate) fn content(line: &[u8]) -> Option<&[u8]> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    Some(line.trim_ascii()).filter(|line| !line.is_empty())
}
