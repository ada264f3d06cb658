//! The handle to a running broker.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use spinwire_runtime::log::Folder;
use spinwire_runtime::{Listener, ReactorThread, StartError};

use crate::counters::LiveCounters;
use crate::protocol::BrokerCore;
use crate::server::{Command, LISTENER_KEY, Owner, Server};
use crate::{BrokerConfig, Counters, Error, QueueConfig, QueueStatus};

/// How often [`Broker::wait_until`] looks. Being told instead would cost the broker's thread.
const WATCH_INTERVAL: Duration = Duration::from_millis(1);

/// A broker on a thread of its own. Dropping it closes every socket, syncs the spool and ends the
/// thread.
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
    counters: Arc<LiveCounters>,
    commands: mpsc::Sender<Command>,
    failure: Arc<OnceLock<String>>,
    thread: ReactorThread,
}

impl Broker {
    /// Starts a broker, which takes connections from the moment that this returns.
    pub fn start(config: BrokerConfig) -> Result<Self, Error> {
        config.check()?;
        let cannot_listen = |cause| Error::Listen {
            address: config.listen,
            cause,
        };
        let listener =
            Listener::bind(config.listen, &config.socket, LISTENER_KEY).map_err(cannot_listen)?;
        let address = listener.local_address().map_err(cannot_listen)?;
        let thread = ReactorThread::spawn("spinwire-broker", config.wait_strategy, config.core)?;
        let seed = RandomState::new().hash_one(address);
        let (core, worker) = match &config.data_dir {
            None => (BrokerCore::new(config, seed)?, None),
            Some(folder) => {
                let folder = Box::new(Folder::open(folder).map_err(Error::Spool)?);
                let (core, worker) = BrokerCore::open(config, seed, folder)?;
                let waker = thread.waker();
                let worker = worker.spawn(move || waker.wake());
                (core, Some(worker.map_err(StartError::Io)?))
            }
        };
        let counters = core.live_counters();
        let (commands, inbox) = mpsc::channel();
        let failure = Arc::default();
        let owner = Owner::new(inbox, Arc::clone(&failure));
        thread.attach(Server::new(listener, core, worker, owner));
        Ok(Self {
            address,
            counters,
            commands,
            failure,
            thread,
        })
    }

    /// The address listened on, with the port that the system chose for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// A URL at which a client on this machine reaches the broker: `tcp://HOST:PORT`.
    pub fn url(&self) -> String {
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(match address {
                SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
                SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
            });
        }
        format!("tcp://{address}")
    }

    /// Whether it still serves. Only a failed disk or a panic ends that before it is dropped.
    pub fn is_running(&self) -> bool {
        Arc::strong_count(&self.counters) > 1
    }

    /// Fails with the reason if it no longer serves.
    pub fn check(&self) -> Result<(), Error> {
        self.is_running()
            .then_some(())
            .ok_or_else(|| self.why_stopped())
    }

    fn why_stopped(&self) -> Error {
        (self.failure.get().cloned()).map_or(Error::Stopped, Error::SpoolFailed)
    }

    /// Creates a queue, or gives these settings to the one of that name, which keeps its messages
    /// and the subscriptions that clients have added. Like the next two, it returns once the change
    /// is synced.
    pub fn create_queue(&self, queue: &QueueConfig) -> Result<(), Error> {
        let queue = queue.clone();
        self.change(move |core| core.create_queue(&queue))
    }

    /// Deletes a queue and its messages. Its flows are unbound with `503 Unknown Queue`.
    pub fn delete_queue(&self, vpn: &str, name: &str) -> Result<(), Error> {
        let (vpn, name) = (vpn.to_owned(), name.to_owned());
        self.change(move |core| core.delete_queue(&vpn, &name))
    }

    /// Disables or enables a queue. A disabled one keeps its messages, but takes neither messages
    /// nor flows, and its flows are unbound with `503 Queue Shutdown`.
    pub fn set_queue_enabled(&self, vpn: &str, name: &str, enabled: bool) -> Result<(), Error> {
        let (vpn, name) = (vpn.to_owned(), name.to_owned());
        self.change(move |core| core.set_queue_enabled(&vpn, &name, enabled))
    }

    /// The queue as it is now, if there is one and the broker is running.
    pub fn queue_status(&self, vpn: &str, name: &str) -> Option<QueueStatus> {
        let (vpn, name) = (vpn.to_owned(), name.to_owned());
        let status = self.ask(move |core| Some(core.queue_status(&vpn, &name)));
        status.ok().flatten()
    }

    fn change(
        &self,
        change: impl Fn(&mut BrokerCore) -> Result<(), Error> + Send + 'static,
    ) -> Result<(), Error> {
        let mut written = None;
        self.ask(move |core| {
            if written.is_none() {
                match change(core) {
                    Ok(()) => written = Some(core.mark()),
                    Err(Error::SpoolBusy) => {}
                    Err(error) => return Some(Err(error)),
                }
            }
            core.has_synced(written?).then_some(Ok(()))
        })?
    }

    /// Has the broker's thread call `question` each turn, until it has an answer.
    fn ask<T: Send + 'static>(
        &self,
        mut question: impl FnMut(&mut BrokerCore) -> Option<T> + Send + 'static,
    ) -> Result<T, Error> {
        let (reply, answer) = mpsc::channel();
        let command = move |core: &mut _| question(core).map(|it| reply.send(it)).is_some();
        // If the thread has ended, the command is dropped and so gives no answer.
        self.commands.send(Box::new(command)).ok();
        self.thread.waker().wake();
        answer.recv().map_err(|_| self.why_stopped())
    }

    /// The counters as they are now.
    pub fn counters(&self) -> Counters {
        self.counters.snapshot()
    }

    /// Waits for the counters to meet `condition`, and returns them.
    pub fn wait_until(
        &self,
        timeout: Duration,
        mut condition: impl FnMut(&Counters) -> bool,
    ) -> Result<Counters, Error> {
        let start = Instant::now();
        loop {
            let late = start.elapsed() >= timeout;
            let counters = self.counters();
            if condition(&counters) {
                return Ok(counters);
            }
            if late {
                return Err(Error::WaitTimedOut {
                    waited: timeout,
                    counters: Box::new(counters),
                });
            }
            thread::sleep(WATCH_INTERVAL);
        }
    }
}
