//! A TCP relay that cuts, stalls, slows and splits the streams between clients and a broker.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const FROM_CLIENT: usize = 0;
const FROM_BROKER: usize = 1;

#[derive(Debug, Default)]
struct Faults {
    /// For each direction.
    stalled: [bool; 2],
    pause: Duration,
    refusing: bool,
    piece_len: Option<usize>,
    /// In place of the first broker.
    successor: Option<SocketAddr>,
    stopping: bool,
    attempts: usize,
    sockets: Vec<Arc<TcpStream>>,
}

#[derive(Debug, Default)]
struct Shared {
    faults: Mutex<Faults>,
    changed: Condvar,
}

/// Passes connections on to a broker. Its port stays the same through any outage.
#[derive(Debug)]
pub struct Relay {
    address: SocketAddr,
    shared: Arc<Shared>,
    thread: Option<JoinHandle<()>>,
}

impl Relay {
    /// Starts relaying to `broker`.
    pub fn to(broker: SocketAddr) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let shared = Arc::<Shared>::default();
        Self {
            address: listener.local_addr().unwrap(),
            shared: Arc::clone(&shared),
            thread: Some(thread::spawn(move || shared.serve(&listener, broker))),
        }
    }

    /// `tcp://HOST:PORT`.
    pub fn url(&self) -> String {
        format!("tcp://{}", self.address)
    }

    /// The connections made to it so far, refused ones included.
    pub fn attempts(&self) -> usize {
        self.shared.faults().attempts
    }

    /// Ends the open connections, with whatever is under way in them.
    pub fn cut(&self) {
        for socket in self.shared.faults().sockets.drain(..) {
            // The other end may have gone first.
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    /// Ends the open connections, and each new one until [`heal`](Self::heal).
    pub fn go_down(&self) {
        self.shared.faults().refusing = true;
        self.cut();
    }

    /// Holds all bytes back until [`heal`](Self::heal).
    pub fn stall(&self) {
        self.shared.faults().stalled = [true; 2];
    }

    /// Holds the broker's bytes back until [`heal`](Self::heal), while it still gets the clients'.
    pub fn stall_answers(&self) {
        self.shared.faults().stalled[FROM_BROKER] = true;
    }

    /// Takes `pause` over each read, which is of 64 KiB at most.
    pub fn slow_down(&self, pause: Duration) {
        self.shared.faults().pause = pause;
    }

    /// Passes bytes on in writes of at most `len`.
    pub fn split(&self, len: usize) {
        self.shared.faults().piece_len = Some(len);
    }

    /// Passes new connections on to another broker.
    pub fn redirect(&self, broker: SocketAddr) {
        self.shared.faults().successor = Some(broker);
    }

    /// Ends a stall or an outage.
    pub fn heal(&self) {
        let mut faults = self.shared.faults();
        (faults.stalled, faults.refusing) = ([false; 2], false);
        self.shared.changed.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.shared.faults().stopping = true;
        self.cut();
        self.heal();
        // A connection ends the wait in `accept`, unless another has done so already.
        let _ = TcpStream::connect(self.address);
        self.thread.take().unwrap().join().unwrap();
    }
}

impl Shared {
    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.faults.lock().unwrap()
    }

    fn serve(&self, listener: &TcpListener, broker: SocketAddr) {
        thread::scope(|scope| {
            for client in listener.incoming().flatten() {
                let mut faults = self.faults();
                faults.attempts += 1;
                if faults.stopping {
                    break;
                }
                if faults.refusing {
                    continue;
                }
                // The broker may be restarting.
                let Ok(broker) = TcpStream::connect(faults.successor.unwrap_or(broker)) else {
                    continue;
                };
                let ends = [client, broker].map(Arc::new);
                faults.sockets.extend(ends.clone());
                for direction in [FROM_CLIENT, FROM_BROKER] {
                    let ends = ends.clone();
                    scope.spawn(move || {
                        self.copy(direction, &ends[direction], &ends[1 - direction])
                    });
                }
            }
        });
    }

    fn copy(&self, direction: usize, mut from: &TcpStream, mut to: &TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = vec![0; 64 << 10];
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            let flowing = self
                .changed
                .wait_while(self.faults(), |now| now.stalled[direction]);
            let (pause, piece_len) = flowing.map(|now| (now.pause, now.piece_len)).unwrap();
            thread::sleep(pause);
            let mut pieces = buffer[..len].chunks(piece_len.unwrap_or(usize::MAX));
            if len == 0 || pieces.any(|piece| to.write_all(piece).is_err()) {
                let _ = to.shutdown(Shutdown::Write);
                return;
            }
        }
    }
}
