//! What is wrong with a node on the way as a whole, whatever its rules and routes say.

use std::collections::BTreeSet;

use portdrift_model::printable;

use crate::trace::legs::itinerary::Visit;

/// A warning for each node on the way that is NotReady.
pub(crate) fn not_ready(visits: &[Visit<'_>]) -> BTreeSet<String> {
    let nodes = visits.iter().map(|visit| visit.view.node);
    nodes.filter_map(|node| Some(printable(&format!("{} is NotReady: {}", node.name, node.why_not_ready()?)))).collect()
}
