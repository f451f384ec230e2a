//! `SchedulerStalePorts`: the scheduler refuses a pod because of a host port that is free.

use portdrift_cluster::{Node, Pod};
use portdrift_model::{Kind, Severity, View, why::Filter};
use portdrift_scheduling::{Cause, Dispute};

use super::stale_scheduler::{Case, check_refusals};
use crate::{
    coverage::reports::read_node,
    coverage::unknown::{Checked, Read},
    findings::candidate::Candidate,
    findings::output::RuleOutput,
    scheduler::probe::Ghost,
    scheduler::waiting::Waiting,
    words::{count, some_of},
};

pub(super) fn check(waiting: &Waiting<'_>, out: &mut RuleOutput) -> Checked {
    check_refusals(waiting, Filter::NodePorts, out, stale_ports)
}

fn stale_ports(case: &Case<'_>) -> Option<Candidate> {
    let (cluster, judgement) = (case.waiting.cluster, case.judgement);
    let proven = case.ghosts.iter().copied().find(|ghost| matches!(ghost, Ghost::Port { .. }));
    let counts = match &judgement.dispute {
        Some((Dispute::Refuses { cause: Cause::Ports, said, true_of }, _)) => Some((said, *true_of)),
        _ => None,
    };
    if proven.is_none() && (counts.is_none() || case.is_probed) {
        return None;
    }
    let (pod, open) = (judgement.pod, judgement.open_nodes().collect::<Vec<_>>());
    let is_stale = |port| proven.is_none_or(|ghost| matches!(ghost, Ghost::Port { port: stale, .. } if *stale == port));
    let stale: Vec<_> = pod.requirements.ports.iter().filter(|declared| is_stale(declared.port)).collect();
    let (ports, nodes) = (some_of(&stale), some_of(open.iter().map(|node| &node.name)));

    let summary =
        format!("{pod} is Pending because of port {ports}, which is free on {nodes}; the scheduler's cache is stale");
    let mut candidate = Candidate::new(Kind::SchedulerStalePorts, Severity::Critical, &[&pod.workload], summary)
        .group(format!("the scheduler's cache is stale: it refuses pods because of port {ports}, which is free"))
        .declared_port(stale.first().copied());
    if let [only] = open[..] {
        candidate = candidate.node(&only.name);
    }
    // A node's own views cannot make the scheduler right, but they show that the port is safe to use.
    let is_unused = |node: &Node| -> Read<bool> {
        let view = read_node(cluster, node, case.waiting.now)?;
        for declared in &stale {
            if !view.mappings(declared.port)?.is_empty() || !view.sockets(declared.port)?.is_empty() {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let clear = some_of(open.iter().take(5).filter(|node| is_unused(node) == Ok(true)).map(|node| &node.name));
    let counts = counts.map(|(said, true_of)| {
        format!("; the port is taken on {}, but the scheduler reports {said}", count(true_of, "node"))
    });
    let api = format!("no pod holds {ports} on {nodes}, and the pod fits there{}", counts.unwrap_or_default());
    let held_it = |other: &Pod| stale.iter().any(|declared| other.declares(declared.port));
    Some(
        case.accuse(candidate, proven, held_it)
            .evidence(View::Api, api)
            .evidence(View::Kernel, (!clear.is_empty()).then(|| format!("no socket or rule uses {ports} on {clear}"))),
    )
}
