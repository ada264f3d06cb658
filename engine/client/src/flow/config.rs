//! A flow's settings.

use std::time::Duration;

use spinwire_codec::assured::ReplayStart;

use crate::error::check_filter;
use crate::{ConfigError, Endpoint, Error};

const MAX_SELECTOR_LEN: usize = 2000;
const MAX_UNSETTLED: u32 = 1 << 16;

/// When a flow's messages are acknowledged, which removes them from the broker.
///
/// In every mode but the first, a handler that panics settles its message as failed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AckMode {
    /// As it is handed to the handler, whatever that does. A crash can then lose the message.
    OnReceipt,
    /// Once the handler has returned, unless it [settled](crate::Message::settle) the message itself.
    #[default]
    AfterHandler,
    /// As `AfterHandler`, but acknowledgements wait for [`ack_threshold`](FlowConfig::ack_threshold)
    /// or [`ack_timer`](FlowConfig::ack_timer). That saves writes, and repeats more after a crash.
    Lazy,
    /// When the application [settles](crate::Flow::settle) them, from any thread and in any order.
    Manual,
}

/// What to consume from, and how. An [`Endpoint`] or a queue's name converts into the defaults.
///
/// ```
/// use spinwire::{AckMode, Endpoint, FlowConfig};
///
/// let fills = FlowConfig::new("fills").ack_mode(AckMode::Manual).max_unsettled(500);
/// let audit = FlowConfig::new(Endpoint::temporary_queue()).subscription("orders/>");
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct FlowConfig {
    pub(crate) endpoint: Endpoint,
    pub(crate) subscriptions: Vec<String>,
    pub(crate) selector: String,
    pub(crate) no_local: bool,
    pub(crate) active_indication: bool,
    pub(crate) create_if_missing: bool,
    pub(crate) browses: bool,
    pub(crate) starts_stopped: bool,
    pub(crate) replay_start: Option<ReplayStart>,
    pub(crate) ack_mode: AckMode,
    pub(crate) window: u8,
    pub(crate) ack_threshold: u8,
    pub(crate) ack_timer: Duration,
    max_unsettled: Option<u32>,
}

impl FlowConfig {
    /// The defaults for consuming from `endpoint`.
    pub fn new(endpoint: impl Into<Endpoint>) -> Self {
        Self {
            endpoint: endpoint.into(),
            subscriptions: Vec::new(),
            selector: String::new(),
            no_local: false,
            active_indication: false,
            create_if_missing: false,
            browses: false,
            starts_stopped: false,
            replay_start: None,
            ack_mode: AckMode::default(),
            window: u8::MAX,
            ack_threshold: 60,
            ack_timer: Duration::from_secs(1),
            max_unsettled: None,
        }
    }

    /// Adds a subscription to the queue as part of the bind, and again whenever the bind has had to
    /// make the queue anew.
    pub fn subscription(mut self, filter: &str) -> Self {
        self.subscriptions.push(filter.into());
        self
    }

    /// Has the broker deliver only the messages for which this JMS expression is true.
    pub fn selector(mut self, selector: &str) -> Self {
        self.selector = selector.into();
        self
    }

    /// Declines the session's own messages.
    pub fn no_local(mut self) -> Self {
        self.no_local = true;
        self
    }

    /// Has the broker say whether this flow is an exclusive endpoint's active consumer or a standby.
    pub fn active_indication(mut self) -> Self {
        self.active_indication = true;
        self
    }

    /// Creates a durable endpoint if a bind finds that there is none.
    pub fn create_if_missing(mut self) -> Self {
        self.create_if_missing = true;
        self
    }

    /// Looks at the messages without removing them. Settling one as accepted removes it, and any other
    /// settlement just lets go of it.
    pub fn browse(mut self) -> Self {
        self.browses = true;
        self
    }

    /// Binds without taking messages, until [`Flow::start`](crate::Flow::start).
    pub fn stopped(mut self) -> Self {
        self.starts_stopped = true;
        self
    }

    /// Has the broker replay its log into the endpoint from this position, once.
    pub fn replay_from(mut self, start: ReplayStart) -> Self {
        self.replay_start = Some(start);
        self
    }

    /// When messages are acknowledged. After the handler unless set.
    pub fn ack_mode(mut self, mode: AckMode) -> Self {
        self.ack_mode = mode;
        self
    }

    /// How many messages may be on their way from the broker at once. 255 unless set.
    pub fn window(mut self, messages: u8) -> Self {
        self.window = messages;
        self
    }

    /// The share of the window, from 1 to 75 per cent, after which it is reopened and lazy
    /// acknowledgements leave. 60 unless set.
    pub fn ack_threshold(mut self, per_cent: u8) -> Self {
        self.ack_threshold = per_cent;
        self
    }

    /// The longest wait for that threshold, from 20 to 1,500 ms. 1 s unless set.
    pub fn ack_timer(mut self, time: Duration) -> Self {
        self.ack_timer = time;
        self
    }

    /// How many messages may be received and not yet settled, up to 65,536. Unless set, 10,000 in
    /// [`AckMode::Manual`] and two windows otherwise.
    pub fn max_unsettled(mut self, messages: u32) -> Self {
        self.max_unsettled = Some(messages);
        self
    }

    pub(crate) fn unsettled_limit(&self) -> u32 {
        self.max_unsettled.unwrap_or(match self.ack_mode {
            AckMode::Manual => 10_000,
            _ => 2 * u32::from(self.window),
        })
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        self.endpoint.check()?;
        self.subscriptions
            .iter()
            .try_for_each(|filter| check_filter(filter))?;
        let timer_ms = self.ack_timer.as_millis().try_into().unwrap_or(usize::MAX);
        let unsettled = self.unsettled_limit() as usize;
        ConfigError::check_range("window", self.window.into(), 1..=255)?;
        ConfigError::check_range("ack_threshold", self.ack_threshold.into(), 1..=75)?;
        ConfigError::check_range("ack_timer", timer_ms, 20..=1500)?;
        ConfigError::check_range("max_unsettled", unsettled, 1..=MAX_UNSETTLED as usize)?;
        ConfigError::check_text("selector", &self.selector, MAX_SELECTOR_LEN)?;
        if !self.subscriptions.is_empty() && !self.endpoint.is_queue() {
            let (key, reason) = ("subscription", "only a queue has subscriptions".into());
            return Err(ConfigError::Value { key, reason }.into());
        }
        Ok(())
    }
}

impl<T: Into<Endpoint>> From<T> for FlowConfig {
    fn from(endpoint: T) -> Self {
        Self::new(endpoint)
    }
}
