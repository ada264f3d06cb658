//! Consuming: a message leaves its queue when the application is done with it, and only then.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use spinwire::{
    AckMode, Context, Error, Event, FlowConfig, FlowState, Handler, Message, Outgoing, Receipt,
    Settlement, StaleReceipt,
};
use spinwire_broker::QueueConfig;
use spinwire_tests::{Mode, PATIENCE, assert_matches, eventually, number_of, numbered, together};

use crate::rig::Rig;
use crate::{Count, QUEUE, RECEIVER_MODES, Steps, manual, number, to_queue, without_timers};

const ACK_MODES: [AckMode; 4] = [
    AckMode::OnReceipt,
    AckMode::AfterHandler,
    AckMode::Lazy,
    AckMode::Manual,
];
const DEAD_MESSAGES: &str = "#DEAD_MSG_QUEUE";
const LONGEST_TIMER: Duration = Duration::from_millis(1500);

#[test]
fn each_ack_mode_empties_the_queue_in_order() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        for ack_mode in ACK_MODES {
            rig.fill(0..1000, 30);
            let flow = client
                .bind(FlowConfig::new(QUEUE).ack_mode(ack_mode))
                .unwrap();
            for expected in 0..1000 {
                let message = client.message();
                assert_eq!(number(&message), expected);
                let message = message.message();
                assert!(message.flow() == Some(&flow) && !message.is_redelivered());
                if ack_mode == AckMode::Manual {
                    message.settle(Settlement::Accepted).unwrap();
                }
            }
            client.unbind(&flow).unwrap();
            assert_eq!(
                (rig.depth(), flow.state()),
                (0, FlowState::Closed),
                "{ack_mode:?}"
            );
        }
    });
}

#[test]
fn while_its_handler_runs_a_message_is_acknowledged_only_on_receipt() {
    for ack_mode in ACK_MODES {
        let rig = Rig::new();
        rig.fill([0], 8);
        let mut client = rig.connect(Mode::Detached, "");
        client
            .bind(FlowConfig::new(QUEUE).ack_mode(ack_mode))
            .unwrap();
        let (mut receiver, mut depth) = (client.take_receiver(), None);
        assert!(receiver.wait(PATIENCE));
        receiver.poll(|_, _| {
            client.round_trip();
            depth = Some(rig.depth());
        });
        assert_eq!(
            depth,
            Some((ack_mode != AckMode::OnReceipt).into()),
            "{ack_mode:?}"
        );
    }
}

#[test]
fn a_lone_message_is_delivered_and_acknowledged_without_a_timer() {
    Rig::each(|rig, mode| {
        let (mut client, mut publisher) = (rig.connect(mode, ""), rig.bystander(Mode::Detached));
        client
            .bind(FlowConfig::new(QUEUE).ack_timer(LONGEST_TIMER))
            .unwrap();
        without_timers(|number| {
            publisher.enqueue(QUEUE, [number], 8);
            client.expect([number]);
            match mode {
                // Its thread must drive it again.
                Mode::DetachedDispatch => client.run_until(|_| rig.depth() == 0),
                _ => eventually(|| rig.depth() == 0),
            }
        });
    });
}

/// With room for one message, nothing but the settlement can bring the next.
#[test]
fn a_lone_settlement_from_another_thread_wakes_the_reactor() {
    Rig::each(|rig, mode| {
        rig.fill(0..300, 8);
        let mut client = rig.connect(mode, "");
        let flow = client
            .bind(manual().max_unsettled(1).ack_timer(LONGEST_TIMER))
            .unwrap();
        let (to_worker, work) = mpsc::channel();
        let receive = || {
            without_timers(|number| to_worker.send(client.receipts([number])[0]).unwrap());
            drop(to_worker);
        };
        let settle = move || {
            work.iter()
                .try_for_each(|it| flow.settle(it, Settlement::Accepted))
        };
        together(receive, settle).1.unwrap();
        client.close();
        assert_eq!(rig.depth(), 0);
    });
}

#[test]
fn lazy_acks_leave_at_the_timer() {
    const TIMER: Duration = Duration::from_millis(100);
    Rig::each(|rig, mode| {
        rig.fill(0..10, 8);
        let (mut client, start) = (rig.connect(mode, ""), Instant::now());
        client
            .bind(
                FlowConfig::new(QUEUE)
                    .ack_mode(AckMode::Lazy)
                    .ack_timer(TIMER),
            )
            .unwrap();
        client.expect(0..10);
        client.run_until(|_| rig.depth() == 0);
        assert!(start.elapsed() >= TIMER * 9 / 10, "they did not wait");
    });
}

