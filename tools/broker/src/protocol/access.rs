//! Who may log in, and to which VPN.

use spinwire_codec::{Credential, Login, Text};
use subtle::ConstantTimeEq;

use super::refusal::{self, Refusal};
use crate::{DEFAULT_VPN, User};

/// Checks a login's credentials and returns its VPN. Without users, everyone is let in anywhere.
pub(super) fn authenticate<'a>(users: &[User], login: &Login<'a>) -> Result<&'a str, Refusal> {
    let vpn = login.vpn.filter(|name| !name.is_empty());
    let vpn = (vpn.map_or(Ok(DEFAULT_VPN), Text::to_str).ok())
        .filter(|name| name.len() <= Login::MAX_VPN_LEN && !name.contains('\0'))
        .ok_or(refusal::VPN_NOT_ALLOWED)?;
    if users.is_empty() {
        return Ok(vpn);
    }
    if login.auth_scheme.is_some() {
        return Err(refusal::PASSWORDS_ONLY);
    }
    let mut members = users.iter().filter(|user| user.vpn == vpn).peekable();
    members.peek().ok_or(refusal::VPN_NOT_ALLOWED)?;

    // Every member is compared, so the time taken does not show which names exist.
    let (name, password) = (bytes(&login.username), bytes(&login.password));
    let known = members.fold(false, |known, user| {
        known | (same_secret(&user.name, name) & same_secret(&user.password, password))
    });
    known.then_some(vpn).ok_or(refusal::UNAUTHORIZED)
}

/// The protocol leaves an empty credential out.
pub(super) fn bytes(credential: &Option<Credential>) -> &[u8] {
    credential.as_ref().map_or(&[], Credential::as_bytes)
}

/// Compares in a time that depends on neither the contents nor the length of `expected`.
fn same_secret(expected: &str, given: &[u8]) -> bool {
    let padded = |secret: &[u8]| -> [u8; Login::MAX_USERNAME_LEN] {
        std::array::from_fn(|index| secret.get(index).copied().unwrap_or(0))
    };
    let same_len = expected.len().ct_eq(&given.len());
    (same_len & padded(expected.as_bytes()).ct_eq(&padded(given))).into()
}
