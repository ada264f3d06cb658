//! `spinwire broker`

mod queues;

use std::io::Write;
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::{self, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use signal_hook::consts::{SIGINT, SIGTERM};
use spinwire_broker::{BrokerConfig, DEFAULT_VPN, Error, QueueConfig, User, WaitStrategy};
use spinwire_runtime::StartError;

use crate::exit::Usage;
use crate::output::Output;
use crate::{logger, options};

const USERS_VARIABLE: &str = "SPINWIRE_USERS";

/// How often the main thread looks for a signal, or for the broker's end.
const WATCH_INTERVAL: Duration = Duration::from_millis(50);

/// Run the embedded broker
///
/// Prints `listening on URL` once clients can connect, and runs until SIGINT or SIGTERM. With no
/// users it accepts any login, and so listens only on a loopback address. Queues and their messages
/// are kept on disk, in a folder that it names on standard error.
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  spinwire broker --listen 127.0.0.1:0 --in-memory
  spinwire broker --data-dir spool --queues queues.json
  spinwire broker --listen 0.0.0.0:55555 --users-file users.txt
  SPINWIRE_USERS=prod/feed:s3cret spinwire broker --wait busy-spin --core 3")]
pub(crate) struct Broker {
    /// Where to listen; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = "127.0.0.1:55555", value_parser = address)]
    listen: SocketAddr,

    /// Keep queues and their messages in this folder [default: spinwire/broker in your data folder]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Keep nothing on disk: queues and their messages end with the broker
    #[arg(long, conflicts_with = "data_dir")]
    in_memory: bool,

    /// Create or update the queues in this JSON file: an object with a queueName, or an array of them
    #[arg(long, value_name = "FILE")]
    queues: Option<PathBuf>,

    /// Let this user in; may repeat. Other users of the machine can read arguments
    #[arg(long = "user", value_name = "[VPN/]NAME:PASSWORD")]
    users: Vec<String>,

    /// Let in the users in this file, one a line. SPINWIRE_USERS may hold such lines too
    #[arg(long, value_name = "FILE")]
    users_file: Option<PathBuf>,

    /// How many clients may be logged in at once
    #[arg(long, value_name = "N", default_value_t = BrokerConfig::default().max_connections)]
    max_connections: usize,

    /// How much may wait for a slow subscriber before its oldest messages are dropped
    #[arg(long, value_name = "SIZE", value_parser = options::size)]
    #[arg(default_value_t = BrokerConfig::default().subscriber_buffer)]
    subscriber_buffer: usize,

    /// What the broker's thread does when it is idle
    #[arg(long, value_name = "STRATEGY", default_value_t, value_parser = options::wait_strategy())]
    wait: WaitStrategy,

    /// Pin the broker's thread to this core
    #[arg(long, value_name = "N")]
    core: Option<usize>,
}

impl Broker {
    pub(crate) fn run(self) -> Result<()> {
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&stop))?;
        }
        let data_dir = self.data_dir()?;
        let broker = start(BrokerConfig {
            listen: self.listen,
            users: self.all_users().map_err(Usage::new)?,
            data_dir: data_dir.clone(),
            queues: self.queues().map_err(Usage::new)?,
            max_connections: self.max_connections,
            subscriber_buffer: self.subscriber_buffer,
            wait_strategy: self.wait,
            core: self.core,
            ..BrokerConfig::default()
        })?;
        if let Some(folder) = data_dir {
            logger::say(&format!("storing messages in {}", folder.display()));
        }
        let mut output = Output::new();
        output.line(|line| Ok(write!(line, "listening on {}", broker.url())?))?;
        output.flush()?;

        while !stop.load(Relaxed) {
            broker.check()?;
            thread::sleep(WATCH_INTERVAL);
        }
        log::info!("stopping with {:?}", broker.counters());
        Ok(())
    }

    fn data_dir(&self) -> Result<Option<PathBuf>> {
        if self.in_memory {
            return Ok(None);
        }
        let usual = || Some(dirs::data_local_dir()?.join("spinwire/broker"));
        let folder = self.data_dir.clone().or_else(usual);
        let folder = folder.context("you have no data folder: give --data-dir or --in-memory")?;
        Ok(Some(path::absolute(folder)?))
    }

    fn queues(&self) -> Result<Vec<QueueConfig>> {
        self.queues.as_ref().map_or(Ok(Vec::new()), |path| {
            queues::read(path).with_context(|| path.display().to_string())
        })
    }

    fn all_users(&self) -> Result<Vec<User>> {
        let given = self.users.iter().map(|text| user(text).context("--user"));
        let mut users = given.collect::<Result<Vec<_>>>()?;
        if let Some(path) = &self.users_file {
            let listed = fs::read_to_string(path).map_err(Into::into);
            let listed = listed.and_then(|lines| user_list(&lines));
            users.extend(listed.with_context(|| path.display().to_string())?);
        }
        if let Some(lines) = env::var_os(USERS_VARIABLE) {
            let listed = lines.to_str().context("not UTF-8").and_then(user_list);
            users.extend(listed.context(USERS_VARIABLE)?);
        }
        Ok(users)
    }
}

/// Starts a broker, counting a bad setting as a mistake in usage.
pub(super) fn start(config: BrokerConfig) -> Result<spinwire_broker::Broker> {
    spinwire_broker::Broker::start(config).map_err(|error| match error {
        Error::Listen { .. }
        | Error::Start(StartError::Io(_))
        | Error::Spool(_)
        | Error::SpoolFailed(_)
        | Error::DiskFull => error.into(),
        _ => Usage::new(error).into(),
    })
}

fn address(text: &str) -> Result<SocketAddr> {
    let mut addresses: Vec<_> = text.to_socket_addrs()?.collect();
    // `localhost` is both, and clients reach for IPv4 first.
    addresses.sort_by_key(SocketAddr::is_ipv6);
    addresses
        .first()
        .copied()
        .context("the host has no address")
}

/// An empty list is refused, since a broker without users lets anyone in.
fn user_list(lines: &str) -> Result<Vec<User>> {
    let users = (1..)
        .zip(lines.trim_start_matches('\u{feff}').lines())
        .filter(|(_, line)| !line.trim().is_empty() && !line.starts_with('#'))
        .map(|(number, line)| user(line).with_context(|| format!("line {number}")))
        .collect::<Result<Vec<_>>>()?;
    ensure!(!users.is_empty(), "it lists no users");
    Ok(users)
}

/// The error does not repeat `text`, which may be a password.
fn user(text: &str) -> Result<User> {
    let (account, password) = text
        .split_once(':')
        .context("expected [VPN/]NAME:PASSWORD")?;
    let (vpn, name) = account.split_once('/').unwrap_or((DEFAULT_VPN, account));
    Ok(User::new(name, password).in_vpn(vpn))
}
