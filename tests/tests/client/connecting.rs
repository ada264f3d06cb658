//! The first connect: logins, host lists and time limits.

use std::io::ErrorKind;

use spinwire::{Cause, Error, Session, State};
use spinwire_broker::{Broker, BrokerConfig, User};
use spinwire_codec::{LoginResponse, Response};
use spinwire_tests::{Client, ClosedPort, Mock, Mode, Relay, broker, together, url};

use crate::{SENDING_MODES, assert_matches, causes, refusal, subscriber};

#[test]
fn a_refused_login_shows_the_brokers_words_and_is_not_repeated() {
    let users = vec![User::new("ann", "hunter2").in_vpn("desk")];
    let broker = Broker::start(BrokerConfig {
        users,
        ..BrokerConfig::default()
    })
    .unwrap();
    let log_in = |mode, rest| {
        let settings = format!("connect_retry_count=forever&username=ann&{rest}");
        Client::try_connect(mode, &broker.url(), &settings)
    };
    Mode::each(|mode| {
        let error = log_in(mode, "vpn_name=desk&password=hunter3").unwrap_err();
        let (text, debug) = (error.to_string(), format!("{error:?}"));
        assert!(text.contains("401 Unauthorized") && text.contains(&broker.url()));
        assert!(!text.contains("hunter") && !debug.contains("hunter"));
        assert_eq!(
            causes(log_in(mode, "vpn_name=none&password=hunter2")),
            [Cause::Refused(refusal(403, "Message VPN Not Allowed"))]
        );
        let mut client = log_in(mode, "vpn_name=desk&password=hunter2").unwrap();
        assert_eq!(client.state(), State::Connected);
        assert!(!format!("{client:?}").contains("hunter"));
    });
    assert_eq!(broker.counters().logins_refused, 10);
}

#[test]
fn the_first_host_that_answers_is_used() {
    let (closed, unused, used) = (ClosedPort::reserve(), broker(), broker());
    let by_name = format!("localhost:{}", used.address().port());
    Mode::each(|mode| {
        Client::connect(
            mode,
            &[closed.url(), by_name.clone(), unused.url()].join(","),
            "",
        );
    });
    assert_eq!((used.counters().logins, unused.counters().logins), (5, 0));
}

#[test]
fn a_first_connect_fails_fast_with_each_hosts_cause() {
    Mode::each_of(SENDING_MODES, |mode| {
        let (closed, silent) = (ClosedPort::reserve(), Mock::listen());
        let hosts = [closed.url(), silent.url()].join(",");
        assert_matches!(
            &causes(Client::try_connect(mode, &hosts, "connect_timeout=300ms"))[..],
            [Cause::Io { kind: ErrorKind::ConnectionRefused, .. }, Cause::Timeout(step)]
                if step.contains("connect_timeout")
        );
    });
}

#[test]
fn a_first_connect_tries_as_often_as_it_is_told() {
    let broker = broker();
    let relay = Relay::to(broker.address());
    relay.go_down();
    let settings = "connect_retry_count=2&connect_retries_per_host=1";
    let causes = causes(Client::try_connect(Mode::Inline, &relay.url(), settings));
    assert_eq!((causes.len(), relay.attempts()), (1, 6));
}

#[test]
fn the_session_is_not_up_until_its_inbox_is_confirmed() {
    let mock = Mock::listen();
    let connect = |settings| causes(Client::try_connect(Mode::Detached, &mock.url(), settings));
    let log_in = || {
        let mut peer = mock.accept();
        peer.log_in();
        peer
    };
    let (causes, _peer) = together(|| connect("read_timeout=20ms"), log_in);
    assert_matches!(causes[0], Cause::Timeout(step) if step.contains("read_timeout"));
    let deny = || log_in().answer_subscription(Response::new(403, "No"));
    let (causes, _) = together(|| connect(""), deny);
    assert_eq!(causes, [Cause::Refused(refusal(403, "No"))]);
}

#[test]
fn no_local_must_be_granted() {
    let mock = Mock::listen();
    let (result, _) = together(
        || Client::try_connect(Mode::Inline, &mock.url(), "no_local=true"),
        || mock.accept().answer_login(&LoginResponse::default()),
    );
    assert_eq!(causes(result), [Cause::Unsupported("no-local")]);
}

#[test]
fn a_session_has_the_name_that_it_was_given_or_one_of_its_own() {
    let broker = broker();
    let [mut named, mut first, mut second] = ["client_name=pricer", "", ""]
        .map(|settings| Client::connect(Mode::Inline, &broker.url(), settings));
    assert_eq!(named.client_name(), "pricer");
    assert_ne!(first.client_name(), second.client_name());
    assert_ne!(first.inbox(), second.inbox());
}

#[test]
fn socket_options_are_applied_or_named_in_the_error() {
    let broker = broker();
    let settings = "local_address=127.0.0.2&tcp_nodelay=off&socket_receive_buffer_size=64k";
    let mut client = subscriber(Mode::Inline, &broker.url(), settings);
    client.send("data", [1], 8);
    client.expect([1]);
    let error = Client::try_connect(Mode::Inline, &broker.url(), "local_address=::1").unwrap_err();
    assert!(error.to_string().contains("local address ::1"), "{error}");
}

#[test]
fn pinning_takes_effect_or_fails_the_connect() {
    let broker = broker();
    let nowhere = url(&broker.url(), "reactor_core=100000");
    assert_matches!(Session::connect(&nowhere), Err(Error::Pin(_)));
    assert_matches!(Session::connect_inline(&nowhere), Err(Error::Pin(_)));
    let core = spinwire_runtime::available_cores()[0];
    let pinned = || {
        Client::connect(Mode::Inline, &broker.url(), &format!("reactor_core={core}"));
        spinwire_runtime::available_cores()
    };
    assert_eq!(together(|| (), pinned).1, [core]);
}
