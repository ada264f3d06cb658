//! Running the binary, with a time limit on every wait.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// `words` are split at spaces.
pub(crate) fn command(words: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spinwire"));
    command.args(words.split_whitespace()).env_clear();
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// Runs to the end with `input` on standard input.
pub(crate) fn run(words: &str, input: impl AsRef<[u8]>) -> Outcome {
    Process::start(words).fed(input).finish()
}

/// A running command, which is killed if it is dropped.
pub(crate) struct Process {
    child: Child,
    stdout: Receiver<Vec<u8>>,
    stderr: Receiver<Vec<u8>>,
}

impl Process {
    pub(crate) fn start(words: &str) -> Self {
        Self::spawn(&mut command(words))
    }

    pub(crate) fn spawn(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self {
            stdout: lines_of(child.stdout.take()),
            stderr: lines_of(child.stderr.take()),
            child,
        }
    }

    pub(crate) fn fed(self, input: impl AsRef<[u8]>) -> Self {
        // A command that stops early closes its end, and its outcome says why.
        let _ = self.child.stdin.as_ref().unwrap().write_all(input.as_ref());
        self
    }

    pub(crate) fn ready(self) -> Self {
        assert_eq!(self.stderr_line(), "ready");
        self
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Repeats a signal until the command ends, and returns the one that ended it, if any did.
    pub(crate) fn pester(&mut self, signal: Signal) -> Option<i32> {
        let start = Instant::now();
        loop {
            if let Some(status) = self.child.try_wait().unwrap() {
                return status.signal();
            }
            assert!(start.elapsed() < PATIENCE, "the command hangs");
            self.signal(signal);
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub(crate) fn stderr_line(&self) -> String {
        text_of(next(&self.stderr).expect("standard error ended"))
    }

    pub(crate) fn stdout_line(&self) -> String {
        text_of(next(&self.stdout).expect("standard output ended"))
    }

    /// Sends SIGKILL to a command that is still running. Returns the whole lines of its output that
    /// had not been taken.
    pub(crate) fn kill(&mut self) -> Vec<String> {
        self.child.kill().unwrap();
        assert_eq!(self.child.wait().unwrap().code(), None, "it had ended");
        let lines = std::iter::from_fn(|| next(&self.stdout));
        lines
            .filter(|line| line.ends_with(b"\n"))
            .map(text_of)
            .collect()
    }

    /// Waits for the end while standard input stays open.
    pub(crate) fn finish_unprompted(mut self) -> Outcome {
        let _input = self.child.stdin.take();
        self.finish()
    }

    /// Closes standard input and waits for the end. Lines that were already taken are left out.
    pub(crate) fn finish(mut self) -> Outcome {
        drop(self.child.stdin.take());
        let rest = |lines| std::iter::from_fn(|| next(lines)).flatten().collect();
        Outcome {
            stdout: rest(&self.stdout),
            stderr: text_of(rest(&self.stderr)),
            status: self.child.wait().unwrap().code(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            for line in &self.stderr {
                eprint!("{}: {}", self.child.id(), String::from_utf8_lossy(&line));
            }
        }
    }
}

fn lines_of(pipe: Option<impl Read + Send + 'static>) -> Receiver<Vec<u8>> {
    let (sender, receiver) = mpsc::channel();
    if let Some(mut pipe) = pipe.map(BufReader::new) {
        thread::spawn(move || {
            let mut line = Vec::new();
            while pipe.read_until(b'\n', &mut line).unwrap() > 0
                && sender.send(std::mem::take(&mut line)).is_ok()
            {}
        });
    }
    receiver
}

fn next(lines: &Receiver<Vec<u8>>) -> Option<Vec<u8>> {
    let line = lines.recv_timeout(PATIENCE);
    assert_ne!(line, Err(RecvTimeoutError::Timeout), "the command hangs");
    line.ok()
}

fn text_of(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).unwrap().trim_end().to_owned()
}

pub(crate) struct Outcome {
    pub(crate) status: Option<i32>,
    pub(crate) stdout: Vec<u8>,
    pub(crate) stderr: String,
}

impl Outcome {
    /// Checks for status 0 and nothing on standard error.
    #[track_caller]
    pub(crate) fn succeeded(&self) -> &Self {
        assert_eq!((self.status, &*self.stderr), (Some(0), ""));
        self
    }

    /// Checks the status, and that standard error has these words.
    #[track_caller]
    pub(crate) fn ended(&self, status: i32, words: &str) -> &Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        assert!(
            self.stderr.contains(words),
            "no {words:?} in: {}",
            self.stderr
        );
        self
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub(crate) fn json(&self) -> Vec<Value> {
        json_lines(self.text())
    }
}

pub(crate) fn json_lines(text: &str) -> Vec<Value> {
    let values = text.lines().map(serde_json::from_str);
    values.map(Result::unwrap).collect()
}
