//! What is measured, who takes part, and what spinwire aims for.

use crate::contenders::{self, Contender, Side};
use crate::workload::Messages;

/// What the client does while the clock runs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Task {
    /// Publishes as fast as it can, until the far end has counted every message.
    Publish,
    /// Receives what the far end replays as fast as it can.
    Receive,
    /// Sends one message at a time and waits for its echo.
    RoundTrip,
    /// Sends on a fixed schedule and receives the echoes.
    Load { per_second: u64 },
    /// Publishes short bursts into an idle client, with only the calls timed.
    Call,
    /// Publishes persistent messages as fast as the window allows, until each has its outcome.
    GuaranteedPublish,
    /// Consumes from a queue as fast as the window allows, until it has settled every message.
    GuaranteedConsume,
}

impl Task {
    /// Whether the figure is messages a second, and not nanoseconds.
    pub(crate) fn is_throughput(self) -> bool {
        !matches!(self, Self::RoundTrip | Self::Load { .. } | Self::Call)
    }
}

/// Which figure of a run is meant.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Statistic {
    /// The rate, or the median latency.
    Headline,
    P99,
}

/// A bound on spinwire's figure over another side's: a least rate, or a greatest latency.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub(crate) ratio: f64,
    pub(crate) against: Side,
    pub(crate) statistic: Statistic,
}

#[derive(Clone, Debug)]
pub(crate) struct Case {
    pub(crate) name: &'static str,
    pub(crate) task: Task,
    pub(crate) messages: Messages,
    /// Set where a contender spins on both cores, so that the far end must not.
    pub(crate) far_end_blocks: bool,
    pub(crate) contenders: &'static [Contender],
    /// Each entry is met if any one of its targets is.
    pub(crate) targets: Vec<Vec<Target>>,
}

impl Case {
    fn inline(name: &'static str, task: Task, messages: Messages) -> Self {
        Self {
            name,
            task,
            messages,
            far_end_blocks: false,
            contenders: match task {
                Task::Publish => contenders::INLINE_PUBLISHERS,
                Task::GuaranteedPublish => contenders::GUARANTEED_PUBLISHERS,
                Task::GuaranteedConsume => contenders::GUARANTEED_CONSUMERS,
                _ => contenders::INLINE,
            },
            targets: Vec::new(),
        }
    }

    fn detached(name: &'static str, task: Task, messages: Messages) -> Self {
        Self {
            far_end_blocks: true,
            contenders: match task {
                Task::Call => contenders::DETACHED_CALLERS,
                Task::GuaranteedPublish | Task::GuaranteedConsume => {
                    contenders::DETACHED_GUARANTEED
                }
                _ => contenders::DETACHED,
            },
            ..Self::inline(name, task, messages)
        }
    }

    pub(crate) fn contender(&self, side: Side) -> Option<&Contender> {
        self.contenders
            .iter()
            .find(|contender| contender.side == side)
    }

    fn target(self, ratio: f64, against: Side) -> Self {
        self.target_for(Statistic::Headline, ratio, against)
    }

    fn target_for(mut self, statistic: Statistic, ratio: f64, against: Side) -> Self {
        self.targets.push(vec![Target {
            ratio,
            against,
            statistic,
        }]);
        self
    }

    /// Another way to meet the last target.
    fn or(mut self, ratio: f64, against: Side) -> Self {
        let alternatives = self.targets.last_mut().expect("a target comes first");
        alternatives.push(Target {
            ratio,
            against,
            ..alternatives[0]
        });
        self
    }
}

pub(crate) fn all() -> Vec<Case> {
    use Side::{Floor, Vendor, VendorStock};
    use Task::{Call, GuaranteedConsume, GuaranteedPublish, Publish, Receive, RoundTrip};
    let load = |per_second| Task::Load { per_second };
    let small = Messages::new(100, false);
    let rich = Messages::new(100, true);
    let large = Messages::new(1024, false);
    vec![
        Case::inline("publish-100", Publish, small).target(3.0, Vendor),
        Case::inline("publish-rich", Publish, rich).target(8.0, Vendor),
        Case::inline("publish-1k", Publish, large).target(0.9, Floor),
        Case::inline("receive-100", Receive, small).target(2.5, Vendor),
        Case::inline("receive-rich", Receive, rich).target(6.0, Vendor),
        Case::inline("receive-1k", Receive, large).target(0.9, Floor),
        Case::inline("rtt-100", RoundTrip, small)
            .target(1.05, Floor)
            .target_for(Statistic::P99, 0.5, VendorStock),
        Case::inline("load-100k-rich", load(100_000), rich),
        Case::inline("load-500k-rich", load(500_000), rich),
        Case::inline("load-1m-rich", load(1_000_000), rich).target(1.3, Floor),
        Case::inline("guaranteed-publish", GuaranteedPublish, small)
            .target(2.0, Vendor)
            .or(0.85, Floor),
        Case::inline("guaranteed-consume", GuaranteedConsume, small)
            .target(2.0, Vendor)
            .or(0.85, Floor),
        Case::detached("detached-call-100", Call, small),
        Case::detached("detached-call-rich", Call, rich),
        Case {
            contenders: contenders::HAND_OFF,
            ..Case::detached("detached-hand-off-100", RoundTrip, small)
        },
        Case::detached("detached-publish-100", Publish, small),
        Case::detached("detached-rtt-100", RoundTrip, small),
        Case::detached("detached-guaranteed-publish", GuaranteedPublish, small),
        Case::detached("detached-guaranteed-consume", GuaranteedConsume, small),
    ]
}

pub(crate) fn named(name: &str) -> Option<Case> {
    all().into_iter().find(|case| case.name == name)
}
