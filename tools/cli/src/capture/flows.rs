//! All the streams of a capture, in bounded memory.

use std::collections::HashMap;
use std::time::UNIX_EPOCH;

use anyhow::Result;

use super::file::Stamp;
use super::framer::Framer;
use super::packet::{Route, Segment};
use super::reassembly::{Piece, Reassembly};
use super::{Finding, Observer, Sighting};

#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// The bytes that one stream keeps while it waits for a missing segment.
    reordering: usize,
    /// The bytes that all streams keep together. Past that, the least recently active are ended.
    total: usize,
}

impl Limits {
    /// The total leaves room for the largest frame, in a buffer that grew by doubling.
    pub(super) const DEFAULT: Self = Self {
        reordering: 16 << 20,
        total: 384 << 20,
    };
}

/// What remembering a stream costs besides its bytes.
const FLOW_OVERHEAD: usize = 1024;

pub(super) struct Flows {
    limits: Limits,
    /// A closed stream stays, so that a late retransmission is known for what it is.
    flows: HashMap<Route, Flow>,
    held: usize,
    found_smf: bool,
}

impl Flows {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            flows: HashMap::new(),
            held: 0,
            found_smf: false,
        }
    }

    pub(super) fn accept(
        &mut self,
        segment: &Segment<'_>,
        observer: &mut impl Observer,
    ) -> Result<()> {
        let route = segment.route;
        if let Some(sequence) = segment.acknowledgement
            && !segment.is_syn
            && let Some(reverse) = self.flows.get_mut(&route.reversed())
        {
            reverse.reassembly.acknowledge(sequence);
        }
        let is_older = |flow: &Flow| flow.reassembly.first_sequence() != segment.sequence;
        match self.flows.get(&route) {
            Some(flow) if segment.is_syn && is_older(flow) => self.end(route, observer)?,
            // An empty segment may be a TCP keepalive, whose sequence number is one too low.
            None if !segment.is_syn && segment.payload.is_empty() => return Ok(()),
            _ => {}
        }
        let flow = self.flows.entry(route).or_insert_with(|| {
            self.held += FLOW_OVERHEAD;
            Flow::new(segment)
        });
        self.held -= flow.held();
        let outcome = flow.accept(segment, self.limits.reordering, observer);
        self.held += flow.held();
        outcome?;
        if self.held > self.limits.total {
            self.shrink_to(self.limits.total / 2, observer)?;
        }
        Ok(())
    }

    /// Ends every stream, and returns whether any was SMF.
    pub(super) fn finish(mut self, observer: &mut impl Observer) -> Result<bool> {
        self.shrink_to(0, observer)?;
        Ok(self.found_smf)
    }

    fn shrink_to(&mut self, target: usize, observer: &mut impl Observer) -> Result<()> {
        let mut routes: Vec<_> = self.flows.keys().copied().collect();
        routes.sort_by_cached_key(|route| self.flows[route].last.number);
        for route in routes {
            if self.held > target {
                self.end(route, observer)?;
            }
        }
        Ok(())
    }

    fn end(&mut self, route: Route, observer: &mut impl Observer) -> Result<()> {
        if let Some(mut flow) = self.flows.remove(&route) {
            self.held -= FLOW_OVERHEAD + flow.held();
            flow.end(observer)?;
            self.found_smf |= flow.framer.is_smf();
        }
        Ok(())
    }
}

struct Flow {
    route: Route,
    /// The latest packet with data.
    last: Stamp,
    reassembly: Reassembly,
    framer: Framer,
}

impl Flow {
    fn new(first: &Segment<'_>) -> Self {
        Self {
            route: first.route,
            last: first.stamp,
            reassembly: Reassembly::starting_at(first.sequence),
            framer: Framer::new(first.is_syn),
        }
    }

    fn held(&self) -> usize {
        self.reassembly.held() + self.framer.held()
    }

