//! The chains that have a rule for each frontend, kept small and indexed by frontend.

use std::{
    collections::BTreeMap,
    hash::{DefaultHasher, Hash, Hasher},
    io,
    rc::Rc,
};

use portdrift_model::{Frontend, ProxyRequest};

use crate::nat::{
    dialect::{self, Table},
    nftables::consistent::{self, Attempt},
    ports::PortRanges,
    rule::{Action, Chains, Field, Match, Rule, number_address},
};

/// So few frontends take no more room when they are all listed, and then need no second request.
pub const FEW_FRONTENDS: usize = 4;

/// kube-proxy writes only a few rules there that are for no one frontend.
const MOST_GENERAL_RULES: usize = 2000;
/// About 30 MiB.
const MOST_FRONTENDS: usize = 200_000;

/// How much of kube-proxy a table holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Presence {
    #[default]
    Nothing,
    /// Some of its rules, and none for a Service.
    Remains,
    /// Rules for Services, which no base chain jumps to.
    Unused,
    InUse,
}

/// A rule that sends one frontend to its Service's chain.
struct FrontendRule {
    frontend: Frontend,
    position: u32,
    /// What it tests besides the frontend. Most rules have the same.
    conditions: Rc<[Match]>,
    target: Box<str>,
    is_goto: bool,
}

#[derive(Default)]
struct Chain {
    general: Vec<Rc<Rule>>,
    /// In order of frontend and position.
    by_frontend: Vec<FrontendRule>,
    /// Only for the frontends that may be listed.
    services: BTreeMap<Frontend, String>,
}

pub struct Dispatch {
    chains: BTreeMap<&'static str, Chain>,
    pub presence: Presence,
    pub is_of_ipvs: bool,
}

impl Dispatch {
    pub fn read(table: &Table, source: &mut dyn Chains, request: &ProxyRequest) -> io::Result<Self> {
        let (names, mut chains) = (dialect::proxy_chains(table), BTreeMap::new());
        for name in [names.services, names.node_ports] {
            if !chains.contains_key(name) {
                let chain = read_whole(source, name, |chain: &mut Chain, rule| chain.add(table, name, rule, request))?;
                chains.insert(name, chain.finish(name)?);
            }
        }
        let mut is_jumped_to = false;
        for base in [names.prerouting, names.output] {
            let note = |found: &mut bool, rule: Rule| *found |= rule.target_chain() == Some(names.services);
            is_jumped_to |= read_whole(source, base, note)?;
        }
        let has_remains = is_jumped_to || chains.values().any(Chain::leads_on);
        let is_of_ipvs = chains.values().flat_map(|chain| &chain.general).any(|rule| dialect::is_of_ipvs_mode(rule));
        let has_services = chains.values().any(|chain| !chain.by_frontend.is_empty());
        // Emptying the first chain takes the NodePorts out of use too.
        let is_entered = is_jumped_to && chains.get(names.services).is_some_and(Chain::leads_on);
        let presence = match (has_services || is_of_ipvs, is_entered) {
            (true, true) => Presence::InUse,
            (true, false) => Presence::Unused,
            (false, _) if has_remains => Presence::Remains,
            (false, _) => Presence::Nothing,
        };
        Ok(Self { chains, presence, is_of_ipvs })
    }

    /// Each frontend once, with the chain that its first rule leads to.
    pub fn frontends(&self) -> impl Iterator<Item = (Frontend, &str)> {
        let rules = self.chains.values().flat_map(|it| it.by_frontend.chunk_by(|a, b| a.frontend == b.frontend));
        rules.map(|rules| (rules[0].frontend, &*rules[0].target))
    }

    pub fn cluster_ips(&self) -> impl Iterator<Item = Frontend> {
        let internal = self.frontends().filter(|(it, chain)| !it.is_node_port() && !dialect::is_external_chain(chain));
        internal.map(|(frontend, _)| frontend)
    }

    pub fn service(&self, frontend: Frontend) -> Option<String> {
        self.chains.values().find_map(|chain| chain.services.get(&frontend).cloned())
    }

    /// The rules of `chain` that can take a packet for one of `frontends`, in order. `None` for any other chain.
    pub fn rules(&self, chain: &str, frontends: &[Frontend]) -> Option<Vec<Rc<Rule>>> {
        let chain = self.chains.get(chain)?;
        let mut rules = chain.general.clone();
        for frontend in frontends {
            let rest = &chain.by_frontend[chain.by_frontend.partition_point(|it| it.frontend < *frontend)..];
            rules.extend(rest.iter().take_while(|it| it.frontend == *frontend).map(|it| Rc::new(it.to_rule())));
        }
        rules.sort_by_key(|rule| rule.position);
        Some(rules)
    }
}

impl Chain {
    /// An empty chain of legacy iptables still has the rule that returns from it.
    fn leads_on(&self) -> bool {
        !self.by_frontend.is_empty() || self.general.iter().any(|rule| rule.target_chain().is_some())
    }

