//! A broker whose disk, clock and clients the test moves by hand.

use std::collections::BTreeMap;
use std::time::Duration;

use spinwire_broker::protocol::{BrokerCore, ConnectionId};
use spinwire_broker::{BrokerConfig, DEFAULT_VPN, Permission, QueueConfig, QueueStatus};
use spinwire_codec::assured::{
    Ack, AckRange, AssuredCtrl, Bind, Endpoint, Message, OpenPublisher, Outcome, Unbind, Version,
};
use spinwire_codec::{
    Credential, Frame, GuaranteedHeader, Login, LoginResponse, MessageView, Protocol, Response,
    Text,
};
use spinwire_runtime::Nanos;
use spinwire_runtime::log::{SimulatedDisk, Worker};

use crate::support::{self, describe, encode, read_frame};

pub(crate) const NOTHING: [&str; 0] = [];
pub(crate) const OK: &str = "200 OK";
pub(crate) const Q: &str = "#P2P/QUE/q";
pub(crate) const SEGMENT: usize = 8 << 10;

/// A queue with which anyone may do anything.
pub(crate) fn queue(name: &str, subscriptions: &[&str]) -> QueueConfig {
    QueueConfig {
        subscriptions: subscriptions.iter().map(|&text| text.into()).collect(),
        others_permission: Permission::Delete,
        ..QueueConfig::new(name)
    }
}

