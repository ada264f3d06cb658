//! What spinwire's client and broker both run on: a reactor, byte rings, wait strategies, a clock,
//! sockets and a log on disk. Nothing here knows SMF.
//!
//! A [`Pollable`] does a bounded amount of work and says how much. A [`Reactor`] turns "none" into
//! a spin, a yield, a sleep or a blocking wait, and a [`ReactorThread`] is that loop on a thread of
//! its own.

mod affinity;
mod clock;
mod counter;
mod doorbell;
pub mod log;
mod net;
mod overflow;
mod reactor;
mod reactor_thread;
mod read_buffer;
pub mod ring;
mod wait;

pub use affinity::{PinError, available_cores, pin_to_core};
pub use clock::Nanos;
pub use counter::Counter;
pub use doorbell::Doorbell;
pub use net::{Addresses, Listener, Lookup, SocketOptions, Stream};
pub use overflow::{Budget, Spill, resident_buffer};
pub use reactor::{Pollable, Reactor, Readiness, Turn, Waker};
pub use reactor_thread::{ReactorThread, StartError};
pub use read_buffer::{Fill, ReadBuffer};
pub use wait::{Idler, UnknownWaitStrategy, WaitStrategy};
