//! Message VPNs: name spaces for clients and topics that share nothing.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::ConnectionId;
use super::routes::Routes;

#[derive(Debug)]
pub(super) struct Vpn {
    name: String,
    pub(super) clients: BTreeMap<String, ConnectionId>,
    pub(super) routes: Routes,
}

/// The VPNs that have a client.
#[derive(Debug, Default)]
pub(super) struct Vpns {
    table: Slab<Vpn>,
    by_name: BTreeMap<String, usize>,
}

impl Vpns {
    pub(super) fn find_client(&self, vpn: &str, client: &str) -> Option<ConnectionId> {
        self[*self.by_name.get(vpn)?].clients.get(client).copied()
    }

    /// Enters a client, and returns its VPN's index.
    pub(super) fn join(&mut self, vpn: &str, client: &str, id: ConnectionId) -> usize {
        let index = *self.by_name.entry(vpn.to_owned()).or_insert_with(|| {
            self.table.insert(Vpn {
                name: vpn.to_owned(),
                clients: BTreeMap::new(),
                routes: Routes::default(),
            })
        });
        self[index].clients.insert(client.to_owned(), id);
        index
    }

    pub(super) fn leave(&mut self, index: usize, client: &str) {
        self[index].clients.remove(client);
        if self[index].clients.is_empty() {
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
