//! Opening and closing a session.

use std::env;

use anyhow::{Result, ensure};
use spinwire::{Config, Error, Receiver, Session, State};

use crate::exit::Usage;

const PASSWORD_VARIABLE: &str = "SPINWIRE_PASSWORD";

#[derive(clap::Args)]
pub(crate) struct Connection {
    /// The broker, with any settings: tcp://HOST:PORT?username=NAME&vpn_name=VPN
    ///
    /// Several hosts may be listed with commas. SPINWIRE_PASSWORD, if set, is the password.
    #[arg(long, env = "SPINWIRE_URL", hide_env_values = true)]
    #[arg(default_value = "tcp://127.0.0.1:55555")]
    url: String,
}

impl Connection {
    /// Connects with a reactor thread, which keeps the session alive while a pipe blocks.
    pub(crate) fn open(&self) -> Result<(Session, Receiver)> {
        Session::connect(config(&self.url)?).map_err(blame)
    }

    /// For a session that publishes nothing. Opening a journal would lock it and send its messages.
    pub(crate) fn open_without_journal(&self) -> Result<(Session, Receiver)> {
        Session::connect(config(&self.url)?.without_journal()).map_err(blame)
    }
}

/// The argument parser does not see the URL, since its errors would repeat a password.
pub(crate) fn config(url: &str) -> Result<Config> {
    let mut config = Config::from_url(url).map_err(Usage::new)?;
    if let Some(password) = env::var_os(PASSWORD_VARIABLE) {
        let password = password.to_string_lossy();
        config.set("password", &password).map_err(Usage::new)?;
    }
    Ok(config)
}

/// Counts a bad setting as a mistake in usage.
pub(crate) fn blame(error: Error) -> anyhow::Error {
    match error {
        Error::Config(_) | Error::Pin(_) => Usage::new(error).into(),
        _ => error.into(),
    }
}

/// Closes the session, and fails unless the broker took everything that was sent.
pub(crate) fn close(mut session: Session) -> Result<()> {
    // A slow link gets the longer time limit of a send. What it leaves behind is in the report.
    if session.state() == State::Connected {
        let _ = session.flush();
    }
    let report = session.close()?;
    ensure!(
        report.unsent + report.unconfirmed + report.unacknowledged == 0,
        "the broker may not have every message: {report}"
    );
    ensure!(report.is_clean(), "messages rejected: {}", report.rejected);
    Ok(())
}
