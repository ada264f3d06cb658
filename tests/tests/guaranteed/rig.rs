//! A broker with queues, behind a relay.

use spinwire::{Endpoint, FlowConfig, Handler, OwnedMessage};
use spinwire_broker::{Broker, BrokerConfig, DEFAULT_VPN, QueueConfig, QueueStatus};
use spinwire_tests::{Client, Mode, PATIENCE, Relay, url};

use crate::{QUEUE, number};

/// A retransmission would make up for a lost wake-up.
const NO_RETRANSMISSION: &str = "publish_ack_timeout=1m";

pub(crate) struct Rig {
    pub(crate) relay: Relay,
    broker: Option<Broker>,
    config: BrokerConfig,
}

impl Rig {
    /// In memory, with [`QUEUE`].
    pub(crate) fn new() -> Self {
        Self::with([QueueConfig::new(QUEUE)])
    }

    pub(crate) fn with(queues: impl Into<Vec<QueueConfig>>) -> Self {
        Self::start(BrokerConfig {
            queues: queues.into(),
            ..BrokerConfig::default()
        })
    }

    pub(crate) fn start(config: BrokerConfig) -> Self {
        let broker = Broker::start(config.clone()).unwrap();
        Self {
            relay: Relay::to(broker.address()),
            broker: Some(broker),
            config,
        }
    }

    /// Runs `test` in every mode, each time on a new rig.
    pub(crate) fn each(test: impl FnMut(Self, Mode)) {
        Self::each_of(&Mode::ALL, test);
    }

    pub(crate) fn each_of(modes: &[Mode], mut test: impl FnMut(Self, Mode)) {
        Mode::each_of(modes, |mode| test(Self::new(), mode));
    }

    pub(crate) fn broker(&self) -> &Broker {
        self.broker.as_ref().unwrap()
    }

    /// Replaces the broker. What the relay holds back is lost.
    pub(crate) fn restart(&mut self) {
        self.relay.go_down();
        self.broker = None;
        let broker = Broker::start(self.config.clone()).unwrap();
        self.relay.redirect(broker.address());
        self.broker = Some(broker);
        self.relay.heal();
    }

    /// Ends the connections, and loses what the relay holds back.
    pub(crate) fn break_link(&self) {
        self.relay.cut();
        self.relay.heal();
    }

    /// The way through the relay.
    pub(crate) fn url(&self, settings: &str) -> String {
        let settings = format!("{NO_RETRANSMISSION}&{settings}");
        url(&self.relay.url(), &settings)
    }

    #[track_caller]
    pub(crate) fn connect(&self, mode: Mode, settings: &str) -> Client {
        self.connect_with(mode, settings, Default::default())
    }

    #[track_caller]
    pub(crate) fn connect_with<H>(&self, mode: Mode, settings: &str, handler: H) -> Client<H>
    where
        H: Handler + Clone + Send + 'static,
    {
        Client::with_handler(mode, &self.url(settings), handler).unwrap()
    }

    /// A client that the relay's faults do not touch.
    pub(crate) fn bystander(&self, mode: Mode) -> Client {
        Client::connect(mode, &self.broker().url(), NO_RETRANSMISSION)
    }

    /// Puts numbered messages of `len` bytes on [`QUEUE`].
    pub(crate) fn fill(&self, numbers: impl IntoIterator<Item = u64>, len: usize) {
        let mut client = self.bystander(Mode::Detached);
        drop(client.take_receiver());
        client.enqueue(QUEUE, numbers, len);
        client.await_outcomes(PATIENCE).unwrap();
        assert!(client.close().is_clean());
    }

    /// All that `queue` holds, which stays there.
    pub(crate) fn contents(&self, queue: &str) -> Vec<OwnedMessage> {
        let mut client = self.bystander(Mode::Inline);
        let browser = FlowConfig::new(Endpoint::queue(queue)).browse();
        client.bind(browser).unwrap();
        let depth = self.status(queue).unwrap().depth;
        (0..depth).map(|_| client.message()).collect()
    }

    #[track_caller]
    pub(crate) fn expect(&self, queue: &str, numbers: impl IntoIterator<Item = u64>) {
        let found: Vec<_> = self.contents(queue).iter().map(number).collect();
        assert_eq!(found, Vec::from_iter(numbers));
    }

    pub(crate) fn status(&self, queue: &str) -> Option<QueueStatus> {
        self.broker().queue_status(DEFAULT_VPN, queue)
    }

    /// The messages on [`QUEUE`], delivered or not.
    pub(crate) fn depth(&self) -> u64 {
        self.status(QUEUE).unwrap().depth as u64
    }

    pub(crate) fn set_enabled(&self, enabled: bool) {
        let broker = self.broker();
        broker
            .set_queue_enabled(DEFAULT_VPN, QUEUE, enabled)
            .unwrap();
    }

    pub(crate) fn delete_queue(&self) {
        self.broker().delete_queue(DEFAULT_VPN, QUEUE).unwrap();
    }
}
