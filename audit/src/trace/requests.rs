//! What to ask of which agents next. Each answer can show a further node that a connection passes.

use std::{borrow::Cow, collections::BTreeMap};

use jiff::Timestamp;
use portdrift_cluster::Cluster;
use portdrift_model::{Crossing, TraceRequest};

use super::{
    aim::attempt::Attempt,
    asked::plan::Plan,
    connection::Connection,
    legs::{
        atlas::{Answers, Atlas},
        itinerary::{Visit, first_flows, next_stop},
    },
};

/// The first round asks the client's node, and the second its endpoints' nodes. Further ones follow a name server that
/// was not expected, a third node, and a reply that comes back by another way than its request left.
pub const TRACE_ROUNDS: usize = 6;
/// So many nodes are asked in one trace.
const MOST_ASKED_NODES: usize = 80;
/// So many packets of other nodes are followed on one.
const MOST_CROSSINGS: usize = 256;

struct Requests<'r, 'a> {
    atlas: &'r Atlas<'a>,
    id: &'r str,
    by_node: BTreeMap<String, TraceRequest>,
}

/// By node, the request that holds all that is known so far. One that is answered already need not be sent again.
pub fn requests(cluster: &Cluster, plan: &Plan, id: &str, now: Timestamp) -> BTreeMap<String, TraceRequest> {
    let answers = Answers { id: Some(id.to_owned()), ..Answers::default() };
    let atlas = Atlas::new(cluster, &answers, now);
    let mut requests = Requests { atlas: &atlas, id, by_node: BTreeMap::new() };
    let attempts: Vec<_> = plan.tries.iter().map(|each| (&each.node, Attempt::of(&atlas, each))).collect();
    for (node, attempt) in &attempts {
        if let Some((lookup, request)) = attempt.lookup.as_ref().and_then(|it| Some((it, requests.of(node)?))) {
            request.resolvers.push(lookup.pod_uid.clone());
            request.name.clone_from(&lookup.name);
        }
        attempt.connections().for_each(|connection| requests.begin(connection));
    }
    // The first nodes have their place by now, so the far ones cannot crowd them out.
    attempts.iter().flat_map(|(_, attempt)| attempt.connections()).for_each(|connection| requests.follow(connection));
    requests.by_node
}

impl<'a> Requests<'_, 'a> {
    fn of(&mut self, node: &str) -> Option<&mut TraceRequest> {
        let has_room = self.by_node.len() < MOST_ASKED_NODES || self.by_node.contains_key(node);
        let empty = || TraceRequest { id: self.id.to_owned(), ..TraceRequest::default() };
        has_room.then(|| self.by_node.entry(node.to_owned()).or_insert_with(empty))
    }

    fn begin(&mut self, connection: &Connection) {
        let node = connection.first_node();
        let further = self.atlas.view(node).map(|view| first_flows(self.atlas, &view, connection));
        let Some(request) = self.of(node) else { return };
        for flow in [connection.flow()].into_iter().chain(further.unwrap_or_default()) {
            if !request.flows.contains(&flow) {
                request.flows.push(flow);
            }
        }
    }

    fn follow(&mut self, connection: &Connection) {
        let Ok(view) = self.atlas.view(connection.first_node()) else { return };
        for flow in first_flows(self.atlas, &view, connection) {
            for leg in self.atlas.legs_of(&view, flow) {
                self.follow_on(&mut vec![Visit { view: view.clone(), leg: Cow::Borrowed(leg) }]);
            }
        }
    }

    fn follow_on(&mut self, so_far: &mut Vec<Visit<'a>>) {
        let Some((far, crossing)) = next_stop(self.atlas, so_far).map(|(far, it)| (far, it.clone())) else { return };
        let Some(request) = self.of(far.name()) else { return };
        add(&mut request.arrivals, &crossing);
        let home = so_far.last().map(|visit| visit.view.name()).unwrap_or_default();
        for leg in self.atlas.legs_from(&far, &crossing) {
            if let Some((reply, request)) = leg.back().filter(|reply| !reply.retraces(&crossing)).zip(self.of(home)) {
                add(&mut request.replies, reply);
            }
            so_far.push(Visit { view: far.clone(), leg: Cow::Borrowed(leg) });
            self.follow_on(so_far);
            so_far.pop();
        }
    }
}

fn add(crossings: &mut Vec<Crossing>, crossing: &Crossing) {
    if crossings.len() < MOST_CROSSINGS && !crossings.iter().any(|known| known.is_same_packet(crossing)) {
        crossings.push(crossing.clone());
    }
}