    fn accept(
        &mut self,
        segment: &Segment<'_>,
        reordering: usize,
        observer: &mut impl Observer,
    ) -> Result<()> {
        if !segment.payload.is_empty() {
            self.last = segment.stamp;
        }
        if self.framer.is_foreign() {
            return Ok(());
        }
        self.reassembly.insert(segment.sequence, segment.payload);
        if self.reassembly.held() > reordering {
            self.reassembly.give_up();
        }
        self.deliver(observer)
    }

    fn deliver(&mut self, observer: &mut impl Observer) -> Result<()> {
        let report = &mut reporter(self.route, self.last, observer);
        while let Some(piece) = self.reassembly.next() {
            match piece {
                Piece::Bytes(bytes) => self.framer.push(&bytes, report)?,
                Piece::Gap(missing) => self.framer.interrupt(missing, report)?,
            }
        }
        Ok(())
    }

    fn end(&mut self, observer: &mut impl Observer) -> Result<()> {
        let missing = self.reassembly.give_up();
        self.deliver(observer)?;
        let report = &mut reporter(self.route, self.last, observer);
        self.framer.interrupt(missing, report)
    }
}

fn reporter(
    Route { from, to }: Route,
    stamp: Stamp,
    observer: &mut impl Observer,
) -> impl FnMut(Finding<'_>) -> Result<()> {
    move |finding| {
        let time = humantime::format_rfc3339_micros(UNIX_EPOCH + stamp.time).to_string();
        let packet = stamp.number;
        observer.found(
            Sighting {
                packet,
                time,
                from,
                to,
            },
            finding,
        )
    }
}

#[cfg(test)]
mod tests {
    use spinwire_codec::{ControlFrame, Keepalive};

    use super::*;

    const LIMITS: Limits = Limits {
        reordering: 2_000,
        total: 20_000,
    };

    #[derive(Debug, Default, PartialEq)]
    struct Tally {
        frames: u32,
        losses: u32,
    }

    impl Observer for Tally {
        fn found(&mut self, _: Sighting, finding: Finding<'_>) -> Result<()> {
            self.frames += u32::from(matches!(finding, Finding::Frame(_)));
            self.losses += u32::from(matches!(finding, Finding::Loss(_)));
            Ok(())
        }

        fn idle(&mut self) -> Result<()> {
            Ok(())
        }
    }

    /// Feeds a keepalive at each port and sequence number, checking memory as it goes.
    fn feed(places: impl Iterator<Item = (u16, u32)>) -> Tally {
        let mut keepalive = Vec::new();
        Keepalive.append_to(&mut keepalive).unwrap();
        let (mut flows, mut tally) = (Flows::new(LIMITS), Tally::default());
        for (number, (port, sequence)) in (1..).zip(places) {
            let segment = Segment {
                stamp: Stamp {
                    number,
                    ..Stamp::default()
                },
                route: Route {
                    from: ([10, 0, 0, 1], port).into(),
                    to: ([10, 0, 0, 2], 55555).into(),
                },
                is_syn: false,
                sequence,
                acknowledgement: None,
                payload: &keepalive,
            };
            flows.accept(&segment, &mut tally).unwrap();
            let held = flows.flows.values().map(|flow| FLOW_OVERHEAD + flow.held());
            assert!(held.sum::<usize>() <= LIMITS.total);
        }
        tally
    }

    #[test]
    fn a_hole_is_given_up_once_too_much_waits_behind_it() {
        let tally = feed((0..1000).filter(|&n| n != 1).map(|n| (1, 12 * n)));
        assert_eq!(
            tally,
            Tally {
                frames: 999,
                losses: 1
            }
        );
    }

    #[test]
    fn idle_streams_make_room_for_new_ones() {
        let tally = feed((1..=1000).map(|port| (port, 0)));
        assert_eq!(
            tally,
            Tally {
                frames: 1000,
                losses: 0
            }
        );
    }
}
