//! A whole AssuredCtrl frame, and which message it holds.

use super::field::{Field, OWN, Received};
use super::{
    Ack, Bind, BindResponse, ClosePublisher, CreateEndpoint, DeleteEndpoint, FlowUpdate,
    FlowUpdateResponse, OpenPublisher, OpenPublisherResponse, Operation, Transaction,
    TransactionResponse, Unbind, UnbindResponse, UnsubscribeEndpoint, Version, body,
};
use crate::control::{sealed, write_tag};
use crate::frame::{MUST_UNDERSTAND, flag, write_flagged_control};
use crate::parameter::{self, REQUIRED, id};
use crate::wire::{Sink, short_uint};
use crate::{DecodeError, Frame, Protocol, Response};

/// What a commit or a rollback is addressed to before version 4.
const PASS_THROUGH_TOPIC: [u8; 20] = *b"#P2P/ADCTRLPASSTHRU\0";

mod kind {
    pub(super) const OPEN_PUBLISHER: u8 = 0x00;
    pub(super) const ACK: u8 = 0x03;
    pub(super) const BIND: u8 = 0x04;
    pub(super) const UNBIND: u8 = 0x05;
    pub(super) const UNSUBSCRIBE_ENDPOINT: u8 = 0x06;
    pub(super) const CLOSE_PUBLISHER: u8 = 0x07;
    pub(super) const CREATE_ENDPOINT: u8 = 0x08;
    pub(super) const DELETE_ENDPOINT: u8 = 0x09;
    pub(super) const TRANSACTION: u8 = 0x0b;
    pub(super) const FLOW_UPDATE: u8 = 0x0c;
}

