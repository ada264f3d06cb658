//! The client through its public API, against the embedded broker, a mock and a faulty relay.

mod back_pressure;
mod bad_input;
mod closing;
mod configuration;
mod connecting;
mod interplay;
mod keepalives;
mod large_messages;
mod panics;
mod publishing;
mod reconnecting;
mod recorded;
mod requests;
mod resources;
mod subscriptions;
mod threads;

use spinwire::{
    BrokerError, Cause, Context, Error, Handler, Message, Outgoing, SendError, Session,
};
use spinwire_tests::{Client, Mode, assert_matches, numbered, url};

/// The two ways to send: into the transmit buffer, and through the send ring.
const SENDING_MODES: &[Mode] = &Mode::MAIN;
/// The modes with a dispatch ring.
const RECEIVER_MODES: &[Mode] = &[Mode::Detached, Mode::DetachedDispatch];

/// Answers each request with its own payload.
#[derive(Clone)]
struct Echo;

impl Handler for Echo {
    fn on_message(&mut self, request: &Message<'_>, context: &mut Context<'_>) {
        context.reply(request, request.attachment()).unwrap();
    }
}

/// A session that serves the topic `echo`.
fn echo_service(hosts: &str) -> Session {
    let reactor = spinwire::Reactor::spawn(Default::default(), None).unwrap();
    let mut session = reactor.connect_with(url(hosts, ""), Echo).unwrap();
    session.subscribe("echo").unwrap();
    session
}

/// A client that is subscribed to the topic `data`.
fn subscriber(mode: Mode, hosts: &str, settings: &str) -> Client {
    let mut client = Client::connect(mode, hosts, settings);
    client.subscribe("data").unwrap();
    client
}

fn refusal(code: u32, text: &str) -> BrokerError {
    let text = text.into();
    BrokerError { code, text }
}

/// Why connecting failed, for each host.
fn causes<T: std::fmt::Debug>(result: Result<T, Error>) -> Vec<Cause> {
    match result {
        Err(Error::Connect(error)) => error.attempts.into_iter().map(|(_, why)| why).collect(),
        other => panic!("expected a failure to connect, not {other:?}"),
    }
}

/// Sends numbered messages of 1,000 bytes until one is refused, and returns how many were accepted.
fn fill(client: &mut Client) -> u64 {
    for number in 0..100_000 {
        if let Err(error) = client.publish("data", Outgoing::bytes(&numbered(number, 1000))) {
            assert_eq!(error, SendError::BackPressured);
            return number;
        }
    }
    panic!("the buffers never filled");
}
