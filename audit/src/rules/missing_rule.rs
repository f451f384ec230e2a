//! Why a node has no rule for a hostPort that is declared correctly.

use portdrift_cluster::HostPort;
use portdrift_model::{Family, Origin, SourceName};

use crate::{
    node_view::NodeView,
    remedy::{Remedy, say},
};

/// CNI plugins that are known to leave hostPorts to portmap. Any other might implement them in a way of its own.
const WITHOUT_HOST_PORTS: &[&str] = &[
    "antrea",
    "aws-cni",
    "bandwidth",
    "bridge",
    "calico",
    "egress-cni",
    "egress-v4-cni",
    "firewall",
    "flannel",
    "host-device",
    "ipvlan",
    "istio-cni",
    "linkerd-cni",
    "loopback",
    "macvlan",
    "ptp",
    "sbr",
    "tuning",
    "vlan",
];

/// Why there is no rule, and what to do before recreating the pod. `None` without positive evidence that a rule
/// should be visible.
pub(super) fn likely_cause(view: &NodeView<'_>, declared: &HostPort, family: Family) -> Option<(String, Remedy)> {
    let scan = view.scan;
    let mut host_ports = scan.mappings.iter().filter(|mapping| matches!(mapping.origin, Origin::HostPort(_)));
    let is_implemented = host_ports.clone().next().is_some();
    // Each family has a NAT table of its own, and one can be flushed alone.
    let others_have_rules = host_ports.any(|mapping| mapping.family() == family);
    let is_crio = scan.runtime.as_ref().is_some_and(|runtime| runtime.name == "cri-o");
    let has_portmap = scan.cni.as_ref().is_some_and(|cni| cni.plugins.iter().any(|plugin| plugin == "portmap"));
    let add_portmap = || {
        say(
            r#"Have the node's CNI configuration end with {"type": "portmap", "capabilities": {"portMappings": true}}."#,
        )
    };
    match &scan.cni {
        _ if scan.read(SourceName::Cilium) && !has_portmap && !is_crio => Some(match declared.port.number {
            30_000..=32_767 => (
                "Cilium ignores hostPorts in the NodePort range".to_owned(),
                say("Choose a hostPort outside 30000-32767."),
            ),
            _ => (
                "Cilium has no HostPort entry for the port".to_owned(),
                say("Cilium serves hostPorts only with kubeProxyReplacement=true, or with portmap chained."),
            ),
        }),
        Some(cni) if has_portmap && !cni.port_mappings && !is_crio => Some((
            "portmap lacks the portMappings capability in the node's CNI configuration".to_owned(),
            add_portmap(),
        )),
        Some(cni)
            if !is_crio
                && cni.plugins.iter().all(|plugin| WITHOUT_HOST_PORTS.contains(&plugin.as_str()))
                && !cni.plugins.is_empty() =>
        {
            Some((format!("portmap is not in the node's CNI chain ({})", cni.plugins.join(", ")), add_portmap()))
        }
        _ if others_have_rules => {
            Some(("its rule was removed, while other hostPort rules remain".to_owned(), Remedy::default()))
        }
        _ if has_portmap || is_crio || is_implemented => Some((
            format!(
                "the node has no {family} hostPort rule left, as after a firewall reload that flushed the NAT table"
            ),
            say("Find what flushes NAT rules on the node: firewalld, or `flush ruleset` in nftables.service."),
        )),
        _ => None,
    }
}
