//! Compares what is published with what the model knows to be true.

use std::collections::{BTreeMap, BTreeSet};

use portdrift_model::{Finding, Kind};

use super::model::{Fault, Model};
use crate::{
    objects::{NOW, at},
    rig::Rig,
};

/// A fault may be repaired between the scan that confirms it and the step that publishes it.
const CONFIRMATION_SECONDS: i64 = 12;

#[derive(Default)]
pub struct Oracle {
    /// The last second at which each fault stood.
    stood: BTreeMap<Fault, i64>,
    /// The second since which each fault stands without a break.
    standing_since: BTreeMap<Fault, i64>,
    /// The last second at which each node's agent hung.
    hung: BTreeMap<String, i64>,
    listed: BTreeMap<String, Finding>,
    published: usize,
}

fn fault_of(finding: &Finding) -> Fault {
    // An orphan's port can be cut from the report, and its pod's name has it too.
    let named = || finding.summary.strip_prefix("shop/p")?.split(' ').next()?.parse().ok();
    (finding.kind, finding.port.as_ref().map(|port| port.number).or_else(named).unwrap_or(0))
}

impl Oracle {
    pub fn check(&mut self, model: &Model, rig: &Rig) {
        let (now, result) = (rig.second, rig.result());
        self.stood.extend(model.faults.iter().map(|fault| (*fault, now)));
        self.standing_since.retain(|fault, _| model.faults.contains(fault));
        model.faults.iter().for_each(|fault| _ = self.standing_since.entry(*fault).or_insert(now));
        self.hung.extend(rig.server.silent.iter().map(|node| (node.clone(), now)));
        let listed: BTreeMap<_, _> =
            result.findings.into_iter().map(|it| (it.finding.id.clone(), it.finding)).collect();
        for finding in listed.values().filter(|finding| !self.listed.contains_key(&finding.id)) {
            let last_true = match finding.kind {
                Kind::AgentSilent => self.hung.get(finding.node.as_ref().unwrap()),
                // An orphan's rule outlives its pod too. Only the runtime can tell the two apart, and the finding says so.
                Kind::LeakedMapping if finding.evidence.iter().any(|it| it.detail.contains("may still be running")) => {
                    let (_, port) = fault_of(finding);
                    self.stood.get(&(Kind::LeakedMapping, port)).max(self.stood.get(&(Kind::OrphanSandbox, port)))
                }
                _ => self.stood.get(&fault_of(finding)),
            };
            let is_true = last_true.is_some_and(|second| now - second <= CONFIRMATION_SECONDS);
            assert!(is_true, "a false finding at second {}: {finding:#?}", now - NOW);
            self.published += 1;
        }
        // A fault that was repaired and planted again is a new one, and the old one's finding may rightly end.
        let stands = |finding: &&Finding| {
            self.standing_since.get(&fault_of(finding)).is_some_and(|since| at(*since) <= finding.since)
        };
        for earlier in self.listed.values().filter(stands) {
            let since = listed.get(&earlier.id).map(|finding| finding.since.as_second());
            assert_eq!(
                since,
                Some(earlier.since.as_second()),
                "resolved at second {} while it stands: {earlier:#?}",
                now - NOW
            );
        }
        for not_seen in listed.values().filter_map(|finding| finding.not_seen.as_ref()) {
            assert!(result.gaps.contains(&not_seen.gap), "{not_seen:?} is not among the gaps");
        }
        self.listed = listed;
    }

    /// Gives the number of findings that were published.
    pub fn check_at_rest(&self, model: &Model, rig: &Rig) -> usize {
        let listed: BTreeSet<_> = self.listed.values().map(fault_of).collect();
        assert_eq!(listed, model.faults, "at rest, the findings differ from the lasting faults");
        assert_eq!(rig.result().gaps, [], "at rest, gaps remain");
        self.published
    }
}
