//! Sending numbered messages and checking each as it comes back.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use hdrhistogram::Histogram;
use spinwire::{Context, Event, Handler, Message, PublishError};
use spinwire_alloc_counter::allocations;
use spinwire_runtime::Nanos;

use super::link::Link;
use super::pace::{Limit, Pace, with_grace};
use super::progress::Progress;
use super::route::Route;
use crate::interrupt::Interrupt;

const WARM_UP: Duration = Duration::from_millis(250);

/// How long nothing may come back before the messages in flight count as lost.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);

/// A window is sent in this many parts, so that the broker works on one while the next is written.
const PARTS: u64 = 4;

const LONGEST_LATENCY: Duration = Duration::from_secs(3600);

pub(super) struct Measurement {
    pub(super) pace: Pace,
    pub(super) messages: u64,
    pub(super) elapsed: Duration,
    /// The most that could be in flight.
    pub(super) window: u64,
    /// In nanoseconds. Empty for a flood, where it would only show the length of the queue.
    pub(super) latencies: Histogram<u64>,
    pub(super) allocations: Option<u64>,
}

impl Measurement {
    pub(super) fn rate(&self) -> f64 {
        self.messages as f64 / self.elapsed.as_secs_f64()
    }

    /// Whether a schedule ended about on time.
    pub(super) fn kept_pace(&self) -> bool {
        let planned = self.pace.due_after(self.messages);
        !matches!(self.pace, Pace::Scheduled(_)) || self.elapsed < with_grace(planned)
    }
}

pub(super) struct Meter<L: Link> {
    link: L,
    route: Route,
    payload: Vec<u8>,
    interrupt: Interrupt,
}

impl<L: Link> Drop for Meter<L> {
    fn drop(&mut self) {
        self.route.close(self.link.session());
    }
}

impl<L: Link> Meter<L> {
    pub(super) fn new(link: L, route: Route, size: usize, interrupt: Interrupt) -> Self {
        Self {
            link,
            route,
            payload: vec![b'x'; size],
            interrupt,
        }
    }

    /// Whether any message was too large for the session's own buffers.
    pub(super) fn overflowed(&mut self) -> bool {
        self.link.session().counters().overflows > 0
    }

    /// Warms up at the same pace, so that buffers have grown to fit it, and then measures.
    pub(super) fn measure(&mut self, pace: Pace, limit: Limit) -> Result<Measurement> {
        let mut progress = Progress::start(pace);
        let time = limit.time.min(WARM_UP);
        self.run(pace, Limit { time, ..limit }, None)?;
        self.run(pace, limit, Some(&mut progress))
    }

    fn run(
        &mut self,
        pace: Pace,
        limit: Limit,
        mut progress: Option<&mut Progress>,
    ) -> Result<Measurement> {
        let size = self.payload.len();
        let window = pace.window(size);
        let (mut total, cut_off) = pace.extent(limit);
        let mut check = Check::new(pace, size, self.route.is_guaranteed())?;
        let (allocated, start) = (allocations(), check.origin);
        let (mut sent, mut now, mut last_heard) = (0, start, start);

        while check.received < total {
            let (first, heard) = (sent, check.received);
            let room = (heard + window).min(sent + window.div_ceil(PARTS));
            sent = pace.due_by(now - start).min(room).min(total);
            if pace == Pace::OneAtATime && sent > first {
                check.origin = Nanos::now();
            }
            self.send(first..sent)?;
            if self.link.poll(&mut check) == 0 && sent == first {
                self.link.wait(match sent < room.min(total) {
                    true => start + pace.due_after(sent) - now,
                    false => PATIENCE / 10,
                });
            }
            check.fault.take().map_or(Ok(()), Err)?;
            self.interrupt.check()?;

            now = Nanos::now();
            if now - start >= cut_off {
                total = sent;
            }
            if check.received > heard || first == heard {
                last_heard = now;
            }
            ensure!(
                now - last_heard < PATIENCE,
                "only {heard} of {sent} messages came back"
            );
            // Drawing takes time, which must not count towards a lone round trip.
            if let Some(progress) = &mut progress
                && (window > 1 || check.received == sent)
            {
                let by_time = || (now - start).div_duration_f64(limit.time);
                progress.show(now, heard, || by_time().max(heard as f64 / total as f64));
            }
        }
        Ok(Measurement {
            pace,
            messages: total,
            // On a schedule, the last message has its share of the time too.
            elapsed: pace.due_after(total).max(now - start),
            window,
            latencies: check.latencies,
            allocations: allocations()
                .zip(allocated)
                .map(|(after, before)| after - before),
        })
    }

    fn send(&mut self, numbers: Range<u64>) -> Result<()> {
        let session = self.link.session();
        for number in numbers {
            if let Some(head) = self.payload.first_chunk_mut() {
                *head = number.to_le_bytes();
            }
            self.route.send(session, &self.payload, number)?;
        }
        Ok(())
    }
}

struct Check {
    pace: Pace,
    size: usize,
    /// When the schedule began, or when the one message in flight was sent.
    origin: Nanos,
    arrived: u64,
    /// Without end for direct messages, which await no acknowledgement.
    acknowledged: u64,
    /// The messages that are among both.
    received: u64,
    latencies: Histogram<u64>,
    fault: Option<anyhow::Error>,
}

impl Check {
    fn new(pace: Pace, size: usize, is_guaranteed: bool) -> Result<Self> {
        Ok(Self {
            pace,
            size,
            arrived: 0,
            acknowledged: if is_guaranteed { 0 } else { u64::MAX },
            received: 0,
            latencies: Histogram::new_with_max(LONGEST_LATENCY.as_nanos() as u64, 3)?,
            fault: None,
            origin: Nanos::now(),
        })
    }

    #[inline]
    fn advance(&mut self) {
        if self.received == self.arrived.min(self.acknowledged) {
            return;
        }
        if self.pace != Pace::Flood {
            let latency = Nanos::now() - (self.origin + self.pace.due_after(self.received));
            self.latencies.saturating_record(latency.as_nanos() as u64);
        }
        self.received += 1;
    }

    #[cold]
    fn refuse(&mut self) {
        let number = self.arrived + 1;
        let fault = || anyhow!("message {number} was lost, or came back changed or out of order");
        self.fault.get_or_insert_with(fault);
    }
}

impl Handler for Check {
    #[inline]
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        let payload = message.attachment();
        // A payload too small for its number is only counted.
        let number = payload.first_chunk().copied().map(u64::from_le_bytes);
        if payload.len() != self.size || number.is_some_and(|number| number != self.arrived) {
            self.refuse();
        }
        self.arrived += 1;
        self.advance();
    }

    #[inline]
    fn on_outcome(&mut self, number: u64, outcome: Result<(), &PublishError>, _: &mut Context<'_>) {
        if let Err(error) = outcome {
            let fault = || anyhow!("message {}: {error}", number + 1);
            self.fault.get_or_insert_with(fault);
        }
        self.acknowledged += 1;
        self.advance();
    }

    /// No event leaves a measurement worth having.
    fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
        self.fault.get_or_insert_with(|| anyhow!("{event}"));
    }
}
