//! What the cluster's DNS has for a name, by Kubernetes' specification of its records.

use std::net::IpAddr;

use portdrift_cluster::{Cluster, Service};
use portdrift_model::Resolver;

const USUAL_DOMAIN: &str = "cluster.local";
const USUAL_NDOTS: u32 = 5;
/// The Services of the cluster's DNS, in kubeadm's, RKE2's and OpenShift's names.
const DNS_SERVICES: [&str; 4] = [
    "kube-system/kube-dns",
    "kube-system/coredns",
    "kube-system/rke2-coredns-rke2-coredns",
    "openshift-dns/dns-default",
];

/// What a name stands for.
pub(super) enum Record<'a> {
    /// With the hostname of one of its endpoints, if the name has one.
    Service(&'a Service, Option<String>),
    Address(IpAddr),
}

pub(super) fn dns_service(cluster: &Cluster) -> Option<&Service> {
    DNS_SERVICES.iter().find_map(|key| cluster.any_service(key))
}

/// The cluster's domain, if the search path shows it.
pub(super) fn domain_in(resolver: &Resolver) -> Option<&str> {
    resolver.search.iter().find_map(|domain| domain.strip_prefix("svc."))
}

/// What the kubelet gives a pod of `namespace` by default.
pub(super) fn usual_resolver(cluster: &Cluster, namespace: &str, domain: Option<&str>) -> Resolver {
    let domain = domain.unwrap_or(USUAL_DOMAIN);
    Resolver {
        pod: String::new(),
        nameservers: dns_service(cluster).iter().flat_map(|it| it.cluster_addresses().first()).copied().collect(),
        search: vec![format!("{namespace}.svc.{domain}"), format!("svc.{domain}"), domain.to_owned()],
        ndots: USUAL_NDOTS,
        hosts: Vec::new(),
    }
}

/// The full names that a resolver tries, in its order.
pub(super) fn candidates(resolver: &Resolver, name: &str) -> Vec<String> {
    let name = name.to_ascii_lowercase();
    if let Some(absolute) = name.strip_suffix('.') {
        return vec![absolute.to_owned()];
    }
    let mut all: Vec<_> = resolver.search.iter().map(|domain| format!("{name}.{domain}")).collect();
    let has_enough_dots = name.matches('.').count() >= resolver.ndots as usize;
    all.insert(if has_enough_dots { 0 } else { all.len() }, name);
    all
}

/// The first of the candidates that the cluster has a record for.
pub(super) fn look_up<'a>(cluster: &'a Cluster, resolver: &Resolver, name: &str) -> Option<(String, Record<'a>)> {
    let domain = domain_in(resolver).unwrap_or(USUAL_DOMAIN);
    candidates(resolver, name).into_iter().find_map(|full| Some((full.clone(), record(cluster, &full, domain)?)))
}

fn record<'a>(cluster: &'a Cluster, full: &str, domain: &str) -> Option<Record<'a>> {
    let labels: Vec<_> = full.strip_suffix(domain)?.strip_suffix('.')?.split('.').collect();
    let service = |name: &str, namespace: &str| cluster.any_service(&format!("{namespace}/{name}"));
    match labels[..] {
        [name, namespace, "svc"] => Some(Record::Service(service(name, namespace)?, None)),
        [hostname, name, namespace, "svc"] => match service(name, namespace)? {
            headless if headless.is_headless => Some(Record::Service(headless, Some(hostname.to_owned()))),
            service => {
                let mut endpoints = cluster.endpoints.of(&service.key()).iter().flat_map(|slice| &slice.endpoints);
                let address =
                    undashed(hostname).filter(|address| endpoints.any(|it| it.ready && it.address == *address));
                address.map(Record::Address)
            }
        },
        [dashed, _, "pod"] => undashed(dashed).map(Record::Address),
        _ => None,
    }
}

/// The address that a label such as `10-1-0-5` stands for.
fn undashed(label: &str) -> Option<IpAddr> {
    [".", ":"].iter().find_map(|separator| label.replace('-', separator).parse().ok())
}

/// The Service that `name` seems to mean, as its namespace and name, and whether only the cluster can have that name.
pub(super) fn meant_service(
    cluster: &Cluster,
    resolver: &Resolver,
    name: &str,
    namespace: &str,
) -> Option<(String, String, bool)> {
    let (name, domain) = (name.trim_end_matches('.').to_ascii_lowercase(), domain_in(resolver).unwrap_or(USUAL_DOMAIN));
    let in_domain = name.strip_suffix(domain).and_then(|rest| rest.strip_suffix('.'));
    let has_other_zones = resolver.search.iter().any(|it| !it.ends_with(domain));
    let labels: Vec<_> = in_domain.unwrap_or(&name).split('.').collect();
    let (service, namespace) = match labels[..] {
        [service] => (service, namespace),
        [.., service, namespace, "svc"] => (service, namespace),
        [service, namespace] if in_domain.is_some() || cluster.namespaces.contains_key(namespace) => {
            (service, namespace)
        }
        _ => return None,
    };
    Some((namespace.to_owned(), service.to_owned(), in_domain.is_some() || !has_other_zones))
}
