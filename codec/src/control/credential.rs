//! User names and passwords, which travel in the frame header as base64.

use core::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT as BASE64;

use crate::wire::Sink;
use crate::{DecodeError, EncodeError, Login, parameter};

/// User names may be the longer of the two.
const MAX_LEN: usize = Login::MAX_USERNAME_LEN;
const MAX_ENCODED_LEN: usize = MAX_LEN / 3 * 4;

/// A user name or a password. `Debug` does not show it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Credential {
    bytes: [u8; MAX_LEN],
    len: usize,
}

impl Credential {
    /// Copies a credential of at most 189 bytes.
    pub fn new(credential: &str) -> Result<Self, EncodeError> {
        let len = credential.len();
        let mut bytes = [0; MAX_LEN];
        let too_long = EncodeError::TooLong {
            field: "user name or password",
            len,
            limit: MAX_LEN,
        };
        let used = bytes.get_mut(..len).ok_or(too_long)?;
        used.copy_from_slice(credential.as_bytes());
        Ok(Self { bytes, len })
    }

    /// The credential in the clear.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }

    pub(super) fn parse(encoded: &[u8]) -> Result<Self, DecodeError> {
        let mut bytes = [0; MAX_LEN];
        let len = BASE64
            .decode_slice(encoded, &mut bytes)
            .map_err(|_| DecodeError::Malformed("user name or password"))?;
        Ok(Self { bytes, len })
    }

    pub(super) fn write(&self, out: &mut impl Sink, id: u8) {
        let mut encoded = [0; MAX_ENCODED_LEN];
        let len = BASE64
            .encode_slice(self.as_bytes(), &mut encoded)
            .expect("the buffer fits the longest credential");
        parameter::begin(out, id, len);
        out.put_slice(&encoded[..len]);
    }
}

impl fmt::Debug for Credential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Credential(..)")
    }
}
