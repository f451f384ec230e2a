//! Two nodes claim one range or one tunnel address, a tunnel differs from its peers, or pods lie outside their range.

use std::collections::{BTreeMap, BTreeSet};

use portdrift_cluster::Cluster;
use portdrift_model::{Family, Kind, Severity, TunnelEnd, View};

use crate::{
    findings::{
        candidate::{Candidate, Confirmation},
        output::RuleOutput,
    },
    remedy::routes,
    routes::{
        ranges::{PodRange, networked_pods, strays},
        suspects::Comparison,
    },
    words::{count, some_of},
};

/// Gives the positions of the ranges that two nodes claim. No route to those can be right.
pub(super) fn check(cluster: &Cluster, comparison: &Comparison<'_, '_>, out: &mut RuleOutput) -> BTreeSet<usize> {
    let (ranges, mut contested) = (comparison.ranges, BTreeSet::new());
    for (range, positions) in shared(ranges, |it| Some(it.range)) {
        let claim = format!("the pod range {range}");
        let candidate = claimed_twice(cluster, ranges, &positions, &claim, View::Api);
        out.present(candidate.confirmed_by(Confirmation::Reread));
        contested.extend(positions);
    }
    let by_address = shared(ranges, |it| Some(format!("the tunnel address {}", it.tunnel?.address?)));
    let by_mac = shared(ranges, |it| Some(format!("the tunnel MAC address {} for {}", it.tunnel?.mac, it.family())));
    for (claim, positions) in by_address.chain(by_mac) {
        if !positions.iter().any(|position| contested.contains(position)) {
            out.present(claimed_twice(cluster, ranges, &positions, &claim, View::Kernel));
            contested.extend(positions);
        }
    }
    for family in [Family::IPv4, Family::IPv6] {
        odd_tunnels(cluster, ranges, family, out);
    }
    for (position, range) in ranges.iter().enumerate() {
        if comparison.counts[position] > 0 && !contested.contains(&position) {
            stray_pods(cluster, range)
                .into_iter()
                .chain(stray_tunnel(range))
                .for_each(|candidate| out.present(candidate));
        }
    }
    contested
}

