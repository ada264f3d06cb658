//! Message VPNs: name spaces for clients and topics that share nothing.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use slab::Slab;

use super::ConnectionId;
use super::guaranteed::Directory;
use super::routes::Routes;

#[derive(Debug)]
pub(super) struct Vpn {
    pub(super) name: Arc<str>,
    pub(super) clients: BTreeMap<String, ConnectionId>,
    pub(super) routes: Routes,
    pub(super) directory: Directory,
}

/// The VPNs that have a client or an endpoint.
#[derive(Debug, Default)]
pub(super) struct Vpns {
    table: Slab<Vpn>,
    by_name: BTreeMap<Arc<str>, usize>,
}

impl Vpns {
    pub(super) fn find(&self, vpn: &str) -> Option<usize> {
        self.by_name.get(vpn).copied()
    }

    pub(super) fn find_client(&self, vpn: &str, client: &str) -> Option<ConnectionId> {
        self[self.find(vpn)?].clients.get(client).copied()
    }

    pub(super) fn find_or_add(&mut self, vpn: &str) -> usize {
        *self.by_name.entry(vpn.into()).or_insert_with_key(|name| {
            self.table.insert(Vpn {
                name: Arc::clone(name),
                clients: BTreeMap::new(),
                routes: Routes::default(),
                directory: Directory::default(),
            })
        })
    }

    /// Enters a client, and returns its VPN's index.
    pub(super) fn join(&mut self, vpn: &str, client: &str, id: ConnectionId) -> usize {
        let index = self.find_or_add(vpn);
        self[index].clients.insert(client.to_owned(), id);
        index
    }

    pub(super) fn leave(&mut self, index: usize, client: &str) {
        self[index].clients.remove(client);
        self.remove_if_unused(index);
    }

    pub(super) fn remove_if_unused(&mut self, index: usize) {
        if self[index].clients.is_empty() && self[index].directory.is_empty() {
            self.by_name.remove(&self.table.remove(index).name);
        }
    }
}

impl Index<usize> for Vpns {
    type Output = Vpn;

    fn index(&self, index: usize) -> &Vpn {
        &self.table[index]
    }
}

impl IndexMut<usize> for Vpns {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut Vpn {
        &mut self.table[index]
    }
}
