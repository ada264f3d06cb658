//! A broker whose frames are damaged at random, among others that are out of place.

use std::collections::HashMap;
use std::mem::take;
use std::time::Duration;

use fastrand::Rng;
use spinwire::{Flow, FlowState, OwnedMessage, Settlement, TransactedSession};
use spinwire_codec::assured::{
    Ack, AssuredCtrl, Message, OpenPublisherResponse, Outcome, TransactionResponse, UnbindResponse,
};
use spinwire_codec::{Frame, Protocol, Response};

use crate::frames::{
    EVERYTHING, USUAL, bound_as, control, delivery, grant, header_of, id_of, offer, verdict,
};
use crate::manual;
use crate::play::RECORDED;
use crate::rig::Rig;

const SEEDS: u64 = 300;
const STEPS: usize = 300;

/// The flows of the recordings, so that a stray frame often finds one.
const FLOW: u32 = 21;
const TRANSACTED_FLOW: u32 = 22;

/// How much was checked, to show that the damage leaves enough working.
#[derive(Debug, Default)]
struct Tally {
    acknowledged: u64,
    outcomes: u64,
    verdicts: u64,
}

struct World<'a> {
    rig: Rig,
    random: Rng,
    flow: Flow,
    transacted: TransactedSession,
    /// The last id sent on each flow since its bind, and on any.
    previous_ids: HashMap<u32, u64>,
    last_id: u64,
    held: Vec<OwnedMessage>,
    settled: Vec<(u64, Outcome)>,
    published: u64,
    concluded: u64,
    tally: &'a mut Tally,
}

impl<'a> World<'a> {
    fn new(seed: u64, tally: &'a mut Tally) -> Self {
        let mut random = Rng::with_seed(seed);
        let capabilities = random.choice([USUAL, EVERYTHING]).unwrap();
        let mut rig = Rig::connect(offer(capabilities, random.u8(2..=4)), "");
        rig.is_detached = random.bool();
        let mut transacted = rig.session().start_open_transacted().unwrap();
        transacted.start_bind("q2").unwrap();
        Self {
            flow: rig.bind(manual().max_unsettled(random.u32(1..200))),
            rig,
            random,
            transacted,
            previous_ids: HashMap::new(),
            last_id: 100,
            held: Vec::new(),
            settled: Vec::new(),
            published: 0,
            concluded: 0,
            tally,
        }
    }

    fn step(&mut self) {
        match self.random.u8(..32) {
            0..8 => self.deliver(FLOW),
            8..11 => self.deliver(TRANSACTED_FLOW),
            11..18 => self.settle_one(),
            18..21 => self.publish(),
            21..24 => self.transact(),
            24..28 => {
                let strays = RECORDED.iter().filter(|frame| frame.is_from_broker);
                let stray = self.random.choice(Vec::from_iter(strays)).unwrap();
                self.send(stray.bytes.clone());
            }
            28..31 => (self.rig).wait(Duration::from_millis(1 << self.random.u8(..15))),
            _ => self.rig.cut(),
        }
        self.rig.run();
        for frame in take(&mut self.rig.sent) {
            self.serve(&frame);
        }
        self.held.append(&mut self.rig.application.messages);
        for (token, _) in self.rig.outcomes() {
            assert_eq!(token, self.concluded, "one outcome each, in order");
            assert!(token < self.published);
            self.concluded += 1;
            self.tally.outcomes += 1;
        }
        match self.flow.state() {
            FlowState::Down(_) => self.flow = self.rig.bind(manual().max_unsettled(50)),
            FlowState::Stopped => self.flow.start(),
            _ => {}
        }
    }

    /// Damage to the fixed header is rarer, since it spoils the rest of the connection.
    fn send(&mut self, mut frame: Vec<u8>) {
        while self.random.u8(..6) == 0 {
            let start = if self.random.u8(..10) == 0 { 0 } else { 12 };
            let at = self.random.usize(start..frame.len());
            frame[at] = match self.random.u8(..4) {
                0 => 0,
                1 => u8::MAX,
                2 => self.random.u8(..),
                _ => frame[at] ^ 1 << self.random.u8(..8),
            };
        }
        self.rig.write(&frame);
    }

