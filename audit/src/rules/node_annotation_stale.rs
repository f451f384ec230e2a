//! `NodeAnnotationStale`: a node annotation or address contradicts the machine.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, object::ObjectKind};
use portdrift_model::{Family, Kind, Severity, SourceName, View, drift::Gap};
use serde_json::Value;

use self::Claim::{CriSocket, LinkAddress, LocalAddress, VtepMac};
use crate::{
    candidate::{Candidate, Confirmation, id},
    node_view::NodeView,
    output::{RuleOutput, Subjects, gap},
    remedy::{Remedy, command, say},
    words::{count, some_of},
};

const TTL: &str = "node.alpha.kubernetes.io/ttl";
const PUBLIC_IP: &str = "flannel.alpha.coreos.com/public-ip";
const PUBLIC_IP_OVERWRITE: &str = "flannel.alpha.coreos.com/public-ip-overwrite";

/// What an annotation says of the machine.
enum Claim {
    /// Its addresses are the node's.
    LocalAddress,
    /// Its address is on this link, where the link exists.
    LinkAddress(&'static str),
    VtepMac,
    CriSocket,
}

/// Each annotation, its claim, and the program that writes it when it starts.
const ANNOTATIONS: &[(&str, Claim, &str)] = &[
    ("projectcalico.org/IPv4Address", LocalAddress, "calico-node"),
    ("projectcalico.org/IPv6Address", LocalAddress, "calico-node"),
    ("projectcalico.org/IPv4IPIPTunnelAddr", LinkAddress("tunl0"), "calico-node"),
    ("projectcalico.org/IPv4VXLANTunnelAddr", LinkAddress("vxlan.calico"), "calico-node"),
    ("flannel.alpha.coreos.com/backend-data", VtepMac, "flannel"),
    (PUBLIC_IP, LocalAddress, "flannel"),
    ("kubeadm.alpha.kubernetes.io/cri-socket", CriSocket, "kubeadm"),
    ("alpha.kubernetes.io/provided-node-ip", LocalAddress, "the kubelet, after correcting its --node-ip,"),
    ("k3s.io/internal-ip", LocalAddress, "k3s, after correcting its node-ip,"),
    ("network.cilium.io/ipv4-cilium-host", LinkAddress("cilium_host"), "Cilium's agent"),
    ("k8s.ovn.org/node-primary-ifaddr", LocalAddress, "ovnkube-node"),
];

/// Seconds of `ttl`, and the node counts at which the controller manager leaves that value in place.
const TTL_STEPS: &[(&str, usize, usize)] =
    &[("0", 0, 100), ("15", 90, 500), ("30", 450, 1000), ("60", 900, 2000), ("300", 1800, usize::MAX)];

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let node = view.node;
    let unknown = |subject: &str| Subjects::Id(id(Kind::NodeAnnotationStale, &[&node.name, &subject]));
    let stale = |subject: &str, value: &str, (truth_view, truth): (View, String), remedy: Remedy| {
        let summary = format!("{subject} says {value}, but {truth}");
        Candidate::new(Kind::NodeAnnotationStale, Severity::Warning, &[&node.name, &subject], summary)
            .group(format!("{subject} contradicts the machine"))
            .node(&node.name)
            .not_before(Some(node.created))
            .conflict(View::Api, format!("{subject}: {value}"))
            .evidence(truth_view, truth)
            .remedy(remedy)
    };
    for (key, claim, writer) in ANNOTATIONS {
        let is_overridden = *key == PUBLIC_IP && node.annotations.contains_key(PUBLIC_IP_OVERWRITE);
        let Some(value) = node.annotations.get(key).filter(|_| !is_overridden) else { continue };
        let read = if matches!(claim, CriSocket) { view.sandboxes_read() } else { links_read(view) };
        let Some(truth) = out.or_unknown(read, || unknown(key)).and_then(|()| contradiction(view, claim, value)) else {
            continue;
        };
        let remedy = match (claim, &view.scan.runtime) {
            (CriSocket, Some(runtime)) => say("Record the socket in use, or the next kubeadm upgrade will fail:")
                .run(annotate(node, key, &format!("unix://{}", runtime.socket))),
            _ => say(format!("Restart {writer} on {}: it writes this annotation when it starts.", node.name)),
        };
        out.present(stale(key, value, truth, remedy));
    }
    // A cloud provider also lists addresses that no link has, so one of each family is enough.
    for (family, subject) in [(Family::IPv4, "the IPv4 InternalIP"), (Family::IPv6, "the IPv6 InternalIP")] {
        let listed: Vec<_> = node.internal_addresses.iter().filter(|address| Family::of(**address) == family).collect();
        if !listed.is_empty()
            && out.or_unknown(links_read(view), || unknown(subject)).is_some()
            && !listed.iter().any(|address| is_local(view, **address))
        {
            let remedy =
                say(format!("Correct --node-ip or the cloud's record of {}, then restart its kubelet.", node.name));
            out.present(stale(subject, &some_of(listed), local_addresses(view), remedy));
        }
    }
}

