//! The real client on a virtual clock, with the test as its broker.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::mem::take;
use std::time::Duration;

use spinwire::simulation::{Network, Simulated};
use spinwire::{
    Config, Flow, FlowConfig, Message, OwnedMessage, Session, Settlement, State, TransactedSession,
};
use spinwire_codec::assured::{AssuredCtrl, Message as Control, Version};
use spinwire_codec::{
    Frame, LoginResponse, MAX_FRAME_LEN, Protocol, Response, Split, Subscription,
    SubscriptionResponse, SubscriptionTarget,
};
use spinwire_runtime::Nanos;
use spinwire_tests::encode;

use crate::application::{Application, Heard, Outcome};
use crate::frames::{control, describe, id_of};

/// The defaults of `FlowConfig::ack_timer`, `publish_ack_timeout` and `read_timeout`.
pub(crate) const ACK_TIMER: Duration = Duration::from_secs(1);
pub(crate) const ACK_TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// No pause before a retry is longer.
pub(crate) const BACK_OFF: Duration = Duration::from_millis(1);

/// Small buffers, since some tests start thousands of sessions.
const SETTINGS: &str = "keepalive_interval=0&reconnect_delay=1ms&reconnect_max_delay=1ms\
    &send_ring_size=4k&guaranteed_ring_size=64k&dispatch_ring_size=64k&max_outcomes=1024\
    &transmit_buffer_size=16k&receive_buffer_size=16k&max_requests=4";

#[derive(Default)]
struct Line {
    to_client: VecDeque<u8>,
    from_client: Vec<u8>,
    is_cut: bool,
}

impl Network for Line {
    fn dial(&mut self, _: &str) {
        *self = Self::default();
    }

    fn poll_open(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.to_client.is_empty() && !self.is_cut {
            true => Err(ErrorKind::WouldBlock.into()),
            false => self.to_client.read(buffer),
        }
    }

    fn write(&mut self, bytes: &[u8]) -> usize {
        self.from_client.extend(bytes);
        bytes.len()
    }

    fn finish_sending(&mut self) {}

    fn hang_up(&mut self) {}
}

/// Logins and the inbox's subscription are answered without the test's help.
pub(crate) struct Rig {
    client: Simulated<Line>,
    now: Nanos,
    /// The answer to the next login.
    pub(crate) offer: LoginResponse<'static>,
    /// Whether messages go through the dispatch ring.
    pub(crate) is_detached: bool,
    pub(crate) application: Application,
    /// The client's frames that the test has not looked at.
    pub(crate) sent: VecDeque<Vec<u8>>,
    /// The tag of the last request that was expected.
    pub(crate) tag: Option<u32>,
    received: Vec<OwnedMessage>,
}

impl Rig {
    pub(crate) fn connect(offer: LoginResponse<'static>, settings: &str) -> Self {
        let config = Config::from_url(&format!("localhost?{SETTINGS}&{settings}")).unwrap();
        let mut rig = Self {
            client: Simulated::new(config, Line::default(), None, 1).unwrap(),
            now: Nanos(1),
            offer,
            is_detached: false,
            application: Application::default(),
            sent: VecDeque::new(),
            tag: None,
            received: Vec::new(),
        };
        rig.run();
        assert_eq!(rig.session().state(), State::Connected);
        rig
    }

    pub(crate) fn session(&mut self) -> &mut Session {
        self.client.session()
    }

    /// Polls until the client has nothing more to do.
    pub(crate) fn run(&mut self) {
        let is_idle = (0..10_000).any(|_| self.poll() + self.take_frames() == 0);
        assert!(is_idle, "the client never comes to rest");
    }

    fn poll(&mut self) -> usize {
        let (client, handler) = (&mut self.client, &mut self.application);
        match self.is_detached {
            true => client.poll_reactor(self.now) + client.poll_receiver(handler),
            false => client.poll(self.now, handler),
        }
    }

    /// Returns how many bytes the client had written.
    fn take_frames(&mut self) -> usize {
        let line = self.client.network();
        let written = take(&mut line.from_client);
        let mut rest = &written[..];
        while let Split::Frame(frame) = Frame::split(rest, MAX_FRAME_LEN).unwrap() {
            rest = &rest[frame.as_bytes().len()..];
            match answer_to_greeting(frame, &self.offer) {
                Some(answer) => line.to_client.extend(answer),
                None => self.sent.push_back(frame.as_bytes().into()),
            }
        }
        assert!(rest.is_empty(), "the client wrote a part of a frame");
        written.len()
    }

    pub(crate) fn wait(&mut self, time: Duration) {
        self.run();
        self.now = self.now + time;
        self.run();
    }

    /// Closes the connection from the broker's end.
    pub(crate) fn cut(&mut self) {
        self.client.network().is_cut = true;
        self.run();
    }

    /// Cuts the connection and lets the client back in.
    #[track_caller]
    pub(crate) fn reconnect(&mut self) {
        self.expect_silence();
        self.cut();
        self.wait(BACK_OFF);
        assert_eq!(self.session().state(), State::Connected);
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        self.client.network().to_client.extend(bytes);
        self.run();
    }

