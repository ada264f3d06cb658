//! Settings in the builder and in URLs. Nothing here connects.

use std::time::Duration;

use spinwire::{Config, ConfigError, Error, Optimize, Retries, Session, WaitStrategy};
use spinwire_tests::ClosedPort;

use crate::assert_matches;

fn parse(url: &str) -> Config {
    Config::from_url(url).unwrap()
}

fn complaint(url: &str) -> String {
    Config::from_url(url).unwrap_err().to_string()
}

#[test]
fn every_form_of_url_means_the_same() {
    let expected = parse("tcp://broker:55555").vpn_name("desk");
    for url in [
        "tcp://broker:55555?vpn_name=desk",
        "smf://broker?vpn_name=desk",
        "TCP://broker:55555/?vpn_name=desk",
        "tcp:broker?vpn_name=desk",
        "tcp:broker:55555?vpn_name=desk",
        " broker?vpn_name=other&vpn_name=desk& ",
        "broker:55555?vpn_name=%64esk",
        "solace://broker:55555&vpn_name=desk",
    ] {
        assert_eq!(parse(url), expected, "{url}");
    }
    assert_eq!(parse("127.0.0.1"), Config::default());
    let list = parse("tcp://a:1,tcp://b:55555,tcp://[::1]:3");
    assert_eq!(parse("a:1, b, smf://[::1]:3"), list);
    assert_ne!(parse("b, a:1, [::1]:3"), list);
    assert_ne!(parse("a:1"), parse("a:2"));
}

#[test]
fn a_url_sets_what_the_builder_does() {
    let built = Config::default()
        .password("a+b&c=d é")
        .no_local(true)
        .connect_timeout(Duration::from_millis(250))
        .read_timeout(Duration::from_millis(1500))
        .send_timeout(Duration::from_secs(120))
        .socket_busy_poll(Duration::from_micros(50))
        .connect_retry_count(Retries::Forever)
        .reconnect_retry_count(Retries::Count(4))
        .optimize_for(Optimize::Latency)
        .send_wait(WaitStrategy::Backoff)
        .send_ring_size(64 << 10)
        .overflow_budget(1 << 30)
        .local_address([127, 0, 0, 2].into());
    let url = "127.0.0.1?password=a+b%26c=d%20%C3%A9&no_local=YES&connect_timeout=250\
        &read_timeout=1.5s&send_timeout=2m&socket_busy_poll=50us&connect_retry_count=-1\
        &reconnect_retry_count=4&optimize_for=latency&send_wait=backoff&send_ring_size=64KiB\
        &overflow_budget=1GiB&local_address=127.0.0.2";
    assert_eq!(parse(url), built);
}

#[test]
fn a_bad_url_is_refused_with_the_reason() {
    for (url, reason) in [
        ("", "host name is missing"),
        ("a,,b", "host 2: the host name is missing"),
        ("a:0", "port"),
        ("a:65536", "port"),
        ("a:x", "port"),
        ("http://a", "scheme"),
        ("::1", "brackets"),
        ("[a]:1", "IPv6"),
        ("a b", "letters"),
        (&["a"; 17].join(","), "limit of 16"),
        ("a?no_local", "key=value"),
        ("a?description=%ff", "UTF-8"),
        ("a?vpn=x", "\"vpn\"; the nearest is vpn_name"),
        ("a?trust_store=ca.pem", "TLS (tcps, smfs) is not supported"),
        ("a?ConnectTimout=1", "the nearest is connect_timeout"),
    ] {
        assert!(complaint(url).contains(reason), "{url}: {}", complaint(url));
    }
}

#[test]
fn a_bad_value_is_refused_by_name_and_changes_nothing() {
    for (key, value) in [
        ("no_local", "maybe"),
        ("connect_timeout", "0"),
        ("connect_timeout", "-1s"),
        ("read_timeout", "3 weeks"),
        ("keepalive_interval", "10us"),
        ("keepalive_limit", "0"),
        ("reactor_wait", "nap"),
        ("optimize_for", "size"),
        ("reconnect_retry_count", "-2"),
        ("send_ring_size", "100"),
        ("dispatch_ring_size", "99999999999999GiB"),
        ("max_requests", "65537"),
        ("local_address", "here"),
        ("client_name", &"n".repeat(161)),
        ("vpn_name", "a\0b"),
    ] {
        let mut config = Config::default();
        assert_matches!(
            config.set(key, value),
            Err(ConfigError::Value { key: named, .. }) if named == key
        );
        assert_eq!(config, Config::default());
    }
}

#[test]
fn the_builders_values_are_checked_before_connecting() {
    let port = ClosedPort::reserve();
    let config = parse(&port.url()).receive_buffer_size(1);
    assert_matches!(Session::connect(&config), Err(Error::Config(_)));
    assert_matches!(Session::connect_inline(&config), Err(Error::Config(_)));
}

#[test]
fn no_error_or_debug_output_shows_a_password() {
    let mut texts = vec![format!("{:?}", parse("a?password=hunter2"))];
    for url in [
        "tcp://ann:hunter2@a",
        "ann:hunter2@a,b",
        "a;password=hunter2",
        "a?password:hunter2",
        "a?password=x&hunter2",
        "a?pasword=hunter2",
        "a?password=hunter2%ff",
        "a?password=hunter2%00",
        &format!("a?password={}", "hunter2".repeat(20)),
        // A wrong separator makes the password part of another setting's value.
        "a?no_local=true;password=hunter2",
        "a?connect_timeout=1s?password=hunter2",
    ] {
        let error = Config::from_url(url).unwrap_err();
        texts.push(format!("{error} {error:?}"));
    }
    for text in texts {
        assert!(!text.contains("hunter2"), "{text}");
    }
}
