//! The command line of the comparison.

use clap::Parser;

fn main() -> anyhow::Result<()> {
    spinwire_bench::Cli::parse().run()
}
