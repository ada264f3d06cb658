//! Features that must not get in each other's way.

use std::time::Duration;

use spinwire::{
    Cause, Context, Error, Event, Handler, Message, Outgoing, Reactor, RequestError, RequestId,
    Session, WaitStrategy,
};
use spinwire_tests::{
    Client, Mock, Mode, PATIENCE, Relay, broker, encode_message, eventually, together, url,
};

use crate::assert_matches;

#[test]
fn a_handler_may_own_another_session_of_its_reactor() {
    struct Bridge {
        _out: Session,
    }
    impl Handler for Bridge {}

    let broker = broker();
    let reactor = Reactor::spawn(WaitStrategy::Block, None).unwrap();
    // A reactor that waited for this close would be stuck for longer than the test's patience.
    let (out, _) = reactor
        .connect(url(&broker.url(), "close_timeout=10m"))
        .unwrap();
    let bridge = reactor
        .connect_with(broker.url(), Bridge { _out: out })
        .unwrap();
    bridge.close().unwrap();
    eventually(|| broker.counters().clients == 0);
}

#[test]
fn an_inline_publisher_does_not_starve_a_large_detached_send() {
    let broker = broker();
    let mut session = Session::connect_inline(broker.url()).unwrap();
    let large = vec![0; 300_000];
    session.detach_sends().publish("large", &large[..]).unwrap();
    session.publish("tick", "").unwrap();
    session.poll(|_, _| {});
    session.flush().unwrap();
    assert_eq!(session.counters().messages_sent, 2);
}

#[test]
fn a_reply_read_in_the_poll_that_sent_its_request_completes_it() {
    struct Ask<F> {
        await_reply: F,
        outcome: Option<bool>,
    }
    impl<F: FnMut()> Handler for Ask<F> {
        fn on_event(&mut self, _: &Event<'_>, context: &mut Context<'_>) {
            context.start_request("service", "", PATIENCE).unwrap();
            context.flush().unwrap();
            (self.await_reply)();
        }

        fn on_reply(
            &mut self,
            _: RequestId,
            reply: Result<&Message<'_>, RequestError>,
            _: &mut Context<'_>,
        ) {
            self.outcome = Some(reply.is_ok());
        }
    }

    let mock = Mock::listen();
    let connect = || Session::connect_inline(url(&mock.url(), "close_timeout=1ms")).unwrap();
    let (mut session, mut peer) = together(connect, || mock.admit());
    session.start_subscribe("data").unwrap();
    session.poll(|_, _| {});
    peer.answer_subscription(spinwire_codec::Response::OK);
    let await_reply = || {
        let reply = peer.reply_to_next();
        peer.write(&reply);
    };
    let mut ask = Ask {
        await_reply,
        outcome: None,
    };
    while ask.outcome.is_none() {
        assert!(session.wait(PATIENCE));
        session.poll_with(&mut ask);
    }
    assert_eq!(ask.outcome, Some(true));
}

#[test]
fn many_confirmations_crowd_out_no_failure() {
    let broker = broker();
    let mut client = Client::connect(Mode::Detached, &broker.url(), "");
    for number in 0..1100 {
        client.start_subscribe(&format!("data/{number}")).unwrap();
    }
    client.start_subscribe("#P2P/other/>").unwrap();
    client.subscribe("last").unwrap();
    for _ in 0..1100 {
        assert_matches!(client.event(), Event::Subscribed { .. });
    }
    assert_matches!(client.event(), Event::SubscriptionFailed { .. });
}

#[test]
fn a_message_before_the_login_response_is_a_fault() {
    let mock = Mock::listen();
    let early = || {
        let mut peer = mock.accept();
        peer.write(&encode_message("data", Outgoing::default()));
        peer
    };
    let (result, _peer) = together(|| Session::connect(mock.url()), early);
    let Err(Error::Connect(error)) = result else {
        panic!("{result:?}");
    };
    assert_matches!(error.attempts[0].1.clone(), Cause::Malformed(_));
}

#[test]
fn messages_that_a_disconnect_discarded_do_not_count_as_flushed() {
    let broker = broker();
    let relay = Relay::to(broker.address());
    let (mut session, mut receiver) =
        Session::connect(url(&relay.url(), "close_timeout=1ms")).unwrap();
    relay.go_down();
    assert!(receiver.wait(Duration::MAX));
    session.publish("data", "queued").unwrap();
    assert_eq!(session.disconnect().unwrap().unsent, 1);
    // A second command shows that the reactor has had another turn.
    session.disconnect().unwrap();
    assert_eq!(session.flush(), Err(Error::NotConnected));
}
