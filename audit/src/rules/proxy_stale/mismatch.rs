//! What one wrong rule says, and how much it hurts.

use std::{collections::BTreeSet, net::SocketAddr};

use portdrift_cluster::ProxyFeatures;
use portdrift_model::{ProxyMode, ProxyRules, Severity};

use crate::{
    node::NodeView,
    services::proxy_diff::Mismatch,
    words::{count, some_of},
};

fn mode_of(rules: &ProxyRules) -> ProxyMode {
    rules.mode.unwrap_or(ProxyMode::Iptables)
}

/// `None` if no Service has the frontend.
fn expected_endpoints(
    view: &NodeView<'_>,
    rules: &ProxyRules,
    mismatch: &Mismatch<'_>,
) -> Option<BTreeSet<SocketAddr>> {
    let features = ProxyFeatures::possible(view.node, mode_of(rules))[0];
    view.cluster.expected_endpoints(mismatch.frontend, view.node, features)
}

/// What the node should have, and what it has.
pub(crate) fn describe_mismatch(view: &NodeView<'_>, rules: &ProxyRules, mismatch: &Mismatch<'_>) -> (String, String) {
    let (Mismatch { frontend, service, found, .. }, mode) = (mismatch, mode_of(rules));
    let expected = match expected_endpoints(view, rules, mismatch) {
        None => format!("no Service has {frontend}"),
        Some(endpoints) => {
            let to = if endpoints.is_empty() { "no endpoint".to_owned() } else { some_of(&endpoints) };
            format!("{frontend} of Service {} should lead to {to}", service.unwrap_or_default())
        }
    };
    let found = match found {
        None if frontend.is_node_port() => format!("the {mode} rules lack {frontend}"),
        None => format!("the {mode} rules send {frontend} to no endpoint"),
        Some(entry) if entry.endpoint_count == 0 => format!("the {mode} rules have {frontend}, with no endpoint"),
        Some(entry) => {
            let (endpoints, shown) = (entry.endpoint_count as usize, entry.endpoints.len().min(5));
            let more = if endpoints > shown { format!(" and {} more", endpoints - shown) } else { String::new() };
            let first = some_of(&entry.endpoints[..shown]);
            format!("the {mode} rules send {frontend} to {}: {first}{more}", count(endpoints, "endpoint"))
        }
    };
    (expected, found)
}

/// Critical where connections fail or go astray.
pub(super) fn harm(view: &NodeView<'_>, rules: &ProxyRules, mismatch: &Mismatch<'_>) -> Severity {
    let is_harmless = match (expected_endpoints(view, rules, mismatch), mismatch.found) {
        // Nobody calls the address of a Service that is gone, while its NodePort stays open to all.
        (None, found) => !mismatch.frontend.is_node_port() || found.is_some_and(|it| it.endpoint_count == 0),
        // The node only leaves out some endpoints.
        (Some(expected), Some(found)) => {
            let is_whole = found.endpoint_count > 0 && found.endpoint_count as usize == found.endpoints.len();
            is_whole && found.endpoints.iter().all(|endpoint| expected.contains(endpoint))
        }
        (Some(expected), None) => expected.is_empty(),
    };
    if is_harmless { Severity::Warning } else { Severity::Critical }
}

/// Whether the right rule depends on which node kube-proxy takes itself to be on.
pub(super) fn depends_on_node(view: &NodeView<'_>, mismatch: &Mismatch<'_>) -> bool {
    view.cluster.frontends.get(mismatch.frontend).is_some_and(|expected| expected.depends_on_node())
}
