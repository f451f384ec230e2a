//! Compares a node's reading of kube-proxy's rules with the Services and endpoints of the API.
//!
//! A rollout is never staleness: a frontend is judged only if it had been still for a while when the rules were read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Expected, Node, ProxyFeatures};
use portdrift_model::{Family, Frontend, Proxy, ProxyEntry, ProxyMode};

/// A frontend whose rule is missing, left over, or leads to other endpoints than it should.
pub(crate) struct Mismatch<'a> {
    pub frontend: Frontend,
    /// Its Service's `namespace/name`, if the API or the rule tells it.
    pub service: Option<&'a str>,
    pub found: Option<&'a ProxyEntry>,
    /// When the API last changed it, where that is known.
    pub changed: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct ProxyDiff<'a> {
    /// The one that has been wrong for longest first.
    pub wrong: Vec<Mismatch<'a>>,
    /// Frontends that have changed lately, and are not seen to be right.
    pub changing: Vec<Frontend>,
    /// Groups whose sum differs though all in them was still. Only a list can say which frontend it is.
    pub differing_groups: Vec<u8>,
    /// Groups whose sum differs, and says nothing because something in them has changed.
    pub changing_groups: Vec<u8>,
}

impl<'a> ProxyDiff<'a> {
    /// A frontend that has changed after `still_since` is not judged.
    pub fn of(cluster: &'a Cluster, node: &Node, proxy: &'a Proxy, mode: ProxyMode, still_since: Timestamp) -> Self {
        let features = ProxyFeatures::possible(node, mode);
        let digest =
            |frontend, expected: &Expected, features| cluster.expected_digest(frontend, expected, node, features);
        let mut listed: BTreeMap<_, _> = proxy.entries.iter().map(|entry| (entry.frontend, entry)).collect();
        let (mut diff, mut sums, mut is_changing) = (Self::default(), [0; Frontend::GROUPS], [false; Frontend::GROUPS]);
        // kube-proxy may run in one family of a dual-stack cluster.
        let served = cluster.frontends.iter().filter(|(it, _)| proxy.families.contains(&Family::of(it.address)));
        for (frontend, expected) in served {
            let is_still = expected.changed <= still_since && !expected.is_ambiguous();
            let group = usize::from(expected.group);
            if proxy.lists(expected.group) {
                let found = listed.remove(&frontend);
                if features.iter().any(|it| digest(frontend, expected, *it) == found.map_or(0, |entry| entry.digest)) {
                    continue;
                }
                let service = expected.service().or(found.and_then(|entry| entry.service.as_deref()));
                match is_still {
                    true => diff.wrong.push(Mismatch { frontend, service, found, changed: Some(expected.changed) }),
                    false => diff.changing.push(frontend),
                }
            } else if proxy.left_out.binary_search(&frontend).is_ok() {
                diff.changing.push(frontend);
            } else {
                sums[group] = Frontend::add_digests(sums[group], digest(frontend, expected, features[0]));
                is_changing[group] |= !is_still;
            }
        }
        let left_over = listed.into_values();
        diff.wrong.extend(left_over.map(|it| Mismatch {
            frontend: it.frontend,
            service: it.service.as_deref(),
            found: Some(it),
            changed: None,
        }));
        diff.wrong.sort_by_key(|mismatch| (mismatch.changed, mismatch.frontend));
        for ((group, found), sum) in (0..).zip(&proxy.digests).zip(sums) {
            match is_changing[usize::from(group)] {
                _ if *found == sum || proxy.lists(group) => {}
                true => diff.changing_groups.push(group),
                false => diff.differing_groups.push(group),
            }
        }
        diff
    }
}

/// What the next request should leave out of the sums, in order: all that is not still, the latest changes first.
pub(crate) fn left_out(cluster: &Cluster, still_since: Timestamp) -> Vec<Frontend> {
    // Each takes 70 bytes in the request, and again in the answer.
    const MOST: usize = 256;
    let mut changing: Vec<_> =
        cluster.frontends.iter().filter(|(_, it)| it.changed > still_since || it.is_ambiguous()).collect();
    changing.sort_by_key(|(_, expected)| std::cmp::Reverse(expected.changed));
    let mut frontends: Vec<_> = changing.into_iter().take(MOST).map(|(frontend, _)| frontend).collect();
    frontends.sort();
    frontends
}
