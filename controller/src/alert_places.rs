//! The nodes and namespaces that alerts name. Each is a series, so their number is capped.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use portdrift_model::{Finding, Kind, Severity};

/// A fault on every node must not make a series, and an alert, for each.
const MOST_PLACES: usize = 100;

/// The labels of one alert. A missing node or namespace is empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Place<'a> {
    pub kind: Kind,
    pub severity: Severity,
    pub node: &'a str,
    pub namespace: &'a str,
}

#[derive(Debug, Default)]
pub(crate) struct AlertPlaces<'a> {
    /// How many findings each place has.
    pub named: BTreeMap<Place<'a>, i64>,
    /// How many findings have a place that did not fit.
    pub not_named: BTreeMap<(Kind, Severity), i64>,
}

impl<'a> AlertPlaces<'a> {
    /// The cap drops the mildest, and of those the newest, so that a new finding takes no alert's series.
    pub fn of(findings: impl Iterator<Item = &'a Finding>) -> Self {
        let mut alerting: Vec<_> = findings.filter(|finding| finding.severity > Severity::Info).collect();
        alerting.sort_by_key(|finding| (Reverse(finding.severity), finding.since));
        // Every finding gets one place before any gets a second.
        let firsts = alerting.iter().filter_map(|finding| places(finding).next());
        let mut chosen = BTreeSet::new();
        for place in firsts.chain(alerting.iter().flat_map(|finding| places(finding))) {
            chosen.insert(place);
            if chosen.len() == MOST_PLACES {
                break;
            }
        }
        let mut result = Self::default();
        for finding in alerting {
            let own: BTreeSet<_> = places(finding).collect();
            own.intersection(&chosen).for_each(|place| *result.named.entry(*place).or_default() += 1);
            if !own.is_subset(&chosen) {
                *result.not_named.entry((finding.kind, finding.severity)).or_default() += 1;
            }
        }
        result
    }
}

/// One for each victim that is hurt enough to alert, and is not ignored.
fn places(finding: &Finding) -> impl Iterator<Item = Place<'_>> {
    let listed = finding.open_victims().map(|victim| (victim.severity, victim.node.as_deref(), victim.namespace()));
    let unlisted = finding.more_affected.iter().filter(|more| more.ignored_because.is_none());
    let unlisted = unlisted.map(|more| (more.severity, more.node.as_deref(), more.namespace.as_deref()));
    // A fault that hurts only Services is its node's to mend.
    let is_of_node = finding.pod.is_none() && finding.node.is_some();
    let of_node = is_of_node.then_some((finding.severity, finding.node.as_deref(), None));
    of_node.into_iter().chain(listed).chain(unlisted).filter(|(severity, ..)| *severity > Severity::Info).map(
        |(severity, node, namespace)| Place {
            kind: finding.kind,
            severity,
            node: node.unwrap_or_default(),
            namespace: namespace.unwrap_or_default(),
        },
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn finding(affects: Vec<Value>) -> Finding {
        let finding = json!({"id": "a", "group": "a", "kind": "PortBlocked", "severity": "warning", "confidence": "confirmed",
            "since": "2027-01-01T00:00:00Z", "summary": "", "evidence": [], "remedy": "", "affects": affects});
        serde_json::from_value(finding).unwrap()
    }

    fn victim(namespace: &str, severity: &str) -> Value {
        json!({"node": "n1", "pod": {"namespace": namespace, "name": "web"}, "severity": severity})
    }

    fn namespaces<'a>(places: &AlertPlaces<'a>) -> Vec<&'a str> {
        places.named.keys().map(|place| place.namespace).collect()
    }

    #[test]
    fn each_team_that_is_hurt_has_its_alert() {
        let mut accepted = victim("lab", "warning");
        accepted["ignoredBecause"] = "closed on purpose".into();
        let finding =
            finding(vec![victim("shop", "warning"), victim("pay", "warning"), victim("docs", "info"), accepted]);
        let places = AlertPlaces::of([&finding].into_iter());
        assert_eq!((namespaces(&places), places.not_named.len()), (vec!["pay", "shop"], 0));
    }

    #[test]
    fn a_finding_that_hurts_only_a_service_alerts_for_its_node_too() {
        let victim = json!({"node": "n1", "service": {"namespace": "shop", "name": "web"}, "severity": "warning"});
        let finding = Finding { node: Some("n1".into()), ..finding(vec![victim]) };
        assert_eq!(namespaces(&AlertPlaces::of([&finding].into_iter())), ["", "shop"]);
    }

    #[test]
    fn a_finding_with_many_victims_leaves_another_its_alert_and_is_counted_as_cut() {
        let wide = finding((0..150).map(|team| victim(&format!("team{team}"), "warning")).collect());
        let narrow = finding(vec![victim("pay", "warning")]);
        let places = AlertPlaces::of([&wide, &narrow].into_iter());
        assert_eq!(places.named.len(), MOST_PLACES);
        assert!(namespaces(&places).contains(&"pay"));
        assert_eq!(places.not_named, [((Kind::PortBlocked, Severity::Warning), 1)].into());
    }
}
