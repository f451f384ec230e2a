//! Compares the scheduler's refusal with the model, and tells an old message from a stale cache.

use std::{collections::BTreeSet, rc::Rc};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{Cluster, Node, Pod, Refusal, Version, object::ObjectKind};

use crate::{Cause, Message, Placement, Placements, selects_namespaces, unexplained, unmodelled};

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
    pub fits: Rc<Placement<'a>>,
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
    pub fn of(placements: &Placements<'a>, pod: &'a Pod) -> Option<Self> {
        let (cluster, refusal) = (placements.cluster, pod.refusal()?);
        let (message, fits) = (Message::parse(&refusal.message)?, placements.of(pod));
        let unmodelled = unmodelled(cluster, pod, &fits);
        let mut judgement = Self { pod, refusal, message, fits, dispute: None, unmodelled };
        // Another scheduler has its own filters, and a nominated pod is only waiting for its victims.
        if cluster.other_scheduler(pod).is_none() && pod.nominated().is_none() && judgement.unmodelled.is_empty() {
            judgement.dispute = judgement.wrong_refusal(placements).or_else(|| judgement.wrong_node_count(placements));
        }
        Some(judgement)
    }

    pub fn open_nodes(&self) -> impl Iterator<Item = &'a Node> {
        self.fits.open.iter().copied()
    }

    /// Whether the message counts no more nodes for any reason than the cluster has for it.
    pub fn is_message_true(&self) -> bool {
        let mut modelled = self.message.counts.iter().filter(|(cause, _)| cause.is_disputable());
        modelled.all(|(cause, said)| self.fits.expected.get(cause).is_some_and(|expected| said <= expected))
    }

    fn wrong_refusal(&self, placements: &Placements<'a>) -> Option<(Dispute, Retry)> {
        let cluster = placements.cluster;
        let lacks_namespaces = cluster.namespaces.is_empty() || cluster.missing(ObjectKind::Namespace).is_some();
        let excused: usize = unexplained(&self.message, &self.fits).map(|(_, nodes)| nodes).sum();
        if self.fits.open.len() <= excused || (lacks_namespaces && selects_namespaces(cluster, self.pod)) {
            return None;
        }
        let in_present_order = cluster.version() >= PRESENT_ORDER;
        let true_of = |cause: &Cause| match in_present_order {
            true => self.fits.expected.get(cause).copied().unwrap_or(0),
            false => self.fits.iter().filter(|fit| fit.failures.iter().any(|found| found.cause() == *cause)).count(),
        };
        let is_woken = |cause: &Cause| matches!(cause, Cause::Ports | Cause::Insufficient(_));
        let (cause, &said) = (self.message.counts.iter())
            .filter(|(cause, said)| cause.is_disputable() && **said > true_of(cause))
            .min_by_key(|(cause, _)| !is_woken(cause))?;

        let mut changes = self.fits.changes.borrow_mut();
        let key = (cause.clone(), self.pod.requirements.requests.clone());
        let changes = changes.entry(key).or_insert_with(|| self.last_changes(placements, cause));
        if changes.len() <= excused {
            return None;
        }

        // A node that has not changed since the refusal was refused because of its pods. If that was for ports or
        // resources, only a pod's going can have freed it, and that wakes those who wait.
        let unwoken = self.message.count_where(|it| *it > Cause::Ports && !is_woken(it) && it.is_disputable());
        let retry = match changes.get(unwoken + excused).filter(|_| is_woken(cause)) {
            Some(changed) if self.refusal.at.duration_since(*changed) >= WATCH_LAG => Retry::Soon,
            changed => Retry::AtSweep(changed.copied()),
        };
        Some((Dispute::Refuses { cause: cause.clone(), said, true_of: true_of(cause) }, retry))
    }

    fn last_changes(&self, placements: &Placements<'a>, cause: &Cause) -> Vec<Timestamp> {
        let keys = label_keys(placements.cluster, self.pod);
        // Its volumes may read any label.
        let matters = |key: &String| keys.contains(key.as_str()) || !self.pod.claims().is_empty();
        let last_change = |node: &Node| {
            let labels = node.label_changes.iter().filter(|(key, _)| matters(key));
            labels.map(|(_, at)| *at).fold(node.changed, Timestamp::max)
        };
        let is_free = |node: &&Node| placements.reservations().explaining(self.pod, node, cause).is_none();
        let mut changes: Vec<_> = self.open_nodes().filter(is_free).map(last_change).collect();
        changes.sort();
        changes
    }

    fn wrong_node_count(&self, placements: &Placements<'a>) -> Option<(Dispute, Retry)> {
        let cluster = placements.cluster;
        let (said, actual) = (self.message.total, cluster.nodes.len());
        // A Reserve or Permit plugin says `0/1`, whatever the cluster's size.
        if said == actual || (said == 1 && self.message.unmodelled() > 0) {
            return None;
        }
        let changed = if said > actual { cluster.last_removal } else { placements.last_node_added() };
        let retry = if self.refusal.at.duration_since(changed) >= WATCH_LAG {
            Retry::Soon
        } else {
            Retry::AtSweep(Some(changed))
        };
        Some((Dispute::NodeCount { said, actual }, retry))
    }
}

/// The node labels that can decide where `pod` fits.
fn label_keys<'a>(cluster: &'a Cluster, pod: &'a Pod) -> BTreeSet<&'a str> {
    let requirements = &pod.requirements;
    let theirs = cluster.pods.repelling().flat_map(|other| &other.requirements.anti_affinity);
    let terms = requirements.affinity.iter().chain(&requirements.anti_affinity).chain(theirs);
    let expressions = pod.node_terms.iter().flatten().flat_map(|term| &term.match_expressions);
    expressions
        .map(|wanted| &wanted.key)
        .chain(requirements.spread.iter().map(|constraint| &constraint.topology_key))
        .chain(terms.map(|term| &term.topology_key))
        .map(String::as_str)
        .chain(requirements.node_selector.keys())
        .collect()
}
