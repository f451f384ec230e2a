//! What NetworkPolicies say about a connection. Each case has the nearest one with the other answer.

use portdrift_audit::policy::{Direction, Judge, Party, Ruling};
use portdrift_cluster::{Unread, object::ObjectKind};
use portdrift_model::{Port, Protocol};
use serde_json::{Value, json};

use crate::world::*;

pub const HTTP: Port = Port::tcp(80);

pub fn policy(name: &str, spec: Value) -> Value {
    json!({"kind": "NetworkPolicy", "metadata": {"namespace": "shop", "name": name}, "spec": spec})
}

pub fn app(name: &str) -> Value {
    json!({"matchLabels": {"app": name}})
}

/// At 10.1.0.`host` and fd00::`host`, with the port `http`.
pub fn member(namespace: &str, name: &str, host: u8) -> Value {
    let addresses = json!([{"ip": format!("10.1.0.{host}")}, {"ip": format!("fd00::{host}")}]);
    pod(name, 0).with(json!({"metadata": {"namespace": namespace},
        "spec": {"containers": [{"ports": [{"name": "http", "containerPort": 80}]}]},
        "status": {"podIP": null, "podIPs": addresses}}))
}

/// The pods web and api in shop, probe in ops, and on n2 the hostNetwork pod edge.
pub fn shop(more: impl IntoIterator<Item = Value>) -> World {
    let namespace = |name: &str| json!({"kind": "Namespace", "metadata": {"name": name, "labels": {"team": name}}});
    let edge = host_pod("edge", 80).with(json!({"spec": {"nodeName": "n2"}, "status": {"podIP": "10.0.0.2"}}));
    let pods = [member("shop", "web", 1), member("shop", "api", 2), member("ops", "probe", 3), edge];
    World::of([namespace("shop"), namespace("ops")].into_iter().chain(pods).chain(more))
}

/// `end` is a pod's name, `node/NAME`, an address or `any`. A pod or node may be followed by `@ADDRESS`.
fn party<'a>(world: &'a World, end: &'a str) -> Party<'a> {
    let (name, address) = end.split_once('@').unwrap_or((end, end));
    let pod = world.cluster.pods.all().find(|pod| *pod.name == *name);
    let party = Party { pod, node: name.strip_prefix("node/"), address: address.parse().ok() };
    assert!(name == "any" || pod.is_some() || party.node.is_some() || party.address.is_some(), "{end} is unknown");
    party
}

pub fn ask(world: &World, direction: Direction, client: &str, server: &str, port: Port) -> Ruling {
    Judge::new(&world.cluster).ruling(direction, party(world, client), party(world, server), port)
}

pub fn word(ruling: Ruling) -> &'static str {
    match ruling {
        Ruling::NotIsolated => "open",
        Ruling::Allowed { .. } => "allowed",
        Ruling::OwnNode => "own node",
        Ruling::Denied { .. } => "denied",
        Ruling::Unknown(_) => "unknown",
    }
}

fn into_api(world: &World, client: &str) -> &'static str {
    word(ask(world, Direction::Ingress, client, "api", HTTP))
}

fn api_admits(rule: Value) -> World {
    shop([policy("api", json!({"podSelector": app("api"), "ingress": [rule]}))])
}

fn web_may_call(rule: Value) -> World {
    shop([policy("web", json!({"podSelector": app("web"), "policyTypes": ["Egress"], "egress": [rule]}))])
}

#[test]
fn policies_add_up_and_are_named() {
    let from = |name: &str| json!({"podSelector": app("api"), "ingress": [{"from": [{"podSelector": app(name)}]}]});
    let mut world = shop([policy("deny", json!({})), policy("db", from("db")), policy("web", from("web"))]);
    let ruled = |world: &World| ask(world, Direction::Ingress, "web", "api", HTTP);
    assert!(matches!(ruled(&world), Ruling::Allowed { by } if by == ["shop/web"]));
    world.delete(NOW, policy("web", json!({})));
    assert!(matches!(ruled(&world), Ruling::Denied { isolated_by, .. } if isolated_by == ["shop/db", "shop/deny"]));
}

