//! spinwire in the guaranteed cases, as a publisher or as a consumer.

use std::net::SocketAddr;

use anyhow::{Result, ensure};
use spinwire::{
    AckMode, Config, Context, Flow, FlowConfig, Handler, InlineSession, Message, Mode, Optimize,
    PublishError, Receiver, SendError, Session,
};

use super::{Publisher, Tally, config, yielding};
use crate::cases::{Case, Task};
use crate::contenders::Client;
use crate::guaranteed::{ACK_THRESHOLD, WINDOW};
use crate::workload::QUEUE;
use crate::{Core, frames};

/// Counts deliveries, or outcomes.
#[derive(Default)]
struct Arrivals {
    tally: Tally,
    rich: bool,
    has_wrong_outcome: bool,
}

impl Handler for Arrivals {
    #[inline(always)]
    fn on_message(&mut self, message: &Message, _: &mut Context) {
        self.tally.add(message, self.rich);
    }

    #[inline(always)]
    fn on_outcome(&mut self, token: u64, outcome: Result<(), &PublishError>, _: &mut Context) {
        self.has_wrong_outcome |= outcome.is_err() || token != self.tally.received;
        self.tally.received += 1;
    }
}

/// A way of running a session.
pub(crate) trait Style: Sized {
    type Mode: Mode;
    const ACK_MODE: AckMode = AckMode::AfterHandler;

    fn connect(config: Config) -> Result<(Session<Self::Mode>, Self)>;

    fn poll(&mut self, session: &mut Session<Self::Mode>, handler: &mut impl Handler);
}

/// As a consumer it acknowledges at the threshold if `LAZY`, and otherwise after each poll.
pub(crate) struct Inline<const LAZY: bool>;

impl<const LAZY: bool> Style for Inline<LAZY> {
    type Mode = spinwire::Inline;
    const ACK_MODE: AckMode = if LAZY {
        AckMode::Lazy
    } else {
        AckMode::AfterHandler
    };

    fn connect(config: Config) -> Result<(InlineSession, Self)> {
        let config = config.optimize_for(Optimize::Latency);
        Ok((Session::connect_inline(config)?, Self))
    }

    #[inline]
    fn poll(&mut self, session: &mut InlineSession, handler: &mut impl Handler) {
        session.poll_with(handler);
    }
}

/// The reactor shares the other core with the blocking far end.
pub(crate) struct Detached(Receiver);

impl Style for Detached {
    type Mode = spinwire::Detached;

    fn connect(config: Config) -> Result<(Session, Self)> {
        let config = yielding(config).reactor_core(Core::FarEnd as usize);
        let (session, receiver) = Session::connect(config)?;
        Ok((session, Self(receiver)))
    }

    #[inline]
    fn poll(&mut self, _: &mut Session, handler: &mut impl Handler) {
        self.0.poll_with(handler);
    }
}

pub(crate) struct Guaranteed<S: Style> {
    publisher: Publisher<S::Mode>,
    style: S,
    arrivals: Arrivals,
    flow: Option<Flow>,
}

impl<S: Style> Client for Guaranteed<S> {
    fn connect(far_end: SocketAddr, case: &Case) -> Result<Self> {
        let (session, style) = S::connect(config(far_end)?.publish_window(WINDOW.into()))?;
        let mut publisher = Publisher::new(session, case.messages)?;
        let flow = FlowConfig::new(QUEUE.text)
            .window(WINDOW)
            .ack_threshold(ACK_THRESHOLD)
            .ack_mode(S::ACK_MODE);
        let consumes = case.task == Task::GuaranteedConsume;
        Ok(Self {
            flow: consumes.then(|| publisher.session.bind(flow)).transpose()?,
            publisher,
            style,
            arrivals: Arrivals {
                rich: case.messages.is_rich(),
                ..Arrivals::default()
            },
        })
    }

    #[inline]
    fn publish(&mut self, index: u64) -> Result<()> {
        loop {
            let Publisher {
                session,
                destination,
                messages,
            } = &mut self.publisher;
            match frames::with_outgoing(
                *messages,
                index,
                #[inline(always)]
                |message| session.try_publish_guaranteed(&*destination, message, index),
            ) {
                Err(SendError::BackPressured | SendError::TooManyOutcomes) => self.poll()?,
                result => return Ok(result?),
            };
        }
    }

    /// The polls for the outcomes send what is left.
    fn flush(&mut self) -> Result<()> {
        Ok(())
    }

    #[inline]
    fn poll(&mut self) -> Result<u64> {
        self.style
            .poll(&mut self.publisher.session, &mut self.arrivals);
        self.publisher.check_connected()?;
        ensure!(
            !self.arrivals.has_wrong_outcome,
            "an outcome was a failure or out of order"
        );
        Ok(self.arrivals.tally.received)
    }

    fn settle(&mut self) -> Result<()> {
        if let (AckMode::Lazy, Some(flow)) = (S::ACK_MODE, &self.flow) {
            flow.flush_acks();
            self.poll()?;
        }
        Ok(())
    }

    fn writes(&self) -> Result<u64> {
        Ok(self.publisher.session.counters().writes)
    }

    fn digest(&self) -> Option<u64> {
        Some(self.arrivals.tally.digest)
    }
}
