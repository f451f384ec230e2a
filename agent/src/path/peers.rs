//! Sums up the node's routes to other nodes' pods, and follows a packet to each range that is in question.

use std::{
    collections::BTreeSet,
    io,
    net::{IpAddr, SocketAddr},
};

use ipnet::IpNet;
use portdrift_model::{
    Family, FollowedRange, MOST_FOLLOWED_RANGES, PeerRoutes, Port, Scan, SketchKey, typical_address,
};

use super::{
    network::Network,
    question::Question,
    route_table::{self, ListedRoute, Purpose},
    routes::{Lookup, Route, Routes},
    tracer::{Tracer, Unfollowed},
    trial::Trial,
    wire::{LinkReader, Neighbour, PodNetworks},
};
use crate::{
    ipvs::Servers,
    links::{
        Links,
        default_route::far_away,
        device::{Device, Kind},
    },
};

/// The kernel's answers are kept while they are in use, so thousands of routes are looked up in batches.
const BATCH: usize = 256;
const MOST_SUBNETS: usize = 4;
const ANY_PORT: Port = Port::udp(9);

pub fn read(scan: &Scan, links: &Links, pod_networks: &mut PodNetworks, asked: &[IpNet]) -> io::Result<PeerRoutes> {
    let (network, table) = (Network::new(links, scan), route_table::read(links)?);
    let (mut summary, mut subnets) = (PeerRoutes::default(), BTreeSet::new());
    let onward = table.iter().filter(|route| route.purpose == Purpose::Onward);
    let ranges: Vec<_> = onward.map(|route| route.range).collect();
    for batch in ranges.chunks(BATCH) {
        let mut reader = HopReader::open(&network, pod_networks)?;
        for &range in batch {
            let Some(hop) = reader.next_hop(typical_address(range))? else { continue };
            summary.receivers.toggle(SketchKey::of(range, hop.receiver));
            hop.mac.into_iter().for_each(|mac| summary.macs.toggle(SketchKey::of(range, mac)));
            subnets.extend(hop.subnet);
            summary.has_other_tunnel |= hop.is_other_tunnel;
        }
    }
    let of_default_routes = links.addresses().iter().filter(|(link, _)| links.default_links().contains(link));
    let more: Vec<_> = of_default_routes.map(|(_, held)| *held).filter(|held| !subnets.contains(held)).collect();
    summary.subnets = subnets.into_iter().chain(more).take(MOST_SUBNETS).collect();

    let no_servers = Servers::default();
    let mut tracer = Tracer::new(&[], &no_servers, &network, Routes::read()?, LinkReader::open(pod_networks)?);
    let asked = asked.iter().copied().take(MOST_FOLLOWED_RANGES);
    let in_question: BTreeSet<_> = asked.chain(hiding_routes(&table).take(MOST_FOLLOWED_RANGES)).collect();
    let mut routes = Routes::read()?;
    for range in in_question {
        let lookup = lookup_from_pod(&mut routes, &network, typical_address(range))?;
        let diverted = routes.diversion(lookup, range);
        summary.followed.push(FollowedRange { diverted, ..follow(&mut tracer, &network, range)? });
    }
    Ok(summary)
}

/// The ranges of routes that lie inside what may be one node's range. `table` is in order, so the wider one comes first.
fn hiding_routes(table: &[ListedRoute]) -> impl Iterator<Item = IpNet> {
    let may_be_of_one_node = |range: IpNet| range.prefix_len() >= if range.addr().is_ipv4() { 20 } else { 56 };
    let mut wider = None::<IpNet>;
    table.iter().filter_map(move |route| {
        if wider.is_some_and(|wider| wider.contains(&route.range)) {
            return Some(route.range);
        }
        wider = (route.purpose == Purpose::Onward && may_be_of_one_node(route.range)).then_some(route.range);
        None
    })
}

/// A policy rule may route a pod's packets in another way than the node's own.
fn lookup_from_pod(routes: &mut Routes, network: &Network<'_>, address: IpAddr) -> io::Result<Lookup> {
    let own = Lookup::toward(SocketAddr::new(address, 0));
    let Some(pod) = network.pods_in(Family::of(address)).next() else { return Ok(own) };
    let Some(link) = routes.link_toward(pod)? else { return Ok(own) };
    let forwarded = Lookup { source: Some(SocketAddr::new(pod, 0)), in_link: Some(link), ..own };
    let anywhere = Lookup { destination: SocketAddr::new(far_away(Family::of(address)), 0), ..forwarded };
    Ok(match (routes.route(forwarded)?, routes.route(anywhere)?) {
        // That the node forwards nothing at all is no fault of this route.
        (Route::Refused(_), Route::Refused(_)) => own,
        _ => forwarded,
    })
}

