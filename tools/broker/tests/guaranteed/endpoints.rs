//! Provisioning, permissions, temporary endpoints and topic endpoints.

use spinwire_broker::protocol::ConnectionId;
use spinwire_broker::{AccessType, DEFAULT_VPN, Permission, QueueConfig};
use spinwire_codec::assured::{
    Bind, CreateEndpoint, DeleteEndpoint, Durability, Endpoint, EndpointProperties, Message,
    UnsubscribeEndpoint,
};
use spinwire_codec::{Subscription, SubscriptionAction, SubscriptionTarget};

use crate::rig::{NOTHING, OK, Q, Rig, queue, texts, to};
use crate::support::encode;
use SubscriptionAction::{Add, Remove};

const TEMPORARY: &str = "#P2P/QTMP/v:r/replies";
const DENIED: &str = "403 Permission Not Allowed";

fn temporary() -> Bind<'static> {
    Bind {
        durability: Durability::Temporary,
        ..to(TEMPORARY)
    }
}

fn on_topic<'a>(name: &'a str, topic: &'a str) -> Bind<'a> {
    Bind {
        topic: Some(topic.into()),
        ..Bind::new(Endpoint::Topic(name.into()), 255)
    }
}

pub(crate) fn create(endpoint: Endpoint<'_>, properties: EndpointProperties) -> Message<'_> {
    Message::CreateEndpoint(CreateEndpoint {
        endpoint,
        durability: Durability::Durable,
        properties,
    })
}

fn create_queue(name: &str) -> Message<'_> {
    create(Endpoint::Queue(name.into()), EndpointProperties::default())
}

fn delete(name: &str) -> Message<'_> {
    let endpoint = Endpoint::Queue(name.into());
    Message::DeleteEndpoint(DeleteEndpoint { endpoint })
}

fn subscription(action: SubscriptionAction, queue: &str, filter: &str) -> Vec<u8> {
    encode(&Subscription {
        target: SubscriptionTarget::Queue(queue.into()),
        ..Subscription::new(action, filter, Some(1))
    })
}

impl Rig {
    pub(crate) fn change(
        &mut self,
        client: ConnectionId,
        action: SubscriptionAction,
        queue: &str,
        filter: &str,
    ) -> String {
        self.send(client, &subscription(action, queue, filter));
        self.hear(client).concat()
    }
}

#[test]
fn changes_are_confirmed_only_once_they_are_synced() {
    let mut rig = Rig::new();
    let client = rig.client();
    rig.tell(client, Some(1), create_queue("new"));
    rig.send(client, &subscription(Add, "new", "t"));
    rig.tell(client, Some(2), delete("q"));
    rig.turn();
    assert_eq!(rig.heard(client), NOTHING);
    assert_eq!(rig.hear(client), [OK; 3]);
    rig.crash();
    assert_eq!(rig.core.queue_status(DEFAULT_VPN, "q"), None);
    rig.fill("t", &["a"]);
    assert_eq!(rig.drain("new"), ["a"]);
}

#[test]
fn provisioning_refuses_what_it_cannot_do() {
    let mut rig = Rig::new();
    let client = rig.client();
    let with = |change: fn(&mut EndpointProperties), name: &'static str| {
        let mut properties = EndpointProperties::default();
        change(&mut properties);
        create(Endpoint::Queue(name.into()), properties)
    };
    let long = "x".repeat(201);
    for (request, refusal) in [
        (create_queue("q"), "400 Endpoint Already Exists"),
        (
            with(|it| it.quota_mb = Some(1), "q"),
            "400 Endpoint Property Mismatch",
        ),
        (
            with(|it| it.respects_ttl = Some(true), "new"),
            "400 Not Supported",
        ),
        (create_queue(&long), "400 Invalid Queue Name"),
        (create_queue("/a"), "400 Invalid Queue Name"),
        (create_queue("a*"), "400 Invalid Queue Name"),
        (create_queue(TEMPORARY), "400 Invalid Queue Name"),
        (delete("none"), "503 Unknown Queue"),
    ] {
        let answer = rig.ask(client, request);
        assert!(answer.starts_with(refusal), "{answer} is not {refusal}");
    }
    assert_eq!(rig.core.counters().endpoints, 1);
}

