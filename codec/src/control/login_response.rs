//! A broker's answer to a login or an update.

use core::fmt;

use super::capabilities::{take_flags, write_flags};
use super::login_body::{
    self, VERSION, WHAT, entry, for_each_entry, write_bytes, write_entry, write_text,
};
use super::sealed;
use crate::frame::write_control;
use crate::parameter::{self, EXTENDED_HEADER_LEN, extended_id, id};
use crate::wire::{Sink, exact};
use crate::{Capabilities, DecodeError, Frame, LoginKind, Protocol, Response, Text};

/// The entries that follow the capability flags.
mod valued {
    pub(super) const PORT_SPEED: u8 = 0;
    pub(super) const PORT_TYPE: u8 = 1;
    pub(super) const MAX_GUARANTEED_SIZE: u8 = 2;
    pub(super) const MAX_DIRECT_SIZE: u8 = 3;
    pub(super) const ASSURED_CTRL_VERSIONS: u8 = 4;
}

/// The answer to a [`Login`](crate::Login). A refusal sent unasked ends a running session.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LoginResponse<'a> {
    /// What is being answered.
    pub kind: LoginKind,
    /// The verdict.
    pub response: Response<'a>,
    /// The acceptor's GSS-API token.
    pub gss_token: Option<&'a [u8]>,
    /// The broker's version.
    pub software_version: Option<Text<'a>>,
    /// When that version was built.
    pub software_date: Option<Text<'a>>,
    /// What the broker is.
    pub platform: Option<Text<'a>>,
    /// The message VPN in use.
    pub vpn: Option<Text<'a>>,
    /// The topic under which the session gets its replies.
    pub inbox_base: Option<Text<'a>>,
    /// What the broker can do. The port's figures and the size limits travel only with these.
    pub capabilities: Option<Capabilities>,
    /// The port's speed in Mbit/s.
    pub port_speed: Option<u32>,
    /// The port's type; 0 and 1 are Ethernet.
    pub port_type: Option<u8>,
    /// The largest guaranteed message, in bytes.
    pub max_guaranteed_size: Option<u32>,
    /// The largest direct message, in bytes.
    pub max_direct_size: Option<u32>,
    /// The name that stays the same across a failover.
    pub virtual_router: Option<Text<'a>>,
    /// The name of this very broker.
    pub router_name: Option<Text<'a>>,
    /// The lowest and the highest version of the guaranteed-messaging protocol.
    pub assured_ctrl_versions: Option<[u8; 2]>,
    /// Whether the broker grants no-local.
    pub no_local: bool,
}

impl<'a> LoginResponse<'a> {
    /// Parses a broker's frame of [`Protocol::LOGIN`].
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let (kind, entries) = login_body::split(frame.body())?;
        let mut response = Self {
            kind,
            response: Response::of(frame)?,
            gss_token: frame.find_extended(extended_id::GSS_TOKEN)?,
            ..Self::default()
        };
        for_each_entry(entries, |id, value| response.read_entry(id, value))?;
        Ok(response)
    }

    fn read_entry(&mut self, id: u8, mut value: &'a [u8]) -> Result<(), DecodeError> {
        let text = Some(Text::without_nul(value));
        match id {
            entry::SOFTWARE_VERSION => self.software_version = text,
            entry::SOFTWARE_DATE => self.software_date = text,
            entry::PLATFORM => self.platform = text,
            entry::VPN => self.vpn = text,
            entry::INBOX_BASE => self.inbox_base = text,
            entry::VIRTUAL_ROUTER => self.virtual_router = text,
            entry::ROUTER_NAME => self.router_name = text,
            entry::NO_LOCAL => self.no_local = true,
            entry::CAPABILITIES => {
                self.capabilities = Some(Capabilities(take_flags(&mut value)?));
                for_each_entry(value, |id, value| self.read_capability(id, value))?;
            }
            entry::EXTENDED_CAPABILITIES => {
                take_flags(&mut value)?;
                for_each_entry(value, |id, value| {
                    if id == valued::ASSURED_CTRL_VERSIONS {
                        self.assured_ctrl_versions = Some(exact(value, WHAT)?);
                    }
                    Ok(())
                })?;
            }
            _ => {}
        }
        Ok(())
    }

    fn read_capability(&mut self, id: u8, value: &[u8]) -> Result<(), DecodeError> {
        let number = exact(value, WHAT).map(u32::from_be_bytes);
        match id {
            valued::PORT_SPEED => self.port_speed = Some(number?),
            valued::PORT_TYPE => self.port_type = Some(u8::from_be_bytes(exact(value, WHAT)?)),
            valued::MAX_GUARANTEED_SIZE => self.max_guaranteed_size = Some(number?),
            valued::MAX_DIRECT_SIZE => self.max_direct_size = Some(number?),
            _ => {}
        }
        Ok(())
    }

    fn write_parameters(&self, out: &mut impl Sink) {
        self.response.write(out);
        if let Some(token) = self.gss_token {
            parameter::begin(out, id::EXTENDED, EXTENDED_HEADER_LEN + token.len());
            parameter::begin_extended(out, extended_id::GSS_TOKEN, "token", token.len());
            out.put_slice(token);
        }
    }

    fn write_body(&self, out: &mut impl Sink) {
        let body = out.open([VERSION, self.kind as u8]);
        write_text(out, entry::SOFTWARE_VERSION, self.software_version);
        write_text(out, entry::SOFTWARE_DATE, self.software_date);
        write_text(out, entry::PLATFORM, self.platform);
        write_text(out, entry::VPN, self.vpn);
        write_text(out, entry::INBOX_BASE, self.inbox_base);
        if let Some(capabilities) = self.capabilities {
            write_entry(out, entry::CAPABILITIES, |out| {
                capabilities.write(out);
                self.write_valued_capabilities(out);
            });
        }
        write_text(out, entry::VIRTUAL_ROUTER, self.virtual_router);
        write_text(out, entry::ROUTER_NAME, self.router_name);
        if let versions @ Some(_) = self.assured_ctrl_versions {
            write_entry(out, entry::EXTENDED_CAPABILITIES, |out| {
                write_flags(out, 0, 0);
                write_bytes(out, valued::ASSURED_CTRL_VERSIONS, versions);
            });
        }
        write_bytes(out, entry::NO_LOCAL, self.no_local.then_some([1]));
        out.close(body);
    }

    fn write_valued_capabilities(&self, out: &mut impl Sink) {
        let number = |value: Option<u32>| value.map(u32::to_be_bytes);
        write_bytes(out, valued::PORT_SPEED, number(self.port_speed));
        write_bytes(out, valued::PORT_TYPE, self.port_type.map(u8::to_be_bytes));
        write_bytes(
            out,
            valued::MAX_GUARANTEED_SIZE,
            number(self.max_guaranteed_size),
        );
        write_bytes(out, valued::MAX_DIRECT_SIZE, number(self.max_direct_size));
    }
}

impl sealed::Write for LoginResponse<'_> {
    fn write<S: Sink>(&self, out: &mut S) {
        write_control(
            out,
            Protocol::LOGIN.0,
            |out| self.write_parameters(out),
            |out| self.write_body(out),
        );
    }
}

/// Leaves the token out.
impl fmt::Debug for LoginResponse<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoginResponse")
            .field("kind", &self.kind)
            .field("response", &self.response)
            .field("vpn", &self.vpn)
            .field("capabilities", &self.capabilities)
            .finish_non_exhaustive()
    }
}
