//! What a broker has done so far.

use spinwire_runtime::Counter;

spinwire_runtime::counters! {
    /// A snapshot of a broker's counters. The first eight go up and down; the rest only grow.
    pub struct Counters, live in LiveCounters {
        /// Open connections, including those that are still logging in or already closing.
        connections,
        /// Clients that are logged in.
        clients,
        /// Their subscriptions, including each one's subscription to its inbox.
        subscriptions,
        /// Bytes reserved for the connections' buffers, measured once a second.
        buffer_bytes,
        /// Queues and topic endpoints.
        endpoints,
        /// Consumers' and browsers' flows.
        flows,
        /// Messages in the spool. One that several endpoints hold counts once.
        spooled_messages,
        /// The size of the spool's files, measured once a second.
        disk_bytes,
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
        /// Guaranteed messages that had arrived before, and were only answered again.
        messages_repeated,
        /// Copies put in an endpoint.
        messages_queued,
        /// Copies that an endpoint had to go without, although the message was not refused.
        messages_not_queued,
        /// Messages that a consumer rejected, or that ran out of redeliveries.
        messages_dead,
        /// Guaranteed messages sent on flows.
        deliveries,
        /// Those of them that were flagged as redelivered.
        redeliveries,
        /// Transactions committed.
        commits,
        /// Rollbacks and failed commits.
        rollbacks,
        /// Bytes received.
        bytes_in,
        /// Bytes sent.
        bytes_out,
    }
}

pub(crate) fn decrement(level: &Counter) {
    level.set(level.get() - 1);
}
