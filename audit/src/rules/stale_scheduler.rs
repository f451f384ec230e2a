//! What the two findings against the scheduler share: when to accuse it, and what to do about it.

use std::{collections::BTreeSet, sync::Arc};

use portdrift_cluster::{Cluster, Pod};
use portdrift_model::{Confidence, View, why::Filter};
use portdrift_scheduling::{Judgement, NodeSet, RETRY_TIME, Retry, SWEEP};

use super::waiting_victims::with_waiting_pods;
use crate::{
    coverage::unknown::{Checked, Read, Subjects, Unknown, gap},
    findings::candidate::{Candidate, Confirmation, Reach},
    findings::output::RuleOutput,
    remedy::{Remedy, command, say},
    scheduler::ghosts::ProbeReading,
    scheduler::probe::Ghost,
    scheduler::waiting::{Waiting, pod_query},
};

/// What there is against the scheduler in one refusal.
pub(super) struct Case<'a> {
    pub waiting: &'a Waiting<'a>,
    pub judgement: &'a Judgement<'a>,
    /// What a probe found in the pod's way.
    pub ghosts: Vec<&'a Ghost>,
    /// A probe was made and left no doubt, so what it did not find is not there.
    pub is_probed: bool,
}

/// Runs `rule` on each refusal. `filter` is the one whose verdict the rule doubts.
pub(super) fn check_refusals(
    waiting: &Waiting<'_>,
    filter: Filter,
    out: &mut RuleOutput,
    rule: fn(&Case<'_>) -> Option<Candidate>,
) -> Checked {
    out.if_read(is_kube_schedulers(waiting));
    // A scheduler that is down has not tried again, whatever has happened.
    if waiting.cluster.scheduler_is_down(waiting.now) {
        let reason =
            "the scheduler's lease has expired, so its refusals are out of date. Find out why it is not running";
        let is_disputed = waiting.judgements.iter().any(|judgement| judgement.dispute.is_some());
        return if is_disputed { Err(gap(None, "scheduler", reason).into()) } else { Ok(()) };
    }
    // One stuck workload is one finding.
    let is_told = !out.candidates.is_empty();
    let is_ours = |judgement: &&Judgement<'_>| waiting.cluster.other_scheduler(judgement.pod).is_none();
    for judgement in waiting.judgements.iter().filter(is_ours) {
        if let Some(what) = judgement.unmodelled.first() {
            out.if_read(is_refused_everywhere(judgement, what));
            continue;
        }
        let probe = ProbeReading::of(waiting.cluster, waiting.probes, judgement.pod, &judgement.fits);
        let ghosts = probe.iter().flat_map(|probe| probe.blocking(&judgement.fits)).collect();
        let is_probed = probe.as_ref().is_some_and(|probe| probe.doubts.is_empty());
        match rule(&Case { waiting, judgement, ghosts, is_probed }) {
            Some(candidate) => out.present_unless(is_told, candidate),
            None if probe.is_some_and(|probe| is_probed && probe.ghosts.is_empty()) => {}
            None => {
                let hidden = hidden_nodes(judgement, filter);
                out.on(|| Subjects::OnNodes(hidden.clone()), |_| shows_cache(judgement, &hidden));
            }
        }
    }
    Ok(())
}

/// A filter that is not modelled does not matter while the others leave the pod no node.
fn is_refused_everywhere(judgement: &Judgement<'_>, unmodelled: &str) -> Read<()> {
    if judgement.open_nodes().next().is_none() {
        return Ok(());
    }
    let reason = format!("{} is Pending, and portdrift cannot check {unmodelled}", judgement.pod.workload);
    Err(gap(None, "scheduler", &reason))
}

/// Another scheduler has its own cache and filters, and may have its own form of message.
fn is_kube_schedulers(waiting: &Waiting<'_>) -> Read<()> {
    let is_about_ports = |message: &str| {
        let message = message.to_lowercase();
        ["free port", "host port", "hostport", "nodeports"].iter().any(|words| message.contains(words))
    };
    let mut refused = waiting.pods.iter().filter(|pod| pod.refusal().is_some_and(|it| is_about_ports(&it.message)));
    if let Some((pod, name)) = refused.find_map(|pod| Some((pod, waiting.cluster.other_scheduler(pod)?))) {
        let reason = format!(
            "the scheduler {name} refuses {} because of a host port, and its cache is not checked. If it is a profile \
             of kube-scheduler, name it with --scheduler-name or in the chart's schedulerNames",
            pod.workload
        );
        return Err(gap(None, "scheduler", &reason));
    }
    Ok(())
}

/// The message shows the cache of a node only if the scheduler got as far as `filter` there, and has tried lately.
fn hidden_nodes(judgement: &Judgement<'_>, filter: Filter) -> Arc<BTreeSet<String>> {
    let hidden = if judgement.is_message_true() { NodeSet::MaskedPassing(filter) } else { NodeSet::Passing(filter) };
    judgement.fits.names(hidden)
}

fn shows_cache(judgement: &Judgement<'_>, hidden_nodes: &BTreeSet<String>) -> Checked {
    if hidden_nodes.is_empty() {
        return Ok(());
    }
    let reason = format!(
        "{} still waits, but its node is cordoned or tainted, or the scheduler's message is out of date. \
         `portdrift why --probe` reads the scheduler's cache",
        judgement.pod
    );
    Err(Unknown::unlisted(gap(None, "scheduler", &reason)))
}

impl Case<'_> {
    /// Completes an accusation. `proven` is the ghost that a probe found, if any. `frees` picks the pods whose end
    /// would wake the waiting one.
    pub fn accuse(&self, candidate: Candidate, proven: Option<&Ghost>, frees: impl Fn(&Pod) -> bool) -> Candidate {
        let (cluster, judgement) = (self.waiting.cluster, self.judgement);
        let open = || judgement.open_nodes().map(|node| node.name.as_str());
        let stale_node = proven.and_then(Ghost::node);
        let mut candidate = candidate
            .affected_pod(Some(judgement.pod))
            .confirmed_by(Confirmation::Probe)
            .rests_on([pod_query(judgement.pod)])
            .conflict(View::Scheduler, judgement.refusal.first_sentence().to_owned())
            .remedy(restart_scheduler(cluster, stale_node.or(open().next())));
        let others = open().filter(|node| Some(*node) != stale_node);
        candidate.related_nodes = stale_node.into_iter().chain(others).take(3).map(str::to_owned).collect();
        candidate.reach = Reach { pods: self.waiting.pods.len(), nodes: 0 };
        candidate.timing.keeps_clock = true;
        if proven.is_some() {
            candidate.finding.node = stale_node.map(str::to_owned);
        }
        candidate = with_waiting_pods(candidate, self.waiting.pods.iter().copied(), open());
        if let Some(ghost) = proven {
            candidate.finding.confidence = Confidence::Confirmed;
            return candidate.conflict(View::Scheduler, format!("a probe shows that {}", ghost.describe()));
        }
        candidate.timing.min_watch = RETRY_TIME;
        match judgement.dispute.as_ref().map(|(_, retry)| *retry) {
            Some(Retry::Soon) => {
                let ended = open().flat_map(|node| cluster.pods.on(node)).filter(|pod| !pod.is_active() && frees(pod));
                candidate.not_before(ended.map(|pod| pod.ready_changed).max())
            }
            Some(Retry::AtSweep(Some(change))) => candidate.not_before(Some(change)).min_age(SWEEP),
            Some(Retry::AtSweep(None)) | None => candidate.min_age_from_first_sight(SWEEP),
        }
    }
}

pub(crate) fn restart_scheduler(cluster: &Cluster, stale_node: Option<&str>) -> Remedy {
    let meanwhile =
        stale_node.map(|node| format!(" Until then, add a node, or replace {node} with a node that has a new name."));
    let namespace = format!("io.kubernetes.pod.namespace={}", cluster.scheduler_namespace());
    say("Restart the active kube-scheduler, so that it rebuilds its cache. Its lease names the machine that it runs on:")
        .run(command([
            "kubectl",
            "-n",
            cluster.scheduler_namespace(),
            "get",
            "lease",
            "kube-scheduler",
            "-o",
            "jsonpath={.spec.holderIdentity}",
        ]))
        .say("If it is a static pod, `kubectl delete pod` does not restart it. On that machine, run:")
        // crictl's --name is a pattern, which any container's name may match.
        .say(format!(
            "crictl stop $({})",
            command([
                "crictl",
                "ps",
                "-q",
                "--label",
                "io.kubernetes.container.name=kube-scheduler",
                "--label",
                &namespace
            ])
        ))
        .say(format!("On a managed cluster, ask the provider to restart it.{}", meanwhile.unwrap_or_default()))
}
