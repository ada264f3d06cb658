//! Handing a guaranteed message to its handler, and settling it as its flow's ack mode says.

use crate::flow::Verdict;
use crate::message::{Delivered, Ticket};
use crate::{AckMode, Context, Flow, Handler, HandlerError, Message, Receipt, Settlement};

/// A flow's own handler.
pub(crate) type FlowHandler =
    Box<dyn FnMut(&Message<'_>, &mut Context<'_>) -> Result<(), HandlerError> + Send>;

struct FlowRoute {
    /// Its ticket is that of the latest message.
    delivered: Delivered,
    handler: Option<FlowHandler>,
    failures: u64,
}

/// The flows, by their places in the reactor's table.
#[derive(Default)]
pub(super) struct FlowRoutes(Vec<Option<FlowRoute>>);

/// Settles a message as failed if its handler panics.
struct FailOnPanic<'a>(&'a Flow, Receipt);

impl Drop for FailOnPanic<'_> {
    #[cold]
    fn drop(&mut self) {
        let _ = self.0.settle(self.1, Settlement::Failed);
    }
}

impl FlowRoutes {
    pub(super) fn add(&mut self, index: usize, flow: Flow, handler: Option<FlowHandler>) {
        self.0.resize_with(self.0.len().max(index + 1), || None);
        let delivered = Delivered {
            flow,
            ticket: Ticket::NONE,
        };
        self.0[index] = Some(FlowRoute {
            delivered,
            handler,
            failures: 0,
        });
    }

    pub(super) fn remove(&mut self, index: usize) {
        self.0.get_mut(index).map(Option::take);
    }

    pub(super) fn refuse(&self, ticket: Ticket, context: &Context<'_>) {
        if let Some(Some(route)) = self.0.get(ticket.flow_index as usize) {
            ticket.refuse(&route.delivered.flow, context.shared());
        }
    }

    /// As [`deliver`](Self::deliver), and settles the message.
    #[inline(always)]
    pub(super) fn deliver_and_settle(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) {
        if let Some((flow, verdict)) = self.deliver(message, ticket, handler, context) {
            let _ = flow.conclude(ticket.receipt, verdict);
        }
    }

    /// Returns how to settle the message, should the handler not have done that.
    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        message: Message<'_>,
        ticket: Ticket,
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) -> Option<(&Flow, Verdict)> {
        let route = self.0[ticket.flow_index as usize].as_mut();
        let route = route.expect("a flow's route comes before its messages and goes after them");
        route.delivered.ticket = ticket;
        let (flow, receipt) = (&route.delivered.flow, ticket.receipt);
        // The broker has taken it back, but a request must still have its outcome.
        if !flow.ledger().is_held(receipt) && ticket.request.is_none() {
            return None;
        }
        let mut verdict = match flow.config().ack_mode {
            AckMode::Manual => None,
            _ if flow.config().browses => Some(None),
            AckMode::AfterHandler | AckMode::Lazy => Some(Some(Settlement::Accepted)),
            // Once one has found no handler, the rest must not be acknowledged unseen.
            AckMode::OnReceipt if flow.lacks_handler() => Some(Some(Settlement::Accepted)),
            AckMode::OnReceipt => {
                let _ = flow.settle(receipt, Settlement::Accepted);
                None
            }
        };
        let guard = FailOnPanic(flow, receipt);
        let message = Message {
            delivered: Some(&route.delivered),
            ..message
        };
        match (ticket.request, &mut route.handler) {
            (Some(id), _) => {
                context.shared().requests.release(id);
                handler.on_reply(id, Ok(&message), context);
            }
            (None, None) => handler.on_message(&message, context),
            (None, Some(own)) => {
                if let Err(error) = own(&message, context) {
                    route.failures += 1;
                    log_failure(flow, route.failures, &error);
                    verdict = Some(Some(Settlement::Failed));
                }
            }
        }
        std::mem::forget(guard);
        Some((flow, verdict?))
    }
}

#[cold]
fn log_failure(flow: &Flow, count: u64, error: &HandlerError) {
    if count.is_power_of_two() {
        log::warn!(target: "spinwire", "the handler for {flow} failed (failure {count}): {error}");
    }
}
