//! The `compare` command: the contenders of each case in alternating rounds.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::cases::{self, Case};
use crate::results::{Results, Series};
use crate::{Core, report};

#[derive(Debug, clap::Args)]
pub(crate) struct Compare {
    /// Run only this case; may repeat
    #[arg(long = "case", value_name = "NAME", value_parser = case_names())]
    cases: Vec<String>,
    /// Print a JSON object a line instead of tables
    #[arg(long)]
    json: bool,
    /// How many times each contender runs each case
    #[arg(long, value_name = "N", default_value = "7")]
    rounds: NonZeroUsize,
    /// The timed length of one run, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = 300)]
    #[arg(value_parser = clap::value_parser!(u64).range(10..=5_000))]
    millis: u64,
}

fn case_names() -> PossibleValuesParser {
    PossibleValuesParser::new(cases::all().into_iter().map(|case| case.name))
}

impl Compare {
    pub(crate) fn run(&self) -> Result<()> {
        if cfg!(debug_assertions) {
            eprintln!("This is a debug build: use --release for figures that mean something.");
        }
        Core::Client.pin()?;
        for case in cases::all().into_iter().filter(|case| self.wants(case)) {
            let results = self.measure(case)?;
            let text = if self.json {
                report::json(&results)
            } else {
                report::table(&results)
            };
            writeln!(io::stdout(), "{text}")?;
        }
        Ok(())
    }

    fn wants(&self, case: &Case) -> bool {
        self.cases.is_empty() || self.cases.iter().any(|name| name == case.name)
    }

    fn measure(&self, case: Case) -> Result<Results> {
        let mut series = Vec::new();
        for &contender in case.contenders {
            if (contender.is_installed)()? {
                series.push(Series {
                    contender,
                    samples: Vec::new(),
                });
            }
        }
        for round in 0..self.rounds.get() {
            // Each round starts with the next contender, so that none always goes first.
            for turn in 0..series.len() {
                let index = (round + turn) % series.len();
                let Series { contender, samples } = &mut series[index];
                let sample = (contender.run)(&case, Duration::from_millis(self.millis))
                    .with_context(|| format!("{} failed in {}", contender.name, case.name))?;
                samples.push(sample);
            }
        }
        Ok(Results { case, series })
    }
}