#[test]
fn lazy_acks_leave_at_the_threshold_and_at_the_close() {
    Rig::each(|rig, mode| {
        rig.fill(0..1200, 8);
        let mut client = rig.connect(mode, "");
        let lazy = FlowConfig::new(QUEUE)
            .ack_mode(AckMode::Lazy)
            .ack_timer(LONGEST_TIMER);
        client.bind(lazy.window(10).ack_threshold(75)).unwrap();
        without_timers(|round| client.expect(4 * round..4 * round + 4));
        client.close();
        assert_eq!(rig.depth(), 0);
    });
}

#[test]
fn neither_a_neighbours_ack_nor_an_unbind_nor_closing_acknowledges() {
    Rig::each(|rig, mode| {
        rig.fill(0..10, 8);
        let mut client = rig.connect(mode, "");
        let flow = client.bind(manual()).unwrap();
        for receipt in client.receipts(0..10).into_iter().skip(1).step_by(2) {
            flow.settle(receipt, Settlement::Accepted).unwrap();
        }
        client.unbind(&flow).unwrap();
        client.bind(manual()).unwrap();
        for expected in [0, 2, 4, 6, 8] {
            let again = client.message();
            assert_eq!(
                (number(&again), again.message().is_redelivered()),
                (expected, true)
            );
        }
        client.close();
        rig.expect(QUEUE, [0, 2, 4, 6, 8]);
    });
}

#[test]
fn messages_that_were_never_polled_stay_on_the_queue() {
    for ack_mode in ACK_MODES {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            rig.fill(0..10, 8);
            let mut client = rig.connect(mode, "");
            client
                .bind(FlowConfig::new(QUEUE).ack_mode(ack_mode))
                .unwrap();
            client.round_trip();
            assert_eq!(client.counters().messages_received, 10);
            client.close();
            assert_eq!(rig.depth(), 10, "{ack_mode:?}");
        });
    }
}

#[test]
fn a_dropped_receiver_stops_the_flow_and_acknowledges_nothing() {
    for (ack_mode, is_dropped_first) in ACK_MODES
        .into_iter()
        .flat_map(|it| [(it, true), (it, false)])
    {
        Rig::each_of(RECEIVER_MODES, |rig, mode| {
            rig.fill(0..1000, 8);
            let mut client = rig.connect(mode, "");
            let receiver = Some(client.take_receiver()).filter(|_| !is_dropped_first);
            let flow = client
                .bind(FlowConfig::new(QUEUE).ack_mode(ack_mode))
                .unwrap();
            client.round_trip();
            drop(receiver);
            client.run_until(|_| flow.state() == FlowState::Stopped);
            assert!(client.counters().unhandled > 0);
            client.close();
            assert_eq!(rig.depth(), 1000, "{ack_mode:?}");
        });
    }
}

#[test]
fn with_no_on_message_the_flow_stops() {
    #[derive(Clone, Default)]
    struct Stops(Count);

    impl Handler for Stops {
        fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
            match event {
                Event::FlowStopped {
                    reason: Error::NoHandler,
                    ..
                } => _ = self.0.add(),
                other => assert_matches!(other, Event::Unhandled(_)),
            }
        }
    }

    for ack_mode in ACK_MODES {
        Rig::each(|rig, mode| {
            println!("{ack_mode:?}");
            rig.fill(0..1000, 8);
            let stops = Stops::default();
            let mut client = rig.connect_with(mode, "", stops.clone());
            let flow = client
                .bind(FlowConfig::new(QUEUE).ack_mode(ack_mode).window(10))
                .unwrap();
            client.dispatch_until(|stops| stops.0.get() > 0);
            assert_eq!(flow.state(), FlowState::Stopped);
            client.close_and_dispatch();
            assert_eq!(stops.0.get(), 1);
            // On receipt, those under way are acknowledged before it shows that nobody takes them.
            let least = if ack_mode == AckMode::OnReceipt {
                900
            } else {
                1000
            };
            assert!(rig.depth() >= least);
        });
    }
}

