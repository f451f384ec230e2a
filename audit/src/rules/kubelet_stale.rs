//! `KubeletStale`: a kubelet with a live lease has not acted on the API.
//!
//! A kubelet writes a pod's status before it pulls or mounts anything, so a slow start is never staleness.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Lease, Node, Pod, Query, object::ObjectKind};
use portdrift_model::{Kind, Severity, View};

use crate::{
    coverage::api_objects::{all_listed, kubelet_reports, silent_kubelet_gap},
    coverage::reports::read_node,
    coverage::unknown::{Checked, Read, Unknown, gap},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::{command, say},
    rules::knowledge::{Knowledge, Mode},
    words::{short_id, some_of},
};

/// Longer than the control plane takes to notice a kubelet that is down, and than a busy one takes to write.
const START_TIME: SignedDuration = SignedDuration::from_secs(90);
/// A kubelet sees a change in its runtime within seconds.
const STATUS_TIME: SignedDuration = SignedDuration::from_secs(20);
/// A kubelet compares its pods' status with the API every 10 seconds, and writes a few of them a second.
const READINESS_TIME: SignedDuration = SignedDuration::from_secs(60);

/// A bound pod that the kubelet never started.
pub(super) fn check_unstarted(
    cluster: &Cluster,
    node: &Node,
    known: &Knowledge<'_>,
    now: Timestamp,
    out: &mut RuleOutput,
) -> Checked {
    // A virtual kubelet writes a status only when its provider has one, which can take minutes.
    if node.is_virtual() {
        return Ok(());
    }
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
            out.on_finding(&[&pod.uid, &"unstarted"], |out| accuse(cluster, node, candidate, known, out));
        }
    }
    Ok(())
}

/// A pod that stays not Ready though its containers are ready. The control plane marks all pods of a silent node as
/// not Ready, and the kubelet must undo that when it is back.
pub(super) fn check_readiness(
    cluster: &Cluster,
    node: &Node,
    known: &Knowledge<'_>,
    _: Timestamp,
    out: &mut RuleOutput,
) -> Checked {
    let is_stuck = |pod: &&Pod| pod.is_serving() && pod.is_unready_without_reason && !node.is_virtual();
    for pod in cluster.pods.active_on(&node.name).filter(is_stuck) {
        let summary = format!(
            "{pod} is not Ready though all its containers are, so Services send it no traffic: the kubelet of {} has \
             not corrected its status",
            node.name
        );
        let conditions = "ContainersReady is True and Ready is False, and no readiness gate holds the pod back";
        let candidate = candidate(node, pod, "unready", summary)
            .confirmed_by(Confirmation::Reread)
            .not_before(Some(pod.ready_changed))
            .not_before(node.ready_changed)
            .min_age(READINESS_TIME)
            .conflict(View::Api, conditions.to_owned());
        out.on_finding(&[&pod.uid, &"unready"], |out| accuse(cluster, node, candidate, known, out));
    }
    Ok(())
}

/// A ready pod that the runtime does not run, or runs at another address.
pub(super) fn check_sandboxes(view: &NodeView<'_>, known: &Knowledge<'_>, out: &mut RuleOutput) -> Checked {
    for pod in view.pods().filter(|pod| is_up(pod) && view.cluster.has_api) {
        out.on_finding(&[&pod.uid, &"sandbox"], |out| {
            let Some((fault, runtime)) = sandbox_fault(view, pod)? else { return Ok(()) };
            let summary =
                format!("{pod} is Ready in the API, and {fault}: the kubelet of {} has not noticed", view.name());
            let mut candidate = candidate(view.node, pod, "sandbox", summary)
                .not_before(Some(pod.ready_changed))
                .evidence(View::Api, format!("{pod} is Running and Ready at {}", some_of(&pod.addresses)))
                .conflict(View::Runtime, runtime);
            candidate.timing.min_watch = STATUS_TIME;
            accuse(view.cluster, view.node, candidate, known, out)
        });
    }
    Ok(())
}