#[test]
fn a_policy_isolates_only_the_pods_that_it_selects_in_its_namespace() {
    let elsewhere = |namespace: &str| policy("deny", json!({})).with(json!({"metadata": {"namespace": namespace}}));
    let other_pod = policy("web", json!({"podSelector": app("web")}));
    assert_eq!(into_api(&shop([elsewhere("sho"), elsewhere("shop-2"), elsewhere("shop0"), other_pod]), "web"), "open");
    assert_eq!(into_api(&shop([elsewhere("shop")]), "web"), "denied");
}

#[test]
fn policy_types_have_the_api_servers_defaults() {
    let both = |spec| {
        let world = shop([policy("it", spec)]);
        [Direction::Egress, Direction::Ingress].map(|direction| word(ask(&world, direction, "web", "api", HTTP)))
    };
    assert_eq!(both(json!({"egress": []})), ["open", "denied"]);
    assert_eq!(both(json!({"egress": [{}]})), ["allowed", "denied"]);
    assert_eq!(both(json!({"policyTypes": ["Egress"], "ingress": [{}]})), ["denied", "open"]);
    assert_eq!(both(json!({"policyTypes": ["Ingress"], "ingress": [{}], "egress": [{}]})), ["open", "allowed"]);
}

#[test]
fn two_selectors_in_one_peer_must_both_match() {
    let clients = |peers| {
        let world = api_admits(json!({"from": peers}));
        ["web", "probe", "192.0.2.7"].map(|client| into_api(&world, client))
    };
    let ops = json!({"matchLabels": {"team": "ops"}});
    assert_eq!(clients(json!([])), ["allowed"; 3]);
    assert_eq!(clients(json!([{"podSelector": {}}])), ["allowed", "denied", "denied"]);
    assert_eq!(clients(json!([{"namespaceSelector": {}}])), ["allowed", "allowed", "denied"]);
    assert_eq!(clients(json!([{"namespaceSelector": ops, "podSelector": app("web")}])), ["denied"; 3]);
    assert_eq!(
        clients(json!([{"namespaceSelector": ops}, {"podSelector": app("web")}])),
        ["allowed", "allowed", "denied"]
    );
}

#[test]
fn ports_match_by_protocol_number_and_range() {
    let world = api_admits(
        json!({"ports": [{"port": 8000, "endPort": 8010}, {"protocol": "SCTP"}, {"port": 53, "protocol": "UDP"}]}),
    );
    let on = |port| word(ask(&world, Direction::Ingress, "web", "api", port));
    let sctp = Port { number: 9, protocol: Protocol::Sctp };
    assert_eq!([Port::tcp(8000), Port::tcp(8010), Port::udp(53), sctp].map(on), ["allowed"; 4]);
    assert_eq!([Port::tcp(7999), Port::tcp(8011), Port::udp(8000), Port::tcp(53)].map(on), ["denied"; 4]);
}

#[test]
fn a_named_port_is_the_servers() {
    let mut world = web_may_call(json!({"ports": [{"port": "http"}, {"port": "http", "protocol": "UDP"}]}));
    let ports = json!({"spec": {"containers": [{"ports": [{"name": "http", "containerPort": 8080}]}]}});
    world.apply(NOW, member("shop", "api", 2).with(ports));
    let to = |server, port| word(ask(&world, Direction::Egress, "web", server, port));
    assert_eq!([to("api", Port::tcp(8080)), to("probe", HTTP)], ["allowed"; 2]);
    assert_eq!([to("api", HTTP), to("api", Port::udp(8080)), to("192.0.2.7", HTTP)], ["denied"; 3]);
}

#[test]
fn an_ip_block_has_its_family_without_its_exceptions() {
    let world = api_admits(json!({"from": [{"ipBlock": {"cidr": "192.0.2.9/24", "except": ["192.0.2.128/25"]}},
        {"ipBlock": {"cidr": "192.0.2.200/32"}}, {"ipBlock": {"cidr": "fd00::/64"}}]}));
    let from = |client| into_api(&world, client);
    assert_eq!(["192.0.2.1", "192.0.2.127", "192.0.2.200", "web@fd00::1"].map(from), ["allowed"; 4]);
    assert_eq!(["192.0.2.128", "192.0.3.1", "2001:db8::1", "web@10.1.0.1"].map(from), ["denied"; 4]);
    assert_eq!(["any", "web"].map(from), ["unknown"; 2], "the address decides");
}

