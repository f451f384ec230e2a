//! hostPorts that cannot work as they are declared, and the change to the workload that repairs each.
//!
//! Recreating such a pod changes nothing.

use std::net::IpAddr;

use portdrift_cluster::{Cluster, HostPort, Pod};
use portdrift_model::{Family, Port};
use serde_json::{Value, json};

use super::rollout::stop_old_pods_first;
use crate::{
    coverage::unknown::Read,
    node::NodeView,
    remedy::{Remedy, on_workload, say},
};

/// The API server accepts any text.
pub(super) fn has_invalid_host_ip(declared: &HostPort) -> bool {
    !declared.host_ip.is_empty() && declared.host_ip.parse::<IpAddr>().is_err()
}

/// Why no client can reach `declared` at its `hostIP`, if none can.
pub(crate) fn host_ip_fault(view: &NodeView<'_>, pod: &Pod, declared: &HostPort) -> Read<Option<String>> {
    if has_invalid_host_ip(declared) {
        return Ok(Some(format!("its hostIP {:?} is not an IP address", declared.host_ip)));
    }
    let Ok(address) = declared.host_ip.parse::<IpAddr>() else { return Ok(None) };
    // Reports leave link-local addresses out. Charts declare `::` beside `0.0.0.0` whatever the cluster has.
    let is_unlisted = matches!(address, IpAddr::V6(address) if address.is_unicast_link_local());
    Ok(if address.is_unspecified() || address.is_loopback() || is_unlisted {
        None
    } else if view.has_address(address)? {
        let family = Family::of(address);
        let lacks_family = pod.served_addresses(declared).next().is_none();
        lacks_family
            .then(|| format!("its hostIP {address} is an {family} address, but the pod has no {family} address"))
    } else if view.node.external_addresses.contains(&address) {
        let node = view.name();
        Some(format!("its hostIP {address} is the public address of {node}, which the node itself does not have"))
    } else {
        Some(format!("its hostIP {address} is not an address of {}", view.name()))
    })
}

/// Whether a client can reach one of the pod's declarations of `port` at its `hostIP`.
pub(crate) fn has_usable_host_ip(view: &NodeView<'_>, pod: &Pod, port: Port) -> Read<bool> {
    for declared in pod.served_ports().filter(|declared| declared.port == port) {
        if host_ip_fault(view, pod, declared)?.is_none() {
            return Ok(true);
        }
    }
    Ok(false)
}

pub(super) fn drop_host_ip(cluster: &Cluster, pod: &Pod, declared: &HostPort) -> Remedy {
    let advice = say(format!(
        "Remove hostIP from the port {} of {}. The port then works on every address of the node.",
        declared.port, pod.workload
    ));
    let port = json!({"containerPort": declared.container_port, "hostIP": null});
    change(advice, cluster, pod, declared, &json!({"containers": [{"name": declared.container, "ports": [port]}]}))
}

pub(super) fn move_out_of_sidecar(cluster: &Cluster, pod: &Pod, declared: &HostPort) -> Remedy {
    let main = &pod.requirements.main_container;
    let advice = say(format!(
        "Move hostPort {} of {} from the sidecar {} to the container {main}. The containers share one network, so the sidecar still gets the traffic.",
        declared.port, pod.workload, declared.container
    ));
    let (number, protocol) = (declared.port.number, declared.port.protocol);
    let old = json!({"containerPort": declared.container_port, "hostPort": null, "hostIP": null});
    let mut new = json!({"containerPort": declared.container_port, "hostPort": number, "protocol": protocol});
    if !declared.host_ip.is_empty() {
        new["hostIP"] = declared.host_ip.as_str().into();
    }
    let spec = json!({
        "initContainers": [{"name": declared.container, "ports": [old]}],
        "containers": [{"name": main, "ports": [new]}],
    });
    change(advice, cluster, pod, declared, &spec)
}

/// Adds the commands that lay `spec` over the workload's template, where a patch can do that.
fn change(advice: Remedy, cluster: &Cluster, pod: &Pod, declared: &HostPort, spec: &Value) -> Remedy {
    let workload = &pod.workload;
    if !matches!(workload.kind.as_str(), "Deployment" | "DaemonSet" | "StatefulSet") {
        return advice.say(match workload.is_static() {
            true => "Change its manifest in the kubelet's folder. The kubelet then replaces the pod.",
            false => "A pod's ports cannot be changed, so change its manifest, delete it and apply the manifest again.",
        });
    }
    // A patch finds a port by its containerPort alone, and would change the wrong one of 53/TCP and 53/UDP.
    let namesakes = pod.requirements.container_ports.iter().filter(|(it, _)| it.number == declared.container_port);
    let edit = match namesakes.count() {
        0 | 1 => on_workload("patch", workload, &["-p", &json!({"spec": {"template": {"spec": spec}}}).to_string()]),
        _ => on_workload("edit", workload, &[]),
    };
    if cluster.rollouts.get(workload).is_some_and(|rollout| rollout.surges_first) {
        let why = "The new pod would wait for the old one's port, so the first command lets an old pod stop first.";
        advice.say(why).run(stop_old_pods_first(workload)).run(edit)
    } else {
        advice.run(edit)
    }
}
