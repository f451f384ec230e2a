//! What is wrong with a node on the way as a whole, whatever its rules and routes say.

use std::collections::BTreeSet;

use portdrift_model::{
    ConntrackLevel, printable,
    trace::{Hop, HopState, HopStep},
};

use super::builder::End;
use crate::{
    remedy::conntrack::{describe_pressure, raise_limit},
    trace::legs::itinerary::Visit,
};

/// A warning for each node on the way that is NotReady.
pub(crate) fn not_ready(visits: &[Visit<'_>]) -> BTreeSet<String> {
    let nodes = visits.iter().map(|visit| visit.view.node);
    nodes.filter_map(|node| Some(printable(&format!("{} is NotReady: {}", node.name, node.why_not_ready()?)))).collect()
}

/// The fullest conntrack table on the way, if it has no room for a new connection.
pub(crate) fn full_table(visits: &[Visit<'_>]) -> Option<(Hop, End)> {
    let pressures = visits.iter().filter_map(|visit| Some((&visit.view, visit.view.conntrack_pressure().ok()??)));
    let (view, pressure) = pressures.max_by_key(|(_, pressure)| pressure.level)?;
    let (state, words) = match pressure.level {
        ConntrackLevel::NearlyFull => return None,
        ConntrackLevel::Full => (HopState::Unknown, "may fail"),
        ConntrackLevel::Dropping => (HopState::Broken, "fails some or all of the time"),
    };
    let detail = describe_pressure(view.name(), pressure);
    let hop = Hop { node: view.name().to_owned(), step: HopStep::Conntrack, state, detail };
    let end = End::of(&hop, raise_limit(view.node, pressure.limit));
    let end = End { words: format!("{words}: {}", hop.detail), is_partial: true, ..end };
    Some((hop, end))
}
