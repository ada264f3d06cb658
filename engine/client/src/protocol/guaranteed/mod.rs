//! Guaranteed messaging's part of the state machine.
//!
//! | | The state | What the session does with it |
//! |---|---|---|
//! | Publishing | [`publisher`] | [`publishing`] |
//! | Consuming | [`consumers`], [`reception`] | [`binding`], [`deliveries`], [`unbinding`] |
//! | Transactions | [`transacted`] | [`transactions`], [`commits`] |
//! | Managing endpoints | | [`errands`] |

mod binding;
mod commits;
mod consumers;
mod deliveries;
mod errands;
mod publisher;
mod publishing;
mod reception;
mod refusals;
mod transacted;
mod transactions;
mod unbinding;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use spinwire_codec::assured::{AssuredCtrl, Message, Version};
use spinwire_codec::{Capabilities, Frame, LoginResponse};
use spinwire_runtime::Nanos;
use spinwire_runtime::ring::Consumer;

pub(crate) use self::binding::NewFlow;
use self::consumers::Consumers;
pub(super) use self::deliveries::Handled;
use self::errands::Errands;
pub(crate) use self::errands::Request;
use self::publisher::Publisher;
use self::transacted::Transacted;
use super::Protocol;
use super::copies::Copies;
use crate::{Cause, Config, Error, PublishError};

const NEEDS_ASSURED_CTRL: Capabilities = Capabilities(
    Capabilities::GUARANTEED_CONSUME.0
        | Capabilities::GUARANTEED_PUBLISH.0
        | Capabilities::ENDPOINT_MANAGEMENT.0,
);

pub(super) struct Guaranteed {
    publisher: Publisher,
    /// Shared by a run of like rejections.
    last_rejection: Option<Arc<PublishError>>,
    consumers: Consumers,
    errands: Errands,
    transacted: Vec<Transacted>,
    /// For the messages that wait for a transacted session to take them.
    copies: Copies,
    /// Ids, flow names and transactions mean something only under the same one.
    virtual_router: String,
    /// For the names of temporary queues.
    random: fastrand::Rng,
}

