//! Client names, and the private topics that go with them.

use spinwire_codec::{Filter, Level, Login, Text};

use super::refusal::{self, Refusal};

pub(super) const ROUTER_NAME: &str = "spinwire";

/// A valid client name and its inbox: the topics at and below a base.
#[derive(Debug)]
pub(super) struct Inbox {
    base: String,
    name_len: usize,
}

impl Inbox {
    /// The name must be a topic with no wildcard, which would reach into other inboxes.
    pub(super) fn for_client(name: Text<'_>) -> Result<Self, Refusal> {
        let name = name.to_str().map_err(|_| refusal::BAD_CLIENT_NAME)?;
        let name_len = name.len();
        // The level before the name is its length, which keeps `a/b` out of the inbox of `a`.
        let base = format!("#P2P/v:{ROUTER_NAME}/{name_len:08}/{name}");
        let literal = Filter::parse(&base).is_ok_and(|base| base.levels().all(is_literal));
        if !literal || name_len > Login::MAX_CLIENT_NAME_LEN {
            return Err(refusal::BAD_CLIENT_NAME);
        }
        Ok(Self { base, name_len })
    }

    pub(super) fn base(&self) -> &str {
        &self.base
    }

    pub(super) fn client_name(&self) -> &str {
        &self.base[self.base.len() - self.name_len..]
    }

    /// Whether the inbox's owner may subscribe to `filter`. Under `#P2P` that means its own inbox,
    /// or a temporary topic whose made-up name it knows.
    pub(super) fn permits(&self, filter: Filter<'_>) -> bool {
        const TEMPORARY_TOPIC_LEVELS: usize = 4;
        let below = |base| {
            let rest = filter.pattern().strip_prefix(base);
            rest.is_some_and(|rest: &str| rest.is_empty() || rest.starts_with('/'))
        };
        let names_a_temporary_topic = || {
            let literals = filter.levels().take_while(|&level| is_literal(level));
            below("#P2P/TTMP") && literals.count() >= TEMPORARY_TOPIC_LEVELS
        };
        !below("#P2P") || below(&self.base) || names_a_temporary_topic()
    }
}

fn is_literal(level: Level<'_>) -> bool {
    matches!(level, Level::Literal(_))
}
