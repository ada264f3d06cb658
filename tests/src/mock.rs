//! A broker's end of a connection, played by the test.

use std::io::{BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};

use spinwire_codec::{
    Capabilities, ControlFrame, Encoder, Frame, Keepalive, LoginResponse, MAX_FRAME_LEN,
    MessageView, Outgoing, PreparedDestination, Protocol, Response, Split, Stamps, Subscription,
    SubscriptionResponse,
};

use crate::{Client, ClosedPort, Mode, PATIENCE, number_of, numbered, together};

/// The kernel's buffers are kept small, so that a peer which stops reading soon stops the client.
const SOCKET_BUFFER: usize = 128 << 10;

/// A control frame's bytes.
pub fn encode(frame: &impl ControlFrame) -> Vec<u8> {
    let mut bytes = Vec::new();
    frame.append_to(&mut bytes).unwrap();
    bytes
}

/// A message's bytes.
pub fn encode_message(topic: &str, message: Outgoing<'_>) -> Vec<u8> {
    let destination = PreparedDestination::topic(topic).unwrap();
    let encoder = Encoder::new(&destination, &message, &Stamps::NONE).unwrap();
    let mut bytes = vec![0; encoder.frame_len()];
    encoder.write(&mut bytes);
    bytes
}

/// The message in `frame`.
pub fn view(frame: &[u8]) -> MessageView<'_> {
    MessageView::parse(Frame::parse(frame).unwrap()).unwrap()
}

/// A listener whose connections the test answers itself.
#[derive(Debug)]
pub struct Mock(ClosedPort);

impl Mock {
    /// The inbox that [`Peer::log_in`] grants, as in the recorded frames.
    pub const INBOX: &str = "#P2P/v:broker1/AAAAAAAA/client1";

    /// Listens on a free port.
    pub fn listen() -> Self {
        let port = ClosedPort::reserve();
        port.0.set_recv_buffer_size(SOCKET_BUFFER).unwrap();
        port.0.set_read_timeout(Some(PATIENCE)).unwrap();
        port.0.listen(128).unwrap();
        Self(port)
    }

    /// `tcp://HOST:PORT`.
    pub fn url(&self) -> String {
        self.0.url()
    }

    /// Waits for the next connection.
    pub fn accept(&self) -> Peer {
        let socket = TcpStream::from(self.0.0.accept().unwrap().0);
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        socket.set_write_timeout(Some(PATIENCE)).unwrap();
        Peer(BufReader::new(socket))
    }

    /// Waits for the next connection, and answers its login with `response`.
    pub fn greet(&self, response: &LoginResponse<'_>) -> Peer {
        let mut peer = self.accept();
        peer.answer_login(response);
        peer
    }

    /// Waits for the next connection, and lets it in.
    pub fn admit(&self) -> Peer {
        let mut peer = self.accept();
        peer.log_in();
        peer.restore();
        peer
    }

    /// A connected client and its peer. Closing waits only briefly, since nothing answers it.
    ///
    /// The client may dial again for as long as it lives, so the mock must outlive it.
    pub fn connect(&self, mode: Mode, settings: &str) -> (Client, Peer) {
        let settings =
            format!("close_timeout=20ms&socket_send_buffer_size={SOCKET_BUFFER}&{settings}");
        together(
            || Client::connect(mode, &self.url(), &settings),
            || self.admit(),
        )
    }
}

/// One connection to a [`Mock`].
#[derive(Debug)]
pub struct Peer(BufReader<TcpStream>);

impl Peer {
    /// Writes `bytes`.
    pub fn write(&mut self, bytes: &[u8]) {
        self.0.get_mut().write_all(bytes).unwrap();
    }

    /// Writes a control frame.
    pub fn say(&mut self, frame: &impl ControlFrame) {
        self.write(&encode(frame));
    }

