//! Objects to build cases from. They are JSON, as they come from the API server.

#![allow(dead_code, reason = "each test binary uses some of them")]

pub mod network;

use jiff::Timestamp;
use portdrift_cluster::{SandboxAttempt, object::Object};
use serde_json::{Value, json};

pub const NO_PORTS: &str = "node(s) didn't have free ports for the requested pod ports";

/// Objects are made at second 0, and are judged at `NOW`.
pub const NOW: i64 = 3600;

pub fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

pub trait With {
    /// Applies a JSON merge patch.
    fn with(self, patch: Value) -> Value;
}

impl With for Value {
    fn with(mut self, patch: Value) -> Value {
        let Value::Object(fields) = patch else { return patch };
        for (key, field) in fields {
            self[&key] = self[&key].take().with(field);
        }
        if self.is_null() { json!({}) } else { self }
    }
}

pub fn node(name: &str) -> Value {
    json!({"kind": "Node",
        "metadata": {"name": name, "uid": name, "creationTimestamp": at(0), "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": {"pods": "110", "cpu": "2"}, "conditions": [{"type": "Ready", "status": "True"}],
            "addresses": [{"type": "InternalIP", "address": "10.0.0.1"}], "nodeInfo": {"kubeletVersion": "v1.34.3"}}})
}

/// Runs on n1 at 10.1.0.5, with the UID `name`.
pub fn pod(name: &str, host_port: u16) -> Value {
    json!({"kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "uid": name, "creationTimestamp": at(0), "labels": {"app": name}},
        "spec": {"nodeName": "n1", "containers": [{"ports": [{"containerPort": 80, "hostPort": host_port}]}]},
        "status": {"phase": "Running", "startTime": at(0), "podIP": "10.1.0.5", "conditions": [{"type": "Ready", "status": "True"}]}})
}

pub fn host_pod(name: &str, port: u16) -> Value {
    pod(name, 0).with(json!({"spec": {"hostNetwork": true, "containers": [{"ports": [{"containerPort": port}]}]}, "status": {"podIP": "10.0.0.1"}}))
}

pub fn refused(name: &str, host_port: u16, message: &str) -> Value {
    let condition = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message, "lastTransitionTime": at(100)});
    pod(name, host_port).with(
        json!({"spec": {"nodeName": ""}, "status": {"phase": "Pending", "startTime": null, "podIP": null, "conditions": [condition]}}),
    )
}

pub fn owned_by(kind: &str, name: &str, revision: &str) -> Value {
    let (owner, label) = match kind {
        "Deployment" => (json!({"kind": "ReplicaSet", "name": format!("{name}-{revision}")}), "pod-template-hash"),
        _ => (json!({"kind": kind, "name": name}), "controller-revision-hash"),
    };
    json!({"metadata": {"ownerReferences": [owner.with(json!({"controller": true}))], "labels": {label: revision}}})
}

/// A patch that gives a pod an address of its own. Pods with one address are a finding.
pub fn addressed(number: u16) -> Value {
    json!({"status": {"podIP": format!("10.2.{}.{}", number >> 8, number & 255)}})
}

pub fn tcp(number: u16) -> Value {
    json!({"number": number, "protocol": "TCP"})
}

pub fn sandbox(pod: &str) -> Value {
    json!({"id": format!("box{pod}"), "namespace": "shop", "name": pod, "uid": pod})
}

/// portmap's rule for the sandbox of `pod`.
pub fn rule(pod: &str, port: u16, target: &str, rank: u32) -> Value {
    let place = json!({"priority": -100, "chain": 0, "rank": rank});
    json!({"port": tcp(port), "address": "0.0.0.0", "target": format!("{target}:80"), "datapath": "iptables-nft",
        "origin": {"hostPort": {"sandbox": format!("box{pod}"), "network": "pods"}}, "prerouting": place, "output": place,
        "location": "nat/CNI-HOSTPORT-DNAT", "removal": ["-t", "nat", "-D", "CNI-HOSTPORT-DNAT", "--comment", "id: \"a\""]})
}

