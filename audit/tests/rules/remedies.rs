//! The fix depends on who holds the port. `tests/guest` runs these commands on a real machine.

use portdrift_model::Kind::*;
use serde_json::{Value, json};

use crate::world::*;

/// The commands, without the guards around them.
pub fn commands(remedy: &str) -> Vec<String> {
    let is_guard =
        |line: &&str| ["if [", "if !", "elif ", "[ ", "! ", "echo 'Nothing"].iter().any(|it| line.starts_with(it));
    let lines = remedy.lines().map(str::trim).filter(|line| !line.starts_with('#') && !["else", "fi"].contains(line));
    lines.filter(|line| !is_guard(line)).map(Into::into).collect()
}

fn node_with(pod: Value, listeners: Value, mappings: Value) -> World {
    World::of([pod, report(json!({"sandboxes": [sandbox("web")], "listeners": listeners, "mappings": mappings}), &[])])
}

/// The commands for a hostNetwork pod whose port `process` holds.
fn against(process: Value, mappings: Value) -> Vec<String> {
    let holder = listener("app", 80).with(json!({"process": process}));
    commands(&node_with(host_pod("web", 80), json!([holder]), mappings).only(PortSquatted).remedy)
}

fn published(engine: &str, address: &str, target: &str) -> Value {
    let mut mapping = rule("", 80, target, 0).with(json!({"address": address, "location": "nat/DOCKER"}));
    mapping["origin"] = json!({"other": {"name": engine}});
    mapping
}

fn resolver(port: u16, address: &str) -> Value {
    listener("systemd-resolve", port).with(json!({"address": address, "process": {"unit": "systemd-resolved.service"}}))
}

const AS_USER: &str = "runuser -u $(id -nu 1000) -- env XDG_RUNTIME_DIR=/run/user/1000";
const DOCKER_LIST: &str = "docker ps --filter publish=80/tcp";
const DOCKER_STOP: &str = "docker stop $(docker ps -q --filter publish=80/tcp)";

#[test]
fn a_unit_is_stopped_whatever_its_process_is_called() {
    let stop = "systemctl stop billing.service $(systemctl show --value -p TriggeredBy billing.service)";
    assert_eq!(against(json!({"name": "java", "unit": "billing.service"}), json!([])), [stop]);
    assert_eq!(
        against(json!({"unit": "billing.service", "userId": 1000}), json!([])),
        [stop.replace("systemctl", &format!("{AS_USER} systemctl --user"))]
    );
}

#[test]
fn a_unit_that_only_started_the_holder_is_left_running() {
    for unit in ["cron.service", "ssh.service", "getty@tty1.service", "session-3.scope", "kubelet.service"] {
        assert_eq!(against(json!({"unit": unit}), json!([])), ["kill 7"], "{unit}");
    }
}

#[test]
fn kubectl_proxy_is_stopped_and_kube_proxy_is_not() {
    assert_eq!(against(json!({"name": "kubectl", "unit": "session-3.scope"}), json!([])), ["kill 7"]);
    assert!(
        against(json!({"name": "kubectl", "unit": "kubectl-proxy.service"}), json!([]))[0].contains("stop kubectl")
    );
    for name in ["kube-proxy", "kube-apiserver", "kubelite", "dockerd"] {
        assert_eq!(against(json!({"name": name}), json!([])), [""; 0], "{name}");
    }
}

