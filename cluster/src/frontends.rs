//! What kube-proxy should have for each NodePort and external address, worked out once for all nodes.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    ops::RangeInclusive,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use portdrift_model::{Family, Frontend, Port, Protocol};

use crate::{Endpoints, ProxyFeatures, Service};

/// Longer than a report can be old, so that the rule of a frontend that has just gone is not called left over.
const REMOVAL_MEMORY: SignedDuration = SignedDuration::from_mins(15);

/// One frontend, as the API server has it.
#[derive(Debug)]
pub struct Expected {
    pub group: u8,
    /// When its Service or its endpoints are last known to have changed.
    pub changed: Timestamp,
    /// None once it is gone. Two Services can name one external address.
    claims: Vec<ServiceClaim>,
}

#[derive(Debug, PartialEq)]
struct ServiceClaim {
    service: Arc<str>,
    /// On a node that has no endpoint, where no hint applies.
    digest: u32,
    /// Of all that the choice of endpoints reads, to tell a real change.
    fingerprint: u64,
    is_local: bool,
    has_hints: bool,
    /// Two slices disagree on one endpoint, or kube-proxy's release decides whether it reads the Service or a slice.
    is_ambiguous: bool,
}

/// A Service's frontends, and the nodes of its endpoints.
type Places = (Vec<Frontend>, Vec<Box<str>>);

#[derive(Debug, Default)]
pub struct Frontends {
    all: BTreeMap<Frontend, Expected>,
    /// By `namespace/name`.
    by_service: HashMap<Arc<str>, Places>,
    by_node: HashMap<Box<str>, BTreeSet<Arc<str>>>,
    /// The Services that take ports and have no frontend, such as those of another proxy.
    unserved: BTreeSet<Arc<str>>,
    /// Those that several Services claim.
    contested: BTreeSet<Frontend>,
    /// The Service of each `healthCheckNodePort`.
    health_checks: BTreeMap<Port, Arc<str>>,
}

impl Expected {
    /// The `namespace/name` of its Service.
    pub fn service(&self) -> Option<&str> {
        self.claims.first().map(|claim| &*claim.service)
    }

    /// Those of all Services that claim it.
    pub fn services(&self) -> impl Iterator<Item = &str> {
        self.claims.iter().map(|claim| &*claim.service)
    }

    /// Its Services all have the same endpoints, so a client cannot tell which of them it gets.
    pub fn claims_agree(&self) -> bool {
        self.claims
            .windows(2)
            .all(|pair| pair[0].fingerprint == pair[1].fingerprint && pair[0].digest == pair[1].digest)
    }

    /// More than one set of endpoints can be right.
    pub fn is_ambiguous(&self) -> bool {
        self.claims.len() > 1 || self.claims.iter().any(|claim| claim.is_ambiguous)
    }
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
    pub fn has_any(&self) -> bool {
        !self.all.is_empty()
    }

    /// The NodePorts with these numbers, each with its Service.
    pub fn node_ports(&self, numbers: RangeInclusive<u16>) -> impl Iterator<Item = (Port, &str)> {
        let first = Frontend::node_port(Port { number: *numbers.start(), protocol: Protocol::Tcp }, Family::IPv4);
        let within = self.all.range(first..).take_while(move |(it, _)| numbers.contains(&it.port.number));
        within.filter(|(it, _)| it.is_node_port()).filter_map(|(it, expected)| Some((it.port, expected.service()?)))
    }

    /// The frontends that several Services claim.
    pub fn contested(&self) -> impl Iterator<Item = (Frontend, &Expected)> {
        self.contested.iter().filter_map(|frontend| Some((*frontend, self.all.get(frontend)?)))
    }

    /// Each `healthCheckNodePort`, with its Service.
    pub fn health_checks(&self) -> &BTreeMap<Port, Arc<str>> {
        &self.health_checks
    }

    /// The Services with a frontend that have an endpoint on `node`.
    pub fn services_on(&self, node: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.by_node.get(node).into_iter().flatten().map(|service| &**service)
    }

