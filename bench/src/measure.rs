//! One run of one contender: a fresh far end, a warm-up, the timed task and the checks.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;

use crate::cases::{Case, Statistic, Task};
use crate::contenders::Client;
use crate::far_end::FarEnd;
use crate::frames;
use crate::guaranteed::Window;

/// The warm-up takes about this share of a run's length, on top of it.
const WARM_UP_SHARE: u32 = 5;
/// Under load, the most messages sent between two looks at the socket.
const MOST_PER_TURN: u64 = 250;
/// A client that stays this far behind the schedule is saturated.
const BEHIND: Duration = Duration::from_millis(1);
/// Calls are timed in bursts, since reading the clock costs more than one of them.
const BURST: u64 = 50;

/// The outcome of one run. A saturated run has infinite latencies.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    /// Messages a second, or the median in nanoseconds.
    pub(crate) headline: f64,
    pub(crate) p99: Option<f64>,
    /// Bytes sent for each write or, from a guaranteed consumer, messages settled.
    pub(crate) per_write: Option<f64>,
    /// The share of a throughput run that the far end spent waiting for the client.
    pub(crate) far_end_idle: Option<f64>,
}

impl Sample {
    pub(crate) fn get(&self, statistic: Statistic) -> Option<f64> {
        match statistic {
            Statistic::Headline => Some(self.headline),
            Statistic::P99 => self.p99,
        }
    }

    fn saturated() -> Self {
        Self {
            headline: f64::INFINITY,
            p99: Some(f64::INFINITY),
            ..Self::default()
        }
    }
}

/// Durations to three significant digits.
pub(crate) struct Latencies(Histogram<u64>);

impl Latencies {
    pub(crate) fn new() -> Self {
        const MINUTE: u64 = 60_000_000_000;
        Self(Histogram::new_with_max(MINUTE, 3).expect("the bounds are valid"))
    }

    #[inline]
    pub(crate) fn record(&mut self, latency: Duration) {
        self.0.saturating_record(latency.as_nanos() as u64);
    }

    /// The figures for one operation, where each recorded duration covered `operations`.
    pub(crate) fn sample(&self, operations: u64) -> Sample {
        let at = |quantile| self.0.value_at_quantile(quantile) as f64 / operations as f64;
        Sample {
            headline: at(0.5),
            p99: Some(at(0.99)),
            ..Sample::default()
        }
    }
}

pub(crate) fn run<C: Client>(case: &Case, length: Duration) -> Result<Sample> {
    let (far_end, address) = FarEnd::start(case)?;
    let client = C::connect(address, case)?;
    let mut run = Run {
        client,
        far_end,
        sent: 0,
        received: 0,
    };

    let pace = run.warm_up(case.task, length / WARM_UP_SHARE)?;
    let (sent_before, writes_before) = (run.sent, run.client.writes()?);
    let count = (pace * length.as_secs_f64()).ceil() as u64;
    let mut sample = run.perform(case.task, count)?;
    let writes = run.client.writes()? - writes_before;

    let Run {
        client,
        far_end,
        sent,
        received,
    } = run;
    let expected = case.messages.digest(received);
    ensure!(
        client.digest().is_none_or(|digest| digest == expected),
        "the client did not read what the far end sent"
    );
    let counted = far_end.finish(client)?;
    let due = match case.task {
        Task::GuaranteedConsume => received,
        _ => sent,
    };
    ensure!(
        counted == due,
        "the far end counted {counted} of {due} messages"
    );

    let bytes = |frame_len: usize| Some((sent - sent_before) * frame_len as u64);
    let written = match case.task {
        // The vendor's count of writes is that of the process, so in `Call` it has a write to the
        // far end's pipe for each burst.
        Task::Receive | Task::Call => None,
        Task::GuaranteedConsume => Some(count),
        Task::GuaranteedPublish => bytes(Window::of_publishes(case.messages)?.frame_len()),
        _ => bytes(frames::encode(case.messages, 0)?.len()),
    };
    sample.per_write = written
        .filter(|_| writes > 0)
        .map(|written| written as f64 / writes as f64);
    sample.far_end_idle = sample.far_end_idle.filter(|_| !case.far_end_blocks);
    Ok(sample)
}

struct Run<C> {
    client: C,
    far_end: FarEnd,
    sent: u64,
    received: u64,
}

