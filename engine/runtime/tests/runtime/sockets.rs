use std::io::{self, ErrorKind, IoSlice, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};
use spinwire_runtime::{Listener, Lookup, Nanos, Reactor, SocketOptions, Stream, WaitStrategy};

use crate::eventually;

const ANY_PORT: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 0);

fn reactor() -> Reactor {
    Reactor::new(WaitStrategy::Block).unwrap()
}

fn connect(reactor: &Reactor, address: SocketAddr, options: &SocketOptions) -> io::Result<Stream> {
    let stream = Stream::connect(address, options, &reactor.turn(Nanos::now()), 0)?;
    let outcome = eventually(|| stream.is_connected().map(|up| up.then_some(())).transpose());
    outcome.map(|()| stream)
}

/// The outgoing and the accepted end of one connection, and where it came from.
fn connected_pair(options: &SocketOptions) -> io::Result<([Stream; 2], SocketAddr)> {
    let reactor = reactor();
    let mut listener = Listener::bind(ANY_PORT, options, 1)?;
    let outgoing = connect(&reactor, listener.local_address()?, options)?;
    let (accepted, peer) = eventually(|| {
        listener.set_ready();
        listener.accept(&reactor.turn(Nanos::now()), 2).unwrap()
    });
    Ok(([outgoing, accepted], peer))
}

fn sizes(socket: BorrowedFd<'_>) -> (usize, usize) {
    let socket = SockRef::from(&socket);
    (
        socket.send_buffer_size().unwrap(),
        socket.recv_buffer_size().unwrap(),
    )
}

#[test]
fn options_reach_both_ends_of_a_connection() {
    for no_delay in [true, false] {
        let options = SocketOptions {
            no_delay,
            send_buffer_size: Some(10_000),
            receive_buffer_size: Some(20_000),
            local_address: Some(Ipv4Addr::new(127, 0, 0, 2).into()),
            busy_poll: None,
        };
        let (ends, peer) = connected_pair(&options).unwrap();
        assert_eq!(Some(peer.ip()), options.local_address);
        for end in ends {
            assert_eq!(SockRef::from(&end).tcp_nodelay().unwrap(), no_delay);
            // Linux doubles the sizes, for its own bookkeeping.
            assert_eq!(sizes(end.as_fd()), (20_000, 40_000));
        }
    }
}

/// Whether it is allowed depends on the kernel and on `CAP_NET_ADMIN`.
#[test]
fn busy_polling_is_applied_or_refused_by_name() {
    let options = SocketOptions {
        busy_poll: Some(Duration::from_micros(50)),
        ..SocketOptions::default()
    };
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let pair = connected_pair(&options);
    if probe.set_busy_poll(50).is_ok() {
        for end in pair.unwrap().0 {
            assert_eq!(SockRef::from(&end).busy_poll().unwrap(), 50);
        }
    } else {
        assert!(pair.unwrap_err().to_string().contains("SO_BUSY_POLL"));
    }
}

#[test]
fn a_local_address_that_cannot_be_bound_is_named() {
    let options = SocketOptions {
        local_address: Some("::1".parse().unwrap()),
        ..SocketOptions::default()
    };
    let error = connected_pair(&options).unwrap_err().to_string();
    assert!(error.contains("local address ::1"), "{error}");
}

#[test]
fn a_refused_connection_is_reported() {
    let not_listening = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    not_listening.bind(&ANY_PORT.into()).unwrap();
    let address = not_listening.local_addr().unwrap().as_socket().unwrap();
    let error = connect(&reactor(), address, &SocketOptions::default()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConnectionRefused);
}

#[test]
fn a_stream_gathers_parts_and_finishes_sending() {
    let (reactor, listener) = (reactor(), TcpListener::bind(ANY_PORT).unwrap());
    let address = listener.local_addr().unwrap();
    let mut stream = connect(&reactor, address, &SocketOptions::default()).unwrap();
    let turn = reactor.turn(Nanos::now());
    let parts = [IoSlice::new(b"head"), IoSlice::new(b"body")];
    assert_eq!(stream.write_vectored(&parts, &turn).unwrap(), 8);
    stream.finish_sending().unwrap();

    let mut received = String::new();
    let (mut peer, _) = listener.accept().unwrap();
    peer.read_to_string(&mut received).unwrap();
    assert_eq!(received, "headbody");
    let error = stream.write(b"more", &turn).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BrokenPipe);
}

#[test]
fn streams_are_read_directly_only_while_they_are_few() {
    let (reactor, listener) = (reactor(), TcpListener::bind(ANY_PORT).unwrap());
    let address = listener.local_addr().unwrap();
    let open = || connect(&reactor, address, &SocketOptions::default()).unwrap();
    let mut streams = Vec::from_iter((0..10).map(|_| open()));
    assert!(!reactor.turn(Nanos::now()).is_direct());
    streams.truncate(1);
    assert!(reactor.turn(Nanos::now()).is_direct());
}

#[test]
fn an_address_resolves_at_once_and_a_name_in_time() {
    let waker = reactor().waker();
    let expected = SocketAddr::from((Ipv4Addr::LOCALHOST, 7));
    let literal = Lookup::start("127.0.0.1", 7, &waker).unwrap();
    assert_eq!(literal.poll().unwrap().unwrap()[..], [expected]);

    let name = Lookup::start("localhost", 7, &waker).unwrap();
    assert!(eventually(|| name.poll()).unwrap().contains(&expected));
}
