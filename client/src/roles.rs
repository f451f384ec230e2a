//! The chart's roles for people, so that a refusal can name the one to ask for.

use portdrift_model::{READER_ROLE, SCANNER_ROLE};

/// What the reader's role may read. `deploy/helm/portdrift/templates/user-rbac.yaml` has the rules.
const READABLE: &[&str] = &[
    "configmaps",
    "cronjobs",
    "daemonsets",
    "deployments",
    "endpointslices",
    "events",
    "jobs",
    "leases",
    "namespaces",
    "networkpolicies",
    "nodes",
    "persistentvolumeclaims",
    "persistentvolumes",
    "pods",
    "portreports",
    "replicasets",
    "replicationcontrollers",
    "services",
    "statefulsets",
];

/// How to get the right to an action such as `list deployments.apps cluster-wide`.
pub(crate) fn how_to_get(action: &str) -> String {
    let mut words = action.split([' ', '.']);
    match (words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
        ("get" | "list", resource) if READABLE.contains(&resource) => format!("ask for the ClusterRole {READER_ROLE}"),
        ("patch", "portreports") => format!("ask for the ClusterRole {SCANNER_ROLE}"),
        ("get", "pods/log") => "ask for the role view in that namespace".to_owned(),
        _ => "grant it with RBAC, or use another identity".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use portdrift_cluster::object::ObjectKind;
    use strum::VariantArray;

    use super::*;
    use crate::Collection;

    #[test]
    fn a_role_is_named_only_for_what_it_allows() {
        for kind in ObjectKind::VARIANTS {
            assert!(how_to_get(&Collection::of(*kind).action("list")).ends_with(READER_ROLE), "{kind}");
        }
        assert!(how_to_get(&Collection::of(ObjectKind::PortReport).action("patch")).ends_with(SCANNER_ROLE));
        assert!(!how_to_get(&Collection::of(ObjectKind::Pod).action("create")).contains("portdrift-"));
    }
}
