//! What the application implements.

use crate::{Context, Event, Message, PublishError, RequestError, RequestId};

/// Takes a session's messages, replies and events, in the order in which they happened, and the
/// outcomes of its guaranteed messages.
///
/// For messages alone, a closure given to `poll` is enough. Events are logged either way.
///
/// ```
/// use spinwire::{Context, Event, Handler, Message};
///
/// struct Echo;
///
/// impl Handler for Echo {
///     fn on_message(&mut self, request: &Message<'_>, context: &mut Context<'_>) {
///         if let Err(error) = context.reply(request, request.payload().unwrap_or_default()) {
///             eprintln!("cannot reply: {error}");
///         }
///     }
///
///     fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
///         eprintln!("{event}");
///     }
/// }
/// ```
#[allow(unused_variables, reason = "the names are documentation")]
pub trait Handler {
    /// A message that no [`subscribe_with`](crate::Session::subscribe_with) handler has to itself.
    /// A guaranteed one is acknowledged when this returns, unless its [`AckMode`](crate::AckMode) says
    /// otherwise. Unless implemented, it becomes an [`Event::Unhandled`] and its flow stops.
    fn on_message(&mut self, message: &Message<'_>, context: &mut Context<'_>) {
        report_unhandled(self, message, context);
    }

    /// The one outcome of a [`start_request`](crate::Session::start_request). Unless implemented, a
    /// reply goes to [`on_message`](Self::on_message) and a failure is an [`Event::RequestFailed`].
    fn on_reply(
        &mut self,
        request: RequestId,
        reply: Result<&Message<'_>, RequestError>,
        context: &mut Context<'_>,
    ) {
        match reply {
            Ok(message) => self.on_message(message, context),
            Err(error) => self.on_event(&Event::RequestFailed(request, error), context),
        }
    }

    /// The one outcome of a [`publish_guaranteed`](crate::Session::publish_guaranteed), in the order
    /// of publishing. Unless implemented, a failure is an [`Event::PublishFailed`].
    fn on_outcome(
        &mut self,
        token: u64,
        outcome: Result<(), &PublishError>,
        context: &mut Context<'_>,
    ) {
        if let Err(error) = outcome {
            self.on_event(&Event::PublishFailed { token, error }, context);
        }
    }

    /// Something happened to the session.
    fn on_event(&mut self, event: &Event<'_>, context: &mut Context<'_>) {}
}

pub(super) fn report_unhandled(
    handler: &mut (impl Handler + ?Sized),
    message: &Message<'_>,
    context: &mut Context<'_>,
) {
    context.shared().counters.unhandled.add_shared(1);
    handler.on_event(&Event::Unhandled(message), context);
    if let Some(delivered) = message.delivered {
        delivered.flow.note_no_handler(delivered.ticket.receipt);
    }
}

/// A closure as a handler.
pub(crate) struct OnMessage<F>(pub(crate) F);

impl<F: FnMut(&Message<'_>, &mut Context<'_>)> Handler for OnMessage<F> {
    #[inline(always)]
    fn on_message(&mut self, message: &Message<'_>, context: &mut Context<'_>) {
        (self.0)(message, context);
    }
}
