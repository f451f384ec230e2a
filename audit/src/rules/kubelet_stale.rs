//! `KubeletStale`: a kubelet with a live lease has not acted on the API.
//!
//! A kubelet writes a pod's status before it pulls or mounts anything, so a slow start is never staleness.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Lease, Node, Pod, Query, object::ObjectKind};
use portdrift_model::{Kind, Severity, View};

use crate::{
    candidate::{Candidate, Confirmation, id},
    coverage::{read_node, silent_kubelet_gap},
    knowledge::{Knowledge, Mode},
    node_view::NodeView,
    output::{RuleOutput, Subjects, gap},
    remedy::{command, say},
    words::{short_id, some_of},
};

/// Longer than the control plane takes to notice a kubelet that is down, and than a busy one takes to write.
const START_TIME: SignedDuration = SignedDuration::from_secs(90);
/// A kubelet sees a change in its runtime within seconds.
const STATUS_TIME: SignedDuration = SignedDuration::from_secs(20);

/// A bound pod that the kubelet never started.
pub(super) fn check_unstarted(
    cluster: &Cluster,
    node: &Node,
    known: &Knowledge<'_>,
    now: Timestamp,
    out: &mut RuleOutput,
) {
    let is_unstarted =
        |pod: &&Pod| !pod.is_acknowledged && !pod.is_serving() && pod.deadline.is_none() && !pod.workload.is_static();
    for pod in cluster.pods.active_on(&node.name).filter(is_unstarted).filter(|_| cluster.has_api) {
        let summary = format!("{pod} is bound to {}, whose kubelet has never started it", node.name);
        let candidate = candidate(node, pod, "unstarted", summary)
            .confirmed_by(Confirmation::Reread)
            .not_before(node.ready_changed)
            .min_age(START_TIME)
            .conflict(View::Api, "the pod has no startTime and no container status".to_owned());
        // Every new pod looks like this for a moment, and costs no read.
        let from = candidate.timing.began.unwrap_or(now) + START_TIME / 3;
        if from <= now {
            accuse(cluster, node, candidate, known, out);
        }
    }
}

/// A ready pod that the runtime does not run, or runs at another address.
pub(super) fn check_sandboxes(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) {
    let unread = view.sandboxes_read().err().or(view.scan.truncated.then(|| view.truncation_gap()));
    for pod in view.pods().filter(|pod| is_up(pod) && view.cluster.has_api) {
        let this = || Subjects::Id(id(Kind::KubeletStale, &[&pod.uid, &"sandbox"]));
        let gap = unread.clone().or_else(|| view.sandbox_read(view.sandbox_of(pod)?).err());
        if let Some(gap) = gap {
            out.unknown(this(), gap);
        } else if let Some((fault, runtime)) = sandbox_fault(view, pod) {
            let summary =
                format!("{pod} is Ready in the API, and {fault}: the kubelet of {} has not noticed", view.name());
            let mut candidate = candidate(view.node, pod, "sandbox", summary)
                .not_before(Some(pod.ready_changed))
                .evidence(View::Api, format!("{pod} is Running and Ready at {}", some_of(&pod.addresses)))
                .conflict(View::Runtime, runtime);
            candidate.timing.min_watch = STATUS_TIME;
            accuse(view.cluster, view.node, candidate, known, out);
        }
    }
}

/// Two ready pods with one address. The older one's kubelet has missed that it lost it.
pub(super) fn check_addresses(cluster: &Cluster, known: &Knowledge<'_>, now: Timestamp, out: &mut RuleOutput) {
    let pods = cluster.pods.all().filter(|pod| is_up(pod) && !pod.requirements.host_network && cluster.has_api);
    let mut holders: Vec<(&IpAddr, &Pod)> =
        pods.flat_map(|pod| pod.addresses.iter().map(move |it| (it, pod))).collect();
    holders.sort_unstable_by(|(a, first), (b, second)| {
        a.cmp(b).then_with(|| (first.since, &first.uid).cmp(&(second.since, &second.uid)))
    });
    let node_of = |pod: &Pod| cluster.nodes.get(pod.node.as_deref()?);
    for pair in holders.windows(2) {
        let [(address, older), (other, newer)] = *pair else { continue };
        let Some((node, newer_node)) = (address == other).then(|| node_of(older).zip(node_of(newer))).flatten() else {
            continue;
        };
        let summary = format!("{older} and {newer} are both Ready at {address}, so one gets the other's traffic");
        let mut candidate = candidate(node, older, "address", summary)
            .confirmed_by(Confirmation::Reread)
            .not_before(Some(newer.ready_changed))
            .conflict(
                View::Api,
                format!("{older} on {} has {address}, and so has {newer} on {}", node.name, newer_node.name),
            );
        candidate.related_nodes = vec![node.name.clone(), newer_node.name.clone()];
        candidate.timing.min_watch = STATUS_TIME;
        // The runtime says which of the two it is.
        let is_told = |(node, pod)| {
            read_node(cluster, node, now)
                .is_ok_and(|it| it.knows_sandboxes && !it.scan.truncated && sandbox_fault(&it, pod).is_some())
        };
        if [(node, older), (newer_node, newer)].into_iter().any(is_told) {
            out.duplicate(candidate);
        } else if newer_node.ready.is_some() {
            accuse(cluster, node, candidate, known, out);
        }
    }
}

