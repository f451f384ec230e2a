//! `NodeAnnotationStale`: a node annotation or address contradicts the machine.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, object::ObjectKind};
use portdrift_model::{Family, Kind, Link, Severity, View};
use serde_json::Value;

use self::Statement::{CriSocket, LinkAddress, LocalAddress, VtepMac};
use crate::{
    coverage::api_objects::all_listed,
    coverage::unknown::{Checked, Read},
    findings::candidate::{Candidate, Confirmation, id},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::shell::{Guard, guarded},
    remedy::{Remedy, command, say},
    words::{count, some_of},
};

const TTL: &str = "node.alpha.kubernetes.io/ttl";
const PUBLIC_IP: &str = "flannel.alpha.coreos.com/public-ip";
const PUBLIC_IPV6: &str = "flannel.alpha.coreos.com/public-ipv6";
/// An annotation with this ending says that the address is not the machine's own.
const OVERWRITE: &str = "-overwrite";

/// What an annotation says of the machine.
enum Statement {
    /// Its addresses are the node's.
    LocalAddress,
    /// Its address is on this link, where the link exists.
    LinkAddress(&'static str),
    /// Its MAC address is that of the link whose name is this and the VNI.
    VtepMac(&'static str),
    CriSocket,
}

/// Each annotation, its statement, and the program that writes it when it starts.
const ANNOTATIONS: &[(&str, Statement, &str)] = &[
    ("projectcalico.org/IPv4Address", LocalAddress, "calico-node"),
    ("projectcalico.org/IPv6Address", LocalAddress, "calico-node"),
    ("projectcalico.org/IPv4IPIPTunnelAddr", LinkAddress("tunl0"), "calico-node"),
    ("projectcalico.org/IPv4VXLANTunnelAddr", LinkAddress("vxlan.calico"), "calico-node"),
    ("flannel.alpha.coreos.com/backend-data", VtepMac("flannel"), "flannel"),
    ("flannel.alpha.coreos.com/backend-v6-data", VtepMac("flannel-v6"), "flannel"),
    (PUBLIC_IP, LocalAddress, "flannel"),
    (PUBLIC_IPV6, LocalAddress, "flannel"),
    ("kubeadm.alpha.kubernetes.io/cri-socket", CriSocket, "kubeadm"),
    ("alpha.kubernetes.io/provided-node-ip", LocalAddress, "the kubelet, after correcting its --node-ip,"),
    ("k3s.io/internal-ip", LocalAddress, "k3s, after correcting its node-ip,"),
    ("network.cilium.io/ipv4-cilium-host", LinkAddress("cilium_host"), "Cilium's agent"),
    ("k8s.ovn.org/node-primary-ifaddr", LocalAddress, "ovnkube-node"),
];

/// Seconds of `ttl`, and the node counts at which the controller manager leaves that value in place.
const TTL_STEPS: &[(&str, usize, usize)] =
    &[("0", 0, 100), ("15", 90, 500), ("30", 450, 1000), ("60", 900, 2000), ("300", 1800, usize::MAX)];

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let node = view.node;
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
    for (key, statement, writer) in ANNOTATIONS {
        let is_overridden =
            [PUBLIC_IP, PUBLIC_IPV6].contains(key) && node.annotations.contains_key(&format!("{key}{OVERWRITE}"));
        let Some(value) = node.annotations.get(key).filter(|_| !is_overridden) else { continue };
        out.on_finding(&[&node.name, key], |out| {
            let Some(truth) = contradiction(view, statement, value)? else { return Ok(()) };
            let remedy = match statement {
                CriSocket => say(
                    "Set the annotation to the socket that is really in use, or the next kubeadm upgrade will fail:",
                )
                .run(annotate(node, key, &format!("unix://{}", view.runtime()?.socket))),
                _ => say(format!("Restart {writer} on {}. It writes this annotation when it starts.", node.name)),
            };
            out.present(stale(key, value, truth, remedy));
            Ok(())
        });
    }
    // A cloud provider also lists addresses that no link has, so one of each family is enough.
    for family in [Family::IPv4, Family::IPv6] {
        let subject = internal_address(family);
        let listed: Vec<_> = node.internal_addresses.iter().filter(|address| Family::of(**address) == family).collect();
        if listed.is_empty() {
            continue;
        }
        out.on_finding(&[&node.name, &subject], |out| {
            if !view.addresses()?.any(|local| listed.contains(&&local)) {
                let advice =
                    format!("Correct --node-ip or the cloud's record of {}, then restart its kubelet.", node.name);
                out.present(stale(subject, &some_of(&listed), local_addresses(view)?, say(advice)));
            }
            Ok(())
        });
    }
    Ok(())
}

/// The subject of the finding about the Node's own address.
pub(super) fn internal_address(family: Family) -> &'static str {
    if family == Family::IPv4 { "the IPv4 InternalIP" } else { "the IPv6 InternalIP" }
}

