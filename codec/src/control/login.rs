//! A client's request to open or change its session.

use core::fmt;

use super::capabilities::take_flags;
use super::login_body::{
    self, REQUIRED, VERSION, WHAT, entry, for_each_entry, write_bytes, write_entry, write_text,
};
use super::sealed;
use crate::frame::{MUST_UNDERSTAND, write_control};
use crate::parameter::{self, EXTENDED_REQUIRED, extended_id, id};
use crate::wire::{Sink, exact};
use crate::{ClientCapabilities, Credential, DecodeError, Frame, LoginKind, Protocol, Text};

/// A login, or an update that holds only what changes. `Debug` leaves the secrets out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Login<'a> {
    /// Login or update.
    pub kind: LoginKind,
    /// The user to log in as.
    pub username: Option<Credential>,
    /// The user's password.
    pub password: Option<Credential>,
    /// The client library's version.
    pub software_version: Option<Text<'a>>,
    /// When that version was built.
    pub software_date: Option<Text<'a>>,
    /// The client library and what it runs on.
    pub platform: Option<Text<'a>>,
    /// Free text that names the user, host and process.
    pub user_id: Option<Text<'a>>,
    /// The application's description of itself.
    pub description: Option<Text<'a>>,
    /// The session's name, unique in its VPN.
    pub client_name: Option<Text<'a>>,
    /// The message VPN; absent for the broker's default.
    pub vpn: Option<Text<'a>>,
    /// The local and the network priority for deliver-to-one messages.
    pub deliver_to_one_priority: Option<[u8; 2]>,
    /// Whether the session declines its own messages.
    pub no_local: bool,
    /// 1 for a client certificate, 2 for Kerberos, 10 for OAuth; absent for a password.
    pub auth_scheme: Option<u8>,
    /// Whether the login needs broker release 7.0 or later.
    pub requires_release_7: bool,
    /// What the client can do.
    pub capabilities: Option<ClientCapabilities>,
    /// What follows a login over TLS: 0 plain TCP, 1 compressed TCP, 2 compression inside TLS.
    pub transport_after_login: Option<u8>,
    /// How often the client sends keepalives, in whole seconds; 0 if never or more often.
    pub keepalive_seconds: Option<u32>,
    /// The OAuth issuer.
    pub oauth_issuer: Option<Text<'a>>,
    /// The OAuth access token.
    pub oauth_access_token: Option<Text<'a>>,
    /// The OpenID Connect id token.
    pub oidc_id_token: Option<Text<'a>>,
    /// The first GSS-API token.
    pub gss_token: Option<&'a [u8]>,
}

impl<'a> Login<'a> {
    /// The longest user name, in bytes.
    pub const MAX_USERNAME_LEN: usize = 189;
    /// The longest password, in bytes.
    pub const MAX_PASSWORD_LEN: usize = 128;
    /// The longest client name, in bytes.
    pub const MAX_CLIENT_NAME_LEN: usize = 160;
    /// The longest description, in bytes.
    pub const MAX_DESCRIPTION_LEN: usize = 255;
    /// The longest VPN name, in bytes.
    pub const MAX_VPN_LEN: usize = 32;

    /// Parses a client's frame of [`Protocol::LOGIN`].
    pub fn parse(frame: Frame<'a>) -> Result<Self, DecodeError> {
        let credential = |id| frame.find(id)?.map(Credential::parse).transpose();
        let token = |id| Ok::<_, DecodeError>(frame.find_extended(id)?.map(Text::without_nul));
        let (kind, entries) = login_body::split(frame.body())?;
        let mut login = Self {
            kind,
            username: credential(id::USERNAME)?,
            password: credential(id::PASSWORD)?,
            oauth_issuer: token(extended_id::OAUTH_ISSUER)?,
            oauth_access_token: token(extended_id::OAUTH_ACCESS_TOKEN)?,
            oidc_id_token: token(extended_id::OIDC_ID_TOKEN)?,
            gss_token: frame.find_extended(extended_id::GSS_TOKEN)?,
            ..Self::default()
        };
        for_each_entry(entries, |id, value| login.read_entry(id, value))?;
        Ok(login)
    }

