//! Handlers that panic, and handlers that call their own session.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, mpsc};

use spinwire::{
    AckMode, CommitError, Context, Destination, Error, Event, FlowConfig, FlowState, Handler,
    HandlerError, Message, PublishError, SendError, Settlement, State,
};
use spinwire_broker::QueueConfig;
use spinwire_tests::{Client, Mode, PATIENCE, assert_matches, eventually, number_of, together};

use crate::rig::Rig;
use crate::{Count, MISSING, QUEUE, REACTOR_MODES, RECEIVER_MODES, number};

const ECHOES: &str = "echoes";

/// Unlike `panic!`, this prints nothing.
fn panic_quietly() {
    resume_unwind(Box::new(()));
}

/// Dispatches, through the handler's panics, until `done` holds.
fn dispatch_through_panics<H>(client: &mut Client<H>, mut done: impl FnMut(&H) -> bool)
where
    H: Handler + Clone + Send + 'static,
{
    while let Err(panic) = catch_unwind(AssertUnwindSafe(|| client.dispatch_until(&mut done))) {
        if !panic.is::<()>() {
            resume_unwind(panic);
        }
    }
}

/// Runs `test` while the client's receiver, if it has one, is polled on a thread of its own.
fn with_receiver_apart(mode: Mode, mut client: Client, test: impl FnOnce(&mut Client)) {
    let receiver = RECEIVER_MODES
        .contains(&mode)
        .then(|| client.take_receiver());
    let mut handler = client.handler.clone();
    let poll = || {
        let mut receiver = receiver?;
        while receiver.wait(PATIENCE) {
            receiver.poll_with(&mut handler);
        }
        Some(())
    };
    let run = move || {
        test(&mut client);
        client.close();
    };
    together(run, poll);
}

#[test]
fn a_panic_fails_its_message_alone() {
    for ack_mode in [AckMode::AfterHandler, AckMode::Lazy, AckMode::Manual] {
        Rig::each_of(&[RECEIVER_MODES, &[Mode::Inline]].concat(), |rig, mode| {
            rig.fill(0..100, 8);
            let (mut client, handled) = (rig.connect(mode, ""), Count::default());
            let count = handled.clone();
            let faulty = move |message: &Message<'_>, _: &mut Context<'_>| {
                if number_of(message.attachment()).is_multiple_of(3) && !message.is_redelivered() {
                    panic_quietly();
                }
                count.add();
                Ok(message.settle(Settlement::Accepted)?)
            };
            client
                .bind_with(FlowConfig::new(QUEUE).ack_mode(ack_mode), faulty)
                .unwrap();
            dispatch_through_panics(&mut client, |_| handled.get() == 100);
            client.close();
            assert_eq!((rig.depth(), rig.broker().counters().redeliveries), (0, 34));
        });
    }
}

#[test]
fn a_panic_on_the_reactor_closes_the_session_and_leaves_the_message() {
    let rig = Rig::new();
    let mut client = rig.connect(Mode::OnReactor, "");
    let faulty = |message: &Message<'_>, _: &mut Context<'_>| {
        if number_of(message.attachment()) == 5 {
            panic_quietly();
        }
        Ok(())
    };
    let flow = client.bind_with(QUEUE, faulty).unwrap();
    rig.fill(0..10, 8);
    eventually(|| client.state() == State::Closed && rig.status(QUEUE).unwrap().flows == 0);
    assert_eq!(flow.state(), FlowState::Closed);
    let left: Vec<_> = rig.contents(QUEUE).iter().map(number).collect();
    assert!(left.ends_with(&[5, 6, 7, 8, 9]), "{left:?}");
}

#[test]
fn an_outcome_whose_handler_panics_is_not_given_again() {
    #[derive(Clone, Default)]
    struct Faulty(Vec<u64>);

    impl Handler for Faulty {
        fn on_outcome(&mut self, token: u64, _: Result<(), &PublishError>, _: &mut Context<'_>) {
            self.0.push(token);
            panic_quietly();
        }
    }

    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let mut client = rig.connect_with(mode, "max_outcomes=10", Faulty::default());
        for end in [10, 20] {
            (end - 10..end).for_each(|token| {
                client
                    .try_publish_guaranteed("a", "".into(), token)
                    .unwrap()
            });
            dispatch_through_panics(&mut client, |faulty| faulty.0.len() as u64 == end);
        }
        assert_eq!(client.handler.0, Vec::from_iter(0..20));
    });
}

/// Makes each call that waits for the broker.
fn calls_that_wait(message: &Message<'_>, context: &mut Context<'_>) -> Vec<Result<(), Error>> {
    let flow = message.flow().unwrap();
    context.publish_guaranteed("a", "", 0).unwrap();
    let mut transacted = context.start_open_transacted().unwrap();
    transacted.publish(context, "a", "").unwrap();
    let commit = transacted.commit(context).map_err(|error| match error {
        CommitError::Pending(error) => error,
        other => panic!("{other:?}"),
    });
    let request = context.request_guaranteed(flow, Destination::queue(MISSING), "", PATIENCE);
    vec![
        commit,
        request.map(drop).or_else(|error| match error {
            Error::Publish(PublishError::Rejected(_)) => Ok(()),
            other => Err(other),
        }),
        context.await_outcomes(PATIENCE),
        context.publish_confirmed("a", "", PATIENCE),
        context.provision("made"),
        context.subscribe_queue("made", "b"),
        context.bind("made").map(drop),
        context.open_transacted().map(drop),
        context.unbind(flow),
    ]
}

