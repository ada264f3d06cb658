//! Host name lookup, which can take seconds and so gets a thread.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::sync::mpsc;
use std::{io, thread};

use smallvec::{SmallVec, smallvec};

use crate::Waker;
use crate::affinity::unpinned;

/// The addresses of one host, in the resolver's order.
pub type Addresses = SmallVec<[SocketAddr; 2]>;

/// A lookup under way. Dropping it abandons the answer.
#[derive(Debug)]
pub struct Lookup(mpsc::Receiver<io::Result<Addresses>>);

impl Lookup {
    /// Starts looking `host` up, and uses `waker` when the answer is in. An IP address needs no
    /// thread and is ready at once.
    pub fn start(host: &str, port: u16, waker: &Waker) -> io::Result<Self> {
        let (sender, answer) = mpsc::sync_channel(1);
        // Sending fails only if the lookup has been abandoned.
        let send = move |addresses| drop(sender.send(addresses));
        if let Ok(ip) = host.parse::<IpAddr>() {
            send(Ok(smallvec![SocketAddr::new(ip, port)]));
        } else {
            let (host, waker) = (host.to_owned(), waker.clone());
            thread::Builder::new()
                .name("spinwire-lookup".into())
                .spawn(unpinned(move || {
                    send((host, port).to_socket_addrs().map(Iterator::collect));
                    waker.wake();
                }))?;
        }
        Ok(Self(answer))
    }

    /// The answer, once.
    pub fn poll(&self) -> Option<io::Result<Addresses>> {
        self.0.try_recv().ok()
    }
}
