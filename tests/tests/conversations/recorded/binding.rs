//! Binding, being unbound, and binding again.

use spinwire::{
    Endpoint, Flow, FlowConfig, FlowState, Permission, ReplayStart, ReplicationGroupMessageId,
    Settlement, StaleReceipt,
};
use spinwire_codec::assured::{self, Bind, Durability, Message};

use crate::application::Heard::{Active, Interrupted, Reconnected, Standby};
use crate::application::{CUT, FLOW_CUT, refused, unbound};
use crate::frames::{EVERYTHING, USUAL, offer, plain_bind};
use crate::manual;
use crate::play::Play;
use crate::rig::{ACK_TIMER, BACK_OFF};

/// Plays the bind in frame `number` and the flow's first ack, then its unbind.
#[track_caller]
fn bind_and_unbind(play: &mut Play, number: usize, config: impl Into<FlowConfig>) {
    let flow = play.bind(config);
    play.through(number + 2);
    assert_eq!(play.heard(), [Active]);
    play.unbind(&flow);
    play.through(number + 4);
}

#[test]
pub(crate) fn bind_variants() {
    let mut play = Play::consumer("bind-variants");
    let q1 = || FlowConfig::new("q1");
    let picky = q1().window(10).selector("a = 1").no_local();
    let flow = play.bind(picky.active_indication());
    play.through(2);
    assert_eq!(play.heard(), [Standby]);
    play.unbind(&flow);
    play.through(4);
    bind_and_unbind(&mut play, 5, q1().stopped());
    bind_and_unbind(&mut play, 10, q1().browse().window(5));
    bind_and_unbind(&mut play, 15, q1().max_unsettled(3));

    let come_back_to = |play: &mut Play, capabilities| {
        play.offer = offer(capabilities, 4);
        play.reconnect();
        assert_eq!(play.heard(), [CUT, Reconnected]);
    };
    come_back_to(&mut play, EVERYTHING);
    bind_and_unbind(&mut play, 20, q1());
    come_back_to(&mut play, USUAL);
    bind_and_unbind(&mut play, 25, Endpoint::topic_endpoint("te1", "t/>"));

    let last_seen = ReplicationGroupMessageId {
        spooler_id: 0x0123_4567_89ab_cdef,
        message_id: 101,
    };
    for (number, start) in [
        (30, ReplayStart::Beginning),
        (35, ReplayStart::UnixNanos(1_700_000_000_000_000_000)),
        (40, ReplayStart::After(last_seen)),
    ] {
        bind_and_unbind(&mut play, number, q1().replay_from(start));
    }

    bind_and_unbind(&mut play, 45, Endpoint::queue("rep1").temporary());
    let flow = play.bind(Endpoint::temporary_queue());
    play.run();
    let name = flow.name();
    let made_up = name.strip_prefix("#P2P/QTMP/v:broker/").unwrap();
    assert_eq!(hex::decode(made_up).unwrap().len(), 16);
    let bind = Bind {
        durability: Durability::Temporary,
        ..Bind::new(assured::Endpoint::Queue((&name).into()), 255)
    };
    play.differs(50, "Temporary names", Message::Bind(bind));
    play.through(52);
    assert_eq!(play.heard(), [Active]);
    play.unbind(&flow);
    play.through(54);
    bind_and_unbind(&mut play, 55, Endpoint::temporary_topic_endpoint("t/>"));
    // The vendor's client made this topic up.
    let topic = "#P2P/TTMP/v:broker/0c04564e-44eb-46b2-8934-71b63627c834";
    bind_and_unbind(&mut play, 60, Endpoint::temporary_topic_endpoint(topic));

    let elaborate = Endpoint::queue("rep2")
        .temporary()
        .others_permission(Permission::Consume)
        .quota_mb(10)
        .max_message_size(1000)
        .rejects_on_discard(true)
        .respects_time_to_live(true)
        .max_redelivery(3);
    bind_and_unbind(&mut play, 65, elaborate);
    let selector = format!("a = '{}'", "x".repeat(300));
    bind_and_unbind(&mut play, 70, q1().selector(&selector));
    play.finish();
}

#[test]
pub(crate) fn active_flow() {
    let mut play = Play::consumer("active-flow");
    let flow = play.bind(manual().active_indication());
    for (number, event, state) in [
        (2, Standby, FlowState::Standby),
        (5, Active, FlowState::Active),
        (9, Standby, FlowState::Standby),
    ] {
        play.through(number);
        assert_eq!((play.heard(), flow.state()), (vec![event], state));
    }
    let second = play.bind(manual().active_indication());
    play.through(12);
    assert_eq!(play.heard(), [Active]);
    assert_eq!(second.state(), FlowState::Active);
    play.finish();
}

