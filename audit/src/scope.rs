//! Runs the rules on one node or one workload, and says what they could not see.

use std::collections::HashSet;

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{SourceName, SourceState};

use crate::{
    Outcome, Proof, Suspicion,
    cluster::{Cluster, Node, Pod, WorkloadName},
    ignore::{IGNORE_ANNOTATION, misspelt_kinds},
    node_view::NodeView,
    object::ObjectKind,
    rules::{NODE_RULES, REFUSAL_RULES, SCAN_RULES, agent_silent, kubelet_silent},
    scheduling::{Judgement, Placer},
};

/// An agent writes every 5 minutes. After this long without a word, it is asked for one.
const HEARTBEAT: SignedDuration = SignedDuration::from_mins(7);

/// Each pod of a DaemonSet asks for another node, and thousands may wait for one reason.
const MOST_JUDGED: usize = 100;

/// The part of a cluster that is audited in one go. Its cost does not depend on other nodes' reports.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Scope {
    /// A node, with its pods and its report.
    Node(String),
    /// A workload's waiting pods.
    Workload(WorkloadName),
}

/// Runs every rule that concerns `scope`. One that no longer exists gives an empty outcome.
pub fn audit(cluster: &Cluster, scope: &Scope, now: Timestamp) -> Outcome {
    let mut out = Outcome::default();
    match scope {
        Scope::Node(name) => {
            cluster.nodes.get(name).into_iter().for_each(|node| audit_node(cluster, node, now, &mut out))
        }
        Scope::Workload(workload) => audit_workload(cluster, workload, now, &mut out),
    }
    out
}

fn audit_node(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut Outcome) {
    let name = Some(node.name.as_str());
    out.unread = true;
    if let Some(silent) = agent_silent::check(cluster, node, now) {
        out.gap(name, "agent", &silent.finding.summary);
        return out.raise(silent);
    }
    NODE_RULES.iter().for_each(|rule| rule(cluster, node, now, out));
    for pod in cluster.pods.on(&node.name) {
        for word in pod.ignored_kinds().into_iter().flat_map(misspelt_kinds) {
            out.gap(name, "api", &format!("{IGNORE_ANNOTATION} of {pod} names {word:?}, which is no kind of finding"));
        }
    }

    let is_uncovered = !cluster.agents.is_empty() && agent_silent::expected_agent(cluster, node).is_none();
    let Some(report) = cluster.reports.get(&node.name).filter(|_| !is_uncovered) else {
        let reason = match (is_uncovered, cluster.has_read(ObjectKind::PortReport)) {
            (true, _) => "the agent's DaemonSet does not cover this node",
            (_, true) => "no agent reports on this node: install the chart, or run `portdrift check --node NAME` on it",
            (_, false) => "its sockets and rules were not seen, as there are no PortReports to read",
        };
        return out.gap(name, "agent", reason);
    };
    out.wants_scan = now.duration_since(report.heard) > HEARTBEAT;
    if agent_silent::is_deaf(cluster, node, now) {
        return out.gap(name, "agent", "its report is out of date: no agent answers scan requests");
    }
    let view = report.scan.as_ref().map(|scan| NodeView::new(cluster, node, scan, now));
    match (kubelet_silent::check(node), view) {
        (None, Ok(view)) => audit_scan(&view, out),
        (None, Err(reason)) => out.gap(name, "report", reason),
        (Some(silent), view) => {
            out.wants_scan |= now.duration_since(report.heard) > SignedDuration::from_secs(30);
            out.gap(name, "api", "the kubelet is silent, so what the API server says of its pods is out of date");
            out.raise(silent);
            // The runtime still tells which pods run.
            view.iter().filter(|view| view.knows_sandboxes).for_each(|view| audit_scan(view, out));
            // The machine may be dead, and its report a relic.
            out.suspicions.iter_mut().filter(|it| it.proof == Proof::Scan).for_each(Suspicion::require_second_look);
        }
    }
}

fn audit_scan(view: &NodeView<'_>, out: &mut Outcome) {
    let (scan, name) = (view.scan, Some(view.name()));
    out.audited = true;
    out.unread = false;
    out.failed =
        scan.sources.iter().filter(|source| source.state == SourceState::Failed).map(|source| source.name).collect();
    // A node can do without any datapath, but not without a runtime.
    let is_missed =
        |state, name| state == SourceState::Failed || (state == SourceState::Absent && name == SourceName::Runtime);
    for source in scan.sources.iter().filter(|source| is_missed(source.state, source.name)) {
        out.gap(name, source.name, source.reason.as_deref().unwrap_or("it could not be read"));
    }
    let unlisted = [SourceName::Sockets]
        .into_iter()
        .chain(SourceName::DATAPATHS)
        .filter(|name| !scan.sources.iter().any(|it| it.name == *name));
    for source in unlisted {
        out.failed.push(source);
        out.gap(name, source, "the report does not say whether it was read");
    }
    if scan.read(SourceName::Runtime) && !view.knows_sandboxes {
        out.gap(
            name,
            SourceName::Runtime,
            "the runtime that answers runs none of this node's pods: set cri.socket to the kubelet's",
        );
    }
    for rule in &scan.undecoded {
        let ports = rule.port.map_or_else(|| "any port".to_owned(), |port| port.to_string());
        out.gap(name, rule.datapath, &format!("a rule that may divert {ports} is not understood: {}", rule.detail));
    }
    if scan.truncated {
        out.gap(name, "report", "the node has more ports than a report holds, so only declared ones are audited: run `portdrift scan` on it");
        out.ports_in_question.extend(view.pods().flat_map(|pod| &pod.needs.ports).map(|declared| declared.port));
        out.wants_scan |= out.ports_in_question.iter().any(|port| !scan.kept(*port));
    }
    SCAN_RULES.iter().for_each(|rule| rule(view, out));
}

fn audit_workload(cluster: &Cluster, workload: &WorkloadName, now: Timestamp, out: &mut Outcome) {
    let mut waiting: Vec<&Pod> = cluster.refused_pods().filter(|pod| *pod.workload == *workload).collect();
    waiting.sort_by_key(|pod| pod.since);
    // Replicas that ask the same and were told the same are judged once, by the one that has waited longest.
    let mut judged = HashSet::new();
    waiting.retain(|pod| {
        judged.insert((&pod.needs, &pod.node_terms, pod.revision(), pod.refusal().map(|refusal| &refusal.message)))
    });
    waiting.truncate(MOST_JUDGED);
    let judgements: Vec<_> =
        waiting.iter().filter_map(|pod| Judgement::of(cluster, pod, Placer::new(cluster, pod).candidates())).collect();

    if cluster.scheduler_is_down(now) && judgements.iter().any(|judgement| judgement.dispute.is_some()) {
        out.gap(
            None,
            "scheduler",
            "the scheduler's lease has expired, so its refusals are out of date: see why it is not running",
        );
    }
    // A dispute that must wait for the sweep does not hide what is certain now.
    let raised = REFUSAL_RULES
        .iter()
        .flat_map(|rule| judgements.iter().filter_map(move |judgement| rule(cluster, judgement, now)));
    for suspicion in raised {
        let is_settled = suspicion.patience.is_zero() || suspicion.has_lasted(SignedDuration::ZERO, now);
        out.raise(suspicion);
        if is_settled {
            break;
        }
    }
}
