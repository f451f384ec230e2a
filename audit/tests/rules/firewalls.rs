use portdrift_model::{Kind::*, Severity};
use serde_json::{Value, json};

use crate::world::*;

pub const DROP: &str = "iptables-nft filter/FORWARD: -p tcp -m tcp --dport 80 -j DROP";

/// A drop in FORWARD on these ports of n1, changed by `patch`.
pub fn blocked(ports: &[u16], patch: Value) -> Value {
    let rule = json!({"datapath": "iptables-nft", "family": "ip", "table": "filter", "chain": "FORWARD",
        "owner": "administrator", "afterNat": true, "forwarded": true});
    let block = json!({"extent": "everyone", "cause": "dropped", "text": DROP, "rule": rule}).with(patch);
    let ports: Vec<_> = ports.iter().map(|port| tcp(*port)).collect();
    json!({"paths": {"blocked": [{"block": block, "addresses": ["10.0.0.1"], "ports": ports}]}})
}

/// shop/web has the hostPorts 8001 and 8002.
pub fn web(pod_patch: Value, scan: Value) -> World {
    let ports = [8001, 8002].map(|port| json!({"containerPort": 80, "hostPort": port}));
    let pod = pod("web", 0).with(json!({"spec": {"containers": [{"ports": ports}]}})).with(pod_patch);
    let mappings = [8001, 8002].map(|port| rule("web", port, "10.1.0.5", 0));
    World::of([pod, report(json!({"sandboxes": [sandbox("web")], "mappings": mappings}).with(scan), &[])])
}

fn behind(patch: Value) -> World {
    web(json!({}), blocked(&[8001, 8002], patch))
}

fn commands(world: &World) -> Vec<String> {
    crate::remedies::commands(&world.only(PortBlocked).remedy)
}

#[test]
fn one_rule_is_one_finding_however_many_ports_it_takes() {
    let finding = behind(json!({})).only(PortBlocked);
    assert_eq!(finding.severity, Severity::Warning);
    assert_eq!(
        finding.summary,
        "all connections to 8001/TCP (the hostPort of shop/web), 8002/TCP (the hostPort of shop/web) are dropped by a \
         firewall rule"
    );
    assert!(finding.evidence.iter().any(|it| it.disagrees && it.detail == DROP));
}

#[test]
fn a_block_that_somebody_means_is_neither_a_finding_nor_a_gap() {
    for intent in [
        json!({"extent": "some"}),
        json!({"rule": {"owner": "networkPolicy"}}),
        json!({"rule": {"owner": "kubeProxy"}}),
    ] {
        let world = behind(intent);
        assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![]));
    }
    let second_address = json!({"paths": {"addresses": ["10.0.0.1", "192.168.0.1"]}});
    assert_eq!(web(json!({}), blocked(&[8001], json!({})).with(second_address)).kinds(), []);
}

#[test]
fn dropped_replies_at_the_nodes_own_address_count_though_a_management_address_is_open() {
    let with_replies_dropped = |at: &str| {
        let mut scan = blocked(&[8001], json!({"rule": {"reply": true}}));
        scan["paths"]["blocked"][0]["addresses"] = json!([at]);
        web(json!({}), scan.with(json!({"paths": {"addresses": ["192.168.0.1", "10.0.0.1"]}})))
    };
    assert_eq!(
        with_replies_dropped("10.0.0.1").only(PortBlocked).summary,
        "all connections to 8001/TCP (the hostPort of shop/web) at 10.0.0.1 are left without a reply by a firewall rule"
    );
    assert_eq!(with_replies_dropped("192.168.0.1").kinds(), []);
}

#[test]
fn what_was_not_read_or_cannot_be_judged_is_a_gap() {
    let unread = |paths| web(json!({}), json!({"paths": paths}));
    for world in
        [behind(json!({"extent": "unknown"})), behind(json!({"extent": "newer"})), unread(json!({"unread": "no"}))]
    {
        assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec!["firewall".to_owned()]));
    }
}

#[test]
fn the_kubelets_port_is_critical_only_where_the_api_server_needs_it() {
    let severity = |nodes: Vec<Value>| {
        let scan = blocked(&[10_250, 22], json!({}))
            .with(json!({"listeners": [listener("kubelet", 10_250), listener("sshd", 22)]}));
        World::of(nodes.into_iter().chain([report(scan, &[])])).only(PortBlocked).severity
    };
    let k3s = node("n1").with(json!({"status": {"nodeInfo": {"kubeletVersion": "v1.34.3+k3s1"}}}));
    assert_eq!(
        [vec![node("n2")], vec![], vec![k3s, node("n2")]].map(severity),
        [Severity::Critical, Severity::Info, Severity::Info]
    );
}

