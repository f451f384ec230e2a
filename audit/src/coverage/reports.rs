//! Whether a node's report can be used, and what the cluster and each report leave unread.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Phase, Pod, Query, object::ObjectKind};
use portdrift_model::drift::Gap;

use crate::{
    coverage::agent_health::{AgentProblem, expected_agent, scan_timed_out},
    coverage::api_objects::{api_answers, kubelet_reports, node_is_ready, silent_kubelet_gap},
    coverage::topics::note_node_topics,
    coverage::unknown::{Read, gap},
    findings::output::RuleOutput,
    node::NodeView,
};

/// An agent writes every 5 minutes. After this long without a write, it is asked for one.
const HEARTBEAT: SignedDuration = SignedDuration::from_mins(7);

/// Under a silent kubelet, only an answer shows that the machine is still up.
const HEARTBEAT_WITHOUT_KUBELET: SignedDuration = SignedDuration::from_secs(30);

/// What could not be read of the cluster as a whole.
pub fn cluster_gaps(cluster: &Cluster) -> impl Iterator<Item = Gap> {
    let no_api = (!cluster.has_api).then_some(
        "no cluster is configured, so pods, Services, node annotations and the scheduler were not seen: \
         pass --kubeconfig or set KUBECONFIG",
    );
    let reasons =
        cluster.unread.iter().filter(|(kind, _)| !kind.is_optional()).map(|(_, unread)| unread.reason()).chain(no_api);
    reasons.map(|reason| gap(None, "api", reason)).chain(api_answers(cluster).err())
}

/// Fails when nothing shows that the node's agent is at work.
pub(crate) fn check_agent(cluster: &Cluster, node: &Node, now: Timestamp) -> Read<()> {
    let has_report = cluster.reports.contains_key(&node.name);
    let reason = match AgentProblem::of(cluster, node, now) {
        _ if !has_report && cluster.missing(ObjectKind::PortReport).is_some() => {
            "its sockets and rules were not seen, as there are no PortReports to read"
        }
        Some(problem) => {
            node_is_ready(node)?;
            &format!("{}, so the node's ports are not audited", problem.words())
        }
        None if !cluster.agents.is_empty() && expected_agent(cluster, node).is_none() => {
            "the agent's DaemonSet does not cover this node"
        }
        None if !has_report => {
            "no agent reports on this node: install the chart, or run `portdrift check --node NAME` on it"
        }
        None if scan_timed_out(cluster, &node.name, now) => {
            node_is_ready(node)?;
            "its report is out of date: no agent answers scan requests"
        }
        None => return Ok(()),
    };
    Err(gap(Some(&node.name), "agent", reason))
}

/// The node with its scan, or why that cannot be used.
pub(crate) fn read_node<'a>(cluster: &'a Cluster, node: &'a Node, now: Timestamp) -> Read<NodeView<'a>> {
    check_agent(cluster, node, now)?;
    let view = NodeView::of_last_report(cluster, node, now)?;
    // Under a silent kubelet, only the runtime can say which pods run.
    if view.sandboxes().is_err() {
        kubelet_reports(node)?;
    }
    Ok(view)
}

/// Lists the node's gaps, and asks for what may close them.
pub(crate) fn note_gaps(
    cluster: &Cluster,
    node: &Node,
    view: &Read<NodeView<'_>>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    if let Some(report) = cluster.reports.get(&node.name).filter(|_| check_agent(cluster, node, now).is_ok()) {
        let heartbeat = if node.ready.is_some() { HEARTBEAT } else { HEARTBEAT_WITHOUT_KUBELET };
        out.coverage.wants_scan |= now.duration_since(report.heard) > heartbeat;
        if node.ready.is_none() {
            out.gap(silent_kubelet_gap(node));
        }
    }
    match view {
        Ok(view) => {
            out.coverage.audited = true;
            note_node_topics(view, &mut out.coverage);
            note_unread_parts(view, out);
            doubt_pods(view, out);
        }
        Err(gap) => {
            out.gap(gap.clone());
            // The watch may have missed the agent's return.
            if expected_agent(cluster, node).is_some() {
                let report = Query::object(ObjectKind::PortReport, "", &node.name);
                out.coverage.doubted = vec![report, Query::PodsOn(node.name.clone())];
            }
        }
    }
}

fn note_unread_parts(view: &NodeView<'_>, out: &mut RuleOutput) {
    view.gaps().into_iter().for_each(|gap| out.gap(gap));
    if view.is_truncated() {
        let coverage = &mut out.coverage;
        coverage.ports_in_question.extend(view.pods().flat_map(|pod| &pod.requirements.ports).map(|it| it.port));
        coverage.wants_scan |= coverage.ports_in_question.iter().any(|port| view.leaves_out(*port));
    }
}

/// A pod whose phase does not match the runtime may be one whose event the watch has lost, and it can hide a fault.
fn doubt_pods(view: &NodeView<'_>, out: &mut RuleOutput) {
    let is_out_of_step = |pod: &Pod| match view.sandbox_of(pod) {
        Ok(sandbox) => (pod.phase == Phase::Running) != sandbox.is_some() || pod.deadline.is_some(),
        Err(_) => !pod.is_serving(),
    };
    if view.pods().filter(|pod| !pod.requirements.ports.is_empty()).any(is_out_of_step) {
        out.coverage.doubted.push(Query::PodsOn(view.name().to_owned()));
    }
}
