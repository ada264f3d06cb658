//! Subscribing, and which handler gets a message.

use std::sync::mpsc;
use std::time::Duration;

use spinwire::{Context, Error, Event, Handler, Message, Outgoing, Session, TopicError};
use spinwire_codec::SubscriptionAction::Remove;
use spinwire_codec::{LoginResponse, Response, Subscription};
use spinwire_tests::{
    Client, Mock, Mode, PATIENCE, Recorder, Seen, broker, encode, number_of, together, url,
};

use crate::{SENDING_MODES, assert_matches, refusal, subscriber};

#[test]
fn a_subscription_holds_from_its_confirmation_until_its_removal() {
    let broker = broker();
    Mode::each(|mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        client.subscribe("fx/*/spot").unwrap();
        client.subscribe("fx/*/spot").unwrap();
        client.send("fx/eur/forward", [0], 8);
        client.send("fx/eur/spot", [1], 8);
        client.expect([1]);
        client.unsubscribe("fx/*/spot").unwrap();
        client.unsubscribe("fx/*/spot").unwrap();
        client.send("fx/eur/spot", [2], 8);
        client.send("data", [3], 8);
        client.expect([3]);
    });
}

#[test]
fn a_started_change_ends_in_an_event() {
    let broker = broker();
    Mode::each(|mode| {
        let mut client = Client::connect(mode, &broker.url(), "");
        client.start_subscribe("a").unwrap();
        client.start_unsubscribe("a").unwrap();
        client.start_subscribe("#P2P/other/>").unwrap();
        assert_matches!(client.event(), Event::Subscribed { filter } if filter == "a");
        assert_matches!(client.event(), Event::Unsubscribed { filter } if filter == "a");
        assert_matches!(
            client.event(),
            Event::SubscriptionFailed { error: Error::Subscription { refusal, .. }, .. }
                if refusal.code == 403
        );
    });
}

#[test]
fn thousands_of_subscriptions_are_made_and_restored_together() {
    let filters: Vec<_> = (0..5000).map(|number| format!("many/{number}")).collect();
    Mode::each_of(SENDING_MODES, |mode| {
        let broker = broker();
        let mut client = Client::connect(mode, &broker.url(), "");
        client.subscribe_all(&[]).unwrap();
        client.subscribe_all(&filters).unwrap();
        client.disconnect().unwrap();
        client.reconnect().unwrap();
        client.send("many/4999", [1], 8);
        client.expect([1]);
        assert_eq!(broker.counters().subscriptions, 5001);
    });
}

#[test]
fn a_bad_filter_is_refused_with_the_reason() {
    let broker = broker();
    let mut client = Client::connect(Mode::Detached, &broker.url(), "");
    for (filter, reason) in [
        ("", TopicError::Empty),
        ("a//b", TopicError::EmptyLevel),
        ("a\0", TopicError::Nul),
        ("#share/group", TopicError::ShareGroup),
        (&"f".repeat(251), TopicError::TooLong(251)),
    ] {
        let expected = Err(Error::Filter {
            filter: filter.into(),
            reason,
        });
        assert_eq!(client.subscribe(filter), expected);
        assert_eq!(client.start_unsubscribe(filter), expected);
    }
}

#[test]
fn a_refused_subscription_fails_each_time_and_is_never_retried() {
    let mock = Mock::listen();
    let (mut client, mut peer) = mock.connect(Mode::Inline, "");
    let denied = Err(Error::Subscription {
        filter: "secret".into(),
        refusal: refusal(403, "Subscription ACL Denied"),
    });
    let deny = |_| drop(peer.answer_subscription(Response::new(403, "Subscription ACL Denied")));
    together(
        || (0..2000).for_each(|_| assert_eq!(client.subscribe("secret"), denied)),
        || (0..2000).for_each(deny),
    );
    client.disconnect().unwrap();
    assert_eq!(peer.try_frame(), None);
    let log_in = || {
        let mut peer = mock.accept();
        peer.log_in();
        (peer.restore().len(), peer)
    };
    assert_eq!(together(|| client.reconnect().unwrap(), log_in).1.0, 1);
}

#[test]
fn an_unconfirmed_subscription_times_out_and_is_undone() {
    Mode::each_of(SENDING_MODES, |mode| {
        let mock = Mock::listen();
        let (mut client, mut peer) = mock.connect(mode, "read_timeout=700ms");
        assert_matches!(
            client.subscribe("slow"),
            Err(Error::Timeout(what)) if what.contains("read_timeout")
        );
        client.flush().unwrap();
        peer.frame();
        let undo = Subscription::new(Remove, "slow", None);
        assert_eq!(peer.frame(), encode(&undo));
    });
}

