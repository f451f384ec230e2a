//! What to ask of which agents next. Each answer can show a further node that the connection passes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{Crossing, Leg, TraceRequest};

use super::{Connection, between::Host, sockets};
use crate::{coverage::api_objects::cache_is_live, coverage::reports::read_node, node::NodeView};

/// The first round asks the client's node, the second its endpoints' nodes, and the third follows a reply that comes
/// back by another way than its request left.
pub const TRACE_ROUNDS: usize = 3;
/// For more nodes than this, the last reports have to do.
pub const MOST_TRACED_NODES: usize = 16;
/// So many packets of other nodes are followed on one.
const MOST_CROSSINGS: usize = 256;

/// What came of asking the nodes' agents.
#[derive(Clone, Debug, Default)]
pub struct Answers {
    /// The id of the requests. With none, the last reports are used.
    pub id: Option<String>,
    /// By node, why its agent gave no answer.
    pub failures: BTreeMap<String, String>,
}

pub(super) fn view<'a>(cluster: &'a Cluster, node: &str, now: Timestamp) -> Result<NodeView<'a>, String> {
    let node = cluster.nodes.get(node).ok_or("the node is gone")?;
    cache_is_live(cluster).and_then(|()| read_node(cluster, node, now)).map_err(|gap| gap.reason)
}

/// By node, the request that holds all that is known so far. One that is answered already need not be sent again.
pub fn requests(
    cluster: &Cluster,
    connections: &[Connection],
    id: &str,
    now: Timestamp,
) -> BTreeMap<String, TraceRequest> {
    let mut requests: BTreeMap<_, _> = connections.iter().map(|it| (it.node.clone(), it.request(id))).collect();
    let most_nodes = connections.len() + MOST_TRACED_NODES;
    for connection in connections {
        let Ok(near) = view(cluster, &connection.node, now) else { continue };
        let legs = near.traced(id).into_iter().flat_map(|traced| &traced.legs).filter(|leg| leg.arrival.is_none());
        for leg in legs {
            let Some((far, crossing)) = far_node(&near, leg, now).zip(leg.onward()) else { continue };
            if !requests.contains_key(far.name()) && requests.len() < most_nodes {
                // Every request names a connection of the node's own. This one is not told.
                let own = Connection::to(cluster, far.name(), connection.port, None);
                requests.extend(own.map(|own| (own.node.clone(), own.request(id))));
            }
            if let Some(request) = requests.get_mut(far.name()) {
                add(&mut request.arrivals, crossing);
            }
            let replies = far.legs_from(id, crossing).into_iter().filter_map(Leg::back);
            for reply in replies.filter(|reply| !reply.retraces(crossing)) {
                requests.entry(connection.node.clone()).and_modify(|request| add(&mut request.replies, reply));
            }
        }
    }
    requests
}

/// The other node that `leg` ends on, unless a tunnel takes the packet elsewhere.
fn far_node<'a>(near: &NodeView<'a>, leg: &Leg, now: Timestamp) -> Option<NodeView<'a>> {
    let (name, _) = sockets::locate(near, leg.target.ip()).filter(|(name, _)| *name != near.name())?;
    let far = view(near.cluster, name, now).ok()?;
    let crossing = leg.onward()?;
    (crossing.tunnel.is_none() || Host { node: far.node, view: Some(&far) }.is_handed(crossing)).then_some(far)
}

fn add(crossings: &mut Vec<Crossing>, crossing: &Crossing) {
    if crossings.len() < MOST_CROSSINGS && !crossings.iter().any(|known| known.is_same_packet(crossing)) {
        crossings.push(crossing.clone());
    }
}