    /// A control frame in the version that was offered.
    pub(crate) fn encode(&self, tag: Option<u32>, message: Control<'_>) -> Vec<u8> {
        encode(&AssuredCtrl {
            version: Version::negotiate(self.offer.assured_ctrl_versions).unwrap(),
            tag,
            message,
        })
    }

    /// Sends a control frame with no tag.
    pub(crate) fn say(&mut self, message: Control<'_>) {
        self.write(&self.encode(None, message));
    }

    /// Answers the last request that was expected.
    pub(crate) fn answer(&mut self, message: Control<'_>) {
        self.write(&self.encode(self.tag, message));
    }

    #[track_caller]
    pub(crate) fn frame(&mut self) -> Vec<u8> {
        self.run();
        self.sent.pop_front().expect("the client has sent nothing")
    }

    /// The client's next frame, which is a control frame and can be [answered](Self::answer).
    #[track_caller]
    pub(crate) fn request(&mut self) -> Vec<u8> {
        let frame = self.frame();
        self.tag = control(&frame).expect("a control frame").tag;
        frame
    }

    /// The client's next frame is this control message, under any tag.
    #[track_caller]
    pub(crate) fn expect(&mut self, message: Control<'_>) {
        let frame = self.request();
        assert_eq!(describe(&frame), describe(&self.encode(self.tag, message)));
    }

    #[track_caller]
    pub(crate) fn expect_silence(&mut self) {
        self.run();
        let sent: Vec<_> = self.sent.iter().map(|frame| describe(frame)).collect();
        assert!(sent.is_empty(), "the client also sent {sent:#?}");
    }

    /// The events since the last call.
    pub(crate) fn heard(&mut self) -> Vec<Heard> {
        self.run();
        take(&mut self.application.events)
    }

    /// The outcomes since the last call.
    pub(crate) fn outcomes(&mut self) -> Vec<Outcome> {
        self.run();
        take(&mut self.application.outcomes)
    }

    /// The ids of the messages that the handler has got since the last call.
    pub(crate) fn delivered(&mut self) -> Vec<u64> {
        self.run();
        let messages = take(&mut self.application.messages);
        self.keep(messages)
    }

    /// Takes all that is waiting into the transaction, and returns the ids.
    pub(crate) fn take_all(&mut self, transacted: &mut TransactedSession) -> Vec<u64> {
        self.keep(std::iter::from_fn(|| transacted.try_receive().ok()?).collect())
    }

    fn keep(&mut self, messages: Vec<OwnedMessage>) -> Vec<u64> {
        let ids = messages.iter().map(id_of).collect();
        self.received.extend(messages);
        ids
    }

    /// The latest message with this id that has been reported as delivered or taken.
    #[track_caller]
    pub(crate) fn message(&self, id: u64) -> Message<'_> {
        let found = self.received.iter().rfind(|message| id_of(message) == id);
        found.expect("no such message has come").message()
    }

    #[track_caller]
    pub(crate) fn settle(&mut self, ids: &[u64], settlement: Settlement) {
        for &id in ids {
            self.message(id).settle(settlement).unwrap();
        }
    }

    #[track_caller]
    pub(crate) fn accept(&mut self, ids: &[u64]) {
        self.settle(ids, Settlement::Accepted);
    }

    /// Publishes the recordings' usual message once for each token, as one burst.
    pub(crate) fn publish(&mut self, tokens: impl IntoIterator<Item = u64>) {
        for token in tokens {
            let session = self.session();
            session.try_publish_guaranteed("t/a", b"hi", token).unwrap();
        }
    }

    /// The same, into a transaction.
    pub(crate) fn publish_in(&mut self, transacted: &mut TransactedSession, count: usize) {
        for _ in 0..count {
            (transacted.try_publish(self.session(), "t/a", b"hi")).unwrap();
        }
    }

    pub(crate) fn bind(&mut self, flow: impl Into<FlowConfig>) -> Flow {
        self.session().start_bind(flow).unwrap()
    }

    pub(crate) fn unbind(&mut self, flow: &Flow) {
        self.session().start_unbind(flow).unwrap();
    }

    /// Nothing has happened that the test has not looked at.
    #[track_caller]
    pub(crate) fn expect_nothing_else(&mut self) {
        self.expect_silence();
        assert_eq!(self.heard(), []);
        assert_eq!(self.outcomes(), []);
        assert_eq!(self.delivered(), [0_u64; 0]);
    }
}

fn answer_to_greeting(frame: Frame<'_>, offer: &LoginResponse<'_>) -> Option<Vec<u8>> {
    match frame.protocol() {
        Protocol::LOGIN => Some(encode(offer)),
        Protocol::SUBSCRIPTION => {
            let request = Subscription::parse(frame).unwrap();
            let is_inbox = !matches!(request.target, SubscriptionTarget::Queue(_));
            is_inbox.then(|| {
                encode(&SubscriptionResponse {
                    tag: request.tag,
                    response: Response::OK,
                    request: None,
                })
            })
        }
        _ => None,
    }
}
