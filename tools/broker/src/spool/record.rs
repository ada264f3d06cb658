//! The spool's format: what the records of its log hold.
//!
//! ```text
//! | change | change | ... | [a message's frame, after a `Body`] |
//! ```
//!
//! A record is stored whole or not at all. Changes are encoded by `postcard`, so the order of every
//! variant and field in this file is part of the format.
//!
//! Each change sets or clears one fact, whatever came before it. So the start of the log can be
//! dropped once the facts that still hold have been written again further on.

use std::borrow::Cow;
use std::mem;

use serde::{Deserialize, Serialize};

pub(super) const KIND: [u8; 8] = *b"spool   ";
pub(super) const VERSION: u32 = 1;

/// Endpoints, bodies, publishers and transacted sessions go by numbers that are never reused.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Change<'a> {
    /// No number or delivery id at or above `ceiling` has been used.
    Spool {
        id: u64,
        ceiling: u64,
    },
    Endpoint {
        number: u64,
        definition: Cow<'a, Definition>,
    },
    /// `None` removes it.
    Subscription {
        endpoint: u64,
        filter: &'a str,
        author: Option<Author>,
    },
    /// No entry after this one has been delivered.
    Offered {
        endpoint: u64,
        sequence: u64,
    },
    /// The rest of the record is the frame. It counts only while an entry refers to it.
    Body {
        number: u64,
        redelivered: bool,
    },
    Entry {
        endpoint: u64,
        sequence: u64,
        body: u64,
        attempts: Attempts,
    },
    /// The entries from `first` to `last` are gone.
    Removed {
        endpoint: u64,
        first: u64,
        last: u64,
    },
    Publisher {
        number: u64,
        account: Cow<'a, Account>,
        session: Option<u64>,
    },
    /// Every message up to `last` has been stored or rejected.
    Published {
        publisher: u64,
        last: u64,
    },
    /// The messages from `first` to `last` were rejected.
    Rejected {
        publisher: u64,
        first: u64,
        last: u64,
        reason: Reason,
    },
    Session {
        number: u64,
        account: Cow<'a, Account>,
    },
    Committed {
        session: u64,
        tag: u32,
    },
    /// The endpoint, publisher or session is gone.
    Forgotten {
        number: u64,
    },
    /// This record holds all facts but bodies and entries.
    Checkpoint,
}

/// An endpoint's name and settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub(crate) vpn: String,
    pub(crate) kind: Kind,
    pub(crate) name: String,
    pub(crate) temporary: bool,
    pub(crate) enabled: bool,
    pub(crate) exclusive: bool,
    pub(crate) owner: Option<Vec<u8>>,
    /// The bits of a `Permission`.
    pub(crate) others_permission: u32,
    pub(crate) quota: u64,
    pub(crate) max_message_size: u32,
    /// The value of a `RejectOnDiscard`.
    pub(crate) reject_on_discard: u8,
    pub(crate) max_redelivery: u8,
    pub(crate) dead_message_queue: String,
    pub(crate) max_flows: u32,
    pub(crate) max_unacknowledged: u32,
}

/// Each kind of endpoint has names of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Queue,
    Topic,
}

/// Who added a subscription to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Author {
    Client,
    /// The broker's owner, whose subscriptions no client can remove.
    Management,
}

/// How an entry has fared with consumers.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Attempts {
    pub(crate) deliveries: u32,
    /// The deliveries that count towards the endpoint's limit.
    pub(crate) failures: u16,
}

/// Who may resume a publisher flow or a transacted session.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub(crate) vpn: String,
    pub(crate) username: Vec<u8>,
}

/// Why a guaranteed message was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Reason {
    BadTopic,
    NoSuchQueue,
    TooLarge,
    OverQuota,
    Shutdown,
    SpoolFull,
}

/// Passes each change of `record` to `visit`, with the number of bytes that follow it.
pub(super) fn read<'a>(
    mut record: &'a [u8],
    mut visit: impl FnMut(Change<'a>, usize),
) -> postcard::Result<()> {
    while !record.is_empty() {
        let change;
        (change, record) = postcard::take_from_bytes(record)?;
        let is_last = matches!(change, Change::Body { .. });
        visit(change, record.len());
        if is_last {
            break;
        }
    }
    Ok(())
}

/// A record in the making.
#[derive(Debug)]
pub(crate) struct Draft {
    /// Without a log there is nothing to encode for.
    wanted: bool,
    bytes: Vec<u8>,
    /// A run of removals that the next may extend: its endpoint, first and last.
    run: Option<(u64, u64, u64)>,
}

impl Draft {
    pub(super) fn new(wanted: bool) -> Self {
        let (bytes, run) = (Vec::new(), None);
        Self { wanted, bytes, run }
    }

    pub(crate) fn push(&mut self, change: &Change<'_>) {
        if self.wanted {
            self.end_run();
            let bytes = postcard::to_extend(change, mem::take(&mut self.bytes));
            self.bytes = bytes.expect("a change has a known length and a vector has room");
        }
    }

    pub(crate) fn push_removal(&mut self, endpoint: u64, sequence: u64) {
        match &mut self.run {
            Some((same, _, last)) if *same == endpoint && *last + 1 == sequence => *last = sequence,
            _ if self.wanted => {
                self.end_run();
                self.run = Some((endpoint, sequence, sequence));
            }
            _ => {}
        }
    }

    fn end_run(&mut self) {
        if let Some((endpoint, first, last)) = self.run.take() {
            self.push(&Change::Removed {
                endpoint,
                first,
                last,
            });
        }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.bytes.is_empty() && self.run.is_none()
    }

    pub(super) fn finish(&mut self) -> &[u8] {
        self.end_run();
        &self.bytes
    }

    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.run = None;
    }
}
