//! `KubeletRejectedPod`: the kubelet recently refused a bound pod because of its host ports.
//!
//! The pod named its node and so skipped the scheduler, or the kubelet knows of a holder that the scheduler does not.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Phase, Pod};
use portdrift_model::{Kind, Severity, View};
use portdrift_scheduling::{FilterFailure, node_filters};

use crate::{
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    remedy::{delete_pod, say},
};

/// A failed pod stays until someone deletes it, but soon stops mattering.
const RECENT: SignedDuration = SignedDuration::from_mins(15);

pub(super) fn check(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut RuleOutput) -> Checked {
    let neighbours: Vec<_> = cluster.pods.active_on(&node.name).collect();
    let is_recent = |pod: &&Pod| pod.phase == Phase::RejectedOverPorts && now.duration_since(pod.since) < RECENT;
    // A forced deletion can make the kubelet refuse one replacement. Once the next runs, nothing is broken.
    let is_replaced = |pod: &&Pod| {
        neighbours.iter().any(|other| other.workload == pod.workload && other.since >= pod.since && other.is_serving())
    };
    for pod in cluster.pods.on(&node.name).iter().filter(is_recent).filter(|pod| !is_replaced(pod)) {
        let conflict = node_filters::ports(pod, &neighbours, true).iter().find_map(FilterFailure::port_holder);
        let wanted = conflict.map(|(wanted, _)| wanted).or(pod.requirements.ports.first());
        let (cause, advice) = match conflict {
            Some((wanted, holder)) => {
                (format!("{holder} holds {wanted}"), "Leave nodeName out, so that the scheduler finds a free node.")
            }
            None => (
                "no pod that the API server knows holds those ports now".to_owned(),
                "The ports were held by a pod that no longer exists, or are held by a static pod that has no mirror pod.",
            ),
        };
        let summary = format!("the kubelet refused {pod} because of its host ports; {cause}");
        out.present(
            Candidate::new(Kind::KubeletRejectedPod, Severity::Warning, &[&node.name, &pod.workload], summary)
                .group(format!("kubelets refuse the pods of {} because of their host ports", pod.workload))
                .node(&node.name)
                .declared_port(wanted)
                .affected_pod(Some(pod))
                .confirmed_by(Confirmation::Reread)
                .conflict(View::Api, format!("{pod} was bound to {} and failed with the reason NodePorts", node.name))
                .evidence(View::Api, cause)
                .remedy(say(advice).say("A refused pod never starts. Delete it:").run(delete_pod(pod))),
        );
    }
    Ok(())
}
