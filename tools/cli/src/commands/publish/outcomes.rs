//! Telling the user what became of each line.

use std::fmt;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use spinwire::{Context, Event, Handler, PublishError, Receiver, State};

use super::sender::{Origin, Run};
use crate::interrupt::{CHECK_INTERVAL, Interrupt};
use crate::output::Output;

/// How long a failure waits for those of the next lines, to be named together with them.
const GATHERING_TIME: Duration = Duration::from_millis(250);

pub(super) struct Outcomes {
    run: Arc<Run>,
    /// Absent unless every outcome is to be printed.
    output: Option<Output>,
    /// The last line known to have been accepted.
    accepted: u64,
    failures: Option<Failures>,
    fatal: Option<anyhow::Error>,
}

impl Outcomes {
    pub(super) fn new(run: Arc<Run>, prints_each: bool) -> Self {
        Self {
            run,
            output: prints_each.then(Output::new),
            accepted: 0,
            failures: None,
            fatal: None,
        }
    }

    /// Takes outcomes until the sender has closed the session. If there is a reason to stop before
    /// that, it closes the session itself, names what was left and fails.
    pub(super) fn follow(mut self, mut receiver: Receiver, interrupt: &Interrupt) -> Result<()> {
        let followed = self.take_until_closed(&mut receiver, interrupt);
        if followed.is_err() {
            // The outcomes say all that its report would about guaranteed messages.
            let _ = receiver.session().clone().close();
        }
        while receiver.poll_with(&mut self) > 0 {}
        self.name_failures();
        followed
            .and(self.flush())
            .with_context(|| match self.accepted {
                0 => "stopped".to_owned(),
                line => format!("stopped after line {line}"),
            })
    }

    fn take_until_closed(&mut self, receiver: &mut Receiver, interrupt: &Interrupt) -> Result<()> {
        loop {
            let is_closed =
                !receiver.wait(CHECK_INTERVAL) && receiver.session().state() == State::Closed;
            interrupt.check()?;
            if is_closed {
                return Ok(());
            }
            receiver.poll_with(self);
            self.flush()?;
            self.fatal.take().map_or(Ok(()), Err)?;
            if (self.failures.as_ref()).is_some_and(|it| it.since.elapsed() >= GATHERING_TIME) {
                self.name_failures();
            }
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.note_accepted(self.run.accepted());
        self.output.as_mut().map_or(Ok(()), Output::flush)
    }

    fn note_accepted(&mut self, line: u64) {
        if line > self.accepted {
            self.accepted = line;
            self.print(format_args!("accepted {line}"));
        }
    }

    fn print(&mut self, text: fmt::Arguments<'_>) {
        if let Some(output) = &mut self.output {
            let added = output.line(|line| Ok(line.write_fmt(text)?));
            added.expect("writing to memory cannot fail");
        }
    }

    #[cold]
    fn note_failure(&mut self, origin: Origin, error: &PublishError) {
        if !(self.failures.as_mut()).is_some_and(|failures| failures.extend(origin, error)) {
            self.name_failures();
            self.failures = Some(Failures {
                first: origin,
                last_line: origin.line,
                error: error.clone(),
                since: Instant::now(),
            });
        }
    }

    fn name_failures(&mut self) {
        if let Some(failures) = self.failures.take() {
            log::error!("{failures}");
        }
    }
}

impl Handler for Outcomes {
    fn on_outcome(&mut self, token: u64, outcome: Result<(), &PublishError>, _: &mut Context<'_>) {
        let origin = self.run.origin(token);
        if !origin.is_earlier_run && origin.line > self.accepted {
            self.note_accepted(origin.line.max(self.run.accepted()));
        }
        let word = match outcome {
            Ok(()) => "acknowledged",
            Err(PublishError::Rejected(_)) => "rejected",
            Err(_) => "unconfirmed",
        };
        let remark = if origin.is_earlier_run {
            " earlier"
        } else {
            ""
        };
        self.print(format_args!("{word} {}{remark}", origin.line));
        if let Err(error) = outcome {
            self.note_failure(origin, error);
        }
    }

    /// The library logs every event itself.
    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        if let Event::Down { .. } = event {
            self.fatal = Some(anyhow!("the session is down"));
        }
    }
}

/// Consecutive lines that failed in the same way.
struct Failures {
    first: Origin,
    last_line: u64,
    error: PublishError,
    since: Instant,
}

impl Failures {
    /// Returns false if the failure is not one of these.
    fn extend(&mut self, origin: Origin, error: &PublishError) -> bool {
        let follows = origin.line == self.last_line + 1
            && origin.is_earlier_run == self.first.is_earlier_run
            && self.first.line > 0
            && *error == self.error;
        self.last_line += u64::from(follows);
        follows
    }
}

impl fmt::Display for Failures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.first.line, self.last_line) {
            (0, _) => write!(f, "the message"),
            (first, last) if first == last => write!(f, "line {first}"),
            (first, last) => write!(f, "lines {first} to {last}"),
        }?;
        if self.first.is_earlier_run {
            write!(f, " of an earlier run")?;
        }
        match &self.error {
            PublishError::Rejected(refusal) => write!(f, ": rejected: {refusal}"),
            _ => write!(f, ": unconfirmed: the broker may or may not have it"),
        }
    }
}
