//! Opening and closing a publisher's flow.

use super::body::id;
use super::field::{OWN, fields};
use crate::parameter::REQUIRED;
use crate::{Response, Text};

fields! {
    /// A client's request for a publisher flow, or for its old one back. It has a tag only in a
    /// transacted session.
    #[derive(Default)]
    OpenPublisher<'a> {
        /// The highest id that the client has seen acknowledged.
        last_id_acked: u64 = REQUIRED | id::LAST_ID_ACKED,
        /// The highest id that it has sent.
        last_id_sent: u64 = REQUIRED | id::LAST_ID_SENT,
        /// How many messages it wants to have unacknowledged at once.
        window: u8 = REQUIRED | id::WINDOW,
        /// The transacted session that owns the flow.
        transacted_session_id: Option<u32> = REQUIRED | id::TX_SESSION_ID,
        /// The flow to resume. For a new one it is empty, or absent in a transacted session.
        flow_name: Option<Text<'a>> = id::FLOW_NAME,
    }
}

fields! {
    /// A broker's answer to an [`OpenPublisher`]. A refusal has only the verdict.
    #[derive(Default)]
    OpenPublisherResponse<'a> {
        /// The verdict.
        response: Response<'a> = OWN,
        /// The highest id that the broker has. The next message follows it, even on a new flow.
        last_id_acked: Option<u64> = id::LAST_ID_ACKED,
        /// The window granted, which is at most the one requested.
        window: Option<u8> = id::WINDOW,
        /// The flow's id on this connection.
        flow_id: Option<u32> = id::FLOW_ID,
        /// The name by which to resume the flow.
        flow_name: Option<Text<'a>> = id::FLOW_NAME,
        /// The id that the client puts in its messages.
        publisher_id: Option<u32> = id::PUBLISHER_ID,
        /// The request's, without which the vendor's client ignores the answer.
        transacted_session_id: Option<u32> = id::TX_SESSION_ID,
    }
}

fields! {
    /// A broker's notice that it has ended a publisher flow. It gets no answer.
    ClosePublisher<'a> {
        /// Why.
        response: Option<Response<'a>> = OWN,
        /// The flow.
        flow_id: u32 = id::FLOW_ID,
    }
}
