//! The reactor's table of consumer flows, and the stages of their lives.
//!
//! ```text
//!            .--> Creating --.
//! Waiting --> Binding <------'     Draining --> Unbinding --> gone
//!    ^          |   '----> Bound ---'
//!    '----------+-----------'   a lost connection, or a passing refusal
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;
use spinwire_runtime::Nanos;

use super::reception::Reception;
use super::refusals::Refusals;
use crate::dispatch::FlowHandler;
use crate::flow::MAX_FLOWS;
use crate::shared::Confirmation;
use crate::{BrokerError, Error, Flow};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    /// For a connection, a transacted session or the deadline.
    Waiting,
    Creating,
    Binding {
        tag: u32,
    },
    Bound {
        flow_id: u32,
    },
    /// Closing, with settlements still to send.
    Draining {
        flow_id: u32,
    },
    Unbinding {
        flow_id: u32,
    },
}

/// What a bind response says about the endpoint, and later binds or deliveries need.
#[derive(Clone, Copy, Default)]
pub(super) struct Terms {
    pub(super) endpoint_id: Option<u32>,
    pub(super) endpoint_error_id: Option<u64>,
    pub(super) partition_group: Option<u16>,
    /// As bound, which tells one store of messages from another.
    pub(super) first_spooler_id: Option<u64>,
    /// As of the latest delivery.
    pub(super) spooler_id: Option<u64>,
    pub(super) counts_deliveries: bool,
}

pub(super) struct Consumer {
    pub(super) flow: Flow,
    /// Until the first bind succeeds, when it goes to the dispatching thread.
    pub(super) handler: Option<FlowHandler>,
    pub(super) reception: Reception,
    pub(super) terms: Terms,
    stage: Stage,
    /// When the stage times out. For a bound flow, when a missing delivery is given up on.
    pub(super) deadline: Nanos,
    /// Whether an old message came again and found no room, which no later one makes up for.
    pub(super) missed_repeat: bool,
    /// Saves marking the flow for attention with every message.
    pub(super) has_deliveries_to_tend: bool,
    /// The transacted session that owns it.
    pub(super) owner: Option<u32>,
    /// The endpoint's name, without the prefix of a temporary queue.
    pub(super) name: String,
    pub(super) subscriptions: BTreeSet<String>,
    /// Whether the queue may lack them, and how many the broker has still to confirm.
    pub(super) needs_subscriptions: bool,
    pub(super) unconfirmed_subscriptions: usize,
    /// Whether any bind has been answered with success.
    pub(super) has_been_bound: bool,
    pub(super) is_closing: bool,
    pub(super) is_active: bool,
    /// Whether the broker has taken its turn away, which deliveries still on their way do not undo.
    pub(super) is_demoted: bool,
    pub(super) has_just_created: bool,
    pub(super) refusals: Refusals,
    pub(super) last_failure: Option<Error>,
    /// Whoever waits for the first bind, and so hears of any failure at once.
    pub(super) binder: Option<Confirmation>,
    pub(super) unbinders: SmallVec<[Confirmation; 1]>,
}

impl Consumer {
    pub(super) fn new(flow: Flow, name: String, owner: Option<u32>) -> Self {
        Self {
            reception: Reception::new(flow.clone()),
            handler: None,
            terms: Terms::default(),
            stage: Stage::Waiting,
            deadline: Nanos::NEVER,
            missed_repeat: false,
            has_deliveries_to_tend: false,
            owner,
            name,
            subscriptions: flow.config().subscriptions.iter().cloned().collect(),
            needs_subscriptions: true,
            unconfirmed_subscriptions: 0,
            has_been_bound: false,
            is_closing: false,
            is_active: false,
            is_demoted: false,
            has_just_created: false,
            refusals: Refusals::default(),
            last_failure: None,
            binder: None,
            unbinders: SmallVec::new(),
            flow,
        }
    }

    #[inline]
    pub(super) fn stage(&self) -> Stage {
        self.stage
    }

    /// After a replay, old ids come again. A mismatch says that one was missed.
    pub(super) fn note_refusal(&mut self, refusal: &BrokerError, error_id: Option<u64>) {
        let is_mismatch = refusal.says("mismatched endpoint error id");
        if is_mismatch || refusal.says("replay started") {
            self.reception.forget();
        }
        let kept = self.terms.endpoint_error_id.filter(|_| !is_mismatch);
        self.terms.endpoint_error_id = error_id.or(kept);
    }

    /// The id under which acks can be sent.
    #[inline]
    pub(super) fn flow_id(&self) -> Option<u32> {
        match self.stage {
            Stage::Bound { flow_id } | Stage::Draining { flow_id } => Some(flow_id),
            _ => None,
        }
    }
}

