//! A session's statistics.

spinwire_runtime::counters! {
    /// A session's totals since it was opened. Reading them takes no lock.
    pub struct Counters, live in LiveCounters {
        /// Direct messages written to a connection.
        messages_sent,
        /// Guaranteed messages sent for the first time.
        guaranteed_sent,
        /// Guaranteed messages sent again.
        retransmissions,
        /// Guaranteed messages that the broker acknowledged, not counting those of transactions.
        acknowledged,
        /// Bytes written, control frames included.
        bytes_sent,
        /// Writes that took at least one byte.
        writes,
        /// Messages read and not dropped, replies included.
        messages_received,
        /// Bytes read, control frames included.
        bytes_received,
        /// Reads that gave at least one byte.
        reads,
        /// Sends that found the buffers full, whether they then waited or were refused.
        back_pressured,
        /// Sent messages that the broker refused.
        rejected,
        /// Direct messages written to a connection that ended with no sign that the broker read them.
        unconfirmed,
        /// Received messages on which the broker said that it had dropped earlier ones.
        broker_discards,
        /// Received messages that this session dropped.
        dropped,
        /// Guaranteed messages that came again while held, or once settled, and were not passed on.
        duplicates,
        /// Received messages that no handler took, late replies included.
        unhandled,
        /// Requests that got no reply in time.
        request_timeouts,
        /// Times that a message needed an allocation because the pre-allocated buffers were too
        /// small or too full for it.
        overflows,
        /// Times that the session came back after losing its connection.
        reconnects,
        /// Events left out because many earlier ones had not been dispatched.
        events_dropped,
    }
}
