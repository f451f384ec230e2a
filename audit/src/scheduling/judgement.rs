//! Holds the scheduler's refusal against the model, and tells an old message from a stale cache.

use jiff::{SignedDuration, Timestamp};

use super::{Cause, Fit, Message, expected_counts, selects_namespaces};
use crate::{
    cluster::{Cluster, Node, Pod, Refusal, Version},
    object::ObjectKind,
};

/// The scheduler retries every waiting pod after 5 minutes, and checks for those every 30 seconds.
pub(crate) const SWEEP: SignedDuration = SignedDuration::from_mins(6);

/// A change this close before a refusal may not have reached the scheduler in time for it.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(2);

/// Before this release the filters ran in another order, or several reported together.
const PRESENT_ORDER: Version = Version(20);

/// A refusal, beside what the cluster allows.
pub(crate) struct Judgement<'a> {
    pub pod: &'a Pod,
    pub refusal: &'a Refusal,
    pub message: Message,
    pub fits: Vec<Fit<'a>>,
    pub dispute: Option<(Dispute, Retry)>,
}

/// What the scheduler says and the cluster contradicts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Dispute {
    /// It refuses more nodes for this cause than have it, while the pod fits somewhere.
    Refuses { cause: Cause, said: usize, true_of: usize },
    /// It counts another number of nodes than exist.
    NodeCount { said: usize, actual: usize },
}

/// Whether the scheduler has looked again since its message stopped being true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    /// It must have.
    Certain,
    /// Only its sweep is sure to make it, counted from this time, or else from when the dispute was first seen.
    AtSweep(Option<Timestamp>),
}

impl<'a> Judgement<'a> {
    /// `None` when the pod has no refusal in words that are understood.
    pub fn of(cluster: &Cluster, pod: &'a Pod, fits: Vec<Fit<'a>>) -> Option<Self> {
        let refusal = pod.refusal()?;
        let mut judgement = Self { pod, refusal, message: Message::parse(&refusal.message)?, fits, dispute: None };
        // Another scheduler has its own filters, and a nominated pod is only waiting for its victims.
        if pod.needs.other_scheduler.is_none() && pod.nominated().is_none() {
            judgement.dispute = judgement.wrong_refusal(cluster).or_else(|| judgement.wrong_node_count(cluster));
        }
        Some(judgement)
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.fits.iter().filter(|fit| fit.fits()).map(|fit| fit.node)
    }

    fn wrong_refusal(&self, cluster: &Cluster) -> Option<(Dispute, Retry)> {
        let lacks_namespaces = cluster.namespaces.is_empty() || !cluster.has_read(ObjectKind::Namespace);
        if self.open_nodes().count() <= self.message.unmodelled()
            || (lacks_namespaces && selects_namespaces(cluster, self.pod))
        {
            return None;
        }
        let expected = expected_counts(&self.fits);
        let in_present_order = cluster.version() >= PRESENT_ORDER;
        let true_of = |cause: &Cause| match in_present_order {
            true => expected.get(cause).copied().unwrap_or(0),
            false => self.fits.iter().filter(|fit| fit.obstacles.iter().any(|found| found.cause() == *cause)).count(),
        };
        let is_woken = |cause: &Cause| matches!(cause, Cause::Ports | Cause::Insufficient(_));
        let (cause, &said) = (self.message.counts.iter())
            .filter(|(cause, said)| !matches!(cause, Cause::Other(_) | Cause::NotPinned) && **said > true_of(cause))
            .min_by_key(|(cause, _)| !is_woken(cause))?;

        if *cause >= Cause::Ports && may_be_reserved(cluster, self.pod, *cause == Cause::Ports) {
            return None;
        }

        // A node that has not changed since the refusal was refused over its pods. If that was for ports or
        // resources, only a pod's going can have freed it, and that wakes those who wait.
        let steady = self.open_nodes().filter(|node| self.refusal.at.duration_since(node.changed) >= WATCH_LAG).count();
        let unwoken =
            self.message.count_where(|cause| *cause > Cause::Ports && !is_woken(cause) && *cause != Cause::NotPinned);
        let retry = if is_woken(cause) && steady > unwoken { Retry::Certain } else { Retry::AtSweep(None) };
        Some((Dispute::Refuses { cause: cause.clone(), said, true_of: true_of(cause) }, retry))
    }

    fn wrong_node_count(&self, cluster: &Cluster) -> Option<(Dispute, Retry)> {
        let (said, actual) = (self.message.total, cluster.nodes.len());
        // A Reserve or Permit plugin says `0/1`, whatever the cluster's size.
        if said == actual || (said == 1 && self.message.unmodelled() > 0) {
            return None;
        }
        let last_added = cluster.nodes.values().map(|node| node.created).max().unwrap_or_default();
        let changed = if said > actual { cluster.last_removal } else { last_added };
        let retry = if self.refusal.at.duration_since(changed) >= WATCH_LAG {
            Retry::Certain
        } else {
            Retry::AtSweep(Some(changed))
        };
        Some((Dispute::NodeCount { said, actual }, retry))
    }

    /// The nodes on which the holders of its host ports are all that is in the way.
    pub fn blocked_by_ports(&self) -> impl Iterator<Item = &Fit<'a>> {
        self.fits.iter().filter(|fit| fit.is_freed_by(|holder| fit.holders().any(|(_, known)| known.uid == holder.uid)))
    }
}

/// While a pod's volumes or devices are prepared, the scheduler holds its place on a node that the API does not name.
pub(crate) fn may_be_reserved(cluster: &Cluster, pod: &Pod, its_ports: bool) -> bool {
    let is_being_prepared = |other: &&Pod| {
        let needs = &other.needs;
        (needs.has_volumes || needs.has_device_claims)
            && other.refusal().is_none()
            && needs.gates.is_empty()
            && needs.other_scheduler.is_none()
    };
    let mut prepared = cluster.pods.unbound().filter(|other| other.is_active()).filter(is_being_prepared);
    prepared.any(|other| !its_ports || other.needs.ports.iter().any(|declared| pod.declares(declared.port)))
}
