//! An index from SMF topic filters to values, for finding every filter that matches a topic.

mod entries;
mod node;

use spinwire_codec::Filter;

use crate::node::Node;

/// A map from topic filters to values.
///
/// The key is a filter's whole text, so `a/b` and `#share/g/a/b` are two entries. The cost of a
/// match depends on the topic and on the filters that fit it, not on how many others there are.
///
/// ```
/// # use spinwire_codec::Filter;
/// # use spinwire_routing::FilterMap;
/// let mut prices = FilterMap::default();
/// prices.insert(Filter::parse("fx/eur*/>")?, "euro");
/// prices.insert(Filter::parse("fx/gbp*/>")?, "sterling");
///
/// let mut matched = Vec::new();
/// prices.for_each_match(b"fx/eurusd/bid", |desk| matched.push(*desk));
/// assert_eq!(matched, ["euro"]);
/// # Ok::<(), spinwire_codec::TopicError>(())
/// ```
#[derive(Debug)]
pub struct FilterMap<T> {
    root: Node<T>,
    len: usize,
}

impl<T> Default for FilterMap<T> {
    fn default() -> Self {
        Self {
            root: Node::default(),
            len: 0,
        }
    }
}

impl<T> FilterMap<T> {
    /// Stores `value` under `filter`, and returns the value that it replaces.
    pub fn insert(&mut self, filter: Filter<'_>, value: T) -> Option<T> {
        let node = filter.levels().fold(&mut self.root, Node::child_or_insert);
        let replaced = node.entries.insert(filter.as_str(), value);
        self.len += usize::from(replaced.is_none());
        replaced
    }

    /// The value stored under exactly this filter.
    pub fn get_mut(&mut self, filter: Filter<'_>) -> Option<&mut T> {
        let node = filter.levels().try_fold(&mut self.root, Node::child)?;
        node.entries.get_mut(filter.as_str())
    }

    /// Takes out the value stored under exactly this filter, and frees the levels that only it used.
    pub fn remove(&mut self, filter: Filter<'_>) -> Option<T> {
        let removed = self.root.remove(filter.levels(), filter.as_str())?;
        self.len -= 1;
        Some(removed)
    }

    /// The number of filters.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no filters.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Calls `visit` once with the value of each filter that matches `topic`, without allocating.
    ///
    /// The order depends only on which filters are stored, so it is the same in every run.
    #[inline]
    pub fn for_each_match(&mut self, topic: &[u8], mut visit: impl FnMut(&mut T)) {
        self.root.visit_matches(Some(topic), 0, &mut visit);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    const PREFIXES: [&str; 6] = ["", "", "", "#share/g/", "#share/h/", "#noexport/"];
    const NAMES: [&str; 13] = [
        "a", "ab", "b", "*", "a*", "ab*", "**", ">", "#P2P", "#*", "$a", "$*", "é",
    ];

    fn filter(text: &str) -> Filter<'_> {
        Filter::parse(text).unwrap()
    }

    fn matched<T: Clone + Ord>(map: &mut FilterMap<T>, topic: &str) -> Vec<T> {
        let mut values = Vec::new();
        map.for_each_match(topic.as_bytes(), |value| values.push(value.clone()));
        values.sort();
        values
    }

    fn random_path(rng: &mut fastrand::Rng, names: &[&str]) -> String {
        let levels: Vec<_> = (0..rng.usize(1..4))
            .map(|_| names[rng.usize(..names.len())])
            .collect();
        levels.join("/")
    }

    #[test]
    fn agrees_with_matching_each_filter_in_turn() {
        let topic_names = [&NAMES[..], &["", "abc"]].concat();
        let mut matches = 0;
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut map = FilterMap::default();
            let mut model = BTreeMap::new();
            for step in 0..400 {
                let text =
                    rng.choice(PREFIXES).unwrap().to_owned() + &random_path(&mut rng, &NAMES);
                assert_eq!(map.get_mut(filter(&text)), model.get_mut(&text));
                if rng.u8(..3) > 0 {
                    assert_eq!(map.insert(filter(&text), step), model.insert(text, step));
                } else {
                    let stored = rng.choice(model.keys()).filter(|_| rng.bool()).cloned();
                    let text = stored.unwrap_or(text);
                    assert_eq!(map.remove(filter(&text)), model.remove(&text));
                }
                assert_eq!(map.len(), model.len());

                let topic = random_path(&mut rng, &topic_names);
                let mut expected: Vec<_> = model
                    .iter()
                    .filter(|(text, _)| filter(text).matches(topic.as_bytes()))
                    .map(|(_, &value)| value)
                    .collect();
                expected.sort();
                assert_eq!(matched(&mut map, &topic), expected, "seed {seed}: {topic}");
                matches += expected.len();
            }
            for (text, value) in model {
                assert_eq!(map.remove(filter(&text)), Some(value));
            }
            assert!(map.is_empty() && map.root.is_empty(), "seed {seed}");
        }
        assert!(matches > 10_000, "the generator hardly matches: {matches}");
    }

    #[test]
    fn finds_its_filters_among_100_000_siblings() {
        let mut map = FilterMap::default();
        for n in 0..100_000 {
            for text in [format!("t/{n}"), format!("t/{n}*")] {
                map.insert(filter(&text), text.clone());
            }
        }
        assert_eq!(
            matched(&mut map, "t/4711"),
            ["t/4*", "t/47*", "t/471*", "t/4711", "t/4711*"]
        );
    }
}