impl<C: Client> Run<C> {
    /// Performs ever longer stretches of the task, and returns the messages a second to plan for.
    fn warm_up(&mut self, task: Task, length: Duration) -> Result<f64> {
        let start = Instant::now();
        let mut count = 4 * BURST;
        // The best, since a stall in one stretch would otherwise cut the run short.
        let mut pace = 0.0_f64;
        while start.elapsed() < length {
            let stretch = Instant::now();
            self.perform(task, count)?;
            pace = pace.max(count as f64 / stretch.elapsed().as_secs_f64());
            count += count / 2;
        }
        Ok(match task {
            Task::Load { per_second } => per_second as f64,
            _ => pace,
        })
    }

    fn perform(&mut self, task: Task, count: u64) -> Result<Sample> {
        match task {
            Task::Publish => self.throughput(count, Self::send),
            Task::Receive => self.throughput(count, |run, count| run.receive(count).map(drop)),
            Task::RoundTrip => self.round_trips(count),
            Task::Load { per_second } => self.load(count, per_second),
            Task::Call => self.calls(count),
            Task::GuaranteedPublish => self.throughput(count, |run, count| {
                run.send(count)?;
                run.client.wait_for(run.sent).map(drop)
            }),
            Task::GuaranteedConsume => self.throughput(count, |run, count| {
                run.receive(count)?;
                run.client.settle()
            }),
        }
    }

    #[inline]
    fn publish(&mut self, count: u64) -> Result<()> {
        let indices = self.sent..self.sent + count;
        self.sent = indices.end;
        for index in indices {
            self.client.publish(index)?;
        }
        Ok(())
    }

    #[inline]
    fn send(&mut self, count: u64) -> Result<()> {
        self.publish(count)?;
        self.client.flush()
    }

    #[inline]
    fn receive(&mut self, count: u64) -> Result<Instant> {
        self.received += count;
        self.client.wait_for(self.received)
    }

    fn throughput(
        &mut self,
        count: u64,
        transfer: impl FnOnce(&mut Self, u64) -> Result<()>,
    ) -> Result<Sample> {
        let start = Instant::now();
        self.far_end.begin(count)?;
        transfer(self, count)?;
        let idle = self.far_end.end()?;
        let seconds = start.elapsed().as_secs_f64();
        Ok(Sample {
            headline: count as f64 / seconds,
            far_end_idle: Some(idle.as_secs_f64() / seconds),
            ..Sample::default()
        })
    }

    fn round_trips(&mut self, count: u64) -> Result<Sample> {
        let mut latencies = Latencies::new();
        for _ in 0..count {
            let start = Instant::now();
            self.send(1)?;
            latencies.record(self.receive(1)? - start);
        }
        Ok(latencies.sample(1))
    }

    /// Echoes come back in order, so the nth to arrive is timed from the nth slot of the schedule.
    fn load(&mut self, count: u64, per_second: u64) -> Result<Sample> {
        let mut latencies = Latencies::new();
        let interval = 1_000_000_000 / per_second;
        let slot = |index: u64| Duration::from_nanos(index * interval);
        let give_up = slot(2 * count);
        let first = self.sent;
        let (mut sent, mut echoed) = (0, 0);
        let mut caught_up = false;

        let start = Instant::now();
        let mut now = Duration::ZERO;
        while echoed < sent || (sent < count && now < give_up) {
            let due = count.min(now.as_nanos() as u64 / interval + 1);
            if sent < due && now < give_up {
                self.send((due - sent).min(MOST_PER_TURN))?;
                sent = self.sent - first;
            }
            let arrived = self.client.poll()? - first;
            now = start.elapsed();
            for index in echoed..arrived {
                let latency = now - slot(index);
                latencies.record(latency);
                // A stall passes and an overload does not, so judge by the best of the last quarter.
                caught_up |= latency < BEHIND && index >= count - count / 4;
            }
            echoed = arrived;
        }
        self.received += echoed;
        Ok(if caught_up {
            latencies.sample(1)
        } else {
            Sample::saturated()
        })
    }

    fn calls(&mut self, count: u64) -> Result<Sample> {
        let mut latencies = Latencies::new();
        for _ in 0..count.div_ceil(BURST) {
            let start = Instant::now();
            self.publish(BURST)?;
            latencies.record(start.elapsed());
            self.client.flush()?;
            // Woken any earlier, the far end would take the core of a reactor that should be racing.
            self.far_end.begin(BURST)?;
            self.far_end.end()?;
        }
        Ok(latencies.sample(BURST))
    }
}