#[test]
fn a_call_that_waits_works_on_a_receiver_and_fails_at_once_on_the_reactor() {
    Rig::each(|rig, mode| {
        rig.fill([0], 8);
        with_receiver_apart(mode, rig.connect(mode, ""), |client| {
            let (report, reported) = mpsc::channel();
            let handler = move |message: &Message<'_>, context: &mut Context<'_>| {
                Ok(report.send(calls_that_wait(message, context))?)
            };
            client.bind_with(QUEUE, handler).unwrap();
            let mut results = None;
            client.run_until(|_| {
                results = reported.try_recv().ok();
                results.is_some()
            });
            let expected = match REACTOR_MODES.contains(&mode) {
                true => Err(Error::WouldDeadlock),
                false => Ok(()),
            };
            assert_eq!(results.unwrap(), vec![expected; 9]);
        });
    });
}

#[test]
fn a_handler_on_the_reactor_binds_and_unbinds_without_waiting() {
    Mode::each_of(REACTOR_MODES, |mode| {
        let rig = Rig::with([QUEUE, "next"].map(QueueConfig::new));
        rig.fill([0], 8);
        let mut client = rig.connect(mode, "");
        let hand_over = |message: &Message<'_>, context: &mut Context<'_>| {
            context.start_unbind(message.flow().unwrap())?;
            context.start_bind("next")?;
            Ok(())
        };
        client.bind_with(QUEUE, hand_over).unwrap();
        assert_matches!(client.event(), Event::FlowActive(flow) if flow.name() == "next");
        let status = rig.status(QUEUE).unwrap();
        assert_eq!((status.depth, status.flows), (0, 0));
    });
}

#[test]
fn a_handler_that_publishes_on_each_outcome_is_never_short_of_places() {
    #[derive(Clone, Default)]
    struct Chain(Count);

    impl Handler for Chain {
        fn on_outcome(
            &mut self,
            token: u64,
            _: Result<(), &PublishError>,
            context: &mut Context<'_>,
        ) {
            if token < 1000 {
                context.try_publish_guaranteed("a", "", token + 1).unwrap();
            }
            assert_eq!(self.0.add(), token);
        }
    }

    Rig::each(|rig, mode| {
        let mut client = rig.connect_with(mode, "max_outcomes=1", Chain::default());
        client.publish_guaranteed("a", "".into(), 0).unwrap();
        client.dispatch_until(|chain| chain.0.get() > 1000);
    });
}

#[test]
fn echoing_with_both_rings_full_is_refused_or_waits_while_keepalives_go_on() {
    const SETTINGS: &str = "guaranteed_ring_size=16k&dispatch_ring_size=4k\
        &keepalive_interval=10ms&keepalive_limit=10000";
    Mode::each(|mode| {
        let rig = Arc::new(Rig::with([QUEUE, ECHOES].map(QueueConfig::new)));
        rig.fill(0..300, 200);
        let (calls, refusals) = (Count::default(), Count::default());
        let (link, refused) = (Arc::clone(&rig), refusals.clone());
        let echo = move |message: &Message<'_>, context: &mut Context<'_>| {
            if calls.add() == 0 {
                if RECEIVER_MODES.contains(&mode) {
                    eventually(|| context.counters().overflows > 0);
                }
                link.relay.stall();
                while context.try_publish_guaranteed("a", &[0; 100], 0).is_ok() {}
            }
            let sent =
                context.publish_guaranteed(Destination::queue(ECHOES), message.attachment(), 0);
            sent.map_err(|refusal| -> HandlerError {
                assert_eq!(refusal, SendError::BackPressured);
                refused.add();
                refusal.into()
            })
        };
        with_receiver_apart(mode, rig.connect(mode, SETTINGS), |client| {
            client.bind_with(QUEUE, echo).unwrap();
            client.run_until(|client| client.counters().back_pressured > 1);
            // With the link stalled, there is little else to write.
            let writes = client.counters().writes;
            client.run_until(|client| client.counters().writes > writes + 10);
            rig.relay.heal();
            client.run_until(|_| rig.depth() == 0);
            assert_eq!(client.counters().reconnects, 0);
        });
        assert!(rig.broker().counters().keepalives > 0);
        assert_eq!(refusals.get() > 0, REACTOR_MODES.contains(&mode));
        let mut echoed: Vec<_> = rig.contents(ECHOES).iter().map(number).collect();
        echoed.sort_unstable();
        assert_eq!(echoed, Vec::from_iter(0..300));
    });
}