pub fn listener(process: &str, port: u16) -> Value {
    json!({"port": tcp(port), "address": "0.0.0.0", "state": "listening", "process": {"pid": 7, "name": process}})
}

pub fn pod_listener(pod: &str, port: u16) -> Value {
    listener("app", port).with(json!({"process": {"podUid": pod}}))
}

/// The report of n1, which has the address 10.0.0.1, with every source read but those in `failed`.
pub fn report(scan: Value, failed: &[&str]) -> Value {
    let names = [
        "sockets",
        "owners",
        "links",
        "iptables-nft",
        "iptables-legacy",
        "nftables",
        "runtime",
        "cni",
        "conntrack",
        "sysctl",
        "ipam",
        "conntrack-table",
    ];
    let state = |name| if failed.contains(&name) { "failed" } else { "ok" };
    let mut sources: Vec<_> = names.iter().map(|name| json!({"name": name, "state": state(*name)})).collect();
    sources.push(json!({"name": "cilium", "state": "absent"}));
    let status = json!({"format": 1, "observedGeneration": 1, "sources": sources,
        "links": [{"name": "eth0", "addresses": ["10.0.0.1"]}, {"name": "lo", "addresses": ["127.0.0.1"]}],
        "cni": {"name": "pods", "plugins": ["bridge", "portmap"], "portMappings": true},
        "paths": {"addresses": ["10.0.0.1"], "pods": serving_pods(&scan)},
        "proxy": {"readAt": at(0)}, "ephemeral": {"range": {"first": 32768, "last": 60999}}});
    json!({"kind": "PortReport", "metadata": {"name": "n1", "generation": 1}, "status": status.with(scan)})
}

/// A listener at the target of each mapping.
fn serving_pods(scan: &Value) -> Vec<Value> {
    let pod = |mapping: &Value| {
        let target: std::net::SocketAddr = mapping["target"].as_str()?.parse().ok()?;
        let port = json!({"number": target.port(), "protocol": mapping["port"]["protocol"]});
        Some(json!({"address": target.ip(), "ports": [port], "listeners": [{"port": port, "address": "::"}]}))
    };
    scan["mappings"].as_array().into_iter().flatten().filter_map(pod).collect()
}

pub fn parse(object: Value) -> Object {
    Object::parse(object["kind"].as_str().unwrap().parse().unwrap(), &object).unwrap()
}

fn agent_labels() -> Value {
    json!({"metadata": {"labels": {"app.kubernetes.io/name": "portdrift", "app.kubernetes.io/component": "agent"}}})
}

/// The DaemonSet of agents, for the nodes that have these labels.
pub fn agents_for(node_selector: Value) -> Value {
    let template = agent_labels().with(json!({"spec": {"nodeSelector": node_selector}}));
    json!({"kind": "DaemonSet", "metadata": {"namespace": "shop", "name": "agent", "creationTimestamp": at(0)}, "spec": {"template": template}})
}

pub fn agent() -> Value {
    undeclared("agent").with(agent_labels())
}

/// A pod's or a node's `Ready` condition, which last changed at `second`.
pub fn readiness(status: &str, second: i64) -> Value {
    json!({"status": {"conditions": [{"type": "Ready", "status": status, "lastTransitionTime": at(second)}]}})
}

/// Bound to n1, and with no sandbox yet.
pub fn starting(name: &str, host_port: u16) -> Value {
    pod(name, host_port).with(json!({"status": {"phase": "Pending", "podIP": null, "conditions": []}}))
}

pub fn event(pod: &str, reason: &str, message: &str, second: i64) -> Value {
    json!({"kind": "Event", "involvedObject": {"kind": "Pod", "namespace": "shop", "name": pod, "uid": pod},
        "reason": reason, "message": message, "lastTimestamp": at(second), "count": 3})
}

/// What the kubelet says when containerd cannot set up the network of `pod`.
pub fn sandbox_failure(pod: &str, plugin: &str, error: &str, second: i64) -> Value {
    let message = format!(
        "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to setup network for sandbox \
         \"23c2fc9e\": plugin type=\"{plugin}\" failed (add): {error}"
    );
    event(pod, "FailedCreatePodSandBox", &message, second)
}