impl Guaranteed {
    pub(super) fn new(ring: Consumer, recovered: u64, config: &Config, seed: u64) -> Self {
        Self {
            publisher: Publisher::new(ring, config.publish_window as u8, recovered),
            last_rejection: None,
            consumers: Consumers::default(),
            errands: Errands::default(),
            transacted: Vec::new(),
            copies: Copies::default(),
            virtual_router: String::new(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    #[inline]
    pub(super) fn deadline(&self) -> Nanos {
        let transacted = self.transacted.iter().map(Transacted::deadline);
        let earliest = self.publisher.deadline().min(self.consumers.deadline);
        transacted.fold(earliest.min(self.errands.deadline()), Nanos::min)
    }

    /// Whether the broker owes an answer.
    #[inline]
    pub(super) fn is_awaiting(&self) -> bool {
        self.publisher.has_messages()
            || self.consumers.is_awaiting()
            || self.errands.is_awaiting()
            || self.transacted.iter().any(Transacted::is_awaiting)
    }
}

impl Protocol {
    #[inline(always)]
    pub(super) fn has_guaranteed_work(&self) -> bool {
        self.guaranteed.publisher.has_work()
            || !self.shared.attention.is_empty()
            || self.shared.side_queue.swamped.load(Relaxed)
            || !self.outbound.guaranteed.is_empty()
            || !self.guaranteed.transacted.is_empty()
    }

    /// Queues the acknowledgements, messages and commits that are due, and returns the work done.
    #[inline(always)]
    pub(crate) fn queue_guaranteed(&mut self, now: impl FnOnce() -> Nanos) -> usize {
        match self.has_guaranteed_work() {
            true => self.tend_guaranteed(now()),
            false => 0,
        }
    }

    #[inline(never)]
    fn tend_guaranteed(&mut self, now: Nanos) -> usize {
        self.tend_flows(now) + self.transmit_published(now) + self.tend_transactions(now)
    }

    pub(super) fn handle_guaranteed_login(&mut self, now: Nanos, login: &LoginResponse<'_>) {
        match Version::negotiate(login.assured_ctrl_versions) {
            Some(version) => self.outbound.version = version,
            None => self.capabilities.0 &= !NEEDS_ASSURED_CTRL.0,
        }
        let router = login.virtual_router.unwrap_or_default().to_string();
        if self.guaranteed.virtual_router != router {
            self.guaranteed.virtual_router = router;
            self.forget_transactions();
            self.forget_all_deliveries();
        }
        self.open_publisher(now);
    }

    /// The session is up.
    pub(super) fn resume_guaranteed(&mut self, now: Nanos) {
        self.resume_flows(now, None);
        self.resume_transactions(now);
        self.resend_errands();
    }

    /// The connection is gone.
    pub(super) fn suspend_guaranteed(&mut self) {
        self.guaranteed.publisher.suspend();
        self.guaranteed.errands.forget_those_of_flows();
        self.suspend_flows();
        self.guaranteed
            .transacted
            .iter_mut()
            .for_each(Transacted::suspend);
    }

    /// The session is down, so nobody should go on waiting for the broker.
    pub(super) fn fail_guaranteed_calls(&mut self) {
        self.fail_errands();
        self.fail_first_binds();
        self.fail_first_opens();
    }

    /// Starts on what must reach the broker before the session leaves.
    pub(super) fn wind_down_guaranteed(&mut self, now: Nanos, for_good: bool) {
        self.wind_down_flows(now, for_good);
        if for_good {
            self.guaranteed
                .transacted
                .iter_mut()
                .for_each(Transacted::wind_down);
        }
    }

    /// Whether all that is done, and every message has its outcome.
    pub(super) fn has_wound_down(&self) -> bool {
        let Guaranteed {
            publisher,
            transacted,
            ..
        } = &self.guaranteed;
        publisher.is_drained()
            && self.outbound.guaranteed.is_empty()
            && !transacted
                .iter()
                .any(|it| it.holds_up_leaving(self.is_up()))
            && (!self.is_up()
                || self.shared.attention.is_empty() && !self.guaranteed.consumers.is_binding())
    }

    /// Whether the broker has been sent acks or unbinds that it may not have read.
    pub(super) fn has_unconfirmed_acks(&self) -> bool {
        self.guaranteed.consumers.has_acknowledged
    }

    /// The session is closed for good.
    pub(super) fn end_guaranteed(&mut self, is_reported: bool) {
        self.end_publishing(is_reported);
        self.end_flows();
        self.end_transactions();
    }

    pub(super) fn handle_guaranteed_timeout(&mut self, now: Nanos, listening: bool) {
        self.expire_errands(now);
        let result = (self.handle_publisher_timeout(now, listening))
            .and_then(|()| self.handle_flow_timeouts(now))
            .and_then(|()| self.handle_transaction_timeouts(now));
        if let Err(cause) = result {
            self.handle_loss(now, cause);
        }
    }

    /// Returns whether it was a plain ack, which raises no event.
    pub(super) fn handle_assured(&mut self, now: Nanos, frame: Frame<'_>) -> Result<bool, Cause> {
        let AssuredCtrl { tag, message, .. } = match AssuredCtrl::parse(frame) {
            Ok(control) => control,
            // If it was awaited, its time limit ends the connection.
            Err(error) if error.spoils_only_the_message() => {
                log::debug!(
                    "{}: skipped a control frame: {error}",
                    self.shared.config.client_name
                );
                return Ok(false);
            }
            Err(error) => return Err(error.into()),
        };
        match message {
            Message::Ack(ack) => match self.transacted_publishing(ack.flow_id) {
                Some(index) => self.handle_transacted_ack(now, index, &ack),
                None => self.handle_publisher_ack(now, &ack),
            },
            Message::OpenPublisherResponse(answer) => match self.transacted_awaiting(tag) {
                Some(index) => self.handle_transacted_publisher_response(now, index, &answer)?,
                None if answer.transacted_session_id.is_some() => {}
                None => self.handle_publisher_response(now, &answer)?,
            },
            Message::ClosePublisher(notice) => self.handle_publisher_closed(now, &notice),
            Message::BindResponse(answer) => self.handle_bind_response(now, tag, &answer),
            Message::UnbindResponse(answer) => self.handle_unbind_response(now, &answer),
            Message::FlowUpdate(update) => self.handle_flow_update(update),
            Message::TransactionResponse(answer) => {
                self.handle_transaction_response(now, tag, &answer);
            }
            Message::CreateEndpointResponse(response)
            | Message::DeleteEndpointResponse(response)
            | Message::UnsubscribeEndpointResponse(response)
            | Message::BareResponse(response) => {
                self.handle_errand_response(now, tag, response);
            }
            // Only a client sends the rest.
            _ => {}
        }
        Ok(matches!(message, Message::Ack(ack) if ack.response.is_none_or(|it| it.is_ok())))
    }

    /// Refuses what needs a feature that the broker lacks.
    fn require(&self, needs: &[(bool, Capabilities, &'static str)]) -> Result<(), Error> {
        let is_lacking = |need: &&(bool, _, _)| need.0 && !self.capabilities.contains(need.1);
        (needs.iter().find(is_lacking)).map_or(Ok(()), |need| Err(Error::Unsupported(need.2)))
    }
}
