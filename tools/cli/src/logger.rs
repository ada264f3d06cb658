//! Standard error: the log of the libraries and of the commands themselves.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::terminal;

pub(crate) fn install(verbosity: u8) {
    log::set_logger(&Logger).expect("there is no other logger");
    log::set_max_level(match verbosity {
        0 => LevelFilter::Warn,
        1 => LevelFilter::Info,
        2 => LevelFilter::Debug,
        _ => LevelFilter::Trace,
    });
}

/// Writes a line in one piece, so that a script that waits for it never reads half of it.
pub(crate) fn say(text: &str) {
    let mut line = Vec::new();
    terminal::escape(text.as_bytes(), &mut line);
    line.push(b'\n');
    // There is nowhere left to report a failure.
    let _ = io::stderr().write_all(&line);
}

struct Logger;

impl Log for Logger {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        let label = match record.level() {
            Level::Error => "error",
            Level::Warn => "warning",
            Level::Info => "info",
            Level::Debug | Level::Trace => "debug",
        };
        say(&format!("{label}: {}", record.args()));
    }

    fn flush(&self) {}
}
