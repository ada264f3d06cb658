//! Request and reply, with both sides in this process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use spinwire::{
    Context, Endpoint, Error, FlowConfig, Handler, Message, Outgoing, OwnedMessage, RequestError,
    RequestId, SendError,
};
use spinwire_tests::{Client, Mode, PATIENCE, number_of, together, url};

use crate::{Cases, Setup};

const IN_FLIGHT: u64 = 500;
/// The replier gets this topic through a queue.
const QUEUED_ECHO: &str = "queued/echo";
const BRIEF: Duration = Duration::from_millis(1);

pub(crate) fn add_cases(cases: &mut Cases) {
    cases.in_modes(&Mode::ALL, 1000, "blocking requests", blocking);
    cases.in_modes(&Mode::ALL, 20_000, "requests, many in flight", |setup| {
        with_replier(setup, |client| {
            many(
                setup,
                client,
                |tally| &tally.replies,
                |client, request| client.start_request("echo", request, PATIENCE),
            )
        })
    });
    cases.in_modes(&Mode::ALL, 30, "blocking time-outs", blocking_timeouts);
    cases.in_modes(&Mode::ALL, 5000, "time-outs, many in flight", |setup| {
        with_replier(setup, |client| {
            many(
                setup,
                client,
                |tally| &tally.timeouts,
                |client, request| client.start_request("nobody", request, BRIEF),
            )
        })
    });
    cases.in_modes(
        &Mode::MAIN,
        1000,
        "guaranteed blocking requests",
        blocking_guaranteed,
    );
    cases.in_modes(
        &Mode::MAIN,
        10_000,
        "guaranteed requests, many in flight",
        many_guaranteed,
    );
}

#[derive(Default)]
struct Tally {
    replies: AtomicU64,
    timeouts: AtomicU64,
    stops: AtomicU64,
}

/// Echoes requests, and counts the outcomes of its own.
#[derive(Clone, Default)]
struct Echo(Arc<Tally>);

impl Handler for Echo {
    fn on_message(&mut self, request: &Message<'_>, context: &mut Context<'_>) {
        if request.attachment().is_empty() {
            self.0.stops.fetch_add(1, Release);
        } else {
            context.reply(request, request.attachment()).unwrap();
        }
    }

    fn on_reply(
        &mut self,
        _: RequestId,
        reply: Result<&Message<'_>, RequestError>,
        _: &mut Context<'_>,
    ) {
        match reply {
            Ok(reply) => {
                let expected = self.0.replies.fetch_add(1, Release);
                assert_eq!(number_of(reply.attachment()), expected);
            }
            Err(error) => {
                assert_eq!(error, RequestError::Timeout);
                self.0.timeouts.fetch_add(1, Release);
            }
        }
    }
}

/// Runs `requests` against a replier in the same mode.
fn with_replier(setup: Setup<'_>, requests: impl FnOnce(&mut Client<Echo>) -> u64) -> u64 {
    let connect = || Client::with_handler(setup.mode, &url(setup.broker, ""), Echo::default());
    let (mut requester, mut replier) = (connect().unwrap(), connect().unwrap());
    replier.subscribe("echo").unwrap();
    let queue = FlowConfig::new(Endpoint::temporary_queue()).subscription(QUEUED_ECHO);
    replier.bind(queue).unwrap();
    // A thread allocates as it starts, so counting waits for that.
    let started = Barrier::new(2);
    let ask = || {
        started.wait();
        let counted = requests(&mut requester);
        requester.publish("echo", Outgoing::default()).unwrap();
        requester.flush().unwrap();
        counted
    };
    let serve = || {
        started.wait();
        replier.dispatch_until(|echo| echo.0.stops.load(Acquire) > 0);
    };
    together(ask, serve).0
}

fn one_by_one(
    setup: Setup<'_>,
    mut request: impl FnMut(Outgoing<'_>) -> Result<OwnedMessage, Error>,
) -> u64 {
    setup.measure(|numbers| {
        for payload in numbers.map(u64::to_le_bytes) {
            let reply = request(Outgoing::bytes(&payload));
            assert_eq!(reply.unwrap().message().attachment(), payload);
        }
    })
}

fn blocking(setup: Setup<'_>) -> u64 {
    with_replier(setup, |client| {
        one_by_one(setup, |request| client.request("echo", request, PATIENCE))
    })
}

fn blocking_guaranteed(setup: Setup<'_>) -> u64 {
    with_replier(setup, |client| {
        let replies = client.bind(Endpoint::temporary_queue()).unwrap();
        one_by_one(setup, |request| {
            client.request_guaranteed(&replies, QUEUED_ECHO, request, PATIENCE)
        })
    })
}

fn blocking_timeouts(setup: Setup<'_>) -> u64 {
    with_replier(setup, |client| {
        setup.measure(|numbers| {
            for _ in numbers {
                let reply = client.request("nobody", Outgoing::default(), BRIEF);
                assert_eq!(reply.unwrap_err(), Error::Request(RequestError::Timeout));
            }
        })
    })
}

fn many(
    setup: Setup<'_>,
    client: &mut Client<Echo>,
    ended: fn(&Tally) -> &AtomicU64,
    start: impl Fn(&mut Client<Echo>, Outgoing<'_>) -> Result<RequestId, SendError>,
) -> u64 {
    setup.measure(|numbers| {
        for number in numbers.clone() {
            start(client, Outgoing::bytes(&number.to_le_bytes())).unwrap();
            client.dispatch_until(|echo| ended(&echo.0).load(Acquire) + IN_FLIGHT > number);
        }
        client.dispatch_until(|echo| ended(&echo.0).load(Acquire) == numbers.end);
    })
}

fn many_guaranteed(setup: Setup<'_>) -> u64 {
    with_replier(setup, |client| {
        let replies = client.bind(Endpoint::temporary_queue()).unwrap();
        let start = |client: &mut Client<Echo>, request: Outgoing<'_>| {
            client.start_request_guaranteed(&replies, QUEUED_ECHO, request, PATIENCE)
        };
        many(setup, client, |tally| &tally.replies, start)
    })
}
