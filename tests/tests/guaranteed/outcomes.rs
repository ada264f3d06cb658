//! Publishing: each message that is accepted ends in exactly one outcome.

use std::iter;
use std::thread;
use std::time::{Duration, Instant};

use spinwire::{
    Context, DeliveryMode, Destination, Error, Event, Handler, Message, Outgoing, PublishError,
    SendError, WaitStrategy,
};
use spinwire_broker::QueueConfig;
use spinwire_tests::{
    Client, Mode, PATIENCE, Recorder, Seen, assert_matches, eventually, number_of, numbered,
    together,
};

use crate::rig::Rig;
use crate::{
    BRIEF, Count, MISSING, QUEUE, RECEIVER_MODES, Steps, refusal, to_queue, without_timers,
};

fn no_such_queue() -> PublishError {
    PublishError::Rejected(refusal(400, "Queue Not Found"))
}

/// Takes the outcomes out of all that has been recorded.
fn outcomes(recorder: &Recorder) -> Vec<(u64, Result<(), PublishError>)> {
    let outcome = |seen| match seen {
        Seen::Outcome(token, outcome) => Some((token, outcome)),
        _ => None,
    };
    iter::from_fn(|| recorder.take())
        .filter_map(outcome)
        .collect()
}

#[test]
fn outcomes_come_in_the_order_of_publishing_with_their_tokens() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        let ways = [
            (to_queue(), Ok(())),
            (Destination::queue(MISSING), Err(no_such_queue())),
            (Destination::topic("unmatched"), Ok(())),
        ];
        let sends = || (0..900).zip(ways.iter().cycle());
        for (number, &(to, _)) in sends() {
            let payload = numbered(number, 20);
            client
                .publish_guaranteed(to, Outgoing::bytes(&payload), !number)
                .unwrap();
        }
        for (number, (_, outcome)) in sends() {
            assert_eq!(client.publish_outcome(), (!number, outcome.clone()));
        }
        client.expect_nothing();
        let counters = client.counters();
        assert_eq!(
            (counters.guaranteed_sent, counters.retransmissions),
            (900, 0)
        );
        assert_eq!((counters.acknowledged, counters.rejected), (600, 300));
        assert_eq!(client.close().rejected, 300);
        rig.expect(QUEUE, (0..900).step_by(3));
    });
}

#[test]
fn a_rejected_message_reaches_nobody() {
    let attracting = |name, max_message_size| QueueConfig {
        subscriptions: vec!["data".into()],
        max_message_size,
        ..QueueConfig::new(name)
    };
    let rig = Rig::with([attracting(QUEUE, 1000), attracting("narrow", 100)]);
    let (mut client, mut subscriber) = (rig.connect(Mode::Inline, ""), rig.bystander(Mode::Inline));
    subscriber.subscribe("data").unwrap();
    let mut send = |number, len| {
        client.publish_confirmed("data", Outgoing::bytes(&numbered(number, len)), PATIENCE)
    };
    let too_large = PublishError::Rejected(refusal(400, "Document Is Too Large"));
    assert_eq!(send(0, 500), Err(too_large.into()));
    assert_eq!(send(1, 50), Ok(()));
    rig.expect(QUEUE, [1]);
    subscriber.expect([1]);
}

#[test]
fn a_message_is_persistent_unless_it_says_otherwise() {
    let rig = Rig::with([QueueConfig {
        subscriptions: vec!["data".into()],
        ..QueueConfig::new(QUEUE)
    }]);
    let (mut client, message) = (rig.connect(Mode::Inline, ""), Outgoing::text("buy"));
    client.subscribe("data").unwrap();
    for message in [message, message.persistent(false)] {
        client.publish_confirmed("data", message, PATIENCE).unwrap();
        let own = client.message();
        assert_eq!(own.message().delivery_mode(), DeliveryMode::Direct);
        assert!(own.message().receipt().is_none() && own.message().flow().is_none());
    }
    client.publish("data", message).unwrap();
    client.run_until(|_| rig.depth() == 3);
    let queued = rig.contents(QUEUE);
    let modes = queued.iter().map(|it| it.message().delivery_mode());
    use DeliveryMode::{NonPersistent, Persistent};
    assert_eq!(
        Vec::from_iter(modes),
        [Persistent, NonPersistent, NonPersistent]
    );
}

#[test]
fn the_last_message_of_a_burst_waits_for_no_timer() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        without_timers(|round| {
            let burst = 0..[1, 1, 2, 100][round as usize % 4];
            client.enqueue(QUEUE, burst.clone(), 8);
            client.expect_acknowledged(burst);
        });
    });
}

