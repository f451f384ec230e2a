//! What an audit may claim to have checked, and what it must admit that it has not judged.

use portdrift_cluster::Cluster;
use portdrift_model::{SourceName, drift::Topic};

use crate::{findings::output::Coverage, node::NodeView};

/// A topic counts only where the node's report really holds it.
pub(crate) fn note_node_topics(view: &NodeView<'_>, coverage: &mut Coverage) {
    coverage.not_judged = view.not_judged();
    match view.proxy() {
        Ok(Some(proxy)) if proxy.cluster_ips_unread.is_none() => coverage.checked.push(Topic::ServiceRules),
        Ok(Some(_)) => {
            coverage
                .not_judged
                .insert("kube-proxy's rules for cluster IPs, which an older agent does not read".to_owned());
        }
        Ok(None) if view.has_replacement() => {
            coverage.not_judged.insert("the Service rules of the proxy that replaces kube-proxy".to_owned());
        }
        Ok(None) | Err(_) => {}
    }
    coverage.checked.extend(view.has_read_leases().then_some(Topic::AddressLeases));
    coverage.checked.extend(view.conntrack_pressure().is_ok().then_some(Topic::ConntrackTable));
    if !view.mentions(SourceName::ConntrackTable) {
        coverage
            .not_judged
            .insert("address leases and conntrack tables, which an older agent does not read".to_owned());
    }
    let has_other_ipam = view.leaked_leases().is_ok() && !view.has_read_leases();
    if let Some(plugin) = view.cni().ok().flatten().filter(|_| has_other_ipam).and_then(|cni| cni.plugins.first()) {
        coverage.not_judged.insert(format!("the address leases of the network plugin {plugin}"));
    }
}

pub(crate) fn note_cluster_topics(cluster: &Cluster, coverage: &mut Coverage) {
    coverage.not_judged.extend(cluster.other_policies.iter().map(|kind| format!("policies of the kind {kind}")));
    if cluster.all_services().any(|service| service.has_affinity || !service.source_ranges.is_empty()) {
        coverage
            .not_judged
            .insert("whether kube-proxy follows Services' session affinity and source ranges".to_owned());
    }
    if cluster.all_services().any(|service| service.has_other_proxy) {
        coverage.not_judged.insert("the rules of Services that are labelled for another proxy".to_owned());
    }
}