#[test]
fn the_members_of_a_share_get_each_message_once() {
    let broker = broker();
    let mut members = [Mode::Inline, Mode::Detached].map(|mode| {
        let mut member = Client::connect(mode, &broker.url(), "");
        member.subscribe("#share/group/data").unwrap();
        member
    });
    members[1].send("data", 0..100, 8);
    let mut numbers = Vec::new();
    for member in &mut members {
        numbers.extend((0..50).map(|_| number_of(&member.message().attachment())));
    }
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..100));
}

#[test]
fn a_shared_subscription_needs_the_brokers_support() {
    let mock = Mock::listen();
    let admit = || {
        let mut peer = mock.accept();
        peer.answer_login(&LoginResponse::default());
        peer.restore();
        peer
    };
    let (mut client, _peer) = together(|| Client::connect(Mode::Inline, &mock.url(), ""), admit);
    for filter in ["#share/group/data", "#noexport/data"] {
        assert_matches!(client.subscribe(filter), Err(Error::Unsupported(_)));
    }
}

#[test]
fn no_local_declines_only_the_sessions_own_messages() {
    let broker = broker();
    let mut client = subscriber(Mode::Detached, &broker.url(), "no_local=true");
    let mut other = subscriber(Mode::Detached, &broker.url(), "");
    client.send("data", [1], 8);
    other.expect([1]);
    other.send("data", [2], 8);
    client.expect([2]);
}

#[test]
fn a_subscriptions_handler_takes_its_messages_from_the_sessions() {
    let broker = broker();
    Mode::each(|mode| {
        let mut client = subscriber(mode, &broker.url(), "");
        let (report, calls) = mpsc::channel();
        let named = |name: &'static str| {
            let report = report.clone();
            move |message: &Message<'_>, _: &mut Context<'_>| {
                report
                    .send((number_of(message.attachment()), name))
                    .unwrap();
            }
        };
        client.subscribe_with("fx/>", named("replaced")).unwrap();
        client.subscribe_with("fx/>", named("fx")).unwrap();
        client
            .subscribe_with("#share/g/*/eur", named("eur"))
            .unwrap();
        client.subscribe("fx/gbp").unwrap();
        client.send("fx/usd", [1], 8);
        client.send("fx/eur", [2], 8);
        client.send("fx/gbp", [3], 8);
        client.expect([3]);
        client.unsubscribe("fx/>").unwrap();
        client.send("fx/gbp", [4], 8);
        client.expect([4]);
        let mut calls: Vec<_> = calls.try_iter().collect();
        calls.sort_unstable();
        assert_eq!(calls, [(1, "fx"), (2, "eur"), (2, "fx"), (3, "fx")]);
    });
}

#[test]
fn a_message_that_no_handler_takes_is_an_event() {
    #[derive(Clone, Default)]
    struct EventsOnly(Recorder);

    impl Handler for EventsOnly {
        fn on_event(&mut self, event: &Event<'_>, context: &mut Context<'_>) {
            self.0.on_event(event, context);
        }
    }

    let broker = broker();
    Mode::each(|mode| {
        let url = url(&broker.url(), "");
        let mut client = Client::with_handler(mode, &url, EventsOnly::default()).unwrap();
        client.subscribe("data").unwrap();
        client.publish("data", Outgoing::bytes(b"stray")).unwrap();
        client.dispatch_until(|events| match events.0.take() {
            Some(Seen::Unhandled(message)) => message.attachment() == b"stray"[..],
            other => other.is_some_and(|other| panic!("unexpected {other:?}")),
        });
        assert_eq!(client.counters().unhandled, 1);
    });
}

#[test]
fn a_handler_on_the_reactor_cannot_wait_but_can_start_a_subscription() {
    let broker = broker();
    Mode::each_of(&[Mode::Inline, Mode::OnReactor], |mode| {
        let mut client = Client::connect(mode, &broker.url(), "");
        let handler = |_: &Message<'_>, context: &mut Context<'_>| {
            let refused = Some(Error::WouldDeadlock);
            assert_eq!(context.subscribe("more").err(), refused);
            assert_eq!(context.request("echo", "", PATIENCE).err(), refused);
            assert_eq!(context.disconnect().err(), refused);
            context.start_subscribe("more").unwrap();
        };
        client.subscribe_with("data", handler).unwrap();
        client.send("data", [1], 8);
        assert_matches!(client.event(), Event::Subscribed { filter } if filter == "more");
    });
}

#[test]
fn a_confirmed_subscription_is_nothing_to_wake_up_for() {
    let broker = broker();
    let (mut session, mut receiver) = Session::connect(url(&broker.url(), "")).unwrap();
    let mut inline = Session::connect_inline(url(&broker.url(), "")).unwrap();
    session.subscribe("data").unwrap();
    inline.subscribe("data").unwrap();
    assert!(!receiver.wait(Duration::ZERO));
    assert!(!inline.wait(Duration::ZERO));
}
