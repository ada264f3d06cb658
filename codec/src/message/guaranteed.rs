//! The header parameters that make a message a guaranteed one.

use crate::parameter::{self, Parameter, Parameters, REQUIRED, extended_id, id};
use crate::wire::{Measure, Sink, exact};
use crate::{DecodeError, Frame, ReplicationGroupMessageId};

/// The size modes of extended entries.
const FOUR_BYTES: u16 = 3 << 12;
const EIGHT_BYTES: u16 = 4 << 12;

/// How the publisher asked for a message to be kept.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeliveryMode {
    /// Guaranteed on the wire, but the application does not rely on its being stored.
    NonPersistent = 0,
    /// Stored before it is acknowledged.
    #[default]
    Persistent = 1,
    /// Published as a direct message. A guaranteed header that names no mode reads as this.
    Direct = 2,
    /// Named by the protocol, and never seen in use.
    Express = 3,
}

impl DeliveryMode {
    #[inline(always)]
    fn parse(value: &[u8]) -> Result<Self, DecodeError> {
        match value {
            [0] => Ok(Self::NonPersistent),
            [1] => Ok(Self::Persistent),
            [2] => Ok(Self::Direct),
            [3] => Ok(Self::Express),
            _ => Err(DecodeError::Malformed("delivery mode")),
        }
    }
}

/// The offset and the length of a destination's name within the topic on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameSpan {
    /// The name is a topic's.
    Topic([u8; 2]),
    /// The name is a queue's.
    Queue([u8; 2]),
}

/// The ids and flags of one transmission of a guaranteed message, to or from a broker.
///
/// [`MessageView::guaranteed_header`](crate::MessageView::guaranteed_header) reads it, and a
/// [`Reframer`](crate::Reframer) writes it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GuaranteedHeader {
    /// Persistent or not.
    pub delivery_mode: DeliveryMode,
    /// The flow that carries the message. A publisher that was given no id leaves it out.
    pub flow_id: Option<u32>,
    /// The broker's id for the publisher.
    pub publisher_id: Option<u32>,
    /// The message's id on this flow, which acks refer to.
    pub message_id: u64,
    /// The id of the message before it on this flow, which shows a gap.
    pub previous_id: u64,
    /// Asks the broker not to hold its ack back.
    pub ack_immediately: bool,
    /// The message has been sent before.
    pub redelivered: bool,
    /// The message has been delivered before on this flow.
    pub flow_redelivered: bool,
    /// On a delivery: how many came before it.
    pub redelivery_count: Option<u32>,
    /// On a delivery: the id that the publisher gave the message.
    pub publisher_message_id: Option<u64>,
    /// On a delivery: replaces the flow's spooler id, for this message and all later ones.
    pub spooler_id: Option<u64>,
    /// On a delivery: the message's lasting id. Despite the name, acks do not use it.
    pub ack_message_id: Option<u64>,
    /// On a delivery: the message's id on the replication mate.
    pub mate_ack_message_id: Option<u64>,
}

impl GuaranteedHeader {
    /// The id of a delivered message. Only a flow whose bind response had a spooler id has these;
    /// pass that one, or the last [`spooler_id`](Self::spooler_id) to have replaced it.
    pub fn replication_group_message_id(&self, flow_spooler_id: u64) -> ReplicationGroupMessageId {
        let lasting_id = self.mate_ack_message_id.or(self.ack_message_id);
        ReplicationGroupMessageId {
            spooler_id: self.spooler_id.unwrap_or(flow_spooler_id),
            message_id: lasting_id.unwrap_or(self.message_id),
        }
    }

    /// Reads the header of a guaranteed message, even one that is otherwise not understood.
    pub fn parse(frame: Frame<'_>) -> Result<Self, DecodeError> {
        Self::read(frame.parameters(), |_| Ok(()))
    }

    /// Gives `other` each parameter that is not wholly one of the fields.
    #[inline(always)]
    pub(super) fn read<'a>(
        mut parameters: Parameters<'a>,
        mut other: impl FnMut(&Parameter<'a>) -> Result<(), DecodeError>,
    ) -> Result<Self, DecodeError> {
        let mut header = Self {
            delivery_mode: DeliveryMode::Direct,
            ..Self::default()
        };
        let (mut message_id, mut previous_id) = (None, None);
        while !parameters.is_empty() {
            // Every message has these, in an order of its sender's choosing. Looking for them by name
            // costs a fraction of what finding out the next parameter's type and size does.
            let before = parameters;
            if let Some([mode]) = parameters.next_sized(id::DELIVERY_MODE) {
                header.delivery_mode = DeliveryMode::parse(&[mode])?;
            }
            header.flow_id =
                (parameters.next_sized(id::FLOW_ID).map(u32::from_be_bytes)).or(header.flow_id);
            previous_id = (parameters
                .next_sized(id::PREVIOUS_ID)
                .map(u64::from_be_bytes))
            .or(previous_id);
            message_id = (parameters
                .next_sized(id::MESSAGE_ID)
                .map(u64::from_be_bytes))
            .or(message_id);
            if !parameters.taken_since(before).is_empty() {
                continue;
            }
            let Some(parameter) = parameters.next()? else {
                break;
            };
            let value = parameter.value;
            match parameter.id {
                id::DELIVERY_MODE => header.delivery_mode = DeliveryMode::parse(value)?,
                id::FLOW_ID => header.flow_id = Some(narrow(value, "flow id")?),
                id::PUBLISHER_ID => header.publisher_id = Some(narrow(value, "publisher id")?),
                id::MESSAGE_ID => message_id = Some(wide(value, "message id")?),
                id::PREVIOUS_ID => previous_id = Some(wide(value, "previous message id")?),
                id::PUBLISHER_MESSAGE_ID => {
                    header.publisher_message_id = Some(wide(value, "publisher's message id")?);
                }
                id::ACK_IMMEDIATELY => header.ack_immediately = true,
                id::REDELIVERED => header.redelivered = true,
                id::FLOW_REDELIVERED => header.flow_redelivered = true,
                id::EXTENDED => {
                    header.read_extended(&parameter)?;
                    other(&parameter)?;
                }
                _ => other(&parameter)?,
            }
        }
        let missing = DecodeError::Malformed;
        header.message_id = message_id.ok_or(missing("guaranteed message: it has no id"))?;
        header.previous_id =
            previous_id.ok_or(missing("guaranteed message: it has no previous id"))?;
        Ok(header)
    }

