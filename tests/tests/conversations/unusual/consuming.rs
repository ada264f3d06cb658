//! Unusual deliveries.

use spinwire::{
    Cause, DecodeError, DeliveryMode, DropReason, Error, FlowConfig, FlowState, Settlement,
};
use spinwire_codec::assured::{Ack, Bind, Message, Unbind};

use super::{bound, expect_time_out};
use crate::application::Heard::{Dropping, Lost, Stopped};
use crate::coverage::cite;
use crate::frames::{accepted, ack, deliveries, delivery, plain_bind};
use crate::manual;
use crate::rig::{ACK_TIMER, READ_TIMEOUT};

/// The first two bytes of header parameters.
const DELIVERY_MODE: [u8; 2] = [0x90, 3];
const PREVIOUS_ID: [u8; 2] = [0x92, 10];
/// First bytes of unknown parameters: one that may be skipped, and one of type 0 that may not.
const SKIPPABLE: u8 = 0x0f;
const UNSKIPPABLE: u8 = 0x80;

/// The first delivery on flow 21, with one of its parameters given another type.
fn disguised(parameter: [u8; 2], first_byte: u8) -> Vec<u8> {
    let mut bytes = delivery(21, 0, 101);
    let at = bytes.windows(2).position(|it| it == parameter).unwrap();
    bytes[at] = first_byte;
    bytes
}

pub(super) fn undecodable() -> Vec<u8> {
    disguised(DELIVERY_MODE, UNSKIPPABLE)
}

#[test]
fn sparse_ids_up_to_the_largest_are_acknowledged_exactly() {
    const MAX: u64 = u64::MAX;
    let (mut rig, _) = bound("q1");
    let ids = [1, 3, 1 << 40, MAX - 1, MAX];
    rig.write(&deliveries(21, 0, &ids));
    assert_eq!(rig.delivered(), ids);
    let runs = accepted(&[(1, 1), (3, 3), (1 << 40, 1 << 40), (MAX - 1, MAX)]);
    rig.expect(ack(21, MAX, 255, &runs));
    rig.write(&delivery(21, MAX - 1, MAX));
    rig.expect(ack(21, MAX, 255, &runs[3..]));
    rig.expect_nothing_else();
}

#[test]
fn ranges_that_fill_an_ack_go_on_in_the_next() {
    let (mut rig, _) = bound(manual());
    let ids: Vec<_> = (1..=150).map(|n| 2 * n).collect();
    rig.write(&deliveries(21, 0, &ids));
    assert_eq!(rig.delivered(), ids);
    rig.accept(&ids);
    let runs: Vec<_> = ids.iter().map(|&id| (id, id)).collect();
    for runs in accepted(&runs).chunks(Ack::MAX_RANGES) {
        rig.expect(ack(21, 300, 255, runs));
    }
    rig.expect_nothing_else();
}

#[test]
pub(crate) fn a_gap_that_is_not_filled_ends_the_connection() {
    cite("Missing delivery");
    let (mut rig, _) = bound("q1");
    rig.write(&delivery(21, 0, 101));
    rig.expect(ack(21, 101, 255, &accepted(&[(101, 101)])));
    rig.write(&deliveries(21, 102, &[103, 104]));
    expect_time_out(&mut rig, "missing delivery");
    assert_eq!(rig.delivered(), [101]);
    rig.expect(Message::Bind(Bind {
        last_id_received: Some(101),
        ..plain_bind()
    }));
}

#[test]
fn a_gap_that_is_filled_is_forgotten() {
    let (mut rig, _) = bound("q1");
    rig.write(&delivery(21, 101, 102));
    rig.write(&deliveries(21, 0, &[101, 102]));
    assert_eq!(rig.delivered(), [101, 102]);
    rig.expect(ack(21, 102, 255, &accepted(&[(101, 102)])));
    rig.wait(2 * READ_TIMEOUT);
    rig.expect_nothing_else();
}

