//! Request and reply with guaranteed messages.

use std::collections::HashSet;
use std::iter;
use std::ops::Range;

use spinwire::{
    DeliveryMode, Destination, Endpoint, Error, Event, Flow, Outgoing, PublishError, RequestError,
    RequestId, SendError,
};
use spinwire_tests::{
    Client, Mode, PATIENCE, Seen, assert_matches, eventually, numbered, together,
};

use crate::rig::Rig;
use crate::{BRIEF, MISSING, QUEUE, Steps, number, to_queue, without_timers};

/// Answers each request on [`QUEUE`] with its own payload.
fn echo_service(rig: &Rig) -> Client {
    let mut service = rig.bystander(Mode::OnReactor);
    let bound = service.bind_with(QUEUE, |request, context| {
        Ok(context.reply(request, request.attachment())?)
    });
    bound.unwrap();
    service
}

fn requester(rig: &Rig, mode: Mode) -> (Client, Flow) {
    let mut client = rig.connect(mode, "");
    let replies = client.bind(Endpoint::temporary_queue()).unwrap();
    (client, replies)
}

fn start_requests(client: &mut Client, replies: &Flow, count: u64) -> Vec<RequestId> {
    let start = |number| {
        let payload = numbered(number, 8);
        client.start_request_guaranteed(replies, to_queue(), Outgoing::bytes(&payload), PATIENCE)
    };
    (0..count).map(start).collect::<Result<_, _>>().unwrap()
}

#[test]
fn a_blocking_request_gets_a_guaranteed_reply_and_acknowledges_it() {
    Rig::each(|rig, mode| {
        let (_service, (mut client, replies)) = (echo_service(&rig), requester(&rig, mode));
        without_timers(|round| {
            let payload = numbered(round, 20);
            let reply = client.request_guaranteed(
                &replies,
                to_queue(),
                Outgoing::bytes(&payload),
                PATIENCE,
            );
            let reply = reply.unwrap();
            assert_eq!(number(&reply), round);
            assert_matches!(
                reply.message().guaranteed_header(),
                Ok(Some(header)) if header.delivery_mode == DeliveryMode::Persistent
            );
        });
        client.run_until(|_| rig.status(&replies.name()).unwrap().depth == 0);
        client.expect_nothing();
    });
}

#[test]
fn requests_in_flight_are_answered_through_an_outage() {
    Rig::each(|rig, mode| {
        let (mut client, replies) = requester(&rig, mode);
        let ids = start_requests(&mut client, &replies, 1000);
        client.run_until(|_| rig.depth() > 0);
        rig.relay.cut();
        let _service = echo_service(&rig);
        for (expected, id) in (0..).zip(ids) {
            let seen = iter::repeat_with(|| client.seen()).find(|it| !matches!(it, Seen::Event(_)));
            assert_matches!(seen, Some(Seen::Reply(it, Ok(ref reply))) if (it, number(reply)) == (id, expected));
        }
        client.run_until(|_| rig.status(&replies.name()).unwrap().depth == 0);
    });
}

#[test]
fn a_request_that_times_out_is_still_delivered_and_its_reply_is_cleared_away() {
    Rig::each(|rig, mode| {
        let (mut client, replies) = requester(&rig, mode);
        let reply = client.request_guaranteed(&replies, to_queue(), "late".into(), BRIEF);
        assert_eq!(reply.unwrap_err(), Error::Request(RequestError::Timeout));
        let _service = echo_service(&rig);
        client.run_until(|client| client.counters().unhandled == 1);
        client.expect_nothing();
        assert_eq!(rig.status(&replies.name()).unwrap().depth, 0);
    });
}

#[test]
fn a_rejected_request_ends_at_once() {
    Rig::each(|rig, mode| {
        let ((mut client, replies), missing) = (requester(&rig, mode), Destination::queue(MISSING));
        let reply = client.request_guaranteed(&replies, missing, "".into(), PATIENCE);
        assert_matches!(reply, Err(Error::Publish(PublishError::Rejected(why))) if why.code == 400);
        let id = client.start_request_guaranteed(&replies, missing, "".into(), PATIENCE);
        assert_matches!(client.outcome(), (it, Err(RequestError::Rejected)) if Ok(it) == id);
        assert_matches!(client.event(), Event::Rejected { .. });
    });
}

#[test]
fn replies_need_a_live_flow_on_a_queue_outside_any_transaction() {
    let rig = Rig::new();
    let (mut client, unbound) = requester(&rig, Mode::Inline);
    client.unbind(&unbound).unwrap();
    let on_topic = client
        .bind(Endpoint::temporary_topic_endpoint("a"))
        .unwrap();
    let mut transacted = client.open_transacted().unwrap();
    let in_transaction = client.bind_in(&mut transacted, QUEUE).unwrap();
    for flow in [unbound, on_topic, in_transaction] {
        let sent = client.start_request_guaranteed(&flow, "b", "".into(), PATIENCE);
        assert_eq!(sent, Err(SendError::UnusableReplyFlow));
    }
}

#[test]
fn closing_with_100_requests_pending_ends_each_once_while_replies_arrive() {
    Rig::each(|rig, mode| {
        let mut service = rig.bystander(Mode::Detached);
        service.bind(QUEUE).unwrap();
        let subscriptions = rig.broker().counters().subscriptions;
        let (mut client, replies) = requester(&rig, mode);
        let mut pending = HashSet::<_>::from_iter(start_requests(&mut client, &replies, 100));
        client.await_outcomes(PATIENCE).unwrap();
        let requests = Vec::from_iter((0..100).map(|_| service.message()));
        let (recorder, mut replier) = (client.handler.clone(), service.handle());
        let mut reply = |range: Range<usize>| {
            for request in &requests[range] {
                replier
                    .reply(&request.message(), request.message().attachment())
                    .unwrap();
            }
            replier.await_outcomes(PATIENCE).unwrap();
        };
        // Some have arrived and may not have been polled, some race, and some are too late.
        reply(0..30);
        client.round_trip();
        together(|| client.close_and_dispatch(), || reply(30..70));
        reply(70..100);
        let mut disconnected = 0;
        while let Some(seen) = recorder.take() {
            let Seen::Reply(id, outcome) = seen else {
                panic!("unexpected {seen:?}");
            };
            assert!(pending.remove(&id), "it ended twice");
            assert_matches!(outcome, Ok(_) | Err(RequestError::Disconnected));
            disconnected += u32::from(outcome.is_err());
        }
        assert_eq!(pending, HashSet::new());
        assert!((30..=70).contains(&disconnected), "{disconnected}");
        assert_eq!(rig.status(&replies.name()), None);
        eventually(|| rig.broker().counters().subscriptions == subscriptions);
    });
}
