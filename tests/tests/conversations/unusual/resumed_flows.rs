//! Flows that come back to a broker which has moved on, and deliveries that are not what they seem.

use spinwire::{AckMode, Endpoint, Flow, FlowConfig, FlowState, Outgoing};
use spinwire_codec::assured::{BindResponse, FlowUpdate, Message, OpenPublisherResponse};
use spinwire_codec::{GuaranteedHeader, Response};
use spinwire_tests::encode_message;

use super::drain;
use crate::application::Heard;
use crate::frames::{USUAL, bound_as, deliveries, describe, grant, offer, reframe};
use crate::rig::{BACK_OFF, Rig};

/// A flow that has had two messages, and is binding again.
fn rebinding() -> (Rig, Flow) {
    let mut rig = Rig::connect(offer(USUAL, 4), "publish_window=0");
    let flow = rig.bind("q1");
    rig.request();
    rig.answer(Message::BindResponse(BindResponse {
        endpoint_error_id: Some(5),
        ..bound_as(21)
    }));
    rig.write(&deliveries(21, 0, &[101, 102]));
    assert_eq!(rig.delivered(), [101, 102]);
    drain(&mut rig);
    rig.reconnect();
    (rig, flow)
}

#[test]
fn a_replay_announced_in_a_bind_response_is_delivered() {
    let (mut rig, _) = rebinding();
    rig.request();
    rig.answer(Message::BindResponse(BindResponse {
        response: Response::new(503, "Replay Started"),
        endpoint_error_id: Some(6),
        ..Default::default()
    }));
    rig.wait(BACK_OFF);
    rig.request();
    rig.answer(Message::BindResponse(bound_as(22)));
    rig.write(&deliveries(22, 0, &[101, 102]));
    drain(&mut rig);
    assert_eq!(rig.delivered(), [101, 102]);
}

#[test]
fn a_mismatched_error_id_is_not_sent_for_ever() {
    let (mut rig, flow) = rebinding();
    for _ in 0..50 {
        let bind = describe(&rig.request());
        if !bind.contains("endpoint_error_id: Some(5)") {
            return;
        }
        rig.answer(Message::BindResponse(BindResponse {
            response: Response::new(503, "Mismatched Endpoint Error ID"),
            endpoint_error_id: Some(6),
            ..Default::default()
        }));
        rig.wait(BACK_OFF);
    }
    panic!("{flow:?}");
}

#[test]
fn a_resume_beyond_what_was_sent_acknowledges_nothing() {
    let mut rig = Rig::connect(offer(USUAL, 4), "");
    rig.request();
    rig.answer(Message::OpenPublisherResponse(grant(255)));
    rig.publish(1..=2);
    drain(&mut rig);
    rig.offer.virtual_router = Some("v:other".into());
    rig.reconnect();
    rig.request();
    rig.answer(Message::OpenPublisherResponse(OpenPublisherResponse {
        last_id_acked: Some(500),
        ..grant(255)
    }));
    assert_eq!(rig.outcomes(), []);
}

#[test]
fn another_sessions_reply_reaches_a_temporary_flows_handler() {
    let mut rig = Rig::connect(offer(USUAL, 4), "publish_window=0");
    rig.bind(FlowConfig::new(Endpoint::temporary_topic_endpoint("t/>")).ack_mode(AckMode::Manual));
    rig.request();
    rig.answer(Message::BindResponse(bound_as(21)));
    drain(&mut rig);
    let frame = encode_message(
        "t/a",
        Outgoing::bytes(b"hi")
            .correlation_id("#SPW0123456789abcdef")
            .is_reply(true),
    );
    rig.write(&reframe(
        &frame,
        GuaranteedHeader {
            flow_id: Some(21),
            message_id: 101,
            ..Default::default()
        },
    ));
    drain(&mut rig);
    assert_eq!(rig.delivered(), [101]);
}

#[test]
fn a_late_delivery_does_not_make_a_standby_active() {
    let mut rig = Rig::connect(offer(USUAL, 4), "publish_window=0");
    let flow = rig.bind(FlowConfig::new("q1").active_indication());
    rig.request();
    rig.answer(Message::BindResponse(BindResponse {
        active: Some(true),
        ..bound_as(21)
    }));
    rig.say(Message::FlowUpdate(FlowUpdate {
        flow_id: 21,
        active: Some(false),
    }));
    rig.write(&deliveries(21, 0, &[101]));
    assert_eq!(flow.state(), FlowState::Standby);
}

#[test]
fn many_flows_do_not_crowd_out_the_connections_events() {
    let mut rig = Rig::connect(offer(USUAL, 4), "publish_window=0");
    for id in 0..1100 {
        rig.bind(FlowConfig::new("q1").window(1));
        rig.request();
        rig.answer(Message::BindResponse(bound_as(id)));
        rig.request();
    }
    rig.heard();
    rig.reconnect();
    let heard = rig.heard();
    assert_eq!(
        heard
            .iter()
            .filter(|it| matches!(it, Heard::Interrupted(_)))
            .count(),
        1100
    );
}
