//! Local transactions, which here move messages from one queue to another.

use std::ops::Range;
use std::time::Duration;
use std::{iter, thread};

use spinwire::{
    CommitError, Destination, Error, Flow, FlowConfig, FlowState, Outgoing, OwnedMessage,
    SendError, Settlement, StaleReceipt, State, TransactedSession,
};
use spinwire_broker::QueueConfig;
use spinwire_tests::{Client, Mode, PATIENCE, assert_matches, eventually, numbered, together};

use crate::rig::Rig;
use crate::{BRIEF, MISSING, QUEUE, Steps, number, refusal, without_timers};

const FILLS: &str = "fills";

struct Mover {
    transacted: TransactedSession,
    flow: Flow,
    client: Client,
    rig: Rig,
}

impl Mover {
    /// Runs `test` in each of `modes`, with `count` messages waiting.
    fn each_of(modes: &[Mode], count: u64, settings: &str, mut test: impl FnMut(Self)) {
        Mode::each_of(modes, |mode| {
            let rig = Rig::with([QUEUE, FILLS].map(QueueConfig::new));
            rig.fill(0..count, 100);
            let mut client = rig.connect(mode, settings);
            let mut transacted = client.open_transacted().unwrap();
            let flow = client.bind_in(&mut transacted, QUEUE).unwrap();
            test(Self {
                transacted,
                flow,
                client,
                rig,
            });
        });
    }

    fn each(count: u64, test: impl FnMut(Self)) {
        Self::each_of(&Mode::ALL, count, "", test);
    }

    fn receive(&mut self, timeout: Duration) -> Result<Option<OwnedMessage>, Error> {
        self.client.receive_in(&mut self.transacted, timeout)
    }

    fn publish(&mut self, queue: &str, payload: &[u8]) -> Result<(), SendError> {
        let (to, message) = (Destination::queue(queue), Outgoing::bytes(payload));
        self.client.publish_in(&mut self.transacted, to, message)
    }

    /// Receives these messages and publishes their copies. Returns how many were redelivered.
    #[track_caller]
    fn take(&mut self, numbers: Range<u64>) -> u64 {
        let mut redelivered = 0;
        for expected in numbers {
            let order = self.receive(PATIENCE).unwrap().expect("no message came");
            assert_eq!(number(&order), expected);
            self.publish(FILLS, &order.attachment()).unwrap();
            redelivered += u64::from(order.message().is_redelivered());
        }
        redelivered
    }

    fn commit(&mut self) -> Result<(), CommitError> {
        self.client.commit(&mut self.transacted)
    }

    fn rollback(&mut self) -> Result<(), Error> {
        self.client.rollback(&mut self.transacted)
    }

    /// Starts a commit, and returns once it is with the relay.
    fn send_commit(&mut self) {
        let written = self.client.counters().bytes_sent;
        self.transacted.start_commit();
        self.client
            .run_until(|client| client.counters().bytes_sent > written);
    }

    #[track_caller]
    fn expect(&self, left: Range<u64>, moved: Range<u64>) {
        assert_eq!(self.rig.depth(), left.end - left.start);
        self.rig.expect(FILLS, moved);
    }

    /// Moves `numbers` in one transaction, which must leave nothing behind.
    #[track_caller]
    fn finish(&mut self, numbers: Range<u64>) {
        self.take(numbers.clone());
        assert_eq!(self.commit(), Ok(()));
        self.expect(0..0, 0..numbers.end);
    }
}

#[test]
fn nothing_takes_effect_before_the_commit_and_then_just_what_was_taken() {
    Mover::each(10, |mut mover| {
        assert_eq!(mover.take(0..4), 0);
        mover.client.round_trip();
        mover.expect(0..10, 0..0);
        assert_eq!(mover.commit(), Ok(()));
        mover.expect(4..10, 0..4);
        assert_eq!(mover.commit(), Ok(()), "an empty transaction commits too");
        mover.finish(4..10);
        assert_matches!(mover.receive(BRIEF), Ok(None));
        mover.client.expect_nothing();
    });
}

#[test]
fn a_rollback_drops_what_was_published_and_brings_back_what_was_received() {
    Mover::each(10, |mut mover| {
        mover.take(0..4);
        assert_eq!(mover.rollback(), Ok(()));
        mover.expect(0..10, 0..0);
        assert_eq!(mover.take(0..4), 4);
        mover.transacted.start_rollback();
        let mut verdict = None;
        mover.client.run_until(|_| {
            verdict = mover.transacted.poll_verdict();
            verdict.is_some()
        });
        assert_eq!(verdict, Some(Err(CommitError::RolledBackAsAsked)));
        mover.finish(0..10);
    });
}

#[test]
fn a_lone_message_a_commit_and_a_rollback_wait_for_no_timer() {
    Mover::each(0, |mut mover| {
        let mut publisher = mover.rig.bystander(Mode::Detached);
        without_timers(|number| {
            publisher.enqueue(QUEUE, [number], 8);
            mover.take(number..number + 1);
            mover.rollback().unwrap();
            mover.take(number..number + 1);
            mover.commit().unwrap();
        });
        mover.expect(0..0, 0..300);
    });
}

