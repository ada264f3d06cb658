//! What each end says that it can do: a count, then a bitmap with the first flag in the top bit.

use core::ops::BitOr;

use crate::DecodeError;
use crate::wire::{Sink, take, take_array};

macro_rules! flag_set {
    ($(#[$doc:meta])* $name:ident, at least $count:literal on the wire:
     $($(#[$flag_doc:meta])* $flag:ident = $bit:literal),* $(,)?) => {
        $(#[$doc])*
        ///
        /// The protocol's flag `n` is `1 << n` here.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct $name(pub u64);

        impl $name {
            $($(#[$flag_doc])* pub const $flag: Self = Self(1 << $bit);)*

            /// Whether all of `flags` are set.
            pub fn contains(self, flags: Self) -> bool {
                self.0 & flags.0 == flags.0
            }

            pub(super) fn write(self, out: &mut impl Sink) {
                write_flags(out, self.0, $count);
            }
        }

        impl BitOr for $name {
            type Output = Self;

            fn bitor(self, other: Self) -> Self {
                Self(self.0 | other.0)
            }
        }
    };
}

flag_set! {
    /// The features that a broker offers.
    Capabilities, at least 27 on the wire:
    /// Binding to an endpoint.
    GUARANTEED_CONSUME = 2,
    /// Temporary queues and topic endpoints.
    TEMPORARY_ENDPOINTS = 3,
    /// Publisher flows.
    GUARANTEED_PUBLISH = 4,
    /// Browsing a queue.
    BROWSER = 5,
    /// Creating and deleting endpoints.
    ENDPOINT_MANAGEMENT = 6,
    /// Selectors in a bind.
    SELECTORS = 7,
    /// Endpoints that respect a message's time to live.
    ENDPOINT_TIME_TO_LIVE = 8,
    /// Subscriptions on queues.
    QUEUE_SUBSCRIPTIONS = 9,
    /// Local transactions.
    TRANSACTED_SESSIONS = 13,
    /// A session or a flow can ask not to receive its own messages.
    NO_LOCAL = 14,
    /// A flow can ask to be told whether it is the active one.
    ACTIVE_FLOW_INDICATION = 15,
    /// Choosing whether an endpoint's discard rejects the publish.
    DISCARD_BEHAVIOUR = 17,
    /// Replay.
    REPLAY = 20,
    /// Selectors of more than 1023 bytes.
    LONG_SELECTORS = 22,
    /// `#share` and `#noexport` subscriptions.
    SHARED_SUBSCRIPTIONS = 23,
    /// Endpoint error ids.
    ENDPOINT_ERROR_ID = 24,
    /// Settling a message as failed or rejected.
    NEGATIVE_OUTCOMES = 25,
    /// Variable-length extended parameters, which carry the transport trace context.
    TRANSPORT_CONTEXT = 26,
}

flag_set! {
    /// The features that a client offers.
    ClientCapabilities, at least 3 on the wire:
    /// It answers an unsolicited unbind.
    UNBIND_ACK = 0,
    /// It takes an endpoint error id in a bind response.
    ENDPOINT_ERROR_ID = 1,
    /// It can consume from partitioned queues.
    PARTITIONED_QUEUES = 2,
}

/// Splits the flags off the front of `rest`. Any past the 64th are ignored.
pub(super) fn take_flags(rest: &mut &[u8]) -> Result<u64, DecodeError> {
    const WHAT: &str = "capabilities";
    let [count] = take_array(rest, WHAT)?.map(usize::from);
    let bitmap = take(rest, count.div_ceil(8), WHAT)?;
    let set = (0..count.min(64)).filter(|bit| bitmap[bit / 8] & 0x80 >> (bit % 8) != 0);
    Ok(set.fold(0, |flags, bit| flags | 1 << bit))
}

pub(super) fn write_flags(out: &mut impl Sink, flags: u64, least_count: u32) {
    let count = least_count.max(u64::BITS - flags.leading_zeros());
    out.put([count as u8]);
    out.put_slice(&flags.reverse_bits().to_be_bytes()[..count.div_ceil(8) as usize]);
}
