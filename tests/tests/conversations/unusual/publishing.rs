//! Unusual answers to a publisher.

use spinwire::{Cause, SendError, State};
use spinwire_codec::Response;
use spinwire_codec::assured::{Message, OpenPublisher, OpenPublisherResponse};

use super::expect_time_out;
use crate::application::Heard::{Lost, PublishingInterrupted};
use crate::application::{acknowledged, refusal, rejected};
use crate::coverage::cite;
use crate::frames::{USUAL, grant, header_of, offer, verdict};
use crate::rig::{BACK_OFF, Rig};

const OK: Response<'_> = Response::OK;
const FULL: Response<'_> = Response::new(503, "Spool Over Quota");

fn open(window: u8) -> Message<'static> {
    Message::OpenPublisher(OpenPublisher {
        window,
        flow_name: Some("".into()),
        ..OpenPublisher::default()
    })
}

/// A client that has asked for a window of 50.
fn asking() -> Rig {
    let mut rig = Rig::connect(offer(USUAL, 4), "publish_window=50");
    rig.expect(open(50));
    rig
}

fn answered(answer: OpenPublisherResponse<'_>) -> Rig {
    let mut rig = asking();
    rig.answer(Message::OpenPublisherResponse(answer));
    rig
}

/// The ids of all the messages that have been sent since the last call.
fn sent_ids(rig: &mut Rig) -> Vec<u64> {
    rig.run();
    let frames = rig.sent.drain(..);
    frames.map(|frame| header_of(&frame).message_id).collect()
}

#[test]
pub(crate) fn the_widest_window_is_asked_for_and_kept_to() {
    cite("Default window");
    let mut rig = Rig::connect(offer(USUAL, 4), "");
    rig.expect(open(255));
    rig.answer(Message::OpenPublisherResponse(grant(255)));
    rig.publish(1..=300);
    assert_eq!(sent_ids(&mut rig), Vec::from_iter(1..=255));
}

#[test]
fn a_smaller_window_is_kept_to() {
    let mut rig = answered(grant(4));
    rig.publish(1..=7);
    assert_eq!(sent_ids(&mut rig), [1, 2, 3, 4]);
    rig.say(verdict(7, 2, OK));
    assert_eq!(sent_ids(&mut rig), [5, 6]);
    assert_eq!(rig.outcomes(), acknowledged(1..=2));
}

#[test]
fn a_window_of_one_never_waits_for_the_brokers_timer() {
    let mut rig = answered(grant(1));
    rig.publish(1..=3);
    for id in 1..=3 {
        assert!(header_of(&rig.frame()).ack_immediately);
        rig.expect_silence();
        rig.say(verdict(7, id, OK));
    }
    assert_eq!(rig.outcomes(), acknowledged(1..=3));
}

#[test]
fn a_larger_window_ends_the_connection() {
    let heard = answered(grant(51)).heard();
    let [Lost(Cause::Malformed(error))] = heard[..] else {
        panic!("{heard:?}");
    };
    assert!(error.to_string().contains("window"), "{error}");
}

#[test]
pub(crate) fn a_refusal_or_a_window_of_zero_leaves_the_session_up_and_asking() {
    cite("Refused publisher flow");
    let denial = OpenPublisherResponse {
        response: Response::new(403, "Permission Not Allowed"),
        ..OpenPublisherResponse::default()
    };
    for (answer, text) in [
        (denial, "Permission Not Allowed"),
        (grant(0), "the broker grants no publisher window"),
    ] {
        let mut rig = answered(answer);
        assert_eq!(rig.heard(), [PublishingInterrupted(refusal(403, text))]);
        assert_eq!(rig.session().state(), State::Connected);
        let sent = rig.session().try_publish_guaranteed("t/a", b"hi", 0);
        assert_eq!(sent, Err(SendError::NoGuaranteedMessaging));
        rig.wait(BACK_OFF);
        rig.expect(open(50));
        rig.answer(Message::OpenPublisherResponse(grant(50)));
        rig.publish([1]);
        assert_eq!(sent_ids(&mut rig), [1]);
    }
}

#[test]
fn any_one_parameter_of_the_grant_may_be_missing() {
    let omissions: [fn(&mut OpenPublisherResponse<'_>); 5] = [
        |it| it.last_id_acked = None,
        |it| it.window = None,
        |it| it.flow_id = None,
        |it| it.flow_name = None,
        |it| it.publisher_id = None,
    ];
    for omit in omissions {
        let mut answer = grant(50);
        omit(&mut answer);
        let mut rig = answered(answer);
        rig.publish([1]);
        let header = header_of(&rig.frame());
        assert_eq!((header.previous_id, header.message_id), (0, 1));
        assert_eq!(header.flow_id, answer.flow_id);
        assert_eq!(header.publisher_id, answer.publisher_id);
        rig.say(verdict(7, 1, OK));
        assert_eq!(rig.outcomes(), acknowledged([1]));
    }
}

#[test]
fn ids_go_on_from_the_brokers_up_to_the_largest() {
    for last in [500, u64::MAX - 2] {
        let mut rig = answered(OpenPublisherResponse {
            last_id_acked: Some(last),
            ..grant(50)
        });
        rig.publish(1..=2);
        assert_eq!(sent_ids(&mut rig), [last + 1, last + 2]);
        rig.say(verdict(7, last + 2, FULL));
        let nack = rejected(2, 503, "Spool Over Quota");
        assert_eq!(rig.outcomes(), [(1, Ok(())), nack]);
    }
}

#[test]
fn verdicts_on_no_open_message_change_nothing() {
    let mut rig = answered(grant(50));
    rig.publish(1..=4);
    assert_eq!(sent_ids(&mut rig), [1, 2, 3, 4]);
    rig.say(verdict(7, 2, OK));
    assert_eq!(rig.outcomes(), acknowledged(1..=2));
    for (flow_id, id, response) in [
        (7, 0, OK),
        (7, 2, OK),
        (7, 2, FULL),
        (7, 5, FULL),
        (7, u64::MAX, FULL),
        (8, 4, OK),
        (8, 3, FULL),
    ] {
        rig.say(verdict(flow_id, id, response));
        rig.expect_nothing_else();
    }
    rig.say(verdict(7, 4, OK));
    assert_eq!(rig.outcomes(), acknowledged(3..=4));
}

#[test]
fn an_ack_beyond_what_was_sent_covers_nothing_unsent() {
    let mut rig = answered(grant(4));
    rig.publish(1..=6);
    assert_eq!(sent_ids(&mut rig), [1, 2, 3, 4]);
    rig.say(verdict(7, u64::MAX, OK));
    assert_eq!(rig.outcomes(), acknowledged(1..=4));
    assert_eq!(sent_ids(&mut rig), [5, 6]);
}

#[test]
fn a_broker_that_comes_back_behind_does_not_turn_the_ids_back() {
    let mut rig = answered(grant(50));
    rig.publish(1..=3);
    assert_eq!(sent_ids(&mut rig), [1, 2, 3]);
    rig.say(verdict(7, 2, OK));
    rig.reconnect();
    rig.request();
    rig.answer(Message::OpenPublisherResponse(grant(50)));
    assert_eq!(sent_ids(&mut rig), [3]);
    assert_eq!(rig.outcomes(), acknowledged(1..=2));
}

#[test]
fn an_unanswered_open_ends_the_connection_and_loses_no_message() {
    let mut rig = asking();
    rig.publish([1]);
    expect_time_out(&mut rig, "publisher flow");
    rig.expect(open(50));
    rig.answer(Message::OpenPublisherResponse(grant(50)));
    assert_eq!(sent_ids(&mut rig), [1]);
}
