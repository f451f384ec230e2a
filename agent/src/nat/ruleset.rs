//! The decoded chains of a table, as far as connections to the node's ports can reach them.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    io,
    rc::Rc,
};

use portdrift_model::{Family, Frontend, Protocol};

use super::{
    dialect::{self, Table},
    packet::Node,
    ports::PortRanges,
    rule::{Action, BaseChain, Chain, ChainHook, Chains, Field, Match, Rule, address_number, number_address},
};
use crate::memory;

/// About how many bytes a rule takes.
const RULE_SIZE: usize = 400;
/// The most rules that are kept of one back end, however much memory there is.
const MAX_RULES: usize = 500_000;
/// So many of a Service's endpoints stand for all, unless its port is being traced.
pub const SAMPLED_ENDPOINTS: usize = 8;
pub const TRACED_ENDPOINTS: usize = 256;

/// One table, as packets of one family see it.
#[derive(Clone, Debug)]
pub struct TableRules {
    pub table: Table,
    /// As nft names the table's family.
    pub family_name: &'static str,
    /// What nftables knows it by.
    pub handle: Option<u64>,
    pub bases: Vec<BaseChain>,
    /// Without the rules that do nothing to a packet, and those for cluster IPs that are not traced.
    pub chains: HashMap<Rc<str>, Chain>,
    /// The chains of the endpoints that stand for others too.
    pub sampled: HashSet<Rc<str>>,
    /// The rules for these are kept, though they may be cluster IPs.
    traced_addresses: Vec<u128>,
    /// The rule of one cluster IP, with its chain. That Service stands for all in the pods' typical connections.
    typical: Option<(Rc<str>, Rc<Rule>)>,
}

/// What [`TableRules::complete`] reads.
pub struct Wanted<'a> {
    pub node: &'a Node,
    /// The Services at these get all their endpoints read, whatever their address.
    pub traced: &'a [Frontend],
    rules: usize,
}

impl<'a> Wanted<'a> {
    pub fn new(node: &'a Node, traced: &'a [Frontend]) -> Self {
        Self { node, traced, rules: 0 }
    }
}

impl TableRules {
    pub fn new(table: Table, family_name: &'static str, bases: Vec<BaseChain>) -> Self {
        let (chains, sampled, traced_addresses, typical) = Default::default();
        Self { table, family_name, handle: None, bases, chains, sampled, traced_addresses, typical }
    }

    /// A TCP port of some Service's cluster IP, whose rules were read.
    pub fn typical_service(&self) -> Option<Frontend> {
        let (_, rule) = self.typical.as_ref()?;
        cluster_ip_of(rule, self.table.family)
    }

    /// The chain `name`, which is read from `source` only once.
    pub fn load(&mut self, name: &str, source: &mut dyn Chains) -> io::Result<Chain> {
        if let Some(chain) = self.chains.get(name) {
            return Ok(chain.clone());
        }
        // What is kept of kube-proxy's chains depends on the question.
        let is_kept_whole = !dialect::is_kube_proxys(&self.table, name);
        let known = if is_kept_whole { source.recall(name)? } else { None };
        let chain = match known {
            Some(chain) => chain,
            None => {
                let chain = self.decode(name, source)?;
                if is_kept_whole {
                    source.remember(name, &chain);
                }
                chain
            }
        };
        Ok(self.chains.entry(name.into()).or_insert(chain).clone())
    }

    fn decode(&mut self, name: &str, source: &mut dyn Chains) -> io::Result<Chain> {
        let (table, traced, mut rules, mut room) = (&self.table, &self.traced_addresses, Vec::new(), Ok(()));
        let (mut position, mut last_handle, typical) = (0, None, &mut self.typical);
        source.read(name, &mut |mut rule| {
            // The elements of one lookup share its handle, and its place.
            position += u32::from(rule.handle.is_none() || rule.handle != last_handle);
            (rule.position, last_handle) = (position, rule.handle);
            if dialect::picks_an_endpoint(table, name) {
                rule.matches.retain(|test| !matches!(test, Match::Unknown(..)));
            }
            // Under IPVS there are only a few such rules, and they decide whether a hostPort takes a cluster IP.
            let has_ipset = rule.matches.iter().any(|test| matches!(test, Match::IpSet { .. }));
            let is_traced = rule.exact_values(Field::Destination).any(|address| traced.contains(&address));
            if !has_ipset && !is_traced && dialect::is_for_cluster_ip(table, name, &rule) {
                if is_more_typical(table, &rule, typical.is_some()) {
                    *typical = Some((name.into(), Rc::new(rule)));
                }
            } else if (rule.action != Action::Continue || !rule.changes.is_empty()) && room.is_ok() {
                rules.push(rule.into_shared());
                room = if rules.len() > MAX_RULES {
                    Err(too_many_rules())
                } else {
                    memory::ensure_room_for_rules(RULE_SIZE)
                };
            }
        })?;
        room.map(|()| rules.into())
    }