pub(super) struct Consumers {
    slots: Vec<Option<Box<Consumer>>>,
    by_flow_id: BTreeMap<u32, usize>,
    /// The entry of that which was last used.
    last_receiving: Option<(u32, usize)>,
    by_tag: BTreeMap<u32, usize>,
    /// The flows that the broker owes an answer to an unbind.
    unbinding: usize,
    /// No later than the first deadline or ack timer in the table.
    pub(super) deadline: Nanos,
    /// Whether acks or unbinds have gone out on this connection, which a close must see read.
    pub(super) has_acknowledged: bool,
}

impl Default for Consumers {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            by_flow_id: BTreeMap::new(),
            last_receiving: None,
            by_tag: BTreeMap::new(),
            unbinding: 0,
            deadline: Nanos::NEVER,
            has_acknowledged: false,
        }
    }
}

impl Consumers {
    /// Every index in use is below this.
    pub(super) fn end(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub(super) fn is_awaiting(&self) -> bool {
        self.is_binding() || self.unbinding > 0
    }

    #[inline]
    pub(super) fn is_binding(&self) -> bool {
        self.binds() > 0
    }

    /// The binds that await an answer.
    #[inline]
    pub(super) fn binds(&self) -> usize {
        self.by_tag.len()
    }

    #[inline]
    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut Consumer> {
        self.slots.get_mut(index)?.as_deref_mut()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Consumer> {
        self.slots.iter_mut().flatten().map(Box::as_mut)
    }

    pub(super) fn owned_by(&mut self, owner: u32) -> impl Iterator<Item = &mut Consumer> {
        self.iter_mut()
            .filter(move |consumer| consumer.owner == Some(owner))
    }

    /// Where `flow` is, unless it has ended.
    pub(super) fn find(&self, flow: &Flow) -> Option<usize> {
        let consumer = self.slots.get(flow.index())?.as_ref()?;
        (consumer.flow == *flow).then(|| flow.index())
    }

    #[inline]
    pub(super) fn by_flow_id(&self, flow_id: u32) -> Option<usize> {
        self.by_flow_id.get(&flow_id).copied()
    }

    /// As [`by_flow_id`](Self::by_flow_id), for deliveries, which come in runs.
    #[inline(always)]
    pub(super) fn receiving(&mut self, flow_id: u32) -> Option<usize> {
        if self.last_receiving.is_none_or(|(last, _)| last != flow_id) {
            self.last_receiving = Some((flow_id, self.by_flow_id(flow_id)?));
        }
        self.last_receiving.map(|(_, index)| index)
    }

    pub(super) fn by_tag(&self, tag: u32) -> Option<usize> {
        self.by_tag.get(&tag).copied()
    }

    /// A free index, unless the session has all the flows that it can.
    pub(super) fn vacancy(&self) -> Option<usize> {
        let index = self
            .slots
            .iter()
            .position(Option::is_none)
            .unwrap_or(self.end());
        (index < MAX_FLOWS).then_some(index)
    }

    pub(super) fn insert(&mut self, index: usize, consumer: Consumer) {
        self.slots.resize_with(self.end().max(index + 1), || None);
        consumer.flow.set_index(index);
        self.slots[index] = Some(Box::new(consumer));
    }

    pub(super) fn remove(&mut self, index: usize) -> Box<Consumer> {
        self.enter(index, Stage::Waiting, Nanos::NEVER);
        self.slots[index].take().expect("the flow is in the table")
    }

    /// Moves a flow to `stage`, under which it can then be found.
    pub(super) fn enter(&mut self, index: usize, stage: Stage, deadline: Nanos) {
        self.last_receiving = None;
        match std::mem::replace(&mut self[index].stage, stage) {
            Stage::Waiting | Stage::Creating => {}
            Stage::Binding { tag } => drop(self.by_tag.remove(&tag)),
            old @ (Stage::Bound { flow_id }
            | Stage::Draining { flow_id }
            | Stage::Unbinding { flow_id }) => {
                self.unbinding -= usize::from(matches!(old, Stage::Unbinding { .. }));
                // The broker may have given the id to another flow already.
                if self.by_flow_id(flow_id) == Some(index) {
                    self.by_flow_id.remove(&flow_id);
                }
            }
        }
        match stage {
            Stage::Waiting | Stage::Creating => {}
            Stage::Binding { tag } => drop(self.by_tag.insert(tag, index)),
            Stage::Bound { flow_id }
            | Stage::Draining { flow_id }
            | Stage::Unbinding { flow_id } => {
                self.unbinding += usize::from(matches!(stage, Stage::Unbinding { .. }));
                self.by_flow_id.insert(flow_id, index);
            }
        }
        self[index].deadline = deadline;
        self.deadline = self.deadline.min(deadline);
    }
}

impl Index<usize> for Consumers {
    type Output = Consumer;

    #[inline]
    fn index(&self, index: usize) -> &Consumer {
        self.slots[index]
            .as_ref()
            .expect("the flow is in the table")
    }
}

impl IndexMut<usize> for Consumers {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Consumer {
        self.get_mut(index).expect("the flow is in the table")
    }
}
