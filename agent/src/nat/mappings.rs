//! Sends a packet to each local address through one table, and turns what took it into mappings.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr},
    ops::Range,
};

use portdrift_model::{Hook, Mapping, Origin, Place, Port, Undecoded};
use sha2::{Digest, Sha256};

use super::{
    Translations,
    dialect::{self, Table},
    packet::{self, Node, Packet},
    ports::PortRanges,
    removal,
    rule::{Action, BaseChain, Chains, Step, number_address},
    ruleset::TableRules,
    walk::{Flow, Mode, Walker, too_many_paths},
};

/// A rule for more ports than this is not listed port by port.
const MAX_PORTS_OF_A_RULE: usize = 256;
/// Each path to a translation is kept, so this bounds the memory: about 20 MiB.
const MAX_KEPT_STEPS: usize = 200_000;

/// The mappings of one table. The chains that are read for them stay in `rules`.
pub fn find_mappings(rules: &mut TableRules, chains: &mut dyn Chains, node: &Node) -> io::Result<Translations> {
    let (table, bases) = (&rules.table.clone(), rules.bases.clone());
    let mut finder = Finder {
        table,
        node,
        walker: Walker::new(table, rules, chains),
        sent_to: Vec::new(),
        kept_steps: 0,
        undecoded: BTreeSet::new(),
    };
    let listed = finder.list_host_ports()?;
    // Keyed by the mapping without its places, so that both hooks fill in one entry.
    let mut placed = BTreeMap::<Mapping, Mapping>::new();
    for (base, hook) in bases.iter().filter_map(|base| Some((base, base.nat_hook()?))) {
        for (place, mapping) in finder.follow(base, hook)? {
            let entry = placed.entry(Mapping { skips_loopback: false, ..mapping.clone() }).or_insert(mapping.clone());
            entry.skips_loopback |= mapping.skips_loopback;
            let slot = if hook == Hook::Prerouting { &mut entry.prerouting } else { &mut entry.output };
            *slot = Some(slot.map_or(place, |earlier| earlier.min(place)));
        }
    }
    for mapping in listed {
        placed.entry(mapping.clone()).or_insert(mapping);
    }
    Ok(Translations { mappings: placed.into_values().collect(), undecoded: finder.undecoded.into_iter().collect() })
}

struct Finder<'a> {
    table: &'a Table,
    node: &'a Node,
    walker: Walker<'a>,
    /// The destination of each walk so far.
    sent_to: Vec<IpAddr>,
    kept_steps: usize,
    undecoded: BTreeSet<Undecoded>,
}

/// For each port and path through the rules, in the order that packets try them: the steps, and the runs of
/// `sent_to` that get to the end. Most rules take every address, of which a node can have hundreds.
type Hits = BTreeMap<(Port, Vec<usize>), (Vec<Step>, Vec<Range<usize>>)>;

