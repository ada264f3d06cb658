//! The body that logins, updates and their responses share.
//!
//! ```text
//! | version | kind | u32 length | entries: u8 type, u32 length, value |
//! ```

use crate::wire::{Sink, take_array, take_u32_counted};
use crate::{DecodeError, Text};

pub(super) const WHAT: &str = "login parameter";
pub(super) const VERSION: u8 = 1;

/// Set on a type that the receiver must understand.
pub(super) const REQUIRED: u8 = 0x80;

pub(super) mod entry {
    pub(crate) const SOFTWARE_VERSION: u8 = 0x00;
    pub(crate) const SOFTWARE_DATE: u8 = 0x01;
    pub(crate) const PLATFORM: u8 = 0x02;
    pub(crate) const USER_ID: u8 = 0x03;
    pub(crate) const DESCRIPTION: u8 = 0x04;
    pub(crate) const CLIENT_NAME: u8 = 0x05;
    pub(crate) const VPN: u8 = 0x06;
    pub(crate) const DELIVER_TO_ONE_PRIORITY: u8 = 0x07;
    pub(crate) const INBOX_BASE: u8 = 0x08;
    pub(crate) const CAPABILITIES: u8 = 0x09;
    pub(crate) const VIRTUAL_ROUTER: u8 = 0x0a;
    pub(crate) const ROUTER_NAME: u8 = 0x0c;
    pub(crate) const NO_LOCAL: u8 = 0x0f;
    pub(crate) const AUTH_SCHEME: u8 = 0x11;
    pub(crate) const EXTENDED_CAPABILITIES: u8 = 0x13;
    pub(crate) const REQUIRES_RELEASE_7: u8 = 0x14;
    pub(crate) const TRANSPORT_AFTER_LOGIN: u8 = 0x15;
    pub(crate) const CLIENT_CAPABILITIES: u8 = 0x17;
    pub(crate) const KEEPALIVE_INTERVAL: u8 = 0x18;
}

/// Whether a frame opens a session or changes one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LoginKind {
    /// The first request on a connection.
    #[default]
    Login = 0,
    /// A change of client name or description.
    Update = 1,
}

/// Splits a body into its kind and its entries. A refusal may have no body at all.
pub(super) fn split(mut body: &[u8]) -> Result<(LoginKind, &[u8]), DecodeError> {
    if body.is_empty() {
        return Ok((LoginKind::Login, body));
    }
    let kind = match take_array(&mut body, "login")? {
        [_, 0] => LoginKind::Login,
        [_, 1] => LoginKind::Update,
        _ => return Err(DecodeError::Malformed("login: its kind is unknown")),
    };
    Ok((kind, take_u32_counted(&mut body, 6, "login")?))
}

/// Visits each entry's type and value.
pub(super) fn for_each_entry<'a>(
    mut entries: &'a [u8],
    mut visit: impl FnMut(u8, &'a [u8]) -> Result<(), DecodeError>,
) -> Result<(), DecodeError> {
    while let Some(&id) = entries.split_off_first() {
        visit(id & !REQUIRED, take_u32_counted(&mut entries, 5, WHAT)?)?;
    }
    Ok(())
}

pub(super) fn write_entry<S: Sink>(out: &mut S, id: u8, value: impl FnOnce(&mut S)) {
    let entry = out.open([id]);
    value(out);
    out.close(entry);
}

pub(super) fn write_text(out: &mut impl Sink, id: u8, text: Option<Text<'_>>) {
    if let Some(text) = text {
        write_entry(out, id, |out| out.put_cstring(text.as_bytes()));
    }
}

pub(super) fn write_bytes<const N: usize>(out: &mut impl Sink, id: u8, bytes: Option<[u8; N]>) {
    if let Some(bytes) = bytes {
        write_entry(out, id, |out| out.put(bytes));
    }
}
