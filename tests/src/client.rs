//! One way to drive a session, whatever its mode.

use std::sync::mpsc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use spinwire::{
    Claim, CloseReport, CommitError, Config, Context, Counters, Endpoint, Error, Flow, FlowConfig,
    Handler, HandlerError, InlineSession, Message, Outgoing, OwnedMessage, PreparedDestination,
    Reactor, Receiver, RequestId, SendError, Session, State, ToDestination, TransactedSession,
    WaitStrategy,
};

use crate::PATIENCE;

const GLANCE: Duration = Duration::from_micros(200);

/// Where a session's sends are made and where its handlers run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Both on the test's thread, which polls the session.
    Inline,
    /// Both on the test's thread, through rings to and from a reactor.
    Detached,
    /// Sends through a ring, and handlers on the reactor's thread.
    OnReactor,
    /// Sends through a ring, and handlers on another thread that polls an inline session.
    DetachedSends,
    /// Sends into an inline session, and handlers behind the dispatch ring.
    DetachedDispatch,
}

impl Mode {
    /// Every mode.
    pub const ALL: [Self; 5] = [
        Self::Inline,
        Self::Detached,
        Self::OnReactor,
        Self::DetachedSends,
        Self::DetachedDispatch,
    ];

    /// The two that differ most: with neither ring, and with both.
    pub const MAIN: [Self; 2] = [Self::Inline, Self::Detached];

    /// Runs `test` in every mode, and names the mode in the output of a failure.
    pub fn each(test: impl FnMut(Self)) {
        Self::each_of(&Self::ALL, test);
    }

    /// As [`each`](Self::each), for some of the modes.
    pub fn each_of(modes: &[Self], mut test: impl FnMut(Self)) {
        for &mode in modes {
            println!("{mode:?}");
            test(mode);
        }
    }
}

#[derive(Debug)]
enum Sender {
    Inline(Box<InlineSession>),
    Detached(Session),
}

/// A session in any [`Mode`], with its handler. It has the calls of a [`Session`].
#[derive(Debug)]
pub struct Client<H = crate::Recorder> {
    sender: Sender,
    receiver: Option<Receiver>,
    _poller: Option<Poller>,
    /// The handler, or a clone of the one that runs on another thread.
    pub handler: H,
}

macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("[`Session::", stringify!($name), "`].")]
        #[inline(never)]
        pub fn $name(&mut self, $($argument: $type),*) -> $result {
            match &mut self.sender {
                Sender::Inline(session) => session.$name($($argument),*),
                Sender::Detached(session) => session.$name($($argument),*),
            }
        }
    )*};
}

macro_rules! forward_transacted {
    ($($name:ident = $call:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[doc = concat!("[`TransactedSession::", stringify!($call), "`], through this session.")]
        #[inline(never)]
        pub fn $name(&mut self, transacted: &mut TransactedSession, $($argument: $type),*) -> $result {
            match &mut self.sender {
                Sender::Inline(session) => transacted.$call(session, $($argument),*),
                Sender::Detached(session) => transacted.$call(session, $($argument),*),
            }
        }
    )*};
}

