//! The messages that every contender sends and receives.

use std::ffi::{CStr, CString};
use std::sync::LazyLock;

/// A string in the form that each language wants, so that no contender pays for a conversion.
#[derive(Clone, Copy, Debug)]
pub struct Text {
    /// For Rust.
    pub text: &'static str,
    /// For C.
    pub c_text: &'static CStr,
}

impl Text {
    const fn new(c_text: &'static CStr) -> Self {
        match c_text.to_str() {
            Ok(text) => Self { text, c_text },
            Err(_) => panic!("the workload's strings are UTF-8"),
        }
    }

    fn leak(text: String) -> Self {
        let c_text = CString::new(text).expect("the workload's strings hold no NUL");
        Self::new(Box::leak(c_text.into_boxed_c_str()))
    }
}

/// Where every message goes: 21 bytes.
pub const TOPIC: Text = Text::new(c"md/eq/xnas/aapl/quote");
/// The queue that a consumer binds to.
pub const QUEUE: Text = Text::new(c"quotes");
/// The name of the string property.
pub const VENUE: Text = Text::new(c"venue");
/// The name of the integer property, which receivers look up.
pub const QUANTITY: Text = Text::new(c"quantity");
/// The name of the floating-point property.
pub const PRICE: Text = Text::new(c"price");
/// The name of the boolean property.
pub const FIRM: Text = Text::new(c"firm");

/// Messages repeat after this many, which keeps their values in the first-level cache.
pub const CYCLE: usize = 64;

/// The headers and properties of one rich message. Each differs from that of the message before.
#[derive(Debug)]
#[expect(
    missing_docs,
    reason = "the names are those of the headers and properties"
)]
pub struct Fields {
    pub correlation_id: Text,
    pub message_id: Text,
    pub sequence_number: i64,
    pub sender_timestamp: i64,
    pub venue: Text,
    pub quantity: i64,
    pub price: f64,
    pub firm: bool,
}

static FIELDS: LazyLock<[Fields; CYCLE]> = LazyLock::new(|| {
    std::array::from_fn(|index| Fields {
        correlation_id: Text::leak(format!("order-{index:010}")),
        message_id: Text::leak(format!("quote-{index:010}")),
        sequence_number: 1 + index as i64,
        sender_timestamp: 1_700_000_000_000 + index as i64,
        venue: Text::new([c"XNAS", c"XNYS", c"BATS", c"IEXG"][index % 4]),
        quantity: 100 * (1 + index as i64),
        price: 187.25 + index as f64 / 4.0,
        firm: index % 2 == 0,
    })
});

static PAYLOAD: LazyLock<Vec<u8>> = LazyLock::new(|| (1..=u8::MAX).cycle().take(1 << 16).collect());

/// An endless run of messages of one shape.
#[derive(Clone, Copy, Debug)]
pub struct Messages {
    /// What each message carries.
    pub payload: &'static [u8],
    fields: Option<&'static [Fields; CYCLE]>,
}

impl Messages {
    /// Messages with a payload of up to 64 KiB, and with headers and properties if `rich`.
    pub fn new(payload_len: usize, rich: bool) -> Self {
        Self {
            payload: &PAYLOAD[..payload_len],
            fields: rich.then(|| &*FIELDS),
        }
    }

    /// Whether the messages have headers and properties.
    #[inline]
    pub fn is_rich(&self) -> bool {
        self.fields.is_some()
    }

    /// The headers and properties of message `index`, if it is rich.
    #[inline]
    pub fn fields(&self, index: u64) -> Option<&'static Fields> {
        self.fields.map(|cycle| &cycle[index as usize % CYCLE])
    }

    /// The sum of the digests that a receiver takes of the first `count` messages.
    pub fn digest(&self, count: u64) -> u64 {
        let of_first = |count: u64| (0..count).map(|index| self.digest_of(index)).sum::<u64>();
        let cycle = CYCLE as u64;
        count / cycle * of_first(cycle) + of_first(count % cycle)
    }

    fn digest_of(&self, index: u64) -> u64 {
        let rich = self.fields(index).map_or(0, |fields| {
            let id = fields.correlation_id.text.as_bytes();
            rich_digest(id, fields.sequence_number, fields.quantity)
        });
        bare_digest(TOPIC.text.as_bytes(), self.payload) + rich
    }
}

/// What a receiver makes of any message. Checking the sum shows that it read each part.
#[inline]
pub fn bare_digest(topic: &[u8], payload: &[u8]) -> u64 {
    first_byte(topic) + first_byte(payload) + payload.len() as u64
}

/// What a receiver adds for a rich message.
#[inline]
pub fn rich_digest(correlation_id: &[u8], sequence_number: i64, quantity: i64) -> u64 {
    first_byte(correlation_id) + sequence_number as u64 + quantity as u64
}

// Of a string only the first byte counts, so that a C caller need not find its length.
#[inline]
fn first_byte(bytes: &[u8]) -> u64 {
    bytes.first().copied().map_or(0, u64::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_digest_of_a_run_is_the_sum_over_its_messages() {
        let messages = Messages::new(100, true);
        for count in [0, 1, 63, 64, 65, 1000] {
            let sum: u64 = (0..count).map(|index| messages.digest_of(index)).sum();
            assert_eq!(messages.digest(count), sum, "{count} messages");
        }
    }
}
