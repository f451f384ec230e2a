//! A printed command, run in real shells, acts only on the node, the process and the pod that it was meant for.
//!
//! The programs that it calls are shell functions here. `tests/scenarios/test_remedies.py` has the real ones.

use std::process::Command;

use portdrift_audit::{
    DriftQuery,
    trace::{Answers, Connection, trace},
};
use portdrift_model::{Kind::*, Port};
use serde_json::{Value, json};

use crate::{remedies::commands, world::*};

/// What the shell's machine answers.
#[derive(Clone, Copy)]
struct Machine {
    boot_id: &'static str,
    address: &'static str,
    holder: u32,
    pod_uid: &'static str,
}

const N1: Machine = Machine { boot_id: "boot-1", address: "10.0.0.1", holder: 7, pod_uid: "web" };
const N2: Machine = Machine { boot_id: "boot-2", address: "10.0.0.2", holder: 8, pod_uid: "web" };

impl Machine {
    /// What `remedy` does and says, which must be the same in bash and dash, and must not end the shell.
    fn run(self, remedy: &str) -> Vec<String> {
        let Self { boot_id, address, holder, pod_uid } = self;
        let script = format!(
            r#"cat() {{ echo {boot_id}; }}
            ip() {{ case "$*" in *" {address}") echo "2: eth0 inet {address}/24";; esac; }}
            ss() {{ echo 'LISTEN 0 128 *:8444 *:* users:(("app",pid={holder},fd=3))'; }}
            kubectl() {{ case "$*" in *" get pod "*) echo {pod_uid};; *) echo "kubectl $*";; esac; }}
            kill() {{ echo "kill $*"; }}
            {remedy}
            echo the shell is open"#
        );
        let [bash, dash] = ["bash", "dash"].map(|shell| Command::new(shell).args(["-ec", &script]).output().unwrap());
        assert_eq!(bash, dash, "{script}");
        let output = String::from_utf8(bash.stdout).unwrap();
        output.strip_suffix("the shell is open\n").expect(&script).lines().map(Into::into).collect()
    }
}

/// A node on which process `pid` holds the port of a DaemonSet's pod.
fn squatted(name: &str, machine: Machine, socket: Value) -> [Value; 3] {
    let status = json!({"addresses": [{"type": "InternalIP", "address": machine.address}], "nodeInfo": {"bootID": machine.boot_id}});
    let pod = host_pod(&format!("edge-{name}"), 8444).with(owned_by("DaemonSet", "edge", "a"));
    let holder = listener("app", 8444).with(json!({"process": {"pid": machine.holder}})).with(socket);
    let scan = json!({"sandboxes": [sandbox(&format!("edge-{name}"))], "listeners": [holder]});
    [
        node(name).with(json!({"status": status})),
        pod.with(json!({"spec": {"nodeName": name}})),
        report(scan, &[]).with(json!({"metadata": {"name": name}})),
    ]
}

#[test]
fn a_groups_fix_stops_only_the_holder_of_the_node_that_it_is_run_on() {
    let world = World::of([squatted("n1", N1, json!({})), squatted("n2", N2, json!({}))].concat());
    let remedy = world.look_at(NOW).document(&DriftQuery::default(), at(NOW)).groups.remove(0).remedy;
    let mut said = N2.run(&remedy);
    said.sort();
    assert_eq!(said, ["Nothing was done: this is not n1, or it has rebooted.", "kill 8"]);
}

#[test]
fn a_process_is_not_stopped_in_another_cluster_or_once_it_has_let_go() {
    let remedy = World::of(squatted("n1", N1, json!({}))).only(PortSquatted).remedy;
    assert_eq!(N1.run(&remedy), ["kill 7"]);
    for elsewhere in [Machine { boot_id: "boot-3", ..N1 }, Machine { address: "10.0.0.11", ..N1 }] {
        assert_eq!(elsewhere.run(&remedy), ["Nothing was done: this is not n1, or it has rebooted."]);
    }
    assert_eq!(Machine { holder: 77, ..N1 }.run(&remedy), ["Nothing was done: process 7 no longer holds 8444/TCP."]);
}

#[cfg(target_os = "linux")]
#[test]
fn the_holder_of_a_bound_socket_is_known_by_its_start_time() {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let started: u64 = stat.rsplit_once(") ").unwrap().1.split(' ').nth(19).unwrap().parse().unwrap();
    let pid = std::process::id();
    let remedy = |started: Option<u64>| {
        let socket = json!({"state": "bound", "process": {"pid": pid, "started": started}});
        World::of(squatted("n1", N1, socket)).only(PortSquatted).remedy
    };
    assert_eq!(N1.run(&remedy(Some(started))), [format!("kill {pid}")]);
    assert_eq!(N1.run(&remedy(Some(started - 1))), [format!("Nothing was done: process {pid} has ended.")]);
    assert_eq!(commands(&remedy(None)), [format!("ps -fp {pid}")], "an older agent gives no start time");
}

#[test]
fn a_pod_is_not_taken_for_kube_proxy_because_of_its_name() {
    let system_pod = |name: &str, namespace: &str, labels: Value| {
        let metadata = json!({"namespace": namespace, "labels": labels});
        host_pod(name, 0).with(owned_by("DaemonSet", name, "a")).with(json!({"metadata": metadata}))
    };
    let deleted = |pod: &Value, listeners: Value| {
        let flow = json!({"server": "10.0.0.1:30080", "protocol": "TCP"});
        let scan = proxy_sending("iptables", Some(&[4]))
            .with(json!({"listeners": listeners, "paths": {"traced": {"id": "now", "legs": [{"flow": flow, "target": "10.1.0.4:80", "steps": []}]}}}));
        let mut world = crate::proxy::world(json!({}), json!([endpoint(5)]), scan);
        world.apply(0, pod.clone());
        let connection = Connection::to(&world.cluster, "n1", Port::tcp(30_080), None).unwrap();
        let answers = Answers { id: Some("now".into()), ..Answers::default() };
        let remedy = trace(&world.cluster, &connection.into(), &answers, at(NOW)).unwrap().remedy;
        assert!(remedy.contains("Restart kube-proxy"), "{remedy}");
        remedy.contains("delete pod")
    };
    let exporter = json!({"k8s-app": "pushprox-kube-proxy-client", "component": "kube-proxy"});
    for namespace in ["cattle-monitoring-system", "kube-system"] {
        assert!(!deleted(&system_pod("pushprox-kube-proxy-client", namespace, exporter.clone()), json!([])));
    }
    let label = json!({"k8s-app": "kube-proxy"});
    assert!(!deleted(&system_pod("kube-proxy", "shop", label.clone()), json!([])));

    let labelled = system_pod("kube-proxy", "kube-system", label);
    assert!(deleted(&labelled, json!([])));
    assert!(!deleted(&labelled, json!([listener("kube-proxy", 10_249)])), "the process is in no pod");
    let in_pod = listener("kube-proxy", 10_249).with(json!({"process": {"podUid": "proxy"}}));
    assert!(deleted(&system_pod("proxy", "network", json!({})), json!([in_pod])));
}

#[test]
fn a_pod_that_was_made_again_is_not_deleted() {
    let world = World::of([pod("web", 80), report(json!({"sandboxes": [sandbox("web")]}), &[])]);
    let remedy = world.only(MissingMapping).remedy;
    assert_eq!(N1.run(&remedy), ["kubectl -n shop delete pod web"]);
    assert_eq!(Machine { pod_uid: "new", ..N1 }.run(&remedy), ["Nothing was done: shop/web is gone, or is a new pod."]);
}
