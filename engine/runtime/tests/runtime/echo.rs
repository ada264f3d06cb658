//! An echo server that touches only the streams that the reactor tells it to.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::thread;

use spinwire_runtime::{
    Fill, Listener, Nanos, Pollable, ReactorThread, ReadBuffer, Readiness, SocketOptions, Stream,
    Turn, WaitStrategy,
};

use crate::PATIENCE;

const LISTENER: u32 = u32::MAX;

struct Echo {
    listener: Listener,
    connections: Vec<Option<(Stream, ReadBuffer)>>,
    ready: BTreeSet<u32>,
}

impl Echo {
    fn attach_to(reactor: &ReactorThread) -> SocketAddr {
        // A small buffer makes writes fall short.
        let options = SocketOptions {
            send_buffer_size: Some(64 * 1024),
            ..SocketOptions::default()
        };
        let listener = Listener::bind((Ipv4Addr::LOCALHOST, 0).into(), &options, LISTENER).unwrap();
        let address = listener.local_address().unwrap();
        reactor.attach(Self {
            listener,
            connections: Vec::new(),
            ready: BTreeSet::new(),
        });
        address
    }

    /// Says whether anything moved, or `None` once the connection is over.
    fn serve(stream: &mut Stream, buffer: &mut ReadBuffer, turn: &Turn<'_>) -> Option<bool> {
        if buffer.unread().is_empty() {
            let fill = buffer.fill(|space| stream.read(space, turn)).ok()?;
            return (fill != Fill::End).then_some(fill != Fill::Nothing);
        }
        let written = stream.write(buffer.unread(), turn).ok()?;
        buffer.consume(written);
        Some(written > 0)
    }
}

impl Pollable for Echo {
    fn poll(&mut self, turn: &Turn<'_>) -> usize {
        let next_key = self.connections.len() as u32;
        if let Some((stream, _)) = self.listener.accept(turn, next_key).unwrap() {
            self.connections.push(Some((stream, ReadBuffer::new(8192))));
            return 1;
        }
        if turn.is_direct() {
            self.ready.extend(0..next_key);
        }
        self.ready.retain(|&key| {
            let slot = &mut self.connections[key as usize];
            let connection = slot.as_mut();
            let moved = connection.and_then(|(stream, buffer)| Self::serve(stream, buffer, turn));
            if moved.is_none() {
                *slot = None;
            }
            moved == Some(true)
        });
        self.ready.len()
    }

    fn on_ready(&mut self, key: u32, readiness: Readiness) {
        if key == LISTENER {
            self.listener.set_ready();
        } else if let Some((stream, _)) = &mut self.connections[key as usize] {
            stream.set_ready(readiness);
            self.ready.insert(key);
        }
    }

    fn deadline(&self) -> Nanos {
        Nanos::NEVER
    }
}

fn connect(address: SocketAddr) -> TcpStream {
    let client = TcpStream::connect(address).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    client
}

fn round_trip(mut clients: &[TcpStream]) -> io::Result<()> {
    for (index, mut client) in clients.iter().enumerate() {
        client.write_all(&index.to_be_bytes())?;
    }
    while let Some(mut client) = clients.split_off_last() {
        let mut echoed = [0; size_of::<usize>()];
        client.read_exact(&mut echoed)?;
        assert_eq!(usize::from_be_bytes(echoed), clients.len());
    }
    Ok(())
}

/// The two servers use the same keys, and their streams go from few to many and back.
#[test]
fn many_streams_of_two_pollables_share_a_thread() {
    for strategy in WaitStrategy::ALL {
        let reactor = ReactorThread::spawn("echo", strategy, None).unwrap();
        let servers = [Echo::attach_to(&reactor), Echo::attach_to(&reactor)];
        let mut clients = Vec::new();
        for count in [1, 3, 4, 100, 4, 3, 1, 5] {
            clients.truncate(count);
            clients.extend((clients.len()..count).map(|index| connect(servers[index % 2])));
            for _ in 0..3 {
                round_trip(&clients).unwrap_or_else(|error| panic!("{strategy}, {count}: {error}"));
            }
        }
    }
}

/// The end of the stream arrives together with the last bytes, and is announced only once.
#[test]
fn short_writes_and_the_end_of_a_stream_lose_nothing() {
    let mut bytes = vec![0; 2_000_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    for strategy in WaitStrategy::ALL {
        let reactor = ReactorThread::spawn("echo", strategy, None).unwrap();
        let server = Echo::attach_to(&reactor);
        for idle_clients in [0, 5] {
            let _idle = Vec::from_iter((0..idle_clients).map(|_| connect(server)));
            for sent in [&bytes[..10], &bytes] {
                let client = connect(server);
                let mut echoed = Vec::new();
                thread::scope(|scope| {
                    scope.spawn(|| {
                        (&client).write_all(sent).unwrap();
                        client.shutdown(Shutdown::Write).unwrap();
                    });
                    (&client).read_to_end(&mut echoed).unwrap();
                });
                assert!(echoed == sent, "{strategy}, {idle_clients} idle clients");
            }
        }
    }
}
