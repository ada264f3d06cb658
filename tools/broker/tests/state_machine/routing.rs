//! Subscriptions, and who gets a message.

use spinwire_broker::protocol::ConnectionId;
use spinwire_codec::{
    Frame, Login, Outgoing, Subscription, SubscriptionAction, SubscriptionResponse,
};

use crate::support::{encode, message, outgoing, subscribe, unsubscribe};
use crate::{NOTHING, OK, World};

fn deliver_always(filter: &str) -> Vec<u8> {
    let mut request = Subscription::new(SubscriptionAction::Add, filter, Some(1));
    request.flags |= Subscription::DELIVER_ALWAYS;
    encode(&request)
}

fn counts<const N: usize>(world: &mut World, ids: [ConnectionId; N]) -> [usize; N] {
    ids.map(|id| world.received(id).len())
}

#[test]
fn passes_the_recorded_wildcard_cases() {
    let cases = include_str!("../../../../tests/data/topic-cases.tsv");
    for case in cases.lines().skip(1) {
        let [filter, topic, expected, ..] = case.split('\t').collect::<Vec<_>>()[..] else {
            panic!("a short row: {case}");
        };
        let request = Subscription::new(SubscriptionAction::Add, filter, Some(1));
        if spinwire_codec::ControlFrame::append_to(&request, &mut Vec::new()).is_err() {
            assert_eq!(expected, "invalid", "{case}");
            continue;
        }
        let mut world = World::new();
        let id = world.subscriber(&[]);
        let outcome = match world.ask(id, &encode(&request)).concat().as_str() {
            "400 Subscription Parse Error" => "invalid",
            _ if world.ask(id, &message(topic, "x")).is_empty() => "no-match",
            _ => "match",
        };
        assert_eq!(outcome, expected, "{case}");
    }
}

#[test]
fn a_client_gets_one_copy_until_its_last_matching_subscription_goes() {
    let filters = ["a/b", "a/*", ">", "#noexport/a/b", "#share/g/a/>"];
    let mut world = World::new();
    let id = world.subscriber(&filters);
    for filter in filters {
        assert_eq!(world.ask(id, &message("a/b", "x")), ["a/b: x"]);
        assert_eq!(world.ask(id, &unsubscribe(filter)), OK);
    }
    assert_eq!(world.ask(id, &message("a/b", "x")), NOTHING);
    let counters = world.core.counters();
    assert_eq!(counters.subscriptions, 0);
    assert_eq!((counters.messages_out, counters.messages_unmatched), (5, 1));
}

#[test]
fn a_request_is_answered_if_it_fails_or_asks_to_be() {
    let mut world = World::new();
    let id = world.subscriber(&[]);
    let unconfirmed = encode(&Subscription::new(SubscriptionAction::Add, "t", None));
    assert_eq!(world.ask(id, &unconfirmed), NOTHING);
    assert_eq!(
        world.ask(id, &unconfirmed),
        ["400 Subscription Already Exists"]
    );
    assert_eq!(
        world.ask(id, &unsubscribe("u")),
        ["400 Subscription Not Found"]
    );
    assert!(world.ask(id, &deliver_always("t"))[0].contains("Attributes Conflict"));

    let request = Subscription::new(SubscriptionAction::Add, "u", Some(77));
    world.send(id, &encode(&request));
    let bytes = world.take(id, usize::MAX);
    let response = SubscriptionResponse::parse(Frame::parse(&bytes).unwrap()).unwrap();
    assert_eq!((response.tag, response.request), (Some(77), Some(request)));
}

#[test]
fn the_subscription_limit_leaves_room_for_the_inbox() {
    let mut world = World::with(|config| config.max_subscriptions = 2);
    for inbox_position in 0..3 {
        let (id, inbox) = world.log_in_as(Login::default());
        let mut filters = vec!["a".to_owned(), "b".to_owned()];
        filters.insert(inbox_position, format!("{inbox}/>"));
        for filter in filters {
            assert_eq!(world.ask(id, &subscribe(&filter)), OK);
        }
        assert_eq!(
            world.ask(id, &subscribe("c")),
            ["400 Max Num Subscriptions Exceeded"]
        );
        assert_eq!(world.ask(id, &unsubscribe("a")), OK);
        assert_eq!(world.ask(id, &subscribe("c")), OK);
    }
}

#[test]
fn the_members_of_a_shared_subscription_take_turns() {
    let mut world = World::new();
    let filters = [
        "#share/g/t",
        "#share/g/t",
        "#noexport/#share/g/t",
        "#share/h/t",
        "t",
    ];
    let ids = filters.map(|filter| world.subscriber(&[filter]));
    let publisher = world.subscriber(&[]);
    world.send(publisher, &message("t", "x").repeat(6));
    assert_eq!(counts(&mut world, ids), [2, 2, 2, 6, 6]);

    world.core.disconnect(ids[0]);
    world.send(publisher, &message("t", "x").repeat(6));
    assert_eq!(counts(&mut world, [ids[1], ids[2]]), [3, 3]);
}

#[test]
fn no_local_passes_its_own_messages_to_the_rest_of_its_group() {
    let mut world = World::new();
    let no_local = Login {
        no_local: true,
        ..Login::default()
    };
    let shy = world.subscriber_as(no_local, &["t", "#share/g/t"]);
    let member = world.subscriber(&["#share/g/t"]);
    world.send(shy, &message("t", "x").repeat(4));
    assert_eq!(counts(&mut world, [shy, member]), [0, 4]);
    world.send(member, &message("t", "x"));
    assert_eq!(world.received(shy), ["t: x"]);
}

#[test]
fn deliver_to_one_rotates_within_the_best_priority_and_reaches_deliver_always() {
    let mut world = World::new();
    let first = world.subscriber(&["t", ">"]);
    let second = world.subscriber(&["*"]);
    let low_priority = Login {
        deliver_to_one_priority: Some([2, 1]),
        ..Login::default()
    };
    let standby = world.subscriber_as(low_priority, &["t"]);
    let auditor = world.subscriber(&[]);
    assert_eq!(world.ask(auditor, &deliver_always("t")), OK);

    let six = outgoing("t", &Outgoing::bytes(b"x").deliver_to_one(true)).repeat(6);
    world.send(auditor, &six);
    assert_eq!(
        counts(&mut world, [first, second, standby, auditor]),
        [3, 3, 0, 6]
    );
    world.core.disconnect(first);
    world.core.disconnect(second);
    world.send(auditor, &six);
    assert_eq!(counts(&mut world, [standby, auditor]), [6, 6]);
}