#[test]
fn a_host_network_pods_port_is_info_and_a_daemons_is_nothing() {
    let closed =
        |socket| blocked(&[9100], json!({})).with(json!({"sandboxes": [sandbox("exporter")], "listeners": [socket]}));
    let world = World::of([host_pod("exporter", 9100), report(closed(pod_listener("exporter", 9100)), &[])]);
    assert_eq!(world.only(PortBlocked).severity, Severity::Info);
    assert_eq!(World::of([report(closed(listener("sshd", 9100)).with(json!({"sandboxes": []})), &[])]).kinds(), []);
}

/// A fix of one step: an exception before the third rule of FORWARD, changed by `patch`.
fn fix(patch: Value) -> Value {
    let step = json!({"datapath": "iptables-nft", "family": "ip", "table": "filter", "chain": "FORWARD",
        "rule": {"number": 3, "pattern": "-j DROP"}, "action": "accept", "selector": "connection"});
    json!({"fix": {"steps": [step.with(patch)]}})
}

#[test]
fn each_port_gets_a_rule_of_its_own() {
    let rule = |port| {
        format!(
            "iptables-nft -t filter -I FORWARD 3 -p tcp -m conntrack --ctorigdst 10.0.0.1 --ctorigdstport {port} -j ACCEPT"
        )
    };
    assert_eq!(commands(&behind(fix(json!({})))), [rule(8001), rule(8002)]);
    assert_eq!(commands(&web(json!({}), blocked(&[8002], fix(json!({}))))), [rule(8002)]);
}

#[test]
fn a_chain_is_changed_from_its_end() {
    let step = |number| fix(json!({"action": "delete", "rule": {"number": number}}))["fix"]["steps"][0].clone();
    let world = web(json!({}), blocked(&[8001], json!({"fix": {"steps": [step(2), step(5)]}})));
    assert_eq!(commands(&world), ["iptables-nft -t filter -D FORWARD 5", "iptables-nft -t filter -D FORWARD 2"]);
}

#[test]
fn there_is_no_command_unless_the_agent_has_a_fix_that_is_understood() {
    let native = |patch: Value| fix(json!({"datapath": "nftables", "tableHandle": 1}).with(patch));
    assert_eq!(commands(&behind(native(json!({})))).len(), 2);
    for (patch, reason) in [
        (json!({"undo": ["iptables-nft", "-D", "FORWARD", "-p", "tcp", "--dport", "80", "-j", "DROP"]}), "Upgrade"),
        (json!({"fix": {"obstacle": "it would skip cali-FORWARD\nreboot"}}), "cali-FORWARD"),
        (fix(json!({"action": "newer"})), "safe command"),
        (fix(json!({"selector": "newer"})), "safe command"),
        (fix(json!({"chain": "-F"})), "safe command"),
        (native(json!({"chain": "a; flush ruleset"})), "safe command"),
        (native(json!({"tableHandle": null})), "safe command"),
        (json!({"rule": {"owner": "firewalld", "chain": "filter_FORWARD_dnat"}}), "StrictForwardPorts"),
    ] {
        let world = behind(patch);
        assert_eq!(commands(&world), [""; 0], "{reason}");
        assert!(world.only(PortBlocked).remedy.contains(reason), "{reason}");
    }
}

fn service(namespace: &str, spec: Value) -> Value {
    json!({"kind": "Service", "metadata": {"namespace": namespace, "name": "dns"}, "spec": spec})
}

fn capturing(service_addresses: Value) -> World {
    let capture =
        json!({"port": tcp(8001), "target": "10.1.0.5:80", "text": "a rule", "serviceAddresses": service_addresses});
    web(json!({}), json!({"paths": {"captures": [capture]}}))
}

#[test]
fn captured_traffic_is_critical_with_a_victim() {
    let mut world = capturing(json!([]));
    assert_eq!(world.only(TrafficCaptured).severity, Severity::Warning);
    world.apply(NOW, service("shop", json!({"ports": [{"port": 8001}]})));
    assert_eq!(world.only(TrafficCaptured).severity, Severity::Warning, "its own Service is no victim");
    world.apply(NOW, service("system", json!({"ports": [{"port": 53, "targetPort": 8001}]})));
    assert_eq!(world.only(TrafficCaptured).severity, Severity::Critical);
}