/// A mirror pod lags behind its static pod by design.
fn is_up(pod: &Pod) -> bool {
    pod.is_serving() && pod.ready && !pod.workload.is_static()
}

/// What is wrong, and what the runtime says.
fn sandbox_fault(view: &NodeView<'_>, pod: &Pod) -> Option<(String, String)> {
    let Some(sandbox) = view.sandbox_of(pod) else {
        return Some(("does not run".to_owned(), format!("no ready sandbox has the UID {}", pod.uid)));
    };
    let is_comparable = !pod.requirements.host_network && !sandbox.addresses.is_empty() && !pod.addresses.is_empty();
    let differs = is_comparable && !sandbox.addresses.iter().any(|address| pod.addresses.contains(address));
    differs.then(|| {
        let addresses = some_of(&sandbox.addresses);
        (
            format!("runs at another address, {addresses}"),
            format!("its sandbox {} has {addresses}", short_id(&sandbox.id)),
        )
    })
}

fn candidate(node: &Node, pod: &Pod, cause: &str, summary: String) -> Candidate {
    let restart = [command(["systemctl", "restart", "kubelet"])];
    let remedy = say("A kubelet reads all its pods again when it starts. Running pods stay.");
    Candidate::new(Kind::KubeletStale, Severity::Critical, &[&pod.uid, &cause], summary)
        .group(format!("the kubelet of {} renews its lease, and has not acted on the API", node.name))
        .node(&node.name)
        .affected_pod(Some(pod))
        .ends_with(pod)
        .remedy(remedy.on_node(node, "Restart it", restart))
}

/// A kubelet that is down is not stale, and its node can stay Ready for long if the control plane is down too.
fn accuse(cluster: &Cluster, node: &Node, candidate: Candidate, known: &Knowledge<'_>, out: &mut RuleOutput) {
    let (this, query) = (Subjects::Id(candidate.finding.id.clone()), Query::LeaseOf(node.name.clone()));
    let about = |reason: &str| gap(Some(&node.name), "api", reason);
    if let Some(reason) = cluster.missing(ObjectKind::Pod).filter(|_| known.mode != Mode::File) {
        return out.unknown(this, gap(None, "api", reason));
    }
    match (node.ready, cluster.lease(&node.name)) {
        (None, _) => return out.unknown(this, silent_kubelet_gap(node)),
        (Some(false), _) => {
            return out.unknown(this, about("the node is not ready, so its kubelet may be unable to act"));
        }
        (_, Some(Lease::Live)) => {
            let lease = "the node is Ready, and its kubelet renews its lease".to_owned();
            return out.present(candidate.evidence(View::Api, lease).rests_on([query]));
        }
        // A file has no leases, and its findings are only suspected.
        (_, None) if known.mode == Mode::File => {
            return out.present(candidate.evidence(View::Api, "the node is Ready".to_owned()));
        }
        (_, None) => out.unknown_finding(this, about("its kubelet's lease is not read yet")),
        (_, Some(Lease::Absent)) => {}
        (_, Some(Lease::Expired)) => out.unknown_with_gap(this, silent_kubelet_gap(node)),
        (_, Some(Lease::Unread(reason))) => {
            out.unknown_with_gap(
                this,
                about(&format!("its kubelet may be stale, and its lease was not read: {reason}")),
            );
        }
    }
    out.coverage.wanted.push((query, Timestamp::UNIX_EPOCH));
}
