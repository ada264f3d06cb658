//! Frames to send, a one-line form of those received, and a client on a blocking socket.

#![allow(dead_code, reason = "each test program uses its own part")]

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use spinwire_broker::{Broker, BrokerConfig};
use spinwire_codec::assured::{AssuredCtrl, Message, Version};
use spinwire_codec::{
    ControlFrame, DecodeError, Encoder, Frame, GuaranteedHeader, Login, LoginResponse,
    MAX_FRAME_LEN, MessageView, Outgoing, PreparedDestination, Protocol, Reframer, Rejection,
    Response, Split, Stamps, Subscription, SubscriptionAction, SubscriptionResponse, Text,
};

/// Only a failing test waits this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn encode(frame: &impl ControlFrame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.append_to(&mut bytes).unwrap();
    bytes
}

pub(crate) fn named(name: &str) -> Login<'_> {
    Login {
        client_name: Some(name.into()),
        ..Login::default()
    }
}

pub(crate) fn subscribe(filter: &str) -> Vec<u8> {
    encode(&Subscription::new(SubscriptionAction::Add, filter, Some(1)))
}

pub(crate) fn unsubscribe(filter: &str) -> Vec<u8> {
    encode(&Subscription::new(
        SubscriptionAction::Remove,
        filter,
        Some(1),
    ))
}

pub(crate) fn outgoing(topic: &str, message: &Outgoing<'_>) -> Vec<u8> {
    let destination = PreparedDestination::topic(topic).unwrap();
    let encoder = Encoder::new(&destination, message, &Stamps::NONE).unwrap();
    let mut bytes = vec![0; encoder.frame_len()];
    encoder.write(&mut bytes);
    bytes
}

pub(crate) fn message(topic: &str, payload: impl AsRef<[u8]>) -> Vec<u8> {
    outgoing(topic, &Outgoing::bytes(payload.as_ref()))
}

pub(crate) fn control(tag: Option<u32>, message: Message<'_>) -> Vec<u8> {
    let version = Version::V4;
    encode(&AssuredCtrl {
        version,
        tag,
        message,
    })
}

pub(crate) fn guaranteed(flow: u32, id: u64, topic: &str, payload: &str, again: bool) -> Vec<u8> {
    let header = GuaranteedHeader {
        flow_id: Some(flow),
        message_id: id,
        previous_id: id - 1,
        redelivered: again,
        ..GuaranteedHeader::default()
    };
    let direct = message(topic, payload);
    let direct = MessageView::parse(Frame::parse(&direct).unwrap()).unwrap();
    let reframer = Reframer::new(&direct, Some(&header)).unwrap();
    let mut bytes = vec![0; reframer.frame_len()];
    reframer.write(&mut bytes);
    bytes
}

/// `200 OK`, `keepalive`, `rejected 400 ...`, or `topic: payload` after any `[gap]`.
pub(crate) fn describe(bytes: &[u8]) -> String {
    let frame = Frame::parse(bytes).unwrap();
    let verdict = |response: Response<'_>| format!("{} {}", response.code, response.text);
    match (frame.protocol(), MessageView::parse(frame)) {
        (Protocol::KEEPALIVE, _) => "keepalive".into(),
        (Protocol::LOGIN, _) => verdict(LoginResponse::parse(frame).unwrap().response),
        (Protocol::SUBSCRIPTION, _) => {
            verdict(SubscriptionResponse::parse(frame).unwrap().response)
        }
        (_, Err(DecodeError::Rejection)) => {
            format!(
                "rejected {}",
                verdict(Rejection::parse(frame).unwrap().response)
            )
        }
        (_, message) => {
            let message = message.unwrap();
            let gap = if message.discard_indication() {
                "[gap] "
            } else {
                ""
            };
            let payload = Text::from_bytes(message.attachment());
            format!("{gap}{}: {payload}", message.topic())
        }
    }
}

/// The next frame, or `None` if the stream ends at a frame boundary.
pub(crate) fn read_frame(stream: &mut impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Split::Partial { needed } = Frame::split(&bytes, MAX_FRAME_LEN).unwrap() {
        let missing = (needed - bytes.len()) as u64;
        if stream.take(missing).read_to_end(&mut bytes).unwrap() == 0 {
            assert!(bytes.is_empty(), "the stream ends inside a frame");
            return None;
        }
    }
    Some(bytes)
}

pub(crate) fn start() -> Broker {
    Broker::start(BrokerConfig::default()).unwrap()
}

pub(crate) struct Client(pub(crate) BufReader<TcpStream>);

impl Client {
    pub(crate) fn connect(broker: &Broker) -> Self {
        let socket = TcpStream::connect(broker.address()).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(socket))
    }

    pub(crate) fn log_in(broker: &Broker, filters: &[&str]) -> Self {
        let mut client = Self::connect(broker);
        assert_eq!(client.ask(&encode(&Login::default())), "200 OK");
        for filter in filters {
            assert_eq!(client.ask(&subscribe(filter)), "200 OK");
        }
        client
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    pub(crate) fn frame(&mut self) -> Option<Vec<u8>> {
        read_frame(&mut self.0)
    }

    pub(crate) fn receive(&mut self) -> String {
        self.frame()
            .map_or("closed".into(), |frame| describe(&frame))
    }

    pub(crate) fn ask(&mut self, request: &[u8]) -> String {
        self.send(request);
        self.receive()
    }
}