#[test]
fn under_ipvs_it_takes_a_service_that_uses_the_port() {
    let mut world = capturing(json!(["10.96.0.10"]));
    world.apply(NOW, service("system", json!({"clusterIPs": ["10.96.0.10"], "ports": [{"port": 53}]})));
    assert_eq!(world.kinds(), []);
    world.apply(NOW, service("system", json!({"clusterIPs": ["10.96.0.10"], "ports": [{"port": 8001}]})));
    assert!(world.only(TrafficCaptured).summary.ends_with("such as that for Service system/dns"));
}

#[test]
fn a_rule_behind_a_program_is_listed_as_not_judged_and_is_no_finding_or_gap() {
    let world = behind(json!({"extent": "unknown", "notJudged": true, "dependsOn": "a tc filter on eth0"}));
    assert_eq!((world.kinds(), world.gap_sources()), (vec![], vec![]));
    let listed =
        |world: &World| world.look_at(NOW).not_judged.into_iter().map(|it| (it.what, it.nodes)).collect::<Vec<_>>();
    assert_eq!(listed(&world), [("a tc filter on eth0".to_owned(), 1)]);
    assert_eq!(listed(&behind(json!({}))), []);
}

#[test]
fn a_fix_opens_no_address_that_the_node_does_not_list() {
    let step = json!({"datapath": "iptables-nft", "family": "ip", "table": "filter", "chain": "FORWARD",
        "action": "accept", "selector": "connection"});
    let mut scan = blocked(&[8001], json!({"fix": {"steps": [step]}}));
    let addresses = json!(["192.168.0.1", "10.0.0.1"]);
    (scan["paths"]["blocked"][0]["addresses"], scan["paths"]["addresses"]) = (addresses.clone(), addresses);
    let remedy = web(json!({}), scan).only(PortBlocked).remedy;
    assert!(remedy.contains("--ctorigdst 10.0.0.1") && !remedy.contains("192.168.0.1"), "{remedy}");
}

/// kube-proxy's rule for a Service's `port` on `address`.
pub fn service_rule(origin: &str, address: &str, port: u16) -> Value {
    let mut mapping = rule("", port, "", 0).with(json!({"target": null, "address": address}));
    mapping["origin"] = json!({origin: {"service": "shop/web"}});
    mapping
}

#[test]
fn a_load_balancers_closed_node_port_is_info_while_its_own_address_works() {
    let balancer = |ingress: Value| {
        let status = json!({"loadBalancer": {"ingress": [ingress]}});
        node_port_service().with(json!({"spec": {"type": "LoadBalancer"}, "status": status}))
    };
    let severity = |node: Value, service: Value, ports: &[u16], after_nat: bool| {
        let mappings = [service_rule("nodePort", "0.0.0.0", 30_080), service_rule("externalIp", "10.0.0.1", 80)];
        let scan = blocked(ports, json!({"rule": {"afterNat": after_nat, "isPolicy": true}}));
        let scan = scan.with(json!({"mappings": mappings, "sandboxes": [sandbox("web")]}));
        World::of([node, service, pod("web", 0), report(scan, &[])]).only(PortBlocked).severity
    };
    let (on_node, announced) = (balancer(json!({"ip": "10.0.0.1"})), balancer(json!({"ip": "192.0.2.9"})));
    assert_eq!(severity(node("n1"), on_node.clone(), &[30_080], true), Severity::Info);
    assert_eq!(severity(node("n1"), announced.clone(), &[30_080], false), Severity::Info);

    let in_cloud = node("n1").with(json!({"spec": {"providerID": "hcloud://1"}}));
    let external_ip = node_port_service().with(json!({"spec": {"externalIPs": ["192.0.2.9"]}}));
    for (case, severity) in [
        ("its address is closed too", severity(node("n1"), on_node, &[30_080, 80], true)),
        ("its address meets the same rule", severity(node("n1"), announced.clone(), &[30_080], true)),
        ("a cloud may use the NodePort", severity(in_cloud, announced, &[30_080], false)),
        ("a proxy uses it", severity(node("n1"), balancer(json!({"hostname": "lb.example"})), &[30_080], false)),
        ("it was asked for", severity(node("n1"), external_ip, &[30_080], false)),
    ] {
        assert_eq!(severity, Severity::Warning, "{case}");
    }
}