#[test]
fn deliveries_for_an_unknown_or_a_former_flow_are_dropped() {
    let (mut rig, flow) = bound("q1");
    rig.write(&delivery(22, 0, 101));
    rig.unbind(&flow);
    rig.expect(Message::Unbind(Unbind {
        flow_id: 21,
        endpoint_error_id: None,
    }));
    rig.write(&delivery(21, 0, 101));
    rig.wait(ACK_TIMER);
    rig.expect_nothing_else();
}

#[test]
fn deliveries_beyond_the_window_are_taken_while_there_is_room_and_then_left() {
    let (mut rig, _) = bound(manual().window(2).max_unsettled(2));
    rig.write(&deliveries(21, 0, &[1, 2, 3, 4, 5, 6]));
    assert_eq!(rig.delivered(), [1, 2, 3, 4]);
    rig.expect(ack(21, 4, 0, &[]));
    rig.accept(&[1, 2, 3, 4]);
    rig.expect(ack(21, 4, 2, &accepted(&[(1, 4)])));
    rig.write(&deliveries(21, 4, &[5, 6]));
    assert_eq!(rig.delivered(), [5, 6]);
}

#[test]
fn an_undecodable_delivery_is_reported_and_left_on_the_broker() {
    let (mut rig, _) = bound("q1");
    rig.write(&[undecodable(), delivery(21, 101, 102)].concat());
    let reason = DropReason::Undecodable(DecodeError::UnknownParameter(0));
    assert_eq!(rig.heard(), [Dropping(reason)]);
    assert_eq!(rig.delivered(), [102]);
    rig.run();
    let last = rig.sent.pop_back().unwrap();
    assert_eq!(
        last,
        rig.encode(None, ack(21, 102, 255, &accepted(&[(102, 102)])))
    );
    rig.wait(ACK_TIMER);
    rig.expect_nothing_else();
}

#[test]
fn a_delivery_with_no_mode_is_still_acknowledged() {
    let (mut rig, _) = bound("q1");
    rig.write(&disguised(DELIVERY_MODE, SKIPPABLE));
    assert_eq!(rig.delivered(), [101]);
    assert_eq!(rig.message(101).delivery_mode(), DeliveryMode::Direct);
    rig.expect(ack(21, 101, 255, &accepted(&[(101, 101)])));
}

#[test]
fn a_delivery_with_no_previous_id_ends_the_connection() {
    let (mut rig, _) = bound("q1");
    rig.write(&disguised(PREVIOUS_ID, SKIPPABLE));
    let heard = rig.heard();
    let [Lost(Cause::Malformed(error)), ..] = heard[..] else {
        panic!("{heard:?}");
    };
    assert!(error.to_string().contains("previous"), "{error}");
    rig.expect_nothing_else();
}

#[test]
fn a_failure_that_the_broker_cannot_take_stops_the_flow_and_acknowledges_nothing() {
    for settlement in [Settlement::Failed, Settlement::Rejected] {
        let (mut rig, flow) = bound(manual());
        rig.write(&deliveries(21, 0, &[101, 102, 103]));
        assert_eq!(rig.delivered(), [101, 102, 103]);
        rig.settle(&[102], settlement);
        let reason = Error::Unsupported("settling a message as failed or rejected");
        assert_eq!(rig.heard(), [Stopped(reason)]);
        assert_eq!(flow.state(), FlowState::Stopped);
        rig.expect(ack(21, 103, 0, &[]));
        rig.accept(&[101, 103]);
        rig.expect(ack(21, 103, 0, &accepted(&[(101, 101), (103, 103)])));
        rig.wait(ACK_TIMER);
        rig.expect_nothing_else();
    }
}

#[test]
fn a_browsers_handler_removes_nothing() {
    let (mut rig, _) = bound(FlowConfig::new("q1").browse());
    rig.write(&deliveries(21, 0, &[101, 102]));
    assert_eq!(rig.delivered(), [101, 102]);
    rig.wait(ACK_TIMER);
    rig.expect(ack(21, 102, 255, &[]));
    rig.expect_nothing_else();
}
