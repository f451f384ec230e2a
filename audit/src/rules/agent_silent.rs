//! `AgentSilent`: a Ready node that the DaemonSet covers has no ready agent, or one that does not answer.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Phase, Pod, Query, object::ObjectKind};
use portdrift_model::{Kind, Severity, View};

use crate::{
    coverage::agent_health::{AgentProblem, expected_agent},
    coverage::api_objects::{all_listed, kubelet_reports, node_is_ready},
    coverage::unknown::{Checked, Unknown, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    remedy::{command, say},
};

/// How long a new node may take to boot and to start its first agent.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(5);

/// A kubelet pulls one image at a time, so an upgraded agent may queue behind a large one.
const PULL_TIME: SignedDuration = SignedDuration::from_mins(3);

/// How long an agent may take to reach the API server and pass its probe, once it or its node has started.
const START_TIME: SignedDuration = SignedDuration::from_secs(90);

pub(super) fn check(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut RuleOutput) -> Checked {
    let report = cluster.reports.get(&node.name);
    all_listed(cluster, ObjectKind::DaemonSet)?;
    all_listed(cluster, ObjectKind::PortReport)?;
    let (Some(expected), Some(problem)) = (expected_agent(cluster, node), AgentProblem::of(cluster, node, now)) else {
        if report.is_some_and(|report| report.unanswered_since.is_some()) {
            let reason = "the agent has not answered a scan request yet";
            return Err(Unknown::unlisted(gap(Some(&node.name), "agent", reason)));
        }
        return kubelet_reports(node).map_err(Unknown::unlisted);
    };
    node_is_ready(node).map_err(Unknown::unlisted)?;
    let namespace = expected.namespace();
    let remedy = match problem.pod() {
        Some(pod) => say("Find out what is wrong with it:")
            .run(command(["kubectl", "-n", namespace, "describe", "pod", &pod.name]))
            .run(command(["kubectl", "-n", namespace, "logs", &pod.name])),
        None => say("Find out why the DaemonSet has no pod there. Pod Security and quotas are the usual causes:")
            .run(command(["kubectl", "-n", namespace, "describe", "daemonset", &expected.workload.name])),
    };
    let summary = format!("{} is not audited: {}", node.name, problem.words());
    let agent = problem.pod().map(|pod| format!(" ({pod})")).unwrap_or_default();
    let mut candidate = Candidate::new(Kind::AgentSilent, Severity::Warning, &[&node.name], summary)
        .group(problem.words().to_owned())
        .node(&node.name)
        .confirmed_by(Confirmation::Reread)
        .rests_on([
            Query::object(ObjectKind::PortReport, "", &node.name),
            Query::object(ObjectKind::DaemonSet, namespace, &expected.workload.name),
        ])
        .conflict(View::Api, format!("{} covers {}, but {}{agent}", expected.workload, node.name, problem.words()))
        .remedy(remedy);
    candidate.timing.is_told_by_gap = matches!(problem, AgentProblem::NoAnswer(_));
    out.present(match report {
        // An agent that has never reported may still be pulling its image.
        None => candidate
            .not_before(Some(node.created.max(expected.since)))
            .not_before(node.ready_changed)
            .min_age(BOOT_TIME),
        Some(_) => {
            let (since, time) = time_to_start(node, problem);
            candidate.not_before(since).min_age(if since.is_some() { time } else { SignedDuration::ZERO })
        }
    });
    Ok(())
}

/// Of the waits that an agent on a ready node is given, the one that ends last: its start and its length.
fn time_to_start(node: &Node, problem: AgentProblem<'_>) -> (Option<Timestamp>, SignedDuration) {
    let of_pod = problem.pod().map(|pod| match problem {
        AgentProblem::NotReady(_) if pod.is_failing => (pod.since, SignedDuration::ZERO),
        AgentProblem::NotReady(_) if pod.phase == Phase::Pending => (pod.since, PULL_TIME),
        AgentProblem::NotReady(_) => (pod.since.max(pod.ready_changed), START_TIME),
        _ => (pod.since, SignedDuration::ZERO),
    });
    // After a reboot the pod is the old one, and its last state says nothing.
    let is_older = |ready: &Timestamp| problem.pod().is_none_or(|pod: &Pod| pod.since < *ready);
    let of_node = node.ready_changed.filter(is_older).map(|ready| (ready, START_TIME));
    let last = of_pod.into_iter().chain(of_node).max_by_key(|(since, time)| since.as_duration() + *time);
    (last.map(|(since, _)| since), last.map(|(_, time)| time).unwrap_or_default())
}
