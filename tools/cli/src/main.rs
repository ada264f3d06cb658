//! The `spinwire` command line. Data goes to standard output, everything else to standard error.

mod capture;
mod commands;
mod compose;
mod connection;
mod exit;
mod input;
mod interrupt;
mod json;
mod listen;
mod logger;
mod options;
mod output;
mod print;
mod queue;
mod readable;
mod terminal;

use std::process::ExitCode;

use clap::{ArgAction, Parser};

/// Publish, subscribe, measure and inspect Solace SMF messaging.
#[derive(Parser)]
#[command(name = "spinwire", version, max_term_width = 100, after_help = AFTER_HELP)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,

    /// Say more on standard error; repeat for still more
    #[arg(short, long, global = true, action = ArgAction::Count, display_order = 900)]
    verbose: u8,
}

const AFTER_HELP: &str = "\
Examples:
  spinwire perf
  spinwire broker &
  spinwire sub --topic 'quotes/>' &
  spinwire pub --topic quotes/eur --message 1.0842

The exit status is 0 if all that was asked for happened, 64 for a mistake in usage, otherwise 1.";

fn main() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => {
            logger::install(cli.verbose);
            exit::after_command(cli.command.run())
        }
        Err(error) => exit::after_parsing(error),
    }
}
