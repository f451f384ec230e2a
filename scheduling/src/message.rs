//! Reads the scheduler's refusals, in the wording of every release from 1.11 on.

use std::collections::BTreeMap;

pub(crate) const UNBOUND_CLAIMS: &str = "pod has unbound immediate PersistentVolumeClaims";

/// A reason that the scheduler gives for a node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Cordoned,
    NodeName,
    Taint,
    NodeAffinity,
    Ports,
    /// A resource by its name. Pod slots are the resource `pods`.
    Insufficient(String),
    SpreadLabel,
    Spread,
    PodAffinity,
    PodAntiAffinity,
    ExistingAntiAffinity,
    /// The pod is pinned to other nodes. Releases differ on whether they count these at all.
    NotPinned,
    VolumeAffinity,
    VolumeZone,
    /// Any other reason, in the scheduler's words.
    Other(String),
}

/// The first phrase that a reason contains decides.
const PHRASES: &[(&str, Cause)] = &[
    ("free ports", Cause::Ports),
    ("were unschedulable", Cause::Cordoned),
    ("match the requested hostname", Cause::NodeName),
    ("match the requested node name", Cause::NodeName),
    ("had taint", Cause::Taint),
    ("had untolerated taint", Cause::Taint),
    ("didn't match node selector", Cause::NodeAffinity),
    ("didn't match Pod's node affinity", Cause::NodeAffinity),
    ("satisfy plugin(s) [NodeAffinity]", Cause::NotPinned),
    ("filtered out by the prefilter result", Cause::NotPinned),
    ("(missing required label)", Cause::SpreadLabel),
    ("topology spread constraints", Cause::Spread),
    ("existing pods anti-affinity", Cause::ExistingAntiAffinity),
    ("match pod anti-affinity rules", Cause::PodAntiAffinity),
    ("match pod affinity rules", Cause::PodAffinity),
    ("volume node affinity conflict", Cause::VolumeAffinity),
    ("PersistentVolume's node affinity", Cause::VolumeAffinity),
    ("no available volume zone", Cause::VolumeZone),
];

impl Cause {
    fn of(reason: &str) -> Self {
        if reason == "Too many pods" {
            return Self::Insufficient("pods".to_owned());
        }
        if let Some(resource) = reason.strip_prefix("Insufficient ").filter(|resource| !resource.contains(' ')) {
            return Self::Insufficient(resource.to_owned());
        }
        let known = PHRASES.iter().find(|(phrase, _)| reason.contains(phrase));
        known.map_or_else(|| Self::Other(reason.to_owned()), |(_, cause)| cause.clone())
    }

    /// Whether the model knows all that can lead to it, and so can call it untrue.
    pub fn is_disputable(&self) -> bool {
        !matches!(self, Self::NotPinned | Self::VolumeAffinity | Self::VolumeZone | Self::Other(_))
    }

    /// As a current scheduler words it.
    pub fn words(&self) -> String {
        match self {
            Self::Cordoned => "node(s) were unschedulable",
            Self::NodeName => "node(s) didn't match the requested node name",
            Self::Taint => "node(s) had untolerated taint(s)",
            Self::NodeAffinity => "node(s) didn't match Pod's node affinity/selector",
            Self::Ports => "node(s) didn't have free ports for the requested pod ports",
            Self::Insufficient(resource) if resource == "pods" => "Too many pods",
            Self::Insufficient(resource) => return format!("Insufficient {resource}"),
            Self::SpreadLabel => "node(s) didn't match pod topology spread constraints (missing required label)",
            Self::Spread => "node(s) didn't match pod topology spread constraints",
            Self::PodAffinity => "node(s) didn't match pod affinity rules",
            Self::PodAntiAffinity => "node(s) didn't match pod anti-affinity rules",
            Self::ExistingAntiAffinity => "node(s) didn't satisfy existing pods anti-affinity rules",
            Self::NotPinned => "node(s) didn't satisfy plugin(s) [NodeAffinity]",
            Self::VolumeAffinity => "node(s) didn't match PersistentVolume's node affinity",
            Self::VolumeZone => "node(s) had no available volume zone",
            Self::Other(words) => words,
        }
        .to_owned()
    }
}

