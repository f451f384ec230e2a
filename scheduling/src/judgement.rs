//! Compares the scheduler's refusal with the model, and tells an old message from a stale cache.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Pod, Refusal, Version, object::ObjectKind};

use crate::{Cause, Fit, Message, Reservations, fit::expected_counts, selects_namespaces, unmodelled};

/// The scheduler retries every waiting pod after 5 minutes, and checks for those every 30 seconds.
pub const SWEEP: SignedDuration = SignedDuration::from_mins(6);

/// The scheduler retries a pod that it has woken within 10 seconds. The rest is for it to write the result.
pub const RETRY_TIME: SignedDuration = SignedDuration::from_secs(15);

/// A change this close before a refusal may not have reached the scheduler in time for it.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(2);

/// Before this release the filters ran in another order, or several reported together.
const PRESENT_ORDER: Version = Version(20);

/// A refusal, beside what the cluster allows.
pub struct Judgement<'a> {
    pub pod: &'a Pod,
    pub refusal: &'a Refusal,
    pub message: Message,
    pub fits: Vec<Fit<'a>>,
    pub dispute: Option<(Dispute, Retry)>,
    /// What keeps the model from judging the refusal. With any, there is no dispute.
    pub unmodelled: Vec<String>,
}

/// What the scheduler says and the cluster contradicts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dispute {
    /// It refuses more nodes for this cause than have it, while the pod fits somewhere.
    Refuses { cause: Cause, said: usize, true_of: usize },
    /// It counts another number of nodes than exist.
    NodeCount { said: usize, actual: usize },
}

/// When the scheduler is sure to try again, once its message has stopped being true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// It does within [`RETRY_TIME`].
    Soon,
    /// Only its sweep is sure to make it, counted from this time, or else from when the dispute was first seen.
    AtSweep(Option<Timestamp>),
}

impl<'a> Judgement<'a> {
    /// `None` when the pod has no refusal in words that are understood.
    pub fn of(cluster: &Cluster, pod: &'a Pod, fits: Vec<Fit<'a>>) -> Option<Self> {
        let refusal = pod.refusal()?;
        let (message, unmodelled) = (Message::parse(&refusal.message)?, unmodelled(cluster, pod, &fits));
        let mut judgement = Self { pod, refusal, message, fits, dispute: None, unmodelled };
        // Another scheduler has its own filters, and a nominated pod is only waiting for its victims.
        if cluster.other_scheduler(pod).is_none() && pod.nominated().is_none() && judgement.unmodelled.is_empty() {
            judgement.dispute = judgement.wrong_refusal(cluster).or_else(|| judgement.wrong_node_count(cluster));
        }
        Some(judgement)
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.fits.iter().filter(|fit| fit.fits()).map(|fit| fit.node)
    }

    /// Whether the message counts no more nodes for any reason than the cluster has for it.
    pub fn is_message_true(&self) -> bool {
        let expected = expected_counts(&self.fits);
        let mut modelled =
            self.message.counts.iter().filter(|(cause, _)| !matches!(cause, Cause::Other(_) | Cause::NotPinned));
        modelled.all(|(cause, said)| expected.get(cause).is_some_and(|expected| said <= expected))
    }

    fn wrong_refusal(&self, cluster: &Cluster) -> Option<(Dispute, Retry)> {
        let lacks_namespaces = cluster.namespaces.is_empty() || cluster.missing(ObjectKind::Namespace).is_some();
        if self.open_nodes().count() <= self.message.unmodelled()
            || (lacks_namespaces && selects_namespaces(cluster, self.pod))
        {
            return None;
        }
        let expected = expected_counts(&self.fits);
        let in_present_order = cluster.version() >= PRESENT_ORDER;
        let true_of = |cause: &Cause| match in_present_order {
            true => expected.get(cause).copied().unwrap_or(0),
            false => self.fits.iter().filter(|fit| fit.failures.iter().any(|found| found.cause() == *cause)).count(),
        };
        let is_woken = |cause: &Cause| matches!(cause, Cause::Ports | Cause::Insufficient(_));
        let (cause, &said) = (self.message.counts.iter())
            .filter(|(cause, said)| !matches!(cause, Cause::Other(_) | Cause::NotPinned) && **said > true_of(cause))
            .min_by_key(|(cause, _)| !is_woken(cause))?;

        let reservations = Reservations::of(cluster);
        let unexplained = self.open_nodes().filter(|node| reservations.explaining(self.pod, node, cause).is_none());
        let keys = label_keys(cluster, self.pod);
        let mut changes: Vec<_> = unexplained.map(|node| last_change(node, &keys)).collect();
        if changes.len() <= self.message.unmodelled() {
            return None;
        }

        // A node that has not changed since the refusal was refused because of its pods. If that was for ports or
        // resources, only a pod's going can have freed it, and that wakes those who wait.
        let unwoken =
            self.message.count_where(|cause| *cause > Cause::Ports && !is_woken(cause) && *cause != Cause::NotPinned);
        changes.sort();
        let retry = match changes.get(unwoken).filter(|_| is_woken(cause)) {
            Some(changed) if self.refusal.at.duration_since(*changed) >= WATCH_LAG => Retry::Soon,
            changed => Retry::AtSweep(changed.copied()),
        };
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
            Retry::Soon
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

/// The node labels that can decide where `pod` fits.
fn label_keys<'a>(cluster: &'a Cluster, pod: &'a Pod) -> BTreeSet<&'a String> {
    let requirements = &pod.requirements;
    let theirs = cluster.pods.repelling().flat_map(|other| &other.requirements.anti_affinity);
    let terms = requirements.affinity.iter().chain(&requirements.anti_affinity).chain(theirs);
    let expressions = pod.node_terms.iter().flatten().flat_map(|term| &term.match_expressions);
    (requirements.node_selector.keys().chain(expressions.map(|wanted| &wanted.key)))
        .chain(requirements.spread.iter().map(|constraint| &constraint.topology_key))
        .chain(terms.map(|term| &term.topology_key))
        .collect()
}

fn last_change(node: &Node, keys: &BTreeSet<&String>) -> Timestamp {
    let labels = node.label_changes.iter().filter(|(key, _)| keys.contains(key));
    labels.map(|(_, at)| *at).fold(node.changed, Timestamp::max)
}
