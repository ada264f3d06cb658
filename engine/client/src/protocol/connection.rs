//! Getting connected, and getting back.

use std::mem;

use spinwire_codec::{Capabilities, Frame, LoginKind, LoginResponse, Response};
use spinwire_runtime::Nanos;

use super::redial::Next;
use super::subscriptions::ALREADY_SUBSCRIBED;
use super::{LinkRequest, Phase, Protocol, confirmation_time, login};
use crate::shared::Answer;
use crate::{BrokerError, Cause, Error, Event, RequestError, State};

impl Protocol {
    pub(super) fn connect(&mut self, now: Nanos, answer: Answer<Result<(), Error>>) {
        match self.phase {
            _ if self.leaving.is_some() || self.finished => {
                return self.shared.answer(&answer, Err(Error::NotConnected));
            }
            Phase::Up => return self.shared.answer(&answer, Ok(())),
            Phase::Down => {
                self.redial.start_connecting(&self.shared.config);
                self.set_accepting(true);
                self.shared.set_state(State::Connecting);
                self.dial(now);
            }
            _ => {}
        }
        self.connect_answers.push(answer);
    }

    fn enter(&mut self, phase: Phase, deadline: Nanos) {
        (self.phase, self.phase_deadline) = (phase, deadline);
    }

    fn dial(&mut self, now: Nanos) {
        let config = &self.shared.config;
        self.link_request = Some(LinkRequest::Dial(self.redial.host(config).clone()));
        self.enter(Phase::Dialling, now + config.connect_timeout);
    }

    /// The connection that [`LinkRequest::Dial`] asked for is open.
    pub(crate) fn handle_link_open(&mut self) {
        self.phase = Phase::LoggingIn;
        login::send(&self.shared.config, self.process_id, &mut self.outbound);
    }

    pub(super) fn handle_login_response(
        &mut self,
        now: Nanos,
        frame: Frame<'_>,
    ) -> Result<(), Cause> {
        let login = LoginResponse::parse(frame)?;
        if !login.response.is_ok() {
            return Err(Cause::Refused(BrokerError::new(login.response)));
        }
        if self.phase != Phase::LoggingIn || login.kind != LoginKind::Login {
            return Ok(());
        }
        let config = &self.shared.config;
        if config.no_local && !login.no_local {
            return Err(Cause::Unsupported("no-local"));
        }
        let inbox = login::Inbox::new(&login, config, self.redial.host(config))?;
        self.inbox_initial = inbox.filter.as_bytes()[0];
        self.capabilities = login.capabilities.unwrap_or_default();
        let carries_context = self.capabilities.contains(Capabilities::TRANSPORT_CONTEXT);
        self.shared.set_broker(inbox.reply_to, carries_context);
        let deadline = now + confirmation_time(config, self.subscriptions.len());
        self.handle_guaranteed_login(now, &login);
        let inbox_tag = self
            .subscriptions
            .restore(&inbox.filter, &mut self.outbound);
        self.enter(Phase::Restoring { inbox_tag }, deadline);
        Ok(())
    }

    pub(super) fn handle_inbox_response(
        &mut self,
        now: Nanos,
        response: Response<'_>,
    ) -> Result<(), Cause> {
        // The application may have subscribed to the inbox too, and that was restored first.
        let answer = BrokerError::new(response);
        if !response.is_ok() && !answer.says(ALREADY_SUBSCRIBED) {
            return Err(Cause::Refused(answer));
        }
        self.enter(Phase::Up, Nanos::NEVER);
        self.outbound.open_direct_lane();
        self.liveness.start(now, &self.shared.config);
        let host = self.redial.host(&self.shared.config).to_string();
        if self.redial.note_success(now) {
            self.shared.counters.reconnects.add(1);
            self.queue.emit(Event::Reconnected { host });
        } else {
            log::info!("{}: connected to {host}", self.shared.config.client_name);
        }
        self.resume_guaranteed(now);
        self.shared.set_state(State::Connected);
        self.answer_connects(&Ok(()));
        Ok(())
    }

    pub(super) fn handle_phase_timeout(&mut self, now: Nanos) {
        let step = match self.phase {
            Phase::Pausing => return self.dial(now),
            Phase::Dialling => "opening the connection (see connect_timeout)",
            Phase::LoggingIn => "waiting for the login response (see connect_timeout)",
            _ => "waiting for the broker to confirm the inbox (see read_timeout)",
        };
        self.handle_loss(now, Cause::Timeout(step));
    }

    /// The connection, or the attempt at one, is over.
    #[cold]
    pub(crate) fn handle_loss(&mut self, now: Nanos, cause: Cause) {
        if self
            .leaving
            .as_ref()
            .is_some_and(|leaving| leaving.has_finished_sending())
        {
            // The broker closes in turn only after it has read everything.
            if cause == Cause::ClosedByBroker {
                self.liveness.confirm(self.outbound.direct.sent());
            }
            return self.finish_leaving();
        }
        let was_up = self.is_up();
        let unconfirmed = self.hang_up();
        let config = &self.shared.config;
        let (next, event) = if was_up {
            let next = self.redial.start_reconnecting(now, &cause, config);
            let cause = cause.clone();
            (next, Some(Event::ConnectionLost { cause, unconfirmed }))
        } else {
            let host = self.redial.host(config).to_string();
            let (next, is_news) = self.redial.note_failure(cause.clone(), config);
            let cause = cause.clone();
            (
                next,
                is_news.then_some(Event::ReconnectFailed { host, cause }),
            )
        };
        match next {
            Next::TryAfter(pause) => {
                self.enter(Phase::Pausing, now + pause);
                self.shared.set_state(State::Connecting);
                if let Some(event) = event {
                    self.queue.emit(event);
                }
                self.suspend_guaranteed();
            }
            Next::GiveUp => {
                if self.redial.is_reconnecting() {
                    self.queue.emit(Event::Down { cause, unconfirmed });
                }
                let error = self.redial.error(&self.shared.config);
                self.go_down(error.into());
            }
        }
    }

    /// Ends the connection, and returns how many messages may have been lost with it.
    pub(super) fn hang_up(&mut self) -> u64 {
        self.link_request = Some(LinkRequest::HangUp);
        self.outbound
            .reset_for_new_connection(&self.shared.counters);
        let unconfirmed = self.liveness.stop(self.outbound.direct.sent());
        self.shared.counters.unconfirmed.add(unconfirmed);
        self.report.unconfirmed += unconfirmed;
        unconfirmed
    }

    /// Stops trying. Queued messages and subscriptions stay for the next connect.
    pub(super) fn go_down(&mut self, connect_error: Error) {
        self.enter(Phase::Down, Nanos::NEVER);
        self.set_accepting(false);
        self.suspend_guaranteed();
        self.fail_guaranteed_calls();
        self.fail_pending_subscriptions();
        self.requests
            .fail_all(RequestError::Disconnected, &self.shared, &mut self.queue);
        self.shared.set_state(State::Down);
        self.answer_connects(&Err(connect_error));
    }

    fn answer_connects(&mut self, result: &Result<(), Error>) {
        for answer in mem::take(&mut self.connect_answers) {
            self.shared.answer(&answer, result.clone());
        }
    }
}
