//! `PortClaimedTwice`: two bound pods share a port through a sidecar, whose ports no scheduler counted before 1.33.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node, Pod};
use portdrift_model::{Kind, Severity, View};

use crate::{
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Confirmation, Party},
    findings::output::RuleOutput,
    remedy::say,
};

pub(super) fn check(cluster: &Cluster, node: &Node, _: Timestamp, out: &mut RuleOutput) -> Checked {
    let pods = || cluster.pods.active_on(&node.name).filter(|pod| pod.deadline.is_none());
    for pod in pods() {
        for declared in pod.requirements.ports.iter().filter(|declared| declared.of_sidecar) {
            let is_rival =
                |other: &&Pod| other.uid != pod.uid && other.requirements.ports.iter().any(|it| it.conflicts(declared));
            for other in pods().filter(is_rival) {
                let (port, newer) = (declared.port, if pod.since >= other.since { pod } else { other });
                let mut pair = [format!("pod {pod}"), format!("pod {other}")];
                pair.sort();
                let summary = format!("{pod} and {other} both claim {port} on {}, and only one can have it", node.name);
                let advice = format!(
                    "Declare {port} in a main container of {}, where every scheduler counts it, or change it. Then:",
                    pod.workload
                );
                out.present(
                    Candidate::new(
                        Kind::PortClaimedTwice,
                        Severity::Critical,
                        &[&node.name, &port, &pair[0], &pair[1]],
                        summary,
                    )
                    .group(format!("{} shares {port} with another pod or a Service", pod.workload))
                    .node(&node.name)
                    .declared_port(Some(declared))
                    .affected_pod(Some(newer))
                    .also_hurts([pod, other].map(Party::Pod))
                    .confirmed_by(Confirmation::Reread)
                    .conflict(
                        View::Api,
                        format!("the sidecar {} of {pod} declares {port}, and so does {other}", declared.container),
                    )
                    .remedy(say(advice).recreate(newer)),
                );
            }
        }
    }
    Ok(())
}
