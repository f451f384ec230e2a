//! Why a Service has no endpoint to send a port's traffic to, though kube-proxy is right.

use portdrift_cluster::{
    Cluster, Pod, Service,
    object::{ServicePort, TargetPort},
};
use portdrift_model::Port;

use crate::{
    remedy::{Remedy, command, say},
    words::some_of,
};

/// Whether no node has anywhere to send `node_port` to.
pub(crate) fn lacks_endpoints(cluster: &Cluster, service: &Service, node_port: Port) -> bool {
    service.port_of_node_port(node_port).is_some_and(|port| port_lacks_endpoints(cluster, service, port))
}

/// The same for one of the Service's own ports.
pub(crate) fn port_lacks_endpoints(cluster: &Cluster, service: &Service, port: &ServicePort) -> bool {
    let slices = cluster.endpoints.of(&service.key()).iter();
    let slices = slices.filter(|slice| slice.ports.iter().any(|it| it.name == port.name));
    !slices.flat_map(|slice| &slice.endpoints).any(|it| it.ready || (it.serving && it.terminating))
}

/// The cause, to follow the Service's name, and its fix. `pods` has all those of the Service's namespace.
pub(crate) fn explain<'a>(
    service: &Service,
    port: Option<&ServicePort>,
    pods: impl Iterator<Item = &'a Pod>,
) -> (String, Remedy) {
    let kubectl = |words: &[&str]| command(["kubectl", "-n", &service.namespace].iter().chain(words));
    if service.selector.is_empty() {
        let slices = kubectl(&["get", "endpointslices", "-l", &format!("kubernetes.io/service-name={}", service.name)]);
        let advice = say("Give it a selector, or an EndpointSlice whose port has the name of the Service's port:");
        return ("has no selector, and no EndpointSlice gives it a ready endpoint".to_owned(), advice.run(slices));
    }
    let selector = service.selector.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
    let mut selected: Vec<_> = pods.filter(|pod| pod.is_active() && service.selects(pod)).collect();
    selected.sort_by_key(|pod| &pod.name);
    let has_port = |pod: &&Pod| port.and_then(|port| Service::port_in_pod(port, pod)).is_some();
    match port.and_then(|port| port.target_port.as_ref()) {
        _ if selected.is_empty() => (
            format!("has the selector {selector}, which matches no pod"),
            say("Correct the selector, or start its pods. These are the labels in use:").run(kubectl(&[
                "get",
                "pods",
                "--show-labels",
            ])),
        ),
        Some(TargetPort::Name(name)) if !selected.iter().any(has_port) => (
            format!("has the targetPort {name:?}, and none of its pods has a port of that name"),
            say("Set targetPort to the name or number of one of their ports:").run(kubectl(&[
                "edit",
                "service",
                &service.name,
            ])),
        ),
        _ if selected.iter().any(|pod| pod.ready && pod.is_serving()) => (
            "has ready pods, but its EndpointSlices do not list them for this port".to_owned(),
            say("If this lasts, kube-controller-manager does not update the slices. See `portdrift check`."),
        ),
        _ => (
            format!("selects {}, and none is ready", some_of(&selected)),
            say("Find out why they are not ready:").run(command([
                "portdrift",
                "why",
                "-n",
                &service.namespace,
                "-l",
                &selector,
            ])),
        ),
    }
}
