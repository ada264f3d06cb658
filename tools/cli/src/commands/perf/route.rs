//! The way out and back: a topic, or a queue that lasts as long as the run.

use anyhow::Result;
use spinwire::{Flow, FlowConfig, Mode, PreparedDestination, SendError, Session};

pub(super) struct Route {
    to: PreparedDestination,
    /// Absent for a topic.
    flow: Option<Flow>,
}

impl Route {
    /// The queue is a durable one, since a broker need not store a temporary queue's messages.
    pub(super) fn open(session: &mut Session<impl Mode>, is_guaranteed: bool) -> Result<Self> {
        let name = format!("spinwire/perf/{:07x}", fastrand::u32(..1 << 28));
        let (to, flow) = if is_guaranteed {
            let flow = session.bind(FlowConfig::new(name.as_str()).create_if_missing())?;
            (PreparedDestination::queue(&name)?, Some(flow))
        } else {
            session.subscribe(&name)?;
            (PreparedDestination::topic(&name)?, None)
        };
        Ok(Self { to, flow })
    }

    pub(super) fn is_guaranteed(&self) -> bool {
        self.flow.is_some()
    }

    #[inline]
    pub(super) fn send(
        &self,
        session: &mut Session<impl Mode>,
        payload: &[u8],
        number: u64,
    ) -> Result<(), SendError> {
        match self.flow {
            Some(_) => session.publish_guaranteed(&self.to, payload, number),
            None => session.publish(&self.to, payload),
        }
    }

    pub(super) fn close(&self, session: &mut Session<impl Mode>) {
        let Some(flow) = &self.flow else { return };
        // What is still on its way would be rejected for want of the queue.
        let _ = session.await_outcomes(super::measure::PATIENCE);
        let deleted = (session.unbind(flow)).and_then(|()| session.deprovision(&*flow.name()));
        if let Err(error) = deleted {
            log::warn!("cannot delete {flow}: {error}");
        }
    }
}
