//! `check -f` against a dump. `tests/scenarios/test_gate.py` holds its predictions against a real cluster.

use serde_json::{Value, json};

use crate::run::{Files, Run, file, run};

pub fn workload(kind: &str, name: &str, container: Value) -> Value {
    let mut spec = json!({"containers": [container]});
    (spec["containers"][0]["name"], spec["containers"][0]["image"]) = ("app".into(), "app".into());
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": "default"}, "spec": {
        "selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": spec}}})
}

pub fn host_port(port: u16) -> Value {
    json!({"ports": [{"containerPort": 80, "hostPort": port}]})
}

fn daemon_set(name: &str, port: u16) -> String {
    serde_saphyr::to_string(&workload("DaemonSet", name, host_port(port))).unwrap()
}

pub fn service(name: &str, port: u16) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "default"},
        "spec": {"type": "NodePort", "selector": {"app": name}, "ports": [{"port": 80, "nodePort": port}]}})
}

/// The node n1, and its report of one listener.
pub fn node_with_listener(process: &str, address: &str, port: u16) -> Vec<Value> {
    let addresses = ["10.0.0.1", "fd00::1"];
    let node = json!({"kind": "Node", "metadata": {"name": "n1"}, "status": {"allocatable": {"pods": "110"},
        "addresses": addresses.map(|address| json!({"type": "InternalIP", "address": address})),
        "conditions": [{"type": "Ready", "status": "True"}]}});
    let sources = "sockets owners links iptables-nft iptables-legacy nftables cilium runtime cni conntrack sysctl";
    let sources: Vec<_> = sources.split(' ').map(|name| json!({"name": name, "state": "ok"})).collect();
    let listener = json!({"port": {"number": port, "protocol": "TCP"}, "address": address, "state": "listening",
        "process": {"pid": 7, "name": process}});
    let report = json!({"kind": "PortReport", "metadata": {"name": "n1"}, "status": {"format": 2, "sources": sources,
        "links": [{"name": "eth0", "addresses": addresses}], "listeners": [listener]}});
    vec![node, report]
}

pub fn judge(cluster: &[Value], manifests: impl ToString) -> Run {
    let dump = json!({"kind": "List", "items": cluster}).to_string();
    run("check -o json --from dump -f m", &[file("dump", dump), file("m", manifests.to_string())])
}

/// On one node, with these live objects.
fn beside(live: Vec<Value>, manifests: impl ToString) -> Run {
    judge(&[node_with_listener("sshd", "0.0.0.0", 22), live].concat(), manifests)
}

