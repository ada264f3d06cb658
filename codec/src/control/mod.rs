//! The frames that run a session: login, keepalives, subscriptions and rejections.

mod capabilities;
mod credential;
mod login;
mod login_body;
mod login_response;
mod response;
mod subscription;

pub use capabilities::{Capabilities, ClientCapabilities};
pub use credential::Credential;
pub use login::Login;
pub use login_body::LoginKind;
pub use login_response::LoginResponse;
pub use response::{Rejection, Response};
pub(crate) use subscription::write_tag;
pub use subscription::{
    Subscription, SubscriptionAction, SubscriptionResponse, SubscriptionTarget,
};

use crate::frame::{MUST_UNDERSTAND, write_control};
use crate::wire::{Cursor, Measure, Sink};
use crate::{EncodeError, Protocol};

pub(crate) mod sealed {
    pub trait Write {
        fn write<S: super::Sink>(&self, out: &mut S);
    }
}

/// A frame other than a message, which can be encoded.
pub trait ControlFrame: sealed::Write {
    /// Appends the frame to a growable buffer such as a `Vec<u8>`, or leaves it as it was.
    fn append_to<B: Extend<u8> + AsMut<[u8]>>(&self, buffer: &mut B) -> Result<(), EncodeError> {
        let len = Measure::of(|out| self.write(out))?;
        let start = buffer.as_mut().len();
        buffer.extend(core::iter::repeat_n(0, len));
        self.write(&mut Cursor::new(&mut buffer.as_mut()[start..]));
        Ok(())
    }

    /// Writes the frame at the start of `buffer` and returns its length, or leaves `buffer` as it
    /// was. [`EncodeError::BufferFull`] says how much room it takes.
    #[inline]
    fn write_to(&self, buffer: &mut [u8]) -> Result<usize, EncodeError> {
        let (needed, room) = (Measure::of(|out| self.write(out))?, buffer.len());
        let frame = buffer
            .get_mut(..needed)
            .ok_or(EncodeError::BufferFull { needed, room })?;
        self.write(&mut Cursor::new(frame));
        Ok(needed)
    }
}

impl<T: sealed::Write> ControlFrame for T {}

/// A client's sign of life. The broker sends the same frame back; a client never answers one.
#[derive(Clone, Copy, Debug)]
pub struct Keepalive;

impl sealed::Write for Keepalive {
    fn write<S: Sink>(&self, out: &mut S) {
        write_control(out, MUST_UNDERSTAND | Protocol::KEEPALIVE.0, |_| {}, |_| {});
    }
}
