//! Received messages, borrowed and owned.

use std::fmt;
use std::ops::Deref;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use spinwire_codec::{
    DeliveryMode, Frame, GuaranteedHeader, MessageView, ReplicationGroupMessageId,
};

use crate::shared::Shared;
use crate::{Flow, Receipt, RequestId, Settlement, StaleReceipt};

/// Wall-clock time in nanoseconds since 1970, where zero stands for "not taken".
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timestamp(pub(crate) u64);

impl Timestamp {
    pub(crate) fn now() -> Self {
        Self(UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64)
    }

    pub(crate) fn as_millis(self) -> i64 {
        (self.0 / 1_000_000) as i64
    }
}

/// What the reactor knows about a guaranteed message that is not in its frame.
#[derive(Clone, Copy)]
pub(crate) struct Ticket {
    pub(crate) receipt: Receipt,
    pub(crate) flow_index: u32,
    pub(crate) spooler_id: Option<u64>,
    /// The request that the message is the reply to.
    pub(crate) request: Option<RequestId>,
    pub(crate) counts_deliveries: bool,
    /// Whether its id shows that it may have come before.
    pub(crate) is_repeat: bool,
}

impl Ticket {
    pub(crate) const NONE: Self = Self {
        receipt: Receipt {
            flow: 0,
            slot: 0,
            serial: 0,
        },
        flow_index: 0,
        spooler_id: None,
        request: None,
        counts_deliveries: false,
        is_repeat: false,
    };

    /// Lets go of a message that nobody will handle, since the receiver is gone.
    #[cold]
    pub(crate) fn refuse(self, flow: &Flow, shared: &Shared) {
        shared.counters.unhandled.add_shared(1);
        self.request.inspect(|&id| shared.requests.release(id));
        flow.note_no_handler(self.receipt);
    }
}

/// How a guaranteed message came.
#[derive(Clone)]
pub(crate) struct Delivered {
    pub(crate) flow: Flow,
    pub(crate) ticket: Ticket,
}

/// A received message, borrowed from the session's buffer for the length of a handler call.
///
/// It derefs to [`MessageView`], which has the topic, payload, headers and properties.
#[derive(Clone, Copy)]
pub struct Message<'a> {
    pub(crate) view: MessageView<'a>,
    pub(crate) received_at: Timestamp,
    pub(crate) delivered: Option<&'a Delivered>,
}

impl<'a> Message<'a> {
    #[inline(always)]
    pub(crate) fn new(view: MessageView<'a>, received_at: Timestamp) -> Self {
        Self {
            view,
            received_at,
            delivered: None,
        }
    }

    /// Views the copy of a frame that has been parsed once already.
    #[inline(always)]
    pub(crate) fn reparse(frame: &'a [u8], received_at: Timestamp) -> Self {
        let view = match Frame::parse(frame) {
            Ok(frame) => MessageView::parse(frame),
            Err(error) => Err(error),
        };
        Self::new(
            view.expect("these bytes have been parsed before"),
            received_at,
        )
    }

    /// When the message was read from the socket, if `generate_receive_timestamp` is on.
    pub fn receive_timestamp(&self) -> Option<SystemTime> {
        let Timestamp(nanos) = self.received_at;
        (nanos != 0).then(|| UNIX_EPOCH + Duration::from_nanos(nanos))
    }

    /// The flow that a guaranteed message came on.
    #[inline]
    pub fn flow(&self) -> Option<&'a Flow> {
        self.delivered.map(|delivered| &delivered.flow)
    }

    /// What [`Flow::settle`] takes to settle a guaranteed message later, in
    /// [`AckMode::Manual`](crate::AckMode::Manual).
    #[inline]
    pub fn receipt(&self) -> Option<Receipt> {
        self.delivered.map(|delivered| delivered.ticket.receipt)
    }

    /// Settles a guaranteed message now, in place of what its flow's ack mode would do. A direct
    /// message, or one of a transaction, has nothing to settle and is refused.
    #[inline]
    pub fn settle(&self, settlement: Settlement) -> Result<(), StaleReceipt> {
        let Delivered { flow, ticket } = self.delivered.ok_or(StaleReceipt)?;
        flow.settle(ticket.receipt, settlement)
    }

    /// How the message was delivered. A queue makes a direct message non-persistent, and a session's
    /// own subscription gets a guaranteed one as direct.
    pub fn delivery_mode(&self) -> DeliveryMode {
        (self.delivery()).map_or(DeliveryMode::Direct, |(header, _)| header.delivery_mode)
    }

    /// Whether the message may have been delivered before, here or elsewhere.
    pub fn is_redelivered(&self) -> bool {
        self.delivery().is_some_and(|(header, ticket)| {
            let has_count = header.redelivery_count.is_some_and(|count| count > 0);
            ticket.is_repeat || header.redelivered || header.flow_redelivered || has_count
        })
    }

    /// Which delivery of the message this is, from 1, if its endpoint counts them.
    pub fn delivery_count(&self) -> Option<u32> {
        let (header, _) = self
            .delivery()
            .filter(|(_, ticket)| ticket.counts_deliveries)?;
        Some(header.redelivery_count.unwrap_or(0).saturating_add(1))
    }

    /// The broker's lasting id for a guaranteed message, if it gives them. It is the same in every
    /// delivery, and a replay can start after it.
    pub fn replication_group_message_id(&self) -> Option<ReplicationGroupMessageId> {
        let (header, ticket) = self.delivery()?;
        Some(header.replication_group_message_id(ticket.spooler_id?))
    }

    fn delivery(&self) -> Option<(GuaranteedHeader, &'a Ticket)> {
        let ticket = &self.delivered?.ticket;
        Some((self.guaranteed_header().ok()??, ticket))
    }

    /// Copies the message, to keep it or hand it to another thread. This allocates.
    pub fn to_owned_message(&self) -> OwnedMessage {
        OwnedMessage {
            frame: Bytes::copy_from_slice(self.frame().as_bytes()),
            received_at: self.received_at,
            delivered: self.delivered.cloned(),
        }
    }
}

impl<'a> Deref for Message<'a> {
    type Target = MessageView<'a>;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.view
    }
}

impl fmt::Debug for Message<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view.fmt(f)
    }
}

/// A message that owns its bytes. Clones share them.
#[derive(Clone)]
pub struct OwnedMessage {
    pub(crate) frame: Bytes,
    pub(crate) received_at: Timestamp,
    pub(crate) delivered: Option<Delivered>,
}

impl OwnedMessage {
    /// The message's contents.
    pub fn message(&self) -> Message<'_> {
        Message {
            delivered: self.delivered.as_ref(),
            ..Message::reparse(&self.frame, self.received_at)
        }
    }

    /// The [attachment](MessageView::attachment), sharing this message's bytes.
    pub fn attachment(&self) -> Bytes {
        self.frame.slice_ref(self.message().attachment())
    }
}

impl fmt::Debug for OwnedMessage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message().fmt(f)
    }
}
