//! Exit statuses.

use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use signal_hook::consts::SIGPIPE;

use crate::interrupt::Interrupted;
use crate::output::ClosedPipe;

/// `EX_USAGE` of `sysexits.h`.
const USAGE: u8 = 64;
/// A shell reports this plus the signal's number for a program that a signal ended.
const SIGNALLED: u8 = 128;
const CLOSED_PIPE: u8 = SIGNALLED + SIGPIPE as u8;

/// A mistake in the arguments that their parser cannot see.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Usage(String);

impl Usage {
    pub(crate) fn new(mistake: impl std::fmt::Display) -> Self {
        Self(format!("{mistake:#}"))
    }
}

/// Prints the help, the version or the mistake that parsing ended in.
pub(crate) fn after_parsing(mut outcome: clap::Error) -> ExitCode {
    shorten_stray_argument(&mut outcome);
    match (outcome.print(), outcome.use_stderr()) {
        (_, true) => USAGE.into(),
        (Ok(()), false) => ExitCode::SUCCESS,
        (Err(_), false) => ExitCode::FAILURE,
    }
}

/// A URL or a user that lacks its option may hold a password, which comes after a `:` or an `=`.
fn shorten_stray_argument(error: &mut clap::Error) {
    let place = match error.kind() {
        ErrorKind::UnknownArgument => ContextKind::InvalidArg,
        ErrorKind::InvalidSubcommand => ContextKind::InvalidSubcommand,
        _ => return,
    };
    if let Some(ContextValue::String(stray)) = error.get(place)
        && let Some(end) = stray.find([':', '='])
    {
        let start = format!("{}...", &stray[..=end]);
        error.insert(place, ContextValue::String(start));
    }
}

pub(crate) fn after_command(outcome: anyhow::Result<()>) -> ExitCode {
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<ClosedPipe>() => CLOSED_PIPE.into(),
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::from(match error.downcast_ref() {
                Some(&Interrupted { signal }) => SIGNALLED + signal as u8,
                None if error.is::<Usage>() => USAGE,
                None => 1,
            })
        }
    }
}
