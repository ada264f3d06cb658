//! From the receive buffer to the application's handlers.
//!
//! ```text
//! inline     receive buffer ------------------------------------> Router -> Handler
//! detached   receive buffer -> DispatchQueue ~ ring ~> Inbox ---> Router -> Handler
//! ```
//!
//! Events always take the second way, and so do the messages that an inline session reads while one
//! of its own calls is waiting.

mod flows;
mod handler;
mod inbox;
mod queue;
mod receiver;
mod record;
mod router;
mod side_queue;

pub(crate) use self::flows::FlowHandler;
pub use self::handler::Handler;
pub(crate) use self::handler::OnMessage;
pub(crate) use self::inbox::Inbox;
pub(crate) use self::queue::DispatchQueue;
pub use self::receiver::Receiver;
pub(crate) use self::router::Route;
use self::router::Router;
pub(crate) use self::side_queue::{Notice, SideQueue};
use crate::flow::Verdict;
use crate::message::Ticket;
use crate::protocol::{Outbound, Wire};
use crate::shared::Shared;
use crate::{Context, DropReason, Message, RequestError, RequestId};

/// Something for a handler.
#[derive(Clone, Copy)]
pub(crate) enum Delivery<'a> {
    Message(Message<'a>),
    /// The outcome of a request.
    Reply(RequestId, Result<Message<'a>, RequestError>),
    /// A reply whose request has already ended.
    Late(Message<'a>),
}

/// What became of a [`Delivery`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Taken,
    /// It must stay in the receive buffer for now.
    Paused,
    Dropped(DropReason),
}

/// The parts of a session that dispatching may use while the receive buffer is borrowed.
pub(crate) struct Ports<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) outbound: &'a mut Outbound,
    pub(crate) queue: &'a mut DispatchQueue,
    pub(crate) wire: &'a mut dyn Wire,
}

impl<'a> Ports<'a> {
    #[inline(always)]
    pub(crate) fn context(self) -> Context<'a> {
        Context::on_reactor(self.shared, self.outbound, self.wire)
    }
}

/// Where one poll sends the messages that it reads.
pub(crate) trait Dispatch {
    fn dispatch(&mut self, delivery: Delivery<'_>, ports: Ports<'_>) -> Outcome;

    /// Also returns how to settle the message, if its handler has run and that is due.
    fn dispatch_guaranteed(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        ports: Ports<'_>,
    ) -> (Outcome, Option<Verdict>);

    /// Hands over what was queued earlier, if this is the way to the handlers. Returns how much,
    /// and whether more is left, which then comes before anything new.
    #[inline]
    fn catch_up(&mut self, _: Ports<'_>) -> (usize, bool) {
        (0, false)
    }
}

/// Copies messages to the dispatch ring.
pub(crate) struct Enqueue;

impl Dispatch for Enqueue {
    #[inline(always)]
    fn dispatch(&mut self, delivery: Delivery<'_>, ports: Ports<'_>) -> Outcome {
        ports.queue.push(delivery)
    }

    #[inline(always)]
    fn dispatch_guaranteed(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        ports: Ports<'_>,
    ) -> (Outcome, Option<Verdict>) {
        (ports.queue.push_guaranteed(message, ticket), None)
    }
}

/// Leaves messages in the receive buffer, for a poll that has a handler.
pub(crate) struct Hold;

impl Dispatch for Hold {
    #[inline]
    fn dispatch(&mut self, _: Delivery<'_>, _: Ports<'_>) -> Outcome {
        Outcome::Paused
    }

    #[inline]
    fn dispatch_guaranteed(
        &mut self,
        _: Message<'_>,
        _: Ticket,
        _: Ports<'_>,
    ) -> (Outcome, Option<Verdict>) {
        (Outcome::Paused, None)
    }
}

/// Calls the handlers on the spot.
pub(crate) struct Handle<'a, H: ?Sized> {
    pub(crate) inbox: &'a mut Inbox,
    pub(crate) handler: &'a mut H,
}

impl<H: Handler + ?Sized> Dispatch for Handle<'_, H> {
    #[inline(always)]
    fn dispatch(&mut self, delivery: Delivery<'_>, ports: Ports<'_>) -> Outcome {
        self.inbox
            .router
            .deliver(delivery, self.handler, &mut ports.context());
        Outcome::Taken
    }

    #[inline(always)]
    fn dispatch_guaranteed(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        ports: Ports<'_>,
    ) -> (Outcome, Option<Verdict>) {
        let flows = &mut self.inbox.router.flows;
        let due = flows.deliver(message, ticket, self.handler, &mut ports.context());
        (Outcome::Taken, due.map(|(_, verdict)| verdict))
    }

    #[inline(always)]
    fn catch_up(&mut self, ports: Ports<'_>) -> (usize, bool) {
        if !self.inbox.has_pending(ports.shared) {
            return (0, false);
        }
        let shared = ports.shared;
        let work = self.inbox.drain(self.handler, &mut ports.context());
        (work, self.inbox.has_pending(shared))
    }
}