    pub(crate) fn unserved_services(&self) -> impl Iterator<Item = &str> {
        self.unserved.iter().map(|service| &**service)
    }

    /// The digest that most nodes should have. `None` if a policy or a hint may give `node` another.
    pub(crate) fn common_digest(&self, expected: &Expected, node: &str, features: ProxyFeatures) -> Option<u32> {
        let Some(claim) = expected.claims.first() else { return Some(0) };
        let has_own = || self.by_node.get(node).is_some_and(|it| it.contains(&claim.service));
        let differs = if claim.is_local { features.leaves_node || has_own() } else { claim.has_hints };
        (!differs).then_some(claim.digest)
    }

    /// Takes the present state of the Service `key`. What differs is dated `at`.
    pub(crate) fn update(&mut self, key: &str, service: Option<&Service>, endpoints: &Endpoints, at: Timestamp) {
        let (before, nodes) = self.by_service.remove(key).unwrap_or_default();
        for node in nodes {
            if self.by_node.get_mut(&node).is_some_and(|services| services.remove(key) && services.is_empty()) {
                self.by_node.remove(&node);
            }
        }
        let name: Arc<str> = key.into();
        let mut claims: BTreeMap<_, _> = before.into_iter().map(|frontend| (frontend, None)).collect();
        claims.extend(service.into_iter().flat_map(|it| claims_of(it, &name, endpoints)));
        let frontends: Vec<_> = claims.iter().filter(|(_, claim)| claim.is_some()).map(|(it, _)| *it).collect();
        for (frontend, claim) in claims {
            let new = || Expected { group: frontend.group(), changed: at, claims: Vec::new() };
            let expected = self.all.entry(frontend).or_insert_with(new);
            if expected.claims.extract_if(.., |it| it.service == name).last() != claim {
                expected.changed = expected.changed.max(at);
            }
            expected.claims.reserve_exact(1);
            expected.claims.extend(claim);
            if expected.claims.len() > 1 {
                self.contested.insert(frontend);
            } else {
                self.contested.remove(&frontend);
            }
        }
        self.health_checks.retain(|_, known| *known != name);
        self.health_checks.extend(service.and_then(|it| it.health_check_port).map(|port| (port, name.clone())));
        self.unserved.remove(key);
        if frontends.is_empty() {
            self.unserved.extend(service.map(|_| name));
        } else {
            let all = endpoints.of(key).iter().flat_map(|slice| &slice.endpoints);
            let nodes: BTreeSet<_> = all.filter_map(|endpoint| endpoint.node.clone()).collect();
            nodes.iter().for_each(|node| _ = self.by_node.entry(node.clone()).or_default().insert(name.clone()));
            self.by_service.insert(name, (frontends, nodes.into_iter().collect()));
        }
    }

    pub(crate) fn tidy(&mut self, now: Timestamp) {
        self.all.retain(|_, it| !it.claims.is_empty() || now.duration_since(it.changed) < REMOVAL_MEMORY);
    }
}

fn claims_of(service: &Service, key: &Arc<str>, endpoints: &Endpoints) -> Vec<(Frontend, Option<ServiceClaim>)> {
    let depends_on_release = service.has_headless_label || endpoints.of(key).iter().any(|slice| slice.has_other_proxy);
    let claims = service.frontends().map(|(frontend, port)| {
        let all = endpoints.of_port(key, port, Family::of(frontend.address));
        // A pod that is not ready yet is in no rule.
        let used: Vec<_> = all.iter().filter(|(_, it)| it.ready || (it.serving && it.terminating)).collect();
        let claim = ServiceClaim {
            service: key.clone(),
            digest: frontend.digest(&ProxyFeatures::PLAIN.choose(&all, service.is_local, None)),
            fingerprint: BuildHasherDefault::<DefaultHasher>::default().hash_one(&used),
            is_local: service.is_local,
            has_hints: used.iter().any(|(_, it)| it.hints.is_some()),
            is_ambiguous: depends_on_release || all.windows(2).any(|pair| pair[0].0 == pair[1].0),
        };
        (frontend, Some(claim))
    });
    claims.collect()
}
