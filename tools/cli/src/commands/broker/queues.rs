//! The file of queue definitions, whose keys are those of Solace's Event Portal and SEMP.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value};
use spinwire_broker::{AccessType, Permission, QueueConfig, RejectOnDiscard};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a queue's definition")]
struct Definition {
    queue_name: String,
    msg_vpn_name: Option<String>,
    access_type: Option<Access>,
    subscriptions: Option<Vec<String>>,
    max_msg_spool_usage: Option<u32>,
    max_msg_size: Option<u32>,
    reject_msg_to_sender_on_discard_behavior: Option<OnDiscard>,
    max_redelivery_count: Option<u8>,
    dead_msg_queue: Option<String>,
    owner: Option<String>,
    permission: Option<OthersMay>,
    max_bind_count: Option<u32>,
    max_delivered_unacked_msgs_per_flow: Option<u32>,
    #[serde(flatten)]
    others: Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Access {
    Exclusive,
    NonExclusive,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OnDiscard {
    Never,
    WhenQueueEnabled,
    Always,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum OthersMay {
    NoAccess,
    ReadOnly,
    Consume,
    ModifyTopic,
    Delete,
}

/// Reads one definition, or an array of them.
pub(super) fn read(path: &Path) -> Result<Vec<QueueConfig>> {
    let text = fs::read_to_string(path)?;
    let text = text.trim_start_matches('\u{feff}');
    let json = &mut serde_json::Deserializer::from_str(text);
    let definitions: Vec<Definition> = match text.trim_start().starts_with('[') {
        true => serde_path_to_error::deserialize(&mut *json)?,
        false => vec![serde_path_to_error::deserialize(&mut *json)?],
    };
    json.end()?;
    definitions.into_iter().map(Definition::config).collect()
}

impl Definition {
    fn config(self) -> Result<QueueConfig> {
        for (key, value) in &self.others {
            check_other(key, value).with_context(|| format!("queue {:?}", self.queue_name))?;
        }
        let usual = QueueConfig::new(self.queue_name);
        Ok(QueueConfig {
            name: usual.name,
            vpn: self.msg_vpn_name.unwrap_or(usual.vpn),
            access_type: match self.access_type {
                None => usual.access_type,
                Some(Access::Exclusive) => AccessType::Exclusive,
                Some(Access::NonExclusive) => AccessType::NonExclusive,
            },
            subscriptions: self.subscriptions.unwrap_or_default(),
            quota: (self.max_msg_spool_usage).map_or(usual.quota, |mb| u64::from(mb) << 20),
            max_message_size: self.max_msg_size.unwrap_or(usual.max_message_size),
            reject_on_discard: match self.reject_msg_to_sender_on_discard_behavior {
                None => usual.reject_on_discard,
                Some(OnDiscard::Never) => RejectOnDiscard::Never,
                Some(OnDiscard::WhenQueueEnabled) => RejectOnDiscard::WhenEnabled,
                Some(OnDiscard::Always) => RejectOnDiscard::Always,
            },
            max_redelivery: self.max_redelivery_count.unwrap_or(usual.max_redelivery),
            dead_message_queue: self.dead_msg_queue.unwrap_or(usual.dead_message_queue),
            // SEMP writes "no owner" so, and a client with no user name must not become one.
            owner: self.owner.filter(|owner| !owner.is_empty()),
            others_permission: match self.permission {
                None => usual.others_permission,
                Some(OthersMay::NoAccess) => Permission::None,
                Some(OthersMay::ReadOnly) => Permission::Read,
                Some(OthersMay::Consume) => Permission::Consume,
                Some(OthersMay::ModifyTopic) => Permission::ModifyTopic,
                Some(OthersMay::Delete) => Permission::Delete,
            },
            max_flows: self.max_bind_count.unwrap_or(usual.max_flows),
            max_unacknowledged: (self.max_delivered_unacked_msgs_per_flow)
                .unwrap_or(usual.max_unacknowledged),
        })
    }
}

/// A property that the broker lacks passes only with a value that changes nothing for clients.
fn check_other(key: &str, value: &Value) -> Result<()> {
    let only = match key {
        "deliveryDelay" | "partitionCount" => Value::from(0),
        "egressEnabled" | "ingressEnabled" | "redeliveryEnabled" => Value::from(true),
        "redeliveryDelayEnabled"
        | "rejectLowPriorityMsgEnabled"
        | "respectMsgPriorityEnabled"
        | "respectTtlEnabled" => Value::from(false),
        // These only tune what one of the above switches on.
        "maxTtl"
        | "partitionRebalanceDelay"
        | "partitionRebalanceMaxHandoffTime"
        | "redeliveryDelayInitialInterval"
        | "redeliveryDelayMaxInterval"
        | "redeliveryDelayMultiplier"
        | "rejectLowPriorityMsgLimit"
        // There is no replication and there are no alerts, and deliveries are always counted.
        | "consumerAckPropagationEnabled"
        | "deliveryCountEnabled"
        | "eventBindCountThreshold"
        | "eventMsgSpoolUsageThreshold"
        | "eventRejectLowPriorityMsgLimitThreshold" => return Ok(()),
        _ => bail!("{key:?} is not a queue property"),
    };
    if *value != only && !value.is_null() {
        bail!("{key} is {value}, but this broker supports only {only}");
    }
    Ok(())
}
