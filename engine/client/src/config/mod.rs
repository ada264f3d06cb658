//! A session's settings: one table behind the builder and every text form.

mod host;
mod url;
mod value;

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use smallvec::smallvec;
use spinwire_codec::Login;
use spinwire_runtime::{SocketOptions, WaitStrategy, ring};
use thiserror::Error;

pub(crate) use self::host::{Host, Hosts};
pub use self::value::{JournalSync, Optimize, Retries};
use self::value::{Secret, Setting, Size};

/// A setting or a URL is wrong. It never repeats the value of `password`.
#[derive(Clone, Debug, Error, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigError {
    /// The URL cannot be taken apart.
    #[error("bad URL: {0}")]
    Url(String),
    /// No setting has this name.
    #[error("unknown setting {key:?}; the nearest is {nearest}")]
    UnknownKey {
        /// The name that was given.
        key: String,
        /// The known name that is most like it.
        nearest: &'static str,
    },
    /// A setting's value cannot be used.
    #[error("bad value for {key}: {reason}")]
    Value {
        /// The setting.
        key: &'static str,
        /// What is wrong.
        reason: String,
    },
}

impl ConfigError {
    pub(crate) fn check_text(key: &'static str, text: &str, limit: usize) -> Result<(), Self> {
        if text.len() <= limit && !text.contains('\0') {
            return Ok(());
        }
        let reason = format!("it must have at most {limit} bytes and no NUL");
        Err(Self::Value { key, reason })
    }

    pub(crate) fn check_range(
        key: &'static str,
        number: usize,
        range: RangeInclusive<usize>,
    ) -> Result<(), Self> {
        if range.contains(&number) {
            return Ok(());
        }
        let reason = format!(
            "{number} is not between {} and {}",
            range.start(),
            range.end()
        );
        Err(Self::Value { key, reason })
    }
}