#[test]
fn every_wait_strategy_carries_outcomes_deliveries_and_acks() {
    for wait in WaitStrategy::ALL {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            let waits = format!("reactor_wait={wait}&send_wait={wait}&dispatch_wait={wait}");
            let mut client = rig.connect(mode, &format!("{waits}&guaranteed_ring_size=1k"));
            client.enqueue(QUEUE, 0..20, 100);
            client.expect_acknowledged(0..20);
            client.bind(QUEUE).unwrap();
            client.expect(0..20);
            client.run_until(|_| rig.depth() == 0);
        });
    }
}

#[test]
fn no_more_than_the_window_awaits_an_answer() {
    for window in [1, 2, 3, 50, 255] {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            let mut client = rig.connect(mode, &format!("publish_window={window}"));
            client.round_trip();
            rig.relay.stall_answers();
            client.enqueue(QUEUE, 0..400, 8);
            client.run_until(|_| rig.depth() >= window);
            assert_matches!(client.await_outcomes(BRIEF), Err(Error::Timeout(_)));
            assert_eq!(client.counters().guaranteed_sent, window);
            rig.relay.heal();
            client.await_outcomes(PATIENCE).unwrap();
            assert_eq!(rig.depth(), 400);
            client.expect_acknowledged(0..400);
        });
    }
}

#[test]
fn a_window_of_zero_turns_publishing_off_and_leaves_consuming() {
    let rig = Rig::new();
    let mut client = rig.connect(Mode::Detached, "publish_window=0");
    assert_eq!(
        client.enqueue_until_refused(8),
        (0, SendError::NoGuaranteedMessaging)
    );
    rig.fill([1], 8);
    client.bind(QUEUE).unwrap();
    client.expect([1]);
}

#[test]
fn a_confirmed_publish_gives_its_outcome_to_the_caller_alone() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "max_requests=1");
        let (message, missing) = (Outgoing::text("buy"), Destination::queue(MISSING));
        without_timers(|round| {
            client
                .publish_confirmed(to_queue(), message, PATIENCE)
                .unwrap();
            assert_eq!(rig.depth(), round + 1);
        });
        let refused = client.publish_confirmed(missing, message, PATIENCE);
        assert_eq!(refused, Err(no_such_queue().into()));
        client.expect_nothing();
    });
}

#[test]
fn a_confirmed_publish_that_times_out_is_still_on_its_way() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        rig.relay.stall();
        for queue in [QUEUE, MISSING] {
            let sent = client.publish_confirmed(Destination::queue(queue), "buy".into(), BRIEF);
            assert_matches!(sent, Err(Error::Timeout(_)));
        }
        rig.relay.heal();
        assert_matches!(client.event(), Event::Rejected { refusal, .. } if refusal.code == 400);
        client.expect_nothing();
        assert_eq!(rig.depth(), 1);
    });
}

#[test]
fn a_full_ring_refuses_or_waits_and_drops_nothing() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "guaranteed_ring_size=4k");
        rig.relay.stall();
        let (accepted, refusal) = client.enqueue_until_refused(100);
        assert_eq!(
            (refusal, client.counters().back_pressured),
            (SendError::BackPressured, 1)
        );
        let watcher = client.handle();
        let heal = || {
            eventually(|| watcher.counters().back_pressured > 1);
            rig.relay.heal();
        };
        together(|| client.enqueue(QUEUE, accepted..2000, 100), heal);
        client.expect_acknowledged(0..2000);
        rig.expect(QUEUE, 0..2000);
    });
}

#[test]
fn a_wait_for_room_ends_with_the_send_timeout() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let mut client = rig.connect(mode, "guaranteed_ring_size=1k&send_timeout=20ms");
        rig.relay.stall();
        let (accepted, _) = client.enqueue_until_refused(100);
        let (start, payload) = (Instant::now(), [0; 100]);
        let sent = client.publish_guaranteed(to_queue(), Outgoing::bytes(&payload), accepted);
        assert_eq!(sent, Err(SendError::BackPressured));
        assert!(start.elapsed() >= BRIEF / 2);
        rig.relay.heal();
        client.expect_acknowledged(0..accepted);
        client.expect_nothing();
    });
}

