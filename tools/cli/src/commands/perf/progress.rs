//! Progress on standard error: a bar on a terminal, and otherwise one line. Drawing the bar does
//! not allocate, since allocations are being counted.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use spinwire_runtime::Nanos;

use super::pace::Pace;
use super::units::Count;
use crate::logger;

const INTERVAL: Duration = Duration::from_millis(200);
const WIDTH: usize = 24;
const CLEAR_LINE: &str = "\r\x1b[K";

pub(super) struct Progress {
    label: &'static str,
    /// Absent unless standard error is a terminal.
    next_draw: Option<Nanos>,
}

impl Progress {
    pub(super) fn start(pace: Pace) -> Self {
        let label = match pace {
            Pace::Flood => "measuring the rate",
            Pace::OneAtATime => "measuring round trips",
            Pace::Scheduled(_) => "measuring on a schedule",
        };
        let next_draw = io::stderr().is_terminal().then(Nanos::now);
        let progress = Self { label, next_draw };
        match next_draw {
            Some(_) => progress.draw(0, 0.0),
            None => logger::say(label),
        }
        progress
    }

    /// `share` gives the part that is done, from 0 to 1.
    #[inline]
    pub(super) fn show(&mut self, now: Nanos, messages: u64, share: impl FnOnce() -> f64) {
        if self.next_draw.is_some_and(|next| now >= next) {
            self.next_draw = Some(now + INTERVAL);
            self.draw(messages, share());
        }
    }

    #[cold]
    fn draw(&self, messages: u64, share: f64) {
        let done = (share.min(1.0) * WIDTH as f64) as usize;
        let (left, label, messages) = (WIDTH - done, self.label, Count(messages));
        let mut line = io::Cursor::new([0; 256]);
        let _ = write!(
            line,
            "{CLEAR_LINE}  {:━<done$}{:╌<left$}  {label}: {messages} messages",
            "", ""
        );
        let _ = io::stderr().write_all(&line.get_ref()[..line.position() as usize]);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.next_draw.is_some() {
            let _ = io::stderr().write_all(CLEAR_LINE.as_bytes());
        }
    }
}
