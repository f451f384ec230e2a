//! `SchedulerStalePorts`, before any pod waits: a sweep has found a port in the scheduler's cache that no pod holds.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Family, Kind, Severity, View};

use super::stale_scheduler::restart_scheduler;
use crate::{
    coverage::unknown::{Checked, Unknown, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    rules::knowledge::Knowledge,
};

/// The leader probes a ghost every 30 seconds.
const PROOF_LIFETIME: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn check(
    cluster: &Cluster,
    node: &Node,
    known: &Knowledge<'_>,
    now: Timestamp,
    out: &mut RuleOutput,
) -> Checked {
    for ghost in known.ghosts.ports.iter().filter(|ghost| ghost.node == node.name && ghost.is_confirmed()) {
        let (port, name) = (ghost.port, &node.name);
        // Once a pod waits, its own finding is critical and says the same.
        if known.accused_ports.contains(&port) || cluster.pods.active_on(name).any(|pod| pod.declares(port)) {
            continue;
        }
        out.on_port(port, |out| {
            if now.duration_since(ghost.last_seen) > PROOF_LIFETIME {
                let reason = "the scheduler's cache has not been checked recently. Run `portdrift check --probe`";
                return Err(Unknown::unlisted(gap(None, "scheduler", reason)));
            }
            let summary =
                format!("the scheduler's cache holds {port} on {name}, but no pod there uses that port. No pod is waiting for it yet");
            out.present(
                Candidate::new(Kind::SchedulerStalePorts, Severity::Warning, &[name, &port], summary)
                    .group("the scheduler's cache holds ports that no pod has".to_owned())
                    .node(name)
                    .port(port, Family::IPv4.wildcard())
                    .confirmed_by(Confirmation::Reread)
                    .evidence(View::Api, format!("no pod on {name} declares {port}"))
                    .conflict(View::Scheduler, format!("the scheduler refuses a probe pod that asks for {port} on {name}"))
                    .remedy(restart_scheduler(cluster, Some(name))),
            );
            Ok(())
        });
    }
    Ok(())
}
