//! The fields of CRI's `runtime.v1` messages that the agent reads. Decoding skips all others.

use std::collections::HashMap;

use prost::Message;

/// `NamespaceMode.NODE`.
pub const NODE_NAMESPACE: i32 = 2;

#[derive(Message)]
pub struct Empty {}

#[derive(Message)]
pub struct VersionResponse {
    #[prost(string, tag = "2")]
    pub runtime_name: String,
    #[prost(string, tag = "3")]
    pub runtime_version: String,
}

#[derive(Message)]
pub struct StatusRequest {
    #[prost(bool, tag = "1")]
    pub verbose: bool,
}

#[derive(Message)]
pub struct StatusResponse {
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}

#[derive(Message)]
pub struct ListPodSandboxRequest {
    #[prost(message, required, tag = "1")]
    pub filter: PodSandboxFilter,
}

/// By default it asks for the state `SANDBOX_READY`, which is 0 and so an empty message.
#[derive(Message)]
pub struct PodSandboxFilter {
    #[prost(message, required, tag = "2")]
    pub state: Empty,
}

#[derive(Message)]
pub struct ListPodSandboxResponse {
    #[prost(message, repeated, tag = "1")]
    pub items: Vec<PodSandbox>,
}

#[derive(Message)]
pub struct PodSandbox {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(message, required, tag = "2")]
    pub metadata: PodSandboxMetadata,
    #[prost(map = "string, string", tag = "6")]
    pub annotations: HashMap<String, String>,
}

#[derive(Message)]
pub struct PodSandboxStatusRequest {
    #[prost(string, tag = "1")]
    pub pod_sandbox_id: String,
    #[prost(bool, tag = "2")]
    pub verbose: bool,
}

#[derive(Message)]
pub struct PodSandboxStatusResponse {
    #[prost(message, required, tag = "1")]
    pub status: PodSandboxStatus,
    #[prost(map = "string, string", tag = "2")]
    pub info: HashMap<String, String>,
}

#[derive(Message)]
pub struct PodSandboxStatus {
    #[prost(message, required, tag = "2")]
    pub metadata: PodSandboxMetadata,
    /// 0 is ready.
    #[prost(int32, tag = "3")]
    pub state: i32,
    #[prost(message, required, tag = "5")]
    pub network: PodSandboxNetworkStatus,
    #[prost(message, required, tag = "6")]
    pub linux: LinuxPodSandboxStatus,
    #[prost(map = "string, string", tag = "8")]
    pub annotations: HashMap<String, String>,
}

#[derive(Message)]
pub struct PodSandboxMetadata {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub uid: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
}

#[derive(Message)]
pub struct PodSandboxNetworkStatus {
    #[prost(string, tag = "1")]
    pub ip: String,
    #[prost(message, repeated, tag = "2")]
    pub additional_ips: Vec<PodIp>,
}

#[derive(Message)]
pub struct PodIp {
    #[prost(string, tag = "1")]
    pub ip: String,
}

#[derive(Message)]
pub struct LinuxPodSandboxStatus {
    #[prost(message, required, tag = "1")]
    pub namespaces: Namespace,
}

#[derive(Message)]
pub struct Namespace {
    #[prost(message, required, tag = "2")]
    pub options: NamespaceOption,
}

#[derive(Message)]
pub struct NamespaceOption {
    #[prost(int32, tag = "1")]
    pub network: i32,
}

#[derive(Message)]
pub struct ListContainersResponse {
    #[prost(message, repeated, tag = "1")]
    pub containers: Vec<Container>,
}

#[derive(Message)]
pub struct Container {
    #[prost(string, tag = "2")]
    pub pod_sandbox_id: String,
    #[prost(map = "string, string", tag = "9")]
    pub annotations: HashMap<String, String>,
}
