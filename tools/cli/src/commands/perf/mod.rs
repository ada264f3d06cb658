//! `spinwire perf`

mod link;
mod measure;
mod pace;
mod plan;
mod progress;
mod report;
mod route;
mod units;

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use spinwire::{Session, WaitStrategy, pin_to_core};
use spinwire_broker::BrokerConfig;
use tempfile::TempDir;

use self::link::Link;
use self::measure::Meter;
use self::pace::{Limit, Pace};
use self::plan::{Mode, Plan};
use self::report::Report;
use self::route::Route;
use crate::exit::Usage;
use crate::interrupt::Interrupt;
use crate::{connection, options};

const DEFAULT_DURATION: Duration = Duration::from_secs(2);
const MAX_SIZE: usize = 64 << 20;

/// Measure rate, latency and allocations through a broker
///
/// One session publishes to a topic that it subscribes to, and checks that every message comes back
/// in order. It measures the highest rate, and then the round trip of one message at a time. With
/// --rate it sends on a schedule instead, and times each message from when it was due.
///
/// With --persistent the messages go through a queue that it creates and deletes, and each counts
/// once it has both come back and been acknowledged to the publisher.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spinwire perf
  spinwire perf --rate 500000 --size 1KiB --duration 10
  spinwire perf --persistent
  spinwire perf --url tcp://broker:55555 --mode detached --cores 2,3")]
pub(crate) struct Perf {
    /// The broker to measure, with any settings [default: an embedded one]
    #[arg(long)]
    url: Option<String>,

    /// Measure guaranteed messages. An embedded broker stores them in a temporary folder
    #[arg(long)]
    persistent: bool,

    /// Have the embedded broker keep them in memory instead
    #[arg(long, requires = "persistent", conflicts_with = "url")]
    in_memory: bool,

    /// The size of each payload
    #[arg(short, long, default_value = "100", value_parser = payload_size)]
    size: usize,

    /// Send this many messages a second
    #[arg(short, long, value_name = "N")]
    rate: Option<NonZeroU64>,

    /// Measure this many messages; lone round trips also stop after 2 seconds
    #[arg(short = 'n', long, value_name = "N", conflicts_with = "duration")]
    count: Option<NonZeroU64>,

    /// Run each measurement for this long [default: 2]
    #[arg(short, long, value_name = "SECS", value_parser = options::duration)]
    duration: Option<Duration>,

    /// Which thread does the session's I/O
    #[arg(long, value_enum, default_value = "inline")]
    mode: Mode,

    /// How threads wait. Those that cannot have a core of their own never spin
    #[arg(long, value_name = "STRATEGY", default_value = "busy-spin")]
    #[arg(value_parser = options::wait_strategy())]
    wait: WaitStrategy,

    /// The cores to pin to: for the reactor, a detached application, then the embedded broker
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    cores: Vec<usize>,
}

impl Perf {
    pub(crate) fn run(self) -> Result<()> {
        let mut plan = Plan::new(self.mode, self.url.is_none(), self.wait, &self.cores)?;
        // There is a queue to delete, and perhaps a folder.
        let interrupt = match self.persistent {
            true => Interrupt::catch()?,
            false => Interrupt::default(),
        };
        let uses_disk = self.persistent && !self.in_memory && self.url.is_none();
        if uses_disk {
            plan.make_room_for_syncs();
        }
        let folder = uses_disk.then(|| TempDir::with_prefix("spinwire-perf-"));
        let folder = folder
            .transpose()
            .context("cannot make a temporary folder")?;
        let data_dir = folder.as_ref().map(TempDir::path);
        let broker = plan.broker.map(|seat| {
            super::broker::start(BrokerConfig {
                wait_strategy: seat.wait,
                core: Some(seat.core),
                data_dir: data_dir.map(Into::into),
                ..BrokerConfig::default()
            })
        });
        let broker = broker.transpose()?;
        let url = self
            .url
            .clone()
            .or(broker.as_ref().map(|broker| broker.url()));
        let config = connection::config(&url.unwrap_or_default())?
            .reactor_wait(plan.reactor.wait)
            .reactor_core(plan.reactor.core);

        let mut report = Report::new();
        report.setup(&plan, self.persistent, data_dir, self.size)?;
        match plan.application {
            None => {
                let session = Session::connect_inline(config).map_err(connection::blame)?;
                self.measure(session, &plan, report, interrupt)
            }
            Some(seat) => {
                let config = config.send_wait(seat.wait).dispatch_wait(seat.wait);
                let (_, receiver) = Session::connect(config).map_err(connection::blame)?;
                pin_to_core(seat.core).map_err(Usage::new)?;
                self.measure(receiver, &plan, report, interrupt)
            }
        }
    }

    fn measure(
        &self,
        mut link: impl Link,
        plan: &Plan,
        mut report: Report,
        interrupt: Interrupt,
    ) -> Result<()> {
        let route = Route::open(link.session(), self.persistent)?;
        let mut meter = Meter::new(link, route, self.size, interrupt);

        let time = self.duration.unwrap_or(DEFAULT_DURATION);
        let messages = self.count.map_or(u64::MAX, NonZeroU64::get);
        let bounded = Limit { messages, time };
        let asked = Limit {
            time: self.count.map_or(time, |_| Duration::MAX),
            ..bounded
        };
        let phases = match self.rate {
            Some(rate) => vec![(Pace::Scheduled(rate), asked)],
            None => vec![(Pace::Flood, asked), (Pace::OneAtATime, bounded)],
        };
        let mut results = Vec::new();
        for (pace, limit) in phases {
            let result = meter.measure(pace, limit)?;
            report.phase(&result, self.size)?;
            results.push(result);
        }
        report.totals(&results, plan)?;
        if meter.overflowed() {
            log::warn!(
                "messages this large allocate unless transmit_buffer_size, receive_buffer_size \
                 and the ring sizes in the URL are raised"
            );
        }
        ensure!(
            results.iter().all(|result| result.kept_pace()),
            "that rate could not be held, so the latencies show a growing queue"
        );
        Ok(())
    }
}

fn payload_size(text: &str) -> Result<usize> {
    let size = options::size(text)?;
    ensure!(size <= MAX_SIZE, "a payload has at most 64 MiB");
    Ok(size)
}
