//! What passes from the reactor to the receiver beside the dispatch ring.

use std::sync::atomic::{AtomicBool, AtomicUsize};

use crossbeam_queue::SegQueue;
use spinwire_runtime::Spill;

use super::{FlowHandler, Route};
use crate::flow::MAX_FLOWS;
use crate::{Event, Flow};

/// Something rare, or something that the ring has no room for.
pub(crate) enum Notice {
    Event(Event<'static>, Option<Quota>),
    AddRoute(String, Route),
    RemoveRoute(String),
    AddFlow(usize, Flow, Option<FlowHandler>),
    RemoveFlow(usize),
    /// A record with its tag.
    Overflow(u32, Spill),
}

/// Waiting events are limited by kind, so that a flood of rejections hides no outage.
#[derive(Clone, Copy)]
pub(crate) enum Quota {
    Traffic,
    Connection,
    Flows,
}

impl Quota {
    /// Bounds the memory of a session whose receiver is never polled.
    pub(super) fn limit(self) -> usize {
        match self {
            Self::Traffic | Self::Connection => 1024,
            Self::Flows => 2 * MAX_FLOWS,
        }
    }
}

/// A notice, and how many ring records come before it. That merges the two into one order.
pub(super) struct Placed {
    pub(super) after: u64,
    pub(super) notice: Notice,
}

#[derive(Default)]
pub(crate) struct SideQueue {
    pub(super) notices: SegQueue<Placed>,
    /// The events among the notices, by [`Quota`].
    pub(super) events: [AtomicUsize; 3],
    /// Reading is paused, so the receiver must wake the reactor when it makes room.
    pub(super) paused: AtomicBool,
    /// The same, because flows' windows are shut until overflowing messages have been handled.
    pub(crate) swamped: AtomicBool,
    pub(super) receiver_dropped: AtomicBool,
}
