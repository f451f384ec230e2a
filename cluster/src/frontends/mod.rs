//! What kube-proxy should have for each frontend of each Service, now and a moment ago. It is worked out once for all nodes.

mod claim;
mod history;
mod sums;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::RangeInclusive,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Family, Frontend, Port, Protocol};

pub use self::{
    claim::Expected,
    history::FrontendChange,
    sums::{ProxyView, Sums},
};
use self::{claim::ServiceClaim, history::History, sums::SharedSums};
use crate::{Endpoints, Service};

/// Longer than a report can be old, so that the rule of a frontend that has just gone is not called left over.
const REMOVAL_MEMORY: SignedDuration = SignedDuration::from_mins(15);

/// When an object changed.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Changed {
    /// The cache has what it was before.
    Seen(Timestamp),
    /// Before the cache began.
    Earlier(Timestamp),
}

#[derive(Debug, Default)]
pub struct Frontends {
    all: BTreeMap<Frontend, Expected>,
    /// By `namespace/name`.
    by_service: HashMap<Arc<str>, Box<[Frontend]>>,
    /// The nodes of the endpoints of each Service that takes ports on nodes, and the other way round.
    nodes_of_service: HashMap<Arc<str>, Vec<Arc<str>>>,
    by_node: HashMap<Arc<str>, BTreeSet<Arc<str>>>,
    /// The Services that take ports and have no frontend, such as those of another proxy.
    unserved: BTreeSet<Arc<str>>,
    ambiguous: BTreeSet<Frontend>,
    /// The Service of each `healthCheckNodePort`.
    health_checks: BTreeMap<Port, Arc<str>>,
    sums: SharedSums,
    history: History,
}

impl Frontends {
    /// With those that went lately.
    pub fn iter(&self) -> impl Iterator<Item = (Frontend, &Expected)> {
        self.all.iter().map(|(frontend, expected)| (*frontend, expected))
    }

    pub fn get(&self, frontend: Frontend) -> Option<&Expected> {
        self.all.get(&frontend)
    }

    /// Counts those that went lately, whose rules may be left over.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// The NodePorts with these numbers, each with its Service.
    pub fn node_ports(&self, numbers: RangeInclusive<u16>) -> impl Iterator<Item = (Port, &str)> {
        let first = Frontend::node_port(Port { number: *numbers.start(), protocol: Protocol::Tcp }, Family::IPv4);
        let within = self.all.range(first..).take_while(move |(it, _)| numbers.contains(&it.port.number));
        within.filter(|(it, _)| it.is_node_port()).filter_map(|(it, expected)| Some((it.port, expected.service()?)))
    }

    /// The frontends for which more than one rule is right.
    pub fn ambiguous(&self) -> impl Iterator<Item = (Frontend, &Expected)> {
        self.ambiguous.iter().filter_map(|frontend| Some((*frontend, self.all.get(frontend)?)))
    }

    /// The frontends that several Services claim.
    pub fn contested(&self) -> impl Iterator<Item = (Frontend, &Expected)> {
        self.ambiguous().filter(|(_, expected)| expected.claims.len() > 1)
    }

    /// Each `healthCheckNodePort`, with its Service.
    pub fn health_checks(&self) -> &BTreeMap<Port, Arc<str>> {
        &self.health_checks
    }

    /// The Services that take ports on nodes, and have an endpoint on `node`.
    pub fn services_on(&self, node: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.by_node.get(node).into_iter().flatten().map(|service| &**service)
    }

    pub(crate) fn unserved_services(&self) -> impl Iterator<Item = &str> {
        self.unserved.iter().map(|service| &**service)
    }

    /// What the digests of each group should add up to now.
    pub fn sums(&self, view: &ProxyView<'_>) -> Sums {
        self.sums.of(view, &self.all)
    }

    /// The changes after `time`, the latest first.
    pub fn changes_since(&self, time: Timestamp) -> impl Iterator<Item = &FrontendChange> {
        self.history.since(time)
    }

