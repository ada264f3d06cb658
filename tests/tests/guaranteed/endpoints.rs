//! Making and deleting endpoints, and what they attract.

use spinwire::{Endpoint, Error, Event, FlowConfig, Outgoing, Permission};
use spinwire_tests::{Client, Mode, PATIENCE, Seen, assert_matches, numbered};

use crate::rig::Rig;
use crate::{MISSING, QUEUE, Steps, number, refusal, refusal_of};

fn publish(rig: &Rig, topics: &[&str], first: u64) {
    let mut publisher = rig.bystander(Mode::Inline);
    for (number, topic) in (first..).zip(topics) {
        let payload = numbered(number, 8);
        publisher
            .publish_confirmed(*topic, Outgoing::bytes(&payload), PATIENCE)
            .unwrap();
    }
}

#[test]
fn doing_any_of_it_twice_is_not_an_error() {
    Mode::each(|mode| {
        let rig = Rig::with([]);
        let mut client = rig.connect(mode, "");
        let mut twice = |call: fn(&mut Client) -> Result<(), Error>| {
            assert_eq!([call(&mut client), call(&mut client)], [Ok(()), Ok(())]);
        };
        twice(|client| client.provision(QUEUE));
        twice(|client| client.subscribe_queue(QUEUE, "fx/>"));
        twice(|client| client.subscribe_queue(QUEUE, "!fx/test"));
        publish(&rig, &["fx/eurusd", "fx/test", "bonds"], 0);
        twice(|client| client.unsubscribe_queue(QUEUE, "fx/>"));
        publish(&rig, &["fx/eurusd"], 3);
        rig.expect(QUEUE, [0]);
        twice(|client| client.deprovision(QUEUE));
        assert_eq!(rig.status(QUEUE), None);
    });
}

#[test]
fn an_endpoint_is_made_with_its_settings() {
    let rig = Rig::with([]);
    let mut owner = rig.connect(Mode::Inline, "username=ann");
    let mut other = rig.connect(Mode::Inline, "username=bob");
    let last_value = Endpoint::queue(QUEUE)
        .quota_mb(0)
        .others_permission(Permission::Consume);
    owner.provision(&last_value).unwrap();
    rig.fill(0..5, 8);
    rig.expect(QUEUE, [4]);
    assert_eq!(refusal_of(other.deprovision(QUEUE)).code, 403);
    let mismatch = refusal(400, "Endpoint Property Mismatch");
    assert_eq!(
        refusal_of(owner.provision(last_value.quota_mb(1))),
        mismatch
    );
    assert_eq!(
        refusal_of(owner.subscribe_queue(MISSING, "a")),
        refusal(503, "Unknown Queue")
    );
    assert_matches!(
        owner.provision(Endpoint::temporary_queue()),
        Err(Error::Config(_))
    );
}

#[test]
fn a_topic_endpoint_keeps_its_filters_messages_until_the_filter_changes() {
    Rig::each_of(&Mode::MAIN, |rig, mode| {
        let mut client = rig.connect(mode, "");
        let audit = |filter| FlowConfig::new(Endpoint::topic_endpoint("audit", filter));
        let flow = client.bind(audit("fx/*").create_if_missing()).unwrap();
        client.unbind(&flow).unwrap();
        publish(&rig, &["fx/a", "bonds/a"], 0);
        let flow = client.bind(audit("fx/*")).unwrap();
        client.expect([0]);
        assert_eq!(
            refusal_of(client.unsubscribe_topic_endpoint("audit")).code,
            400
        );
        client.unbind(&flow).unwrap();

        publish(&rig, &["fx/a"], 2);
        let flow = client.bind(audit("bonds/*")).unwrap();
        publish(&rig, &["fx/a", "bonds/a"], 3);
        client.expect([4]);
        client.unbind(&flow).unwrap();

        client.unsubscribe_topic_endpoint("audit").unwrap();
        publish(&rig, &["bonds/a"], 5);
        client.bind(audit("bonds/*")).unwrap();
        client.expect_nothing();
    });
}

#[test]
fn a_temporary_endpoint_keeps_its_messages_through_a_short_outage() {
    let queue = FlowConfig::new(Endpoint::temporary_queue()).subscription("fx/>");
    for config in [queue, Endpoint::temporary_topic_endpoint("fx/>").into()] {
        Rig::each_of(&Mode::MAIN, |rig, mode| {
            let mut client = rig.connect(mode, "");
            let flow = client.bind(config.clone()).unwrap();
            let name = flow.name();
            rig.relay.go_down();
            publish(&rig, &["fx/a", "bonds/a"], 0);
            rig.relay.heal();
            // Its messages need not wait for its subscriptions to be confirmed.
            let mut numbers = Vec::new();
            let mut is_back = false;
            while numbers.is_empty() || !is_back {
                match client.seen() {
                    Seen::Message(message) => numbers.push(number(&message)),
                    seen => is_back |= matches!(seen, Seen::Event(Event::FlowActive(_))),
                }
            }
            publish(&rig, &["fx/b"], 2);
            client.expect([2]);
            assert_eq!((numbers, flow.name()), (vec![0], name));
        });
    }
}

#[test]
fn a_queue_that_is_made_anew_gets_its_subscriptions_back() {
    let durable = FlowConfig::new("made").create_if_missing();
    for config in [durable, Endpoint::temporary_queue().into()] {
        Rig::each(|mut rig, mode| {
            let mut client = rig.connect(mode, "");
            let flow = client
                .bind(config.clone().subscription("a").subscription("b"))
                .unwrap();
            client.subscribe_queue(&flow.name(), "c").unwrap();
            client.unsubscribe_queue(&flow.name(), "b").unwrap();
            for first in [0, 3] {
                publish(&rig, &["a", "b", "c"], first);
                client.expect([first, first + 2]);
                rig.restart();
                client.await_flow();
                assert_eq!(rig.status(&flow.name()).unwrap().subscriptions, 2);
            }
        });
    }
}

#[test]
fn without_create_if_missing_a_queue_that_has_gone_ends_its_flow() {
    let mut rig = Rig::new();
    let mut client = rig.connect(Mode::Detached, "");
    assert_eq!(
        refusal_of(client.bind("made")),
        refusal(503, "Unknown Queue")
    );
    client.provision("made").unwrap();
    client.bind("made").unwrap();
    rig.restart();
    client.events_until(|event| matches!(event, Event::FlowDown { .. }));
    assert_eq!(rig.status("made"), None);
}

#[test]
fn a_temporary_queue_goes_with_its_flow_or_its_session() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        let flows = [(); 2].map(|()| client.bind(Endpoint::temporary_queue()).unwrap());
        let exist = || flows.each_ref().map(|it| rig.status(&it.name()).is_some());
        client.unbind(&flows[0]).unwrap();
        assert_eq!(exist(), [false, true]);
        client.close();
        assert_eq!(exist(), [false, false]);
    });
}

#[test]
fn one_temporary_name_is_bound_500_times() {
    Rig::each(|rig, mode| {
        let mut client = rig.connect(mode, "");
        for round in 0..500 {
            let flow = client.bind(Endpoint::queue("replies").temporary()).unwrap();
            match round % 2 {
                0 => client.start_unbind(&flow).unwrap(),
                _ => {
                    client.unbind(&flow).unwrap();
                    assert_eq!(rig.status(&flow.name()), None);
                }
            }
        }
        client.expect_nothing();
    });
}
