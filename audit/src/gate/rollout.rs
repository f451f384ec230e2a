//! A rollout that starts a new pod before it stops an old one, though both need the same host port.

use portdrift_cluster::HostPort;
use portdrift_model::{Kind, Severity, View};

use super::{change::Workload, placing::Placing};
use crate::{
    coverage::unknown::gap, findings::candidate::Candidate, findings::output::RuleOutput, remedy::say, words::some_of,
};

/// Says whether this very change would stall.
pub(super) fn check(workload: &Workload<'_>, placing: &Placing, out: &mut RuleOutput) -> bool {
    // With one free node, a Deployment moves its pods along one by one, unless a new replica stays on that node.
    let has_room = !workload.is_daemon_set() && placing.open.len() > workload.replicas;
    if !workload.rollout.surges_first || workload.replicas == 0 || has_room {
        return false;
    }
    let stuck: Vec<_> = placing.open.iter().filter_map(|node| Some((node, kept_port(workload, node)?))).collect();
    let name = &workload.pod().workload;
    match (stuck.first(), workload.rolls) {
        (Some(&(_, wanted)), Some(true)) => {
            let summary = format!(
                "the rollout of {name} would stall, because a new pod needs {wanted} and the old pod keeps that port \
                 until the new one is ready"
            );
            let held = format!("old pods hold {wanted} on {}", some_of(stuck.iter().map(|(node, _)| node)));
            out.present(deadlock(workload, wanted, summary, held));
            return true;
        }
        (Some(&(_, wanted)), None) => {
            let reason = format!(
                "if the manifest changes the pod template of {name}, its rollout will stall over {wanted}. The file \
                 does not show the present template. Take a new snapshot, or add Deployments and DaemonSets to the dump"
            );
            out.gap(gap(None, "api", &reason));
        }
        _ => {
            let is_so_already = workload.live.as_ref().is_some_and(|live| live.surges_first)
                && !stuck.is_empty()
                && (workload.is_daemon_set() || stuck.len() == placing.open.len());
            if !is_so_already {
                check_later_upgrades(workload, placing, out);
            }
        }
    }
    false
}

/// A port that the new pod needs, and that an old pod holds on `node`.
fn kept_port<'a>(workload: &Workload<'a>, node: &str) -> Option<&'a HostPort> {
    let old = workload.holders().filter(|old| old.node.as_deref() == Some(node));
    let mut held = old.flat_map(|old| &old.requirements.ports);
    held.find_map(|held| workload.pod().requirements.ports.iter().find(|wanted| wanted.conflicts(held)))
}

/// The change itself works, as a first install does, and leaves a workload that cannot be upgraded.
fn check_later_upgrades(workload: &Workload<'_>, placing: &Placing, out: &mut RuleOutput) {
    let pod = workload.pod();
    let Some(wanted) = pod.requirements.ports.first() else { return };
    // Pods that get no node have a finding of their own.
    if placing.taken == 0 || placing.left > 0 {
        return;
    }
    let summary = format!(
        "every later upgrade of {} would hang, because a new pod needs {wanted} and the old pod keeps that port until \
         the new one is ready",
        pod.workload
    );
    let held = format!("its pods would hold {wanted} on every node that they can use: {}", some_of(&placing.open));
    out.present(deadlock(workload, wanted, summary, held));
}

fn deadlock(workload: &Workload<'_>, wanted: &HostPort, summary: String, held: String) -> Candidate {
    let field = if workload.is_daemon_set() { "updateStrategy" } else { "strategy" };
    Candidate::new(Kind::RolloutDeadlock, Severity::Warning, &[&workload.pod().workload], summary)
        .declared_port(Some(wanted))
        .affected_pod(Some(workload.pod()))
        .evidence(View::Api, held)
        .conflict(View::Api, "its maxUnavailable works out to 0, so no old pod stops first".to_owned())
        .remedy(say(format!(
            "Let an old pod stop first: set spec.{field}.rollingUpdate to {{maxSurge: 0, maxUnavailable: 1}}."
        )))
}
