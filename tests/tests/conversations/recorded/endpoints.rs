//! The calls that wait for the broker, which therefore run over a socket.

use spinwire::{AccessType, Destination, Endpoint, Error, FlowState, Permission, Session};
use spinwire_tests::{Mock, PATIENCE, Peer, eventually, together, url};

use crate::application::{refused, rejected};
use crate::coverage::cite;
use crate::frames::{USUAL, offer};
use crate::play::Play;

/// A publisher flow is opened, in the first two frames, unless `window` is zero.
fn connect(mock: &Mock, conversation: &str, window: u8) -> (Play<Peer>, Session) {
    let admit = || {
        let mut play = Play::over(mock.greet(&offer(USUAL, 4)), conversation);
        play.through(if window > 0 { 2 } else { 0 });
        play.restore();
        play
    };
    let url = url(&mock.url(), &format!("publish_window={window}"));
    together(admit, || Session::connect(url).unwrap().0)
}

/// Plays through frame `number` while `call` waits.
fn during<T: Send>(play: &mut Play<Peer>, number: usize, call: impl FnOnce() -> T + Send) -> T {
    together(|| play.through(number), call).1
}

fn finish(play: Play<Peer>, session: Session) {
    together(|| play.finish(), || session.close().unwrap());
}

#[test]
pub(crate) fn provision() {
    let mock = Mock::listen();
    let (mut play, mut session) = connect(&mock, "provision", 0);
    let te1 = || Endpoint::topic_endpoint("te1", "t/>");
    let endpoints = [
        Endpoint::queue("q1"),
        Endpoint::queue("q2")
            .access_type(AccessType::NonExclusive)
            .others_permission(Permission::Delete)
            .quota_mb(100)
            .max_message_size(10_000)
            .rejects_on_discard(true)
            .respects_time_to_live(true)
            .max_redelivery(5),
        Endpoint::queue("q3")
            .access_type(AccessType::Exclusive)
            .others_permission(Permission::ModifyTopic)
            .quota_mb(0)
            .rejects_on_discard(false)
            .respects_time_to_live(false)
            .max_redelivery(0),
        te1().others_permission(Permission::Consume),
        (te1().access_type(AccessType::NonExclusive)).others_permission(Permission::Read),
        te1().others_permission(Permission::None),
    ];
    let create = || endpoints.iter().try_for_each(|it| session.provision(it));
    during(&mut play, 12, create).unwrap();
    during(&mut play, 14, || session.subscribe_queue("q1", "t/>")).unwrap();
    during(&mut play, 16, || session.unsubscribe_queue("q1", "t/>")).unwrap();
    let confirm = || {
        play.omits(17, "Queue subscriptions");
        play.again(13);
        play.through(18);
        play.again(14);
    };
    (together(confirm, || session.subscribe_queue("q1", "t/>")).1).unwrap();
    during(&mut play, 20, || session.unsubscribe_topic_endpoint("te1")).unwrap();
    during(&mut play, 22, || session.deprovision("q1")).unwrap();
    during(&mut play, 24, || session.deprovision(te1())).unwrap();
    finish(play, session);
}

#[test]
pub(crate) fn errors() {
    let mock = Mock::listen();
    let (mut play, mut session) = connect(&mock, "errors", 50);
    assert_eq!(
        during(&mut play, 4, || session.bind("nope")),
        Err(refused(r#"the bind to queue "nope""#, 503, "Unknown Queue"))
    );
    cite("Provisioning twice");
    assert_eq!(during(&mut play, 6, || session.provision("q1")), Ok(()));
    let smaller = Endpoint::queue("q1").quota_mb(5);
    let mismatch = refused(r#"to create queue "q1""#, 400, "Endpoint Property Mismatch");
    let created = during(&mut play, 8, || session.provision(smaller));
    assert_eq!(created, Err(mismatch));
    let deleted = during(&mut play, 10, || session.deprovision("nope"));
    assert_eq!(deleted, Ok(()));

    let reject = || {
        play.ends_burst(11);
        play.through(12);
    };
    let publish = || session.publish_confirmed(Destination::queue("nope"), b"hi", PATIENCE);
    let (_, rejection) = rejected(0, 400, "Queue Not Found");
    assert_eq!(together(reject, publish).1, rejection.map_err(Error::from));
    finish(play, session);
}

#[test]
pub(crate) fn temporary_queue() {
    let mock = Mock::listen();
    let (mut play, mut session) = connect(&mock, "temporary-queue", 0);
    let queue = Endpoint::queue("rep1").temporary();
    let flow = during(&mut play, 3, || session.bind(queue)).unwrap();
    assert_eq!(flow.name(), "#P2P/QTMP/v:broker/rep1");
    during(&mut play, 5, || {
        session.subscribe_queue(&flow.name(), "t/>")
    })
    .unwrap();

    play.finish_sending();
    *play = mock.greet(&offer(USUAL, 4));
    play.restore();
    play.through(8);
    cite("Temporary queue's subscriptions");
    play.again(4);
    assert_eq!(flow.state(), FlowState::Binding);
    play.again(5);
    eventually(|| flow.state() == FlowState::Active);
    during(&mut play, 10, || session.unbind(&flow)).unwrap();
    finish(play, session);
}
