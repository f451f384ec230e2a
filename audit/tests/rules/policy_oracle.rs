//! Random policies, judged by portdrift and by network-config-analyzer. `tests/policies` makes the cases.

use std::{env, path::Path, process::Command};

use portdrift_audit::policy::{Direction, Ruling};
use portdrift_model::Port;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    policies::{ask, word},
    policy_remedies::created_by,
    world::*,
};

#[derive(Deserialize)]
struct JudgedCluster {
    seed: u32,
    objects: Vec<Value>,
    connections: Vec<JudgedConnection>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct JudgedConnection {
    client: String,
    server: String,
    port: Port,
    is_allowed: bool,
}

fn judged_clusters() -> Vec<JudgedCluster> {
    let repository = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let setting = |name, default: &str| env::var(name).unwrap_or(default.to_owned());
    let output = Command::new(repository.join("target/lab/oracle/bin/python"))
        .args(["-m", "policies.oracle", &setting("PORTDRIFT_SEED", "0"), &setting("PORTDRIFT_SEEDS", "10")])
        .current_dir(repository.join("tests"))
        .output()
        .expect("tests/run installs the analyser");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// For egress and for ingress.
fn rulings(world: &World, connection: &JudgedConnection, port: Port) -> [Ruling; 2] {
    [Direction::Egress, Direction::Ingress].map(|it| ask(world, it, &connection.client, &connection.server, port))
}

fn is_allowed(rulings: [Ruling; 2]) -> bool {
    let words = rulings.map(word);
    assert!(!words.contains(&"unknown"), "every case here has an answer");
    !words.contains(&"denied")
}

/// The remedies of a denied connection allow it, and change nothing for any other port or for a pod that was open.
fn check_remedies(cluster: &JudgedCluster, denied: &JudgedConnection) {
    let mut world = World::of(cluster.objects.clone());
    let all = |world: &World| -> Vec<_> {
        cluster.connections.iter().map(|other| rulings(world, other, other.port).map(word)).collect()
    };
    let before = all(&world);
    for ruling in rulings(&world, denied, denied.port) {
        if let Ruling::Denied { remedy, .. } = ruling {
            world.apply(NOW, created_by(&remedy.text()));
        }
    }
    assert!(is_allowed(rulings(&world, denied, denied.port)), "seed {}: {denied:?}", cluster.seed);
    for ((other, before), after) in cluster.connections.iter().zip(before).zip(all(&world)) {
        for change in before.into_iter().zip(after).filter(|(before, after)| before != after) {
            let is_expected = change == ("denied", "allowed") && other.port == denied.port;
            assert!(is_expected, "seed {}: the remedy of {denied:?} changes {other:?}: {change:?}", cluster.seed);
        }
    }
}

#[test]
#[ignore = "needs network-config-analyzer, which tests/run installs"]
fn random_policies_mean_what_the_oracle_says() {
    let (mut allowed, mut denied, mut remedied, mut differences) = (0, 0, 0, Vec::new());
    for cluster in judged_clusters() {
        let world = World::of(cluster.objects.clone());
        for connection in &cluster.connections {
            *(if connection.is_allowed { &mut allowed } else { &mut denied }) += 1;
            if is_allowed(rulings(&world, connection, connection.port)) != connection.is_allowed {
                differences.push(format!("seed {}: the oracle says {connection:?}", cluster.seed));
            }
        }
        if let Some(connection) = cluster.connections.iter().find(|connection| !connection.is_allowed) {
            check_remedies(&cluster, connection);
            remedied += 1;
        }
    }
    println!("{allowed} allowed, {denied} denied, {} differences, {remedied} remedied", differences.len());
    assert!(differences.is_empty(), "{}", differences.join("\n"));
    assert!(allowed > 0 && denied > 0, "the cases must have both answers");
}
