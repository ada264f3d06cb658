//! Binding to endpoints, and managing them.

use spinwire_codec::SubscriptionAction;

use super::control::ask;
use super::{Mode, Session};
use crate::dispatch::FlowHandler;
use crate::endpoint::check_name;
use crate::error::check_filter;
use crate::protocol::{NewFlow, Request};
use crate::shared::Command;
use crate::{
    ConfigError, Context, Endpoint, Error, Flow, FlowConfig, HandlerError, Message, SendError,
};

impl<M: Mode> Session<M> {
    /// Starts consuming from an endpoint, and waits for the broker to agree. `flow` is a queue's
    /// name, an [`Endpoint`] or a [`FlowConfig`].
    ///
    /// The messages go to the session's handler like any others. By default each is acknowledged
    /// once the handler has returned.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// let (mut session, mut receiver) = spinwire::Session::connect("localhost")?;
    /// session.bind("orders")?;
    /// while receiver.wait(Duration::MAX) {
    ///     receiver.poll(|order, _| println!("{:?}", order.payload()));
    /// }
    /// # Ok::<(), spinwire::Error>(())
    /// ```
    pub fn bind(&mut self, flow: impl Into<FlowConfig>) -> Result<Flow, Error> {
        self.bind_and_wait(NewFlow::new(flow.into(), None, None, &self.shared)?)
    }

    /// As [`bind`](Self::bind), with a handler for this flow alone, which runs during a poll like the
    /// session's. If it returns an error, its message is settled as failed.
    pub fn bind_with(
        &mut self,
        flow: impl Into<FlowConfig>,
        handler: impl FnMut(&Message<'_>, &mut Context<'_>) -> Result<(), HandlerError> + Send + 'static,
    ) -> Result<Flow, Error> {
        let handler: FlowHandler = Box::new(handler);
        self.bind_and_wait(NewFlow::new(
            flow.into(),
            Some(handler),
            None,
            &self.shared,
        )?)
    }

    /// Binds without waiting. The flow's [events](crate::Event::FlowActive) and
    /// [state](Flow::state) say how it went, and a failure that may pass is retried.
    pub fn start_bind(&mut self, flow: impl Into<FlowConfig>) -> Result<Flow, Error> {
        NewFlow::new(flow.into(), None, None, &self.shared)?.start(&self.shared)
    }

    /// Ends a flow, and waits until the broker has. What has been settled is sent first. The rest,
    /// including a message whose handler is still running, is delivered again.
    pub fn unbind(&mut self, flow: &Flow) -> Result<(), Error> {
        let flow = self.own(flow)?;
        let limit = self.shared.config.read_timeout;
        ask(&mut self.mode, &self.shared, limit, |answer| {
            Command::Unbind(flow, Some(answer))
        })?
    }

    /// As [`unbind`](Self::unbind), without waiting.
    pub fn start_unbind(&mut self, flow: &Flow) -> Result<(), Error> {
        self.shared.start(Command::Unbind(self.own(flow)?, None))
    }

    /// Creates a durable endpoint. One that exists already is not an error, unless the broker finds
    /// that its settings differ.
    pub fn provision(&mut self, endpoint: impl Into<Endpoint>) -> Result<(), Error> {
        self.manage(Request::Create(durable(endpoint.into())?))
    }

    /// Deletes a durable endpoint with all its messages. One that does not exist is not an error.
    pub fn deprovision(&mut self, endpoint: impl Into<Endpoint>) -> Result<(), Error> {
        self.manage(Request::Delete(durable(endpoint.into())?))
    }

    /// Has a queue attract the messages whose topics match `filter`, or with `!` in front, keep them
    /// off. For a temporary queue, give its flow's [name](Flow::name).
    pub fn subscribe_queue(&mut self, queue: &str, filter: &str) -> Result<(), Error> {
        self.change_queue(SubscriptionAction::Add, queue, filter)
    }

    /// Removes a queue's subscription.
    pub fn unsubscribe_queue(&mut self, queue: &str, filter: &str) -> Result<(), Error> {
        self.change_queue(SubscriptionAction::Remove, queue, filter)
    }

    /// Has a durable topic endpoint attract nothing more. No flow may be bound to it.
    pub fn unsubscribe_topic_endpoint(&mut self, name: &str) -> Result<(), Error> {
        check_name(name)?;
        self.manage(Request::Unsubscribe(Endpoint::topic_endpoint(name, "")))
    }

    fn change_queue(
        &mut self,
        action: SubscriptionAction,
        queue: &str,
        filter: &str,
    ) -> Result<(), Error> {
        check_name(queue)?;
        check_filter(filter)?;
        let (queue, filter) = (queue.into(), filter.into());
        self.manage(Request::Subscription {
            action,
            queue,
            filter,
        })
    }

    fn manage(&mut self, request: Request) -> Result<(), Error> {
        let limit = self.shared.config.read_timeout;
        ask(&mut self.mode, &self.shared, limit, |answer| {
            Command::Manage(request, answer)
        })?
    }

    fn own(&self, flow: &Flow) -> Result<Flow, Error> {
        match flow.belongs_to(&self.shared) {
            true => Ok(flow.clone()),
            false => Err(SendError::OtherSession.into()),
        }
    }

    pub(super) fn bind_and_wait(&mut self, new: NewFlow) -> Result<Flow, Error> {
        let (flow, limit) = (new.flow.clone(), self.shared.config.read_timeout);
        match ask(&mut self.mode, &self.shared, limit, |answer| {
            Command::Bind(new, Some(answer))
        }) {
            Ok(answer) => answer.map(|()| flow),
            Err(Error::Timeout(_)) => {
                // Or it would start to consume after all, unknown to the caller.
                self.shared.send_command(Command::Unbind(flow, None));
                Err(Error::BIND_TIMEOUT)
            }
            Err(error) => Err(error),
        }
    }
}

fn durable(endpoint: Endpoint) -> Result<Endpoint, Error> {
    if endpoint.is_temporary {
        let reason = "a temporary endpoint comes and goes with its flow".into();
        return Err(ConfigError::Value {
            key: "endpoint",
            reason,
        }
        .into());
    }
    check_name(&endpoint.name).map(|()| endpoint)
}
