//! The inventory. It can be very large, so it is written in parts: a header, each node, and a footer.

use portdrift_cluster::Cluster;

use super::table::{Table, number, optional, text};
use crate::{
    coverage::reports::cluster_gaps,
    names::unknown_namespaces,
    ports::{NodeEntries, PortQuery},
};

const COLUMNS: [&str; 10] =
    ["node", "address", "port", "protocol", "holder", "kind", "namespace", "workload", "exposed", "note"];

/// The first line of the inventory.
pub fn ports_header() -> Vec<u8> {
    Table::new(COLUMNS).finish()
}

/// One row for each address of each holder.
pub fn ports_of_node(NodeEntries { node, is_read, entries }: NodeEntries<'_>) -> Vec<u8> {
    let mut table = Table::without_header(COLUMNS);
    for entry in &entries {
        for (address, exposed) in &entry.bindings {
            table.add([
                text(node),
                text(address),
                number(Some(entry.port.number)),
                text(entry.port.protocol),
                text(&entry.holder.name),
                text(entry.holder.kind),
                optional(entry.holder.namespace()),
                text(&entry.holder.workload),
                text(exposed),
                text(if entry.is_in_kernel { "" } else { "no socket or rule was seen" }),
            ]);
        }
    }
    if !is_read {
        table.add_note(Some(node), "its sockets and rules were not read in full");
    }
    table.finish()
}

/// What could not be read of the cluster as a whole.
pub fn ports_footer(cluster: &Cluster, query: &PortQuery) -> Vec<u8> {
    let mut table = Table::without_header(COLUMNS);
    for gap in cluster_gaps(cluster) {
        table.add_note(None, gap.reason);
    }
    table.add_unknown_names(&query.unknown_nodes(cluster), &unknown_namespaces(cluster, &query.namespaces));
    table.finish()
}
