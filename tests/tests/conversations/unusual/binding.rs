//! Unusual answers to a bind, and replays.

use spinwire::{FlowConfig, FlowState, ReplayStart, Settlement, StaleReceipt};
use spinwire_codec::Response;
use spinwire_codec::assured::{Bind, BindResponse, Message, UnbindResponse};

use super::{bound, bound_by, consumer, expect_time_out};
use crate::application::Heard::{Active, FlowDown};
use crate::application::{refused, unbound};
use crate::coverage::cite;
use crate::frames::{accepted, ack, bind_refusal, bound_as, deliveries, plain_bind};
use crate::manual;
use crate::rig::READ_TIMEOUT;

fn replaying() -> FlowConfig {
    manual().replay_from(ReplayStart::Beginning)
}

#[test]
pub(crate) fn a_bind_with_no_usable_answer_is_repeated_on_a_new_connection() {
    cite("Unanswered request");
    let mut rig = consumer();
    rig.bind("q1");
    rig.expect(Message::Bind(plain_bind()));
    rig.answer(Message::BindResponse(BindResponse::default()));
    expect_time_out(&mut rig, "bind");
    rig.expect(Message::Bind(plain_bind()));
    rig.answer(Message::BindResponse(bound_as(21)));
    assert_eq!(rig.heard(), [Active]);
}

#[test]
fn an_unanswered_unbind_ends_the_connection_and_the_flow() {
    let (mut rig, flow) = bound("q1");
    rig.unbind(&flow);
    rig.request();
    expect_time_out(&mut rig, "unbind");
    assert_eq!(flow.state(), FlowState::Closed);
    rig.expect_nothing_else();
}

#[test]
fn the_brokers_limit_on_unsettled_messages_lowers_the_threshold() {
    let answer = BindResponse {
        max_unacked: Some(5),
        ..bound_as(21)
    };
    let (mut rig, _) = bound_by(manual(), answer);
    rig.write(&deliveries(21, 0, &[1, 2, 3]));
    rig.expect_silence();
    rig.write(&deliveries(21, 3, &[4]));
    rig.expect(ack(21, 4, 255, &[]));
}

#[test]
pub(crate) fn ids_are_forgotten_when_the_endpoint_is_another_one() {
    cite("Replaced endpoint");
    let answer = |endpoint_id, spooler_id| BindResponse {
        endpoint_id: Some(endpoint_id),
        spooler_id: Some(spooler_id),
        ..bound_as(21)
    };
    for second in [answer(2, 1), answer(1, 2)] {
        let (mut rig, _) = bound_by(manual(), answer(1, 1));
        rig.write(&deliveries(21, 0, &[1, 2]));
        assert_eq!(rig.delivered(), [1, 2]);
        rig.accept(&[1]);
        rig.expect(ack(21, 2, 255, &accepted(&[(1, 1)])));
        rig.reconnect();
        rig.request();
        rig.answer(Message::BindResponse(second));
        rig.expect(ack(21, 0, 255, &[]));
        let settled = rig.message(2).settle(Settlement::Accepted);
        assert_eq!(settled, Err(StaleReceipt));
        rig.write(&deliveries(21, 0, &[1, 2]));
        assert_eq!(rig.delivered(), [1, 2]);
    }
}

#[test]
fn a_replay_is_asked_for_until_it_is_granted_and_never_after() {
    let mut rig = consumer();
    rig.bind(replaying());
    let asking = Message::Bind(Bind {
        replay_start: Some(ReplayStart::Beginning),
        ..plain_bind()
    });
    rig.expect(asking);
    rig.reconnect();
    rig.expect(asking);
    rig.answer(Message::BindResponse(bound_as(21)));
    rig.expect(ack(21, 0, 255, &[]));
    rig.reconnect();
    rig.expect(Message::Bind(plain_bind()));
}

#[test]
fn a_refused_replay_ends_the_flow() {
    for (code, text) in [
        (503, "Replay Disabled"),
        (503, "Out of Replay Resources"),
        (403, "Replay Start Message Unavailable"),
        (403, "Replay Not Supported on Temporary Queue"),
        (
            403,
            "Client Initiated Replay from Inactive Flow Not Allowed",
        ),
        (403, "Unknown Start Location Type"),
    ] {
        let mut rig = consumer();
        let flow = rig.bind(replaying());
        rig.request();
        rig.answer(bind_refusal(code, text));
        let error = refused(r#"the bind to queue "q1""#, code, text);
        assert_eq!(flow.state(), FlowState::Down(error.clone()));
        assert_eq!(rig.heard(), [FlowDown(error)]);
        rig.wait(READ_TIMEOUT);
        rig.expect_nothing_else();
    }
}

#[test]
fn a_replay_that_fails_later_ends_the_flow() {
    for text in [
        "Replay Start Time Not Available",
        "Replay Cancelled",
        "Replay Failed",
        "Replay Log Modified",
        "Replay Message Unavailable",
    ] {
        let (mut rig, _) = bound(replaying());
        rig.write(&deliveries(21, 0, &[101]));
        assert_eq!(rig.delivered(), [101]);
        rig.say(Message::UnbindResponse(UnbindResponse {
            response: Response::new(503, text),
            flow_id: 21,
            endpoint_error_id: None,
        }));
        assert_eq!(rig.heard(), [FlowDown(unbound(503, text))]);
        let settled = rig.message(101).settle(Settlement::Accepted);
        assert_eq!(settled, Err(StaleReceipt));
        rig.wait(READ_TIMEOUT);
        rig.expect_nothing_else();
    }
}
