//! Benchmarks of spinwire beside the kernel's floor and the vendor's library.
//!
//! `compare` runs each case for each contender against a far end in a child process. The criterion
//! benchmarks under `benches/` time the parts, on the same messages.

mod cases;
mod compare;
mod contenders;
mod far_end;
pub mod frames;
mod guaranteed;
pub mod hand_off;
mod measure;
mod report;
mod results;
pub mod workload;

use anyhow::{Context, Result};

/// Benchmarks of spinwire beside the kernel's floor and the vendor's library
#[derive(Debug, clap::Parser)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Time spinwire, the vendor's library and a bare socket side by side, on cores 0 and 1
    ///
    /// The vendor's library is loaded from the path in SPINWIRE_VENDOR_LIB, or else from the Python
    /// virtual environment target/vendor-venv. Without it the vendor's figures are left out.
    Compare(compare::Compare),
    /// Serve one run of a case, as the child process of `compare`
    #[command(hide = true)]
    FarEnd { case: String },
}

impl Cli {
    /// Carries the command out.
    pub fn run(self) -> Result<()> {
        match self.command {
            Command::Compare(compare) => compare.run(),
            Command::FarEnd { case } => {
                let case = cases::named(&case).context("there is no such case")?;
                far_end::serve(&case).context("in the far end")
            }
        }
    }
}

/// The two cores that the benchmarks use.
#[derive(Clone, Copy, Debug)]
enum Core {
    /// Runs what is timed.
    Client = 0,
    /// Runs the other party.
    FarEnd = 1,
}

impl Core {
    /// Keeps the calling thread, and the threads that it starts, on this core.
    fn pin(self) -> Result<()> {
        Ok(spinwire_runtime::pin_to_core(self as usize)?)
    }
}
