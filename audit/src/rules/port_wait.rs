//! What the two findings about a port that really is taken have in common.

use std::{borrow::Cow, collections::BTreeSet};

use jiff::SignedDuration;
use portdrift_cluster::Pod;
use portdrift_model::{Kind, View};
use portdrift_scheduling::{Cause, Holders, Judgement, Message, NodeSet, SWEEP, node_filters};

use super::waiting_victims::with_waiting_pods;
use crate::{
    coverage::unknown::{Checked, Subjects, Unknown, gap},
    findings::candidate::{Candidate, Confirmation, Reach},
    findings::output::RuleOutput,
    scheduler::waiting::{Waiting, pod_query},
};

/// How long an autoscaler or a drain may take to give the pod a node.
const NEW_NODE_TIME: SignedDuration = SignedDuration::from_mins(10);

/// Runs `rule` on the refusals that a taken port explains. One stuck workload is one finding, so
/// `rule` yields to the rules before it.
pub(super) fn check_port_wait(
    waiting: &Waiting<'_>,
    out: &mut RuleOutput,
    rule: fn(&Waiting<'_>, &Judgement<'_>) -> Option<Candidate>,
) -> Checked {
    // A dispute that must wait for the scheduler's sweep does not hide what is certain now.
    let is_told =
        out.has(Kind::RolloutDeadlock) || out.candidates.iter().any(|earlier| earlier.timing.min_age != SWEEP);
    let mut blocked = waiting.judgements.iter().filter(|judgement| really_blocked(judgement));
    if let Some(candidate) = blocked.find_map(|judgement| rule(waiting, judgement)) {
        out.present_unless(is_told, candidate);
    }
    for judgement in &waiting.judgements {
        let masked = judgement.fits.names(NodeSet::MaskedHolding);
        out.on(|| Subjects::OnNodes(masked.clone()), |_| shows_ports(judgement, &masked));
    }
    Ok(())
}

/// A cordon or taint comes first in the scheduler's message, and hides that the port is still taken.
fn shows_ports(judgement: &Judgement<'_>, masked: &BTreeSet<String>) -> Checked {
    if masked.is_empty() {
        return Ok(());
    }
    let reason = format!("{} still waits, but the node that has its port is cordoned or tainted", judgement.pod);
    Err(Unknown::unlisted(gap(None, "scheduler", &reason)))
}

/// The scheduler says so, the cluster agrees, and no preemption is under way.
fn really_blocked(judgement: &Judgement<'_>) -> bool {
    judgement.message.count(&Cause::Ports) > 0
        && judgement.open_nodes().next().is_none()
        && judgement.pod.nominated().is_none()
}

/// Completes a finding about a pod that waits for `holders`.
pub(super) fn waiting_for_port(
    candidate: Candidate,
    waiting: &Waiting<'_>,
    judgement: &Judgement<'_>,
    holders: &Holders<'_>,
) -> Candidate {
    let nominated = holders.nominated.iter().copied();
    let mut candidate = candidate
        .affected_pod(Some(judgement.pod))
        .declared_port(holders.first().map(|(wanted, _)| *wanted))
        .confirmed_by(Confirmation::Reread)
        .rests_on([judgement.pod].into_iter().chain(nominated.take(3)).map(pod_query))
        .evidence(View::Scheduler, judgement.refusal.first_sentence().to_owned());
    candidate.related_nodes = holders.nodes.iter().take(3).map(|&node| node.to_owned()).collect();

    let lacks_port = |pod: &&&Pod| {
        pod.refusal().and_then(|it| Message::parse(&it.message)).is_some_and(|it| it.count(&Cause::Ports) > 0)
    };
    let refused: Vec<_> = waiting.pods.iter().filter(lacks_port).collect();
    let mut nodes = Cow::Borrowed(&holders.nodes);
    for pinned in refused.iter().filter_map(|pod| node_filters::pinned_nodes(pod)) {
        nodes.to_mut().extend(pinned);
    }
    candidate.reach = Reach { pods: refused.len(), nodes: nodes.len() };
    candidate.finding.node = nodes.first().filter(|_| nodes.len() == 1).map(|&node| node.to_owned());
    let candidate = with_waiting_pods(candidate, refused.into_iter().copied(), nodes.iter().copied());

    let is_pinned = node_filters::pinned_nodes(judgement.pod).is_some();
    if judgement.fits.may_gain_node && !is_pinned { candidate.min_age(NEW_NODE_TIME) } else { candidate }
}
