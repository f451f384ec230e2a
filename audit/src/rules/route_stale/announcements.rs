//! Other nodes' routes follow what a node announces, and that is wrong.
//!
//! The finding is that node's `NodeAnnotationStale`. Only here is it known how many believe it, which makes it critical.

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{Severity, View};

use crate::{
    coverage::reports::read_node,
    findings::{candidate::Candidate, output::RuleOutput},
    routes::{
        ranges::{PodRange, pods_in},
        suspects::Comparison,
    },
    rules::node_annotation_stale,
    words::count,
};

pub(super) fn check(cluster: &Cluster, comparison: &Comparison<'_, '_>, now: Timestamp, out: &mut RuleOutput) {
    for (range, &believers) in comparison.ranges.iter().zip(&comparison.counts) {
        let Some((subject, value)) = wrong_announcement(range).filter(|_| believers > 0 && range.has_pods) else {
            continue;
        };
        let Ok(view) = read_node(cluster, range.node, now) else { continue };
        let Some(mut candidate) = node_annotation_stale::candidate_about(&view, subject) else { continue };
        let (node, believers) = (range.node, count(believers, "other node"));
        candidate.finding.severity = Severity::Critical;
        candidate.finding.summary += &format!(". So {believers} cannot reach the pods on {}", node.name);
        let candidate = candidate
            .evidence(View::Kernel, format!("on {believers}, the route to {} leads to {value}", range.range))
            .hurts_pods(pods_in(cluster, node, range.range));
        out.present(Candidate { related_nodes: vec![node.name.clone()], ..candidate });
    }
}

/// The annotation or address that is wrong, and what it says.
fn wrong_announcement(range: &PodRange<'_>) -> Option<(&'static str, String)> {
    let (report, address) = (range.report?, range.receiver.value);
    if let Some((mac, tunnel)) = range.mac.as_ref().zip(range.tunnel).filter(|(mac, it)| mac.value != it.mac) {
        return Some((mac.annotation?, format!("the MAC address {}, and not to {}", mac.value, tunnel.link)));
    }
    // NAT may stand between a node and an address outside its own subnets.
    let mut subnets = report.routes.subnets.iter().filter(|subnet| subnet.contains(&address));
    let has_none = !report.routes.subnets.iter().any(|subnet| subnet.addr().is_ipv4() == address.is_ipv4());
    let is_lost = !report.has_address(address) && (subnets.next().is_some() || has_none);
    let subject = range.receiver.annotation.unwrap_or(node_annotation_stale::internal_address(range.family()));
    is_lost.then(|| (subject, address.to_string()))
}
