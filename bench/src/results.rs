//! Medians, ratios and verdicts over the rounds of a case.

use crate::cases::{Case, Statistic, Target};
use crate::contenders::{Contender, Side};
use crate::measure::Sample;

/// One contender's samples, a round each.
#[derive(Debug)]
pub(crate) struct Series {
    pub(crate) contender: Contender,
    pub(crate) samples: Vec<Sample>,
}

impl Series {
    pub(crate) fn median(&self, figure: impl Fn(&Sample) -> Option<f64>) -> Option<f64> {
        median(self.samples.iter().filter_map(figure))
    }

    /// The median of the ratios within each round, which cancels the machine's drift.
    pub(crate) fn ratio(&self, other: &Self, statistic: Statistic) -> Option<f64> {
        let rounds = self.samples.iter().zip(&other.samples);
        let ratios = rounds.filter_map(|(a, b)| Some(a.get(statistic)? / b.get(statistic)?));
        // A round in which both were saturated compares nothing.
        median(ratios.filter(|ratio| !ratio.is_nan()))
    }
}

#[derive(Debug)]
pub(crate) struct Results {
    pub(crate) case: Case,
    pub(crate) series: Vec<Series>,
}

impl Results {
    pub(crate) fn side(&self, side: Side) -> Option<&Series> {
        self.series
            .iter()
            .find(|series| series.contender.side == side)
    }

    /// spinwire's headline series, each with the name of its interface.
    pub(crate) fn apis(&self) -> impl Iterator<Item = (&'static str, &Series)> {
        self.series
            .iter()
            .filter_map(|series| match series.contender.side {
                Side::Spinwire { api } => Some((api, series)),
                _ => None,
            })
    }

    /// The ratio that `target` bounds and whether it is met, unless there is none to judge.
    pub(crate) fn judge(&self, series: &Series, target: Target) -> Option<(f64, bool)> {
        let ratio = series.ratio(self.side(target.against)?, target.statistic)?;
        if self.case.task.is_throughput() {
            Some((ratio, ratio >= target.ratio))
        } else {
            // Any latency is a small share of a saturated rival's, which proves nothing.
            (ratio > 0.0).then_some((ratio, ratio <= target.ratio))
        }
    }
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    let upper = *values.get(values.len() / 2)?;
    Some(upper.midpoint(values[(values.len() - 1) / 2]))
}

#[cfg(test)]
impl Results {
    /// Results of the named case with these headline figures, a round each, and a p99 of double.
    pub(crate) fn made_up(name: &str, figures: &[(Side, &[f64])]) -> Self {
        let case = crate::cases::named(name).unwrap();
        let series = figures.iter().map(|&(side, figures)| Series {
            contender: *case.contender(side).unwrap(),
            samples: figures
                .iter()
                .map(|&headline| Sample {
                    headline,
                    p99: Some(2.0 * headline),
                    ..Sample::default()
                })
                .collect(),
        });
        Self {
            series: series.collect(),
            case,
        }
    }
}
