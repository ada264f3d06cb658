//! What the client says about itself, and the inbox that it gets in return.

use std::{env, fs, process};

use spinwire_codec::{
    ClientCapabilities, Credential, DecodeError, Filter, Login, LoginResponse, PreparedDestination,
};

use super::Outbound;
use crate::Config;
use crate::config::Host;

/// A name that operators can trace to a machine and a process, and that no other session has.
pub(crate) fn generate_client_name() -> String {
    let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || "-._".contains(*c);
    let host: String = host.chars().filter(is_plain).collect();
    let host = if host.is_empty() { "spinwire" } else { &host };
    format!("{host}/{}/{:016x}", process::id(), fastrand::u64(..))
}

pub(super) fn send(config: &Config, process_id: u32, outbound: &mut Outbound) {
    fn unless_empty(text: &str) -> Option<&str> {
        Some(text).filter(|text| !text.is_empty())
    }

    let credential = |text| Credential::new(unless_empty(text)?).ok();
    let platform = format!("spinwire {}-{}", env::consts::OS, env::consts::ARCH);
    let user_id = format!("process {process_id}");
    let keepalive_seconds = config.keepalive_interval.as_secs();
    outbound.push_control(&Login {
        username: credential(&config.username),
        password: credential(&config.password.0),
        software_version: Some(env!("CARGO_PKG_VERSION").into()),
        software_date: Some("unknown".into()),
        platform: Some((&platform).into()),
        user_id: Some((&user_id).into()),
        description: Some((&config.description).into()),
        client_name: Some((&config.client_name).into()),
        vpn: unless_empty(&config.vpn_name).map(Into::into),
        no_local: config.no_local,
        // What the vendor's client offers. They bear only on flows that a session binds.
        capabilities: Some(
            ClientCapabilities::UNBIND_ACK
                | ClientCapabilities::ENDPOINT_ERROR_ID
                | ClientCapabilities::PARTITIONED_QUEUES,
        ),
        keepalive_seconds: Some(keepalive_seconds.try_into().unwrap_or(u32::MAX)),
        ..Login::default()
    });
}

/// The private topics on which a session gets its replies.
pub(super) struct Inbox {
    pub(super) filter: String,
    pub(super) reply_to: PreparedDestination,
}

impl Inbox {
    pub(super) fn new(
        login: &LoginResponse<'_>,
        config: &Config,
        host: &Host,
    ) -> Result<Self, DecodeError> {
        let base = match (login.inbox_base, login.virtual_router) {
            (Some(base), _) => base.to_string(),
            (None, Some(router)) => format!("#P2P/{router}/{}", config.client_name),
            (None, None) => format!("#P2P/{}/{}", host.name, config.client_name),
        };
        let filter = format!("{base}/>");
        let reply_to = Filter::parse(&filter)
            .and_then(|_| PreparedDestination::topic(&format!("{base}/_")))
            .map_err(|_| DecodeError::Malformed("inbox topic"))?;
        Ok(Self { filter, reply_to })
    }
}