#[test]
fn queue_subscriptions_are_checked() {
    let mut rig = Rig::with([queue("q", &["managed"])]);
    let client = rig.client();
    for (action, queue, filter, answer) in [
        (Add, "q", "t", OK),
        (Add, "q", "t", "400 Subscription Already Exists"),
        (Remove, "q", "t", OK),
        (Remove, "q", "t", "400 Subscription Not Found"),
        (Remove, "q", "managed", DENIED),
        (Add, "q", "a//b", "400 Subscription Parse Error"),
        (
            Add,
            "q",
            "#share/g/t",
            "403 Shared Subscriptions Not Supported On Queues",
        ),
        (Add, "q", "#P2P/>", "403 Subscription ACL Denied"),
        (Add, "none", "t", "503 Unknown Queue"),
    ] {
        assert_eq!(
            rig.change(client, action, queue, filter),
            answer,
            "{filter}"
        );
    }
    rig.fill("t", &["a"]);
    assert_eq!(rig.depth("q"), (0, 0));
}

#[test]
fn others_may_do_only_what_the_owner_allows() {
    let mut rig = Rig::with([QueueConfig::new("q")]);
    let (owner, other) = (rig.user("ann"), rig.user("bob"));
    assert_eq!(rig.ask(owner, create_queue("private")), OK);
    let syncs = rig.disk.syncs();
    for _ in 0..2_000 {
        assert_eq!(rig.bind_on(other, to("private")).unwrap_err(), DENIED);
        assert_eq!(rig.change(other, Add, "private", "t"), DENIED);
    }
    assert_eq!((rig.core.counters().flows, rig.disk.syncs()), (0, syncs));
    assert!(rig.bind_on(other, to("q")).is_ok());
    assert_eq!(rig.change(other, Add, "q", "t"), DENIED);
    assert_eq!(rig.ask(other, delete("private")), DENIED);
    assert_eq!(rig.ask(owner, delete("private")), OK);
}

#[test]
fn a_temporary_name_can_be_bound_again_at_once_and_never_reuses_an_id() {
    let mut rig = Rig::with([]);
    let (client, mut last) = (rig.client(), 0);
    for _ in 0..500 {
        let flow = rig.bind_on(client, temporary()).unwrap();
        rig.fill(TEMPORARY, &["a", "b", "c"]);
        let deliveries = rig.take(flow);
        assert_eq!(texts(&deliveries), ["a", "b", "c"]);
        assert!(deliveries[0].id > last);
        last = deliveries[2].id;
        rig.unbind(flow);
    }
    let counters = rig.core.counters();
    assert_eq!((counters.endpoints, counters.spooled_messages), (0, 0));
}

#[test]
fn a_temporary_queue_outlives_its_connection_and_a_restart_for_a_minute() {
    let mut rig = Rig::with([]);
    let client = rig.bind(temporary()).client;
    assert_eq!(rig.change(client, Add, TEMPORARY, "t"), OK);
    assert_eq!(
        rig.bind_on(client, temporary()).unwrap_err(),
        "400 Already Bound"
    );
    rig.cut(client);
    rig.wait(59);
    rig.fill("t", &["a"]);
    rig.crash();
    let flow = rig.bind(temporary());
    assert_eq!(rig.hear(flow.client), ["a"]);
    rig.wait(100);
    rig.cut(flow.client);
    rig.wait(59);
    assert_eq!(rig.depth(TEMPORARY), (1, 0));
    rig.wait(3);
    rig.crash();
    assert_eq!(rig.fill(TEMPORARY, &["b"]), "nack 1 400 Queue Not Found");
}

