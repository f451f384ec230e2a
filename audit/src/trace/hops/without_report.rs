//! What can be told of a connection whose node cannot be read: the API still has its endpoints and policies.

use std::{collections::BTreeSet, net::SocketAddr};

use portdrift_cluster::{
    Node,
    object::{ObjectKind, TargetPort},
};
use portdrift_model::trace::{Hop, HopState, HopStep};

use super::{builder::End, policy::Policies, unchecked, verdict::Story};
use crate::{
    coverage::api_objects::cache_is_live,
    remedy::Remedy,
    services::endpoints::{explain, port_lacks_endpoints},
    trace::{
        connection::{Connection, Destination},
        legs::{
            atlas::Atlas,
            itinerary::{MOST_DIRECT_TARGETS, endpoints_in_api},
        },
    },
    words::{count, some_of},
};

/// The story, and what it does not cover. `reason` says why `node` cannot be read.
pub(crate) fn tell(atlas: &Atlas<'_>, connection: &Connection, node: &str, reason: String) -> (Story, Vec<String>) {
    if let Some(story) = without_endpoints(atlas, connection, node) {
        return (story, Vec::new());
    }
    let words = format!("could not be traced on {node}: {reason}");
    let hop = Hop { node: node.to_owned(), step: HopStep::Address, state: HopState::Unknown, detail: reason };
    let mut story = Story::of(hop, Remedy::default());
    story.end.words = words;

    let mut not_checked = Vec::new();
    if connection.client.node.is_none() {
        not_checked.push(unchecked::CLIENTS_NETWORK.to_owned());
    }
    let targets = targets(atlas, connection);
    if connection.service(atlas.cluster).is_some() && !targets.is_empty() {
        let detail = format!("the API gives {}: {}", count(targets.len(), "endpoint"), some_of(&targets));
        story.hops.push(Hop { node: node.to_owned(), step: HopStep::Service, state: HopState::Ok, detail });
        story.warnings.extend(undeclared_target_port(atlas, connection));
    }
    let policies: Vec<_> = targets.iter().map(|&target| Policies::in_api(atlas, connection, target)).collect();
    if !policies.is_empty() {
        not_checked.extend(unchecked::other_policies(atlas.cluster));
    }
    add_policies(&mut story, node, &policies);
    (story, not_checked)
}

/// A Service with no ready endpoint answers nobody, whatever the nodes' rules are.
fn without_endpoints(atlas: &Atlas<'_>, connection: &Connection, node: &str) -> Option<Story> {
    let cluster = atlas.cluster;
    let (service, port) = connection.service(cluster)?;
    let is_current = |kind| cluster.unread_in(kind, &service.namespace).is_none();
    let is_known = cache_is_live(cluster).is_ok()
        && cluster.knows_endpoints_in(&service.namespace)
        && [ObjectKind::Pod, ObjectKind::EndpointSlice].into_iter().all(is_current);
    if !is_known || service.has_other_proxy || !port_lacks_endpoints(cluster, service, port?) {
        return None;
    }
    let (cause, remedy) = explain(service, port, cluster.pods.all());
    let detail = format!("Service {} has no ready endpoint: it {cause}", service.key());
    Some(Story::of(Hop { node: node.to_owned(), step: HopStep::Service, state: HopState::Broken, detail }, remedy))
}

/// With no sockets to look at, the ports that the pods declare are the only sign of a wrong `targetPort`.
fn undeclared_target_port(atlas: &Atlas<'_>, connection: &Connection) -> Option<String> {
    let (service, port) = connection.service(atlas.cluster)?;
    let Some(TargetPort::Number(number)) = port?.target_port else { return None };
    let pods = atlas.cluster.pods.all().filter(|pod| pod.ready && service.selects(pod));
    let declared: BTreeSet<_> = pods.flat_map(|pod| &pod.requirements.container_ports).map(|(port, _)| *port).collect();
    let is_undeclared = !declared.is_empty() && !declared.contains(&port?.numbered(number));
    is_undeclared
        .then(|| format!("the Service's targetPort is {number}, but its pods declare only {}", some_of(declared)))
}

/// Where the API says that the connection leads.
fn targets(atlas: &Atlas<'_>, connection: &Connection) -> Vec<SocketAddr> {
    let mut targets = match &connection.destination {
        Destination::Service(_) => {
            let hidden = Node { name: connection.first_node().to_owned(), ..Node::default() };
            let node = atlas.cluster.nodes.get(&hidden.name).or(atlas.cluster.hidden_nodes().map(|_| &hidden));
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