    fn read_entry(&mut self, id: u8, mut value: &'a [u8]) -> Result<(), DecodeError> {
        let text = Some(Text::without_nul(value));
        let byte = exact(value, WHAT).map(u8::from_be_bytes);
        match id {
            entry::SOFTWARE_VERSION => self.software_version = text,
            entry::SOFTWARE_DATE => self.software_date = text,
            entry::PLATFORM => self.platform = text,
            entry::USER_ID => self.user_id = text,
            entry::DESCRIPTION => self.description = text,
            entry::CLIENT_NAME => self.client_name = text,
            entry::VPN => self.vpn = text,
            entry::DELIVER_TO_ONE_PRIORITY => {
                self.deliver_to_one_priority = Some(exact(value, WHAT)?);
            }
            entry::NO_LOCAL => self.no_local = value != [0],
            entry::AUTH_SCHEME => self.auth_scheme = Some(byte?),
            entry::REQUIRES_RELEASE_7 => self.requires_release_7 = true,
            entry::TRANSPORT_AFTER_LOGIN => self.transport_after_login = Some(byte?),
            entry::CLIENT_CAPABILITIES => {
                self.capabilities = Some(ClientCapabilities(take_flags(&mut value)?));
            }
            entry::KEEPALIVE_INTERVAL => {
                self.keepalive_seconds = Some(u32::from_be_bytes(exact(value, WHAT)?));
            }
            _ => {}
        }
        Ok(())
    }

    fn write_parameters(&self, out: &mut impl Sink) {
        for (id, credential) in [(id::USERNAME, self.username), (id::PASSWORD, self.password)] {
            credential.inspect(|credential| credential.write(out, id));
        }
        let tokens = [
            (
                EXTENDED_REQUIRED | extended_id::OAUTH_ISSUER,
                self.oauth_issuer,
            ),
            (extended_id::OAUTH_ACCESS_TOKEN, self.oauth_access_token),
            (extended_id::OIDC_ID_TOKEN, self.oidc_id_token),
        ];
        if tokens.iter().all(|(_, token)| token.is_none()) && self.gss_token.is_none() {
            return;
        }
        // The vendor's client uses the long form here whatever the size.
        let extended = out.open([id::EXTENDED, 0]);
        for (id, token) in tokens {
            if let Some(token) = token {
                parameter::begin_extended(out, id, "token", token.len() + 1);
                out.put_cstring(token.as_bytes());
            }
        }
        if let Some(token) = self.gss_token {
            parameter::begin_extended(out, extended_id::GSS_TOKEN, "token", token.len());
            out.put_slice(token);
        }
        out.close(extended);
    }

    /// Follows the vendor's client, which names the client before describing it only in an update.
    fn write_body(&self, out: &mut impl Sink) {
        let body = out.open([REQUIRED | VERSION, self.kind as u8]);
        write_text(out, entry::SOFTWARE_VERSION, self.software_version);
        write_text(out, entry::SOFTWARE_DATE, self.software_date);
        write_text(out, entry::PLATFORM, self.platform);
        write_text(out, entry::USER_ID, self.user_id);
        let mut identity = [
            (entry::DESCRIPTION, self.description),
            (entry::CLIENT_NAME, self.client_name),
        ];
        if self.kind == LoginKind::Update {
            identity.reverse();
        }
        for (id, text) in identity {
            write_text(out, id, text);
        }
        write_text(out, REQUIRED | entry::VPN, self.vpn);
        let priority = self.deliver_to_one_priority;
        write_bytes(out, entry::DELIVER_TO_ONE_PRIORITY, priority);
        write_bytes(out, entry::NO_LOCAL, self.no_local.then_some([1]));
        let scheme = self.auth_scheme.map(u8::to_be_bytes);
        write_bytes(out, REQUIRED | entry::AUTH_SCHEME, scheme);
        let release_7 = self.requires_release_7.then_some([]);
        write_bytes(out, REQUIRED | entry::REQUIRES_RELEASE_7, release_7);
        if let Some(capabilities) = self.capabilities {
            write_entry(out, entry::CLIENT_CAPABILITIES, |out| {
                capabilities.write(out)
            });
        }
        let transport = self.transport_after_login.map(u8::to_be_bytes);
        write_bytes(out, REQUIRED | entry::TRANSPORT_AFTER_LOGIN, transport);
        let keepalive = self.keepalive_seconds.map(u32::to_be_bytes);
        write_bytes(out, entry::KEEPALIVE_INTERVAL, keepalive);
        out.close(body);
    }
}

impl sealed::Write for Login<'_> {
    fn write<S: Sink>(&self, out: &mut S) {
        write_control(
            out,
            MUST_UNDERSTAND | Protocol::LOGIN.0,
            |out| self.write_parameters(out),
            |out| self.write_body(out),
        );
    }
}

impl fmt::Debug for Login<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login")
            .field("kind", &self.kind)
            .field("client_name", &self.client_name)
            .field("vpn", &self.vpn)
            .finish_non_exhaustive()
    }
}
