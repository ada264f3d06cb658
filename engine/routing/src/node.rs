//! One node of the trie: the filters that end here, and a child for each level that can follow.

use std::collections::BTreeMap;

use foldhash::HashMap;
use spinwire_codec::Level;

use crate::entries::Entries;

/// Up to this many children, comparing each costs less than hashing the name.
const MAX_COMPARED_CHILDREN: usize = 3;

type Children<T> = HashMap<Box<[u8]>, Node<T>>;

#[derive(Debug)]
pub(crate) struct Node<T> {
    pub(crate) entries: Entries<T>,
    literals: Children<T>,
    /// Boxed, because most nodes have none.
    wildcards: Option<Box<Wildcards<T>>>,
}

#[derive(Debug)]
struct Wildcards<T> {
    prefixes: Children<T>,
    /// How many of `prefixes` have each length. A match makes one look-up for each length.
    prefix_lens: BTreeMap<usize, usize>,
    rest: Node<T>,
}

impl<T> Default for Node<T> {
    fn default() -> Self {
        Self {
            entries: Entries::default(),
            literals: Children::default(),
            wildcards: None,
        }
    }
}

impl<T> Node<T> {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.literals.is_empty() && self.wildcards.is_none()
    }

    pub(crate) fn child(&mut self, level: Level<'_>) -> Option<&mut Self> {
        match level {
            Level::Literal(name) => self.literals.get_mut(name),
            Level::Prefix(prefix) => self.wildcards.as_mut()?.prefixes.get_mut(prefix),
            Level::Rest => Some(&mut self.wildcards.as_mut()?.rest),
        }
    }

    pub(crate) fn child_or_insert(&mut self, level: Level<'_>) -> &mut Self {
        match level {
            Level::Literal(name) => self.literals.entry(name.into()).or_default(),
            Level::Prefix(prefix) => {
                let wildcards = self.wildcards_or_insert();
                wildcards.prefixes.entry(prefix.into()).or_insert_with(|| {
                    *wildcards.prefix_lens.entry(prefix.len()).or_default() += 1;
                    Self::default()
                })
            }
            Level::Rest => &mut self.wildcards_or_insert().rest,
        }
    }

    fn wildcards_or_insert(&mut self) -> &mut Wildcards<T> {
        self.wildcards.get_or_insert_with(|| {
            Box::new(Wildcards {
                prefixes: Children::default(),
                prefix_lens: BTreeMap::new(),
                rest: Self::default(),
            })
        })
    }

    /// Removes the entry for `text` from the node that `levels` lead to, pruning on the way back.
    pub(crate) fn remove<'a>(
        &mut self,
        mut levels: impl Iterator<Item = Level<'a>>,
        text: &str,
    ) -> Option<T> {
        let Some(level) = levels.next() else {
            return self.entries.remove(text);
        };
        let child = self.child(level)?;
        let removed = child.remove(levels, text)?;
        if child.is_empty() {
            self.prune(level);
        }
        Some(removed)
    }

    fn prune(&mut self, level: Level<'_>) {
        match (level, &mut self.wildcards) {
            (Level::Literal(name), _) => remove_child(&mut self.literals, name),
            (Level::Prefix(prefix), Some(wildcards)) => {
                remove_child(&mut wildcards.prefixes, prefix);
                wildcards.prefix_lens.retain(|&len, count| {
                    *count -= usize::from(len == prefix.len());
                    *count > 0
                });
            }
            _ => {}
        }
        self.wildcards
            .take_if(|wildcards| wildcards.prefixes.is_empty() && wildcards.rest.is_empty());
    }

    /// Visits the entries at or below this node that match `unread`, the topic's levels from
    /// `depth` on (`None` once all are read).
    pub(crate) fn visit_matches(
        &mut self,
        unread: Option<&[u8]>,
        depth: usize,
        visit: &mut impl FnMut(&mut T),
    ) {
        let Some(unread) = unread else {
            return self.entries.for_each(visit);
        };
        let mut parts = unread.splitn(2, |&byte| byte == b'/');
        let (name, unread) = (parts.next().unwrap_or_default(), parts.next());

        if let Some(wildcards) = &mut self.wildcards {
            if Level::Rest.accepts(name, depth) {
                wildcards.rest.visit_matches(None, depth, visit);
            }
            let lens = wildcards.prefix_lens.keys();
            for prefix in lens.map_while(|&len| name.get(..len)) {
                if let Some(child) = find_child(&mut wildcards.prefixes, prefix)
                    && Level::Prefix(prefix).accepts(name, depth)
                {
                    child.visit_matches(unread, depth + 1, visit);
                }
            }
        }
        if let Some(child) = find_child(&mut self.literals, name) {
            child.visit_matches(unread, depth + 1, visit);
        }
    }
}

#[inline]
fn find_child<'a, T>(children: &'a mut Children<T>, name: &[u8]) -> Option<&'a mut Node<T>> {
    if children.len() > MAX_COMPARED_CHILDREN {
        return children.get_mut(name);
    }
    let mut children = children.iter_mut();
    children.find_map(|(key, child)| (**key == *name).then_some(child))
}

fn remove_child<T>(children: &mut Children<T>, name: &[u8]) {
    children.remove(name);
    if children.len() < children.capacity() / 8 {
        children.shrink_to(children.len() * 2);
    }
}
