//! What the applications have been told and have done, and what must follow from that. It sees
//! nothing of the product's insides.

mod deliveries;
mod messages;
mod outcomes;
mod transactions;

pub(crate) use self::deliveries::Binding;
use self::deliveries::Queue;
use self::messages::Message;
pub(crate) use self::messages::{Origin, Route, Serial, serial_of};
use self::outcomes::Publisher;
use self::transactions::Transaction;
use crate::scenario::Scenario;

/// What a check is about.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Promise {
    NothingLost,
    RejectedReachesNobody,
    OneOutcomeInOrder,
    ExclusiveOrder,
    NoUnflaggedDuplicate,
    NoNeedlessDuplicate,
    ReceiptsWorkOnce,
    WholeOrAbsent,
    Intact,
    Progress,
}

/// Ends the run.
macro_rules! broken {
    ($promise:ident, $($why:tt)*) => {
        panic!("broke {:?}: {}", $crate::model::Promise::$promise, format_args!($($why)*))
    };
}

macro_rules! check {
    ($holds:expr, $promise:ident, $($why:tt)*) => {{
        let holds: bool = $holds;
        if !holds {
            $crate::model::broken!($promise, $($why)*);
        }
    }};
}

pub(crate) use {broken, check};

/// The model's own clock, which moves on with each thing that it is told.
pub(crate) type Moment = u64;

/// The worst that has happened so far, which says what duplicates there may be.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trouble {
    /// What is accepted stays gone.
    None,
    /// Acknowledgements may be lost, but a flow that comes back carries on where it was.
    Outage,
    /// The broker may no longer know what a flow holds.
    BrokerForgot,
}

pub(crate) struct Model {
    moment: Moment,
    trouble: Trouble,
    may_reject: bool,
    messages: Vec<Message>,
    streams: usize,
    /// The durable ones come first, in the scenario's order.
    queues: Vec<Queue>,
    durable_queues: usize,
    publishers: Vec<Publisher>,
    transactions: Vec<Transaction>,
}

impl Model {
    pub(crate) fn new(scenario: &Scenario) -> Self {
        let (queues, clients) = (scenario.queues.iter(), scenario.clients.iter());
        Self {
            moment: 0,
            trouble: Trouble::None,
            may_reject: scenario.may_reject(),
            messages: Vec::new(),
            streams: 0,
            durable_queues: queues.len(),
            queues: (queues.map(|plan| Queue::durable(plan.is_exclusive))).collect(),
            publishers: clients.map(|plan| Publisher::new(plan.journal)).collect(),
            transactions: Vec::new(),
        }
    }

    pub(crate) fn moment(&self) -> Moment {
        self.moment
    }

    pub(crate) fn note_trouble(&mut self, trouble: Trouble) {
        self.trouble = self.trouble.max(trouble);
    }

    /// Whether the broker can have cause to refuse a commit, apart from the application's own doing.
    pub(crate) fn may_refuse_commit(&self) -> bool {
        self.may_reject || self.has_had_trouble()
    }

    pub(crate) fn has_had_trouble(&self) -> bool {
        self.trouble > Trouble::None
    }

    fn tick(&mut self) -> Moment {
        self.moment += 1;
        self.moment
    }

    /// The checks that need the whole story, once every queue has drained.
    pub(crate) fn conclude(&mut self) {
        self.resolve_unanswered_commits();
        for queue in 0..self.queues.len() {
            self.check_order(queue);
            self.check_depth(queue, 0);
        }
    }
}
