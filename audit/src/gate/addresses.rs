//! Whether a Service of the manifests would get an address and port that another Service has.

use std::collections::{BTreeMap, BTreeSet};

use portdrift_cluster::{Cluster, Service};
use portdrift_model::{Frontend, Kind, Severity, View};

use super::change::Change;
use crate::{
    findings::{candidate::Candidate, output::RuleOutput},
    remedy::say,
    rules::shared_address,
};

/// `cluster` does not have the manifests' Services yet.
pub(super) fn check(cluster: &Cluster, change: &Change, out: &mut RuleOutput) {
    let (mut claims, mut added) = (BTreeMap::<Frontend, Vec<&Service>>::new(), BTreeSet::new());
    for (position, new) in change.services.iter().enumerate() {
        let old = cluster.any_service(&new.key());
        if let Some(refusal) = taken_cluster_ip(cluster, &change.services[..position], new) {
            out.present(refusal);
            continue;
        }
        let had = old.map(|old| frontends(old, None)).unwrap_or_default();
        for frontend in frontends(new, old) {
            claims.entry(frontend).or_default().push(new);
            added.extend((!had.contains(&frontend)).then_some(frontend));
        }
    }
    if added.is_empty() {
        return;
    }
    let replaced: BTreeSet<_> = change.services.iter().map(|service| &service.reference).collect();
    for other in cluster.all_services().filter(|other| !replaced.contains(&other.reference)) {
        for frontend in frontends(other, None).intersection(&added) {
            claims.entry(*frontend).or_default().push(other);
        }
    }
    for (frontend, services) in claims.into_iter().filter(|(frontend, _)| added.contains(frontend)) {
        let is_harmless = services.windows(2).all(|pair| have_same_endpoints(pair[0], pair[1], frontend));
        if let Some(candidate) = shared_address(frontend, services, is_harmless) {
            out.present(candidate);
        }
    }
}

/// The API server gives a cluster IP to one Service, whatever the ports. `earlier` are applied before `new`.
fn taken_cluster_ip(cluster: &Cluster, earlier: &[Service], new: &Service) -> Option<Candidate> {
    let (name, old) = (new.key(), cluster.any_service(&new.key()));
    let mut asked =
        new.cluster_addresses().iter().filter(|it| old.is_none_or(|old| !old.cluster_addresses().contains(it)));
    let holder = |address| cluster.all_services().chain(earlier).find(|it| it.cluster_addresses().contains(address));
    let (address, other) = asked.find_map(|address| Some((address, holder(address)?.key())))?;
    let summary = format!(
        "the API server would refuse Service {name}, because Service {other} already has the clusterIP {address}"
    );
    let candidate = Candidate::new(Kind::PortClaimedTwice, Severity::Critical, &[&"Service", &name, address], summary)
        .affected_service(Some(new))
        .conflict(View::Api, format!("Service {other} has the clusterIP {address}"))
        .evidence(View::Api, format!("the manifest of Service {name} asks for it"))
        .remedy(say("Leave clusterIP out, so that the API server picks a free address, or choose another one."));
    Some(candidate)
}

/// A manifest lacks the addresses that the cluster has given to the Service that it replaces, and they stay.
fn frontends(service: &Service, replaced: Option<&Service>) -> BTreeSet<Frontend> {
    let balanced = replaced
        .filter(|_| service.is_load_balancer)
        .into_iter()
        .flat_map(|old| old.external_addresses.iter().filter(|address| !old.addresses.contains(address)));
    let cluster_addresses = replaced.into_iter().flat_map(Service::cluster_addresses);
    let addresses =
        service.addresses.iter().chain(&service.external_addresses).chain(balanced).chain(cluster_addresses);
    let on_each_port = |&address| service.ports.iter().map(move |it| Frontend { port: it.numbered(it.port), address });
    addresses.filter(|_| !service.has_other_proxy).flat_map(on_each_port).collect()
}

fn have_same_endpoints(one: &Service, other: &Service, frontend: Frontend) -> bool {
    let target = |service: &Service| {
        let port = service.ports.iter().find(|it| it.numbered(it.port) == frontend.port);
        port.and_then(|port| port.target_port.clone())
    };
    !one.selector.is_empty()
        && (&one.namespace, &one.selector, target(one)) == (&other.namespace, &other.selector, target(other))
}