/// Defines [`Message`] from each variant's type on the wire, and whether it has a verdict.
macro_rules! messages {
    ($($(#[$doc:meta])* $variant:ident($type:ty) = $kind:ident, $is_response:tt;)*) => {
        /// What an [`AssuredCtrl`] frame says.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Message<'a> {
            $($(#[$doc])* $variant($type),)*
            /// An answer with no body, and so with no type, which the vendor's client takes for a
            /// [`CreateEndpoint`]. Having no version either, it reads as [`Version::V2`].
            BareResponse(Response<'a>),
        }

        impl<'a> Message<'a> {
            #[inline]
            fn read(kind: u8, from: Received<'a>) -> Result<Self, DecodeError> {
                match (kind, from.response.is_some()) {
                    $((kind::$kind, $is_response) => {
                        Field::read(from, OWN, stringify!($variant)).map(Self::$variant)
                    })*
                    _ => Err(DecodeError::UnknownAssuredType(kind)),
                }
            }

            #[inline]
            fn kind(&self) -> Option<u8> {
                match self {
                    $(Self::$variant(_) => Some(kind::$kind),)*
                    Self::BareResponse(_) => None,
                }
            }

            #[inline]
            pub(super) fn write_parameters(&self, out: &mut impl Sink) {
                match self {
                    $(Self::$variant(fields) => Field::write(fields, out, OWN),)*
                    Self::BareResponse(_) => {}
                }
            }
        }
    };
}

messages! {
    /// A client opens or resumes a publisher flow.
    OpenPublisher(OpenPublisher<'a>) = OPEN_PUBLISHER, false;
    /// The broker's answer.
    OpenPublisherResponse(OpenPublisherResponse<'a>) = OPEN_PUBLISHER, true;
    /// A broker ends a publisher flow.
    ClosePublisher(ClosePublisher<'a>) = CLOSE_PUBLISHER, _;
    /// Either end acknowledges messages.
    Ack(Ack<'a>) = ACK, _;
    /// A client opens a consumer flow.
    Bind(Bind<'a>) = BIND, false;
    /// The broker's answer.
    BindResponse(BindResponse<'a>) = BIND, true;
    /// A client ends a consumer flow.
    Unbind(Unbind) = UNBIND, false;
    /// A broker answers that, or ends the flow unasked.
    UnbindResponse(UnbindResponse<'a>) = UNBIND, true;
    /// A broker makes a flow active or inactive.
    FlowUpdate(FlowUpdate) = FLOW_UPDATE, false;
    /// The client's answer.
    FlowUpdateResponse(FlowUpdateResponse<'a>) = FLOW_UPDATE, true;
    /// A client creates an endpoint.
    CreateEndpoint(CreateEndpoint<'a>) = CREATE_ENDPOINT, false;
    /// The broker's answer.
    CreateEndpointResponse(Response<'a>) = CREATE_ENDPOINT, true;
    /// A client deletes an endpoint.
    DeleteEndpoint(DeleteEndpoint<'a>) = DELETE_ENDPOINT, false;
    /// The broker's answer.
    DeleteEndpointResponse(Response<'a>) = DELETE_ENDPOINT, true;
    /// A client removes a topic endpoint's topic.
    UnsubscribeEndpoint(UnsubscribeEndpoint<'a>) = UNSUBSCRIBE_ENDPOINT, false;
    /// The broker's answer.
    UnsubscribeEndpointResponse(Response<'a>) = UNSUBSCRIBE_ENDPOINT, true;
    /// A client opens, resumes or closes a transacted session, or ends a transaction.
    Transaction(Transaction<'a>) = TRANSACTION, false;
    /// The broker's answer.
    TransactionResponse(TransactionResponse<'a>) = TRANSACTION, true;
}

impl<'a> Message<'a> {
    /// The verdict, if the message has one.
    #[inline]
    pub fn response(&self) -> Option<Response<'a>> {
        match *self {
            Self::OpenPublisherResponse(OpenPublisherResponse { response, .. })
            | Self::BindResponse(BindResponse { response, .. })
            | Self::UnbindResponse(UnbindResponse { response, .. })
            | Self::FlowUpdateResponse(FlowUpdateResponse { response, .. })
            | Self::TransactionResponse(TransactionResponse { response, .. })
            | Self::CreateEndpointResponse(response)
            | Self::DeleteEndpointResponse(response)
            | Self::UnsubscribeEndpointResponse(response)
            | Self::BareResponse(response) => Some(response),
            Self::Ack(Ack { response, .. })
            | Self::ClosePublisher(ClosePublisher { response, .. }) => response,
            Self::OpenPublisher(_)
            | Self::Bind(_)
            | Self::Unbind(_)
            | Self::FlowUpdate(_)
            | Self::CreateEndpoint(_)
            | Self::DeleteEndpoint(_)
            | Self::UnsubscribeEndpoint(_)
            | Self::Transaction(_) => None,
        }
    }
}

/// An AssuredCtrl frame. It is encoded as a [`ControlFrame`](crate::ControlFrame).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AssuredCtrl<'a> {
    /// The version of the body.
    pub version: Version,
    /// What a response repeats from its request. Requests of different types may share a tag, and
    /// only the bits within [`Subscription::MAX_TAG`](crate::Subscription::MAX_TAG) are sent.
    pub tag: Option<u32>,
    /// What the frame says.
    pub message: Message<'a>,
}

impl<'a> AssuredCtrl<'a> {
    /// Parses a frame of [`Protocol::ASSURED_CTRL`] or [`Protocol::ASSURED_CTRL_PASS_THROUGH`],
    /// from either end.
    #[inline]
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let (mut tag, mut response) = (None, None);
        let mut header = frame.parameters();
        while let Some(parameter) = header.next()? {
            match parameter.id {
                id::CORRELATION_TAG => tag = Some(short_uint(parameter.value) as u32),
                id::RESPONSE => response = Some(Response::parse(parameter.value)?),
                _ => parameter.check_understood()?,
            }
        }
        if let (Some(response), []) = (response, frame.body()) {
            let (version, message) = (Version::V2, Message::BareResponse(response));
            return Ok(Self {
                version,
                tag,
                message,
            });
        }
        let (version, kind, parameters) = body::split(frame.body())?;
        // An ack is read to its end anyway; the others only as far as their fields.
        if kind != kind::ACK {
            parameters.check()?;
        }
        let message = Message::read(
            kind,
            Received {
                response,
                parameters,
            },
        )?;
        Ok(Self {
            version,
            tag,
            message,
        })
    }
}

impl sealed::Write for AssuredCtrl<'_> {
    #[inline]
    fn write<S: Sink>(&self, out: &mut S) {
        let (flags, protocol_byte) = match self.message {
            Message::Transaction(Transaction {
                operation: Operation::Commit | Operation::Rollback,
                ..
            }) => (flag::GUARANTEED, Protocol::ASSURED_CTRL_PASS_THROUGH.0),
            Message::FlowUpdateResponse(_) => (0, MUST_UNDERSTAND | Protocol::ASSURED_CTRL.0),
            _ => (0, Protocol::ASSURED_CTRL.0),
        };
        let parameters = |out: &mut S| {
            if flags == flag::GUARANTEED && self.version < Version::V4 {
                parameter::write(out, REQUIRED | id::TOPIC, PASS_THROUGH_TOPIC);
            }
            write_tag(out, self.tag);
            if let Some(response) = self.message.response() {
                response.write(out);
            }
        };
        let body = |out: &mut S| {
            if let Some(kind) = self.message.kind() {
                body::write(out, self.version, kind, &self.message);
            }
        };
        write_flagged_control(out, flags, protocol_byte, parameters, body);
    }
}
