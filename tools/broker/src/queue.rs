//! The queues that a broker's owner defines.

use spinwire_codec::assured::{AccessType, Permission};

use crate::DEFAULT_VPN;

pub(crate) const DEFAULT_DEAD_MESSAGE_QUEUE: &str = "#DEAD_MSG_QUEUE";

/// A durable queue. Change some settings with `QueueConfig { quota, ..QueueConfig::new("q") }`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueConfig {
    /// Up to 200 bytes, with none of `'<>*?&;` and no empty level.
    pub name: String,
    /// The default is the [`DEFAULT_VPN`].
    pub vpn: String,
    /// The default is exclusive.
    pub access_type: AccessType,
    /// The topic filters whose messages it takes. One that starts with `!` is an exception.
    pub subscriptions: Vec<String>,
    /// How many bytes of messages it holds. Zero keeps just the newest. The default is 5,000 MiB.
    pub quota: u64,
    /// The largest message body that it takes, up to 30,000,000 bytes. The default is 10,000,000.
    pub max_message_size: u32,
    /// Whether a message that it cannot take is refused.
    pub reject_on_discard: RejectOnDiscard,
    /// How often a message is delivered again before it is dead. Zero, the default, is no limit.
    pub max_redelivery: u8,
    /// Where dead messages go, if there is such a queue. The default is `#DEAD_MSG_QUEUE`.
    pub dead_message_queue: String,
    /// The user who may do anything with it. By default there is none.
    pub owner: Option<String>,
    /// What the other users may do. By default they may consume.
    pub others_permission: Permission,
    /// How many flows may be bound at once. The default is 1,000.
    pub max_flows: u32,
    /// How many messages a flow may hold unsettled. The default is 10,000.
    pub max_unacknowledged: u32,
}

impl QueueConfig {
    /// A queue with the default settings.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            vpn: DEFAULT_VPN.into(),
            access_type: AccessType::Exclusive,
            subscriptions: Vec::new(),
            quota: 5_000 << 20,
            max_message_size: 10_000_000,
            reject_on_discard: RejectOnDiscard::WhenEnabled,
            max_redelivery: 0,
            dead_message_queue: DEFAULT_DEAD_MESSAGE_QUEUE.into(),
            owner: None,
            others_permission: Permission::Consume,
            max_flows: 1_000,
            max_unacknowledged: 10_000,
        }
    }
}

/// What becomes of a guaranteed message that a queue cannot take. A refused one reaches no
/// destination at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectOnDiscard {
    /// The queue goes without it.
    Never = 0,
    /// It is refused, except that a disabled queue's subscriptions just attract nothing.
    WhenEnabled = 1,
    /// It is refused.
    Always = 2,
}

/// A queue as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct QueueStatus {
    /// The messages that it holds, delivered or not.
    pub depth: usize,
    /// Those that a consumer has been sent and has not settled.
    pub unacknowledged: usize,
    /// What the messages count towards its quota.
    pub bytes: u64,
    /// The flows that are bound, browsers included.
    pub flows: usize,
    /// Its subscriptions, exceptions included.
    pub subscriptions: usize,
    /// Whether it takes messages and flows.
    pub enabled: bool,
}
