//! A broker's settings.

use std::collections::BTreeSet;
use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use spinwire_codec::Login;
use spinwire_runtime::{SocketOptions, WaitStrategy};

use crate::{Error, QueueConfig};

/// The VPN of a client that names none.
pub const DEFAULT_VPN: &str = "default";

/// A broker's settings. Change some with `BrokerConfig { listen, ..Default::default() }`.
#[derive(Clone, Debug)]
pub struct BrokerConfig {
    /// Where to listen. The default is `127.0.0.1:0`, a free port.
    pub listen: SocketAddr,
    /// Who may log in. With none, the default, any login to any VPN is accepted, and `listen` must
    /// be a loopback address.
    pub users: Vec<User>,
    /// The folder of the spool, which is created if need be, and locked. With none, the default,
    /// queues and their messages last only as long as the broker.
    pub data_dir: Option<PathBuf>,
    /// The queues to create at the start, or to give these settings if the spool has them already.
    pub queues: Vec<QueueConfig>,
    /// The size of the spool's files, of which the disk needs room for two. The default is 16 MiB.
    pub segment_size: usize,
    /// How many bytes of guaranteed messages a broker with no folder holds. The default is 1 GiB.
    pub memory_limit: usize,
    /// How many clients may be logged in at once. The default is 10,000.
    pub max_connections: usize,
    /// How many subscriptions a client may have beside its inbox. The default is 500,000.
    pub max_subscriptions: usize,
    /// How many bytes of messages may wait for one subscriber before the oldest are dropped. A
    /// single larger message still fits. The default is 64 MiB.
    pub subscriber_buffer: usize,
    /// How long a new connection has to log in. The default is 10 seconds.
    pub login_timeout: Duration,
    /// How long a client that announced keepalives may be silent, unless five of its intervals are
    /// longer. The default is 60 seconds.
    pub keepalive_timeout: Duration,
    /// What the broker's thread does when it is idle. By default it blocks.
    pub wait_strategy: WaitStrategy,
    /// The core to pin the broker's thread to, if any.
    pub core: Option<usize>,
    /// The options of every connection's socket.
    pub socket: SocketOptions,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 0).into(),
            users: Vec::new(),
            data_dir: None,
            queues: Vec::new(),
            segment_size: 16 << 20,
            memory_limit: 1 << 30,
            max_connections: 10_000,
            max_subscriptions: 500_000,
            subscriber_buffer: 64 << 20,
            login_timeout: Duration::from_secs(10),
            keepalive_timeout: Duration::from_secs(60),
            wait_strategy: WaitStrategy::Block,
            core: None,
            socket: SocketOptions::default(),
        }
    }
}

impl BrokerConfig {
    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.users.is_empty() && !self.listen.ip().to_canonical().is_loopback() {
            return Err(Error::OpenToTheNetwork(self.listen));
        }
        if self.max_connections == 0 {
            return Err(Error::ZeroSetting("the connection limit"));
        }
        if self.login_timeout.is_zero() {
            return Err(Error::ZeroSetting("the login time-out"));
        }
        let mut names = BTreeSet::new();
        for queue in &self.queues {
            queue.check()?;
            if !names.insert((&queue.vpn, &queue.name)) {
                let (name, cause) = (queue.name.clone(), "it is defined twice".into());
                return Err(Error::Queue { name, cause });
            }
        }
        self.users.iter().try_for_each(User::check)
    }
}

/// A user name and password that open one VPN. `Debug` leaves the password out.
#[derive(Clone)]
pub struct User {
    pub(crate) name: String,
    pub(crate) password: String,
    pub(crate) vpn: String,
}

impl User {
    /// A user of the [`DEFAULT_VPN`].
    pub fn new(name: impl Into<String>, password: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            password: password.into(),
            vpn: DEFAULT_VPN.into(),
        }
    }

    /// Moves the user to another VPN, which exists because it has a user.
    pub fn in_vpn(mut self, vpn: impl Into<String>) -> Self {
        self.vpn = vpn.into();
        self
    }

    fn check(&self) -> Result<(), Error> {
        let fields = [
            ("name", &self.name, 1, Login::MAX_USERNAME_LEN),
            ("password", &self.password, 0, Login::MAX_PASSWORD_LEN),
            ("VPN name", &self.vpn, 1, Login::MAX_VPN_LEN),
        ];
        for (field, text, least, most) in fields {
            if !(least..=most).contains(&text.len()) {
                return Err(Error::BadUser {
                    user: self.name.clone(),
                    field,
                    least,
                    most,
                });
            }
        }
        Ok(())
    }
}

impl fmt::Debug for User {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("User")
            .field("name", &self.name)
            .field("vpn", &self.vpn)
            .finish_non_exhaustive()
    }
}