#[test]
fn a_transaction_may_exceed_the_windows_and_the_ring() {
    Mover::each_of(&Mode::ALL, 3000, "guaranteed_ring_size=4k", |mut mover| {
        without_timers(|round| _ = mover.take(10 * round..10 * round + 10));
        assert_eq!(mover.commit(), Ok(()));
        mover.expect(0..0, 0..3000);
    });
}

#[test]
fn large_messages_in_a_transaction_wait_for_no_timer() {
    Mover::each_of(
        &Mode::MAIN,
        0,
        "guaranteed_ring_size=4k&overflow_budget=1",
        |mut mover| {
            without_timers(|number| mover.publish(FILLS, &numbered(number, 5000)).unwrap());
            assert_eq!(mover.commit(), Ok(()));
            mover.expect(0..0, 0..300);
        },
    );
}

#[test]
fn a_message_that_the_broker_will_not_take_fails_the_commit() {
    Mover::each(3, |mut mover| {
        mover.take(0..2);
        mover.publish(MISSING, b"").unwrap();
        mover.take(2..3);
        assert_matches!(
            mover.commit(),
            Err(CommitError::RolledBack(Error::Refused { refusal: it, .. }))
                if it == refusal(400, "Queue Not Found")
        );
        mover.expect(0..3, 0..0);
        mover.finish(0..3);
    });
}

#[test]
fn dropping_it_or_closing_its_session_rolls_it_back() {
    Mover::each(3, |mut mover| {
        mover.take(0..2);
        mover.transacted = mover.client.open_transacted().unwrap();
        mover.client.bind_in(&mut mover.transacted, QUEUE).unwrap();
        assert_eq!(
            (mover.take(0..2), mover.flow.state()),
            (2, FlowState::Closed)
        );
        let Mover {
            mut transacted,
            client,
            rig,
            ..
        } = mover;
        client.close();
        transacted.start_commit();
        assert_eq!(
            transacted.poll_verdict(),
            Some(Err(CommitError::RolledBack(Error::NotConnected)))
        );
        assert_eq!(rig.depth(), 3);
        rig.expect(FILLS, []);
    });
}

#[test]
fn closing_waits_for_a_commit_that_has_begun() {
    Mover::each(3, |mut mover| {
        mover.take(0..3);
        mover.transacted.start_commit();
        mover.client.close();
        assert_eq!(mover.transacted.poll_verdict(), Some(Ok(())));
        mover.rig.expect(FILLS, 0..3);
    });
}

#[test]
fn losing_a_flow_that_it_has_received_from_fails_the_commit() {
    Mover::each(3, |mut mover| {
        mover.take(0..2);
        mover.client.unbind(&mover.flow).unwrap();
        assert_matches!(mover.receive(PATIENCE), Err(Error::NoFlow));
        assert_eq!(
            mover.commit(),
            Err(CommitError::RolledBack(Error::TransactionInterrupted))
        );
        mover.expect(0..3, 0..0);
        mover.client.bind_in(&mut mover.transacted, QUEUE).unwrap();
        mover.finish(0..3);
    });
}

#[test]
fn a_wait_for_a_message_ends_when_none_can_come() {
    Mover::each(0, |mut mover| {
        let Mover {
            transacted,
            client,
            rig,
            ..
        } = &mut mover;
        let (received, ()) = together(
            || client.receive_in(transacted, PATIENCE),
            || rig.delete_queue(),
        );
        assert_matches!(received, Err(Error::Unbound { .. }));
        client.bind_in(transacted, FILLS).unwrap();
        let mut other = client.handle();
        let (received, _) = together(
            || client.receive_in(transacted, PATIENCE),
            || other.disconnect(),
        );
        assert_matches!(received, Err(Error::NotConnected));
    });
}

#[test]
fn its_flows_take_turns() {
    Mover::each_of(&Mode::MAIN, 10, "", |mut mover| {
        mover.client.provision("other").unwrap();
        mover.client.enqueue("other", 0..10, 8);
        mover.client.expect_acknowledged(0..10);
        mover
            .client
            .bind_in(&mut mover.transacted, "other")
            .unwrap();
        mover.client.round_trip();
        let numbers =
            iter::from_fn(|| mover.transacted.try_receive().unwrap()).map(|it| number(&it));
        assert!(numbers.eq((0..20).map(|turn| turn / 2)));
        assert_eq!(mover.commit(), Ok(()));
        assert_eq!(
            (mover.rig.depth(), mover.rig.status("other").unwrap().depth),
            (0, 0)
        );
    });
}