/// Two ready pods with one address. A kubelet may have missed that its pod lost the address, or both may really have
/// it, as while a virtual machine migrates. Only the runtimes can tell, and `check_sandboxes` acts on their word.
pub(super) fn check_addresses(cluster: &Cluster, _: &Knowledge<'_>, now: Timestamp, out: &mut RuleOutput) -> Checked {
    let pods = cluster.pods.all().filter(|pod| is_up(pod) && !pod.requirements.host_network && cluster.has_api);
    let mut holders: Vec<(&IpAddr, &Pod)> =
        pods.flat_map(|pod| pod.addresses.iter().map(move |it| (it, pod))).collect();
    holders.sort_unstable_by(|(a, first), (b, second)| {
        a.cmp(b).then_with(|| (first.since, &first.uid).cmp(&(second.since, &second.uid)))
    });
    let is_disowned = |pod: &Pod| -> Read<bool> {
        let Some(node) = pod.node.as_deref().and_then(|name| cluster.nodes.get(name)) else { return Ok(true) };
        Ok(sandbox_fault(&read_node(cluster, node, now)?, pod)?.is_some())
    };
    for pair in holders.windows(2) {
        let [(address, older), (other, newer)] = *pair else { continue };
        if address != other {
            continue;
        }
        out.on_finding(&[&older.uid, &"address"], |_| match (is_disowned(older), is_disowned(newer)) {
            (Ok(true), _) | (_, Ok(true)) | (Ok(false), Ok(false)) => Ok(()),
            (Err(unread), _) | (_, Err(unread)) => {
                let reason = format!(
                    "{older} and {newer} are both Ready at {address}. One of them may have lost that address, and only \
                     the runtimes can tell: {}",
                    unread.reason
                );
                let has_lasted = now.duration_since(newer.ready_changed) >= STATUS_TIME;
                Err(Unknown::listed_if(has_lasted, gap(unread.node.as_deref(), &unread.source, &reason)))
            }
        });
    }
    Ok(())
}

/// A mirror pod lags behind its static pod by design.
fn is_up(pod: &Pod) -> bool {
    pod.is_serving() && pod.ready && !pod.workload.is_static()
}

/// What is wrong, and what the runtime says.
fn sandbox_fault(view: &NodeView<'_>, pod: &Pod) -> Read<Option<(String, String)>> {
    let Some(sandbox) = view.sandbox_of(pod)? else {
        return Ok(Some(("does not run".to_owned(), format!("no ready sandbox has the UID {}", pod.uid))));
    };
    let addresses = view.sandbox_addresses(sandbox)?;
    let is_comparable = !pod.requirements.host_network && !addresses.is_empty() && !pod.addresses.is_empty();
    let differs = is_comparable && !addresses.iter().any(|address| pod.addresses.contains(address));
    Ok(differs.then(|| {
        let addresses = some_of(addresses);
        (
            format!("runs at another address, {addresses}"),
            format!("its sandbox {} has {addresses}", short_id(&sandbox.id)),
        )
    }))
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
fn accuse(
    cluster: &Cluster,
    node: &Node,
    candidate: Candidate,
    known: &Knowledge<'_>,
    out: &mut RuleOutput,
) -> Checked {
    let about = |reason: &str| gap(Some(&node.name), "api", reason);
    if known.mode != Mode::File {
        all_listed(cluster, ObjectKind::Pod)?;
    }
    kubelet_reports(node).map_err(Unknown::unlisted)?;
    if node.ready == Some(false) {
        return Err(Unknown::unlisted(about("the node is not ready, so its kubelet may be unable to act")));
    }
    let query = Query::LeaseOf(node.name.clone());
    let checked = match cluster.lease(&node.name) {
        Some(Lease::Live) => {
            let lease = "the node is Ready, and its kubelet renews its lease".to_owned();
            out.present(candidate.evidence(View::Api, lease).rests_on([query]));
            return Ok(());
        }
        // A file has no leases, and its findings are only suspected.
        None if known.mode == Mode::File => {
            out.present(candidate.evidence(View::Api, "the node is Ready".to_owned()));
            return Ok(());
        }
        None => Err(Unknown::passing(about("its kubelet's lease is not read yet"))),
        Some(Lease::Absent) => Ok(()),
        Some(Lease::Expired) => Err(silent_kubelet_gap(node).into()),
        Some(Lease::Unread(reason)) => {
            Err(about(&format!("its kubelet may be stale, and its lease was not read: {reason}")).into())
        }
    };
    out.coverage.wanted.push((query, Timestamp::UNIX_EPOCH));
    checked
}
