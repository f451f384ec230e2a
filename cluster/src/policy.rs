//! NetworkPolicies by namespace, and the kinds of policy that are not read.

use std::collections::BTreeMap;

use crate::object::{LabelSelector, PolicyPeer, PolicyPort, PolicySpec, PolicyType};

/// A NetworkPolicy, with the API server's defaults applied.
#[derive(Clone, Debug)]
pub struct Policy {
    pub pod_selector: LabelSelector,
    /// `None` if the policy does not isolate its pods in this direction.
    pub ingress: Option<Box<[PolicyRule]>>,
    pub egress: Option<Box<[PolicyRule]>>,
}

/// Allows its peers on its ports. An empty list means all of them.
#[derive(Clone, Debug)]
pub struct PolicyRule {
    pub peers: Box<[PolicyPeer]>,
    pub ports: Box<[PolicyPort]>,
}

impl Policy {
    pub fn of(spec: PolicySpec) -> Self {
        let is_defaulted = spec.policy_types.is_empty();
        let has_ingress = is_defaulted || spec.policy_types.contains(&PolicyType::Ingress);
        let has_egress = (is_defaulted && !spec.egress.is_empty()) || spec.policy_types.contains(&PolicyType::Egress);
        let ingress = spec.ingress.into_iter().map(|rule| PolicyRule { peers: rule.from, ports: rule.ports });
        let egress = spec.egress.into_iter().map(|rule| PolicyRule { peers: rule.to, ports: rule.ports });
        Self {
            pod_selector: spec.pod_selector,
            ingress: has_ingress.then(|| ingress.collect()),
            egress: has_egress.then(|| egress.collect()),
        }
    }
}

/// All NetworkPolicies, by `namespace/name`.
#[derive(Debug, Default)]
pub struct Policies(BTreeMap<Box<str>, Policy>);

impl Policies {
    /// Each with its `namespace/name`, in the order of their names.
    pub fn in_namespace(&self, namespace: &str) -> impl Iterator<Item = (&str, &Policy)> + use<'_> {
        // `0` is the character after `/`.
        let keys: std::ops::Range<Box<str>> = format!("{namespace}/").into()..format!("{namespace}0").into();
        self.0.range(keys).map(|(key, policy)| (&**key, policy))
    }

    /// `key` is `namespace/name`.
    pub fn contains(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub(crate) fn insert(&mut self, key: String, policy: Policy) {
        self.0.insert(key.into(), policy);
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }
}

/// `Kind.group`, as kubectl takes it, for a kind that can allow or deny pods' connections and that is not read.
pub fn other_policy_kind(group: &str, kind: &str) -> Option<String> {
    let is_read = matches!(group, "" | "networking.k8s.io" | "extensions");
    // Calico only logs a staged policy, Multus's are for secondary networks, and Antrea derives this group from others.
    let has_no_effect = kind.starts_with("Staged") || matches!(group, "k8s.cni.cncf.io" | "controlplane.antrea.io");
    let is_policy = kind.ends_with("NetworkPolicy") || (group, kind) == ("k8s.ovn.org", "EgressFirewall");
    (is_policy && !is_read && !has_no_effect).then(|| format!("{kind}.{group}"))
}
