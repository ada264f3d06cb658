//! Deliveries, their settlement and the window.

use std::time::Duration;

use spinwire::{
    AckMode, DeliveryMode, Destination, FlowConfig, FlowState, ReplicationGroupMessageId,
    Settlement,
};

use crate::application::Heard::Active;
use crate::coverage::cite;
use crate::frames::{EVERYTHING, accepted, ack, offer};
use crate::manual;
use crate::play::Play;
use crate::rig::ACK_TIMER;

#[test]
pub(crate) fn consume() {
    let mut play = Play::consumer("consume");
    let flow = play.bind(manual());
    play.through(8);
    assert_eq!(play.delivered(), [101, 102, 103, 104, 105]);
    let first = play.message(101);
    assert_eq!(first.destination(), Destination::topic("t/a"));
    assert_eq!(first.attachment(), b"hi");
    assert_eq!(first.delivery_mode(), DeliveryMode::Persistent);
    assert_eq!(first.flow(), Some(&flow));

    play.accept(&[101, 102, 104]);
    play.acks(9, &[(101, 102), (104, 104)]);
    play.accept(&[103]);
    play.acks(10, &[(103, 103)]);
    flow.stop();
    play.acks(11, &[]);
    assert_eq!(flow.state(), FlowState::Stopped);
    flow.start();
    play.acks(12, &[]);
    assert_eq!(flow.state(), FlowState::Active);
    play.accept(&[105]);
    play.unbind(&flow);
    play.differs(13, "Last ack", ack(21, 105, 0, &accepted(&[(105, 105)])));
    play.through(15);
    assert_eq!(flow.state(), FlowState::Closed);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn consume_duplicates_and_gaps() {
    let mut play = Play::consumer("consume-duplicates-and-gaps");
    play.bind(manual());
    for (last_delivery, ids) in [(5, &[101, 105][..]), (7, &[]), (11, &[107, 110])] {
        play.through(last_delivery);
        assert_eq!(play.delivered(), ids);
        play.wait(ACK_TIMER);
        play.through(last_delivery + 1);
    }
    play.accept(&[105, 107]);
    play.acks(13, &[(105, 105), (107, 107)]);
    play.accept(&[101, 110]);
    play.acks(14, &[(101, 101), (110, 110)]);
    assert_eq!(play.session().counters().duplicates, 1);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn consume_max_unacked() {
    let mut play = Play::consumer("consume-max-unacked");
    play.bind(manual().max_unsettled(3));
    play.through(7);
    assert_eq!(play.delivered(), [1, 2, 3]);
    play.wait(ACK_TIMER);
    play.through(8);
    for (id, frame) in [(1, 9), (2, 10), (3, 11)] {
        play.accept(&[id]);
        play.acks(frame, &[(id, id)]);
    }
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn consume_metadata() {
    const BOUND: u64 = 0x0123_4567_89ab_cdef;
    const SECOND: u64 = 0x1111_1111_1111_1111;
    const THIRD: u64 = 0x2222_2222_2222_2222;
    let mut play = Play::consumer("consume-metadata");
    play.bind(manual());
    play.through(14);
    assert_eq!(play.delivered(), Vec::from_iter(101..=111));
    // The vendor's client ignores the flags of 102 and 103, since their count is zero.
    cite("Redelivered flag");
    for (id, is_redelivered, count, spooler_id, message_id) in [
        (101, false, 1, BOUND, 101),
        (102, true, 1, BOUND, 102),
        (103, true, 1, BOUND, 103),
        (104, true, 3, BOUND, 104),
        (105, false, 1, BOUND, 77),
        (106, false, 1, SECOND, 106),
        (107, false, 1, SECOND, 107),
        (108, false, 1, THIRD, 99),
        (111, false, 1, THIRD, 111),
    ] {
        let lasting_id = ReplicationGroupMessageId {
            spooler_id,
            message_id,
        };
        let message = play.message(id);
        assert_eq!(message.is_redelivered(), is_redelivered, "{id}");
        assert_eq!(message.delivery_count(), Some(count), "{id}");
        assert_eq!(message.replication_group_message_id(), Some(lasting_id));
    }
    let time_to_live = play.message(109).time_to_live();
    assert_eq!(time_to_live, Some(Duration::from_secs(5)));
    assert_eq!(play.message(110).topic_sequence_number(), Some(42));
    play.wait(ACK_TIMER);
    play.through(15);
    play.accept(&[105]);
    play.through(16);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn consume_redelivered() {
    let mut play = Play::consumer("consume-redelivered");
    play.bind(manual());
    play.through(7);
    assert_eq!(play.delivered(), [101, 102, 103, 104]);
    for (id, is_redelivered) in [(101, false), (102, true), (103, true), (104, false)] {
        let message = play.message(id);
        assert_eq!(message.is_redelivered(), is_redelivered, "{id}");
        assert_eq!(message.delivery_count(), None);
        assert_eq!(message.replication_group_message_id(), None);
    }
    assert_eq!(play.message(104).destination(), Destination::queue("q1"));
    play.wait(ACK_TIMER);
    play.through(8);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn consume_settle() {
    let mut play = Play::offering("consume-settle", offer(EVERYTHING, 4));
    // The flow has not asked for negative outcomes.
    cite("Negative outcomes");
    play.bind(manual());
    play.through(8);
    assert_eq!(play.delivered(), [101, 102, 103, 104, 105]);
    play.wait(ACK_TIMER);
    play.through(9);
    for (id, settlement, frame) in [
        (102, Settlement::Failed, 10),
        (101, Settlement::Accepted, 11),
        (103, Settlement::Rejected, 12),
        (104, Settlement::Accepted, 13),
    ] {
        play.settle(&[id], settlement);
        play.through(frame);
    }
    play.through(14);
    assert_eq!(play.delivered(), [106]);
    assert!(play.message(106).is_redelivered());
    play.wait(ACK_TIMER);
    play.through(15);
    play.accept(&[106]);
    play.through(16);
    play.accept(&[105]);
    play.acks(17, &[(105, 105)]);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn consume_threshold() {
    let mut play = Play::consumer("consume-threshold");
    play.bind(FlowConfig::new("q1").window(10).ack_mode(AckMode::Lazy));
    play.acks(11, &[(1, 7)]);
    play.acks(19, &[(8, 14)]);
    play.through(20);
    play.expect_silence();
    play.wait(ACK_TIMER);
    play.acks(21, &[(15, 15)]);
    assert_eq!(play.delivered(), Vec::from_iter(1..=15));
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn browse() {
    let mut play = Play::consumer("browse");
    let flow = play.bind(manual().browse().window(3));
    play.differs(6, "Browser's window", ack(21, 102, 3, &[]));
    play.through(7);
    assert_eq!(play.delivered(), [101, 102, 103]);
    play.omits(8, "Browser's window");
    play.wait(ACK_TIMER);
    play.through(9);
    play.accept(&[102]);
    play.through(10);
    play.accept(&[101]);
    play.through(11);
    play.omits(12, "Browser's window");
    play.unbind(&flow);
    play.through(14);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}
