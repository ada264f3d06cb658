//! Choosing the handlers for a message.

use spinwire_codec::Filter;
use spinwire_routing::FilterMap;

use super::Delivery;
use super::flows::FlowRoutes;
use super::handler::report_unhandled;
use crate::message::Timestamp;
use crate::{Context, Handler, Message};

/// A subscription's own handler; `None` for one whose messages go to the session's.
pub(crate) type Route = Option<Box<dyn FnMut(&Message<'_>, &mut Context<'_>) + Send>>;

#[derive(Default)]
pub(crate) struct Router {
    routes: FilterMap<Route>,
    pub(super) flows: FlowRoutes,
    /// While no subscription has a handler of its own, topics are not matched at all.
    own_handlers: usize,
    pub(super) disabled: bool,
}

impl Router {
    pub(super) fn add(&mut self, filter: &str, route: Route) {
        self.remove(filter);
        if let (Ok(filter), false) = (Filter::parse(filter), self.disabled) {
            self.own_handlers += usize::from(route.is_some());
            self.routes.insert(filter, route);
        }
    }

    pub(super) fn remove(&mut self, filter: &str) {
        let removed = Filter::parse(filter)
            .ok()
            .and_then(|filter| self.routes.remove(filter));
        self.own_handlers -= usize::from(removed.flatten().is_some());
    }

    /// Drops the subscriptions' own handlers, and any that are added later.
    pub(super) fn disable(&mut self) {
        *self = Self {
            disabled: true,
            flows: std::mem::take(&mut self.flows),
            ..Self::default()
        };
    }

    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        delivery: Delivery<'_>,
        handler: &mut (impl Handler + ?Sized),
        context: &mut Context<'_>,
    ) {
        match delivery {
            Delivery::Message(message) => {
                if self.own_handlers == 0
                    || self.route(message.frame().as_bytes(), message.received_at, context)
                {
                    handler.on_message(&message, context);
                }
            }
            Delivery::Reply(id, reply) => {
                // First, so that the handler can start the next request in its place.
                context.shared().requests.release(id);
                handler.on_reply(id, reply.as_ref().map_err(|error| *error), context);
            }
            Delivery::Late(message) => report_unhandled(handler, &message, context),
        }
    }

    /// Calls the matching subscriptions' own handlers, and says whether the session's handler gets
    /// the message: it does if a plain subscription matches, or if none does.
    ///
    /// Taking the bytes instead of the view lets the caller keep the view in registers.
    #[inline(never)]
    fn route(&mut self, frame: &[u8], received_at: Timestamp, context: &mut Context<'_>) -> bool {
        let message = Message::reparse(frame, received_at);
        let (mut plain, mut taken) = (false, false);
        self.routes
            .for_each_match(message.topic().as_bytes(), |route| match route {
                Some(handler) => {
                    handler(&message, context);
                    taken = true;
                }
                None => plain = true,
            });
        plain || !taken
    }
}
