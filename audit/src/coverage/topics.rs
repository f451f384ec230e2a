//! What an audit may claim to have checked, and what it must admit that it has not judged.

use portdrift_cluster::Cluster;
use portdrift_model::drift::Topic;

use crate::{findings::output::Coverage, node::NodeView};

/// A topic counts only where the node's report really holds it.
pub(crate) fn note_node_topics(view: &NodeView<'_>, coverage: &mut Coverage) {
    coverage.not_judged = view.not_judged();
    match view.proxy() {
        Ok(Some(_)) => coverage.checked.push(Topic::ServiceRules),
        Ok(None) if view.has_replacement() => {
            coverage.not_judged.insert("the Service rules of the proxy that replaces kube-proxy".to_owned());
        }
        Ok(None) | Err(_) => {}
    }
}

pub(crate) fn note_cluster_topics(cluster: &Cluster, coverage: &mut Coverage) {
    coverage.not_judged.extend(cluster.other_policies.iter().map(|kind| format!("policies of the kind {kind}")));
    if cluster.all_services().any(|service| service.has_other_proxy) {
        coverage.not_judged.insert("the rules of Services that are labelled for another proxy".to_owned());
    }
}
