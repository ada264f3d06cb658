//! The filters that share one pattern, and differ only in `#share` and `#noexport` prefixes.

use std::collections::BTreeMap;
use std::mem;

/// Nearly every pattern has a single filter, for which a tree would be mostly empty space.
#[derive(Debug)]
pub(crate) enum Entries<T> {
    One(Box<str>, T),
    Any(BTreeMap<Box<str>, T>),
}

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self::Any(BTreeMap::new())
    }
}

impl<T> Entries<T> {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Any(tree) if tree.is_empty())
    }

    pub(crate) fn get_mut(&mut self, text: &str) -> Option<&mut T> {
        match self {
            Self::One(key, value) => (**key == *text).then_some(value),
            Self::Any(tree) => tree.get_mut(text),
        }
    }

    pub(crate) fn insert(&mut self, text: &str, value: T) -> Option<T> {
        if let Some(old) = self.get_mut(text) {
            return Some(mem::replace(old, value));
        }
        let mut tree = match mem::take(self) {
            Self::Any(tree) if tree.is_empty() => {
                *self = Self::One(text.into(), value);
                return None;
            }
            Self::Any(tree) => tree,
            Self::One(key, other) => BTreeMap::from([(key, other)]),
        };
        tree.insert(text.into(), value);
        *self = Self::Any(tree);
        None
    }

    pub(crate) fn remove(&mut self, text: &str) -> Option<T> {
        if let Self::Any(tree) = self {
            return tree.remove(text);
        }
        match mem::take(self) {
            Self::One(key, value) if *key == *text => Some(value),
            other => {
                *self = other;
                None
            }
        }
    }

    /// Visits the values in the order of their filters' text.
    #[inline]
    pub(crate) fn for_each(&mut self, visit: &mut impl FnMut(&mut T)) {
        match self {
            Self::One(_, value) => visit(value),
            Self::Any(tree) => tree.values_mut().for_each(visit),
        }
    }
}