/// Two nodes, an ingress pod with the hostPort 80 on n1, and a Service with the nodePort 30080.
fn gate(args: &str, mut files: Files) -> Run {
    let node = |name| json!({"kind": "Node", "metadata": {"name": name}, "status": {"allocatable": {"pods": "110"}}});
    let ingress = json!({"kind": "Pod", "metadata": {"name": "ingress", "namespace": "kube-system", "uid": "a"},
        "spec": {"nodeName": "n1", "containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]}, "status": {"phase": "Running"}});
    files.push(file(
        "dump",
        json!({"kind": "List", "items": [node("n1"), node("n2"), ingress, service("web", 30080)]}).to_string(),
    ));
    run(&format!("check -o json --from dump {args}"), &files)
}

fn kinds(manifests: impl AsRef<[u8]>) -> Vec<String> {
    gate("-f -", vec![file("stdin", manifests)]).findings("kind")
}

#[test]
fn a_port_that_a_pod_or_another_manifest_takes_leaves_a_pod_without_a_node() {
    assert_eq!(kinds(daemon_set("a", 80)), ["PortsExhausted"]);
    assert_eq!(kinds([daemon_set("a", 81), daemon_set("b", 81)].join("---\n")), ["PortsExhausted"]);
    assert_eq!(kinds([daemon_set("a", 81), daemon_set("b", 82)].join("---\n")), [""; 0]);
}

#[test]
fn a_service_keeps_its_node_port_and_can_hand_it_over() {
    assert_eq!(kinds(service("other", 30080).to_string()), ["PortClaimedTwice"]);
    assert_eq!(kinds(service("web", 30080).to_string()), [""; 0]);
    assert_eq!(kinds(format!("{}\n---\n{}", service("web", 30081), service("other", 30080))), [""; 0]);
    assert_eq!(kinds(daemon_set("a", 30080)), ["PortClaimedTwice"; 2]);
}

#[test]
fn a_node_port_is_handed_over_only_to_a_service_that_comes_later() {
    let too_early = format!("{}\n---\n{}", service("other", 30080), service("web", 30081));
    let remedies = gate("-f -", vec![file("stdin", too_early)]).findings("remedy");
    assert!(matches!(&remedies[..], [only] if only.contains("Move Service default/web to a free")), "{remedies:?}");
    let swapped = format!("{}\n---\n{}", service("a", 30002), service("b", 30001));
    assert_eq!(
        beside(vec![service("a", 30001), service("b", 30002)], swapped).findings("kind"),
        ["PortClaimedTwice"; 2]
    );
}

#[test]
fn a_cluster_ip_belongs_to_one_service() {
    let at = |name: &str, address: &str| {
        let mut service = service(name, 0);
        service["spec"] = json!({"clusterIP": address, "ports": [{"port": 80 + name.len()}]});
        service
    };
    let refusals = |manifests: &[Value]| {
        let manifests: String = manifests.iter().map(ToString::to_string).collect();
        let live = [("dns", "10.96.0.10"), ("db", "None")].map(|(name, address)| {
            let mut service = at(name, address);
            service["spec"]["clusterIPs"] = json!([address]);
            service
        });
        beside(live.into(), manifests).findings("summary")
    };
    assert!(refusals(&[at("cache", "10.96.0.10")])[0].ends_with("default/dns already has the clusterIP 10.96.0.10"));
    assert_eq!(refusals(&[at("cache", "10.96.0.11"), at("mail", "10.96.0.11")]).len(), 1);
    assert_eq!(refusals(&[at("dns", "10.96.0.10"), at("cache", "10.96.0.11"), at("mail", "None")]), [""; 0]);
}

#[test]
fn a_field_that_the_manifest_drops_is_reset_unless_something_else_has_set_it() {
    let plain = workload("Deployment", "web", host_port(81));
    let strategy = json!({"rollingUpdate": {"maxUnavailable": 1}});
    let last_applied = |spec: Value| {
        let text = json!({"spec": spec}).to_string();
        json!({"annotations": {"kubectl.kubernetes.io/last-applied-configuration": text}})
    };
    let managed_by = |manager: &str, operation: &str| {
        let fields = json!({"f:spec": {"f:strategy": {"f:rollingUpdate": {"f:maxUnavailable": {}}}}});
        json!({"managedFields": [{"manager": manager, "operation": operation, "fieldsV1": fields}]})
    };
    let over = |mut metadata: Value, live_spec: Value| {
        let mut live = plain.clone();
        (metadata["name"], metadata["namespace"]) = ("web".into(), "default".into());
        live["metadata"] = metadata;
        live["spec"].as_object_mut().unwrap().extend(live_spec.as_object().unwrap().clone());
        beside(vec![live], &plain).findings("kind")
    };
    let stops_first = || json!({"strategy": strategy});
    for metadata in [last_applied(stops_first()), managed_by("helm", "Update"), managed_by("flux", "Apply")] {
        assert_eq!(over(metadata, stops_first()), ["RolloutDeadlock"]);
    }
    for metadata in [last_applied(json!({})), managed_by("kubectl-patch", "Update")] {
        assert_eq!(over(metadata, stops_first()), [""; 0]);
    }
    let two = || json!({"replicas": 2, "strategy": strategy});
    assert_eq!(over(last_applied(json!({})), two()), ["PortsExhausted"]);
    assert_eq!(over(last_applied(json!({"replicas": 2})), two()), [""; 0]);
}

#[test]
fn nodes_that_were_not_read_are_gaps_and_no_proof_of_safety() {
    let judged = gate("-f m", vec![file("m", daemon_set("a", 10250))]);
    assert_eq!((judged.findings("kind").len(), &judged.json()["coverage"]["audited"]), (0, &json!(0)));
    assert_ne!(judged.json()["coverage"]["totalGaps"], 0);
}

#[test]
fn the_output_of_helm_a_folder_and_a_file_from_windows_give_one_answer() {
    let manifest = daemon_set("a", 80);
    let helm = format!(
        "---\n# Source: a/templates/empty.yaml\n---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\n---\n{manifest}"
    );
    assert_eq!(kinds(&helm), ["PortsExhausted"]);
    assert_eq!(kinds(format!("\u{feff}{}", helm.replace('\n', "\r\n"))), ["PortsExhausted"]);
    let folder =
        vec![file("app/sub/a.yml", manifest), file("app/.github/ci.yaml", "on: push"), file("app/README", "{")];
    assert_eq!(gate("-f app", folder).findings("kind"), ["PortsExhausted"]);
}

#[test]
fn what_is_no_manifest_never_passes_for_a_safe_change() {
    gate("-f -", vec![]).assert_refused("no Kubernetes object");
    for kind in ["daemonset", "service", "Pod.", "DeamonSet"] {
        gate("-f m", vec![file("m", daemon_set("a", 80).replace("DaemonSet", kind))]).assert_refused("has no kind");
    }
    let folder = vec![file("app/a.yaml", daemon_set("a", 81)), file("app/b.yaml", "Kind: Pod")];
    gate("-f app", folder).assert_refused("app/b.yaml: document 1: it has no kind");
    gate("-f chart", vec![file("chart/Chart.yaml", "name: a")]).assert_refused("helm template");
    gate("-f m", vec![file("m", daemon_set("a", 80).replace("hostPort", "hostport"))]).assert_refused("hostport");
}

#[test]
fn only_a_dual_stack_node_port_takes_the_traffic_of_an_ipv6_listener() {
    let predicted = |policy: &str| {
        let mut manifest = service("web", 30080);
        manifest["spec"]["ipFamilyPolicy"] = policy.into();
        judge(&node_with_listener("nginx", "::", 30080), manifest).findings("kind")
    };
    assert_eq!(predicted("PreferDualStack"), ["ListenerShadowed"]);
    assert_eq!(predicted("SingleStack"), [""; 0]);
}

fn over_the_kubelet(manifests: impl ToString) -> Run {
    judge(&node_with_listener("kubelet", "0.0.0.0", 10250), manifests)
}

#[test]
fn an_empty_list_is_no_safe_change() {
    for empty in ["apiVersion: v1\nkind: List\nitems: []", "apiVersion: v1\nkind: PodList\nitems:", "# nothing\n---\n"]
    {
        over_the_kubelet(empty).assert_refused("no Kubernetes object");
    }
    over_the_kubelet("items: []").assert_refused("it has no kind");
}

#[test]
fn jobs_with_one_generate_name_do_not_replace_each_other() {
    let job = |port| {
        let mut spec = workload("Job", "a", host_port(port))["spec"]["template"]["spec"].take();
        spec["restartPolicy"] = "Never".into();
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"generateName": "migrate-"},
            "spec": {"template": {"spec": spec}}})
    };
    assert_eq!(over_the_kubelet(format!("{}{}", job(10250), job(81))).findings("kind"), ["ListenerShadowed"]);
    assert_eq!(over_the_kubelet(format!("{}{}", job(81), job(81))).findings("kind"), ["PortsExhausted"]);
}

