//! Logging in, renaming and leaving.

use std::collections::BTreeMap;
use std::time::Duration;

use log::{info, warn};
use spinwire_codec::assured::Version;
use spinwire_codec::{Capabilities, Login, LoginKind, LoginResponse, Response, Text};
use spinwire_runtime::Nanos;

use super::connection::{Phase, Session};
use super::guaranteed::{Client, MAX_GUARANTEED_SIZE};
use super::inbox::{Inbox, ROUTER_NAME};
use super::refusal::{self, Refusal};
use super::{BrokerCore, ConnectionId, access};
use crate::counters::decrement;

const MAX_DIRECT_SIZE: u32 = 64 << 20;

/// How many of its keepalive intervals a client may always let pass.
const MISSED_KEEPALIVES: u32 = 5;

impl BrokerCore {
    pub(super) fn log_in(&mut self, id: ConnectionId, now: Nanos, login: &Login<'_>) {
        if let Err(refusal) = self.try_log_in(id, now, login) {
            self.counters.logins_refused.add(1);
            self.dismiss(id, now, LoginKind::Login, refusal);
        }
    }

    fn try_log_in(
        &mut self,
        id: ConnectionId,
        now: Nanos,
        login: &Login<'_>,
    ) -> Result<(), Refusal> {
        if login.transport_after_login.is_some() {
            return Err(refusal::NO_TRANSPORT_CHANGE);
        }
        let vpn = access::authenticate(&self.config.users, login)?;
        let username = access::bytes(&login.username);
        let description = checked_description(login)?;
        let inbox = match login.client_name.filter(|name| !name.is_empty()) {
            Some(name) => Inbox::for_client(name)?,
            None => self.inbox_for_nameless_client(vpn)?,
        };

        // The older connection may be half-open, and its client the one that is now logging in.
        if let Some(older) = self.vpns.find_client(vpn, inbox.client_name()) {
            // A login that was held up on a connection which its client has since given up.
            let is_stale = self.connections[id].serial < self.connections[older].serial;
            if is_stale || self.connections.session(older).username != username {
                return Err(refusal::CLIENT_NAME_IN_USE);
            }
            self.dismiss(older, now, LoginKind::Login, refusal::REPLACED);
        }
        if self.counters.clients.get() >= self.config.max_connections as u64 {
            return Err(refusal::TOO_MANY_CLIENTS);
        }

        let virtual_router = format!("v:{ROUTER_NAME}-{:016x}", self.spool.id());
        let welcome = welcome(vpn, &virtual_router, &inbox, login.no_local);
        self.connections.respond(id, &welcome);
        let session = Session {
            vpn: self.vpns.join(vpn, inbox.client_name(), id),
            username: username.to_vec(),
            client: Client::new(inbox.client_name()),
            inbox,
            no_local: login.no_local,
            silence_limit: self.silence_limit(login),
            deliver_to_one_rank: (
                login.deliver_to_one_priority.map_or(1, |[local, _]| local),
                0,
            ),
            subscriptions: BTreeMap::new(),
        };
        let connection = &mut self.connections[id];
        connection.phase = Phase::LoggedIn(session);
        self.counters.clients.add(1);
        self.counters.logins.add(1);
        info!("{connection} logged in to VPN {vpn:?}, described as {description:?}");
        Ok(())
    }

    fn inbox_for_nameless_client(&self, vpn: &str) -> Result<Inbox, Refusal> {
        let name = (self.counters.logins.get()..)
            .map(|number| format!("#client/{number}"))
            .find(|name| self.vpns.find_client(vpn, name).is_none());
        Inbox::for_client(Text::from(&name.unwrap_or_default()))
    }

    fn silence_limit(&self, login: &Login<'_>) -> Duration {
        let Some(seconds @ 1..) = login.keepalive_seconds else {
            return Duration::MAX;
        };
        let interval = Duration::from_secs(seconds.into());
        (interval * MISSED_KEEPALIVES).max(self.config.keepalive_timeout)
    }

    /// A refused update ends the session, as clients expect.
    pub(super) fn update(&mut self, id: ConnectionId, now: Nanos, update: &Login<'_>) {
        if let Err(refusal) = self.try_update(id, update) {
            self.dismiss(id, now, LoginKind::Update, refusal);
        }
    }