    fn add(&mut self, table: &Table, name: &str, mut rule: Rule, request: &ProxyRequest) {
        let is_node_port = dialect::is_node_port_rule(name, &rule);
        // kube-proxy counts a NodePort's loopback traffic in a rule of its own, which serves no other client.
        if (name != dialect::proxy_chains(table).services && is_only_for_loopback(table, &rule)) || self.is_full() {
            return;
        }
        rule.position = (self.general.len() + self.by_frontend.len()) as u32;
        let target = rule.target_chain().filter(|next| dialect::is_service_chain(table, next));
        let Some((frontend, target)) = frontend(table, &rule, is_node_port).zip(target) else {
            return self.general.push(Rc::new(rule));
        };
        if self.services.len() < 2 * FEW_FRONTENDS || is_listed(request, frontend) {
            self.services.extend(dialect::service_name(table, &rule, target).map(|service| (frontend, service)));
        }
        let (target, is_goto) = (target.into(), matches!(rule.action, Action::Goto(_)));
        rule.matches.retain(|test| !names_frontend(test, is_node_port));
        let shared = self.by_frontend.last().map(|last| &last.conditions).filter(|last| ***last == rule.matches[..]);
        let conditions = shared.cloned().unwrap_or_else(|| rule.matches.into());
        self.by_frontend.push(FrontendRule { frontend, position: rule.position, conditions, target, is_goto });
    }

    fn is_full(&self) -> bool {
        self.general.len() > MOST_GENERAL_RULES || self.by_frontend.len() > MOST_FRONTENDS
    }

    fn finish(mut self, name: &str) -> io::Result<Self> {
        if self.is_full() {
            return Err(io::Error::other(format!("{name} has too many rules to follow")));
        }
        self.by_frontend.sort_unstable_by_key(|rule| (rule.frontend, rule.position));
        Ok(self)
    }
}

impl FrontendRule {
    fn to_rule(&self) -> Rule {
        let target = self.target.to_string();
        let action = if self.is_goto { Action::Goto(target) } else { Action::Jump(target) };
        Rule { matches: self.conditions.to_vec(), action, position: self.position, ..Rule::default() }
    }
}

/// The NodePorts that `table` refuses for lack of endpoints, each with its Service.
pub fn refused_node_ports(table: &Table, source: &mut dyn Chains) -> io::Result<BTreeMap<Frontend, Option<String>>> {
    let is_refusal = |rule: &Rule| match &rule.map {
        Some(map) => &**map == "no-endpoint-nodeports",
        None => {
            rule.comment().is_some_and(|comment| comment.ends_with(" has no endpoints"))
                && rule.exact_values(Field::Destination).next().is_none()
        }
    };
    read_whole(source, dialect::proxy_chains(table).refusals, |refused: &mut BTreeMap<_, _>, rule| {
        let frontend = frontend(table, &rule, true).filter(|_| is_refusal(&rule));
        refused.extend(frontend.map(|frontend| (frontend, rule.comment().and_then(dialect::service_in))));
    })
}

/// Folds the rules of `chain`, as they all stood at one moment.
fn read_whole<T: Default>(source: &mut dyn Chains, chain: &str, mut add: impl FnMut(&mut T, Rule)) -> io::Result<T> {
    consistent::read(|| {
        let (before, mut value, mut content) = (source.generation()?, T::default(), DefaultHasher::new());
        source.read(chain, &mut |rule| {
            // kube-proxy writes these chains anew each time, so equal rules have other handles.
            (&rule.matches, &rule.action).hash(&mut content);
            add(&mut value, rule);
        })?;
        Ok(Attempt { value, content: content.finish(), was_quiet: source.generation()? == before })
    })
}

fn is_listed(request: &ProxyRequest, frontend: Frontend) -> bool {
    request.listed.contains(&frontend)
        || (!request.listed_groups.is_empty() && request.listed_groups.contains(&frontend.group()))
}

fn frontend(table: &Table, rule: &Rule, is_node_port: bool) -> Option<Frontend> {
    let port = PortRanges::passing(&rule.matches).only()?;
    if is_node_port {
        return Some(Frontend::node_port(port, table.family));
    }
    Some(Frontend { port, address: number_address(rule.exact_values(Field::Destination).next()?, table.family) })
}

fn names_frontend(test: &Match, is_node_port: bool) -> bool {
    match test {
        Match::Comment(_) | Match::In { field: Field::Protocol | Field::Port | Field::Multiport, .. } => true,
        Match::In { field: Field::Destination, negated: false, .. } => !is_node_port,
        _ => false,
    }
}

fn is_only_for_loopback(table: &Table, rule: &Rule) -> bool {
    let is_loopback = |number| number_address(number, table.family).is_loopback();
    rule.matches.iter().any(|test| match test {
        Match::In { field: Field::Destination, spans, negated: false } => {
            spans.iter().all(|(first, last)| is_loopback(first) && is_loopback(last))
        }
        _ => false,
    })
}
