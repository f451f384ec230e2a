//! Whether a node's agent can be relied on.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Pod, object::ObjectKind};
use portdrift_scheduling::node_filters;

/// An agent answers within a second. This allows for its retries.
pub(crate) const ANSWER_TIME: SignedDuration = SignedDuration::from_secs(20);

/// What is wrong with the agent of a node that should have one.
#[derive(Clone, Copy, Debug)]
pub(crate) enum AgentProblem<'a> {
    NoPod,
    NotReady(&'a Pod),
    NoReport(&'a Pod),
    NoAnswer(&'a Pod),
}

/// The agent DaemonSet's pod for `node`, if that DaemonSet wants one there.
pub(crate) fn expected_agent<'a>(cluster: &'a Cluster, node: &Node) -> Option<&'a Pod> {
    let wants =
        |agent: &&Pod| node_filters::selectors(agent, node).chain(node_filters::taints(agent, node)).next().is_none();
    let takes_no_daemons = node.is_virtual() || node.label("eks.amazonaws.com/compute-type") == Some("fargate");
    cluster.agents.values().find(wants).filter(|_| !takes_no_daemons)
}

/// Whether the agent of `node` has left a scan request unanswered for so long that its report proves nothing.
pub fn scan_timed_out(cluster: &Cluster, node: &str, now: Timestamp) -> bool {
    let asked = cluster.reports.get(node).and_then(|report| report.unanswered_since);
    asked.is_some_and(|asked| now.duration_since(asked) > ANSWER_TIME)
}

impl<'a> AgentProblem<'a> {
    pub fn of(cluster: &'a Cluster, node: &Node, now: Timestamp) -> Option<Self> {
        expected_agent(cluster, node)?;
        let agents = cluster.pods.active_on(&node.name).filter(|pod| pod.portdrift_component() == Some("agent"));
        match agents.max_by_key(|pod| pod.ready) {
            None => cluster.missing(ObjectKind::Pod).is_none().then_some(Self::NoPod),
            // When a kubelet falls silent all its pods are marked not ready, so there only an answer counts.
            Some(pod) if !pod.ready && node.ready.is_some() => Some(Self::NotReady(pod)),
            Some(pod) if !cluster.reports.contains_key(&node.name) => Some(Self::NoReport(pod)),
            Some(pod) => scan_timed_out(cluster, &node.name, now).then_some(Self::NoAnswer(pod)),
        }
    }

    pub fn pod(self) -> Option<&'a Pod> {
        match self {
            Self::NoPod => None,
            Self::NotReady(pod) | Self::NoReport(pod) | Self::NoAnswer(pod) => Some(pod),
        }
    }

    /// It names no node or pod, so that nodes with one problem read as one.
    pub fn words(self) -> &'static str {
        match self {
            Self::NoPod => "there is no agent pod",
            Self::NotReady(_) => "the agent is not ready",
            Self::NoReport(_) => "the agent has written no PortReport",
            Self::NoAnswer(_) => "the agent does not answer scan requests",
        }
    }
}
