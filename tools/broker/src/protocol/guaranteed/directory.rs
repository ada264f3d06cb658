//! The endpoints of one VPN, by name and by the topics that they attract.

use std::collections::BTreeMap;

use spinwire_codec::{Filter, TopicError};
use spinwire_routing::FilterMap;

use crate::spool::record::Kind;

#[derive(Debug, Default)]
pub(crate) struct Directory {
    /// One table for each kind of endpoint.
    names: [BTreeMap<String, u64>; 2],
    /// In both maps, each filter's endpoints are in order.
    subscriptions: FilterMap<Vec<u64>>,
    exceptions: FilterMap<Vec<u64>>,
}

/// Splits an endpoint's subscription into its filter and whether it is an exception.
pub(super) fn parse_subscription(text: &str) -> Result<(Filter<'_>, bool), TopicError> {
    let exception = text.strip_prefix('!');
    Ok((
        Filter::parse(exception.unwrap_or(text))?,
        exception.is_some(),
    ))
}

impl Directory {
    pub(crate) fn is_empty(&self) -> bool {
        self.names.iter().all(BTreeMap::is_empty)
    }

    #[inline]
    pub(crate) fn has_subscriptions(&self) -> bool {
        !self.subscriptions.is_empty()
    }

    pub(super) fn find(&self, kind: Kind, name: &str) -> Option<u64> {
        self.names[kind as usize].get(name).copied()
    }

    pub(super) fn insert(&mut self, kind: Kind, name: &str, endpoint: u64) {
        self.names[kind as usize].insert(name.to_owned(), endpoint);
    }

    pub(super) fn remove(&mut self, kind: Kind, name: &str) {
        self.names[kind as usize].remove(name);
    }

    /// Adds or removes a subscription that has been checked.
    pub(super) fn set_subscription(&mut self, endpoint: u64, text: &str, wanted: bool) {
        let (filter, is_exception) = parse_subscription(text).expect("it has been checked");
        let map = match is_exception {
            true => &mut self.exceptions,
            false => &mut self.subscriptions,
        };
        let mut endpoints = map.remove(filter).unwrap_or_default();
        match (endpoints.binary_search(&endpoint), wanted) {
            (Err(index), true) => endpoints.insert(index, endpoint),
            (Ok(index), false) => drop(endpoints.remove(index)),
            _ => {}
        }
        if !endpoints.is_empty() {
            map.insert(filter, endpoints);
        }
    }

    /// Fills the empty `found` with each endpoint that attracts `topic`, once.
    pub(super) fn find_attracted(&mut self, topic: &[u8], found: &mut Vec<u64>) {
        (self.subscriptions).for_each_match(topic, |endpoints| found.extend(&*endpoints));
        found.sort_unstable();
        found.dedup();
        self.exceptions.for_each_match(topic, |endpoints| {
            found.retain(|endpoint| endpoints.binary_search(endpoint).is_err());
        });
    }
}