    fn try_update(&mut self, id: ConnectionId, update: &Login<'_>) -> Result<(), Refusal> {
        let description = checked_description(update)?;
        if let Some(name) = update.client_name {
            self.rename(id, Inbox::for_client(name)?)?;
        }
        if update.description.is_some() {
            info!(
                "{} is now described as {description:?}",
                self.connections[id]
            );
        }
        let inbox_base = self.connections.session(id).inbox.base().to_owned();
        let response = LoginResponse {
            kind: LoginKind::Update,
            inbox_base: Some(Text::from(&inbox_base)),
            ..LoginResponse::default()
        };
        self.connections.respond(id, &response);
        Ok(())
    }

    fn rename(&mut self, id: ConnectionId, inbox: Inbox) -> Result<(), Refusal> {
        let name = inbox.client_name();
        let clients = &mut self.vpns[self.connections.session(id).vpn].clients;
        match clients.get(name) {
            Some(&holder) if holder == id => return Ok(()),
            Some(_) => return Err(refusal::CLIENT_NAME_IN_USE),
            None => info!("{} is now named {name:?}", self.connections[id]),
        }
        let session = self.connections.session(id);
        clients.remove(session.inbox.client_name());
        clients.insert(name.to_owned(), id);
        session.inbox = inbox;
        // The old inbox goes to whoever takes the old name next.
        self.unsubscribe_where(id, |inbox, filter| !inbox.permits(filter));
        Ok(())
    }

    /// Tells the client why its connection ends, and starts to close it.
    pub(super) fn dismiss(
        &mut self,
        id: ConnectionId,
        now: Nanos,
        kind: LoginKind,
        response: Response<'_>,
    ) {
        let connection = &self.connections[id];
        warn!("closing {connection}: {} {}", response.code, response.text);
        let farewell = LoginResponse {
            kind,
            response,
            ..LoginResponse::default()
        };
        self.connections.respond(id, &farewell);
        self.start_closing(id, now);
    }

    /// Frees the client's name, subscriptions and place, if it has them.
    pub(super) fn log_out(&mut self, id: ConnectionId) {
        let connection = &mut self.connections[id];
        connection.report_discards();
        connection.partial_frame = Vec::new();
        if connection.stall.take().is_some() {
            self.stalled.retain(|&other| other != id);
        }
        self.counters
            .messages_abandoned
            .add(connection.outbox.abandon_messages());
        if matches!(connection.phase, Phase::LoggedIn(_)) {
            self.unsubscribe_where(id, |_, _| true);
            self.detach_client(id);
            let session = self.connections.session(id);
            self.vpns.leave(session.vpn, session.inbox.client_name());
            decrement(&self.counters.clients);
            info!("{} left", self.connections[id]);
        }
        self.connections[id].phase = Phase::Closing;
    }
}

fn checked_description<'a>(login: &Login<'a>) -> Result<Text<'a>, Refusal> {
    let description = login.description.unwrap_or_default();
    let fits = description.len() <= Login::MAX_DESCRIPTION_LEN;
    fits.then_some(description)
        .ok_or(refusal::DESCRIPTION_TOO_LONG)
}

fn welcome<'a>(
    vpn: &'a str,
    virtual_router: &'a str,
    inbox: &'a Inbox,
    no_local: bool,
) -> LoginResponse<'a> {
    LoginResponse {
        software_version: Some(env!("CARGO_PKG_VERSION").into()),
        platform: Some(env!("CARGO_PKG_NAME").into()),
        vpn: Some(vpn.into()),
        inbox_base: Some(inbox.base().into()),
        capabilities: Some(
            Capabilities::NO_LOCAL
                | Capabilities::SHARED_SUBSCRIPTIONS
                | Capabilities::TRANSPORT_CONTEXT
                | Capabilities::GUARANTEED_PUBLISH
                | Capabilities::GUARANTEED_CONSUME
                | Capabilities::TEMPORARY_ENDPOINTS
                | Capabilities::BROWSER
                | Capabilities::ENDPOINT_MANAGEMENT
                | Capabilities::QUEUE_SUBSCRIPTIONS
                | Capabilities::TRANSACTED_SESSIONS
                | Capabilities::ACTIVE_FLOW_INDICATION
                | Capabilities::DISCARD_BEHAVIOUR
                | Capabilities::NEGATIVE_OUTCOMES,
        ),
        max_guaranteed_size: Some(MAX_GUARANTEED_SIZE),
        assured_ctrl_versions: Some([Version::V2 as u8, Version::V4 as u8]),
        max_direct_size: Some(MAX_DIRECT_SIZE),
        virtual_router: Some(virtual_router.into()),
        router_name: Some(ROUTER_NAME.into()),
        no_local,
        ..LoginResponse::default()
    }
}