/// Declares each setting once: its field, default, builder method and name in text.
macro_rules! settings {
    ($($(#[$doc:meta])* $key:ident($argument:ty): $field:ty $(as $text:ty)? = $default:expr;)*) => {
        /// A session's settings. Start from a URL or from the default, a broker on this machine.
        ///
        /// Each method's name is also its key in a URL and for [`set`](Self::set).
        ///
        /// ```
        /// use spinwire::{Config, Optimize};
        ///
        /// let config = Config::from_url("tcp://primary,standby?vpn_name=desk&connect_timeout=2s")?
        ///     .username("pricer")
        ///     .optimize_for(Optimize::Latency)
        ///     .reactor_core(3);
        /// # Ok::<(), spinwire::ConfigError>(())
        /// ```
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[must_use]
        pub struct Config {
            pub(crate) hosts: Hosts,
            $(pub(crate) $key: $field,)*
        }

        impl Default for Config {
            fn default() -> Self {
                Self {
                    hosts: smallvec![Host::default()],
                    $($key: $default,)*
                }
            }
        }

        impl Config {
            const KEYS: &[&str] = &[$(stringify!($key)),*];

            $(
                $(#[$doc])*
                pub fn $key(mut self, value: $argument) -> Self {
                    self.$key = value.into();
                    self
                }
            )*

            fn assign(&mut self, key: &str, text: &str) -> Result<(), ConfigError> {
                match key {
                    $(stringify!($key) => {
                        let value = settings!(@parse text, $field $(, $text)?);
                        self.$key = value.map_err(|reason| ConfigError::Value {
                            key: stringify!($key),
                            reason,
                        })?;
                    })*
                    _ => return Err(unknown_key(key)),
                }
                Ok(())
            }
        }
    };
    (@parse $text:ident, $field:ty) => { <$field>::parse($text) };
    (@parse $text:ident, $field:ty, $form:ty) => { <$form>::parse($text).map(|form| form.0.into()) };
}

settings! {
    /// The user to log in as. `default` unless set.
    username(&str): String = "default".into();
    /// The user's password.
    password(&str): Secret = Secret::default();
    /// The message VPN. The broker's default unless set.
    vpn_name(&str): String = String::new();
    /// The session's name, unique in its VPN. Generated unless set.
    client_name(&str): String = String::new();
    /// A description for the broker's operators.
    description(&str): String = String::new();
    /// Declines the session's own messages.
    no_local(bool): bool = false;

    /// Puts the client name in each message that has no sender id.
    generate_sender_id(bool): bool = false;
    /// Puts the time in each message that has no sender timestamp.
    generate_send_timestamp(bool): bool = false;
    /// Numbers the messages that have no sequence number, from 1, in the order on the wire.
    generate_sequence_number(bool): bool = false;
    /// Takes the time at which messages are read from the socket.
    generate_receive_timestamp(bool): bool = false;

    /// The time for one attempt on one host: lookup, connection and login. 10 s unless set.
    connect_timeout(Duration): Duration = Duration::from_secs(10);
    /// The time for the broker to answer a request, such as a subscription or a bind. 10 s unless set.
    read_timeout(Duration): Duration = Duration::from_secs(10);
    /// The time that a send waits for room, or a flush for the socket. 30 s unless set.
    send_timeout(Duration): Duration = Duration::from_secs(30);
    /// The time that closing spends on sending what is queued. 5 s unless set.
    close_timeout(Duration): Duration = Duration::from_secs(5);
    /// The time between keepalives; zero sends none. 3 s unless set.
    keepalive_interval(Duration): Duration = Duration::from_secs(3);
    /// The unanswered keepalives after which the connection is given up. 3 unless set.
    keepalive_limit(u32): u32 = 3;

    /// Further passes over the host list when first connecting. None unless set.
    connect_retry_count(Retries): Retries = Retries::Count(0);
    /// Passes over the host list after a loss. Endless unless set.
    reconnect_retry_count(Retries): Retries = Retries::Forever;
    /// Further attempts on each host within a pass. None unless set.
    connect_retries_per_host(u32): u32 = 0;
    /// The first pause before trying again, which then doubles. 50 ms unless set.
    reconnect_delay(Duration): Duration = Duration::from_millis(50);
    /// The longest pause before trying again. 3 s unless set.
    reconnect_max_delay(Duration): Duration = Duration::from_secs(3);

    /// The guaranteed messages that may await the broker's acknowledgement at once, up to 255. Zero
    /// turns guaranteed publishing off, except in transactions. 255 unless set.
    publish_window(u32): u32 = 255;
    /// The time without an acknowledgement after which a guaranteed message is sent again. 2 s
    /// unless set.
    publish_ack_timeout(Duration): Duration = Duration::from_secs(2);
    /// A folder in which guaranteed messages are kept until their outcome, to be sent by the next
    /// session that opens it if this process dies. None unless set.
    journal(PathBuf): Option<PathBuf> = None;
    /// When the journal's messages reach the disk. In the background unless set.
    journal_sync(JournalSync): JournalSync = JournalSync::Background;
    /// The size of the journal's files, of which there are at least two. 16 MiB unless set.
    journal_segment_size(usize): usize as Size = 16 << 20;

    /// Chooses the wait strategies that are not set: spinning for latency, yielding for
    /// throughput. Unless this is set, they block.
    optimize_for(Optimize): Option<Optimize> = None;
    /// How the reactor waits for the socket and for sends. A shared [`Reactor`](crate::Reactor)
    /// has its own.
    reactor_wait(WaitStrategy): Option<WaitStrategy> = None;
    /// How a publishing thread waits for room in the send ring.
    send_wait(WaitStrategy): Option<WaitStrategy> = None;
    /// How a [`Receiver`](crate::Receiver) waits for messages, and a request for its reply.
    dispatch_wait(WaitStrategy): Option<WaitStrategy> = None;
    /// The core to pin the reactor to, which for an inline session is the connecting thread. A
    /// shared [`Reactor`](crate::Reactor) has its own.
    reactor_core(usize): Option<usize> = None;

    /// The bytes in the ring from publishing threads to the reactor. 2 MiB unless set.
    send_ring_size(usize): usize as Size = 2 << 20;
    /// The bytes in the ring that keeps guaranteed messages until their outcome. Each transacted
    /// session has another. 2 MiB unless set.
    guaranteed_ring_size(usize): usize as Size = 2 << 20;
    /// The bytes in the ring from the reactor to the receiver. 4 MiB unless set.
    dispatch_ring_size(usize): usize as Size = 4 << 20;
    /// The bytes gathered for one write, and so the largest message that is sent without
    /// allocating. 256 KiB unless set.
    transmit_buffer_size(usize): usize as Size = 256 << 10;
    /// The bytes taken in one read, and so the largest message that is received without
    /// allocating. 256 KiB unless set.
    receive_buffer_size(usize): usize as Size = 256 << 10;
    /// The bytes that may be allocated for messages which the buffers cannot hold. One message of
    /// any size is always admitted, unless this is zero, which forbids allocating. 64 MiB unless set.
    overflow_budget(usize): usize as Size = 64 << 20;
    /// The requests that may be in flight at once. 4,096 unless set.
    max_requests(usize): usize = 4096;
    /// The guaranteed messages that may have been accepted without their outcome having been polled.
    /// 32,768 unless set.
    max_outcomes(usize): usize = 32_768;

    /// Sends small writes at once (`TCP_NODELAY`). On unless set.
    tcp_nodelay(bool): bool = true;
    /// The kernel's send buffer in bytes. It tunes itself unless this is set.
    socket_send_buffer_size(usize): Option<usize> as Size = None;
    /// The kernel's receive buffer in bytes. It tunes itself unless this is set.
    socket_receive_buffer_size(usize): Option<usize> as Size = None;
    /// How long a read may poll the network device (`SO_BUSY_POLL`).
    socket_busy_poll(Duration): Option<Duration> = None;
    /// The address that connections come from.
    local_address(IpAddr): Option<IpAddr> = None;
}

impl Config {
    /// Changes the setting named `key`, from its text form.
    ///
    /// A time takes `us`, `ms`, `s` or `m`, and is in milliseconds without a unit. A size takes
    /// `KiB`, `MiB` or `GiB`. A retry count may be `forever` or `-1`.
    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let mut changed = self.clone();
        changed.assign(key, value)?;
        changed.validate()?;
        *self = changed;
        Ok(())
    }

    /// The same settings with no journal, for a session that must not send what the journal holds.
    pub fn without_journal(self) -> Self {
        Self {
            journal: None,
            journal_sync: JournalSync::Background,
            ..self
        }
    }

    /// Checks what the types do not.
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        const RING: RangeInclusive<usize> = 1024..=ring::MAX_CAPACITY;
        const SOCKET: RangeInclusive<usize> = 1024..=i32::MAX as usize;
        let bad = |key, reason| Err(ConfigError::Value { key, reason });

        for (key, text, limit) in [
            ("username", &self.username, Login::MAX_USERNAME_LEN),
            ("password", &self.password.0, Login::MAX_PASSWORD_LEN),
            ("vpn_name", &self.vpn_name, Login::MAX_VPN_LEN),
            ("client_name", &self.client_name, Login::MAX_CLIENT_NAME_LEN),
            ("description", &self.description, Login::MAX_DESCRIPTION_LEN),
        ] {
            ConfigError::check_text(key, text, limit)?;
        }
        for (key, number, range) in [
            ("send_ring_size", Some(self.send_ring_size), RING),
            (
                "guaranteed_ring_size",
                Some(self.guaranteed_ring_size),
                RING,
            ),
            (
                "journal_segment_size",
                Some(self.journal_segment_size),
                RING,
            ),
            (
                "publish_window",
                Some(self.publish_window as usize),
                0..=255,
            ),
            ("max_outcomes", Some(self.max_outcomes), 1..=1 << 24),
            ("dispatch_ring_size", Some(self.dispatch_ring_size), RING),
            (
                "transmit_buffer_size",
                Some(self.transmit_buffer_size),
                RING,
            ),
            ("receive_buffer_size", Some(self.receive_buffer_size), RING),
            (
                "socket_send_buffer_size",
                self.socket_send_buffer_size,
                SOCKET,
            ),
            (
                "socket_receive_buffer_size",
                self.socket_receive_buffer_size,
                SOCKET,
            ),
            (
                "max_requests",
                Some(self.max_requests),
                1..=crate::protocol::MAX_REQUESTS,
            ),
            (
                "keepalive_limit",
                Some(self.keepalive_limit as usize),
                1..=1_000_000,
            ),
        ] {
            number.map_or(Ok(()), |number| {
                ConfigError::check_range(key, number, range)
            })?;
        }
        let keepalive = Some(self.keepalive_interval).filter(|interval| !interval.is_zero());
        for (key, time) in [
            ("connect_timeout", Some(self.connect_timeout)),
            ("read_timeout", Some(self.read_timeout)),
            ("publish_ack_timeout", Some(self.publish_ack_timeout)),
            ("reconnect_delay", Some(self.reconnect_delay)),
            ("reconnect_max_delay", Some(self.reconnect_max_delay)),
            ("keepalive_interval", keepalive),
        ] {
            if time.is_some_and(|time| time < Duration::from_millis(1)) {
                return bad(key, "it must be at least 1 ms".into());
            }
        }
        match &self.journal {
            Some(folder) if folder.as_os_str().is_empty() => {
                bad("journal", "it names no folder".into())
            }
            Some(_) if self.publish_window == 0 => {
                bad("journal", "it needs a publish_window".into())
            }
            _ => Ok(()),
        }
    }

    /// The pause after `pauses` earlier ones in a row.
    pub(crate) fn back_off(&self, pauses: u32) -> Duration {
        let doubled = (self.reconnect_delay).saturating_mul(2_u32.saturating_pow(pauses));
        doubled.min(self.reconnect_max_delay)
    }

    /// An explicit strategy wins over `optimize_for`.
    pub(crate) fn strategy(&self, explicit: Option<WaitStrategy>) -> WaitStrategy {
        explicit.unwrap_or(match self.optimize_for {
            Some(Optimize::Latency) => WaitStrategy::BusySpin,
            Some(Optimize::Throughput) => WaitStrategy::Yield,
            None => WaitStrategy::Block,
        })
    }

    pub(crate) fn socket_options(&self) -> SocketOptions {
        SocketOptions {
            no_delay: self.tcp_nodelay,
            send_buffer_size: self.socket_send_buffer_size,
            receive_buffer_size: self.socket_receive_buffer_size,
            local_address: self.local_address,
            busy_poll: self.socket_busy_poll,
        }
    }
}

impl From<&Config> for Config {
    fn from(config: &Config) -> Self {
        config.clone()
    }
}

fn unknown_key(key: &str) -> ConfigError {
    if key == "trust_store" {
        return ConfigError::Value {
            key: "trust_store",
            reason: host::NO_TLS.into(),
        };
    }
    let lower_case = key.to_lowercase();
    let likeness = |known: &str| strsim::jaro_winkler(&lower_case, known);
    let nearest = Config::KEYS
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    ConfigError::UnknownKey {
        key: key.into(),
        nearest: nearest.copied().unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_names_every_setting() {
        let manual = include_str!("../../../../docs/configuration.md");
        for key in super::Config::KEYS {
            assert!(manual.contains(&format!("`{key}`")), "{key} is missing");
        }
    }
}
