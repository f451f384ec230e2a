//! Why a node has no rule for a hostPort that is declared correctly.

use portdrift_cluster::{HostPort, Pod};
use portdrift_model::{Family, SourceName};

use crate::{
    coverage::unknown::Read,
    node::NodeView,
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

/// Why there is no rule, and what to do before recreating the pod. It fails without positive evidence that a rule
/// should be visible.
pub(super) fn likely_cause(
    view: &NodeView<'_>,
    pod: &Pod,
    declared: &HostPort,
    family: Family,
) -> Read<(String, Remedy)> {
    let (mut host_ports, unread_rules) = view.host_port_mappings().into_parts();
    let is_implemented = host_ports.clone().next().is_some();
    // Each family has a NAT table of its own, and one can be flushed alone.
    let others_have_rules = host_ports.any(|mapping| mapping.family() == family);
    let is_crio = view.runtime().is_ok_and(|runtime| runtime.name == "cri-o");
    let cni = view.cni();
    let has_portmap = cni.iter().flatten().any(|cni| cni.plugins.iter().any(|plugin| plugin == "portmap"));
    let add_portmap = || {
        say(
            r#"Have the node's CNI configuration end with {"type": "portmap", "capabilities": {"portMappings": true}}."#,
        )
    };
    match cni {
        _ if view.has_cilium()? && !has_portmap && !is_crio => Ok(match declared.port.number {
            30_000..=32_767 => (
                "Cilium ignores hostPorts in the NodePort range".to_owned(),
                say("Choose a hostPort outside 30000-32767."),
            ),
            _ => (
                "Cilium has no HostPort entry for the port".to_owned(),
                say("Cilium serves hostPorts only with kubeProxyReplacement=true, or with portmap chained."),
            ),
        }),
        Ok(Some(cni)) if has_portmap && !cni.port_mappings && !is_crio => {
            Ok(("portmap lacks the portMappings capability in the node's CNI configuration".to_owned(), add_portmap()))
        }
        Ok(Some(cni))
            if !is_crio
                && cni.plugins.iter().all(|plugin| WITHOUT_HOST_PORTS.contains(&plugin.as_str()))
                && !cni.plugins.is_empty() =>
        {
            Ok((format!("portmap is not in the node's CNI chain ({})", cni.plugins.join(", ")), add_portmap()))
        }
        _ if others_have_rules => {
            Ok(("its rule was removed, while other hostPort rules remain".to_owned(), Remedy::default()))
        }
        _ if (has_portmap || is_crio || is_implemented) && !unread_rules.is_empty() => {
            Ok(("its rule was removed".to_owned(), Remedy::default()))
        }
        _ if has_portmap || is_crio || is_implemented => Ok((
            format!(
                "the node has no {family} hostPort rule left, as after a firewall reload that flushed the NAT table"
            ),
            say("Find what flushes NAT rules on the node: firewalld, or `flush ruleset` in nftables.service."),
        )),
        Err(gap) => Err(gap),
        Ok(_) => {
            let reason = format!(
                "no rule for {} of {pod} was found, but its network plugin may implement hostPorts in a way that portdrift cannot read",
                declared.port
            );
            Err(view.gap(SourceName::Cni, &reason))
        }
    }
}
