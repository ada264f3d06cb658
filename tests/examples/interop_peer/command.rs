//! What the suite asks for. Flows, messages and transacted sessions go by number.

use serde::Deserialize;
use spinwire::{
    AccessType, AckMode, DeliveryMode, Destination, Endpoint, FlowConfig, Outgoing, Permission,
    Settlement,
};

#[derive(Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Command {
    Subscribe {
        topic: String,
    },
    Send {
        message: Publication,
        token: u64,
    },
    Provision {
        endpoint: EndpointSpec,
    },
    Deprovision {
        endpoint: EndpointSpec,
    },
    SubscribeQueue {
        queue: String,
        topic: String,
    },
    UnsubscribeQueue {
        queue: String,
        topic: String,
    },
    UnsubscribeTopicEndpoint {
        name: String,
    },
    Bind {
        endpoint: EndpointSpec,
        options: FlowOptions,
        transaction: Option<usize>,
    },
    Unbind {
        flow: usize,
    },
    Start {
        flow: usize,
    },
    Settle {
        message: usize,
        #[serde(with = "SettlementName")]
        settlement: Settlement,
    },
    Request {
        replies: usize,
        message: Publication,
    },
    Reply {
        request: usize,
        text: String,
    },
    OpenTransacted,
    Stage {
        transaction: usize,
        message: Publication,
    },
    Take {
        transaction: usize,
    },
    Commit {
        transaction: usize,
    },
    Rollback {
        transaction: usize,
    },
}

#[derive(Deserialize)]
#[serde(remote = "Settlement")]
enum SettlementName {
    Accepted,
    Failed,
    Rejected,
}

#[derive(Deserialize)]
#[serde(remote = "DeliveryMode")]
enum DeliveryModeName {
    Direct,
    NonPersistent,
    Persistent,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Publication {
    destination: DestinationName,
    text: String,
    #[serde(with = "DeliveryModeName")]
    pub(crate) delivery_mode: DeliveryMode,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum DestinationName {
    Topic(String),
    Queue(String),
}

impl Publication {
    pub(crate) fn destination(&self) -> Destination<'_> {
        match &self.destination {
            DestinationName::Topic(name) => Destination::topic(name.as_str()),
            DestinationName::Queue(name) => Destination::queue(name.as_str()),
        }
    }
}

impl<'a> From<&'a Publication> for Outgoing<'a> {
    fn from(publication: &'a Publication) -> Self {
        let message = Self::text(publication.text.as_str());
        match publication.delivery_mode {
            DeliveryMode::NonPersistent => message.persistent(false),
            _ => message,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct EndpointSpec {
    name: String,
    topic: Option<String>,
    temporary: bool,
    non_exclusive: bool,
    others_may: Option<PermissionName>,
    quota_mb: Option<u32>,
    max_message_size: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PermissionName {
    None,
    Read,
    Consume,
    Delete,
}

impl From<EndpointSpec> for Endpoint {
    fn from(spec: EndpointSpec) -> Self {
        let mut endpoint = match &spec.topic {
            Some(filter) => Self::topic_endpoint(&spec.name, filter),
            None => Self::queue(&spec.name),
        };
        if spec.temporary {
            endpoint = endpoint.temporary();
        }
        if spec.non_exclusive {
            endpoint = endpoint.access_type(AccessType::NonExclusive);
        }
        if let Some(name) = spec.others_may {
            endpoint = endpoint.others_permission(match name {
                PermissionName::None => Permission::None,
                PermissionName::Read => Permission::Read,
                PermissionName::Consume => Permission::Consume,
                PermissionName::Delete => Permission::Delete,
            });
        }
        if let Some(megabytes) = spec.quota_mb {
            endpoint = endpoint.quota_mb(megabytes);
        }
        if let Some(bytes) = spec.max_message_size {
            endpoint = endpoint.max_message_size(bytes);
        }
        endpoint
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FlowOptions {
    acks: String,
    active_indication: bool,
    browse: bool,
    no_local: bool,
    stopped: bool,
    window: u8,
    selector: String,
}

impl FlowOptions {
    pub(crate) fn for_endpoint(&self, endpoint: EndpointSpec) -> FlowConfig {
        let mut config = FlowConfig::new(endpoint)
            .window(self.window)
            .selector(&self.selector);
        if self.acks != "automatic" {
            config = config.ack_mode(AckMode::Manual);
        }
        if self.active_indication {
            config = config.active_indication();
        }
        if self.browse {
            config = config.browse();
        }
        if self.no_local {
            config = config.no_local();
        }
        if self.stopped {
            config = config.stopped();
        }
        config
    }
}
