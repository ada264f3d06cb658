//! Brokers that lack a feature or speak another version.

use spinwire::{CommitError, Endpoint, Error, FlowConfig, ReplayStart, SendError, Session};
use spinwire_codec::assured::{AssuredCtrl, Message, Version};
use spinwire_codec::{Capabilities as Can, LoginResponse};
use spinwire_tests::{Mock, encode, together, url};

use crate::application::Heard::{Active, FlowDown};
use crate::coverage::cite;
use crate::frames::{EVERYTHING, USUAL, bound_as, control, offer};
use crate::rig::Rig;

fn lacking(capability: Can) -> LoginResponse<'static> {
    offer(Can(EVERYTHING.0 & !capability.0), 4)
}

fn speaking(assured_ctrl_versions: Option<[u8; 2]>) -> LoginResponse<'static> {
    LoginResponse {
        assured_ctrl_versions,
        ..offer(USUAL, 4)
    }
}

#[test]
pub(crate) fn a_bind_that_needs_a_missing_feature_is_not_sent() {
    cite("Selectors");
    let q1 = || FlowConfig::new("q1");
    let temporary = Endpoint::temporary_queue().into();
    let (replay, long) = (ReplayStart::Beginning, "a".repeat(1024));
    for (capability, config, feature) in [
        (Can::GUARANTEED_CONSUME, q1(), "guaranteed messaging"),
        (Can::TEMPORARY_ENDPOINTS, temporary, "temporary endpoints"),
        (Can::BROWSER, q1().browse(), "browsing"),
        (Can::NO_LOCAL, q1().no_local(), "no-local"),
        (Can::REPLAY, q1().replay_from(replay), "replay"),
        (Can::SELECTORS, q1().selector("a = 1"), "selectors"),
        (
            Can::LONG_SELECTORS,
            q1().selector(&long),
            "selectors of over 1,023 bytes",
        ),
        (
            Can::ACTIVE_FLOW_INDICATION,
            q1().active_indication(),
            "active flow indication",
        ),
    ] {
        let mut rig = Rig::connect(lacking(capability), "publish_window=0");
        rig.bind(config);
        assert_eq!(rig.heard(), [FlowDown(Error::Unsupported(feature))]);
        rig.expect_nothing_else();
    }
}

#[test]
fn a_request_that_needs_a_missing_feature_is_not_sent() {
    let refuse = |capability, feature, call: fn(&mut Session) -> Result<(), Error>| {
        let mock = Mock::listen();
        let admit = || {
            let mut peer = mock.greet(&lacking(capability));
            peer.restore();
            assert_eq!(peer.serve(), None);
        };
        together(admit, || {
            let (mut session, _) = Session::connect(url(&mock.url(), "publish_window=0")).unwrap();
            assert_eq!(call(&mut session), Err(Error::Unsupported(feature)));
        });
    };
    refuse(Can::ENDPOINT_MANAGEMENT, "provisioning", |it| {
        it.provision("q1")
    });
    refuse(Can::ENDPOINT_MANAGEMENT, "provisioning", |it| {
        it.deprovision("q1")
    });
    refuse(Can::DISCARD_BEHAVIOUR, "rejects_on_discard", |it| {
        it.provision(Endpoint::queue("q1").rejects_on_discard(true))
    });
    refuse(Can::QUEUE_SUBSCRIPTIONS, "queue subscriptions", |it| {
        it.subscribe_queue("q1", "t/>")
    });
    refuse(Can::TRANSACTED_SESSIONS, "transactions", |it| {
        it.open_transacted().map(drop)
    });
}

#[test]
fn with_no_publishing_or_no_common_version_guaranteed_sends_are_refused() {
    for offer in [lacking(Can::GUARANTEED_PUBLISH), speaking(Some([5, 6]))] {
        let mut rig = Rig::connect(offer, "");
        let sent = rig.session().try_publish_guaranteed("t/a", b"hi", 1);
        assert_eq!(sent, Err(SendError::NoGuaranteedMessaging));
        let mut transacted = rig.session().start_open_transacted().unwrap();
        transacted.start_commit();
        rig.expect_nothing_else();
        let failure = CommitError::RolledBack(Error::Unsupported("transactions"));
        assert_eq!(transacted.poll_verdict(), Some(Err(failure)));
    }
}

#[test]
fn the_highest_common_version_is_sent_and_any_is_understood() {
    for (offered, expected) in [
        (None, Version::V2),
        (Some([2, 2]), Version::V2),
        (Some([1, 3]), Version::V3),
        (Some([3, 9]), Version::V4),
    ] {
        for version in [Version::V2, Version::V3, Version::V4] {
            let mut rig = Rig::connect(speaking(offered), "publish_window=0");
            rig.bind("q1");
            let bind = rig.frame();
            let bind = control(&bind).unwrap();
            assert_eq!(bind.version, expected);
            rig.write(&encode(&AssuredCtrl {
                version,
                message: Message::BindResponse(bound_as(0)),
                ..bind
            }));
            assert_eq!(rig.heard(), [Active]);
        }
    }
}
