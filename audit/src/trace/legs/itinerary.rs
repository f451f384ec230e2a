//! Joins the agents' legs into the ways of a connection: one for each place that it may end.

use std::{borrow::Cow, net::SocketAddr};

use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Crossing, Family, Flow, Leg};

use super::{
    atlas::{Atlas, is_own},
    between::Host,
};
use crate::{
    node::NodeView,
    trace::connection::{Connection, Destination},
};

/// The client's node, the node of a NodePort, and the node of its endpoint.
const MOST_VISITS: usize = 3;
/// So many of the pods that a client chooses among are followed.
pub(crate) const MOST_DIRECT_TARGETS: usize = 256;

/// One node's part of a way.
#[derive(Clone)]
pub(crate) struct Visit<'a> {
    pub view: NodeView<'a>,
    pub leg: Cow<'a, Leg>,
}

/// The nodes that a connection passes on its way to one target, as far as their agents have answered.
pub(crate) type Itinerary<'a> = Vec<Visit<'a>>;

/// Where the API says that the client's node should send a connection to a Service's address.
pub(crate) fn declared_endpoints(view: &NodeView<'_>, connection: &Connection) -> Vec<SocketAddr> {
    endpoints_in_api(view.cluster, view.node, connection)
}

/// The same for a node that has no view.
pub(crate) fn endpoints_in_api(cluster: &Cluster, node: &Node, connection: &Connection) -> Vec<SocketAddr> {
    let Some((service, Some(port))) = connection.service(cluster) else { return Vec::new() };
    let is_local = match service.cluster_addresses().contains(&connection.address) {
        true => service.is_local_inside,
        false => service.is_local && connection.client.node.is_none(),
    };
    let family = Family::of(connection.address);
    cluster.chosen_endpoints((service, port), family, node, is_local).into_iter().collect()
}

/// Whether something that is not read may translate a Service's address, where the node's rules do not.
pub(crate) fn has_other_proxy<'a>(atlas: &Atlas<'a>, view: &NodeView<'a>, connection: &Connection) -> bool {
    let (Some((service, _)), legs) = (connection.service(atlas.cluster), atlas.legs_of(view, connection.flow())) else {
        return false;
    };
    let is_untranslated = !legs.is_empty() && legs.iter().all(|leg| leg.target == connection.server());
    let meets_program = legs.iter().any(|leg| leg.block().is_some_and(|block| block.not_judged));
    let lacks_kube_proxy = view.proxy_mode_seen().is_none() && !view.runs_kube_proxy();
    let may_be_served = meets_program || service.has_other_proxy || view.has_replacement() || lacks_kube_proxy;
    is_untranslated && may_be_served && !is_own(view, connection.address)
}

/// The flows whose legs on the first node begin the connection's ways.
pub(crate) fn first_flows<'a>(atlas: &Atlas<'a>, view: &NodeView<'a>, connection: &Connection) -> Vec<Flow> {
    let servers = match &connection.destination {
        Destination::Pods { addresses, .. } => addresses.clone(),
        _ if has_other_proxy(atlas, view, connection) => declared_endpoints(view, connection),
        _ => Vec::new(),
    };
    let flows = servers.into_iter().take(MOST_DIRECT_TARGETS).map(|server| Flow { server, ..connection.flow() });
    Some(flows.collect::<Vec<_>>()).filter(|flows| !flows.is_empty()).unwrap_or_else(|| vec![connection.flow()])
}

/// Empty if the agent of the first node has not followed the connection.
pub(crate) fn all<'a>(atlas: &Atlas<'a>, connection: &Connection) -> Vec<Itinerary<'a>> {
    let Ok(view) = atlas.view(connection.first_node()) else { return Vec::new() };
    let mut itineraries = Vec::new();
    for flow in first_flows(atlas, &view, connection) {
        let legs = atlas.legs_of(&view, flow);
        if legs.is_empty() {
            return Vec::new();
        }
        for leg in legs {
            extend(atlas, vec![Visit { view: view.clone(), leg: Cow::Borrowed(leg) }], &mut itineraries);
        }
    }
    itineraries
}

fn extend<'a>(atlas: &Atlas<'a>, so_far: Itinerary<'a>, itineraries: &mut Vec<Itinerary<'a>>) {
    let next = next_stop(atlas, &so_far).map(|(far, crossing)| (atlas.legs_from(&far, crossing), far));
    let Some((legs, far)) = next.filter(|(legs, _)| !legs.is_empty()) else { return itineraries.push(so_far) };
    for leg in legs {
        let visit = Visit { view: far.clone(), leg: Cow::Borrowed(leg) };
        extend(atlas, so_far.iter().cloned().chain([visit]).collect(), itineraries);
    }
}

/// The node that the last leg's packet is meant for, unless a tunnel takes it elsewhere or the way is too long.
pub(crate) fn next_stop<'i, 'a>(atlas: &Atlas<'a>, itinerary: &'i [Visit<'a>]) -> Option<(NodeView<'a>, &'i Crossing)> {
    let Visit { view, leg } = itinerary.last().filter(|_| itinerary.len() < MOST_VISITS)?;
    let (name, _) = atlas.locate(view, leg.target.ip()).filter(|(name, _)| *name != view.name())?;
    let (far, crossing) = (atlas.view(name).ok()?, leg.onward()?);
    let is_for_it = crossing.tunnel.is_none() || Host { node: far.node, view: Some(&far) }.is_handed(crossing);
    is_for_it.then_some((far, crossing))
}
