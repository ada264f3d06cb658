//! The results, on standard output.

use std::fmt::{Display, Write};
use std::io;
use std::path::Path;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use anyhow::Result;
use hdrhistogram::Histogram;

use super::measure::Measurement;
use super::pace::Pace;
use super::plan::Plan;
use super::units::{Count, bandwidth, time};
use crate::output::Output;

const LABEL_WIDTH: usize = 13;
const BAR_WIDTH: usize = 40;
const MAX_ROWS: usize = 12;

/// Round numbers, about evenly spaced on a logarithmic scale, that make up one power of ten.
const EDGES: [u64; 10] = [10, 12, 15, 20, 25, 30, 40, 50, 60, 80];

pub(super) struct Report {
    output: Output,
    text: String,
    strong: Style,
    bar: Style,
}

impl Report {
    pub(super) fn new() -> Self {
        let (strong, bar) = match AutoStream::choice(&io::stdout()) {
            ColorChoice::Never => Default::default(),
            _ => (Style::new().bold(), AnsiColor::Cyan.on_default()),
        };
        Self {
            output: Output::new(),
            text: String::new(),
            strong,
            bar,
        }
    }

    pub(super) fn setup(
        &mut self,
        plan: &Plan,
        is_persistent: bool,
        data_dir: Option<&Path>,
        size: usize,
    ) -> Result<()> {
        if cfg!(debug_assertions) {
            log::warn!("this is a debug build; for real figures, build with --release");
        }
        let reactor = plan.reactor;
        let client = match plan.application {
            None => format!("inline, {reactor}"),
            Some(seat) => format!("detached: reactor {reactor}, application {seat}"),
        };
        self.row("client", client)?;
        match plan.broker {
            Some(seat) => self.row("broker", format!("embedded, {seat}, over loopback TCP"))?,
            None => self.row("broker", "external")?,
        }
        if is_persistent {
            let place = match (plan.broker, data_dir) {
                (_, Some(folder)) => format!("synced to disk in {}", folder.display()),
                (Some(_), None) => "kept in memory".to_owned(),
                (None, None) => "stored as that broker stores them".to_owned(),
            };
            self.row("messages", format!("persistent, {place}"))?;
        }
        self.row("payload", format!("{} bytes", Count(size as u64)))?;
        self.end_paragraph()
    }

    pub(super) fn phase(&mut self, result: &Measurement, size: usize) -> Result<()> {
        let messages = Count(result.messages);
        if result.pace != Pace::OneAtATime {
            let rate = self.strong(format!("{} msg/s", Count(result.rate().round() as u64)));
            let bandwidth = bandwidth(result.rate() * size as f64);
            self.row("rate", format!("{rate} out and back, {bandwidth} each way"))?;
            let (elapsed, window) = (time(result.elapsed.as_nanos() as u64), Count(result.window));
            self.row(
                "",
                format!("{messages} messages in {elapsed}, at most {window} in flight"),
            )?;
            self.end_paragraph()?;
        }
        let how = match result.pace {
            Pace::Flood => return Ok(()),
            Pace::OneAtATime => "one at a time",
            Pace::Scheduled(_) => "each timed from when it was due",
        };
        let percentiles = [50.0, 90.0, 99.0, 99.9].map(|percentile| {
            let latency = time(result.latencies.value_at_percentile(percentile));
            format!("p{percentile} {}", self.strong(latency))
        });
        self.row("latency", percentiles.join("   "))?;
        let (min, max) = (time(result.latencies.min()), time(result.latencies.max()));
        self.row("", format!("min {min}, max {max}"))?;
        self.row(
            "",
            format!("{messages} round trips through the broker, {how}"),
        )?;
        self.end_paragraph()?;
        self.histogram(&result.latencies)?;
        self.end_paragraph()
    }

    pub(super) fn totals(&mut self, results: &[Measurement], plan: &Plan) -> Result<()> {
        let messages: u64 = results.iter().map(|result| result.messages).sum();
        let allocations: Option<u64> = results.iter().map(|result| result.allocations).sum();
        if let Some(allocations) = allocations {
            let each = match allocations as f64 / messages as f64 {
                0.0 => "0".to_owned(),
                each if each < 0.001 => format!("{each:.1e}"),
                each => format!("{each:.3}"),
            };
            self.row("allocations", self.strong(format!("{each} per message")))?;
            let whose = plan.broker.map_or("", |_| ", the broker's too");
            let calls = Count(allocations);
            self.row(
                "",
                format!("{calls} calls to malloc after warm-up, on all threads{whose}"),
            )?;
        } else {
            self.row("allocations", "not counted: that needs glibc")?;
        }
        self.row(
            "delivery",
            format!("all {} messages came back", Count(messages)),
        )?;
        self.flush()
    }

    fn histogram(&mut self, latencies: &Histogram<u64>) -> Result<()> {
        let edges = edges(latencies);
        let mut counts = vec![0; edges.len() + 1];
        for bucket in latencies.iter_recorded() {
            let row = edges.partition_point(|&edge| edge <= bucket.value_iterated_to());
            counts[row] += bucket.count_at_value();
        }
        let most = counts.iter().copied().max().unwrap_or(1);
        let below = edges.iter().map(|&edge| format!("< {:>7}", time(edge)));
        for (label, count) in below.chain(["slower".to_owned()]).zip(counts) {
            let (style, bar) = (self.bar, bar(count as f64 / most as f64));
            let percent = 100.0 * count as f64 / latencies.len() as f64;
            self.row(
                "",
                format!("{label:>9} {style}{bar:BAR_WIDTH$}{style:#} {percent:6.2}%"),
            )?;
        }
        Ok(())
    }

    fn strong(&self, text: String) -> String {
        format!("{0}{text}{0:#}", self.strong)
    }

    fn row(&mut self, label: &str, text: impl Display) -> Result<()> {
        Ok(writeln!(self.text, "{label:LABEL_WIDTH$}{text}")?)
    }

    fn end_paragraph(&mut self) -> Result<()> {
        self.text.push('\n');
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        self.output.text(std::mem::take(&mut self.text).as_bytes());
        self.output.flush()
    }
}

/// The upper ends of the histogram's rows, which reach from the fastest value past p99.9.
fn edges(latencies: &Histogram<u64>) -> Vec<u64> {
    let (fastest, slow) = (latencies.min(), latencies.value_at_percentile(99.9));
    let round = (0..13).flat_map(|power| EDGES.map(|edge| edge * 10_u64.pow(power)));
    let mut edges: Vec<_> = round.filter(|&edge| edge > fastest).collect();
    let needed = edges.partition_point(|&edge| edge <= slow) + 1;
    let step = needed.div_ceil(MAX_ROWS);
    edges.truncate(needed.next_multiple_of(step));
    edges.into_iter().skip(step - 1).step_by(step).collect()
}

/// Drawn in eighths of a character, and never empty unless `share` is zero.
fn bar(share: f64) -> String {
    const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];
    let eighths = (share * (8 * BAR_WIDTH) as f64).ceil() as usize;
    "█".repeat(eighths / 8) + EIGHTHS[eighths % 8]
}