impl Finder<'_> {
    /// Every hostPort rule, whether or not a packet reaches it.
    fn list_host_ports(&mut self) -> io::Result<Vec<Mapping>> {
        let (mut mappings, wildcard) = (Vec::new(), self.table.family.wildcard());
        for chain in dialect::host_port_chains(self.table) {
            let mut hits = Hits::new();
            self.send(chain, Hook::Prerouting, wildcard, Mode::List, &mut hits)?;
            for host_ip in self.host_ips() {
                self.send(chain, Hook::Prerouting, host_ip, Mode::List, &mut hits)?;
            }
            for ((port, _), (trail, runs)) in hits {
                let reached = self.destinations(runs);
                let addresses = if reached.contains(&wildcard) { vec![wildcard] } else { reached };
                mappings.extend(addresses.into_iter().filter_map(|address| mapping(self.table, &trail, port, address)));
            }
        }
        mappings.retain(|mapping| matches!(mapping.origin, Origin::HostPort(_)));
        Ok(mappings)
    }

    /// The mappings that packets reach from `base`, each with its place in the order.
    fn follow(&mut self, base: &BaseChain, hook: Hook) -> io::Result<Vec<(Place, Mapping)>> {
        self.kept_steps = 0;
        let loopback = packet::loopback(self.table.family);
        let mut destinations: BTreeSet<_> = self.node.destinations(self.table.family).collect();
        if hook == Hook::Output {
            destinations.extend(self.host_ips().into_iter().filter(IpAddr::is_loopback).chain([loopback]));
        }
        let mut hits = Hits::new();
        for &destination in &destinations {
            self.send(&base.name, hook, destination, Mode::Follow, &mut hits)?;
        }
        let mut ordered = Vec::<Mapping>::new();
        for ((port, _), (trail, runs)) in hits {
            let reached = self.destinations(runs);
            for mapping in self.summarize(&trail, port, &reached, &destinations) {
                // kube-proxy counts a NodePort's loopback traffic in a rule of its own, just before the real one.
                ordered.pop_if(|last| {
                    mapping.covers(last.address) && *last == Mapping { address: last.address, ..mapping.clone() }
                });
                ordered.push(mapping);
            }
        }
        let (priority, chain) = (base.priority, chain_id(self.table, base));
        let ranked = ordered.chunk_by(|a, b| a.port == b.port).flat_map(|same_port| (0..).zip(same_port));
        Ok(ranked.map(|(rank, mapping)| (Place { priority, chain, rank }, mapping.clone())).collect())
    }

    /// One wildcard mapping if a rule takes every address, and otherwise one for each that it takes. `reached` is in order.
    fn summarize(&mut self, trail: &[Step], port: Port, reached: &[IpAddr], tried: &BTreeSet<IpAddr>) -> Vec<Mapping> {
        let (table, wildcard) = (self.table, self.table.family.wildcard());
        if reached.contains(&wildcard)
            && let Some(everywhere) = mapping(table, trail, port, wildcard)
        {
            let missed: Vec<_> = tried.iter().filter(|address| reached.binary_search(address).is_err()).collect();
            if missed.iter().all(|address| address.is_loopback())
                && (missed.is_empty() || !reached.iter().any(IpAddr::is_loopback))
            {
                return vec![Mapping { skips_loopback: !missed.is_empty(), ..everywhere }];
            }
            if let (Origin::HostPort(_), Some(address)) = (&everywhere.origin, missed.first()) {
                let detail = format!(
                    "{}: other rules stop the traffic for {address} before it reaches this rule",
                    everywhere.location
                );
                self.undecoded.insert(Undecoded { port: Some(port), datapath: table.datapath, detail });
            }
        }
        let addresses = reached.iter().filter(|&&address| address != wildcard);
        addresses.filter_map(|&address| mapping(table, trail, port, address)).collect()
    }

    fn send(&mut self, chain: &str, hook: Hook, destination: IpAddr, mode: Mode, hits: &mut Hits) -> io::Result<()> {
        let walk = self.sent_to.len();
        self.sent_to.push(destination);
        let (table, undecoded, kept_steps) = (self.table, &mut self.undecoded, &mut self.kept_steps);
        let (mut doubts, mut sure) = (BTreeMap::new(), BTreeMap::<_, PortRanges>::new());
        let mut visit = |trail: &[Step], flow: &Flow| {
            let Some(last) = trail.last() else { return Ok(()) };
            let mut give_up = |ports: &PortRanges, why: &str| {
                if mode == Mode::Follow {
                    undecoded.extend(not_understood(table, last, ports, why));
                }
                Ok(())
            };
            let certain = if mode == Mode::List { &flow.sure.or(&flow.unsure) } else { &flow.sure };
            let ending = match &last.rule.action {
                Action::Opaque(what) => Some(what.as_str()),
                Action::Drop | Action::Reject(_) => Some("a drop"),
                _ => None,
            };
            if let Some(what) = ending {
                return give_up(&flow.sure.or(&flow.unsure), &format!("a rule ends in {what}"));
            }
            let rule = (last.chain.clone(), last.position);
            if mode == Mode::Follow && !flow.unsure.is_empty() {
                let key = (rule.clone(), flow.condition.clone());
                let (_, ports) = doubts.entry(key).or_insert_with(|| (last.clone(), PortRanges::default()));
                *ports = ports.or(&flow.unsure);
            }
            let reached = sure.entry(rule).or_default();
            *reached = reached.or(&flow.sure);
            if certain.len() > MAX_PORTS_OF_A_RULE {
                return give_up(certain, &format!("a rule translates more than {MAX_PORTS_OF_A_RULE} ports"));
            }
            for port in certain.iter() {
                let path = trail.iter().map(|step| step.position).collect();
                let (_, reached) = hits.entry((port, path)).or_insert_with(|| {
                    *kept_steps += trail.len();
                    (trail.to_vec(), Vec::new())
                });
                match reached.last_mut().filter(|run| run.end >= walk) {
                    Some(run) => run.end = walk + 1,
                    None => reached.push(walk..walk + 1),
                }
            }
            if *kept_steps > MAX_KEPT_STEPS { Err(too_many_paths()) } else { Ok(()) }
        };
        self.walker.walk(chain, Packet { node: self.node, hook, destination }, mode, &mut visit)?;
        // A rule that one path may reach is not in doubt if another surely does, as with a policy for every zone.
        for ((rule, why), (step, ports)) in doubts {
            let ports = sure.get(&rule).map_or(ports.clone(), |reached| ports.without(reached));
            self.undecoded.extend(not_understood(table, &step, &ports, why.as_deref().unwrap_or_default()));
        }
        Ok(())
    }

    fn destinations(&self, runs: Vec<Range<usize>>) -> Vec<IpAddr> {
        runs.into_iter().flat_map(|run| &self.sent_to[run]).copied().collect()
    }

    fn host_ips(&self) -> Vec<IpAddr> {
        self.walker.host_ips.iter().map(|&bits| number_address(bits, self.table.family)).collect()
    }
}

fn mapping(table: &Table, trail: &[Step], port: Port, address: IpAddr) -> Option<Mapping> {
    let last = trail.last()?;
    let (origin, step) = dialect::origin(table, trail, last);
    let target = match (&last.rule.action, &origin) {
        (Action::Translate { address: to, port: to_port }, Origin::HostPort(_) | Origin::Other { .. }) => {
            Some(SocketAddr::new(to.unwrap_or(address), to_port.unwrap_or(port.number)))
        }
        _ => None,
    };
    let is_host_port = matches!(origin, Origin::HostPort(_));
    Some(Mapping {
        port,
        address,
        target,
        datapath: table.datapath,
        origin,
        prerouting: None,
        output: None,
        skips_loopback: false,
        location: format!("{}/{}", table.name, step.rule.map.as_deref().unwrap_or(&step.chain)),
        removal: if is_host_port { removal::arguments(table, step, port, address) } else { Vec::new() },
    })
}

fn not_understood(table: &Table, step: &Step, ports: &PortRanges, why: &str) -> Vec<Undecoded> {
    let entry =
        |port| Undecoded { port, datapath: table.datapath, detail: format!("{}/{}: {why}", table.name, step.chain) };
    if ports.len() > MAX_PORTS_OF_A_RULE { vec![entry(None)] } else { ports.iter().map(Some).map(entry).collect() }
}

/// A number for the base chain that stays the same when others come and go.
fn chain_id(table: &Table, base: &BaseChain) -> u32 {
    let hash = Sha256::digest(format!("{} {} {}", table.datapath, table.name, base.name));
    u32::from_be_bytes([0, hash[0], hash[1], hash[2]])
}
