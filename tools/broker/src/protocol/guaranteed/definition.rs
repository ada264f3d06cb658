//! Checking the names, settings and subscriptions that endpoints are given.

use spinwire_codec::assured::{self, AccessType, Behaviour, EndpointProperties, Permission};
use spinwire_codec::{Filter, Login, MAX_TOPIC_LEN};

use super::directory::parse_subscription;
use crate::protocol::refusal::{self, Refusal};
use crate::spool::record::{Account, Definition, Kind};
use crate::{QueueConfig, RejectOnDiscard};

const MAX_DURABLE_NAME_LEN: usize = 200;
const RESERVED_PREFIXES: [&str; 4] = ["#REPLAY_LOG_", "#REPLAY_TOPICS_", "#pq/", "#P2P/"];
const TEMPORARY_QUEUE_PREFIX: &str = "#P2P/QTMP/";

/// A name that is not UTF-8 comes out empty, which no endpoint has.
pub(super) fn kind_and_name(endpoint: assured::Endpoint<'_>) -> (Kind, &str) {
    let (kind, name) = match endpoint {
        assured::Endpoint::Queue(name) => (Kind::Queue, name),
        assured::Endpoint::Topic(name) => (Kind::Topic, name),
    };
    (kind, name.to_str().unwrap_or_default())
}

/// The filter of a subscription that an endpoint may have, and whether it is an exception.
pub(super) fn check_subscription(text: &str) -> Result<(Filter<'_>, bool), Refusal> {
    match parse_subscription(text) {
        Ok((filter, _)) if filter.share_group().is_some() => Err(refusal::SHARED_ON_QUEUE),
        Ok(parsed) if text.len() <= MAX_TOPIC_LEN => Ok(parsed),
        _ => Err(refusal::BAD_SUBSCRIPTION),
    }
}

impl Definition {
    pub(super) fn of_queue(config: &QueueConfig) -> Self {
        Self {
            vpn: config.vpn.clone(),
            kind: Kind::Queue,
            name: config.name.clone(),
            temporary: false,
            enabled: true,
            exclusive: config.access_type == AccessType::Exclusive,
            owner: config.owner.clone().map(String::into_bytes),
            others_permission: config.others_permission as u32,
            quota: config.quota,
            max_message_size: config.max_message_size,
            reject_on_discard: config.reject_on_discard as u8,
            max_redelivery: config.max_redelivery,
            dead_message_queue: config.dead_message_queue.clone(),
            max_flows: config.max_flows,
            max_unacknowledged: config.max_unacknowledged,
        }
    }

    /// An endpoint that a client makes is that user's alone, unless it says otherwise.
    pub(super) fn for_client(owner: Account, kind: Kind, name: &str) -> Self {
        Self {
            vpn: owner.vpn,
            kind,
            owner: Some(owner.username),
            others_permission: Permission::None as u32,
            ..Self::of_queue(&QueueConfig::new(name))
        }
    }

    /// The same, with the settings that `properties` states.
    pub(super) fn with(mut self, properties: &EndpointProperties) -> Result<Self, Refusal> {
        if properties.respects_ttl == Some(true) {
            return Err(refusal::NO_TIME_TO_LIVE);
        }
        if let Some(access_type) = properties.access_type {
            self.exclusive = access_type == AccessType::Exclusive;
        }
        if let Some(permission) = properties.others_permission {
            self.others_permission = permission as u32;
        }
        if let Some(megabytes) = properties.quota_mb {
            self.quota = u64::from(megabytes) << 20;
        }
        match properties.behaviour {
            Some(behaviour) if behaviour.contains(Behaviour::NO_REJECT_ON_DISCARD) => {
                self.reject_on_discard = RejectOnDiscard::Never as u8;
            }
            Some(behaviour) if behaviour.contains(Behaviour::REJECT_ON_DISCARD) => {
                let least = RejectOnDiscard::WhenEnabled as u8;
                self.reject_on_discard = self.reject_on_discard.max(least);
            }
            _ => {}
        }
        self.max_message_size = properties.max_message_size.unwrap_or(self.max_message_size);
        self.max_redelivery = properties.max_redelivery.unwrap_or(self.max_redelivery);
        Ok(self)
    }

    pub(super) fn checked(self) -> Result<Self, Refusal> {
        let name = self.name.as_str();
        let well_formed = !name.contains(['\'', '<', '>', '*', '?', '&', ';', '\0'])
            && !name.split('/').any(str::is_empty);
        let fits = match (self.temporary, self.kind) {
            (true, Kind::Queue) if !name.starts_with(TEMPORARY_QUEUE_PREFIX) => {
                return Err(refusal::BAD_DURABILITY);
            }
            (true, _) => name.len() <= MAX_TOPIC_LEN,
            (false, _) => {
                let reserved = |prefix| name.starts_with(prefix);
                name.len() <= MAX_DURABLE_NAME_LEN && !RESERVED_PREFIXES.into_iter().any(reserved)
            }
        };
        if !(well_formed && fits) {
            return Err(refusal::BAD_ENDPOINT_NAME);
        }
        if !(1..=Login::MAX_VPN_LEN).contains(&self.vpn.len()) {
            return Err(refusal::VPN_NOT_ALLOWED);
        }
        if self.max_unacknowledged == 0 {
            return Err(refusal::NOTHING_DELIVERABLE);
        }
        Ok(self)
    }
}
