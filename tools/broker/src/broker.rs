//! The handle to a running broker.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use spinwire_runtime::{Listener, ReactorThread};

use crate::counters::LiveCounters;
use crate::protocol::BrokerCore;
use crate::server::{LISTENER_KEY, Server};
use crate::{BrokerConfig, Counters, Error};

/// How often [`Broker::wait_until`] looks. Being told instead would cost the broker's thread.
const WATCH_INTERVAL: Duration = Duration::from_millis(1);

/// A broker on a thread of its own. Dropping it closes every socket and ends the thread.
#[derive(Debug)]
pub struct Broker {
    address: SocketAddr,
    counters: Arc<LiveCounters>,
    _thread: ReactorThread,
}

impl Broker {
    /// Starts a broker, which takes connections from the moment that this returns.
    pub fn start(config: BrokerConfig) -> Result<Self, Error> {
        let core = BrokerCore::new(config.clone())?;
        let cannot_listen = |cause| Error::Listen {
            address: config.listen,
            cause,
        };
        let listener =
            Listener::bind(config.listen, &config.socket, LISTENER_KEY).map_err(cannot_listen)?;
        let address = listener.local_address().map_err(cannot_listen)?;
        let counters = core.live_counters();
        let thread = ReactorThread::spawn("spinwire-broker", config.wait_strategy, config.core)?;
        thread.attach(Server::new(listener, core));
        Ok(Self {
            address,
            counters,
            _thread: thread,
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

    /// Whether it still serves. Only a panic on its thread ends that before it is dropped.
    pub fn is_running(&self) -> bool {
        Arc::strong_count(&self.counters) > 1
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