    /// Writes a [`numbered`] message of `len` bytes for each of `numbers`.
    pub fn send(&mut self, numbers: impl IntoIterator<Item = u64>, len: usize) {
        let frame = |number| encode_message("data", Outgoing::bytes(&numbered(number, len)));
        self.write(&numbers.into_iter().map(frame).collect::<Vec<_>>().concat());
    }

    /// Ends its own side of the stream.
    pub fn finish_sending(&mut self) {
        self.0.get_ref().shutdown(Shutdown::Write).unwrap();
    }

    /// Reads and forgets `len` bytes.
    pub fn skip(&mut self, len: usize) {
        self.0.read_exact(&mut vec![0; len]).unwrap();
    }

    /// The next whole frame, or `None` if the connection ends first.
    pub fn try_frame(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        while let Split::Partial { needed } = Frame::split(&bytes, MAX_FRAME_LEN).unwrap() {
            let missing = (needed - bytes.len()) as u64;
            match self.0.by_ref().take(missing).read_to_end(&mut bytes) {
                Ok(0) => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return None,
                more => more.unwrap(),
            };
        }
        Some(bytes)
    }

    /// The next frame.
    pub fn frame(&mut self) -> Vec<u8> {
        self.try_frame().expect("the connection ended")
    }

    /// The next frame but for keepalives, which are answered. `None` if the connection ends first.
    pub fn serve(&mut self) -> Option<Vec<u8>> {
        loop {
            let frame = self.try_frame()?;
            if Frame::parse(&frame).unwrap().protocol() != Protocol::KEEPALIVE {
                return Some(frame);
            }
            self.say(&Keepalive);
        }
    }

    /// The number of the next message, which must be intact.
    pub fn number(&mut self) -> u64 {
        let frame = self.serve().expect("the connection ended");
        let payload = view(&frame).attachment();
        let number = number_of(payload);
        assert!(payload == numbered(number, payload.len()), "it is damaged");
        number
    }

    /// Reads a login and answers it with `response`. Returns the login.
    pub fn answer_login(&mut self, response: &LoginResponse<'_>) -> Vec<u8> {
        let login = self.frame();
        assert_eq!(Frame::parse(&login).unwrap().protocol(), Protocol::LOGIN);
        self.say(response);
        login
    }

    /// Reads a login and accepts it. Returns the login.
    pub fn log_in(&mut self) -> Vec<u8> {
        self.answer_login(&LoginResponse {
            inbox_base: Some(Mock::INBOX.into()),
            capabilities: Some(Capabilities::SHARED_SUBSCRIPTIONS),
            ..LoginResponse::default()
        })
    }

    /// Reads a subscription, and answers it if it asks for that. Returns its frame.
    pub fn answer_subscription(&mut self, response: Response<'_>) -> Vec<u8> {
        let frame = self.serve().expect("the connection ended");
        let request = Subscription::parse(Frame::parse(&frame).unwrap()).unwrap();
        if request.tag.is_some() {
            self.say(&SubscriptionResponse {
                tag: request.tag,
                response,
                request: Some(request),
            });
        }
        frame
    }

    /// Accepts the subscriptions that follow a login. Returns their frames, the inbox's last.
    pub fn restore(&mut self) -> Vec<Vec<u8>> {
        let mut frames = Vec::new();
        loop {
            let frame = self.answer_subscription(Response::OK);
            let request = Subscription::parse(Frame::parse(&frame).unwrap()).unwrap();
            let is_inbox = request.filter.as_bytes().starts_with(b"#P2P/");
            frames.push(frame);
            if is_inbox {
                return frames;
            }
        }
    }

    /// Reads a request, and returns the frame of a reply that repeats its payload.
    pub fn reply_to_next(&mut self) -> Vec<u8> {
        let frame = self.serve().expect("the connection ended");
        let request = view(&frame);
        let headers = request.headers().unwrap();
        let reply = Outgoing::bytes(request.attachment())
            .correlation_id(headers.correlation_id.unwrap())
            .is_reply(true);
        encode_message(&headers.reply_to.unwrap().name().to_string(), reply)
    }
}
