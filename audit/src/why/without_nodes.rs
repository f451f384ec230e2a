//! What the scheduler's refusal means, for a reader who may not list nodes. The pod and its namespace still say much.

use std::collections::BTreeSet;

use portdrift_cluster::{
    Cluster, Pod, VolumeClaim,
    object::{ObjectKind, Quantity, key},
};
use portdrift_scheduling::{Cause, Message};

use super::describe::{placed, selector};
use crate::words::{count, some_of};

/// One sentence for each of the scheduler's reasons, with what the pod asks for.
pub(super) fn explain_refusal(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let message = pod.refusal().and_then(|refusal| Message::parse(&refusal.message)).unwrap_or_default();
    let explain = |(cause, nodes): (&Cause, &usize)| {
        Some(format!("On {}, {}.", count(*nodes, "node"), meaning(cluster, pod, cause)?))
    };
    claim_problems(cluster, pod).chain(message.counts.iter().filter_map(explain)).collect()
}

fn meaning(cluster: &Cluster, pod: &Pod, cause: &Cause) -> Option<String> {
    let needs = &pod.requirements;
    Some(match cause {
        Cause::Cordoned => "no new pod may start, because of a cordon".to_owned(),
        Cause::Taint => "there is a taint that the pod does not tolerate".to_owned(),
        Cause::NodeAffinity => {
            let labels = needs.node_selector.iter().map(|(key, value)| format!("{key}={value}"));
            let terms = pod.node_terms.iter().flatten().flat_map(|term| &term.match_expressions);
            let wanted = Some(some_of(labels.chain(terms.map(ToString::to_string)))).filter(|it| !it.is_empty())?;
            format!("the labels do not meet what the pod requires: {wanted}")
        }
        Cause::Ports => {
            let conflicts = |other: &&Pod| {
                let theirs = &other.requirements.ports;
                other.node.is_some()
                    && other.is_active()
                    && needs.ports.iter().any(|it| theirs.iter().any(|their| it.conflicts(their)))
            };
            let holders = match some_of(cluster.pods.all().filter(conflicts).map(placed).collect::<BTreeSet<_>>()) {
                none if none.is_empty() => "No pod that you can see holds it".to_owned(),
                holders => format!("Of the pods that you can see, it is held by {holders}"),
            };
            format!("host port {} is taken. {holders}", some_of(&needs.ports))
        }
        Cause::Insufficient(resource) if resource == "pods" => "no pod slot is free".to_owned(),
        Cause::Insufficient(resource) => {
            format!(
                "less {resource} is free than the {} that the pod requests",
                Quantity::text(resource, needs.takes(resource))
            )
        }
        Cause::Spread | Cause::SpreadLabel => {
            format!("the pod cannot be spread over {}", some_of(needs.spread.iter().map(|it| &it.topology_key)))
        }
        Cause::PodAffinity => {
            let terms = needs.affinity.iter().map(|term| selector(term.label_selector.as_ref()));
            format!("the pod's affinity finds no pod with {}", some_of(terms))
        }
        Cause::PodAntiAffinity => {
            let terms = needs.anti_affinity.iter().map(|term| selector(term.label_selector.as_ref()));
            format!("the pod's anti-affinity keeps it away from a pod with {}", some_of(terms))
        }
        Cause::ExistingAntiAffinity => "another pod's anti-affinity keeps this pod away".to_owned(),
        Cause::VolumeAffinity | Cause::VolumeZone => {
            format!("the volume of the claim {} cannot be used", some_of(pod.claims()))
        }
        Cause::NodeName | Cause::NotPinned | Cause::Other(_) => return None,
    })
}

fn claim_problems(cluster: &Cluster, pod: &Pod) -> impl Iterator<Item = String> {
    let are_read = cluster.unread_in(ObjectKind::PersistentVolumeClaim, pod.namespace()).is_none();
    pod.claims().iter().filter(move |_| are_read).filter_map(|name| {
        let state = match cluster.claims.get(&key(pod.namespace(), name)) {
            None => "does not exist",
            Some(VolumeClaim::Terminating) => "is being deleted",
            Some(VolumeClaim::Lost(_)) => "has lost its volume",
            Some(VolumeClaim::Unbound(_)) => "is not bound to a volume",
            Some(VolumeClaim::Bound(_)) => return None,
        };
        Some(format!("The claim {name} {state}."))
    })
}
