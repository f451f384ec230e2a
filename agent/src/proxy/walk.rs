//! Takes one packet through one NAT table, along every branch of kube-proxy's random choices.
//!
//! The walk of `path` keeps all chains that it may need. This one keeps those of one Service, so it can follow them all.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, SocketAddr},
    rc::Rc,
};

use portdrift_model::{Family, Frontend, Port};

use super::dispatch::Dispatch;
use crate::{
    bytes::protocol_number,
    nat::{
        dialect::{self, Table},
        matching::{Outcome, Value, evaluate},
        rule::{
            Action, CONNTRACK_DNAT, Chains, Change, Field, RTN_LOCAL, RTN_UNICAST, Rule, STATE_NEW, TCP_SYN,
            Uncertainty, address_number,
        },
        walk::too_many_paths,
    },
};

const MAX_DEPTH: usize = 32;
const MAX_STEPS_OF_A_WALK: usize = 200_000;
const MAX_STEPS: usize = 100_000_000;
/// Further chains are read again each time that a packet enters them.
const MOST_KEPT_CHAINS: usize = 1000;
const IPS_DST_NAT: u32 = 1 << 5;

/// Who sends a packet.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Client {
    /// One that no rule names.
    Outside,
    Node(IpAddr),
    Pod(IpAddr),
}

/// The first packet of a connection.
#[derive(Clone, Copy)]
pub struct Packet {
    pub client: Client,
    pub address: IpAddr,
    pub port: Port,
    /// Its destination is an address of the node.
    pub is_for_node: bool,
    pub is_translated: bool,
}

/// What has happened to a packet so far.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Progress {
    pub mark: u32,
    pub entered_dispatch: bool,
    pub entered_service: bool,
    pub entered_external: bool,
    pub entered_cluster_policy: bool,
    /// It was sent to the chain that should mark it for masquerading.
    pub entered_marking: bool,
    pub entered_masquerade: bool,
    /// One of kube-proxy's rules on its way is not understood.
    pub is_doubtful: bool,
}

pub enum End {
    Translated(SocketAddr),
    Masqueraded,
    /// This rule of this chain has let it leave the table.
    Accepted(String, Rc<Rule>),
    /// No rule has taken it.
    Passed,
    /// This rule of this chain, which is not kube-proxy's, has translated or stopped it.
    TakenByOther(String, Rc<Rule>),
}

pub type Ends = Vec<(End, Progress)>;

pub struct Walker<'a> {
    table: &'a Table,
    dispatch: &'a Dispatch,
    source: &'a mut dyn Chains,
    /// The chains that every frontend shares.
    shared: HashMap<String, Rc<[Rc<Rule>]>>,
    of_services: HashMap<String, Rc<[Rc<Rule>]>>,
    steps: usize,
}

struct Walk {
    packet: Packet,
    ends: Ends,
    steps: usize,
}

enum Answer {
    Yes,
    No,
    ByChance,
    NotUnderstood,
}

impl<'a> Walker<'a> {
    pub fn new(table: &'a Table, dispatch: &'a Dispatch, source: &'a mut dyn Chains) -> Self {
        Self { table, dispatch, source, shared: HashMap::new(), of_services: HashMap::new(), steps: 0 }
    }

    /// Call it before each frontend.
    pub fn forget_service(&mut self) {
        self.of_services.clear();
    }

    /// Every way that `packet` can end, from the start of `chain`.
    pub fn walk(&mut self, chain: &str, packet: Packet, progress: Progress) -> io::Result<Ends> {
        let mut walk = Walk { packet, ends: Vec::new(), steps: 0 };
        let passed = self.enter(chain, progress, 0, &mut walk)?;
        walk.ends.extend(passed.into_iter().map(|progress| (End::Passed, progress)));
        Ok(walk.ends)
    }

    /// Whether some rule of `chain` jumps to `target`, whether or not `packet` gets that far.
    pub fn has_jump(&mut self, chain: &str, target: &str, packet: Packet) -> io::Result<bool> {
        Ok(self.rules(chain, packet)?.iter().any(|rule| rule.target_chain() == Some(target)))
    }

    /// Gives the ways that return from `chain`.
    fn enter(&mut self, chain: &str, progress: Progress, depth: usize, walk: &mut Walk) -> io::Result<Vec<Progress>> {
        let (mut going, mut returned) = (vec![progress.after_entering(self.table, chain)], Vec::new());
        let is_kube_proxys = dialect::is_rewritten_by_kube_proxy(self.table, chain);
        for rule in self.rules(chain, walk.packet)?.iter() {
            (self.steps, walk.steps) = (self.steps + going.len(), walk.steps + going.len());
            if self.steps > MAX_STEPS || walk.steps > MAX_STEPS_OF_A_WALK || depth > MAX_DEPTH {
                return Err(too_many_paths());
            }
            let mut next = Vec::new();
            for mut progress in going.drain(..) {
                let answer = answer(rule, chain, is_kube_proxys, depth, walk.packet, progress.mark);
                progress.is_doubtful |= matches!(answer, Answer::NotUnderstood);
                if !matches!(answer, Answer::Yes) {
                    add(&mut next, [progress]);
                }
                if matches!(answer, Answer::No) {
                    continue;
                }
                rule.changes.iter().for_each(|change| progress.apply(change));
                match &rule.action {
                    Action::Continue => add(&mut next, [progress]),
                    Action::Return => add(&mut returned, [progress]),
                    Action::Jump(target) => add(&mut next, self.enter(target, progress, depth + 1, walk)?),
                    Action::Goto(target) => add(&mut returned, self.enter(target, progress, depth + 1, walk)?),
                    _ => walk.ends.push((end_of(rule, chain, is_kube_proxys, walk.packet)?, progress)),
                }
            }
            going = next;
            if going.is_empty() {
                break;
            }
        }
        add(&mut returned, going);
        Ok(returned)
    }

