//! The pods of a node that wait for a sandbox on the pod network, and what their Events say about it.

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, EventSubject, Node, Phase, Pod, Query, SandboxOutcome};

use crate::{
    findings::{candidate::Candidate, output::RuleOutput},
    node::NodeView,
};

/// Most pods have their sandbox by then.
pub(super) const USUAL_START: SignedDuration = SignedDuration::from_secs(10);
/// The kubelet repeats the Event of a lasting failure at least every 5 minutes.
pub(super) const RECENT: SignedDuration = SignedDuration::from_mins(15);
/// The kubelet tries again 10 to 15 s after a failure, and a busy node needs time for the attempt.
const RETRY_TIME: SignedDuration = SignedDuration::from_secs(60);
/// Events are costly to read, so only those of this many of the oldest pods, and of the newest, are asked for.
const SAMPLE: usize = 3;

pub(super) struct StuckPod<'a> {
    pub pod: &'a Pod,
    /// How the last attempt to create its sandbox ended. `None` if that is not known.
    pub outcome: Option<&'a SandboxOutcome>,
}

impl<'a> StuckPod<'a> {
    /// The error of its last attempt, unless that is about its own hostPorts.
    pub fn error(&self) -> Option<&'a str> {
        match self.outcome? {
            SandboxOutcome::NetworkFailed(error) | SandboxOutcome::RuntimeFailed(error) => Some(error),
            _ => None,
        }
    }

    /// The words are those of the `host-local` plugin.
    pub fn lacks_address(&self) -> bool {
        self.error().is_some_and(|error| error.contains("no IP addresses available"))
    }

    /// It is late, and its Events are forbidden or are missing from a file.
    pub fn has_unreadable_events(&self, cluster: &Cluster, now: Timestamp) -> bool {
        let attempt = cluster.sandbox_attempts.last(&EventSubject::of(self.pod));
        self.is_late(now) && attempt.is_some_and(|attempt| matches!(attempt.outcome, SandboxOutcome::Unread(_)))
    }

    fn is_late(&self, now: Timestamp) -> bool {
        now.duration_since(self.pod.since) >= USUAL_START
    }

    pub fn events(&self) -> Query {
        Query::EventsOf(EventSubject::of(self.pod))
    }
}

/// The runtime knows best. The API server learns a pod's address late, often only once its images are pulled.
pub(super) fn has_sandbox(view: Option<&NodeView<'_>>, pod: &Pod) -> bool {
    let sandbox = view.and_then(|view| view.sandbox_of(pod).ok());
    sandbox.map_or(pod.phase == Phase::Running || !pod.addresses.is_empty(), |sandbox| sandbox.is_some())
}

/// Oldest first. `view` is the node's, if it can be read.
pub(super) fn stuck_pods<'a>(
    cluster: &'a Cluster,
    node: &Node,
    view: Option<&NodeView<'_>>,
    now: Timestamp,
) -> Vec<StuckPod<'a>> {
    let outcome = |pod: &Pod| {
        let attempt = cluster.sandbox_attempts.last(&EventSubject::of(pod))?;
        let is_known = now.duration_since(attempt.at) < RECENT && !matches!(attempt.outcome, SandboxOutcome::Unread(_));
        (is_known || attempt.outcome == SandboxOutcome::NotTried).then_some(&attempt.outcome)
    };
    let pods = cluster.pods.active_on(&node.name).filter(|pod| may_be_stuck(pod) && !has_sandbox(view, pod));
    let mut stuck: Vec<_> = pods.map(|pod| StuckPod { pod, outcome: outcome(pod) }).collect();
    stuck.retain(|it| it.outcome != Some(&SandboxOutcome::Created));
    stuck.sort_by_key(|it| it.pod.since);
    stuck
}

/// What the API alone can tell.
pub(super) fn may_be_stuck(pod: &Pod) -> bool {
    pod.is_acknowledged && !pod.ready && pod.deadline.is_none() && !pod.requirements.host_network
}

/// Makes `candidate` wait while the sandbox of `pod` has failed only once. Two pods that start together can fail so.
pub(super) fn await_retry(candidate: Candidate, cluster: &Cluster, pod: &Pod) -> Candidate {
    let attempt = cluster.sandbox_attempts.last(&EventSubject::of(pod));
    let Some(failure) = attempt.filter(|attempt| attempt.is_first_failure) else { return candidate };
    let min_age = candidate.timing.min_age.max(RETRY_TIME);
    candidate.not_before(Some(failure.at)).min_age(min_age)
}

/// Has the engine read the Events of some of the `stuck` pods that are late.
pub(super) fn ask_for_events(stuck: &[StuckPod<'_>], now: Timestamp, out: &mut RuleOutput) {
    let late = &stuck[..stuck.partition_point(|it| it.is_late(now))];
    let newest = late.iter().skip(SAMPLE).rev().take(SAMPLE);
    out.coverage.wanted.extend(late.iter().take(SAMPLE).chain(newest).map(|it| (it.events(), Timestamp::UNIX_EPOCH)));
}
