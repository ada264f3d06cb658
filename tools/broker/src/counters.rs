//! What a broker has done so far.

use spinwire_runtime::Counter;

spinwire_runtime::counters! {
    /// A snapshot of a broker's counters. The first four go up and down; the rest only grow.
    pub struct Counters, live in LiveCounters {
        /// Open connections, including those that are still logging in or already closing.
        connections,
        /// Clients that are logged in.
        clients,
        /// Their subscriptions, including each one's subscription to its inbox.
        subscriptions,
        /// Bytes reserved for the connections' buffers, measured once a second.
        buffer_bytes,
        /// Logins accepted.
        logins,
        /// Logins refused.
        logins_refused,
        /// Connections ended for a malformed, oversized or misplaced frame.
        protocol_errors,
        /// Connections ended for not logging in, or for falling silent.
        timeouts,
        /// Keepalives answered.
        keepalives,
        /// Messages accepted from publishers.
        messages_in,
        /// Accepted messages that had no recipient.
        messages_unmatched,
        /// Messages refused.
        messages_rejected,
        /// Copies whose sending to a subscriber has begun.
        messages_out,
        /// Copies dropped because a subscriber's buffer was full.
        messages_discarded,
        /// Copies still unsent when their subscriber's connection ended.
        messages_abandoned,
        /// Bytes received.
        bytes_in,
        /// Bytes sent.
        bytes_out,
    }
}

pub(crate) fn decrement(level: &Counter) {
    level.set(level.get() - 1);
}