const POD: &str = "apiVersion: v1
kind: Pod
metadata:
  name: web
spec:
  containers:
  - name: app
    image: app
    ports: [{containerPort: 80, hostPort: 10250}]
";

#[test]
fn one_mistake_does_not_hide_another() {
    let pod = POD.replace("    ports:", "    env: [{name: A, value: 80}]\n    ports:").replace("hostPort", "hostport");
    over_the_kubelet(&pod).assert_refused("env[0].value");
    over_the_kubelet(pod.replace("value: 80", "value: '80'")).assert_refused("Did you mean hostPort?");
}

#[test]
fn a_manifest_is_read_as_kubectl_reads_it() {
    for (plain, typed) in [
        ("name: web", "name: web\n  labels: {app: a, app: b}"),
        ("spec:", "spec:\n  hostNetwork: no"),
        ("80,", "80, protocol: \"\","),
        ("10250", "10250.0"),
        ("10250", "81, hostPort: 0x280a"),
        ("spec:", "status: {phase: Failed}\nspec:"),
    ] {
        assert_eq!(over_the_kubelet(POD.replace(plain, typed)).findings("kind"), ["ListenerShadowed"], "{typed}");
    }
}

#[test]
fn a_port_that_only_a_probe_names_is_compared_with_the_nodes_listeners() {
    let predicted = |host_network: bool, target: Value| {
        let mut agent = workload("DaemonSet", "agent", json!({"livenessProbe": {"httpGet": target}}));
        agent["spec"]["template"]["spec"]["hostNetwork"] = host_network.into();
        judge(&node_with_listener("node_exporter", "0.0.0.0", 9100), agent).findings("summary")
    };
    let squatted = ["DaemonSet default/agent would fail to bind 9100/TCP, which node_exporter holds"];
    assert_eq!(predicted(true, json!({"port": 9100})), squatted);
    assert_eq!(predicted(true, json!({"port": 9100, "host": "localhost"})), squatted);
    assert_eq!(predicted(true, json!({"port": 9101})), [""; 0]);
    assert_eq!(predicted(true, json!({"port": 9100, "host": "db.example.com"})), [""; 0]);
    assert_eq!(predicted(false, json!({"port": 9100})), [""; 0]);
}

#[test]
fn a_first_install_is_told_that_every_upgrade_would_hang() {
    let mut agent = workload("DaemonSet", "agent", host_port(81));
    agent["spec"]["updateStrategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    let summaries = gate("-f -", vec![file("stdin", agent.to_string())]).findings("summary");
    assert!(summaries[0].starts_with("every later upgrade of DaemonSet default/agent would hang"), "{summaries:?}");

    let mut web = workload("Deployment", "web", host_port(81));
    assert_eq!(kinds(web.to_string()), [""; 0], "the second node has room for a new pod");
    web["spec"]["replicas"] = 2.into();
    assert_eq!(kinds(web.to_string()), ["RolloutDeadlock"]);
    web["spec"]["strategy"] = json!({"type": "Recreate"});
    assert_eq!(kinds(web.to_string()), [""; 0]);
}

/// Autoscalers add nodes for such pods. The README and docs/gate.md say that only ports fail the check.
#[test]
fn a_pod_that_fits_nowhere_for_another_reason_passes_and_why_names_that_reason() {
    let pod = POD.replace("spec:", "spec:\n  nodeSelector: {pool: gpu}");
    assert_eq!(over_the_kubelet(&pod).findings("kind"), [""; 0]);
    let dump = json!({"kind": "List", "items": node_with_listener("kubelet", "0.0.0.0", 10250)}).to_string();
    assert_eq!(
        run("why -o json --from dump -f m", &[file("dump", dump), file("m", pod)]).json()["verdict"],
        "FitsNowhere"
    );
}