    /// Reads every chain that a base chain leads to, but not those of Services on other hosts' addresses, unless
    /// they are traced.
    pub fn complete(&mut self, source: &mut dyn Chains, wanted: &mut Wanted) -> io::Result<()> {
        let mut own: Vec<_> = wanted.node.destinations(self.table.family).map(address_number).collect();
        let traced: Vec<_> = wanted.traced.iter().filter(|it| Family::of(it.address) == self.table.family).collect();
        self.traced_addresses = traced.iter().map(|it| address_number(it.address)).collect();
        if !self.traced_addresses.is_empty() {
            // What was read for the mappings lacks the rules for cluster IPs.
            self.chains.clear();
            self.typical = None;
            own.extend(&self.traced_addresses);
        }
        let bases = self.bases.iter().filter(|base| !base.is_nat || base.hook != ChainHook::Input);
        let mut queue: VecDeque<_> = bases.map(|base| (base.name.clone(), false)).collect();
        let mut seen = HashSet::new();
        while let Some((name, is_traced)) = queue.pop_front() {
            if !seen.insert(name.clone()) {
                continue;
            }
            self.load(&name, source)?;
            own.extend(self.restore_typical_rule(&name, &own));
            let chain = self.sample(&name, if is_traced { TRACED_ENDPOINTS } else { SAMPLED_ENDPOINTS });
            wanted.rules += chain.len();
            if wanted.rules > MAX_RULES {
                return Err(too_many_rules());
            }
            let is_inside_service = dialect::is_service_chain(&self.table, &name);
            for (rule, next) in chain.iter().filter_map(|rule| Some((rule, rule.target_chain()?))) {
                let enters_service = !is_inside_service && dialect::is_service_chain(&self.table, next);
                if enters_service && !own.iter().any(|address| may_be_for(rule, *address)) {
                    continue;
                }
                let takes = |it: &&Frontend| {
                    may_be_for(rule, address_number(it.address)) && PortRanges::passing(&rule.matches).contains(it.port)
                };
                match (is_traced && is_inside_service) || (enters_service && traced.iter().any(takes)) {
                    true => queue.push_front((next.to_owned(), true)),
                    false => queue.push_back((next.to_owned(), false)),
                }
            }
        }
        Ok(())
    }

    /// Puts the typical Service's rule back, if it belongs to the chain `name`, and gives its address.
    fn restore_typical_rule(&mut self, name: &str, own: &[u128]) -> Option<u128> {
        let (name, rule) = self.typical.clone().filter(|(chain, _)| **chain == *name)?;
        // node-local-dns makes a cluster IP local, and serves it itself.
        let Some(address) = rule.exact_values(Field::Destination).find(|address| !own.contains(address)) else {
            self.typical = None;
            return None;
        };
        let mut rules = self.chains.get(&name)?.to_vec();
        rules.insert(rules.partition_point(|other| other.position < rule.position), rule);
        self.chains.insert(name, rules.into());
        Some(address)
    }

    /// Cuts a chain down to its last endpoints. The very last takes what the others leave, so the chain stays whole.
    fn sample(&mut self, name: &str, most: usize) -> Chain {
        let chain = self.chains.get(name).cloned().unwrap_or_default();
        let is_endpoint = |next: &&str| dialect::is_endpoint_chain(&self.table, next);
        let mut endpoints = chain.iter().rev().filter_map(|rule| rule.target_chain().filter(is_endpoint));
        let kept: HashSet<_> = endpoints.by_ref().take(most).collect();
        if endpoints.all(|next| kept.contains(next)) {
            return chain;
        }
        let is_kept = |rule: &&Rc<Rule>| rule.target_chain().filter(is_endpoint).is_none_or(|it| kept.contains(it));
        let sample: Chain = chain.iter().filter(is_kept).cloned().collect();
        self.sampled.extend(kept.into_iter().map(Rc::from));
        self.chains.insert(name.into(), sample.clone());
        sample
    }
}

/// Whether `rule`, which is for a cluster IP, should stand for all. The API server's Service changes least often.
fn is_more_typical(table: &Table, rule: &Rule, has_one: bool) -> bool {
    let Some(target) = rule.target_chain().filter(|target| dialect::is_service_chain(table, target)) else {
        return false;
    };
    let is_of_api_server = || dialect::service_name(table, rule, target).is_some_and(|it| it == "default/kubernetes");
    (!has_one || is_of_api_server()) && cluster_ip_of(rule, table.family).is_some()
}

fn cluster_ip_of(rule: &Rule, family: Family) -> Option<Frontend> {
    let port = PortRanges::passing(&rule.matches).only().filter(|port| port.protocol == Protocol::Tcp)?;
    Some(Frontend { port, address: number_address(rule.exact_values(Field::Destination).next()?, family) })
}

/// Whether `rule` names `address` as its destination, or names none.
fn may_be_for(rule: &Rule, address: u128) -> bool {
    let mut named = rule.exact_values(Field::Destination).peekable();
    named.peek().is_none() || named.any(|named| named == address)
}

fn too_many_rules() -> io::Error {
    io::Error::new(io::ErrorKind::OutOfMemory, format!("packets can reach more than {MAX_RULES} rules"))
}