pub const NO_IPTABLES: &str = r#"failed to open iptables: exec: "iptables": executable file not found in $PATH"#;

pub fn last_attempt(events: &[Value]) -> SandboxAttempt {
    let events: Vec<_> = events.iter().map(|event| serde_json::from_value(event.clone()).unwrap()).collect();
    SandboxAttempt::last_of(&events)
}

/// Uses the host's network, and declares no port.
pub fn undeclared(name: &str) -> Value {
    host_pod(name, 0).with(json!({"spec": {"containers": [{"name": "app"}]}}))
}

/// The same, in a crash loop. Its last run took a second and ended with `message`.
pub fn crashing(name: &str, message: &str) -> Value {
    let end =
        json!({"exitCode": 1, "reason": "Error", "message": message, "startedAt": at(100), "finishedAt": at(101)});
    let status = json!({"name": "app", "restartCount": 4,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": end}});
    undeclared(name).with(readiness("False", 101)).with(json!({"status": {"containerStatuses": [status]}}))
}

/// Has the NodePort 30080, and selects the pod web.
pub fn node_port_service() -> Value {
    json!({"kind": "Service", "metadata": {"namespace": "shop", "name": "web", "creationTimestamp": at(0)},
        "spec": {"type": "NodePort", "clusterIP": "10.96.0.9", "clusterIPs": ["10.96.0.9"], "ipFamilies": ["IPv4"],
            "selector": {"app": "web"}, "ports": [{"port": 80, "nodePort": 30080}]}})
}

/// The EndpointSlice of that Service.
pub fn slice_of(endpoints: Value) -> Value {
    let metadata = json!({"namespace": "shop", "name": "web-x", "creationTimestamp": at(0), "labels": {"kubernetes.io/service-name": "web"}});
    json!({"kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "ports": [{"name": "", "port": 80}], "endpoints": endpoints})
}

/// At 10.1.0.`host`.
pub fn endpoint(host: u8) -> Value {
    json!({"addresses": [format!("10.1.0.{host}")], "nodeName": "n2"})
}

/// The part of a scan in which kube-proxy sends the NodePort 30080 and its cluster IP to these hosts, or has no rule.
pub fn proxy_sending(mode: &str, hosts: Option<&[u8]>) -> Value {
    proxy_with(mode, hosts, hosts.unwrap_or_default())
}

/// The same, where the cluster IP has hosts of its own.
pub fn proxy_with(mode: &str, of_node_port: Option<&[u8]>, of_cluster_ip: &[u8]) -> Value {
    use portdrift_model::{Family, Frontend, Port};

    let entry = |frontend: Frontend, hosts: &[u8]| {
        let endpoints = hosts.iter().map(|&host| ([10, 1, 0, host], 80).into()).collect();
        json!({"frontend": frontend, "digest": frontend.digest(&endpoints), "endpointCount": hosts.len(), "endpoints": endpoints})
    };
    let cluster_ip = Frontend { port: Port::tcp(80), address: [10, 96, 0, 9].into() };
    let mut entries = Vec::from_iter((!of_cluster_ip.is_empty()).then(|| entry(cluster_ip, of_cluster_ip)));
    entries.extend(of_node_port.map(|hosts| entry(Frontend::node_port(Port::tcp(30080), Family::IPv4), hosts)));
    json!({"proxy": {"mode": mode, "datapath": "iptables-nft", "families": [Family::IPv4], "entries": entries}})
}

/// The slice that kube-controller-manager writes for the Service web, with these pods' addresses.
pub fn controllers_slice(endpoints: Value) -> Value {
    let labels = json!({"endpointslice.kubernetes.io/managed-by": "endpointslice-controller.k8s.io"});
    slice_of(endpoints).with(json!({"metadata": {"labels": labels}}))
}

/// Has no NodePort, and selects the pod web.
pub fn cluster_ip_service() -> Value {
    node_port_service().with(json!({"spec": {"type": "ClusterIP", "ports": [{"port": 80}]}}))
}
