//! Local transactions, in the dialects of versions 3 and 4.

use super::body::id;
use super::field::{OWN, Scalar, fields, wire_enum};
use super::list::Entry;
use super::{List, Version};
use crate::parameter::REQUIRED;
use crate::wire::{Sink, take_array};
use crate::{DecodeError, Response, Text};

wire_enum! {
    /// What a [`Transaction`] asks for, or what a [`TransactionResponse`] answers.
    Operation: u8 {
        /// Opens a transacted session. In version 3 it also resumes one, by name.
        Open = 0,
        /// Closes it.
        Close = 1,
        /// Commits the current transaction.
        Commit = 2,
        /// Rolls it back. In version 3 a failed commit is answered with this too.
        Rollback = 3,
        /// Answers `Open` in version 4.
        OpenResponse = 4,
        /// Answers `Close` in version 4.
        CloseResponse = 5,
        /// Takes a session up again after a reconnect, in version 4.
        Resume = 6,
        /// Answers `Resume`.
        ResumeResponse = 7,
        /// Answers `Commit` in version 4, whether or not it succeeded.
        CommitResponse = 8,
        /// Answers `Rollback` in version 4.
        RollbackResponse = 9,
    }
}

impl Operation {
    /// The operation that answers this request.
    pub fn response(self, version: Version) -> Self {
        match self {
            _ if version < Version::V4 => self,
            Self::Open | Self::OpenResponse => Self::OpenResponse,
            Self::Close | Self::CloseResponse => Self::CloseResponse,
            Self::Commit | Self::CommitResponse => Self::CommitResponse,
            Self::Rollback | Self::RollbackResponse => Self::RollbackResponse,
            Self::Resume | Self::ResumeResponse => Self::ResumeResponse,
        }
    }
}

wire_enum! {
    /// What became of a transaction, in version 3.
    TransactionState: u8 {
        /// It is still open.
        New = 0,
        /// It was committed.
        Committed = 1,
        /// It was rolled back.
        RolledBack = 2,
    }
}

/// The numbers of two transactions, in version 3.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionIds {
    /// The one that the frame is about.
    pub current: u32,
    /// The one that follows it.
    pub next: u32,
}

impl Scalar<'_> for TransactionIds {
    fn parse(value: &[u8]) -> Option<Self> {
        let (current, next) = value.split_at_checked(size_of::<u32>())?;
        Some(Self {
            current: u32::parse(current)?,
            next: u32::parse(next)?,
        })
    }

    fn put(self, out: &mut impl Sink, first_byte: u8) {
        (u64::from(self.current) << 32 | u64::from(self.next)).put(out, first_byte);
    }
}

/// Defines an entry that is a run of integers.
macro_rules! entry {
    ($(#[$doc:meta])* $name:ident in $id:path {
        $($(#[$field_doc:meta])* $field:ident: $type:ty,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl Entry for $name {
            const ID: u8 = $id;
            const LEN: usize = 0 $(+ size_of::<$type>())*;

            fn take(rest: &mut &[u8]) -> Result<Self, DecodeError> {
                Ok(Self {
                    $($field: <$type>::from_be_bytes(take_array(rest, stringify!($field))?),)*
                })
            }

            fn put(self, out: &mut impl Sink) {
                $(out.put(self.$field.to_be_bytes());)*
            }
        }
    };
}

entry! {
    /// What a transaction published on one flow.
    Published in id::TX_PUBLISHED {
        /// The flow, or [`Transaction::NO_ID`].
        flow_id: u32,
        /// How many messages.
        count: u32,
        /// The id of the last.
        last_id: u64,
    }
}

entry! {
    /// What a transaction consumed from one flow. It also serves as that flow's transport ack.
    Consumed in id::TX_CONSUMED {
        /// The flow, or [`Transaction::NO_ID`].
        flow_id: u32,
        /// The id of the first message that the application took.
        first_id: u64,
        /// The id of the last.
        last_id: u64,
        /// How many it took.
        count: u32,
        /// The highest id that has arrived, which may belong to the next transaction.
        last_id_received: u64,
        /// How many messages may follow that one.
        window: u32,
    }
}

entry! {
    /// Where a publisher flow stands after a commit or a rollback.
    PublisherState in id::TX_PUBLISHER_STATE {
        /// The flow.
        flow_id: u32,
        /// The id that the next message follows, even if that goes backwards.
        last_id: u64,
        /// The flow's window.
        window: u32,
    }
}

fields! {
    /// A client's request about a transacted session.
    Transaction<'a> {
        /// What it asks for.
        operation: Operation = REQUIRED | id::TX_OPERATION,
        /// The session, except when opening or resuming it.
        session_id: Option<u32> = REQUIRED | id::TX_SESSION_ID,
        /// In version 3, except when closing.
        ids: Option<TransactionIds> = REQUIRED | id::TX_IDS,
        /// The session to resume, or in version 4 to close. Version 3 opens with an empty name.
        session_name: Option<Text<'a>> = REQUIRED | id::TX_SESSION_NAME,
        /// In a commit or a rollback: the publisher flows that took part.
        published: List<'a, Published> = REQUIRED | id::TX_PUBLISHED,
        /// In a commit: the consumer flows that took part.
        consumed: List<'a, Consumed> = REQUIRED | id::TX_CONSUMED,
    }
}

impl Transaction<'_> {
    /// As a flow id, it marks a flow that was lost, so that the commit must fail. As a session id,
    /// it fills in for the one that a refusal does not have.
    pub const NO_ID: u32 = u32::MAX;

    /// A request with nothing but its operation.
    pub fn new(operation: Operation) -> Self {
        Self {
            operation,
            session_id: None,
            ids: None,
            session_name: None,
            published: List::default(),
            consumed: List::default(),
        }
    }
}

fields! {
    /// A broker's answer to a [`Transaction`].
    TransactionResponse<'a> {
        /// The verdict. A commit with any error was rolled back.
        response: Response<'a> = OWN,
        /// See [`Operation::response`]. A receiver should take either dialect's.
        operation: Operation = id::TX_OPERATION,
        /// The session, or [`Transaction::NO_ID`]. It may change on a resume.
        session_id: u32 = id::TX_SESSION_ID,
        /// After an open or a resume: the name by which to resume the session.
        session_name: Option<Text<'a>> = id::TX_SESSION_NAME,
        /// In version 3.
        state: Option<TransactionState> = id::TX_STATE,
        /// In version 3, where they and not the tag match the answer to its request.
        ids: Option<TransactionIds> = id::TX_IDS,
        /// Needed after a rollback or a failed commit, and optional otherwise.
        publishers: List<'a, PublisherState> = id::TX_PUBLISHER_STATE,
    }
}
