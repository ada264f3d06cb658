//! Ctrl-C and SIGTERM, for commands that have something to finish first.

use std::ffi::c_int;
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

/// The longest that a command waits without looking for a signal.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// Signals this close together count as one: `timeout` sends each to the process and to its group.
const ECHO_TIME: Duration = Duration::from_millis(100);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub(crate) struct Interrupted {
    pub(crate) signal: c_int,
}

/// The signal that has come, or zero. The default catches none.
#[derive(Default)]
pub(crate) struct Interrupt(Arc<AtomicUsize>);

impl Interrupt {
    /// Catches the first signal. A second ends the process at once.
    pub(crate) fn catch() -> Result<Self> {
        let (interrupt, is_second) = (Self::default(), Arc::new(AtomicBool::new(false)));
        let (mut bell, ringer) = UnixStream::pair()?;
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, Arc::clone(&is_second))?;
            flag::register_usize(signal, Arc::clone(&interrupt.0), signal as usize)?;
            low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        // The caller's thread may be stuck in a write.
        thread::Builder::new().spawn(move || {
            if bell.read_exact(&mut [0]).is_ok() {
                thread::sleep(ECHO_TIME);
                is_second.store(true, Relaxed);
            }
        })?;
        Ok(interrupt)
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), Interrupted> {
        match self.0.load(Relaxed) as c_int {
            0 => Ok(()),
            signal => Err(Interrupted { signal }),
        }
    }
}