    #[inline(always)]
    fn read_extended(&mut self, parameter: &Parameter<'_>) -> Result<(), DecodeError> {
        let mut entries = parameter.extended();
        while let Some(entry) = entries.next()? {
            let id = |what| wide(entry.value, what).map(Some);
            match entry.id {
                extended_id::ACK_MESSAGE_ID => self.ack_message_id = id("ack message id")?,
                extended_id::SPOOLER_ID => self.spooler_id = id("spooler id")?,
                extended_id::MATE_ACK_MESSAGE_ID => {
                    self.mate_ack_message_id = id("mate's message id")?
                }
                extended_id::REDELIVERY_COUNT => {
                    self.redelivery_count = Some(narrow(entry.value, "redelivery count")?);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether a header parameter holds one of the fields.
    #[inline]
    pub(super) fn owns(id: u8) -> bool {
        matches!(
            id,
            id::DELIVERY_MODE
                | id::FLOW_ID
                | id::PUBLISHER_ID
                | id::MESSAGE_ID
                | id::PREVIOUS_ID
                | id::PUBLISHER_MESSAGE_ID
                | id::ACK_IMMEDIATELY
                | id::REDELIVERED
                | id::FLOW_REDELIVERED
        )
    }

    /// The same for an extended entry.
    pub(super) fn owns_extended(id: u16) -> bool {
        use extended_id::{ACK_MESSAGE_ID, MATE_ACK_MESSAGE_ID, REDELIVERY_COUNT, SPOOLER_ID};
        matches!(
            id,
            ACK_MESSAGE_ID | SPOOLER_ID | MATE_ACK_MESSAGE_ID | REDELIVERY_COUNT
        )
    }

    #[inline(always)]
    pub(super) fn write(&self, out: &mut impl Sink) {
        parameter::write(
            out,
            REQUIRED | id::DELIVERY_MODE,
            [self.delivery_mode as u8],
        );
        if self.ack_immediately {
            out.put([id::ACK_IMMEDIATELY]);
        }
        if let Some(flow) = self.flow_id {
            parameter::write(out, id::FLOW_ID, flow.to_be_bytes());
        }
        if let Some(publisher) = self.publisher_id {
            parameter::write(out, id::PUBLISHER_ID, publisher.to_be_bytes());
        }
        parameter::write(
            out,
            REQUIRED | id::PREVIOUS_ID,
            self.previous_id.to_be_bytes(),
        );
        parameter::write(
            out,
            REQUIRED | id::MESSAGE_ID,
            self.message_id.to_be_bytes(),
        );
        if self.redelivered {
            parameter::write(out, REQUIRED | id::REDELIVERED, []);
        }
        if self.flow_redelivered {
            parameter::write(out, id::FLOW_REDELIVERED, []);
        }
        if let Some(original) = self.publisher_message_id {
            parameter::write(out, id::PUBLISHER_MESSAGE_ID, original.to_be_bytes());
        }
        let mut extended = Measure::default();
        self.write_extended(&mut extended);
        if extended.position() != 0 {
            parameter::begin(out, id::EXTENDED, extended.position());
            self.write_extended(out);
        }
    }

    #[inline(always)]
    fn write_extended(&self, out: &mut impl Sink) {
        for (id, value) in [
            (extended_id::SPOOLER_ID, self.spooler_id),
            (extended_id::ACK_MESSAGE_ID, self.ack_message_id),
            (extended_id::MATE_ACK_MESSAGE_ID, self.mate_ack_message_id),
        ] {
            if let Some(value) = value {
                out.put_all([&(EIGHT_BYTES | id).to_be_bytes(), &value.to_be_bytes()]);
            }
        }
        if let Some(count) = self.redelivery_count {
            let head = FOUR_BYTES | extended_id::REDELIVERY_COUNT;
            out.put_all([&head.to_be_bytes(), &count.to_be_bytes()]);
        }
    }
}

#[inline]
fn narrow(value: &[u8], what: &'static str) -> Result<u32, DecodeError> {
    exact(value, what).map(u32::from_be_bytes)
}

#[inline]
fn wide(value: &[u8], what: &'static str) -> Result<u64, DecodeError> {
    exact(value, what).map(u64::from_be_bytes)
}