/// How many nodes the scheduler refused for each reason.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// The nodes in its cache.
    pub total: usize,
    pub counts: BTreeMap<Cause, usize>,
}

impl Message {
    pub fn parse(text: &str) -> Option<Self> {
        if text.starts_with("no nodes available to schedule pods") {
            return Some(Self::default());
        }
        let (total, rest) = text.strip_prefix("0/")?.split_once(" nodes are available")?;
        let total = total.parse().ok()?;
        // After the first sentence come the preemption's own counts.
        let list = rest.trim_start_matches([':', ' ']).split(". ").next()?.trim_end_matches('.');
        let mut counts = BTreeMap::new();
        for (index, item) in list.split(", ").enumerate() {
            match item.split_once(' ').and_then(|(count, reason)| Some((count.parse::<usize>().ok()?, reason))) {
                Some((count, reason)) => {
                    let sum: &mut usize = counts.entry(Cause::of(reason)).or_default();
                    *sum = sum.saturating_add(count).min(total);
                }
                // A PreFilter plugin refuses every node at once. Any later item without a count is the tail of a
                // reason that holds a comma.
                None if index == 0 => _ = counts.insert(Cause::Other(item.to_owned()), total),
                None => {}
            }
        }
        Some(Self { total, counts })
    }

    pub fn count(&self, cause: &Cause) -> usize {
        self.counts.get(cause).copied().unwrap_or(0)
    }

    pub fn count_where(&self, wanted: impl Fn(&Cause) -> bool) -> usize {
        self.counts.iter().filter(|(cause, _)| wanted(cause)).map(|(_, count)| count).sum()
    }

    pub fn unmodelled(&self) -> usize {
        self.count_where(|cause| matches!(cause, Cause::Other(_)))
    }
}

#[cfg(test)]
mod tests {
    use super::{Cause::*, *};

    fn counts(text: &str) -> Vec<(Cause, usize)> {
        Message::parse(text).unwrap().counts.into_iter().collect()
    }

    #[test]
    fn reads_1_11_whose_counts_sum_past_the_total() {
        let text = "0/72 nodes are available: 23 node(s) didn't match node selector, 43 node(s) didn't have free ports \
                    for the requested pod ports, 45 Insufficient cpu.";
        assert_eq!(counts(text), [(NodeAffinity, 23), (Ports, 43), (Insufficient("cpu".into()), 45)]);
    }

    #[test]
    fn a_comma_in_a_taint_starts_no_item() {
        let text = "0/3 nodes are available: 1 node(s) had taint {a: b}, that the pod didn't tolerate, 1 node(s) had \
                    taint {example.com/c: }, that the pod didn't tolerate, 1 Insufficient pods.";
        assert_eq!(counts(text), [(Taint, 2), (Insufficient("pods".into()), 1)]);
    }

    #[test]
    fn the_preemption_tail_is_not_counted() {
        for tail in [". preemption:", ". no new claims to deallocate, preemption:"] {
            let text = format!(
                "0/2 nodes are available: 2 Insufficient nvidia.com/gpu{tail} 0/2 nodes are available: 2 node(s) \
                 didn't have free ports for the requested pod ports.."
            );
            assert_eq!(counts(&text), [(Insufficient("nvidia.com/gpu".into()), 2)]);
        }
    }

    #[test]
    fn unknown_reasons_are_kept_as_not_modelled() {
        let volume = Message::parse("0/2 nodes are available: 2 node(s) exceed max volume count.").unwrap();
        let prefilter = Message::parse("0/5 nodes are available: pod has unbound immediate PersistentVolumeClaims.");
        assert_eq!((volume.unmodelled(), prefilter.unwrap().unmodelled()), (2, 5));
        assert_eq!(Message::parse("running Bind plugin: timeout"), None);
    }

    #[test]
    fn each_cause_reads_back_from_its_own_words() {
        for (_, cause) in PHRASES {
            assert_eq!(&Cause::of(&cause.words()), cause);
        }
    }
}
