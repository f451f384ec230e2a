//! The policy that is printed for a denied connection: what it opens, and what it leaves alone.

use std::process::Command;

use portdrift_audit::policy::{Direction, Ruling};
use portdrift_model::Port;
use serde_json::{Value, json};

use crate::{
    policies::{HTTP, app, ask, member, policy, shop, word},
    world::*,
};

fn remedy(world: &World, direction: Direction, client: &str, server: &str) -> String {
    match ask(world, direction, client, server, HTTP) {
        Ruling::Denied { remedy, .. } => remedy.text(),
        other => panic!("{other:?}"),
    }
}

/// Runs the remedy in a shell, and gives the object that kubectl gets.
pub fn created_by(remedy: &str) -> Value {
    let script = format!("kubectl() {{ [ \"$*\" = 'create -f -' ] && cat; }}\n{remedy}");
    let output = Command::new("sh").args(["-c", &script]).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{remedy}\n{output:?}");
    serde_saphyr::from_str(&String::from_utf8(output.stdout).unwrap()).unwrap()
}

fn every_ruling(world: &World, ends: &[&str]) -> Vec<(String, &'static str)> {
    let mut rulings = Vec::new();
    for direction in [Direction::Egress, Direction::Ingress] {
        for (client, server) in ends.iter().flat_map(|client| ends.iter().map(move |server| (client, server))) {
            for port in [HTTP, Port::tcp(79), Port::tcp(81), Port::udp(80)] {
                let ruling = word(ask(world, direction, client, server, port));
                rulings.push((format!("{direction} {client} {server} {port}"), ruling));
            }
        }
    }
    rulings
}

#[test]
fn the_remedy_allows_its_connection_and_changes_nothing_else() {
    let ends = ["web", "api", "probe", "twin", "node/n2@10.0.0.2", "192.0.2.7", "192.0.2.8", "2001:db8::7"];
    let twin = member("ops", "twin", 4).with(json!({"metadata": {"labels": {"app": "web"}}}));
    let denying = || shop([twin.clone(), policy("deny", json!({"policyTypes": ["Ingress", "Egress"]}))]);
    for peer in ends.into_iter().filter(|end| *end != "api") {
        for (direction, client, server) in [(Direction::Ingress, peer, "api"), (Direction::Egress, "api", peer)] {
            let mut world = denying();
            let before = every_ruling(&world, &ends);
            world.apply(NOW, created_by(&remedy(&world, direction, client, server)));
            let mut changed = every_ruling(&world, &ends);
            changed.retain(|ruling| !before.contains(ruling));
            assert_eq!(changed, [(format!("{direction} {client} {server} {HTTP}"), "allowed")]);
        }
    }
}

#[test]
fn the_remedy_isolates_no_pod_that_was_open() {
    let versioned = |name, host, version: &str| {
        member("shop", name, host).with(json!({"metadata": {"labels": {"app": "db", "version": version}}}))
    };
    let only_old = json!({"matchExpressions": [{"key": "version", "operator": "NotIn", "values": ["2"]}]});
    for selector in [only_old, json!({"matchLabels": {"version": "1"}})] {
        let deny = policy("deny", json!({"podSelector": selector}));
        let mut world = shop([versioned("old", 5, "1"), versioned("new", 6, "2"), deny]);
        world.apply(NOW, created_by(&remedy(&world, Direction::Ingress, "web", "old")));
        let from_web = |server| word(ask(&world, Direction::Ingress, "web", server, HTTP));
        assert_eq!(["old", "new"].map(from_web), ["allowed", "open"]);
    }
}

#[test]
fn the_remedy_outlasts_a_rollout() {
    let replica = |name, host, revision: &str| {
        let labels = json!({"metadata": {"labels": {"app": "cart", "shard": name}}});
        member("shop", name, host).with(owned_by("Deployment", "cart", revision)).with(labels)
    };
    let world = shop([replica("cart-a", 5, "one"), replica("cart-b", 6, "one"), policy("deny", json!({}))]);
    let text = remedy(&world, Direction::Ingress, "cart-a", "api");
    assert_eq!(created_by(&text)["spec"]["ingress"][0]["from"], json!([{"podSelector": app("cart")}]));
    assert!(text.contains("from Deployment shop/cart to Pod shop/api") && !text.contains("also match"), "{text}");
}

#[test]
fn the_remedy_says_who_else_it_matches() {
    let labelled = |labels| member("shop", "debug", 5).with(json!({"metadata": {"labels": labels}}));
    let world = shop([labelled(json!({"app": "web"})), policy("deny", json!({}))]);
    assert!(remedy(&world, Direction::Ingress, "web", "api").contains("also match Pod shop/debug"));
    assert!(remedy(&world, Direction::Ingress, "any", "api").contains("also matches pods"));

    let mut bare = labelled(json!({}));
    bare["metadata"]["labels"] = json!({});
    let world = shop([bare, policy("deny", json!({}))]);
    assert!(remedy(&world, Direction::Ingress, "debug", "api").contains("matches every pod in shop"));
}

#[test]
fn the_remedy_takes_a_free_name_and_keeps_labels_as_text() {
    let labels = json!({"app": "true", "note": "'; echo \"$(id)\" `id` \\n\n>&2"});
    let odd = member("shop", "odd", 5).with(json!({"metadata": {"labels": labels}}));
    let world = shop([odd, policy("allow-ingress-odd-to-api-80-tcp", json!({}))]);
    let created = created_by(&remedy(&world, Direction::Ingress, "odd", "api"));
    assert_eq!(created["metadata"]["name"], "allow-ingress-odd-to-api-80-tcp-2");
    assert_eq!(created["spec"]["ingress"][0]["from"][0]["podSelector"]["matchLabels"], labels);
}
