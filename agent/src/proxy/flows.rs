//! Finds the tracked UDP flows to Services that go elsewhere than the rules would send a new one.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::{IpAddr, SocketAddr},
};

use portdrift_model::{Family, Frontend, Port, Protocol, ServiceFlow};

use super::routes::{Addresses, Route};
use crate::{
    conntrack::{self, Entry},
    host::Host,
    source::SourceResult,
};

const MOST_FLOWS: usize = 32;

/// Where any client of each UDP frontend may be sent.
#[derive(Default)]
pub struct UdpRoutes(BTreeMap<Frontend, UdpRoute>);

struct UdpRoute {
    endpoints: BTreeSet<SocketAddr>,
    /// The address at which packets were seen to get to its rules.
    reached_at: IpAddr,
}

impl UdpRoutes {
    pub fn add(&mut self, route: &Route) {
        let is_served = route.frontend.port.protocol == Protocol::Udp && !route.endpoints.is_empty();
        if let Some(reached_at) = route.reached_at.filter(|_| is_served) {
            let endpoints = &route.endpoints | &route.endpoints_of_node;
            self.0.insert(route.frontend, UdpRoute { endpoints, reached_at });
        }
    }
}

/// `routes` has those of each back end. Nothing is dumped if no Service takes UDP.
pub fn strays(host: &mut Host, routes: &[&UdpRoutes], addresses: &Addresses) -> SourceResult<Vec<ServiceFlow>> {
    if routes.iter().all(|it| it.0.is_empty()) {
        return Ok(Vec::new());
    }
    let routes_of = |frontend| routes.iter().filter_map(move |it| it.0.get(&frontend));
    let frontend_at = |address: IpAddr, port: Port| {
        let node_port = addresses.is_own(address).then(|| Frontend::node_port(port, Family::of(address)));
        [Frontend { port, address }].into_iter().chain(node_port).find(|it| routes_of(*it).next().is_some())
    };
    let is_stray = |entry: &Entry| {
        let Some(frontend) = frontend_at(entry.destination.ip(), Port::udp(entry.destination.port())) else {
            return false;
        };
        // A NodePort need not be served on every address, and then a new flow is not translated either.
        let may_be_unserved =
            |route: &UdpRoute| entry.receiver == entry.destination && route.reached_at != entry.destination.ip();
        !routes_of(frontend).any(|route| may_be_unserved(route) || route.endpoints.contains(&entry.receiver))
    };
    let active = conntrack::flows_where(host, is_stray)?.into_iter().filter(|(_, flow)| flow.is_active());
    let with_frontend =
        active.filter_map(|(port, flow)| Some(ServiceFlow { frontend: frontend_at(flow.destination, port)?, flow }));
    Ok(with_frontend.take(MOST_FLOWS).collect())
}