/// Each value that ranges of different nodes have, with their positions.
fn shared<T: Ord>(
    ranges: &[PodRange<'_>],
    value: impl Fn(&PodRange<'_>) -> Option<T>,
) -> impl Iterator<Item = (T, Vec<usize>)> {
    let mut by_value = BTreeMap::<T, Vec<usize>>::new();
    for (position, range) in ranges.iter().enumerate().filter(|(_, range)| range.node.ready == Some(true)) {
        let Some(positions) = value(range).map(|value| by_value.entry(value).or_default()) else { continue };
        if positions.last().is_none_or(|last| ranges[*last].node.name != range.node.name) {
            positions.push(position);
        }
    }
    by_value.into_iter().filter(|(_, positions)| positions.len() > 1)
}

/// The finding is on the node that came last, as that is the one to change.
fn claimed_twice(
    cluster: &Cluster,
    ranges: &[PodRange<'_>],
    positions: &[usize],
    claim: &str,
    view: View,
) -> Candidate {
    let mut nodes: Vec<_> = positions.iter().map(|position| ranges[*position].node).collect();
    let names = some_of(nodes.iter().map(|node| &node.name));
    nodes.sort_by_key(|node| node.created);
    let summary = format!("{names} have {claim} in common, so other nodes cannot reach the pods of each");
    let mut candidate = Candidate::new(Kind::RouteStale, Severity::Critical, &[&claim], summary)
        .conflict(view, format!("{} have {claim}: {names}", count(nodes.len(), "node")));
    if let Some(newest) = nodes.last() {
        let remedy = if view == View::Api { routes::register_again(newest) } else { routes::remake_tunnel(newest) };
        candidate = candidate.node(&newest.name).not_before(Some(newest.created)).remedy(remedy);
    }
    for node in nodes.iter().rev().take(2) {
        candidate = candidate.hurts_pods(networked_pods(cluster, node));
        candidate.related_nodes.push(node.name.clone());
    }
    candidate
}

/// Both ends of a tunnel need the same VNI and UDP port. Where as many have one as the other, the first node's counts.
fn odd_tunnels(cluster: &Cluster, ranges: &[PodRange<'_>], family: Family, out: &mut RuleOutput) {
    let settings = |tunnel: &TunnelEnd| format!("VNI {} on UDP port {}", tunnel.vni, tunnel.port);
    let ends = || {
        let of_ready_nodes = ranges.iter().filter(|it| it.family() == family && it.node.ready == Some(true));
        of_ready_nodes.filter_map(|range| Some((range.node, range.tunnel?)))
    };
    let mut counts = BTreeMap::<_, usize>::new();
    ends().for_each(|(_, tunnel)| *counts.entry((tunnel.vni, tunnel.port)).or_default() += 1);
    let Some((model, usual)) = ends().rev().max_by_key(|(_, tunnel)| counts.get(&(tunnel.vni, tunnel.port))) else {
        return;
    };
    for (node, tunnel) in ends().filter(|(_, tunnel)| (tunnel.vni, tunnel.port) != (usual.vni, usual.port)) {
        let (own, usual) = (settings(tunnel), settings(usual));
        let summary = format!(
            "{} and {} cannot reach each other's pods: {} has {own} on the first, and {usual} on the second",
            node.name, model.name, tunnel.link
        );
        let candidate = Candidate::new(Kind::RouteStale, Severity::Critical, &[&node.name, &"tunnel"], summary)
            .group(format!("a tunnel has {own}, and those of other nodes have {usual}"))
            .node(&node.name)
            .hurts_pods(networked_pods(cluster, node))
            .evidence(View::Kernel, format!("on {}, the tunnel has {usual}", model.name))
            .conflict(View::Kernel, format!("on {}, {} has {own}", node.name, tunnel.link))
            .remedy(routes::remake_tunnel(node));
        out.present(Candidate { related_nodes: vec![node.name.clone(), model.name.clone()], ..candidate });
    }
}

/// For a range that other nodes route to its node. A node that registers again gets a new one, and keeps its old pods.
fn stray_pods(cluster: &Cluster, PodRange { node, range, .. }: &PodRange<'_>) -> Option<Candidate> {
    let strays: Vec<_> = strays(cluster, node, *range).filter(|_| node.pod_ranges.contains(range)).collect();
    let (pod, address) = *strays.first()?;
    let summary = format!(
        "other nodes may not reach {} on {}, because their addresses are outside its range {range}",
        count(strays.len(), "pod"),
        node.name
    );
    let candidate = Candidate::new(Kind::RouteStale, Severity::Warning, &[&node.name, &"pods outside"], summary)
        .node(&node.name)
        .affected_pod(Some(pod))
        .hurts_pods(strays.iter().map(|(pod, _)| *pod))
        .evidence(View::Kernel, format!("other nodes route {range} to {}", node.name))
        .conflict(View::Api, format!("{pod} has the address {address}"))
        .confirmed_by(Confirmation::Reread)
        .remedy(routes::renumber(node));
    Some(Candidate { is_inferred: true, related_nodes: vec![node.name.clone()], ..candidate })
}

/// The node sends its own packets from the tunnel's address, and other nodes route only its range back to it.
fn stray_tunnel(PodRange { node, range, tunnel, mac, .. }: &PodRange<'_>) -> Option<Candidate> {
    let tunnel = tunnel.filter(|_| mac.as_ref().is_some_and(|mac| mac.annotation.is_some()))?;
    let (name, link, address) = (&node.name, &tunnel.link, tunnel.address.filter(|address| !range.contains(address))?);
    let summary = format!(
        "{name} itself may get no replies from other nodes' pods: {link} has {address}, which is outside {range}"
    );
    let candidate = Candidate::new(Kind::RouteStale, Severity::Warning, &[name, &"tunnel address"], summary)
        .node(name)
        .evidence(View::Kernel, format!("other nodes route {range} to {name}"))
        .conflict(View::Kernel, format!("{link} has the address {address}"))
        .remedy(routes::remake_tunnel(node));
    Some(Candidate { is_inferred: true, related_nodes: vec![name.clone()], ..candidate })
}