#[test]
fn any_client_is_allowed_only_by_the_whole_family() {
    let any_to = |block, server| {
        word(ask(&api_admits(json!({"from": [{"ipBlock": block}]})), Direction::Ingress, "any", server, HTTP))
    };
    assert_eq!(any_to(json!({"cidr": "0.0.0.0/0"}), "api@10.1.0.2"), "allowed");
    assert_eq!(any_to(json!({"cidr": "0.0.0.0/0"}), "api@fd00::2"), "denied");
    assert_eq!(any_to(json!({"cidr": "0.0.0.0/0", "except": ["192.0.2.0/24"]}), "api@10.1.0.2"), "unknown");
    assert_eq!(any_to(json!({"cidr": "no range"}), "api@10.1.0.2"), "unknown");
}

#[test]
fn under_cilium_an_ip_block_proves_nothing_for_a_pod() {
    let mut world = api_admits(json!({"from": [{"ipBlock": {"cidr": "0.0.0.0/0"}}]}));
    assert_eq!(into_api(&world, "web@10.1.0.1"), "allowed");
    world.cluster.note_other_policy("CiliumNetworkPolicy.cilium.io");
    assert_eq!(["web@10.1.0.1", "192.0.2.7"].map(|client| into_api(&world, client)), ["unknown", "allowed"]);
}

#[test]
fn a_pod_cannot_shut_out_its_node_or_itself() {
    let world = shop([policy("deny", json!({"policyTypes": ["Ingress", "Egress"]})), host_pod("local", 81)]);
    let from = |client| into_api(&world, client);
    assert_eq!(["node/n1", "local", "api"].map(from), ["own node", "own node", "open"]);
    assert_eq!(["node/n2", "edge", "web"].map(from), ["denied"; 3]);
    let to = |server| word(ask(&world, Direction::Egress, "api", server, HTTP));
    assert_eq!(["node/n1", "node/n2"].map(to), ["unknown", "denied"]);
}

#[test]
fn a_host_network_pod_is_not_isolated_and_is_a_doubtful_peer() {
    let world = shop([policy("all", json!({"ingress": [{"from": [{"podSelector": app("edge")}]}]}))]);
    assert_eq!(word(ask(&world, Direction::Ingress, "web", "edge", HTTP)), "open");
    assert_eq!(into_api(&world, "edge"), "unknown");
    assert_eq!(into_api(&api_admits(json!({"from": [{"ipBlock": {"cidr": "10.0.0.2/32"}}]})), "edge"), "allowed");
}

#[test]
fn a_namespace_that_was_not_read_has_only_its_name() {
    let from_probe = |labels| {
        let mut world = api_admits(json!({"from": [{"namespaceSelector": {"matchLabels": labels}}]}));
        world.cluster.namespaces.clear();
        into_api(&world, "probe")
    };
    assert_eq!(from_probe(json!({"team": "ops"})), "unknown");
    assert_eq!(from_probe(json!({"kubernetes.io/metadata.name": "ops"})), "allowed");
    assert_eq!(from_probe(json!({"kubernetes.io/metadata.name": "shop", "team": "ops"})), "denied");
}

#[test]
fn policies_that_were_not_read_are_not_taken_for_none() {
    let mut world = shop([]);
    let gaps = world.gap_sources();
    assert_eq!(into_api(&world, "web"), "open");
    for unread in [Unread::Missing("no permission".into()), Unread::Stale("its watch fails".into())] {
        world.cluster.set_unread(ObjectKind::NetworkPolicy, Some(unread.clone()));
        let ruled = ask(&world, Direction::Ingress, "web", "api", HTTP);
        assert!(matches!(ruled, Ruling::Unknown(why) if why.contains(unread.reason())));
        assert_eq!(world.gap_sources(), gaps, "only a trace needs them");
    }
}