#[test]
fn sends_are_refused_while_max_outcomes_are_waiting() {
    Rig::each_of(&[RECEIVER_MODES, &[Mode::Inline]].concat(), |rig, mode| {
        let mut client = rig.connect(mode, "max_outcomes=10");
        client.enqueue(QUEUE, 0..10, 8);
        client.await_outcomes(PATIENCE).unwrap();
        assert_eq!(
            client.enqueue_until_refused(8),
            (0, SendError::TooManyOutcomes)
        );
        if mode == Mode::Inline {
            // Only this thread could poll them, so it does not wait.
            let sent = client.publish_guaranteed(to_queue(), "buy".into(), 10);
            assert_eq!(sent, Err(SendError::TooManyOutcomes));
        }
        client.expect_acknowledged(0..10);
        assert_eq!(client.enqueue_until_refused(8).0, 10);
    });
}

#[test]
fn polling_outcomes_wakes_the_sender_that_waits_for_them() {
    Rig::each_of(RECEIVER_MODES, |rig, mode| {
        let mut client = rig.connect(mode, "max_outcomes=1");
        let (mut receiver, mut recorder) = (client.take_receiver(), client.handler.clone());
        let send = move || {
            without_timers(|number| client.enqueue(QUEUE, [number], 8));
            client.close()
        };
        let poll = || {
            while receiver.wait(PATIENCE) {
                // Gives the sender time to fall asleep.
                thread::sleep(Duration::from_micros(200));
                receiver.poll_with(&mut recorder);
            }
        };
        assert!(together(send, poll).0.is_clean());
        assert_eq!(
            outcomes(&recorder),
            Vec::from_iter((0..300).map(|token| (token, Ok(()))))
        );
    });
}

#[test]
fn with_the_receiver_dropped_failures_show_in_the_counters_and_the_report() {
    Rig::each_of(RECEIVER_MODES, |rig, mode| {
        let mut client = rig.connect(mode, "max_outcomes=10");
        client.enqueue(QUEUE, 0..10, 8);
        client.await_outcomes(PATIENCE).unwrap();
        drop(client.take_receiver());
        client.enqueue(MISSING, 0..50, 8);
        client.enqueue(QUEUE, 10..1000, 8);
        client.await_outcomes(PATIENCE).unwrap();
        let counters = client.counters();
        assert_eq!((counters.acknowledged, counters.rejected), (1000, 50));
        assert_eq!(client.close().rejected, 50);
    });
}

#[test]
fn without_on_outcome_a_failure_is_an_event() {
    #[derive(Clone, Default)]
    struct Failures(Count);

    impl Handler for Failures {
        fn on_event(&mut self, event: &Event<'_>, _: &mut Context<'_>) {
            assert_matches!(event, Event::PublishFailed { token: 2, error } if **error == no_such_queue());
            self.0.add();
        }
    }

    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let failures = Failures::default();
        let mut client = rig.connect_with(mode, "", failures.clone());
        for (token, queue) in (1..).zip([QUEUE, MISSING, QUEUE]) {
            client
                .publish_guaranteed(Destination::queue(queue), "buy".into(), token)
                .unwrap();
        }
        client.close_and_dispatch();
        assert_eq!(failures.0.get(), 1);
    });
}

#[test]
fn closing_waits_for_the_last_outcomes() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "close_timeout=1m");
        let recorder = client.handler.clone();
        client.enqueue(QUEUE, 0..3000, 100);
        assert!(client.close_and_dispatch().is_clean());
        assert!(
            outcomes(&recorder)
                .into_iter()
                .eq((0..3000).map(|token| (token, Ok(()))))
        );
        assert_eq!(rig.depth(), 3000);
    });
}

/// Has 10 messages acknowledged, and then 1,000 accepted that the broker never hears of.
fn facing_silence(rig: &Rig, mode: Mode) -> Client {
    let mut client = rig.connect(mode, "close_timeout=50ms");
    client.enqueue(QUEUE, 0..10, 8);
    client.expect_acknowledged(0..10);
    rig.relay.stall();
    client.enqueue(QUEUE, 10..1010, 8);
    client
}

#[test]
fn closing_on_a_silent_peer_leaves_each_message_unconfirmed() {
    Rig::each(|rig, mode| {
        let client = facing_silence(&rig, mode);
        let (recorder, start) = (client.handler.clone(), Instant::now());
        assert_eq!(client.close_and_dispatch().unacknowledged, 1000);
        assert!(start.elapsed() < PATIENCE / 10, "it overran close_timeout");
        let unconfirmed = (10..1010).map(|token| (token, Err(PublishError::Unconfirmed)));
        assert!(outcomes(&recorder).into_iter().eq(unconfirmed));
    });
}

