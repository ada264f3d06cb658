//! The `spinwire` binary, run as a script would run it.

mod broker;
mod capture;
mod crash;
mod decode;
mod perf;
mod process;
mod pub_sub;
mod queues;
mod request_reply;
mod usage;

use std::net::Ipv4Addr;

use spinwire_broker::{Broker, BrokerConfig, Counters};

use crate::process::{Outcome, PATIENCE, Process};

/// A broker in the test's process, and commands pointed at it.
struct Bus(Broker);

impl Bus {
    fn new() -> Self {
        Self::with(BrokerConfig::default())
    }

    fn with(config: BrokerConfig) -> Self {
        Self(Broker::start(config).unwrap())
    }

    /// `words` are split at spaces.
    fn command(&self, words: &str) -> std::process::Command {
        let mut command = process::command(words);
        command.args(["--url", &self.0.url()]);
        command
    }

    fn start(&self, words: &str) -> Process {
        Process::spawn(&mut self.command(words))
    }

    /// Starts a command that subscribes, and waits until it has.
    fn ready(&self, words: &str) -> Process {
        self.start(words).ready()
    }

    fn run(&self, words: &str, input: impl AsRef<[u8]>) -> Outcome {
        self.start(words).fed(input).finish()
    }

    fn wait_until(&self, condition: impl FnMut(&Counters) -> bool) {
        self.0.wait_until(PATIENCE, condition).unwrap();
    }

    /// Drops every connection, and comes back at the same address.
    fn restart(self) -> Self {
        let listen = self.0.address();
        drop(self);
        Self::with(BrokerConfig {
            listen,
            ..BrokerConfig::default()
        })
    }
}

/// A loopback address of its own, where nothing else takes a broker's port while it is down.
fn private_loopback() -> Ipv4Addr {
    Ipv4Addr::new(
        127,
        fastrand::u8(1..255),
        fastrand::u8(..),
        fastrand::u8(1..255),
    )
}

fn numbered_lines(count: u32) -> String {
    (0..count)
        .map(|number| format!("line {number}\n"))
        .collect()
}