#[test]
fn misuse_is_refused() {
    Mover::each_of(&[Mode::Detached], 1, "", |mut mover| {
        let order = mover.receive(PATIENCE).unwrap().unwrap();
        assert_eq!(
            order.message().settle(Settlement::Accepted),
            Err(StaleReceipt)
        );
        let (transacted, mut other) = (&mut mover.transacted, mover.rig.bystander(Mode::Inline));
        let browser = FlowConfig::new(QUEUE).browse();
        assert_matches!(
            mover.client.bind_in(transacted, browser),
            Err(Error::Config(_))
        );
        assert_eq!(
            other.publish_in(transacted, "a", "".into()),
            Err(SendError::OtherSession)
        );
        assert_eq!(
            other.rollback(transacted),
            Err(SendError::OtherSession.into())
        );
        assert_matches!(other.commit(transacted), Err(CommitError::Pending(_)));
        assert_eq!((transacted.poll_verdict(), mover.rig.depth()), (None, 1));
    });
}

#[test]
fn its_messages_are_numbered_apart() {
    Mover::each_of(
        &Mode::MAIN,
        2,
        "generate_sequence_number=on",
        |mut mover| {
            mover
                .client
                .publish_confirmed("a", "".into(), PATIENCE)
                .unwrap();
            mover.finish(0..2);
            let fills = mover.rig.contents(FILLS);
            let numbers = fills
                .iter()
                .map(|it| it.message().headers().unwrap().sequence_number);
            assert!(numbers.eq([Some(1), Some(2)]));
        },
    );
}

#[test]
fn an_open_transaction_survives_a_lost_connection() {
    Mover::each(9, |mut mover| {
        mover.take(0..3);
        mover.client.round_trip();
        mover.rig.relay.stall();
        mover.take(3..6);
        mover.rig.break_link();
        mover.client.await_flow();
        mover.finish(6..9);
    });
}

#[test]
fn a_commit_is_repeated_whether_it_or_its_answer_was_lost() {
    for has_arrived in [false, true] {
        Mover::each(6, |mut mover| {
            mover.take(0..3);
            mover.client.round_trip();
            match has_arrived {
                true => mover.rig.relay.stall_answers(),
                false => mover.rig.relay.stall(),
            }
            mover.send_commit();
            eventually(|| mover.rig.broker().counters().commits == u64::from(has_arrived));
            mover.rig.break_link();
            assert_eq!(mover.commit(), Ok(()));
            mover.expect(3..6, 0..3);
            mover.finish(3..6);
        });
    }
}

#[test]
fn a_commit_stays_pending_until_the_broker_answers() {
    Mover::each_of(
        &Mode::ALL,
        3,
        "send_timeout=20ms&close_timeout=20ms",
        |mut mover| {
            mover.take(0..2);
            mover.rig.relay.stall();
            assert_matches!(mover.commit(), Err(CommitError::Pending(Error::Timeout(_))));
            let ending = SendError::TransactionEnding;
            assert_eq!(mover.publish(FILLS, b""), Err(ending));
            assert_eq!(mover.rollback(), Err(ending.into()));
            assert_eq!(mover.receive(PATIENCE).unwrap_err(), ending.into());
            assert_eq!(mover.transacted.try_receive().unwrap_err(), ending.into());
            mover.client.disconnect().unwrap();
            assert_eq!(
                mover.commit(),
                Err(CommitError::Pending(Error::NotConnected))
            );
            mover.rig.break_link();
            mover.client.reconnect().unwrap();
            let mut verdict = Ok(());
            eventually(|| {
                verdict = mover.commit();
                !matches!(verdict, Err(CommitError::Pending(_)))
            });
            assert_eq!(verdict, Ok(()));
            mover.expect(2..3, 0..2);
        },
    );
}

#[test]
fn a_broker_that_forgets_it_leaves_it_in_doubt_only_mid_commit() {
    for (is_mid_commit, verdict) in [
        (
            false,
            CommitError::RolledBack(Error::TransactionInterrupted),
        ),
        (true, CommitError::InDoubt(Error::TransactionInterrupted)),
    ] {
        Mover::each(3, |mut mover| {
            mover.take(0..3);
            mover.client.round_trip();
            if is_mid_commit {
                mover.rig.relay.stall();
                mover.send_commit();
            }
            mover.rig.restart();
            mover
                .client
                .run_until(|it| it.counters().reconnects == 1 && it.state() == State::Connected);
            assert_eq!(mover.commit(), Err(verdict.clone()));
            mover.rig.fill(0..5, 8);
            mover.finish(0..5);
        });
    }
}

#[test]
fn each_message_is_moved_once_through_cuts_that_race_with_commits() {
    Mover::each(600, |mut mover| {
        let (mut next, mut rng) = (0, fastrand::Rng::with_seed(1));
        while next < 600 {
            let end = (next + rng.u64(1..20)).min(600);
            mover.take(next..end);
            let Mover {
                transacted,
                client,
                rig,
                ..
            } = &mut mover;
            let delay = Duration::from_micros(rng.u64(..400));
            let cut = || {
                thread::sleep(delay);
                rig.relay.cut();
            };
            assert_eq!(together(|| client.commit(transacted), cut).0, Ok(()));
            next = end;
        }
        mover.expect(0..0, 0..600);
    });
}