/// The finding about one annotation or address, if the machine contradicts it.
pub(super) fn candidate_about(view: &NodeView<'_>, subject: &str) -> Option<Candidate> {
    let mut out = RuleOutput::default();
    check(view, &mut out).ok()?;
    let wanted = id(Kind::NodeAnnotationStale, &[&view.name(), &subject]);
    out.candidates.into_iter().find(|candidate| candidate.finding.id == wanted)
}

fn local_addresses(view: &NodeView<'_>) -> Read<(View, String)> {
    let addresses = some_of(view.addresses()?.filter(|address| !address.is_loopback()));
    Ok((View::Kernel, format!("the node's addresses are {addresses}")))
}

/// What the machine holds instead, if it contradicts `value`.
fn contradiction(view: &NodeView<'_>, statement: &Statement, value: &str) -> Read<Option<(View, String)>> {
    // Addresses come bare, with a prefix length, as a pair, or inside JSON.
    let mut addresses = value.split([',', '/', '"', ' ']).filter_map(|word| word.parse::<IpAddr>().ok());
    Ok(match statement {
        LocalAddress => {
            let own: Vec<_> = view.addresses()?.chain(view.node.external_addresses.iter().copied()).collect();
            if addresses.all(|address| own.contains(&address)) { None } else { Some(local_addresses(view)?) }
        }
        LinkAddress(name) => {
            // The kernel makes a bare `tunl0` whenever the module is loaded, in use or not.
            let link = view.links()?.iter().find(|link| link.name == *name && !link.addresses.is_empty());
            let differing = link.zip(addresses.next()).filter(|(link, address)| !link.addresses.contains(address));
            differing.map(|(link, _)| (View::Kernel, format!("{name} has {}", some_of(&link.addresses))))
        }
        VtepMac(prefix) => other_mac(view.links()?, prefix, value).map(|truth| (View::Kernel, truth)),
        CriSocket => {
            let runtime = view.runtime()?;
            let path = |socket: &str| socket.trim_start_matches("unix://").replacen("/var/run/", "/run/", 1);
            (path(value) != path(&runtime.socket))
                .then(|| (View::Runtime, format!("{} answers at {}", runtime.name, runtime.socket)))
        }
    })
}

/// The MAC of flannel's link, if it differs from that in the annotation `backend_data`.
fn other_mac(links: &[Link], prefix: &str, backend_data: &str) -> Option<String> {
    let data: Value = serde_json::from_str(backend_data).ok()?;
    let name = format!("{prefix}.{}", data["VNI"].as_u64().unwrap_or(1));
    let mac = links.iter().find(|link| link.name == name)?.mac.as_ref()?;
    (!mac.eq_ignore_ascii_case(data["VtepMAC"].as_str()?)).then(|| format!("{name} has the MAC {mac}"))
}

fn annotate(node: &Node, key: &str, value: &str) -> String {
    let annotate = command(["kubectl", "annotate", "--overwrite", "node", &node.name, &format!("{key}={value}")]);
    guarded(&[Guard::unless_same_node(node)], [annotate])
}

/// `ttl` only sets how long kubelets cache Secrets and ConfigMaps, so this is `info`.
pub(super) fn check_ttl(cluster: &Cluster, node: &Node, _now: Timestamp, out: &mut RuleOutput) -> Checked {
    if let Some(value) = node.annotations.get(TTL) {
        out.on_finding(&[&node.name, &TTL], |out| compare_ttl(cluster, node, value, out));
    }
    Ok(())
}

fn compare_ttl(cluster: &Cluster, node: &Node, value: &str, out: &mut RuleOutput) -> Checked {
    all_listed(cluster, ObjectKind::Node)?;
    let nodes = cluster.nodes.len();
    // Only the pods show whether a file has all nodes.
    if TTL_STEPS.iter().any(|(ttl, least, _)| *ttl == value && *least > nodes) {
        all_listed(cluster, ObjectKind::Pod)?;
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
    Ok(())
}

#[cfg(test)]
mod tests {
    use portdrift_cluster::object::KEPT_ANNOTATIONS;

    use super::*;

    #[test]
    fn the_parser_keeps_every_annotation_that_is_read_here() {
        let overwrites = [PUBLIC_IP, PUBLIC_IPV6].map(|key| format!("{key}{OVERWRITE}"));
        for key in ANNOTATIONS.iter().map(|(key, ..)| *key).chain([TTL, &overwrites[0], &overwrites[1]]) {
            assert!(KEPT_ANNOTATIONS.contains(&key), "{key}");
        }
    }
}
