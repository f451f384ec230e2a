//! A cheap test of whether a commit has added, removed or changed a table or a base chain.
//!
//! Listing them takes a dump of all chains, and a node with thousands of Services has tens of thousands.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    io,
};

use super::dumps::{self, IPTABLES_CHAINS, TableId};
use crate::{nat::ruleset::TableRules, netlink::Netlink};

/// A hash of all tables, and of the base chains that the `known` ones had or that iptables may have given them.
pub fn hash(netlink: &mut Netlink, known: &[(TableId, TableRules)]) -> io::Result<u64> {
    let mut hasher = DefaultHasher::new();
    for (id, flags_and_handle, objects) in dumps::table_headers(netlink)? {
        // A new base chain shows in the count of objects, except where kube-proxy's chains come and go.
        let objects = (id.1 != "nat" && id.1 != "kube-proxy").then_some(objects);
        (id, flags_and_handle, objects).hash(&mut hasher);
    }
    for (id, rules) in known {
        let others = rules.bases.iter().map(|base| &*base.name).filter(|name| !IPTABLES_CHAINS.contains(name));
        for name in others.chain(IPTABLES_CHAINS) {
            dumps::base_chain(netlink, id, name)?.hash(&mut hasher);
        }
    }
    Ok(hasher.finish())
}
