//! The protocol logic under a virtual clock.

mod buffering;
mod faults;
mod login;
mod routing;
#[path = "../support/mod.rs"]
mod support;
mod timers;

use std::time::Duration;

use spinwire_broker::BrokerConfig;
use spinwire_broker::protocol::{BrokerCore, ConnectionId};
use spinwire_codec::{Frame, Login, LoginResponse};
use spinwire_runtime::Nanos;
use support::{describe, encode, read_frame, subscribe};

const OK: [&str; 1] = ["200 OK"];
const NOTHING: [&str; 0] = [];

struct World {
    core: BrokerCore,
    now: Nanos,
}

impl World {
    fn new() -> Self {
        Self::with(|_| {})
    }

    fn with(change: impl FnOnce(&mut BrokerConfig)) -> Self {
        let mut config = BrokerConfig::default();
        change(&mut config);
        Self {
            core: BrokerCore::new(config, 1).unwrap(),
            now: Nanos(0),
        }
    }

    fn connect(&mut self) -> ConnectionId {
        self.core.connect(self.now, "test")
    }

    /// The verdict on a login over a new connection.
    fn try_login(&mut self, login: Login<'_>) -> String {
        let id = self.connect();
        self.ask(id, &encode(&login)).concat()
    }

    /// Returns the connection and its inbox base.
    fn log_in_as(&mut self, login: Login<'_>) -> (ConnectionId, String) {
        let id = self.connect();
        (id, self.inbox_after(id, login))
    }

    fn inbox_after(&mut self, id: ConnectionId, request: Login<'_>) -> String {
        self.send(id, &encode(&request));
        let bytes = self.take(id, usize::MAX);
        let response = LoginResponse::parse(Frame::parse(&bytes).unwrap()).unwrap();
        assert!(response.response.is_ok(), "{response:?}");
        assert_eq!(
            (response.kind, response.no_local),
            (request.kind, request.no_local)
        );
        response.inbox_base.unwrap().to_string()
    }

    fn subscriber_as(&mut self, login: Login<'_>, filters: &[&str]) -> ConnectionId {
        let (id, _) = self.log_in_as(login);
        for filter in filters {
            assert_eq!(self.ask(id, &subscribe(filter)), OK, "{filter}");
        }
        id
    }

    fn subscriber(&mut self, filters: &[&str]) -> ConnectionId {
        self.subscriber_as(Login::default(), filters)
    }

    fn send(&mut self, id: ConnectionId, bytes: &[u8]) {
        self.core.handle_input(id, self.now, bytes);
    }

    /// Up to `limit` bytes of output.
    fn take(&mut self, id: ConnectionId, limit: usize) -> Vec<u8> {
        let parts = self.core.output(id);
        let bytes = parts.iter().flat_map(|part| part.iter().copied());
        let bytes: Vec<_> = bytes.take(limit).collect();
        self.core.handle_sent(id, bytes.len());
        bytes
    }

    fn received(&mut self, id: ConnectionId) -> Vec<String> {
        describe_all(&self.take(id, usize::MAX))
    }

    fn ask(&mut self, id: ConnectionId, request: &[u8]) -> Vec<String> {
        self.send(id, request);
        self.received(id)
    }

    /// Lets time pass, waking the broker whenever it asks to be woken.
    fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        while self.core.deadline() <= self.now {
            self.core.handle_timeout(self.core.deadline());
        }
    }
}

fn describe_all(mut stream: &[u8]) -> Vec<String> {
    let frames = std::iter::from_fn(|| read_frame(&mut stream));
    frames.map(|frame| describe(&frame)).collect()
}