/// A pod with a fault of its own would hide the route, so the first pod whose packet comes to a route counts.
fn follow(tracer: &mut Tracer<'_>, network: &Network<'_>, range: IpNet) -> io::Result<FollowedRange> {
    let address = typical_address(range);
    let family = Family::of(address);
    for client in network.pods_in(family).take(3).chain([family.wildcard()]) {
        let outcomes = match tracer.walk(Question::surveyed(client, address, ANY_PORT), Trial::default()) {
            Ok((outcomes, _)) => outcomes,
            Err(Unfollowed::Because(_)) => continue,
            Err(Unfollowed::Routes(error)) => return Err(error),
        };
        if outcomes.ends.iter().any(|(way, _)| way.has_come_to_routes()) {
            let crossing = outcomes.ends.iter().find_map(|(way, _)| way.onward.as_deref().cloned());
            let block = outcomes.verdict().map(|verdict| tracer.describe(verdict));
            return Ok(FollowedRange { range, crossing, diverted: None, block });
        }
    }
    Ok(FollowedRange { range, crossing: None, diverted: None, block: None })
}

/// Where the packets for a range go.
struct NextHop {
    receiver: IpAddr,
    mac: Option<String>,
    /// The node's own address on the link that leads there.
    subnet: Option<IpNet>,
    is_other_tunnel: bool,
}

struct HopReader<'a> {
    network: &'a Network<'a>,
    routes: Routes,
    link_reader: LinkReader<'a>,
}

impl<'a> HopReader<'a> {
    fn open(network: &'a Network<'a>, pod_networks: &'a mut PodNetworks) -> io::Result<Self> {
        Ok(Self { network, routes: Routes::read()?, link_reader: LinkReader::open(pod_networks)? })
    }

    /// `None` if the packets do not get to another host.
    fn next_hop(&mut self, address: IpAddr) -> io::Result<Option<NextHop>> {
        let lookup = lookup_from_pod(&mut self.routes, self.network, address)?;
        let Route::Forward { link, gateway } = self.routes.route(lookup)? else { return Ok(None) };
        let (Some(link), next_hop) = (self.network.links.device(link), gateway.unwrap_or(address)) else {
            return Ok(None);
        };
        if !matches!(link.kind, Kind::Vxlan(_)) {
            let subnet = link.routable_addresses().find(|held| held.contains(&next_hop));
            let is_other_tunnel = matches!(link.kind, Kind::OtherTunnel(_) | Kind::Tun);
            let hop = NextHop { receiver: next_hop, mac: None, subnet, is_other_tunnel };
            // Replies to the peer's own address must take the same way as the packets for its pods.
            let to_peer = self.routes.route(Lookup::toward(SocketAddr::new(next_hop, 0)))?;
            let is_detour = subnet.is_some() && to_peer != Route::Forward { link: link.index, gateway: None };
            return Ok((!is_detour && self.is_plain_neighbour(next_hop)?).then_some(hop));
        }
        let Some((mac, receiver)) = self.link_reader.tunnel_peer(link.index, next_hop)? else { return Ok(None) };
        let hop = NextHop { receiver, mac: Some(mac.to_string()), subnet: None, is_other_tunnel: false };
        Ok(self.is_plain_neighbour(receiver)?.then_some(hop))
    }

    /// False if no route leads to `host`, its gateway does not answer, or an entry fixes a MAC address. Such a way is
    /// left out of the summary, so that the controller asks about it.
    fn is_plain_neighbour(&mut self, host: IpAddr) -> io::Result<bool> {
        let Route::Forward { link, gateway } = self.routes.route(Lookup::toward(SocketAddr::new(host, 0)))? else {
            return Ok(false);
        };
        let links = self.network.links;
        let is_dead_end = |link: &Device| {
            matches!(link.kind, Kind::Loopback) || matches!(link.kind, Kind::Vxlan(_) if !links.is_uplink(link.index))
        };
        if links.leads_only_to_containers(link) || links.device(link).is_some_and(is_dead_end) {
            return Ok(false);
        }
        Ok(match self.link_reader.neighbour(link, gateway.unwrap_or(host))? {
            Neighbour::Fixed(_) => false,
            Neighbour::Unanswered => gateway.is_none(),
            Neighbour::Unseen | Neighbour::Learnt(_) => true,
        })
    }
}
