//! Dispatch on a thread of the application's choosing.

use std::fmt;
use std::time::Duration;

use spinwire_runtime::Nanos;

use super::{Inbox, OnMessage};
use crate::{Context, Handler, Message, Session, State};

/// The receiving end of a session whose dispatch is detached: messages wait in a ring until this is
/// polled.
///
/// When the ring is full the session stops reading, and the broker buffers or discards. A program
/// that only publishes may drop its receiver.
///
/// ```no_run
/// # use std::time::Duration;
/// # let (_, mut receiver) = spinwire::Session::connect("localhost")?;
/// while receiver.wait(Duration::MAX) {
///     receiver.poll(|message, _context| println!("{}", message.topic()));
/// }
/// # Ok::<(), spinwire::Error>(())
/// ```
pub struct Receiver {
    inbox: Inbox,
    session: Session,
}

impl Receiver {
    pub(crate) fn new(inbox: Inbox, session: Session) -> Self {
        Self { inbox, session }
    }

    /// Passes a batch of the waiting messages to `on_message`, without waiting for any. Returns the
    /// work done, which also counts events.
    #[inline]
    pub fn poll(&mut self, on_message: impl FnMut(&Message<'_>, &mut Context<'_>)) -> usize {
        self.poll_with(&mut OnMessage(on_message))
    }

    /// As [`poll`](Self::poll), with a handler that also takes replies and events.
    #[inline]
    pub fn poll_with(&mut self, handler: &mut (impl Handler + ?Sized)) -> usize {
        self.inbox.drain(handler, &mut self.session.context())
    }

    /// Waits, by the `dispatch_wait` strategy, for a message, reply or event. Returns false if none
    /// came within `timeout`, or if the session is closed and all have been polled.
    pub fn wait(&mut self, timeout: Duration) -> bool {
        let shared = self.session.shared();
        let inbox = &mut self.inbox;
        inbox.has_delivery(shared) || {
            let ready = || inbox.has_delivery(shared) || shared.state() == State::Closed;
            shared
                .dispatch_bell
                .wait_until(Nanos::now() + timeout, ready)
                && inbox.has_delivery(shared)
        }
    }

    /// The session that this receives for.
    pub fn session(&mut self) -> &mut Session {
        &mut self.session
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.inbox.abandon(&mut self.session.context());
    }
}

impl fmt::Debug for Receiver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Receiver").field(&self.session).finish()
    }
}
