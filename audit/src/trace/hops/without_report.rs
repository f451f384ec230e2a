//! What can be told of a connection whose node cannot be read: the API still says what the policies mean for it.

use std::{collections::BTreeSet, net::SocketAddr};

use portdrift_model::trace::{Hop, HopState, HopStep};

use super::{builder::End, policy::Policies, unchecked, verdict::Story};
use crate::{
    remedy::Remedy,
    trace::{
        connection::{Connection, Destination},
        legs::{
            atlas::Atlas,
            itinerary::{MOST_DIRECT_TARGETS, endpoints_in_api},
        },
    },
};

/// The story, and what it does not cover. `reason` says why `node` cannot be read.
pub(crate) fn tell(atlas: &Atlas<'_>, connection: &Connection, node: &str, reason: String) -> (Story, Vec<String>) {
    let words = format!("could not be traced on {node}: {reason}");
    let hop = Hop { node: node.to_owned(), step: HopStep::Address, state: HopState::Unknown, detail: reason };
    let mut story = Story::of(hop, Remedy::default());
    story.end.words = words;

    let mut not_checked = Vec::new();
    if connection.client.node.is_none() {
        not_checked.push(unchecked::CLIENTS_NETWORK.to_owned());
    }
    let targets = targets(atlas, connection);
    let policies: Vec<_> = targets.iter().map(|&target| Policies::in_api(atlas, connection, target)).collect();
    if !policies.is_empty() {
        not_checked.extend(unchecked::other_policies(atlas.cluster));
    }
    add_policies(&mut story, node, &policies);
    (story, not_checked)
}

/// Where the API says that the connection leads.
fn targets(atlas: &Atlas<'_>, connection: &Connection) -> Vec<SocketAddr> {
    let mut targets = match &connection.destination {
        Destination::Service(_) => {
            let node = atlas.cluster.nodes.get(connection.first_node());
            node.map(|node| endpoints_in_api(atlas.cluster, node, connection)).unwrap_or_default()
        }
        Destination::Pods { addresses, .. } => addresses.clone(),
        Destination::Elsewhere => vec![connection.server()],
        // Only the node's rules say where its ports lead, and no policy applies inside a pod.
        Destination::Node | Destination::Loopback => Vec::new(),
    };
    targets.truncate(MOST_DIRECT_TARGETS);
    targets
}

/// Tells the policies of the target that fares worst. `all` has those of each target.
fn add_policies(story: &mut Story, node: &str, all: &[Policies]) {
    let denied: Vec<_> = all.iter().filter(|policies| policies.denials().next().is_some()).collect();
    let doubted = all.iter().find(|policies| policies.doubt().is_some());
    let Some(worst) = denied.first().copied().or(doubted).or(all.first()) else { return };
    let hop = |node: &str, state, detail| Hop { node: node.to_owned(), step: HopStep::Policy, state, detail };

    story.hops.extend(worst.consents().map(|(node, detail)| hop(node, HopState::Ok, detail)));
    story.hops.extend(worst.doubt().map(|why| hop(node, HopState::Unknown, why.to_owned())));
    let (mut remedy, mut causes) = (Remedy::default(), BTreeSet::new());
    for denial in worst.denials() {
        story.hops.push(hop(&denial.node, HopState::Unknown, denial.unconfirmed()));
        remedy = remedy.then(denial.remedy);
        causes.insert(denial.text);
    }
    if causes.is_empty() {
        return;
    }
    let share = match denied.len() < all.len() {
        true => format!(" at {} of {} endpoints", denied.len(), all.len()),
        false => String::new(),
    };
    let detail = Vec::from_iter(causes).join(". Also, ");
    let words = format!("is forbidden by policy{share}: {detail}. Whether that is enforced could not be read");
    story.end = End { words, detail, remedy: remedy.text(), ..story.end.clone() };
}