    fn deliver(&mut self, flow_id: u32) {
        self.last_id += self.random.u64(1..3);
        let previous_id = self.previous_ids.insert(flow_id, self.last_id);
        self.send(delivery(flow_id, previous_id.unwrap_or(0), self.last_id));
    }

    fn settle_one(&mut self) {
        if self.held.is_empty() {
            return;
        }
        let message = self.held.swap_remove(self.random.usize(..self.held.len()));
        let (settlement, outcome) = match self.random.u8(..6) {
            0 => (Settlement::Failed, Outcome::Failed),
            1 => (Settlement::Rejected, Outcome::Rejected),
            _ => (Settlement::Accepted, Outcome::Accepted),
        };
        // A damaged frame may have lost the flag that makes it a guaranteed one.
        if message.message().settle(settlement).is_ok() {
            self.settled.push((id_of(&message), outcome));
        }
    }

    fn publish(&mut self) {
        let sent = (self.rig.session()).try_publish_guaranteed("t/a", b"hi", self.published);
        self.published += u64::from(sent.is_ok());
    }

    fn transact(&mut self) {
        self.tally.verdicts += u64::from(self.transacted.poll_verdict().is_some());
        match self.random.u8(..6) {
            0 => self.transacted.start_commit(),
            1 => self.transacted.start_rollback(),
            2 => drop((self.transacted).try_publish(self.rig.session(), "t/a", b"hi")),
            _ => drop(self.transacted.try_receive()),
        }
    }

    fn serve(&mut self, frame: &[u8]) {
        if Frame::parse(frame).unwrap().protocol() == Protocol::MESSAGE {
            let header = header_of(frame);
            let ack = verdict(header.flow_id.unwrap_or(0), header.message_id, Response::OK);
            return self.send(self.rig.encode(None, ack));
        }
        let request = control(frame).unwrap();
        if let Some(answer) = self.answer(request) {
            self.send(self.rig.encode(request.tag, answer));
        }
    }

    fn answer(&mut self, request: AssuredCtrl<'_>) -> Option<Message<'static>> {
        Some(match request.message {
            Message::OpenPublisher(open) => Message::OpenPublisherResponse(OpenPublisherResponse {
                flow_id: Some(open.transacted_session_id.map_or(7, |_| 8)),
                last_id_acked: Some(open.last_id_acked),
                transacted_session_id: open.transacted_session_id,
                ..grant(open.window)
            }),
            Message::Bind(bind) => {
                let flow_id = bind.transacted_session_id.map_or(FLOW, |_| TRANSACTED_FLOW);
                self.previous_ids.remove(&flow_id);
                Message::BindResponse(bound_as(flow_id))
            }
            Message::Unbind(unbind) => Message::UnbindResponse(UnbindResponse {
                response: Response::OK,
                flow_id: unbind.flow_id,
                endpoint_error_id: None,
            }),
            Message::Transaction(asked) => {
                self.previous_ids.remove(&TRANSACTED_FLOW);
                Message::TransactionResponse(TransactionResponse {
                    response: Response::OK,
                    operation: asked.operation.response(request.version),
                    session_id: 3,
                    session_name: Some("txs-1".into()),
                    state: None,
                    ids: asked.ids,
                    publishers: Default::default(),
                })
            }
            Message::Ack(ack) => {
                self.check(ack);
                return None;
            }
            _ => return None,
        })
    }

    fn check(&mut self, ack: Ack<'_>) {
        for range in ack.ranges.iter() {
            assert!(range.first <= range.last, "{range:?}");
            for id in range.first..=range.last {
                let is_settled = self.settled.contains(&(id, range.outcome));
                assert!(is_settled, "{range:?} covers {id}");
                self.tally.acknowledged += 1;
            }
        }
    }
}

#[test]
fn damaged_frames_cause_no_panic_and_no_ack_of_what_was_not_settled() {
    let mut tally = Tally::default();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut world = World::new(seed, &mut tally);
        (0..STEPS).for_each(|_| world.step());
    }
    let least = tally.acknowledged.min(tally.outcomes).min(tally.verdicts);
    assert!(least > SEEDS, "{tally:?}");
}
