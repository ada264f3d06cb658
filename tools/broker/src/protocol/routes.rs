//! The subscriptions of one VPN, and who gets a message.

use spinwire_codec::Filter;
use spinwire_routing::FilterMap;

use super::ConnectionId;

/// One client's subscription to one filter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Subscriber {
    pub(super) connection: ConnectionId,
    /// Whether it gets even the deliver-to-one messages for which another is chosen.
    pub(super) deliver_always: bool,
}

impl Subscriber {
    pub(super) fn new(connection: ConnectionId, deliver_always: bool) -> Self {
        Self {
            connection,
            deliver_always,
        }
    }
}

#[derive(Debug, Default)]
pub(super) struct Routes(FilterMap<Route>);

#[derive(Debug)]
struct Route {
    subscribers: Vec<Subscriber>,
    /// For a shared subscription, the member whose turn is next.
    turn: Option<usize>,
}

impl Routes {
    pub(super) fn add(&mut self, filter: Filter<'_>, subscriber: Subscriber) {
        let filter = without_noexport(filter);
        if let Some(route) = self.0.get_mut(filter) {
            return route.subscribers.push(subscriber);
        }
        let route = Route {
            subscribers: vec![subscriber],
            turn: filter.share_group().map(|_| 0),
        };
        self.0.insert(filter, route);
    }

    pub(super) fn remove(&mut self, filter: Filter<'_>, subscriber: Subscriber) {
        let filter = without_noexport(filter);
        let route = self.0.get_mut(filter).expect("the filter was added");
        let index = route.subscribers.iter().position(|&it| it == subscriber);
        route.subscribers.remove(index.expect("it was added"));
        if route.subscribers.is_empty() {
            self.0.remove(filter);
        }
    }

    pub(super) fn matches(&mut self, topic: &[u8]) -> bool {
        let mut matched = false;
        self.0.for_each_match(topic, |_| matched = true);
        matched
    }

    /// Visits the ordinary subscribers to `topic` and one member of each shared subscription,
    /// passing over `excluded`. A client comes up once for each of its filters that match.
    #[inline]
    pub(super) fn for_each_recipient(
        &mut self,
        topic: &[u8],
        excluded: Option<ConnectionId>,
        mut visit: impl FnMut(Subscriber),
    ) {
        let eligible = |subscriber: &Subscriber| Some(subscriber.connection) != excluded;
        self.0.for_each_match(topic, |Route { subscribers, turn }| {
            let Some(turn) = turn else {
                for subscriber in subscribers.iter().copied().filter(eligible) {
                    visit(subscriber);
                }
                return;
            };
            let mut order = (*turn..subscribers.len()).chain(0..subscribers.len());
            if let Some(index) = order.find(|&index| eligible(&subscribers[index])) {
                *turn = index + 1;
                // The group has made its own choice, which deliver-to-one does not overrule.
                visit(Subscriber::new(subscribers[index].connection, true));
            }
        });
    }
}

/// There is no other broker to export to, so the prefix must not split a shared group in two.
fn without_noexport(filter: Filter<'_>) -> Filter<'_> {
    let plain = filter
        .as_str()
        .strip_prefix("#noexport/")
        .map(Filter::parse);
    match plain {
        Some(Ok(plain)) if plain.pattern() == filter.pattern() => plain,
        _ => filter,
    }
}
