//! The parts of a Service that decide where its traffic goes.

use portdrift_model::{Port, Protocol};
use serde::{Deserialize, Serialize};

use super::{Labels, Meta};

/// A Service.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceObject {
    pub metadata: Meta,
    pub spec: ServiceSpec,
    pub status: ServiceStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServiceStatus {
    pub load_balancer: LoadBalancer,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadBalancer {
    pub ingress: Vec<Ingress>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ingress {
    pub ip: String,
    pub ip_mode: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    pub r#type: String,
    pub selector: Labels,
    pub ports: Vec<ServicePort>,
    #[serde(rename = "externalIPs")]
    pub external_ips: Vec<String>,
    #[serde(rename = "clusterIPs")]
    pub cluster_ips: Vec<String>,
    #[serde(rename = "ipFamilies", skip_serializing_if = "Vec::is_empty")]
    pub ip_families: Vec<String>,
    #[serde(rename = "ipFamilyPolicy", skip_serializing_if = "String::is_empty")]
    pub ip_family_policy: String,
    #[serde(rename = "externalTrafficPolicy")]
    pub external_traffic_policy: String,
    #[serde(rename = "internalTrafficPolicy", skip_serializing_if = "String::is_empty")]
    pub internal_traffic_policy: String,
    #[serde(rename = "externalName", skip_serializing_if = "String::is_empty")]
    pub external_name: String,
    #[serde(rename = "publishNotReadyAddresses", skip_serializing_if = "std::ops::Not::not")]
    pub publish_not_ready_addresses: bool,
    #[serde(rename = "sessionAffinity", skip_serializing_if = "String::is_empty")]
    pub session_affinity: String,
    #[serde(rename = "loadBalancerSourceRanges", skip_serializing_if = "Vec::is_empty")]
    pub source_ranges: Vec<String>,
    #[serde(rename = "healthCheckNodePort", skip_serializing_if = "Option::is_none")]
    pub health_check_node_port: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ServicePort {
    pub name: String,
    pub port: u16,
    pub node_port: Option<u16>,
    pub protocol: Protocol,
    pub target_port: Option<TargetPort>,
}

/// A port of a pod, by its number or its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum TargetPort {
    Number(u16),
    Name(String),
}

impl ServicePort {
    pub fn numbered(&self, number: u16) -> Port {
        Port { number, protocol: self.protocol }
    }
}
