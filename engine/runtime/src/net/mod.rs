//! Non-blocking TCP, and name lookup that stays off the reactor.

mod listener;
mod lookup;
mod options;
mod stream;

pub use listener::Listener;
pub use lookup::{Addresses, Lookup};
pub use options::SocketOptions;
pub use stream::Stream;
