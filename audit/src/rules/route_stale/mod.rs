//! `RouteStale`: a node's way to another node's pods is missing or wrong, or two nodes claim the same range or address.
//!
//! It looks at the whole cluster at once, so that a cause which many nodes show is one finding.

mod announcements;
mod conflicts;
mod ways;

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, object::ObjectKind};
use portdrift_model::drift::Topic;

use crate::{
    coverage::{
        api_objects::all_listed,
        reports::check_agent,
        unknown::{Checked, Subjects, Unknown, gap},
    },
    findings::output::RuleOutput,
    node::NetworkReport,
    routes::{
        holdings::{Comparer, Holder},
        ranges,
        suspects::Comparison,
    },
    rules::knowledge::Knowledge,
};

const ROUTED_ELSEWHERE: &str = "the way between nodes, as no node has a route of its own to another node's pods";
const TOO_DIFFERENT: &str = "the routes between nodes, as most nodes' routes differ from the API in too many places";

pub(super) fn check(cluster: &Cluster, known: &Knowledge<'_>, now: Timestamp, out: &mut RuleOutput) -> Checked {
    if cluster.nodes.len() < 2 {
        return Ok(());
    }
    all_listed(cluster, ObjectKind::Node).and(all_listed(cluster, ObjectKind::Pod)).map_err(Unknown::unlisted)?;
    let ranges = ranges::all(cluster);
    let holders = holders(cluster, &Comparer::new(&ranges), now, out);
    let comparison = Comparison::new(&ranges, &holders);
    let contested = conflicts::check(cluster, &comparison, out);
    if holders.is_empty() {
        return Ok(());
    }
    if !comparison.is_clear() {
        out.coverage.not_judged.insert(TOO_DIFFERENT.to_owned());
        return Err(Unknown::unlisted(gap(None, "pod-network", &format!("portdrift cannot judge {TOO_DIFFERENT}"))));
    }
    if !comparison.has_own_routes() {
        out.coverage.not_judged.extend(ranges.iter().any(|it| it.has_pods).then(|| ROUTED_ELSEWHERE.to_owned()));
        return Ok(());
    }
    if cluster.nodes.values().filter(|node| node.ready == Some(true)).all(|node| comparison.holder_of(node).is_some()) {
        out.coverage.checked.push(Topic::Routes);
    }
    announcements::check(cluster, &comparison, now, out);
    ways::check(cluster, &comparison, &comparison.suspects(|range| contested.contains(&range)), known, now, out);
    Ok(())
}

/// The nodes whose routes were read. The findings that rest on any other node are unknown.
fn holders<'a>(
    cluster: &'a Cluster,
    comparer: &Comparer<'_, 'a>,
    now: Timestamp,
    out: &mut RuleOutput,
) -> Vec<Holder<'a>> {
    let mut holders = Vec::new();
    for node in cluster.nodes.values() {
        let subjects = || Subjects::OnNodes(Arc::new(BTreeSet::from([node.name.clone()])));
        out.on(subjects, |_| {
            // The node's own audit lists that gap.
            check_agent(cluster, node, now).map_err(Unknown::unlisted)?;
            holders.push(comparer.holder(node, NetworkReport::of(cluster, node)?));
            Ok(())
        });
    }
    holders
}
