//! Where a Service's EndpointSlices differ from what kube-controller-manager should write for its pods.
//!
//! Only differences that change where traffic goes are looked for.

use std::{collections::BTreeSet, fmt, net::IpAddr};

use jiff::{SignedDuration, Timestamp};
use portdrift_cluster::{
    Cluster, Endpoint, EndpointSlice, Pod, Service,
    object::{ServicePort, TargetPort},
};
use portdrift_model::{Family, Port};

pub(crate) enum Difference<'a> {
    /// The pod should get traffic at this address, and does not.
    Missing(&'a Pod, IpAddr),
    /// The pod is not ready or is terminating, and is listed as ready.
    Unready(&'a Pod, IpAddr),
    /// The pod should get traffic on this port, and its slice gives another or none.
    WrongPort(&'a Pod, Port),
    /// No pod of the Service has the endpoint's address.
    Leftover(&'a Endpoint),
}

impl<'a> Difference<'a> {
    pub fn pod(&self) -> Option<&'a Pod> {
        match *self {
            Self::Missing(pod, _) | Self::Unready(pod, _) | Self::WrongPort(pod, _) => Some(pod),
            Self::Leftover(_) => None,
        }
    }

    /// The node whose pods show it.
    pub fn node(&self) -> Option<&'a str> {
        match *self {
            Self::Leftover(endpoint) => endpoint.node.as_deref(),
            _ => self.pod()?.node.as_deref(),
        }
    }

    /// When the pod changed, if the pod itself says so.
    pub fn since(&self) -> Option<Timestamp> {
        let (Self::Missing(pod, _) | Self::Unready(pod, _)) = self else { return None };
        let time_to_stop = SignedDuration::from_secs(pod.requirements.termination_seconds);
        let deleted = pod.deadline.and_then(|deadline| deadline.checked_sub(time_to_stop).ok());
        Some(pod.ready_changed.max(pod.since)).max(deleted)
    }
}

impl fmt::Display for Difference<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(pod, address) => {
                write!(f, "{pod} should get traffic at {address}, and is not listed as ready")
            }
            Self::Unready(pod, address) => {
                let state = if pod.deadline.is_some() { "terminating" } else { "not ready" };
                write!(f, "{pod} is {state}, and its address {address} is still listed as ready")
            }
            Self::WrongPort(pod, port) => {
                write!(f, "{pod} should get traffic on {port}, and is not listed with that port")
            }
            Self::Leftover(endpoint) => {
                write!(f, "{} still gets traffic, and no pod of the Service has that address", endpoint.address)
            }
        }
    }
}

/// `pods` are those that `service` selects, and `slices` those that follow its selector.
pub(crate) fn differences<'a>(
    cluster: &Cluster,
    service: &Service,
    pods: &[&'a Pod],
    slices: &[&'a EndpointSlice],
) -> Vec<Difference<'a>> {
    // Pods on the host's network can share an address, so each address can have several entries in both lists.
    let active = pods.iter().filter(|pod| pod.is_active());
    let holders = sorted(active.flat_map(|&pod| pod.addresses.iter().map(move |&address| (address, pod))));
    let listed =
        sorted(slices.iter().flat_map(|&slice| slice.endpoints.iter().map(move |it| (it.address, (it, slice)))));
    let families = families(service, slices);
    let should_serve = |pod: &Pod| service.publishes_unready_pods || (pod.ready && pod.deadline.is_none());

    let mut differences = Vec::new();
    for &(address, pod) in holders.iter().filter(|(address, _)| families.contains(&Family::of(*address))) {
        // The controller leaves out a pod whose node is gone.
        if !should_serve(pod) || !pod.node.as_deref().is_some_and(|node| cluster.nodes.contains_key(node)) {
            continue;
        }
        let serving = at(&listed, address).filter(|(endpoint, _)| endpoint.ready);
        let wrong_port = |port: &ServicePort| {
            let wanted = Service::port_in_pod(port, pod)?;
            (!serving.clone().any(|(_, slice)| agrees(slice, port, wanted))).then_some(wanted)
        };
        if serving.clone().next().is_none() {
            differences.push(Difference::Missing(pod, address));
        } else if let Some(port) = service.ports.iter().find_map(wrong_port) {
            differences.push(Difference::WrongPort(pod, port));
        }
    }
    for &(address, (endpoint, _)) in listed.iter().filter(|(_, (endpoint, _))| endpoint.ready || endpoint.serving) {
        let says_pod_is_ready = endpoint.ready && endpoint.serving && !endpoint.terminating;
        match at(&holders, address).next() {
            None => differences.push(Difference::Leftover(endpoint)),
            Some(pod) if says_pod_is_ready && !at(&holders, address).any(should_serve) => {
                differences.push(Difference::Unready(pod, address));
            }
            Some(_) => {}
        }
    }
    differences
}

fn sorted<T>(entries: impl Iterator<Item = (IpAddr, T)>) -> Vec<(IpAddr, T)> {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|(address, _)| *address);
    entries
}

fn at<T: Copy>(sorted: &[(IpAddr, T)], address: IpAddr) -> impl Iterator<Item = T> + Clone {
    let from = sorted.partition_point(|(other, _)| *other < address);
    sorted[from..].iter().take_while(move |(other, _)| *other == address).map(|(_, entry)| *entry)
}

/// A headless Service has no address of its own that tells its families.
fn families(service: &Service, slices: &[&EndpointSlice]) -> BTreeSet<Family> {
    if !service.is_headless {
        return service.families.iter().copied().collect();
    }
    let listed = slices.iter().filter_map(|slice| slice.endpoints.first()).map(|it| Family::of(it.address));
    listed.chain((!service.asks_for_ipv6).then_some(Family::IPv4)).collect()
}

/// Releases differ on which containers a named port may come from, so a slice may lack such a port.
fn agrees(slice: &EndpointSlice, port: &ServicePort, wanted: Port) -> bool {
    match slice.ports.iter().find(|it| it.name == port.name && it.protocol == port.protocol) {
        Some(listed) => listed.port == Some(wanted.number),
        None => matches!(port.target_port, Some(TargetPort::Name(_))),
    }
}
