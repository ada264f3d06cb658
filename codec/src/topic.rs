//! Topic validation, and topic filters with their wildcards.

use crate::{MAX_TOPIC_LEN, TopicError};

/// Checks a topic to publish on. Wildcard characters and empty levels are ordinary text there.
#[inline]
pub fn validate_topic(topic: &[u8]) -> Result<(), TopicError> {
    match topic.len() {
        0 => Err(TopicError::Empty),
        len if len > MAX_TOPIC_LEN => Err(TopicError::TooLong(len)),
        _ if has_nul(topic) => Err(TopicError::Nul),
        _ => Ok(()),
    }
}

/// Looks at eight bytes a step, the last of them overlapping, which suits text as short as a topic.
#[inline]
fn has_nul(text: &[u8]) -> bool {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let in_word = |bytes: &[u8; 8]| {
        let word = u64::from_ne_bytes(*bytes);
        word.wrapping_sub(ONES) & !word & (ONES << 7) != 0
    };
    match text.last_chunk() {
        Some(last) => in_word(last) || text.as_chunks().0.iter().any(in_word),
        None => text.contains(&0),
    }
}

/// A valid subscription: `[#noexport/][#share/GROUP/]PATTERN`.
///
/// In the pattern, a level that ends in `*` matches one level with that prefix, and a last level
/// `>` matches one or more levels. Anywhere else both are ordinary characters.
///
/// ```
/// # use spinwire_codec::Filter;
/// let filter = Filter::parse("#share/pricers/fx/eur*/>")?;
/// assert_eq!(filter.share_group(), Some("pricers"));
/// assert!(filter.matches(b"fx/eurusd/spot/bid"));
/// assert!(!filter.matches(b"fx/eurusd"));
/// # Ok::<(), spinwire_codec::TopicError>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter<'a> {
    text: &'a str,
    share_group: Option<&'a str>,
    pattern: &'a str,
}

impl<'a> Filter<'a> {
    /// Checks `text` and finds its parts.
    pub fn parse(text: &'a str) -> Result<Self, TopicError> {
        validate_topic(text.as_bytes())?;
        let exported = text.strip_prefix("#noexport/").unwrap_or(text);
        let (share_group, pattern) = match exported.strip_prefix("#share/") {
            None => (None, exported),
            Some(shared) => match shared.split_once('/') {
                Some((group, pattern)) if !group.is_empty() && !group.contains(['*', '>']) => {
                    (Some(group), pattern)
                }
                _ => return Err(TopicError::ShareGroup),
            },
        };
        if pattern.split('/').any(str::is_empty) {
            return Err(TopicError::EmptyLevel);
        }
        Ok(Self {
            text,
            share_group,
            pattern,
        })
    }

    /// The subscription as it was written.
    pub fn as_str(&self) -> &'a str {
        self.text
    }

    /// The group of a shared subscription, one member of which gets each message.
    pub fn share_group(&self) -> Option<&'a str> {
        self.share_group
    }

    /// The part that is matched against topics.
    pub fn pattern(&self) -> &'a str {
        self.pattern
    }

    /// The levels of the pattern, in order.
    pub fn levels(&self) -> impl Iterator<Item = Level<'a>> + use<'a> {
        let mut names = self
            .pattern
            .as_bytes()
            .split(|&byte| byte == b'/')
            .peekable();
        core::iter::from_fn(move || {
            Some(match names.next()? {
                b">" if names.peek().is_none() => Level::Rest,
                [prefix @ .., b'*'] => Level::Prefix(prefix),
                name => Level::Literal(name),
            })
        })
    }

    /// Whether a message on `topic` matches.
    pub fn matches(&self, topic: &[u8]) -> bool {
        let mut names = topic.split(|&byte| byte == b'/');
        for (depth, level) in self.levels().enumerate() {
            if !names.next().is_some_and(|name| level.accepts(name, depth)) {
                return false;
            }
            if level == Level::Rest {
                return true;
            }
        }
        names.next().is_none()
    }
}

/// One level of a [`Filter`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level<'a> {
    /// Exactly this level.
    Literal(&'a [u8]),
    /// `prefix*`: one level that starts so. A lone `*` has the empty prefix.
    Prefix(&'a [u8]),
    /// `>`: this level and any after it.
    Rest,
}

impl Level<'_> {
    /// Whether this takes `name`, a topic's level at `depth` (0 for its first).
    ///
    /// A wildcard in the first level never reaches the private topics under `#P2P`, and a lone `*`
    /// there does not reach those that start with `$`.
    #[inline]
    pub fn accepts(self, name: &[u8], depth: usize) -> bool {
        match self {
            Self::Literal(literal) => name == literal,
            _ if depth == 0 && name == b"#P2P" => false,
            Self::Prefix([]) => depth > 0 || !name.starts_with(b"$"),
            Self::Prefix(prefix) => name.starts_with(prefix),
            Self::Rest => true,
        }
    }
}
