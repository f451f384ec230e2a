//! `PortClaimedTwice`: two Services have one address and port.
//!
//! The API server allows it. kube-proxy writes the rules of both in no fixed order, so each node may pick another.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Service, object::ObjectKind};
use portdrift_model::{Frontend, Kind, Severity, View};

use crate::{
    coverage::api_objects::all_current,
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Confirmation, Party},
    findings::output::RuleOutput,
    remedy::{command, say},
    rules::knowledge::Knowledge,
    words::some_of,
};

pub(super) fn check(cluster: &Cluster, _: &Knowledge<'_>, _: Timestamp, out: &mut RuleOutput) -> Checked {
    all_current(cluster, &[ObjectKind::Service])?;
    for (frontend, expected) in cluster.frontends.contested() {
        let services = expected.services().filter_map(|key| cluster.any_service(key)).collect();
        // While a Service is moved to a new name, both may lead to the same pods.
        let is_harmless = cluster.knows_endpoints() && expected.claims_agree();
        if let Some(candidate) = shared_address(frontend, services, is_harmless) {
            out.present(candidate);
        }
    }
    Ok(())
}

/// The finding for `services`, which all claim `frontend`.
pub(crate) fn shared_address(frontend: Frontend, mut services: Vec<&Service>, is_harmless: bool) -> Option<Candidate> {
    // An external IP is the one claim that a user can edit, so its Service comes last.
    let is_editable = |service: &Service| role(service, frontend) == EXTERNAL_IP;
    services.sort_by_key(|service| (is_editable(service), service.created, service.key()));
    let [first, .., last] = services[..] else { return None };
    let (severity, harm) = match is_harmless {
        true => (Severity::Info, "they have the same endpoints, so no client notices"),
        false => (Severity::Critical, "each node sends all its traffic to only one of them"),
    };
    let names = some_of(services.iter().map(|service| &service.reference));
    let summary = format!("the Services {names} share {frontend}, and {harm}");
    let edit = command(["kubectl", "-n", &last.namespace, "edit", "service", &last.name]);
    let mut candidate = Candidate::new(Kind::PortClaimedTwice, severity, &[&"Services", &frontend], summary)
        .port(frontend.port, frontend.address)
        .affected_service(Some(first))
        .also_hurts(services[1..].iter().map(|service| Party::Service(service)))
        .not_before(services.iter().map(|service| service.created).max())
        .confirmed_by(Confirmation::Reread)
        .rests_on(services.iter().flat_map(|service| service.queries()))
        .remedy(say(format!("Give Service {} another address or port:", last.reference)).run(edit));
    for (place, service) in services.iter().enumerate() {
        let claim = format!("Service {} has {frontend} as {}", service.reference, role(service, frontend));
        candidate =
            if place == 0 { candidate.evidence(View::Api, claim) } else { candidate.conflict(View::Api, claim) };
    }
    Some(candidate)
}

const EXTERNAL_IP: &str = "an external IP";

fn role(service: &Service, frontend: Frontend) -> &'static str {
    match frontend.address {
        address if address.is_unspecified() => "its NodePort",
        address if service.cluster_addresses().contains(&address) => "its cluster IP",
        address if service.addresses.contains(&address) => EXTERNAL_IP,
        _ => "its load balancer's address",
    }
}
