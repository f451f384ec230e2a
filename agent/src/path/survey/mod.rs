//! Follows a few typical connections of the node's own pods, and keeps what stops them.
//!
//! [`flows`] follows them. This file decides when, as all pods together can cost too much for every scan.

mod egress;
mod flows;
mod underlay;
pub mod untracked;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
};

use ipnet::IpNet;
use portdrift_model::{Family, PodNetwork, TunnelEnd, typical_address};

use self::flows::Surveyor;
use super::{
    network::Network,
    route_table::{self, ListedRoute, Purpose},
    routes::Routes,
    tracer::Tracer,
    wire::{LinkReader, PodNetworks},
};
use crate::{
    bytes::FAMILIES,
    ipvs::Servers,
    links::{
        Links,
        device::{BridgePort, Device, Kind},
    },
    nat::{
        rule::{address_number, number_address},
        ruleset::TableRules,
    },
    throttle::{CpuTime, Freshness, Throttle},
};

/// So many pods of each family are followed between the full surveys. A fault of the whole node shows in them.
const WATCHED_PODS: usize = 2;
const MOST_TUNNELS: usize = 4;
const MOST_BLOCKS: usize = 32;

/// What the survey reads besides the kernel.
pub struct Inputs<'a> {
    pub network: &'a Network<'a>,
    pub tables: &'a [&'a TableRules],
    pub virtual_servers: &'a Servers,
}

/// Whether a pod's link is up, has a carrier and uses ARP, and its place in a bridge.
type LinkState = (bool, bool, bool, Option<BridgePort>);

#[derive(Default)]
pub struct Survey {
    last: Option<PodNetwork>,
    full: Throttle,
    watch: Throttle,
    /// What the watched pods last showed, unless all pods have shown a change since then.
    watched: Option<PodNetwork>,
    link_states: Vec<LinkState>,
    /// For each family, an address that stands for the pods of other nodes.
    peers: BTreeMap<Family, IpAddr>,
}

impl Survey {
    /// The result is always that of all pods. A change in the pods' links or in the watched pods only brings it forward.
    pub fn read(
        &mut self,
        inputs: &Inputs,
        pod_networks: &mut PodNetworks,
        freshness: Freshness,
        is_for_trace: bool,
    ) -> io::Result<PodNetwork> {
        let links = inputs.network.links;
        // A trace waits for its answer. But that also answers other requests, so it must not repeat a fault that is over.
        let is_healthy = self.last.as_ref().is_some_and(|last| last.faults.is_empty());
        let mut is_due = self.full.is_due(if is_for_trace && is_healthy { Freshness::Routine } else { freshness });
        is_due |= std::mem::replace(&mut self.link_states, link_states(links)) != self.link_states;
        if !is_due && self.watch.is_due(freshness) {
            let started = CpuTime::now();
            let watched = Some(self.follow(inputs, pod_networks, WATCHED_PODS)?);
            self.watch.record_short_read(started);
            is_due = std::mem::replace(&mut self.watched, watched) != self.watched;
        }
        let before = self.last.take();
        let followed = match before.clone().filter(|_| !is_due) {
            Some(last) => last,
            None => self.follow_all(inputs, pod_networks)?,
        };
        let last = PodNetwork { tunnels: tunnels(links), ..followed };
        if before.as_ref() != Some(&last) {
            self.watched = None;
        }
        Ok(self.last.insert(last).clone())
    }

    fn follow_all(&mut self, inputs: &Inputs, pod_networks: &mut PodNetworks) -> io::Result<PodNetwork> {
        let started = CpuTime::now();
        // A node with too many routes to list has a gap in its routes to other nodes, and can do without them here.
        let table = route_table::read(inputs.network.links).unwrap_or_default();
        let peer = |family| Some((family, nearest_peer(&table, inputs.network.pods_in(family).next()?)));
        self.peers = FAMILIES.into_iter().filter_map(peer).collect();
        let followed = self.follow(inputs, pod_networks, usize::MAX);
        self.full.record_background_read(started);
        let blocks = table.iter().filter(|route| route.purpose == Purpose::OwnBlock).map(|route| route.range);
        Ok(PodNetwork { blocks: blocks.take(MOST_BLOCKS).collect(), ..followed? })
    }

    fn follow(&self, inputs: &Inputs, pod_networks: &mut PodNetworks, most_pods: usize) -> io::Result<PodNetwork> {
        let Inputs { network, tables, virtual_servers } = *inputs;
        let tracer = Tracer::new(tables, virtual_servers, network, Routes::read()?, LinkReader::open(pod_networks)?);
        let mut surveyor = Surveyor::new(tracer, network);
        for family in FAMILIES {
            let pods: Vec<_> = network.pods_in(family).take(most_pods).collect();
            surveyor.follow(&pods, self.peers.get(&family).copied())?;
        }
        Ok(surveyor.found)
    }
}

/// Each state that some pod's link is in. Healthy pods come and go without changing the list.
fn link_states(links: &Links) -> Vec<LinkState> {
    let of_pods = links.devices().filter(|link| links.is_pod_link(link.index));
    let states = of_pods.map(|link| (link.is_up(), link.has_carrier(), link.has_arp(), link.bridge_port));
    BTreeSet::from_iter(states).into_iter().collect()
}

fn tunnels(links: &Links) -> Vec<TunnelEnd> {
    let describe = |link: &Device| {
        let Kind::Vxlan(vxlan) = link.kind else { return None };
        Some(TunnelEnd {
            link: link.name.clone(),
            is_up: link.is_up(),
            mac: link.mac?.to_string(),
            vni: vxlan.vni,
            port: vxlan.port,
            local: vxlan.local,
            address: link.routable_addresses().next().map(|held| held.addr()),
        })
    };
    links.devices().filter_map(describe).take(MOST_TUNNELS).collect()
}

/// An address behind the route that is most like `pod`'s own address. Where a cloud routes for the nodes there is
/// none, and the range next to the pod's stands in.
fn nearest_peer(table: &[ListedRoute], pod: IpAddr) -> IpAddr {
    let (family, own) = (Family::of(pod), address_number(pod));
    let distance = |range: &IpNet| address_number(range.network()) ^ own;
    let (next_range, farthest): (u128, u128) = if pod.is_ipv4() { (1 << 8, 1 << 24) } else { (1 << 64, 1 << 112) };
    let onward = table.iter().filter(|route| route.purpose == Purpose::Onward).map(|route| route.range);
    let is_range_of_others = |range: &IpNet| {
        Family::of(range.addr()) == family && !range.contains(&pod) && range.prefix_len() < range.max_prefix_len()
    };
    let nearest = onward.filter(is_range_of_others).min_by_key(distance).filter(|range| distance(range) < farthest);
    nearest.map_or_else(|| number_address(own ^ next_range, family), typical_address)
}