#[test]
fn changing_its_topic_empties_a_topic_endpoint() {
    let mut rig = Rig::with([]);
    let client = rig.client();
    let unknown = rig.bind_on(client, on_topic("te", "a")).unwrap_err();
    assert_eq!(unknown, "503 Unknown Durable Topic Endpoint");
    let request = create(Endpoint::Topic("te".into()), EndpointProperties::default());
    assert_eq!(rig.ask(client, request), OK);
    let flow = rig.bind_on(client, on_topic("te", "a")).unwrap();
    let unsubscribe = Message::UnsubscribeEndpoint(UnsubscribeEndpoint { name: "te".into() });
    assert!(
        rig.ask(client, unsubscribe)
            .starts_with("400 Unsubscribe not allowed")
    );
    rig.unbind(flow);
    rig.fill("a", &["kept"]);
    let flow = rig.bind_on(client, on_topic("te", "a")).unwrap();
    assert_eq!(rig.hear(client), ["kept"]);
    rig.unbind(flow);

    let flow = rig.bind_on(client, on_topic("te", "b")).unwrap();
    rig.unbind(flow);
    rig.crash();
    rig.fill("a", &["old"]);
    rig.fill("b", &["new"]);
    let flow = rig.bind(on_topic("te", "b"));
    assert_eq!(rig.hear(flow.client), ["new"]);
    rig.unbind(flow);
    assert_eq!(rig.ask(flow.client, unsubscribe), OK);
    rig.fill("b", &["unwanted"]);
    assert_eq!(rig.core.counters().spooled_messages, 0);
}

#[test]
fn the_flows_of_a_topic_endpoint_share_one_topic() {
    let mut rig = Rig::with([]);
    let client = rig.client();
    let properties = EndpointProperties {
        access_type: Some(AccessType::NonExclusive),
        others_permission: Some(Permission::Consume),
        ..EndpointProperties::default()
    };
    assert_eq!(
        rig.ask(client, create(Endpoint::Topic("te".into()), properties)),
        OK
    );
    let flows = [(); 2].map(|()| rig.bind(on_topic("te", "t")));
    let mismatch = rig.bind_on(client, on_topic("te", "u")).unwrap_err();
    assert_eq!(mismatch, "403 Subscription Does Not Match");
    rig.fill("t", &["a", "b"]);
    assert_eq!(flows.map(|flow| rig.hear(flow.client)), [["a"], ["b"]]);
}

#[test]
fn a_temporary_topic_endpoint_is_given_a_name_to_come_back_to() {
    let mut rig = Rig::with([]);
    let bind = |name| Bind {
        durability: Durability::Temporary,
        ..on_topic(name, "t")
    };
    let client = rig.client();
    rig.tell(client, Some(1), Message::Bind(bind("")));
    let name = rig.answer(client, |answer| match answer {
        Message::BindResponse(answer) => match answer.endpoint {
            Some(Endpoint::Topic(name)) => name.to_string(),
            other => panic!("{other:?}"),
        },
        other => panic!("{other:?}"),
    });
    rig.cut(client);
    rig.fill("t", &["a"]);
    let name = name.unwrap();
    let flow = rig.bind(bind(&name));
    assert_eq!(rig.hear(flow.client), ["a"]);
}

#[test]
fn a_queue_with_no_quota_keeps_the_last_value() {
    let mut rig = Rig::with([QueueConfig {
        quota: 0,
        ..queue("q", &[])
    }]);
    assert_eq!(rig.fill(Q, &["a", "b", "c"]), "ack 3");
    rig.crash();
    assert_eq!(rig.drain("q"), ["c"]);
}

#[test]
fn defining_a_queue_again_keeps_its_messages_and_its_clients_subscriptions() {
    let mut rig = Rig::with([queue("q", &["old"])]);
    let client = rig.client();
    assert_eq!(rig.change(client, Add, "q", "own"), OK);
    rig.fill("old", &["kept"]);
    rig.core.create_queue(&queue("q", &["new"])).unwrap();
    for topic in ["old", "own", "new"] {
        rig.fill(topic, &[topic]);
    }
    assert_eq!(rig.drain("q"), ["kept", "own", "new"]);
}
