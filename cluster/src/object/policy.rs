//! A NetworkPolicy. The cache keeps these types, so lists have no spare room and rare parts are boxed.

use portdrift_model::Protocol;
use serde::{Deserialize, Serialize};

use super::{LabelSelector, Meta, TargetPort};

/// A NetworkPolicy.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyObject {
    pub metadata: Meta,
    pub spec: PolicySpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicySpec {
    pub pod_selector: LabelSelector,
    pub policy_types: Vec<PolicyType>,
    pub ingress: Vec<IngressRule>,
    pub egress: Vec<EgressRule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PolicyType {
    Ingress,
    Egress,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct IngressRule {
    pub from: Box<[PolicyPeer]>,
    pub ports: Box<[PolicyPort]>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct EgressRule {
    pub to: Box<[PolicyPeer]>,
    pub ports: Box<[PolicyPort]>,
}

/// A missing selector and an empty one mean different things here.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyPeer {
    pub pod_selector: Option<Box<LabelSelector>>,
    pub namespace_selector: Option<Box<LabelSelector>>,
    pub ip_block: Option<Box<IpBlock>>,
}

/// The ranges stay text. The API server has accepted forms such as `010.0.0.0/8`, and one of them must not make the
/// whole list unreadable.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct IpBlock {
    pub cidr: Box<str>,
    pub except: Box<[Box<str>]>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PolicyPort {
    pub protocol: Protocol,
    /// Without it, every port of the protocol.
    pub port: Option<TargetPort>,
    pub end_port: Option<u16>,
}