pub(crate) fn to(name: &str) -> Bind<'_> {
    Bind::new(Endpoint::Queue(name.into()), 255)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Publisher {
    pub(crate) flow: Flow,
    pub(crate) name: String,
    /// The id that its next message follows.
    pub(crate) last: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Flow {
    pub(crate) client: ConnectionId,
    pub(crate) id: u32,
}

impl Default for Flow {
    fn default() -> Self {
        let client = ConnectionId(0);
        Self { client, id: 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Delivery {
    pub(crate) header: GuaranteedHeader,
    pub(crate) id: u64,
    /// The payload, then a `'` for each earlier delivery.
    pub(crate) text: String,
}

pub(crate) fn texts(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().map(|it| it.text.as_str()).collect()
}

pub(crate) fn ids(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|it| it.id).collect()
}

pub(crate) struct Rig {
    pub(crate) core: BrokerCore,
    pub(crate) worker: Option<Worker>,
    pub(crate) disk: SimulatedDisk,
    pub(crate) config: BrokerConfig,
    pub(crate) router: String,
    pub(crate) now: Nanos,
    /// What each client has been sent and has not looked at.
    streams: BTreeMap<ConnectionId, Vec<u8>>,
}

impl Rig {
    /// With the one queue `q`.
    pub(crate) fn new() -> Self {
        Self::with([queue("q", &[])])
    }

    pub(crate) fn with(queues: impl Into<Vec<QueueConfig>>) -> Self {
        let config = BrokerConfig {
            queues: queues.into(),
            segment_size: SEGMENT,
            ..BrokerConfig::default()
        };
        Self::on(SimulatedDisk::new(1), config)
    }

    pub(crate) fn on(disk: SimulatedDisk, config: BrokerConfig) -> Self {
        let seed = disk.syncs();
        let opened = BrokerCore::open(config.clone(), seed, Box::new(disk.clone()));
        let (core, worker) = opened.unwrap();
        Self {
            disk,
            config,
            ..Self::around(core, Some(worker))
        }
    }

    pub(crate) fn around(core: BrokerCore, worker: Option<Worker>) -> Self {
        Self {
            core,
            worker,
            disk: SimulatedDisk::new(0),
            config: BrokerConfig::default(),
            router: String::new(),
            now: Nanos(0),
            streams: BTreeMap::new(),
        }
    }

    /// Loses the power, and starts again with the queues that the spool knows.
    pub(crate) fn crash(&mut self) {
        self.disk.lose_power();
        self.config.queues.clear();
        *self = Self::on(self.disk.clone(), self.config.clone());
    }

    pub(crate) fn restart(&mut self) {
        self.streams.clear();
        self.core.close();
        self.run();
        self.crash();
    }

    /// Takes turns, with the disk standing still.
    pub(crate) fn turn(&mut self) {
        loop {
            self.core.handle_timeout(self.now);
            for (&id, stream) in &mut self.streams {
                let before = stream.len();
                (self.core.output(id).iter()).for_each(|part| stream.extend_from_slice(part));
                self.core.handle_sent(id, stream.len() - before);
            }
            if self.core.deadline() > self.now {
                return;
            }
        }
    }

    pub(crate) fn step_disk(&mut self) -> bool {
        self.worker.as_mut().is_some_and(Worker::work)
    }

    /// Goes on until there is nothing left to do.
    pub(crate) fn run(&mut self) {
        self.turn();
        while self.step_disk() {
            self.turn();
        }
    }

    pub(crate) fn wait(&mut self, seconds: u64) {
        for _ in 0..seconds {
            self.now = self.now + Duration::from_secs(1);
            self.run();
        }
    }

    pub(crate) fn status(&self, name: &str) -> QueueStatus {
        self.core.queue_status(DEFAULT_VPN, name).unwrap()
    }

    /// How many messages the queue holds, and how many of them are with consumers.
    pub(crate) fn depth(&self, name: &str) -> (usize, usize) {
        (self.status(name).depth, self.status(name).unacknowledged)
    }

    pub(crate) fn client(&mut self) -> ConnectionId {
        self.user("ann")
    }

    pub(crate) fn user(&mut self, name: &str) -> ConnectionId {
        let id = self.core.connect(self.now, "test");
        self.streams.insert(id, Vec::new());
        let login = Login {
            username: Some(Credential::new(name).unwrap()),
            ..Login::default()
        };
        self.send(id, &encode(&login));
        self.turn();
        let welcome = self.frames(id).remove(0);
        let welcome = LoginResponse::parse(Frame::parse(&welcome).unwrap()).unwrap();
        self.router = welcome.virtual_router.unwrap().to_string();
        id
    }

    pub(crate) fn cut(&mut self, id: ConnectionId) {
        self.streams.remove(&id);
        self.core.disconnect(id);
    }

    pub(crate) fn send(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.core.handle_input(id, self.now, bytes);
    }

    pub(crate) fn tell(&mut self, id: ConnectionId, tag: Option<u32>, message: Message<'_>) {
        self.send(id, &support::control(tag, message));
    }

    /// The frames that have arrived.
    pub(crate) fn frames(&mut self, id: ConnectionId) -> Vec<Vec<u8>> {
        let stream = std::mem::take(self.streams.get_mut(&id).unwrap());
        let mut stream = &stream[..];
        std::iter::from_fn(|| read_frame(&mut stream)).collect()
    }

    /// What has arrived so far, a line each.
    pub(crate) fn heard(&mut self, id: ConnectionId) -> Vec<String> {
        self.frames(id).iter().map(|it| line(it)).collect()
    }

    /// The same, once all has settled.
    pub(crate) fn hear(&mut self, id: ConnectionId) -> Vec<String> {
        self.run();
        self.heard(id)
    }

    pub(crate) fn ask(&mut self, id: ConnectionId, message: Message<'_>) -> String {
        self.tell(id, Some(1), message);
        self.hear(id).concat()
    }

    /// Reads the answer to a request, passing over acks and leaving what follows it.
    pub(crate) fn answer<T>(
        &mut self,
        id: ConnectionId,
        read: impl FnOnce(Message<'_>) -> T,
    ) -> Result<T, String> {
        self.run();
        let frames = self.frames(id);
        let mut frames = frames.iter().skip_while(|it| line(it).starts_with("ack"));
        let answer = Frame::parse(frames.next().expect("there is no answer")).unwrap();
        self.streams.insert(id, frames.flatten().copied().collect());
        let AssuredCtrl {
            message, version, ..
        } = AssuredCtrl::parse(answer).unwrap();
        assert_eq!(version, Version::V4);
        match message.response().unwrap() {
            response if response.is_ok() => Ok(read(message)),
            refusal => Err(verdict(refusal)),
        }
    }

    pub(crate) fn open(
        &mut self,
        client: ConnectionId,
        request: OpenPublisher<'_>,
    ) -> Result<Publisher, String> {
        let window = 255;
        let request = OpenPublisher { window, ..request };
        self.tell(client, None, Message::OpenPublisher(request));
        self.answer(client, |message| match message {
            Message::OpenPublisherResponse(answer) => Publisher {
                flow: Flow {
                    client,
                    id: answer.flow_id.unwrap(),
                },
                name: answer.flow_name.unwrap().to_string(),
                last: answer.last_id_acked.unwrap(),
            },
            other => panic!("{other:?}"),
        })
    }

    pub(crate) fn publisher(&mut self) -> Publisher {
        let client = self.client();
        self.open(client, OpenPublisher::default()).unwrap()
    }

    /// Resumes the flow on a new connection.
    pub(crate) fn resume(&mut self, old: &Publisher, acked: u64) -> Result<Publisher, String> {
        let request = OpenPublisher {
            last_id_acked: acked,
            flow_name: Some(Text::from(&old.name)),
            ..OpenPublisher::default()
        };
        let client = self.client();
        self.open(client, request)
    }

    pub(crate) fn publish(&mut self, publisher: &mut Publisher, topic: &str, payloads: &[&str]) {
        for payload in payloads {
            publisher.last += 1;
            let frame =
                support::guaranteed(publisher.flow.id, publisher.last, topic, payload, false);
            self.send(publisher.flow.client, &frame);
        }
    }

    /// Publishes from a client that then leaves, and returns the last that it heard.
    pub(crate) fn fill(&mut self, topic: &str, payloads: &[&str]) -> String {
        let mut publisher = self.publisher();
        self.publish(&mut publisher, topic, payloads);
        let last = self.hear(publisher.flow.client).pop().unwrap();
        self.cut(publisher.flow.client);
        last
    }

    pub(crate) fn bind_on(&mut self, client: ConnectionId, bind: Bind<'_>) -> Result<Flow, String> {
        self.tell(client, Some(1), Message::Bind(bind));
        self.answer(client, |message| match message {
            Message::BindResponse(answer) => Flow {
                client,
                id: answer.flow_id.unwrap(),
            },
            other => panic!("{other:?}"),
        })
    }

    /// Binds on a new connection.
    pub(crate) fn bind(&mut self, bind: Bind<'_>) -> Flow {
        let client = self.client();
        self.bind_on(client, bind).unwrap()
    }

    pub(crate) fn unbind(&mut self, flow: Flow) {
        let request = Unbind {
            flow_id: flow.id,
            endpoint_error_id: None,
        };
        let answer = self.ask(flow.client, Message::Unbind(request));
        assert!(answer.ends_with("unbind 200 OK"), "{answer}");
    }

    pub(crate) fn take(&mut self, flow: Flow) -> Vec<Delivery> {
        self.run();
        self.taken(flow)
    }

    pub(crate) fn taken(&mut self, flow: Flow) -> Vec<Delivery> {
        let frames = self.frames(flow.client);
        let deliveries = frames.iter().map(|frame| {
            let delivery = delivery(frame).unwrap_or_else(|| panic!("{}", line(frame)));
            assert_eq!(delivery.header.flow_id, Some(flow.id));
            delivery
        });
        deliveries.collect()
    }

    pub(crate) fn ack(&mut self, flow: Flow, received: u64, window: u8, ranges: &[AckRange]) {
        let ack = Ack {
            flow_id: flow.id,
            last_id_acked: received,
            window: Some(window),
            ranges: ranges.into(),
            ..Ack::default()
        };
        self.tell(flow.client, None, Message::Ack(ack));
    }

    pub(crate) fn settle(&mut self, flow: Flow, first: u64, last: u64, outcome: Outcome) {
        let range = AckRange {
            first,
            last,
            outcome,
        };
        self.ack(flow, last, 255, &[range]);
    }

    pub(crate) fn accept(&mut self, flow: Flow, first: u64, last: u64) {
        self.settle(flow, first, last, Outcome::Accepted);
    }

    /// Consumes all that the queue holds, from a client that then leaves.
    pub(crate) fn drain(&mut self, name: &str) -> Vec<String> {
        let (flow, mut drained) = (self.bind(to(name)), Vec::new());
        while let deliveries @ [.., last] = &self.take(flow)[..] {
            self.accept(flow, 0, last.id);
            drained.extend(deliveries.iter().map(|it| it.text.clone()));
        }
        self.cut(flow.client);
        drained
    }
}

fn verdict(response: Response<'_>) -> String {
    format!("{} {}", response.code, response.text)
}

fn delivery(bytes: &[u8]) -> Option<Delivery> {
    let frame = Frame::parse(bytes).unwrap();
    let message = MessageView::parse(frame).ok()?;
    let header = message.guaranteed_header().unwrap()?;
    let earlier = header.redelivery_count.unwrap_or(0);
    assert_eq!(header.redelivered, earlier > 0);
    let marks = "'".repeat(earlier as usize);
    Some(Delivery {
        header,
        id: header.message_id,
        text: format!("{}{marks}", Text::from_bytes(message.attachment())),
    })
}

fn line(bytes: &[u8]) -> String {
    let frame = Frame::parse(bytes).unwrap();
    if frame.protocol() != Protocol::ASSURED_CTRL {
        return delivery(bytes).map_or_else(|| describe(bytes), |delivery| delivery.text);
    }
    let message = AssuredCtrl::parse(frame).unwrap().message;
    let response = message.response().unwrap_or_default();
    match message {
        Message::Ack(ack) if ack.retransmit_request => {
            format!("resend after {}", ack.last_id_acked)
        }
        Message::Ack(ack) if response.is_ok() => format!("ack {}", ack.last_id_acked),
        Message::Ack(ack) => format!("nack {} {}", ack.last_id_acked, verdict(response)),
        Message::UnbindResponse(_) => format!("unbind {}", verdict(response)),
        Message::ClosePublisher(_) => format!("close {}", response.code),
        Message::FlowUpdate(update) => format!("active {}", update.active.unwrap()),
        _ => verdict(response),
    }
}
