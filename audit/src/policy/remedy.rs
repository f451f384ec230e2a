//! The smallest new NetworkPolicy that allows a denied connection.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use portdrift_cluster::{
    Cluster, Pod,
    object::{LabelSelector, key},
};
use portdrift_model::Family;
use serde_json::{Value, json};

use super::{
    connection::{Connection, Direction},
    labels::{stable_labels, within},
    matching::NAMESPACE_NAME,
    neighbours::Neighbours,
};
use crate::{
    remedy::{Remedy, command, say},
    words::some_of,
};

/// One end of the new rule.
struct End {
    /// A selector for the policy's own pods, or a list of peers.
    written: Value,
    /// For the policy's name.
    name: String,
    description: String,
    /// Who else it lets through.
    warning: Option<String>,
}

/// `isolating` has the pod selector of each policy that isolates the pod.
pub(super) fn allow(
    cluster: &Cluster,
    neighbours: &Neighbours,
    connection: &Connection,
    isolating: &[&LabelSelector],
) -> Remedy {
    let namespace = connection.subject.namespace();
    let subject = subject_end(connection.subject, isolating, neighbours.of(connection.subject));
    let peer = match (connection.peer.networked_pod(), connection.peer.host()) {
        (Some(pod), _) => pod_end(pod, namespace, neighbours.of(pod)),
        (None, Some(node)) => match node_end(cluster, connection, node) {
            Some(end) => end,
            None => return say(format!("No rule is given, because the address of the node {node} is not known.")),
        },
        (None, None) => outside_end(connection),
    };
    let (client, server) = match connection.direction {
        Direction::Egress => (&subject, &peer),
        Direction::Ingress => (&peer, &subject),
    };

    let (direction, port) = (connection.direction, connection.port);
    let mut remedy = say(format!("Allow {direction} from {} to {} on {port}:", client.description, server.description));
    for warning in [&client.warning, &server.warning].into_iter().flatten() {
        remedy = remedy.say(warning);
    }
    let name = format!("allow-{direction}-{}-to-{}-{port}", client.name, server.name);
    let name = unused_name(cluster, namespace, &name);
    remedy.run(create_command(&manifest(connection, &name, &subject.written, &peer.written)))
}

/// A policy isolates every pod that it selects. So the new one selects only pods that an existing one isolates.
fn subject_end(pod: &Pod, isolating: &[&LabelSelector], neighbours: &[&Pod]) -> End {
    let labels = stable_labels(pod, neighbours);
    let candidates = isolating.iter().map(|outer| within(outer, &labels));
    let shortest =
        candidates.min_by_key(|selector| selector.match_labels.iter().count() + selector.match_expressions.len());
    selected_end(pod, &shortest.unwrap_or_default(), neighbours)
}

fn pod_end(pod: &Pod, policy_namespace: &str, neighbours: &[&Pod]) -> End {
    let selector = LabelSelector { match_labels: stable_labels(pod, neighbours), ..LabelSelector::default() };
    let end = selected_end(pod, &selector, neighbours);
    let mut peer = json!({"podSelector": end.written});
    if pod.namespace() != policy_namespace {
        peer["namespaceSelector"] = json!({"matchLabels": {NAMESPACE_NAME: pod.namespace()}});
    }
    End { written: json!([peer]), ..end }
}

fn selected_end(pod: &Pod, selector: &LabelSelector, neighbours: &[&Pod]) -> End {
    let (workload, namespace) = (&pod.workload, pod.namespace());
    let selected = neighbours.iter().filter(|other| selector.matches(&other.labels));
    let others: BTreeSet<_> = selected.map(|other| &other.workload).filter(|other| *other != workload).collect();
    let warning = if selector.is_empty() {
        Some(format!(
            "{workload} has no label that lasts, so this rule matches every pod in {namespace}. \
             For a narrower rule, give it a label and trace again."
        ))
    } else if others.is_empty() {
        None
    } else {
        Some(format!("The labels of {workload} also match {}.", some_of(others)))
    };

    let mut written = json!({});
    if !selector.match_labels.is_empty() {
        written["matchLabels"] = json!(selector.match_labels);
    }
    if !selector.match_expressions.is_empty() {
        written["matchExpressions"] = json!(selector.match_expressions);
    }
    End { written, name: workload.name.clone(), description: workload.to_string(), warning }
}

/// No selector names a node, so this takes its address.
fn node_end(cluster: &Cluster, connection: &Connection, node: &str) -> Option<End> {
    let mut addresses = connection.peer_addresses();
    if addresses.is_empty() {
        let families = connection.families();
        addresses.clone_from(&cluster.nodes.get(node)?.internal_addresses);
        addresses.retain(|&address| families.contains(&Family::of(address)));
    }
    if addresses.is_empty() {
        return None;
    }
    Some(End {
        written: blocks(addresses.into_iter().map(IpNet::from)),
        name: node.to_owned(),
        description: format!("the node {node}"),
        warning: Some(format!("This also matches all else that uses the address of {node}, such as hostNetwork pods.")),
    })
}

fn outside_end(connection: &Connection) -> End {
    if let Some(address) = connection.peer.address {
        let text = address.to_string();
        return End { written: blocks([address.into()]), name: text.clone(), description: text, warning: None };
    }
    let wildcards = connection.families().into_iter().map(Family::wildcard);
    End {
        written: blocks(wildcards.filter_map(|wildcard: IpAddr| IpNet::new(wildcard, 0).ok())),
        name: "any".to_owned(),
        description: "any address".to_owned(),
        warning: Some("This also matches pods. For a narrower rule, trace again with --client ADDRESS.".to_owned()),
    }
}

fn blocks(ranges: impl IntoIterator<Item = IpNet>) -> Value {
    ranges.into_iter().map(|range| json!({"ipBlock": {"cidr": range}})).collect()
}

/// A valid name that is close to `wanted`, and that no policy of the namespace has.
fn unused_name(cluster: &Cluster, namespace: &str, wanted: &str) -> String {
    const LONGEST: usize = 200;
    let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let base: String = wanted.chars().map(plain).take(LONGEST).collect();
    let base = base.trim_end_matches('-');
    let (mut name, mut number) = (base.to_owned(), 1);
    while cluster.policies.contains(&key(namespace, &name)) {
        number += 1;
        name = format!("{base}-{number}");
    }
    name
}

/// Lines of YAML. Each value is written as JSON, so that a label such as `true` stays text.
fn manifest(connection: &Connection, name: &str, pod_selector: &Value, peers: &Value) -> Vec<String> {
    let (policy_type, peers_key) = match connection.direction {
        Direction::Egress => ("Egress", "to"),
        Direction::Ingress => ("Ingress", "from"),
    };
    let port = json!({"port": connection.port.number, "protocol": connection.port.protocol});
    vec![
        "apiVersion: networking.k8s.io/v1".to_owned(),
        "kind: NetworkPolicy".to_owned(),
        format!("metadata: {}", json!({"namespace": connection.subject.namespace(), "name": name})),
        "spec:".to_owned(),
        format!("  podSelector: {pod_selector}"),
        format!("  policyTypes: [{policy_type}]"),
        format!("  {}:", connection.direction),
        format!("  - {peers_key}: {peers}"),
        format!("    ports: [{port}]"),
    ]
}

/// It uses `create`, which never replaces a policy. A here-document would break when the remedy is indented.
fn create_command(manifest: &[String]) -> String {
    let lines: Vec<_> = manifest.iter().map(|line| command([line])).collect();
    format!("printf '%s\\n' \\\n  {} |\n  kubectl create -f -", lines.join(" \\\n  "))
}