#[test]
fn a_name_from_the_node_is_never_a_pattern_an_option_or_a_command() {
    for unit in ["*.service", "--all.service", "$(reboot).service", "a b.service", "a\nreboot.service"] {
        assert_eq!(against(json!({"unit": unit}), json!([])), ["kill 7"], "{unit}");
    }
    assert!(
        against(json!({"unit": r"a\x2db.service"}), json!([]))[0].starts_with(r#"systemctl stop "a\\x2db.service" "#)
    );
    assert_eq!(against(json!({"containerEngine": "reboot", "containerId": "c0"}), json!([])), ["kill 7"]);
    assert_eq!(against(json!({"containerEngine": "podman", "containerId": "--all"}), json!([])), ["kill 7"]);
}

#[test]
fn dockers_container_is_stopped_and_not_its_proxy() {
    let rule = published("Docker", "0.0.0.0", "172.17.0.2");
    // Only a proxy shows, when the command is run, that the container is still the same.
    for (name, command) in [("docker-proxy", DOCKER_STOP), ("dockerd", DOCKER_LIST)] {
        assert_eq!(against(json!({"name": name, "unit": "docker.service"}), json!([rule])), [command]);
    }
}

#[test]
fn of_two_containers_on_one_port_number_neither_is_stopped_blindly() {
    let rules = [published("Docker", "10.0.0.1", "172.17.0.2"), published("Docker", "127.0.0.1", "172.17.0.3")];
    assert_eq!(against(json!({"name": "docker-proxy"}), json!(rules)), [DOCKER_LIST]);
}

#[test]
fn a_container_is_stopped_through_its_engine() {
    let container = |name, engine| json!({"name": name, "containerId": "c0", "containerEngine": engine});
    assert_eq!(against(container("nginx", "docker"), json!([])), ["docker stop c0"]);
    assert_eq!(against(container("conmon", "podman"), json!([])), ["podman stop c0"]);
    assert_eq!(
        against(container("nginx", "podman").with(json!({"userId": 1000})), json!([])),
        [format!("{AS_USER} podman stop c0")]
    );
    for proxy in ["conmon", "pasta.avx2", "rootlessport"] {
        assert_eq!(against(json!({"name": proxy}), json!([])), ["podman ps"], "{proxy}");
    }
}

#[test]
fn a_containers_rule_that_takes_a_listening_pods_traffic_is_found() {
    let world = |socket, rule| node_with(host_pod("web", 80), json!([socket]), json!([rule]));
    let dockers = || published("Docker", "0.0.0.0", "172.17.0.2");
    let finding = world(pod_listener("web", 80), dockers()).only(PortClaimedTwice);
    assert_eq!(
        finding.summary,
        "shop/web and a Docker container both hold 80/TCP; shop/web gets none of the traffic to 10.0.0.1"
    );
    assert_eq!(commands(&finding.remedy), [DOCKER_LIST]);

    let on_loopback = pod_listener("web", 80).with(json!({"address": "127.0.0.1"}));
    assert_eq!(world(on_loopback, published("Docker", "10.0.0.1", "172.17.0.2")).kinds(), []);
    assert_eq!(world(pod_listener("web", 80), published("PREROUTING", "0.0.0.0", "10.0.0.1")).kinds(), []);
}

#[test]
fn a_container_that_takes_a_host_port_first_is_stopped() {
    let rules = json!([published("Docker", "0.0.0.0", "172.17.0.2"), rule("web", 80, "10.1.0.5", 1)]);
    let world = node_with(pod("web", 80), json!([listener("docker-proxy", 80)]), rules);
    assert_eq!(commands(&world.only(MissingMapping).remedy), [DOCKER_STOP]);
}

#[test]
fn systemd_resolved_is_told_to_do_without_the_port() {
    let squats = |port, address| node_with(host_pod("web", port), json!([resolver(port, address)]), json!([]));
    let stub = squats(53, "127.0.0.53").only(PortSquatted).remedy;
    assert!(stub.contains(r"\nDNSStubListener=no\n") && stub.contains("/etc/resolv.conf"), "{stub}");
    let llmnr = squats(5355, "0.0.0.0").only(PortSquatted).remedy;
    assert!(llmnr.contains(r"\nLLMNR=no\n") && !llmnr.contains("/etc/resolv.conf"), "{llmnr}");

    let shadowed =
        node_with(pod("web", 53), json!([resolver(53, "127.0.0.53")]), json!([rule("web", 53, "10.1.0.5", 0)]));
    assert_eq!(commands(&shadowed.only(ListenerShadowed).remedy), commands(&stub));
}
