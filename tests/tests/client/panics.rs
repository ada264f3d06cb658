//! Handlers that panic.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use spinwire::{
    Context, Error, Handler, Message, Reactor, RequestError, RequestId, SendError, Session, State,
    WaitStrategy,
};
use spinwire_tests::{Mock, PATIENCE, Recorder, broker, eventually, number_of, together, url};

use crate::{assert_matches, echo_service};

/// Notes each message's number, and then panics.
#[derive(Default)]
struct Faulty(Vec<u64>);

impl Handler for Faulty {
    fn on_message(&mut self, message: &Message<'_>, _: &mut Context<'_>) {
        self.0.push(number_of(message.attachment()));
        // Unlike `panic!`, this prints nothing.
        resume_unwind(Box::new(()));
    }

    fn on_reply(
        &mut self,
        _: RequestId,
        reply: Result<&Message<'_>, RequestError>,
        context: &mut Context<'_>,
    ) {
        self.on_message(reply.unwrap(), context);
    }
}

/// Repeats `poll` through its panics, and expects each of `count` messages once.
fn expect_each_once(count: u64, mut poll: impl FnMut(&mut Faulty) -> bool) {
    let mut handler = Faulty::default();
    while handler.0.len() < count as usize {
        let polled = catch_unwind(AssertUnwindSafe(|| poll(&mut handler)));
        assert!(polled.unwrap_or(true), "stuck after {:?}", handler.0);
    }
    assert!(handler.0.into_iter().eq(0..count));
}

#[test]
fn an_inline_session_goes_on_with_the_next_message() {
    let mock = Mock::listen();
    let connect = || Session::connect_inline(url(&mock.url(), "")).unwrap();
    let (mut session, mut peer) = together(connect, || mock.admit());
    peer.send(0..100, 100);
    expect_each_once(100, |handler| {
        session.wait(PATIENCE) && session.poll_with(handler) > 0
    });
}

#[test]
fn a_receiver_goes_on_with_the_next_message_and_frees_its_ring() {
    let mock = Mock::listen();
    let connect = || Session::connect(url(&mock.url(), "dispatch_ring_size=1k")).unwrap();
    let ((_session, mut receiver), mut peer) = together(connect, || mock.admit());
    peer.send(0..100, 100);
    expect_each_once(100, |handler| {
        receiver.wait(PATIENCE) && receiver.poll_with(handler) > 0
    });
}

#[test]
fn a_request_whose_reply_handler_panics_has_still_ended() {
    let broker = broker();
    let _service = echo_service(&broker.url());
    let mut session = Session::connect_inline(url(&broker.url(), "max_requests=1")).unwrap();
    let payload = 0_u64.to_le_bytes();
    session.start_request("echo", &payload, PATIENCE).unwrap();
    expect_each_once(1, |handler| {
        session.wait(PATIENCE) && session.poll_with(handler) > 0
    });

    // Disconnecting fails whatever is still in flight.
    session.disconnect().unwrap();
    let mut recorder = Recorder::default();
    while session.wait(Duration::ZERO) {
        session.poll_with(&mut recorder);
    }
    assert_matches!(recorder.take(), None);
}

#[test]
fn a_panic_on_the_reactor_closes_that_session_alone() {
    let broker = broker();
    let (settings, reactor) = (
        url(&broker.url(), ""),
        Reactor::spawn(WaitStrategy::Block, None),
    );
    let reactor = reactor.unwrap();
    let (mut healthy, mut receiver) = reactor.connect(&settings).unwrap();
    let mut faulty = reactor.connect_with(&settings, Faulty::default()).unwrap();
    faulty.subscribe("data").unwrap();
    let waited = faulty.request("data", &[0; 8], Duration::MAX);
    assert_eq!(
        waited.err(),
        Some(Error::Request(RequestError::Disconnected))
    );
    eventually(|| faulty.state() == State::Closed && broker.counters().clients == 1);
    assert_eq!(faulty.publish("data", ""), Err(SendError::NotConnected));

    healthy.subscribe("data").unwrap();
    healthy.publish("data", "still here").unwrap();
    assert!(receiver.wait(PATIENCE));
}
