//! `AgentSilent`: a node that the DaemonSet covers has no ready agent, or one that does not answer.

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Kind, Severity, View};

use crate::{
    Proof, Suspicion,
    cluster::{Cluster, Node, Pod, is_agent},
    remedy::{command, say},
    scheduling::node_filters,
};

/// An agent answers within a second. This allows for its retries.
const ANSWER_TIME: SignedDuration = SignedDuration::from_secs(20);

/// How long a node that is not ready may take to boot, to come back, or to be removed by its cloud.
const BOOT_TIME: SignedDuration = SignedDuration::from_mins(5);

/// A kubelet pulls one image at a time, so an upgraded agent may queue behind a large one.
const PULL_TIME: SignedDuration = SignedDuration::from_mins(3);

/// The agent DaemonSet's pod for `node`, if that DaemonSet wants one there.
pub(crate) fn expected_agent<'a>(cluster: &'a Cluster, node: &Node) -> Option<&'a Pod> {
    let wants =
        |agent: &&Pod| node_filters::selectors(agent, node).chain(node_filters::taints(agent, node)).next().is_none();
    let is_virtual = node.label("eks.amazonaws.com/compute-type") == Some("fargate")
        || node.label("type") == Some("virtual-kubelet");
    cluster.agents.values().find(wants).filter(|_| !is_virtual)
}

/// Whether a scan request has gone unanswered for too long.
pub(crate) fn is_deaf(cluster: &Cluster, node: &Node, now: Timestamp) -> bool {
    let asked = cluster.reports.get(&node.name).and_then(|report| report.unanswered_since);
    asked.is_some_and(|asked| now.duration_since(asked) > ANSWER_TIME)
}

pub(crate) fn check(cluster: &Cluster, node: &Node, now: Timestamp) -> Option<Suspicion> {
    let expected = expected_agent(cluster, node)?;
    let pod = cluster.pods.active_on(&node.name).filter(|pod| is_agent(&pod.labels)).max_by_key(|pod| pod.ready);
    let has_report = cluster.reports.contains_key(&node.name);
    let problem = match pod {
        None => "has no agent pod".to_owned(),
        // When a kubelet falls silent all its pods are marked not ready, so there only an answer tells.
        Some(pod) if !pod.ready && node.ready.is_some() => format!("has the agent {pod}, which is not ready"),
        Some(pod) if !has_report => format!("has the agent {pod}, which has written no PortReport"),
        Some(pod) if is_deaf(cluster, node, now) => format!("has the agent {pod}, which does not answer scan requests"),
        Some(_) => return None,
    };
    let namespace = expected.namespace();
    let remedy = match pod {
        Some(pod) => say("See what keeps it:")
            .run(command(["kubectl", "-n", namespace, "describe", "pod", &pod.name]))
            .run(command(["kubectl", "-n", namespace, "logs", &pod.name])),
        None => say("See why the DaemonSet has no pod there. Pod Security and quotas are the usual causes:")
            .run(command(["kubectl", "-n", namespace, "describe", "daemonset", &expected.workload.name])),
    };
    let summary = format!("{} {problem}, so nothing on it is audited", node.name);
    let suspicion = Suspicion::new(Kind::AgentSilent, Severity::Warning, &[&node.name], summary)
        .node(&node.name)
        .proof(Proof::Api)
        .but(View::Api, format!("{} covers {}, which {problem}", expected.workload, node.name))
        .seen(View::Api, (node.ready != Some(true)).then(|| "the node is not ready".to_owned()))
        .remedy(remedy);
    Some(match (has_report, node.ready) {
        (true, Some(true)) => {
            let is_pulling = pod.is_some_and(|pod| pod.is_being_created);
            let patience = if is_pulling { PULL_TIME } else { SignedDuration::ZERO };
            suspicion.not_before(pod.map(|pod| pod.since)).patience(patience)
        }
        (true, _) => suspicion.patience(BOOT_TIME),
        // An agent that has never reported may still be pulling its image.
        (false, _) => suspicion.not_before(Some(node.created.max(expected.since))).patience(BOOT_TIME),
    })
}
