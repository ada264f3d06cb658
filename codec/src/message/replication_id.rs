//! The id by which replay finds a message.

use core::fmt;
use core::str::FromStr;

use crate::DecodeError;

const PREFIX: &str = "rmid1:";
/// How the text form cuts the 32 hex digits.
const GROUP_LENS: [usize; 4] = [5, 11, 8, 8];

/// What names a message on every broker of a replication group. Only ids from one spooler have an
/// order, which is that of `message_id`.
///
/// ```
/// # use spinwire_codec::ReplicationGroupMessageId;
/// let text = "rmid1:01234-56789abcdef-00000000-00000065";
/// let id: ReplicationGroupMessageId = text.parse()?;
/// assert_eq!((id.spooler_id, id.message_id), (0x0123_4567_89ab_cdef, 101));
/// assert_eq!(id.to_string(), text);
/// # Ok::<(), spinwire_codec::DecodeError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ReplicationGroupMessageId {
    /// The spool that first stored the message.
    pub spooler_id: u64,
    /// The message's id there.
    pub message_id: u64,
}

impl ReplicationGroupMessageId {
    /// The id that these bytes stand for on the wire.
    pub fn from_bytes(bytes: [u8; 16]) -> Self {
        let both = u128::from_be_bytes(bytes);
        Self {
            spooler_id: (both >> 64) as u64,
            message_id: both as u64,
        }
    }

    /// The id as it is on the wire.
    pub fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.spooler_id) << 64 | u128::from(self.message_id)).to_be_bytes()
    }
}

impl fmt::Display for ReplicationGroupMessageId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = u128::from_be_bytes(self.to_bytes());
        for (lead, len) in [PREFIX, "-", "-", "-"].into_iter().zip(GROUP_LENS) {
            write!(f, "{lead}{:0len$x}", rest >> (128 - 4 * len))?;
            rest <<= 4 * len;
        }
        Ok(())
    }
}

impl FromStr for ReplicationGroupMessageId {
    type Err = DecodeError;

    fn from_str(text: &str) -> Result<Self, DecodeError> {
        const MALFORMED: DecodeError = DecodeError::Malformed(
            "replication group message id: expected rmid1:xxxxx-xxxxxxxxxxx-xxxxxxxx-xxxxxxxx",
        );
        let groups = text.strip_prefix(PREFIX).ok_or(MALFORMED)?.split('-');
        if !groups.clone().map(str::len).eq(GROUP_LENS) {
            return Err(MALFORMED);
        }
        let both = groups
            .flat_map(str::chars)
            .try_fold(0, |both: u128, digit| {
                Some(both << 4 | u128::from(digit.to_digit(16)?))
            });
        Ok(Self::from_bytes(both.ok_or(MALFORMED)?.to_be_bytes()))
    }
}
