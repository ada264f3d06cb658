//! The far end: a child process that answers login and then counts, replays, echoes or runs a flow.
//!
//! ```text
//! child:  its address
//! parent: a count          child: nanoseconds spent waiting, once that many are counted or sent
//! parent: end of input     child: messages received, once the client has closed
//! ```
//!
//! Each is a line on the child's standard input or output. An echoing child takes no counts. On a
//! flow, in either direction, a message counts once it is acknowledged.

mod flows;
mod input;
mod link;
mod login;
mod server;

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

pub(crate) use server::serve;

use crate::cases::Case;

/// The parent's hold on a far end, which serves one connection.
pub(crate) struct FarEnd {
    child: Child,
    output: BufReader<ChildStdout>,
}

impl FarEnd {
    pub(crate) fn start(case: &Case) -> Result<(Self, SocketAddr)> {
        let mut child = Command::new(env::current_exe()?)
            .args(["far-end", case.name])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .context("cannot start the far end")?;
        let output = BufReader::new(child.stdout.take().expect("the output is piped"));
        let mut far_end = Self { child, output };
        let address = far_end.answer()?;
        Ok((far_end, address))
    }

    /// Has it count or replay `count` more messages.
    pub(crate) fn begin(&mut self, count: u64) -> Result<()> {
        let input = self.child.stdin.as_mut().expect("the input is piped");
        Ok(input.write_all(format!("{count}\n").as_bytes())?)
    }

    /// Waits until it has, and returns how long it spun waiting for the client.
    pub(crate) fn end(&mut self) -> Result<Duration> {
        self.answer().map(Duration::from_nanos)
    }

    /// Closes `client`, and returns how many messages it published or settled in all.
    pub(crate) fn finish<C>(mut self, client: C) -> Result<u64> {
        // This first, since a client may wait for the far end to close too.
        drop(self.child.stdin.take());
        drop(client);
        self.answer()
    }

    fn answer<T: FromStr<Err: std::error::Error + Send + Sync + 'static>>(&mut self) -> Result<T> {
        let mut line = String::new();
        ensure!(self.output.read_line(&mut line)? > 0, "the far end stopped");
        Ok(line.trim_end().parse()?)
    }
}

impl Drop for FarEnd {
    fn drop(&mut self) {
        // Either fails only if the child is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
