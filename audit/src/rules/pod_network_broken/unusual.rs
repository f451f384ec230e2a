//! What a healthy cluster may do on all its nodes, and what is a fault where one node alone does it.

use portdrift_model::{Egress, EgressWay, Extent, Family, PodFlow, PodNetwork, Severity, Underlay};

use super::harm::{Harm, pods_at};
use crate::{
    node::{NetworkReport, NodeView},
    remedy::pod_network::{self, Obstacle},
};

/// So many other nodes show what is usual in this cluster.
const COMPARED_NODES: usize = 9;

/// Some clusters route their pods' addresses, and some have no way out. It is a fault only where other nodes differ.
pub(super) fn egress<'a>(view: &NodeView<'a>, egress: &'a Egress) -> Option<Harm<'a>> {
    let is_better = |way: EgressWay| match egress.way {
        EgressWay::Unchanged => way == EgressWay::Masqueraded,
        _ => way <= EgressWay::Unchanged,
    };
    if !matches!(egress.way, EgressWay::Unchanged | EgressWay::Stopped) {
        return None;
    }
    let way_of = |network: &PodNetwork| {
        let way = network.egress.iter().find(|other| other.family == egress.family)?.way;
        (way != EgressWay::Unknown).then(|| is_better(way))
    };
    let pods = pods_at(view, |address| Family::of(*address) == egress.family);
    if !is_true_of_most_others(view, way_of) || pods.is_empty() {
        return None;
    }
    let flows = vec![PodFlow::ToOutside];
    let Some(block) = &egress.block else {
        let text = format!(
            "no rule masquerades their {} packets, though other nodes have such a rule, so replies do not find them",
            egress.family
        );
        let remedy = pod_network::masquerade(view.node);
        return Some(Harm {
            text,
            flows,
            pods,
            severity: Severity::Critical,
            is_sure: false,
            port: None,
            is_rule: false,
            remedy,
        });
    };
    let is_sure = block.extent == Extent::Everyone;
    let obstacle = Obstacle {
        block,
        family: egress.family,
        chooses_by_port: false,
        flows: &flows,
        pods: &pods,
        spares_a_pod: false,
    };
    let remedy = pod_network::repair(view.cluster, view.node, &obstacle);
    let severity = if is_sure { Severity::Critical } else { Severity::Warning };
    Some(Harm {
        text: block.text.clone(),
        pods,
        flows,
        severity,
        is_sure,
        port: None,
        is_rule: block.rule.is_some(),
        remedy,
    })
}

/// Some networks make all hosts of a subnet talk through the gateway. Others have a gateway that would not forward that.
pub(super) fn underlay<'a>(view: &NodeView<'a>, underlay: &Underlay) -> Option<Harm<'a>> {
    let (gateway, family) = (underlay.detour?, underlay.family);
    let goes_straight =
        |network: &PodNetwork| Some(network.underlay.iter().find(|other| other.family == family)?.detour.is_none());
    let pods = pods_at(view, |address| Family::of(*address) == family);
    (is_true_of_most_others(view, goes_straight) && !pods.is_empty()).then(|| Harm {
        text: format!(
            "ip route: the tunnel's packets for nodes in the same subnet go via {gateway}, though other nodes send \
             theirs directly"
        ),
        flows: vec![PodFlow::ToPodElsewhere, PodFlow::FromPodElsewhere],
        pods,
        severity: Severity::Warning,
        is_sure: false,
        port: None,
        is_rule: false,
        remedy: pod_network::end_detour(view.node, gateway),
    })
}

/// `test` gives `None` for a node that cannot tell. The nodes whose names come next are most likely of the same pool.
fn is_true_of_most_others(view: &NodeView<'_>, test: impl Fn(&PodNetwork) -> Option<bool>) -> bool {
    let (nodes, name) = (&view.cluster.nodes, view.name().to_owned());
    let others = nodes.range(name.clone()..).skip(1).chain(nodes.range(..name)).take(10 * COMPARED_NODES);
    let reports = others.filter_map(|(_, node)| NetworkReport::of(view.cluster, node).ok());
    let answers: Vec<_> = reports.filter_map(|report| test(report.network)).take(COMPARED_NODES).collect();
    2 * answers.iter().filter(|answer| **answer).count() > answers.len()
}