    fn rules(&mut self, chain: &str, packet: Packet) -> io::Result<Rc<[Rc<Rule>]>> {
        let exact = Frontend { port: packet.port, address: packet.address };
        let node_port = Frontend::node_port(packet.port, Family::of(packet.address));
        if let Some(rules) = self.dispatch.rules(chain, &[exact, node_port]) {
            return Ok(rules.into());
        }
        let is_of_service =
            dialect::is_service_chain(self.table, chain) || dialect::is_endpoint_chain(self.table, chain);
        let kept = if is_of_service { &mut self.of_services } else { &mut self.shared };
        if let Some(rules) = kept.get(chain) {
            return Ok(rules.clone());
        }
        let mut rules = Vec::new();
        self.source.read(chain, &mut |rule| rules.push(rule.into_shared()))?;
        let rules: Rc<[_]> = rules.into();
        if kept.len() < MOST_KEPT_CHAINS {
            kept.insert(chain.to_owned(), rules.clone());
        }
        Ok(rules)
    }
}

fn add(ways: &mut Vec<Progress>, more: impl IntoIterator<Item = Progress>) {
    for progress in more {
        if !ways.contains(&progress) {
            ways.push(progress);
        }
    }
}

/// Another program's rule counts only if it surely matches. It may be meant for clients that are not followed.
///
/// One that may spare a packet from the rest of that program's chain is followed both ways.
fn answer(rule: &Rule, chain: &str, is_kube_proxys: bool, depth: usize, packet: Packet, mark: u32) -> Answer {
    let value = |field| match field {
        Field::Mark => Value::Known(mark.into()),
        // The clients that matter are on the list.
        Field::Source if dialect::is_allow_list_chain(chain) => Value::Every,
        Field::Source | Field::InLink if !is_kube_proxys && !packet.is_translated => Value::Unknown("the client"),
        _ => packet.value(field),
    };
    let mut answer = Answer::Yes;
    for test in &rule.matches {
        match evaluate(test, value) {
            Outcome::Is(true) | Outcome::Unknown(Uncertainty::LastChance, _) => {}
            // A new client is on no list of clients that stay with their endpoint.
            Outcome::Is(false) | Outcome::Unknown(Uncertainty::Rate, _) => return Answer::No,
            _ if !is_kube_proxys && depth > 0 && rule.action == Action::Return => answer = Answer::ByChance,
            _ if !is_kube_proxys => return Answer::No,
            Outcome::Unknown(Uncertainty::Chance, _) => answer = Answer::ByChance,
            _ => answer = Answer::NotUnderstood,
        }
    }
    answer
}

fn end_of(rule: &Rc<Rule>, chain: &str, is_kube_proxys: bool, packet: Packet) -> io::Result<End> {
    Ok(match &rule.action {
        Action::TranslateSource(_) => End::Masqueraded,
        Action::Accept => End::Accepted(chain.to_owned(), rule.clone()),
        _ if !is_kube_proxys => End::TakenByOther(chain.to_owned(), rule.clone()),
        Action::Translate { address, port } => {
            End::Translated(SocketAddr::new(address.unwrap_or(packet.address), port.unwrap_or(packet.port.number)))
        }
        Action::Opaque(what) => return Err(io::Error::other(format!("a rule in {chain} ends in {what}"))),
        _ => End::Passed,
    })
}

impl Progress {
    fn after_entering(mut self, table: &Table, chain: &str) -> Self {
        let names = dialect::proxy_chains(table);
        self.entered_dispatch |= chain == names.services;
        self.entered_marking |= chain == names.mark_for_masquerade;
        self.entered_masquerade |= chain == names.masquerade;
        if dialect::is_service_chain(table, chain) {
            self.entered_service = true;
            self.entered_external |= dialect::is_external_chain(chain);
            self.entered_cluster_policy |= dialect::is_cluster_policy_chain(chain);
        }
        self
    }

    fn apply(&mut self, change: &Change) {
        match *change {
            Change::Mark { field: Field::Mark, keep, take: 0, xor } => self.mark = (self.mark & keep) ^ xor,
            Change::Mark { field: Field::Mark, .. } | Change::UnknownMark(Field::Mark) => self.is_doubtful = true,
            _ => {}
        }
    }
}

impl Packet {
    fn value(&self, field: Field) -> Value {
        let route_type = |is_local| if is_local { RTN_LOCAL } else { RTN_UNICAST };
        let if_translated = |bit| if self.is_translated { bit } else { 0 };
        Value::Known(match (field, self.client) {
            (Field::Source, Client::Node(address) | Client::Pod(address)) => address_number(address),
            (Field::InLink | Field::InLinkIndex, Client::Pod(_)) => return Value::Unknown("the pod's link"),
            // No rule names the wildcard address, or the link without a name.
            (Field::Source | Field::InLink | Field::InLinkIndex | Field::Bridged, _) => 0,
            (Field::SourceType, client) => route_type(matches!(client, Client::Node(_))).into(),
            (Field::Destination, _) => address_number(self.address),
            (Field::DestinationType, _) => route_type(self.is_for_node).into(),
            (Field::Protocol, _) => protocol_number(self.port.protocol).into(),
            (Field::Port | Field::Multiport, _) => self.port.number.into(),
            (Field::TcpFlags, _) => TCP_SYN.into(),
            (Field::State | Field::StateAlias, _) => STATE_NEW.into(),
            (Field::ConntrackState, _) => (STATE_NEW | if_translated(CONNTRACK_DNAT)).into(),
            (Field::Status, _) => if_translated(IPS_DST_NAT).into(),
            _ => return Value::Unknown("the packet's way"),
        })
    }
}