#[test]
fn dropping_a_session_with_a_silent_peer_keeps_the_limit_too() {
    Rig::each(|rig, mode| {
        let client = facing_silence(&rig, mode);
        let start = Instant::now();
        drop(client);
        assert!(start.elapsed() < PATIENCE / 10, "it overran close_timeout");
    });
}

#[test]
fn closing_releases_the_threads_that_wait() {
    let rig = Rig::new();
    let mut client = rig.connect(Mode::Detached, "close_timeout=20ms&guaranteed_ring_size=1k");
    client.round_trip();
    rig.relay.stall();
    let [mut confirming, mut sending, mut awaiting] = [(); 3].map(|()| client.handle());
    thread::scope(|scope| {
        let confirmed = scope.spawn(move || confirming.publish_confirmed("a", "", Duration::MAX));
        client.run_until(|client| client.counters().guaranteed_sent == 1);
        client.enqueue_until_refused(100);
        let sent = scope.spawn(move || sending.publish_guaranteed("a", &[0; 400], 0));
        let awaited = scope.spawn(move || awaiting.await_outcomes(Duration::MAX));
        client.run_until(|client| client.counters().back_pressured == 2);
        client.close();
        assert_eq!(
            confirmed.join().unwrap(),
            Err(PublishError::Unconfirmed.into())
        );
        assert_eq!(sent.join().unwrap(), Err(SendError::NotConnected));
        assert_eq!(awaited.join().unwrap(), Err(Error::NotConnected));
    });
}

/// A large message is still being written when the time to close runs out.
#[test]
fn a_send_that_races_with_the_close_is_refused_or_has_an_outcome() {
    let rig = Rig::with([]);
    for len in [8, 50_000, 4_000_000].repeat(8) {
        let mut client = rig.connect(Mode::Detached, "close_timeout=1ms");
        let (accepted, payload) = (Count::default(), vec![0; len]);
        thread::scope(|scope| {
            for mut session in [client.handle(), client.handle()] {
                let (accepted, payload) = (&accepted, &payload[..]);
                scope.spawn(move || {
                    while session.publish_guaranteed("a", payload, 0).is_ok() {
                        accepted.add();
                    }
                });
            }
            eventually(|| accepted.get() > 0);
            client.handle().close().unwrap();
        });
        let mut receiver = client.take_receiver();
        while receiver.poll_with(&mut client.handler) > 0 {}
        assert_eq!(
            outcomes(&client.handler).len() as u64,
            accepted.get(),
            "of {len} bytes"
        );
    }
}

#[test]
fn five_threads_send_100_000_each_from_the_first_moment() {
    const EACH: u64 = 100_000;

    /// Expects the numbers of each thread, which are equal modulo 5, to come in order.
    #[derive(Clone, Default)]
    struct InOrder([u64; 5]);

    impl InOrder {
        fn note(&mut self, number: u64) {
            let count = &mut self.0[number as usize % 5];
            assert_eq!(number / 5, *count);
            *count += 1;
        }
    }

    impl Handler for InOrder {
        fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
            let number = number_of(message.attachment());
            assert_eq!(message.attachment(), payload(number));
            self.note(number);
        }

        fn on_outcome(&mut self, token: u64, it: Result<(), &PublishError>, _: &mut Context<'_>) {
            assert_eq!(it, Ok(()));
            self.note(token);
        }
    }

    fn payload(number: u64) -> Vec<u8> {
        number.to_le_bytes().repeat(1 + number as usize % 7)
    }

    let rig = Rig::new();
    let connect = || rig.connect_with(Mode::Detached, "", InOrder::default());
    let mut consumer = connect();
    consumer.bind(QUEUE).unwrap();
    let mut publisher = connect();
    thread::scope(|scope| {
        for first in 0..5 {
            let mut session = publisher.handle();
            scope.spawn(move || {
                for number in (first..5 * EACH).step_by(5) {
                    session
                        .publish_guaranteed(to_queue(), &payload(number)[..], number)
                        .unwrap();
                }
            });
        }
        for client in [&mut publisher, &mut consumer] {
            scope.spawn(|| {
                for step in 1..=10 {
                    client.dispatch_until(|seen| seen.0.iter().all(|&it| it >= step * EACH / 10));
                }
            });
        }
    });
    assert!(publisher.close().is_clean() && consumer.close().is_clean());
    assert_eq!(rig.depth(), 0);
}
