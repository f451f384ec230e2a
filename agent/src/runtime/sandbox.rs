//! Turns a sandbox's verbose status into the model's [`Sandbox`].

use portdrift_model::{Port, PortMapping, Protocol, Sandbox};
use serde::Deserialize;

use super::messages::{NODE_NAMESPACE, PodSandbox, PodSandboxStatusResponse};

/// CRI leaves port mappings out of a status, so each runtime has its own place for them in this document.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Info {
    config: Option<ContainerdConfig>,
    #[serde(rename = "runtimeSpec")]
    spec: Option<Spec>,
}

#[derive(Deserialize)]
struct ContainerdConfig {
    port_mappings: Option<Vec<Wanted>>,
}

#[derive(Deserialize)]
struct Spec {
    annotations: Option<CrioAnnotations>,
}

#[derive(Deserialize)]
struct CrioAnnotations {
    /// JSON inside the string.
    #[serde(rename = "io.kubernetes.cri-o.PortMappings")]
    port_mappings: Option<String>,
}

/// containerd's spelling, and CRI-O's as aliases.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Wanted {
    #[serde(alias = "Protocol")]
    protocol: Option<WantedProtocol>,
    #[serde(alias = "ContainerPort")]
    container_port: u16,
    #[serde(alias = "HostPort")]
    host_port: u16,
    #[serde(alias = "HostIP")]
    host_ip: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum WantedProtocol {
    Number(u8),
    Name(String),
}

/// What the list of sandboxes tells of one: its pod, and nothing of its network.
pub fn from_list(listed: PodSandbox) -> Sandbox {
    Sandbox {
        id: listed.id,
        namespace: listed.metadata.namespace.into(),
        name: listed.metadata.name.into(),
        uid: listed.metadata.uid.into(),
        is_static: listed.annotations.get("kubernetes.io/config.source").is_some_and(|source| source != "api"),
        ..Sandbox::default()
    }
}

pub fn from_status(id: String, response: PodSandboxStatusResponse) -> serde_json::Result<Sandbox> {
    let status = response.status;
    let host_network = status.linux.namespaces.options.network == NODE_NAMESPACE;
    let addresses =
        [status.network.ip].into_iter().chain(status.network.additional_ips.into_iter().map(|more| more.ip));
    Ok(Sandbox {
        host_network,
        addresses: addresses.filter(|_| !host_network).filter_map(|address| address.parse().ok()).collect(),
        ports: response.info.get("info").map_or(Ok(Vec::new()), |info| ports(info))?,
        ..from_list(PodSandbox { id, metadata: status.metadata, annotations: status.annotations })
    })
}

fn ports(info: &str) -> serde_json::Result<Vec<PortMapping>> {
    let info: Info = serde_json::from_str(info)?;
    let wanted = match (info.config, info.spec.and_then(|spec| spec.annotations?.port_mappings)) {
        (Some(containerd), _) => containerd.port_mappings,
        (None, Some(crio)) => serde_json::from_str(&crio)?,
        (None, None) => None,
    };
    let mut ports: Vec<_> = wanted.into_iter().flatten().filter_map(Wanted::into_mapping).collect();
    ports.sort();
    Ok(ports)
}

impl Wanted {
    /// `None` for a container port that has no host port.
    fn into_mapping(self) -> Option<PortMapping> {
        let protocol = match self.protocol {
            Some(WantedProtocol::Number(1)) => Protocol::Udp,
            Some(WantedProtocol::Number(2)) => Protocol::Sctp,
            Some(WantedProtocol::Name(name)) => name.parse().unwrap_or_default(),
            Some(WantedProtocol::Number(_)) | None => Protocol::Tcp,
        };
        let port = Port { number: self.host_port, protocol };
        (port.number != 0).then(|| PortMapping {
            port,
            address: self.host_ip.parse().ok(),
            container_port: self.container_port,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn containerd_leaves_out_tcp_and_unmapped_ports() {
        let info = r#"{"config": {"port_mappings": [{"container_port": 80, "host_port": 8080}, {"container_port": 81},
            {"protocol": 1, "container_port": 53, "host_port": 53, "host_ip": "10.0.0.1"}]}, "runtimeSpec": null}"#;
        let expected = [
            PortMapping { port: Port::udp(53), address: Some([10, 0, 0, 1].into()), container_port: 53 },
            PortMapping { port: Port::tcp(8080), address: None, container_port: 80 },
        ];
        assert_eq!(ports(info).unwrap(), expected);
    }

    #[test]
    fn a_document_that_cannot_be_read_is_not_taken_for_no_ports() {
        assert!(ports(r#"{"config": {"port_mappings": 7}}"#).is_err());
    }
}