/// A report that is cut has all its links, or else that source is failed.
fn links_read(view: &NodeView<'_>) -> Result<(), Gap> {
    view.source_read(SourceName::Links)
}

fn is_local(view: &NodeView<'_>, address: IpAddr) -> bool {
    view.scan.addresses().any(|local| local == address)
}

fn local_addresses(view: &NodeView<'_>) -> (View, String) {
    (
        View::Kernel,
        format!("the node's addresses are {}", some_of(view.scan.addresses().filter(|address| !address.is_loopback()))),
    )
}

/// What the machine holds instead, if it contradicts `value`.
fn contradiction(view: &NodeView<'_>, claim: &Claim, value: &str) -> Option<(View, String)> {
    // Addresses come bare, with a prefix length, as a pair, or inside JSON.
    let mut addresses = value.split([',', '/', '"', ' ']).filter_map(|word| word.parse::<IpAddr>().ok());
    let link = |name: &str| view.scan.links.iter().find(|link| link.name == name);
    match claim {
        LocalAddress => {
            let is_foreign = |address| !is_local(view, address) && !view.node.external_addresses.contains(&address);
            addresses.any(is_foreign).then(|| local_addresses(view))
        }
        LinkAddress(name) => {
            // The kernel makes a bare `tunl0` whenever the module is loaded, in use or not.
            let link = link(name).filter(|link| !link.addresses.is_empty())?;
            (!link.addresses.contains(&addresses.next()?))
                .then(|| (View::Kernel, format!("{name} has {}", some_of(&link.addresses))))
        }
        VtepMac => {
            let data: Value = serde_json::from_str(value).ok()?;
            let name = format!("flannel.{}", data["VNI"].as_u64().unwrap_or(1));
            let mac = link(&name)?.mac.as_ref()?;
            (!mac.eq_ignore_ascii_case(data["VtepMAC"].as_str()?))
                .then(|| (View::Kernel, format!("{name} has the MAC {mac}")))
        }
        CriSocket => {
            let runtime = view.scan.runtime.as_ref()?;
            let path = |socket: &str| socket.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1);
            (path(value) != path(&runtime.socket))
                .then(|| (View::Runtime, format!("{} answers at {}", runtime.name, runtime.socket)))
        }
    }
}

fn annotate(node: &Node, key: &str, value: &str) -> String {
    command(["kubectl", "annotate", "--overwrite", "node", &node.name, &format!("{key}={value}")])
}

/// `ttl` only sets how long kubelets cache Secrets and ConfigMaps, so this is `info`.
pub(super) fn check_ttl(cluster: &Cluster, node: &Node, _now: Timestamp, out: &mut RuleOutput) {
    let Some(value) = node.annotations.get(TTL) else { return };
    let nodes = cluster.nodes.len();
    // Only the pods show whether a file has all nodes.
    let is_of_more_nodes = TTL_STEPS.iter().any(|(ttl, least, _)| *ttl == value && *least > nodes);
    let without_pods = cluster.missing(ObjectKind::Pod).filter(|_| is_of_more_nodes);
    if let Some(reason) = cluster.missing(ObjectKind::Node).or(without_pods) {
        return out.unknown(Subjects::Id(id(Kind::NodeAnnotationStale, &[&node.name, &TTL])), gap(None, "api", reason));
    }
    let legal: Vec<_> =
        TTL_STEPS.iter().filter(|(_, least, most)| (*least..=*most).contains(&nodes)).map(|step| step.0).collect();
    if let Some(right) = legal.first().filter(|_| !legal.contains(&value)) {
        let expected = format!("a cluster of {} has {}", count(nodes, "node"), legal.join(" or "));
        let summary = format!("{TTL} says {value}, but {expected}; this does not affect scheduling");
        out.present(
            Candidate::new(Kind::NodeAnnotationStale, Severity::Info, &[&node.name, &TTL], summary)
                .group(format!("{TTL} does not match the size of the cluster"))
                .node(&node.name)
                .not_before(Some(node.created))
                .confirmed_by(Confirmation::Reread)
                .conflict(View::Api, format!("{TTL}: {value}"))
                .evidence(View::Api, expected)
                .remedy(
                    say("The controller manager corrects it when the node is next updated. To do so now:")
                        .run(annotate(node, TTL, right)),
                ),
        );
    }
}

#[cfg(test)]
mod tests {
    use portdrift_cluster::object::KEPT_ANNOTATIONS;

    use super::*;

    #[test]
    fn the_parser_keeps_every_annotation_that_is_read_here() {
        for key in ANNOTATIONS.iter().map(|(key, ..)| *key).chain([TTL, PUBLIC_IP_OVERWRITE]) {
            assert!(KEPT_ANNOTATIONS.contains(&key), "{key}");
        }
    }
}
