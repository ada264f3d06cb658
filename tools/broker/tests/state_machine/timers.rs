//! Time limits.

use std::time::Duration;

use spinwire_broker::protocol::{ConnectionId, Status};
use spinwire_codec::{Keepalive, Login};
use spinwire_runtime::Nanos;

use crate::World;
use crate::support::encode;

fn announce(world: &mut World, seconds: u32) -> ConnectionId {
    let login = Login {
        keepalive_seconds: Some(seconds),
        ..Login::default()
    };
    world.subscriber_as(login, &[])
}

#[test]
fn a_trickle_of_bytes_does_not_extend_the_time_to_log_in() {
    let mut world = World::new();
    let id = world.connect();
    for byte in &encode(&Login::default())[..10] {
        assert_eq!(world.core.status(id), Status::Open);
        world.send(id, &[*byte]);
        world.wait(1);
    }
    assert_eq!(world.received(id), ["503 Timed Out: no login arrived"]);
}

#[test]
fn silence_ends_a_session_after_a_minute_or_five_intervals() {
    for (interval, limit) in [(3, 60), (100, 500)] {
        let mut world = World::new();
        let id = announce(&mut world, interval);
        world.wait(limit - 1);
        assert_eq!(world.ask(id, &encode(&Keepalive)), ["keepalive"]);
        world.wait(limit - 1);
        assert_eq!(world.core.status(id), Status::Open);
        world.wait(1);
        assert_eq!(world.received(id), ["503 Timed Out: no keepalive arrived"]);
        let counters = world.core.counters();
        assert_eq!((counters.clients, counters.timeouts), (0, 1));
    }
}

#[test]
fn a_client_that_promised_nothing_may_stay_silent() {
    let mut world = World::new();
    let ids = [
        announce(&mut world, 0),
        announce(&mut world, u32::MAX),
        world.subscriber(&[]),
    ];
    world.wait(10_000);
    assert_eq!(ids.map(|id| world.core.status(id)), [Status::Open; 3]);
}

#[test]
fn time_in_which_the_broker_was_not_running_does_not_count() {
    let mut world = World::new();
    let id = announce(&mut world, 3);
    world.now = world.now + Duration::from_secs(3600);
    world.core.handle_timeout(world.now);
    world.wait(50);
    assert_eq!(world.core.status(id), Status::Open);
    world.wait(10);
    assert_eq!(world.core.status(id), Status::Closing);
}

#[test]
fn time_in_which_a_client_was_left_unread_does_not_count() {
    let mut world = World::new();
    let id = announce(&mut world, 3);
    world.send(id, &encode(&Keepalive).repeat(100_000));
    world.wait(3600);
    assert_eq!(world.core.status(id), Status::Congested);
    assert_eq!(world.received(id).len(), 100_000);
    world.wait(59);
    assert_eq!(world.core.status(id), Status::Open);
}

#[test]
fn closing_has_a_time_limit_and_an_empty_broker_has_no_deadline() {
    let mut world = World::new();
    assert_eq!(world.core.deadline(), Nanos::NEVER);
    let id = world.connect();
    world.send(id, b"GET /");
    assert_eq!(world.core.poll_changed(), Some(id));
    world.wait(9);
    world.send(id, b" HTTP/1.1");
    assert_eq!(world.core.poll_changed(), None);
    world.wait(1);
    assert_eq!(world.core.poll_changed(), Some(id));
    assert_eq!(world.core.status(id), Status::Expired);
    world.core.disconnect(id);
    world.wait(1);
    assert_eq!(world.core.deadline(), Nanos::NEVER);
}
