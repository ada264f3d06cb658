//! Publisher flows.

use std::time::Duration;

use spinwire::{Destination, MapWriter, Outgoing};
use spinwire_codec::GuaranteedHeader;
use spinwire_codec::assured::{Message, OpenPublisher};

use crate::application::Heard::{Active, PublishingInterrupted, Reconnected, Republishing};
use crate::application::{CUT, acknowledged, refusal, rejected};
use crate::coverage::cite;
use crate::frames::header_of;
use crate::play::Play;
use crate::rig::{ACK_TIMEOUT, BACK_OFF};

/// Starts with one burst of `count` messages.
fn burst(conversation: &str, version: u8, count: u64) -> Play {
    let mut play = Play::publisher(conversation, version);
    play.publish(1..=count);
    play.ends_burst(2 + count as usize);
    play
}

#[test]
pub(crate) fn publish() {
    let mut play = Play::publisher("publish", 4);
    let send = |play: &mut Play, to: Destination<'_>, message: Outgoing<'_>, token| {
        (play.session().try_publish_guaranteed(to, message, token)).unwrap();
    };
    let (topic, hi) = (Destination::topic("t/a"), Outgoing::bytes(b"hi"));
    let urgent = hi.priority(9).dmq_eligible(true);
    let urgent = urgent.time_to_live(Duration::from_secs(5));
    send(&mut play, topic, hi, 1);
    send(&mut play, topic, hi.persistent(false), 2);
    send(&mut play, Destination::queue("q1"), urgent, 3);
    play.through(6);
    assert_eq!(play.outcomes(), acknowledged(1..=2));
    play.through(7);
    assert_eq!(play.outcomes(), acknowledged([3]));

    let mut buffer = [0; 64];
    let mut properties = MapWriter::new(&mut buffer);
    properties.insert("JMSXGroupID", "k1").unwrap();
    let temporary = Destination::queue("#P2P/QTMP/v:broker/rep1");
    send(&mut play, temporary, hi, 4);
    send(&mut play, topic, hi.properties(properties.finish()), 5);
    play.ends_burst(9);
    play.through(10);
    assert_eq!(play.outcomes(), acknowledged(4..=5));
    play.finish();
}

#[test]
pub(crate) fn publish_nack() {
    let mut play = burst("publish-nack", 4, 5);
    play.through(8);
    let nack = rejected(3, 503, "Spool Over Quota");
    assert_eq!(play.outcomes(), [(1, Ok(())), (2, Ok(())), nack]);
    play.through(9);
    assert_eq!(play.outcomes(), acknowledged(4..=5));
    play.wait(ACK_TIMEOUT);
    play.finish();
}

#[test]
pub(crate) fn publish_resume() {
    let mut play = burst("publish-resume", 4, 4);
    play.through(7);
    play.reconnect();
    play.through(11);
    assert_eq!(play.outcomes(), acknowledged(1..=2));
    play.through(12);
    play.publish([5]);
    play.ends_burst(13);
    play.through(14);
    assert_eq!(play.outcomes(), acknowledged(3..=5));
    assert_eq!(play.heard(), [CUT, Reconnected]);
    play.finish();
}

#[test]
pub(crate) fn publish_resume_unknown_flow() {
    let mut play = burst("publish-resume-unknown-flow", 4, 3);
    play.through(6);
    play.reconnect();
    play.through(12);
    assert_eq!(play.outcomes(), acknowledged([1]));
    play.through(13);
    assert_eq!(play.outcomes(), acknowledged(2..=3));
    assert_eq!(play.heard(), [CUT, Reconnected, Republishing(2)]);
    play.finish();
}

#[test]
pub(crate) fn publish_retransmit() {
    let mut play = burst("publish-retransmit", 4, 3);
    play.through(6);
    for repeat in [7, 8] {
        play.wait(ACK_TIMEOUT - Duration::from_nanos(1));
        play.expect_silence();
        play.wait(Duration::from_nanos(1));
        play.through(repeat);
    }
    play.through(11);
    assert_eq!(play.outcomes(), acknowledged(1..=3));
    assert_eq!(play.session().counters().retransmissions, 3);
    play.finish();
}

#[test]
pub(crate) fn publish_retransmit_request() {
    let mut play = burst("publish-retransmit-request", 4, 3);
    play.through(7);
    assert_eq!(play.outcomes(), acknowledged([1]));
    play.through(8);
    assert_eq!(play.outcomes(), acknowledged(2..=3));
    play.finish();
}

#[test]
pub(crate) fn publish_unsolicited_close() {
    let mut play = burst("publish-unsolicited-close", 4, 1);
    play.through(4);
    let reason = refusal(503, "Service Unavailable");
    assert_eq!(play.heard(), [PublishingInterrupted(reason)]);
    play.wait(BACK_OFF);
    let reopen = Message::OpenPublisher(OpenPublisher {
        last_id_sent: 1,
        window: 50,
        flow_name: Some("pubflow-1".into()),
        ..OpenPublisher::default()
    });
    play.adds(4, "Closed publisher flow", reopen);
    play.again(2);
    let repeat = GuaranteedHeader {
        ack_immediately: true,
        redelivered: true,
        ..header_of(play.bytes(3))
    };
    assert_eq!(header_of(&play.frame()), repeat);
    play.finish();
}

fn publish_and_consume(conversation: &str, version: u8) {
    let mut play = burst(conversation, version, 1);
    play.through(4);
    assert_eq!(play.outcomes(), acknowledged([1]));
    let flow = play.bind("q1");
    // No time passes, where the vendor's client waited for its timer.
    cite("Ack timing");
    play.acks(9, &[(101, 101)]);
    assert_eq!(play.delivered(), [101]);
    play.unbind(&flow);
    play.through(11);
    assert_eq!(play.heard(), [Active]);
    play.finish();
}

#[test]
pub(crate) fn version_2() {
    publish_and_consume("version-2", 2);
}

#[test]
pub(crate) fn version_3() {
    publish_and_consume("version-3", 3);
}
