//! The containers of a pod.

use super::{
    environment,
    names::{DNS_LABEL, PORT_NAME, RELATIVE_PATH, optional_port_number, port_number, protocol},
    probe, resources, security,
};
use crate::{
    error::Checked,
    field::{Field, distinct},
};

pub(super) fn all(spec: Field<'_>) -> impl Iterator<Item = Field<'_>> + Clone {
    spec.get("containers").items().chain(spec.get("initContainers").items())
}

/// `claims` are the claim templates of a StatefulSet, which its pods get as volumes.
pub(super) fn validate_all(spec: Field<'_>, claims: &[&str]) -> Checked {
    let containers = spec.get("containers");
    containers.ensure(containers.is_filled(), "a pod needs at least one container")?;
    let volumes = spec.get("volumes").items().map(|volume| volume.get("name").text());
    let volumes: Vec<_> = volumes.chain(claims.iter().copied()).collect();
    for container in all(spec) {
        validate(container, spec)?;
        mounts(container, &volumes)?;
    }
    distinct(all(spec), "name", |container| container.get("name").text())?;
    distinct_host_ports(containers.items(), false)?;
    for container in spec.get("initContainers").items() {
        distinct_host_ports([container].into_iter(), false)?;
        if container.get("restartPolicy").text() != "Always" {
            let mut forbidden = probe::PROBES.into_iter().chain(["lifecycle"]).map(|key| container.get(key));
            let cause = "an init container can have this field only with `restartPolicy: Always`";
            forbidden.try_for_each(|field| field.ensure(!field.exists(), cause))?;
        }
    }
    let on_host = containers.items().filter(|_| spec.get("hostNetwork").is_true());
    on_host.flat_map(|container| container.get("ports").items()).try_for_each(host_network_port)
}

fn host_network_port(port: Field<'_>) -> Checked {
    let host_port = port.get("hostPort");
    let is_same = [0, port.get("containerPort").number()].contains(&host_port.number());
    host_port.ensure(is_same, "with `hostNetwork: true`, the hostPort must equal the containerPort")
}

/// With `copies_ports`, each containerPort is a hostPort too.
pub(super) fn distinct_host_ports<'a>(containers: impl Iterator<Item = Field<'a>>, copies_ports: bool) -> Checked {
    let number = |port: Field<'a>| port.get(if copies_ports { "containerPort" } else { "hostPort" }).number();
    let ports = containers.flat_map(|container| container.get("ports").items()).filter(|port| number(*port) != 0);
    distinct(ports, "host port", |port| (number(port), port.get("protocol").text_or("TCP"), port.get("hostIP").text()))
}

fn validate(container: Field<'_>, spec: Field<'_>) -> Checked {
    DNS_LABEL.check(container.get("name"))?;
    container.get("image").required()?;
    container.get("imagePullPolicy").one_of(&["Always", "IfNotPresent", "Never"])?;
    container.get("terminationMessagePolicy").one_of(&["File", "FallbackToLogsOnError"])?;
    ports(container.get("ports"))?;
    environment::validate(container)?;
    probe::validate(container, spec)?;
    resources::validate(container.get("resources"))?;
    security::validate(container.get("securityContext"))
}

fn ports(ports: Field<'_>) -> Checked {
    for port in ports.items() {
        PORT_NAME.check_if_filled(port.get("name"))?;
        optional_port_number(port.get("hostPort"))?;
        port_number(port.get("containerPort"))?;
        protocol(port)?;
    }
    distinct(ports.items().map(|port| port.get("name")).filter(|name| name.is_filled()), "name", Field::text)
}

fn mounts(container: Field<'_>, volumes: &[&str]) -> Checked {
    let mounts = container.get("volumeMounts");
    for mount in mounts.items() {
        let (name, propagation) = (mount.get("name"), mount.get("mountPropagation"));
        name.required()?;
        name.ensure(volumes.contains(&name.text()), "the pod has no volume of this name")?;
        mount.get("mountPath").required()?;
        RELATIVE_PATH.check_if_filled(mount.get("subPath"))?;
        RELATIVE_PATH.check_if_filled(mount.get("subPathExpr"))?;
        if mount.get("subPath").is_filled() {
            mount.get("subPathExpr").forbidden("together with subPath")?;
        }
        propagation.exactly_one_of(&["None", "HostToContainer", "Bidirectional"])?;
        let is_allowed = propagation.text() != "Bidirectional" || container.get("securityContext.privileged").is_true();
        propagation.ensure(is_allowed, "only a privileged container can use Bidirectional")?;
    }
    distinct(mounts.items(), "mountPath", |mount| mount.get("mountPath").text())
}
