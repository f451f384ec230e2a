//! The endpoints of each Service, as its EndpointSlices list them.

use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use portdrift_model::Family;

use crate::object::{EndpointEntry, EndpointHints, EndpointPort, EndpointSliceObject, ServicePort, key};

/// The label that ties a slice to its Service.
pub const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// Up to 1.34, kube-proxy leaves out every Service and every slice that has one of these two labels. Later releases look
/// for this one only on slices, and for the next only on Services.
pub(crate) const HEADLESS: &str = "service.kubernetes.io/headless";
pub(crate) const PROXY_NAME: &str = "service.kubernetes.io/service-proxy-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const SLICE_CONTROLLER: &str = "endpointslice-controller.k8s.io";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Endpoint {
    pub address: IpAddr,
    pub ready: bool,
    pub serving: bool,
    pub terminating: bool,
    pub node: Option<Arc<str>>,
    pub hints: Option<Box<EndpointHints>>,
}

impl Endpoint {
    /// kube-proxy reads only the first address, and takes an endpoint that does not say otherwise for ready.
    fn of(entry: EndpointEntry) -> Option<Self> {
        Some(Self {
            address: entry.addresses.first()?.parse().ok()?,
            ready: entry.conditions.ready.unwrap_or(true),
            serving: entry.conditions.serving.unwrap_or(true),
            terminating: entry.conditions.terminating.unwrap_or(false),
            node: entry.node_name.map(Into::into),
            hints: entry.hints.map(Box::new),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EndpointSlice {
    pub name: Box<str>,
    pub ports: Box<[EndpointPort]>,
    pub endpoints: Box<[Endpoint]>,
    /// It is labelled for another proxy, so most releases of kube-proxy leave it out.
    pub has_other_proxy: bool,
    /// kube-controller-manager writes it from the Service's selector.
    pub follows_selector: bool,
}

/// A slice that only DNS reads.
#[derive(Debug)]
struct HeadlessSlice {
    service: Box<str>,
    slice: EndpointSlice,
    hostnames: Box<[(Box<str>, IpAddr)]>,
}

/// The slices of all Services.
#[derive(Debug, Default)]
pub struct Endpoints {
    /// By the Service's `namespace/name`.
    by_service: HashMap<Box<str>, Vec<EndpointSlice>>,
    /// The Service of each slice.
    services: HashMap<Box<str>, Box<str>>,
    /// By the slice's `namespace/name`.
    headless: HashMap<Box<str>, HeadlessSlice>,
    /// The nodes' names, which their endpoints share.
    node_names: HashSet<Arc<str>>,
}

impl Endpoints {
    /// The slices of the Service `namespace/name` that kube-proxy serves.
    pub fn of(&self, service: &str) -> &[EndpointSlice] {
        self.by_service.get(service).map_or(&[], Vec::as_slice)
    }

    /// The slices of the headless Service `namespace/name`.
    pub fn of_headless(&self, service: &str) -> Vec<&EndpointSlice> {
        self.headless.values().filter(|it| *it.service == *service).map(|it| &it.slice).collect()
    }

    /// The slices of all headless Services, each with its Service's `namespace/name`.
    pub fn all_headless(&self) -> impl Iterator<Item = (&str, &EndpointSlice)> {
        self.headless.values().map(|it| (&*it.service, &it.slice))
    }

    /// The addresses of its endpoints that have `hostname`.
    pub fn with_hostname(&self, service: &str, hostname: &str) -> Vec<IpAddr> {
        let named = self.headless.values().filter(|it| *it.service == *service).flat_map(|it| &it.hostnames);
        named.filter(|(name, _)| **name == *hostname).map(|(_, address)| *address).collect()
    }

    /// False in a file that has no EndpointSlice at all.
    pub fn has_any(&self) -> bool {
        !self.services.is_empty()
    }

    /// The endpoints of one of its ports in one family, ready or not, each with where it is reached.
    pub fn of_port(&self, service: &str, port: &ServicePort, family: Family) -> Vec<(SocketAddr, &Endpoint)> {
        on_port(self.of(service).iter().filter(|slice| !slice.has_other_proxy), port, family)
    }

    /// Gives the Services whose endpoints differ now.
    pub(crate) fn insert(&mut self, object: EndpointSliceObject) -> Vec<Box<str>> {
        let EndpointSliceObject { metadata, address_type, endpoints, ports } = object;
        let slice_key = key(&metadata.namespace, &metadata.name);
        // A name such as 10.0.0.1 looks like an address.
        let service = metadata.labels.get(SERVICE_NAME).filter(|_| address_type != "FQDN");
        let Some(service) = service.map(|name| key(&metadata.namespace, name).into_boxed_str()) else {
            return Vec::from_iter(self.remove(&slice_key));
        };
        let is_headless = metadata.labels.contains_key(HEADLESS);
        let hostname = |it: &EndpointEntry| Some((it.hostname.as_deref()?.into(), it.addresses.first()?.parse().ok()?));
        let hostnames = endpoints.iter().flatten().filter(|_| is_headless).filter_map(hostname).collect();
        let mut slice = EndpointSlice {
            has_other_proxy: metadata.labels.contains_key(PROXY_NAME),
            follows_selector: metadata.labels.get(MANAGED_BY) == Some(SLICE_CONTROLLER),
            name: metadata.name.into(),
            ports: ports.unwrap_or_default().into(),
            endpoints: endpoints.into_iter().flatten().filter_map(Endpoint::of).collect(),
        };
        for name in slice.endpoints.iter_mut().filter_map(|endpoint| endpoint.node.as_mut()) {
            match self.node_names.get(name) {
                Some(shared) => *name = shared.clone(),
                None => _ = self.node_names.insert(name.clone()),
            }
        }
        if is_headless {
            let before = self.remove(&slice_key);
            self.headless.insert(slice_key.into(), HeadlessSlice { service, slice, hostnames });
            return Vec::from_iter(before);
        }
        if self.of(&service).contains(&slice) {
            return Vec::new();
        }
        let before = self.remove(&slice_key);
        let slices = self.by_service.entry(service.clone()).or_default();
        slices.reserve_exact(1);
        slices.push(slice);
        self.services.insert(slice_key.into(), service.clone());
        before.into_iter().chain([service]).collect()
    }

    pub(crate) fn tidy(&mut self) {
        self.node_names.retain(|name| Arc::strong_count(name) > 1);
    }

    /// Gives the Service that had the slice `namespace/name`.
    pub(crate) fn remove(&mut self, slice: &str) -> Option<Box<str>> {
        self.headless.remove(slice);
        let (service, (_, name)) = (self.services.remove(slice)?, slice.split_once('/')?);
        let slices = self.by_service.get_mut(&service)?;
        slices.retain(|it| *it.name != *name);
        if slices.is_empty() {
            self.by_service.remove(&service);
        }
        Some(service)
    }
}

fn on_port<'a>(
    slices: impl Iterator<Item = &'a EndpointSlice>,
    port: &ServicePort,
    family: Family,
) -> Vec<(SocketAddr, &'a Endpoint)> {
    let mut all = Vec::new();
    for slice in slices {
        let named = slice.ports.iter().find(|it| it.name == port.name && it.protocol == port.protocol);
        let Some(number) = named.and_then(|it| it.port) else { continue };
        let of_family = slice.endpoints.iter().filter(|it| Family::of(it.address) == family);
        all.extend(of_family.map(|it| (SocketAddr::new(it.address, number), it)));
    }
    all.sort_by_key(|(address, _)| *address);
    all.dedup();
    all
}
