//! `SchedulerStalePorts`: the scheduler refuses a pod over a host port that is free.

use jiff::Timestamp;
use portdrift_model::{Kind, Severity, SourceName, View};

use super::stale_scheduler::{accuse, can_be_accused, confirmed_ghosts};
use crate::{
    Suspicion,
    cluster::{Cluster, Node},
    probe::Ghost,
    scheduling::{Cause, Dispute, Judgement},
    words::{count, some_of},
};

pub(super) fn check(cluster: &Cluster, judgement: &Judgement<'_>, now: Timestamp) -> Option<Suspicion> {
    let Some((Dispute::Refuses { cause: Cause::Ports, said, true_of }, retry)) = &judgement.dispute else {
        return None;
    };
    if !can_be_accused(cluster, now) {
        return None;
    }
    let (pod, open) = (judgement.pod, judgement.open_nodes().collect::<Vec<_>>());
    let is_in_the_way =
        |ghost: &&Ghost| matches!(ghost, Ghost::Port { node, .. } if open.iter().any(|open| open.name == *node));
    let proven = match confirmed_ghosts(cluster, pod, &judgement.fits) {
        Some(ghosts) => Some(ghosts.into_iter().find(is_in_the_way)?),
        None => None,
    };
    let is_stale = |port| proven.is_none_or(|ghost| matches!(ghost, Ghost::Port { port: stale, .. } if *stale == port));
    let stale: Vec<_> = pod.needs.ports.iter().filter(|declared| is_stale(declared.port)).collect();
    let (ports, nodes) = (some_of(&stale), some_of(open.iter().map(|node| &node.name)));

    let summary = format!("{pod} is Pending over {ports}, which is free on {nodes}; the scheduler's cache is stale");
    let mut suspicion = Suspicion::new(Kind::SchedulerStalePorts, Severity::Critical, &[&pod.workload], summary)
        .declared_port(stale.first().copied());
    if let [only] = open[..] {
        suspicion = suspicion.node(&only.name);
    }
    // A node's own views cannot make the scheduler right, but they show that the port is safe to use.
    let is_clear = |node: &&&Node| {
        cluster.scan(&node.name).is_some_and(|scan| {
            let is_unused = |port| {
                !scan.mappings.iter().any(|it| it.port == port) && !scan.listeners.iter().any(|it| it.port == port)
            };
            scan.read(SourceName::Sockets)
                && stale.iter().all(|declared| scan.knows_mappings(declared.port) && is_unused(declared.port))
        })
    };
    let clear = some_of(open.iter().filter(is_clear).map(|node| &node.name));
    let blocked = count(*true_of, "node");
    let api =
        format!("no pod holds {ports} on {nodes}, and nothing else is in the way; it blocks {blocked}, not {said}");
    Some(
        accuse(cluster, suspicion, judgement, *retry, proven)
            .seen(View::Api, api)
            .seen(View::Kernel, (!clear.is_empty()).then(|| format!("no socket or rule uses {ports} on {clear}"))),
    )
}
