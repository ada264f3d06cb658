//! Many threads, many sessions, and the ways to wait.

use std::thread;

use spinwire::{Reactor, Receiver, Session, WaitStrategy};
use spinwire_tests::{Client, Mode, PATIENCE, broker, eventually, number_of, numbered, url};

use crate::{SENDING_MODES, echo_service, subscriber};

/// Passes each of the next `count` messages or more to `check`.
fn receive(receiver: &mut Receiver, count: u64, mut check: impl FnMut(&spinwire::Message<'_>)) {
    let mut received = 0;
    while received < count {
        assert!(receiver.wait(PATIENCE), "only {received} came");
        receiver.poll(|message, _| {
            check(message);
            received += 1;
        });
    }
}

#[test]
fn five_threads_each_keep_their_order_and_share_one_sequence() {
    const EACH: u64 = 100_000;
    let broker = broker();
    let settings = url(
        &broker.url(),
        "generate_sequence_number=on&send_ring_size=64k",
    );
    let (mut session, mut receiver) = Session::connect(settings).unwrap();
    session.subscribe("data").unwrap();
    thread::scope(|scope| {
        for thread in 0..5 {
            let mut session = session.clone();
            scope.spawn(move || {
                for number in thread * EACH..(thread + 1) * EACH {
                    let words = [number.to_le_bytes(); 4];
                    let payload = words[..=number as usize % 4].as_flattened();
                    session.publish("data", payload).unwrap();
                }
            });
        }
        let (mut next, mut sequence) = ([0; 5], 0);
        receive(&mut receiver, 5 * EACH, |message| {
            let number = number_of(message.attachment());
            let words = [number.to_le_bytes(); 4];
            assert_eq!(
                message.attachment(),
                words[..=number as usize % 4].as_flattened()
            );
            let next = &mut next[(number / EACH) as usize];
            assert_eq!(number % EACH, *next);
            (*next, sequence) = (*next + 1, sequence + 1);
            assert_eq!(message.headers().unwrap().sequence_number, Some(sequence));
        });
    });
}

#[test]
fn each_wait_strategy_carries_messages_and_replies_through_full_rings() {
    let broker = broker();
    let _service = echo_service(&broker.url());
    let by = |wait| format!("reactor_wait={wait}&send_wait={wait}&dispatch_wait={wait}");
    let presets = ["latency", "throughput"].map(|goal| format!("optimize_for={goal}"));
    for waits in WaitStrategy::ALL.map(by).into_iter().chain(presets) {
        println!("{waits}");
        Mode::each_of(SENDING_MODES, |mode| {
            let settings = format!("send_ring_size=1k&dispatch_ring_size=1k&{waits}");
            let mut client = subscriber(mode, &broker.url(), &settings);
            client.send("data", 0..20, 100);
            client.expect(0..20);
            client.request("echo", "ping".into(), PATIENCE).unwrap();
            assert!(client.close().is_clean());
        });
    }
}

#[test]
fn a_lone_message_never_waits_for_another() {
    let broker = broker();
    Mode::each_of(&[Mode::Inline, Mode::Detached], |mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        for number in 0..3000 {
            client.send("data", [number], 8);
            client.expect([number]);
        }
    });
}

/// A reactor tries a few sockets directly, and asks the kernel about more.
#[test]
fn a_stalled_session_holds_up_no_other_on_its_reactor() {
    for (wait, count) in [
        (WaitStrategy::Block, 2),
        (WaitStrategy::Block, 20),
        (WaitStrategy::Sleep, 5),
    ] {
        let broker = broker();
        let reactor = Reactor::spawn(wait, None).unwrap();
        let connect = |_| {
            let settings = url(&broker.url(), "dispatch_ring_size=16k&send_ring_size=16k");
            let (mut session, receiver) = reactor.connect(settings).unwrap();
            session.subscribe("data").unwrap();
            receiver
        };
        let mut receivers: Vec<_> = (0..count).map(connect).collect();
        drop(reactor);
        for number in 0..1000 {
            let stalled = receivers[0].session();
            stalled.publish("data", &numbered(number, 500)[..]).unwrap();
        }
        // Each stays stalled until all those after it have had everything.
        for receiver in receivers.iter_mut().rev() {
            let mut numbers = 0..;
            receive(receiver, 1000, |message| {
                assert_eq!(Some(number_of(message.attachment())), numbers.next());
            });
        }
    }
}

#[test]
fn sessions_come_and_go_on_eight_threads() {
    let broker = broker();
    let reactor = Reactor::spawn(WaitStrategy::Block, None).unwrap();
    thread::scope(|scope| {
        for thread in 0..8 {
            let (topic, hosts, reactor) = (format!("thread/{thread}"), broker.url(), &reactor);
            scope.spawn(move || {
                for mode in Mode::ALL.repeat(2) {
                    let mut client = Client::connect(mode, &hosts, "");
                    client.subscribe(&topic).unwrap();
                    let (mut shared, _) = reactor.connect(url(&hosts, "")).unwrap();
                    shared.publish(&topic, &numbered(thread, 8)[..]).unwrap();
                    client.expect([thread]);
                }
            });
        }
    });
    eventually(|| broker.counters().connections == 0);
}