#[test]
fn after_three_redeliveries_or_a_rejection_a_message_is_dead() {
    Mode::each(|mode| {
        let limited = QueueConfig {
            max_redelivery: 3,
            ..QueueConfig::new(QUEUE)
        };
        let rig = Rig::with([limited, QueueConfig::new(DEAD_MESSAGES)]);
        let mut client = rig.connect(mode, "");
        let seen = [(); 3].map(|()| Count::default());
        let counts = seen.clone();
        let judge = move |message: &Message<'_>, _: &mut Context<'_>| {
            let number = number_of(message.attachment());
            assert_eq!(message.is_redelivered(), counts[number as usize].add() > 0);
            match number {
                0 => Ok(message.settle(Settlement::Rejected)?),
                1 => Ok(message.settle(Settlement::Failed)?),
                _ => Err("the handler's own failure".into()),
            }
        };
        client.bind_with(QUEUE, judge).unwrap();
        for number in 0..3 {
            let payload = numbered(number, 8);
            let eligible = Outgoing::bytes(&payload).dmq_eligible(true);
            client
                .publish_confirmed(to_queue(), eligible, PATIENCE)
                .unwrap();
            client.run_until(|_| rig.depth() == 0);
        }
        assert_eq!(seen.map(|count| count.get()), [1, 4, 4]);
        rig.expect(DEAD_MESSAGES, 0..3);
        // A rebind would have been an event.
        client.expect_nothing();
    });
}

#[test]
fn a_worker_settles_5000_receipts_shuffled() {
    assert_eq!(size_of::<Receipt>(), 16);
    Rig::each(|rig, mode| {
        rig.fill(0..5000, 500);
        // Far too small for the messages, were they held.
        let mut client = rig.connect(mode, "dispatch_ring_size=256k&overflow_budget=0");
        let flow = client.bind(manual()).unwrap();
        let mut receipts = client.receipts(0..5000);
        assert_eq!(rig.depth(), 5000);
        fastrand::Rng::with_seed(1).shuffle(&mut receipts);
        let settle = || {
            receipts
                .iter()
                .try_for_each(|&it| flow.settle(it, Settlement::Accepted))
        };
        together(|| client.run_until(|_| rig.depth() == 0), settle)
            .1
            .unwrap();
        client.expect_nothing();
        assert_eq!(rig.broker().counters().deliveries, 5000);
    });
}

#[test]
fn a_receipt_works_once_even_when_threads_race_for_it() {
    let rig = Rig::new();
    rig.fill(0..5000, 8);
    let mut client = rig.connect(Mode::Detached, "");
    let flow = client.bind(manual()).unwrap();
    let receipts = client.receipts(0..5000);
    let settle = || {
        receipts
            .iter()
            .filter(|&&it| flow.settle(it, Settlement::Accepted).is_ok())
            .count()
    };
    let (here, there) = together(settle, settle);
    assert_eq!(here + there, 5000);
    eventually(|| rig.depth() == 0);
}

#[test]
fn an_old_receipt_settles_nothing_on_a_new_flow() {
    Rig::each(|rig, mode| {
        rig.fill([0], 8);
        let mut client = rig.connect(mode, "");
        let old = client.bind(manual()).unwrap();
        let stale = client.receipts([0])[0];
        client.unbind(&old).unwrap();
        let new = client.bind(manual()).unwrap();
        let fresh = client.receipts([0])[0];
        for (flow, receipt) in [(&old, stale), (&new, stale), (&old, fresh)] {
            assert_eq!(
                flow.settle(receipt, Settlement::Accepted),
                Err(StaleReceipt)
            );
        }
        client.expect_nothing();
        assert_eq!(rig.depth(), 1);
        client.close();
        assert_eq!(new.settle(fresh, Settlement::Accepted), Err(StaleReceipt));
    });
}

#[test]
fn one_message_is_held_while_a_million_others_pass() {
    const OTHERS: u64 = 1_000_000;
    let rig = Rig::new();
    rig.fill([0], 8);
    let mut client = rig.bystander(Mode::Detached);
    let (keep, kept) = mpsc::channel();
    let seen = Count::default();
    let count = seen.clone();
    let hold_the_first = move |message: &Message<'_>, _: &mut Context<'_>| match count.add() {
        0 => Ok(keep.send(message.receipt().unwrap())?),
        _ => Ok(message.settle(Settlement::Accepted)?),
    };
    let flow = client
        .bind_with(manual().max_unsettled(500), hold_the_first)
        .unwrap();
    let mut publisher = rig.bystander(Mode::Detached);
    drop(publisher.take_receiver());
    for tenth in 1..=10 {
        for _ in 0..OTHERS / 10 {
            publisher
                .publish_guaranteed(to_queue(), Outgoing::default(), 0)
                .unwrap();
        }
        client.dispatch_until(|_| seen.get() > tenth * OTHERS / 10);
    }
    client.run_until(|_| rig.depth() == 1);
    flow.settle(kept.recv().unwrap(), Settlement::Accepted)
        .unwrap();
    client.run_until(|_| rig.depth() == 0);
    assert_eq!(seen.get(), OTHERS + 1);
}
