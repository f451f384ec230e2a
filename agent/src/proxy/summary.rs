//! Sums kube-proxy's routes up by group, and lists only those that were asked about and are not as expected.

use std::collections::BTreeSet;

use portdrift_model::{Frontend, ProxyEntry, ProxyRequest, ProxyRules};

use super::{dispatch::FEW_FRONTENDS, routes::Route};

const FEW_ENDPOINTS: usize = 12;
const MOST_GROUPS: usize = 8;
const MOST_NAMED: usize = 512;
/// Further groups are not listed once there are this many entries.
const MOST_ENTRIES: usize = 256;
/// The listed frontends share this many endpoints.
const LISTED_ENDPOINTS: usize = 1024;
const MOST_ENDPOINTS_OF_AN_ENTRY: usize = 32;

pub struct Summary {
    rules: ProxyRules,
    expected: BTreeSet<u32>,
    /// Every frontend, for as long as they are few.
    all: Option<Vec<ProxyEntry>>,
}

impl Summary {
    pub fn new(request: &ProxyRequest) -> Self {
        let named = |frontends: &[Frontend]| {
            let in_order: BTreeSet<_> = frontends.iter().copied().take(MOST_NAMED).collect();
            Vec::from_iter(in_order)
        };
        let rules = ProxyRules {
            digests: vec![0; Frontend::GROUPS],
            listed_groups: request.listed_groups.iter().copied().take(MOST_GROUPS).collect(),
            listed: named(&request.listed),
            left_out: named(&request.left_out),
            ..ProxyRules::default()
        };
        Self { rules, expected: request.expected.iter().copied().collect(), all: Some(Vec::new()) }
    }

    pub fn add(&mut self, Route { frontend, service, endpoints, .. }: Route) {
        let (rules, group, digest) = (&mut self.rules, frontend.group(), frontend.digest(&endpoints));
        if digest == 0 {
            return;
        }
        if rules.left_out.binary_search(&frontend).is_err() {
            let sum = &mut rules.digests[usize::from(group)];
            *sum = Frontend::add_digests(*sum, digest);
        }
        let entry = || ProxyEntry {
            frontend,
            service: service.clone(),
            digest,
            endpoint_count: endpoints.len() as u32,
            endpoints: endpoints.iter().copied().take(MOST_ENDPOINTS_OF_AN_ENTRY).collect(),
        };
        if rules.listed.binary_search(&frontend).is_ok() || (rules.lists(group) && !self.expected.contains(&digest)) {
            rules.entries.push(entry());
        } else if rules.lists(group) {
            rules.matching.push(digest);
        }
        self.all.iter_mut().for_each(|all| all.push(entry()));
        self.all.take_if(|all| {
            all.len() > FEW_FRONTENDS || all.iter().map(|it| it.endpoints.len()).sum::<usize>() > FEW_ENDPOINTS
        });
    }

    pub fn finish(self) -> ProxyRules {
        let mut rules = self.all.map_or(self.rules, |entries| ProxyRules { entries, ..ProxyRules::default() });
        while rules.entries.len() > MOST_ENTRIES && rules.listed_groups.len() > 1 {
            let dropped = rules.listed_groups.pop();
            rules.entries.retain(|it| Some(it.frontend.group()) != dropped || rules.listed.contains(&it.frontend));
        }
        let share = (LISTED_ENDPOINTS / rules.entries.len().max(1)).max(1);
        rules.entries.iter_mut().for_each(|entry| entry.endpoints.truncate(share));
        rules.entries.sort_by_key(|entry| entry.frontend);
        rules.matching.sort_unstable();
        rules
    }
}

#[cfg(test)]
mod tests {
    use portdrift_model::Port;

    use super::*;

    fn route(number: u32) -> Route {
        let frontend =
            Frontend { port: Port::tcp(443), address: std::net::Ipv4Addr::from_bits(0x0a60_0000 + number).into() };
        let endpoints = (0..3).map(|host| ([10, 244, 100, 100 + host], 8443).into()).collect();
        Route { endpoints, ..Route::new(frontend, Some(format!("kube-system/service-{number}"))) }
    }

    fn summed_up(count: u32, request: &ProxyRequest) -> ProxyRules {
        let mut summary = Summary::new(request);
        (0..count).for_each(|number| summary.add(route(number)));
        summary.finish()
    }

    #[test]
    fn any_number_of_services_takes_under_a_kilobyte() {
        for count in [1, 4, 5, 100, 10_000] {
            let size = serde_json::to_vec(&summed_up(count, &ProxyRequest::default())).unwrap().len();
            assert!(size < 1024, "{count} Services take {size} bytes");
        }
    }

    #[test]
    fn a_listed_group_has_entries_only_for_what_was_not_expected() {
        let group = route(0).frontend.group();
        let others = (1..1000).map(route).filter(|it| it.frontend.group() == group);
        let mut expected: Vec<_> = others.map(|it| it.frontend.digest(&it.endpoints)).collect();
        expected.sort_unstable();
        let request = ProxyRequest { listed_groups: vec![group], expected, ..ProxyRequest::default() };
        let rules = summed_up(1000, &request);
        assert_eq!(Vec::from_iter(rules.entries.iter().map(|it| it.frontend)), [route(0).frontend]);
        assert!(!rules.matching.is_empty() && rules.matching == request.expected);
    }
}