impl<H: Handler + Clone + Send + 'static> Client<H> {
    /// Connects to `url`.
    pub fn with_handler(mode: Mode, url: &str, handler: H) -> Result<Self, Error> {
        let config = Config::from_url(url)?;
        let (mut receiver, mut poller) = (None, None);
        let sender = match mode {
            Mode::Inline | Mode::DetachedDispatch => {
                let mut session = Session::connect_inline(config)?;
                if mode == Mode::DetachedDispatch {
                    receiver = session.detach_dispatch();
                }
                Sender::Inline(Box::new(session))
            }
            Mode::Detached => {
                let (session, its_receiver) = Session::connect(config)?;
                receiver = Some(its_receiver);
                Sender::Detached(session)
            }
            Mode::OnReactor => {
                let reactor = Reactor::spawn(WaitStrategy::Block, None)?;
                Sender::Detached(reactor.connect_with(config, handler.clone())?)
            }
            Mode::DetachedSends => {
                let poller = poller.insert(Poller::start(config, handler.clone())?);
                Sender::Detached(poller.session.clone())
            }
        };
        Ok(Self {
            sender,
            receiver,
            _poller: poller,
            handler,
        })
    }

    /// Runs the session and its handlers, blocking in the session's own wait, until `done` holds.
    /// Only a call to the handler may bring that about, so a lost wake-up fails the test.
    #[track_caller]
    pub fn dispatch_until(&mut self, mut done: impl FnMut(&H) -> bool) {
        self.repeat_until(|client| client.dispatch(PATIENCE), |it| done(&it.handler));
    }

    /// Runs the session and its handlers until `done` holds.
    #[track_caller]
    pub fn run_until(&mut self, done: impl FnMut(&mut Self) -> bool) {
        self.repeat_until(|client| client.dispatch(GLANCE), done);
    }

    /// Runs the session until `done` holds, while its receiver is stalled.
    #[track_caller]
    pub fn stall_until(&mut self, done: impl FnMut(&mut Self) -> bool) {
        assert!(self.receiver.is_some(), "this mode has no receiver");
        let run = |client: &mut Self| match &mut client.sender {
            Sender::Inline(session) => assert!(!session.wait(GLANCE)),
            Sender::Detached(_) => thread::sleep(GLANCE),
        };
        self.repeat_until(run, done);
    }

    #[track_caller]
    fn repeat_until(&mut self, step: impl Fn(&mut Self), mut done: impl FnMut(&mut Self) -> bool) {
        let mut start = None;
        while !done(self) {
            let start = *start.get_or_insert_with(Instant::now);
            step(self);
            let late = start.elapsed() >= PATIENCE;
            assert!(!late, "waited in vain, with {:?}", self.counters());
        }
    }

    fn dispatch(&mut self, limit: Duration) {
        let handler = &mut self.handler;
        match (&mut self.sender, &mut self.receiver) {
            (Sender::Inline(session), None) => {
                session.wait(limit);
                session.poll_with(handler);
            }
            (Sender::Inline(session), Some(receiver)) => {
                if session.poll(|_, _| unreachable!()) + receiver.poll_with(handler) == 0 {
                    session.wait(GLANCE);
                }
            }
            (Sender::Detached(_), Some(receiver)) => {
                receiver.wait(limit);
                receiver.poll_with(handler);
            }
            (Sender::Detached(_), None) => thread::sleep(GLANCE),
        }
    }

    /// Closes the session.
    pub fn close(self) -> CloseReport {
        match self.sender {
            Sender::Inline(session) => session.close().unwrap(),
            Sender::Detached(session) => session.close().unwrap(),
        }
    }

    /// Closes the session, and gives the handler all that it has not had.
    pub fn close_and_dispatch(mut self) -> CloseReport {
        let report = match self.sender {
            Sender::Inline(session) => session.close_with(&mut self.handler),
            Sender::Detached(session) => session.close(),
        };
        if let Some(receiver) = &mut self.receiver {
            while receiver.poll_with(&mut self.handler) > 0 {}
        }
        report.unwrap()
    }

    /// Takes the receiver, to drop it or to poll it elsewhere.
    pub fn take_receiver(&mut self) -> Receiver {
        self.receiver.take().expect("this mode has no receiver")
    }

    /// A handle for sending from another thread.
    pub fn handle(&self) -> Session {
        match &self.sender {
            Sender::Inline(session) => session.detach_sends(),
            Sender::Detached(session) => session.clone(),
        }
    }

    forward! {
        publish(to: impl ToDestination, message: Outgoing<'_>) -> Result<(), SendError>;
        try_publish(to: impl ToDestination, message: Outgoing<'_>) -> Result<(), SendError>;
        try_claim(to: impl ToDestination, len: usize) -> Result<Claim<'_>, SendError>;
        try_claim_with(to: &str, message: Outgoing<'_>, len: usize) -> Result<Claim<'_>, SendError>;
        flush() -> Result<(), Error>;
        request(to: &str, message: Outgoing<'_>, timeout: Duration) -> Result<OwnedMessage, Error>;
        start_request(to: &str, message: Outgoing<'_>, timeout: Duration)
            -> Result<RequestId, SendError>;
        subscribe(filter: &str) -> Result<(), Error>;
        subscribe_all(filters: &[String]) -> Result<(), Error>;
        subscribe_with(
            filter: &str,
            handler: impl FnMut(&Message<'_>, &mut Context<'_>) + Send + 'static
        ) -> Result<(), Error>;
        unsubscribe(filter: &str) -> Result<(), Error>;
        start_subscribe(filter: &str) -> Result<(), Error>;
        start_unsubscribe(filter: &str) -> Result<(), Error>;
        publish_guaranteed(to: impl ToDestination, message: Outgoing<'_>, token: u64)
            -> Result<(), SendError>;
        try_publish_guaranteed(to: impl ToDestination, message: Outgoing<'_>, token: u64)
            -> Result<(), SendError>;
        publish_confirmed(to: impl ToDestination, message: Outgoing<'_>, timeout: Duration)
            -> Result<(), Error>;
        await_outcomes(timeout: Duration) -> Result<(), Error>;
        request_guaranteed(
            replies: &Flow,
            to: impl ToDestination,
            message: Outgoing<'_>,
            timeout: Duration
        ) -> Result<OwnedMessage, Error>;
        start_request_guaranteed(
            replies: &Flow,
            to: impl ToDestination,
            message: Outgoing<'_>,
            timeout: Duration
        ) -> Result<RequestId, SendError>;
        bind(flow: impl Into<FlowConfig>) -> Result<Flow, Error>;
        bind_with(
            flow: impl Into<FlowConfig>,
            handler: impl FnMut(&Message<'_>, &mut Context<'_>) -> Result<(), HandlerError>
                + Send + 'static
        ) -> Result<Flow, Error>;
        start_bind(flow: impl Into<FlowConfig>) -> Result<Flow, Error>;
        unbind(flow: &Flow) -> Result<(), Error>;
        start_unbind(flow: &Flow) -> Result<(), Error>;
        provision(endpoint: impl Into<Endpoint>) -> Result<(), Error>;
        deprovision(endpoint: impl Into<Endpoint>) -> Result<(), Error>;
        subscribe_queue(queue: &str, filter: &str) -> Result<(), Error>;
        unsubscribe_queue(queue: &str, filter: &str) -> Result<(), Error>;
        unsubscribe_topic_endpoint(name: &str) -> Result<(), Error>;
        open_transacted() -> Result<TransactedSession, Error>;
        start_open_transacted() -> Result<TransactedSession, Error>;
        disconnect() -> Result<CloseReport, Error>;
        reconnect() -> Result<(), Error>;
        state() -> State;
        counters() -> Counters;
        client_name() -> &str;
        inbox() -> PreparedDestination;
    }

    forward_transacted! {
        bind_in = bind(flow: impl Into<FlowConfig>) -> Result<Flow, Error>;
        receive_in = receive(timeout: Duration) -> Result<Option<OwnedMessage>, Error>;
        publish_in = publish(to: impl ToDestination, message: Outgoing<'_>) -> Result<(), SendError>;
        try_publish_in = try_publish(to: impl ToDestination, message: Outgoing<'_>)
            -> Result<(), SendError>;
        commit = commit() -> Result<(), CommitError>;
        rollback = rollback() -> Result<(), Error>;
    }
}

/// A thread that polls an inline session until this is dropped.
#[derive(Debug)]
struct Poller {
    session: Session,
    thread: Option<JoinHandle<()>>,
}

impl Poller {
    fn start(config: Config, mut handler: impl Handler + Send + 'static) -> Result<Self, Error> {
        let (report, connected) = mpsc::channel();
        let thread = thread::spawn(move || match Session::connect_inline(config) {
            Ok(mut session) => {
                report.send(Ok(session.detach_sends())).unwrap();
                while session.wait(Duration::MAX) {
                    session.poll_with(&mut handler);
                }
            }
            Err(error) => report.send(Err(error)).unwrap(),
        });
        Ok(Self {
            session: connected.recv().unwrap()?,
            thread: Some(thread),
        })
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        // The test may have closed it already.
        let _ = self.session.clone().close();
        let survived = self.thread.take().unwrap().join().is_ok();
        assert!(survived || thread::panicking(), "the poller panicked");
    }
}
