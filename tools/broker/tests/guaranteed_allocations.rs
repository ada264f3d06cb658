//! Counts `malloc` over the whole process, so this program holds a single test.

mod support;

use spinwire_alloc_counter::allocations;
use spinwire_broker::protocol::{BrokerCore, ConnectionId};
use spinwire_broker::{BrokerConfig, DEFAULT_VPN, QueueConfig};
use spinwire_codec::assured::{
    Ack, AckRange, AssuredCtrl, Bind, Endpoint, Message, OpenPublisher, Outcome,
};
use spinwire_codec::{Frame, Login};
use spinwire_runtime::Nanos;
use spinwire_runtime::log::{Folder, Worker};
use support::{control, encode, guaranteed};

const ROUNDS: u64 = 200;
const BATCH: u64 = 100;

struct Driver {
    core: BrokerCore,
    worker: Option<Worker>,
    client: ConnectionId,
    output: Vec<u8>,
}

impl Driver {
    fn exchange(&mut self, input: &[u8]) -> &[u8] {
        self.output.clear();
        self.core.handle_input(self.client, Nanos(0), input);
        loop {
            self.core.handle_timeout(Nanos(0));
            let before = self.output.len();
            for part in self.core.output(self.client) {
                self.output.extend_from_slice(&part);
            }
            (self.core).handle_sent(self.client, self.output.len() - before);
            if !self.worker.as_mut().is_some_and(Worker::work) {
                return &self.output;
            }
        }
    }

    fn flow_id(&mut self, request: Message<'_>) -> u32 {
        let answer = Frame::parse(self.exchange(&control(None, request))).unwrap();
        match AssuredCtrl::parse(answer).unwrap().message {
            Message::OpenPublisherResponse(answer) => answer.flow_id.unwrap(),
            Message::BindResponse(answer) => answer.flow_id.unwrap(),
            other => panic!("{other:?}"),
        }
    }
}

#[test]
fn publishing_and_consuming_allocate_nothing_once_warm() {
    let folder = tempfile::tempdir().unwrap();
    let config = BrokerConfig {
        queues: vec![QueueConfig::new("q")],
        segment_size: 256 << 10,
        ..BrokerConfig::default()
    };
    let storage = Box::new(Folder::open(&folder).unwrap());
    let (on_disk, worker) = BrokerCore::open(config.clone(), 1, storage).unwrap();
    let in_memory = BrokerCore::new(config, 1).unwrap();
    for (mut core, worker) in [(in_memory, None), (on_disk, Some(worker))] {
        let mut driver = Driver {
            client: core.connect(Nanos(0), "test"),
            core,
            worker,
            output: Vec::new(),
        };
        driver.exchange(&encode(&Login::default()));
        let publisher = driver.flow_id(Message::OpenPublisher(OpenPublisher::default()));
        let flow_id = driver.flow_id(Message::Bind(Bind::new(Endpoint::Queue("q".into()), 255)));
        let everything = [AckRange {
            first: 0,
            last: u64::MAX,
            outcome: Outcome::Accepted,
        }];
        let ack = Ack {
            flow_id,
            ranges: everything[..].into(),
            ..Ack::default()
        };
        let (ack, payload) = (control(None, Message::Ack(ack)), "x".repeat(100));
        let message = |id| guaranteed(publisher, id, "#P2P/QUE/q", &payload, false);
        let batch = |round| (1..=BATCH).flat_map(move |n| message(round * BATCH + n));
        let batches: Vec<Vec<u8>> = (0..ROUNDS).map(|round| batch(round).collect()).collect();

        let (warm_up, measured) = batches.split_at(batches.len() / 2);
        let [while_warming, once_warm] = [warm_up, measured].map(|batches| {
            let before = allocations().unwrap();
            for batch in batches {
                driver.exchange(batch);
                driver.exchange(&ack);
            }
            allocations().unwrap() - before
        });
        assert_ne!(while_warming, 0, "the counter misses the warm-up");
        assert_eq!(once_warm, 0);
        assert_eq!(driver.core.counters().deliveries, ROUNDS * BATCH);
        assert_eq!(driver.core.queue_status(DEFAULT_VPN, "q").unwrap().depth, 0);
    }
}
