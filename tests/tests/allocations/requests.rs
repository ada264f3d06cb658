//! Request and reply, with both sides in this process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use spinwire::{Context, Error, Handler, Message, Outgoing, RequestError, RequestId};
use spinwire_tests::{Client, Mode, PATIENCE, number_of, together, url};

use crate::{Cases, Setup};

const IN_FLIGHT: u64 = 500;
const BRIEF: Duration = Duration::from_millis(1);

pub(crate) fn add_cases(cases: &mut Cases) {
    cases.in_modes(&Mode::ALL, 1000, "blocking requests", blocking);
    cases.in_modes(&Mode::ALL, 20_000, "requests, many in flight", |setup| {
        many(setup, "echo", PATIENCE, |tally| &tally.replies)
    });
    cases.in_modes(&Mode::ALL, 30, "blocking time-outs", blocking_timeouts);
    cases.in_modes(&Mode::ALL, 5000, "time-outs, many in flight", |setup| {
        many(setup, "nobody", BRIEF, |tally| &tally.timeouts)
    });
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

fn blocking(setup: Setup<'_>) -> u64 {
    with_replier(setup, |client| {
        setup.measure(|numbers| {
            for number in numbers {
                let payload = number.to_le_bytes();
                let reply = client.request("echo", Outgoing::bytes(&payload), PATIENCE);
                assert_eq!(reply.unwrap().message().attachment(), payload);
            }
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

fn many(setup: Setup<'_>, topic: &str, timeout: Duration, ended: fn(&Tally) -> &AtomicU64) -> u64 {
    with_replier(setup, |client| {
        setup.measure(|numbers| {
            for number in numbers.clone() {
                let payload = number.to_le_bytes();
                let request = Outgoing::bytes(&payload);
                client.start_request(topic, request, timeout).unwrap();
                client.dispatch_until(|echo| ended(&echo.0).load(Acquire) + IN_FLIGHT > number);
            }
            client.dispatch_until(|echo| ended(&echo.0).load(Acquire) == numbers.end);
        })
    })
}