    /// Since when every change of a frontend in `group` is known.
    pub fn group_known_since(&self, group: u8) -> Timestamp {
        self.history.known_since(group)
    }

    /// The same for one frontend.
    pub fn known_since(&self, expected: &Expected) -> Timestamp {
        expected.known_since.max(self.history.forgotten_until())
    }

    /// Takes the present state of the Service `key`.
    pub(crate) fn update(&mut self, key: &str, service: Option<&Service>, endpoints: &Endpoints, changed: Changed) {
        let (name, before) = self.by_service.remove_entry(key).unwrap_or_else(|| (key.into(), Box::default()));
        let mut claims: BTreeMap<_, _> = before.into_iter().map(|frontend| (frontend, None)).collect();
        let of_service = service.into_iter().flat_map(|it| ServiceClaim::all_of(it, &name, endpoints));
        claims.extend(of_service.map(|(frontend, claim)| (frontend, Some(claim))));
        let frontends: Box<[_]> = claims.iter().filter(|(_, claim)| claim.is_some()).map(|(it, _)| *it).collect();
        for (frontend, claim) in claims {
            self.set_claim(frontend, &name, claim, changed);
        }
        self.health_checks.retain(|_, known| *known != name);
        self.health_checks.extend(service.and_then(|it| it.health_check_port).map(|port| (port, name.clone())));

        let takes_node_ports = service.is_some_and(Service::takes_node_ports);
        self.unserved.remove(key);
        self.unserved.extend((takes_node_ports && frontends.is_empty()).then(|| name.clone()));
        self.index_nodes(&name, (takes_node_ports && !frontends.is_empty()).then_some(endpoints));
        if !frontends.is_empty() {
            self.by_service.insert(name, frontends);
        }
    }

    fn set_claim(&mut self, frontend: Frontend, service: &str, claim: Option<ServiceClaim>, changed: Changed) {
        let expected = self.all.entry(frontend).or_insert_with(|| Expected::new(frontend));
        let (before, was_ambiguous) = (expected.target(), expected.is_ambiguous());
        let is_same = expected.replace_claim(service, claim);
        let (group, after) = (expected.group, expected.target());
        if expected.is_ambiguous() {
            self.ambiguous.insert(frontend);
        } else {
            self.ambiguous.remove(&frontend);
        }
        self.sums.replace(frontend, group, &before, &after);
        let (at, is_remembered) = match changed {
            Changed::Seen(_) if is_same => return,
            Changed::Seen(at) => {
                (at, self.history.push(FrontendChange { at, frontend, group, before, after }) && !was_ambiguous)
            }
            Changed::Earlier(at) => (at, false),
        };
        expected.changed = expected.changed.max(at);
        if !is_remembered {
            expected.known_since = expected.known_since.max(at);
            self.history.note_unknown(group, at);
        }
    }

    fn index_nodes(&mut self, service: &Arc<str>, endpoints: Option<&Endpoints>) {
        for node in self.nodes_of_service.remove(service).unwrap_or_default() {
            if self.by_node.get_mut(&node).is_some_and(|services| services.remove(service) && services.is_empty()) {
                self.by_node.remove(&node);
            }
        }
        let Some(endpoints) = endpoints else { return };
        let all = endpoints.of(service).iter().flat_map(|slice| &slice.endpoints);
        let nodes: BTreeSet<_> = all.filter_map(|endpoint| endpoint.node.clone()).collect();
        nodes.iter().for_each(|node| _ = self.by_node.entry(node.clone()).or_default().insert(service.clone()));
        self.nodes_of_service.insert(service.clone(), nodes.into_iter().collect());
    }

    pub(crate) fn tidy(&mut self, now: Timestamp) {
        self.all.retain(|_, it| !it.claims.is_empty() || now.duration_since(it.changed) < REMOVAL_MEMORY);
        self.history.tidy(now);
    }
}