#[test]
pub(crate) fn temporary_topic_endpoint() {
    let mut play = Play::consumer("temporary-topic-endpoint");
    let flow = play.bind(Endpoint::temporary_topic_endpoint("t/>"));
    play.through(3);
    assert_eq!(flow.name(), "#P2P/TE/abc");
    play.reconnect();
    play.through(6);
    play.unbind(&flow);
    play.through(8);
    play.bind(Endpoint::topic_endpoint("named", "t/>").temporary());
    play.through(11);
    assert_eq!(
        play.heard(),
        [Active, CUT, FLOW_CUT, Reconnected, Active, Active]
    );
    play.finish();
}

/// Starts with 101 and 103 settled, and 102 and 104 held.
fn half_settled(conversation: &str) -> Play {
    let mut play = Play::consumer(conversation);
    play.bind(manual());
    play.through(7);
    assert_eq!(play.delivered(), [101, 102, 103, 104]);
    play.accept(&[101, 103]);
    play.acks(8, &[(101, 101), (103, 103)]);
    play
}

#[track_caller]
fn finish_after_one_outage(mut play: Play) {
    assert_eq!(play.heard(), [Active, CUT, FLOW_CUT, Reconnected, Active]);
    play.finish();
}

#[test]
pub(crate) fn rebind_resume() {
    let mut play = half_settled("rebind-resume");
    play.reconnect();
    play.acks(11, &[(101, 101), (103, 103)]);
    play.through(14);
    assert_eq!(play.delivered(), [105]);
    play.wait(ACK_TIMER);
    play.acks(15, &[]);
    play.accept(&[102]);
    play.acks(16, &[(102, 102)]);
    play.accept(&[104, 105]);
    play.acks(17, &[(104, 105)]);
    finish_after_one_outage(play);
}

#[test]
pub(crate) fn rebind_new_router() {
    let mut play = half_settled("rebind-new-router");
    let old = play.message(102).to_owned_message();
    play.offer.virtual_router = Some("v:other".into());
    play.reconnect();
    play.through(14);
    assert_eq!(play.delivered(), [102, 104, 105]);
    let settled = old.message().settle(Settlement::Accepted);
    assert_eq!(settled, Err(StaleReceipt));
    play.wait(ACK_TIMER);
    play.through(15);
    play.accept(&[102]);
    play.acks(16, &[(102, 102)]);
    finish_after_one_outage(play);
}

#[test]
pub(crate) fn rebind_partition_group() {
    let mut play = Play::consumer("rebind-partition-group");
    play.bind(manual());
    play.through(5);
    play.wait(ACK_TIMER);
    play.through(6);
    play.reconnect();
    play.omits(12, "Unknown old id");
    assert_eq!(play.delivered(), [101, 102, 50, 103]);
    assert!(play.message(50).is_redelivered() && !play.message(103).is_redelivered());
    play.wait(ACK_TIMER);
    play.through(13);
    finish_after_one_outage(play);
}

/// Starts with 101 settled, 102 held, and the broker's unbind still to come.
fn about_to_be_unbound(conversation: &str) -> (Play, Flow) {
    let mut play = Play::consumer(conversation);
    let flow = play.bind(manual());
    play.through(5);
    assert_eq!(play.delivered(), [101, 102]);
    play.accept(&[101]);
    play.acks(6, &[(101, 101)]);
    assert_eq!(play.heard(), [Active]);
    (play, flow)
}

#[test]
pub(crate) fn unbind_replay_started() {
    let (mut play, _) = about_to_be_unbound("unbind-replay-started");
    play.through(11);
    let settled = play.message(102).settle(Settlement::Accepted);
    assert_eq!(settled, Err(StaleReceipt));
    play.through(13);
    assert_eq!(play.delivered(), [101, 102]);
    play.wait(ACK_TIMER);
    play.through(14);
    let cause = unbound(503, "Replay Started");
    assert_eq!(play.heard(), [Interrupted(cause), Active]);
    play.finish();
}

#[test]
pub(crate) fn unbind_service_unavailable() {
    const TEXT: &str = "Service Unavailable";
    let (mut play, flow) = about_to_be_unbound("unbind-service-unavailable");
    play.through(9);
    play.expect_silence();
    assert_eq!(flow.state(), FlowState::Binding);
    play.wait(BACK_OFF);
    play.acks(12, &[(101, 101)]);
    play.through(15);
    play.wait(ACK_TIMER);
    play.acks(16, &[]);
    let causes = [
        unbound(503, TEXT),
        refused(r#"the bind to queue "q1""#, 503, TEXT),
    ];
    let [first, second] = causes.map(Interrupted);
    assert_eq!(play.heard(), [first, second, Active]);
    play.finish();
}

#[test]
pub(crate) fn unbind_unsolicited() {
    let (mut play, flow) = about_to_be_unbound("unbind-unsolicited");
    let rebind = Bind {
        last_id_received: Some(102),
        endpoint_error_id: Some(5),
        ..plain_bind()
    };
    play.adds(7, "Queue shut down", Message::Bind(rebind));
    assert_eq!(play.heard(), [Interrupted(unbound(503, "Queue Shutdown"))]);
    assert_eq!(flow.state(), FlowState::Binding);
    play.finish();
}
