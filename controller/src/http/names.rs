//! `/names`, with which the page completes its fields. One pass over the cache keeps only the first few of each kind.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Query, State},
};
use portdrift_cluster::{Cluster, Pod, Service};
use portdrift_model::{API_VERSION, Port};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use strum::{EnumString, VariantArray, VariantNames};

use super::reading::{Params, Problem, bad_request, read_whole_cluster};
use crate::context::Context;

const DEFAULT_LIMIT: usize = 10;
const MOST_LIMIT: usize = 100;
const MOST_PORTS: usize = 32;

/// The names that begin with a prefix.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Names {
    /// Always `portdrift.dev/v1`.
    api_version: &'static str,
    /// By kind. Within a kind, those of the given namespace come first, and then the order is by name.
    names: Vec<Name>,
    /// Whether `limit` left some out.
    has_more: bool,
}

/// One object of the cluster.
#[derive(Debug, Serialize, JsonSchema)]
struct Name {
    kind: NameKind,
    /// Nodes and namespaces have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    /// The node of a pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    node: Option<String>,
    /// The first 32 ports that a Service or a pod declares.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ports: Vec<NamedPort>,
}

/// A port of a Service or a container.
#[derive(Debug, Serialize, JsonSchema)]
struct NamedPort {
    #[serde(skip_serializing_if = "String::is_empty")]
    name: String,
    port: Port,
}

/// A pod is listed if it has a node and has not ended, and a workload if it has such a pod.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema, EnumString, VariantArray, VariantNames,
)]
enum NameKind {
    Service,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
    Node,
    Pod,
    Namespace,
}

#[derive(Debug)]
struct Search {
    kinds: Vec<NameKind>,
    prefix: String,
    /// From a prefix such as `shop/ap`.
    only_namespace: Option<String>,
    first_namespace: Option<String>,
    limit: usize,
}

pub(super) async fn names(State(context): State<Context>, Query(params): Params) -> Result<Json<Names>, Problem> {
    let search = Search::parse(&params).map_err(bad_request)?;
    read_whole_cluster(&context, move |cluster, _| Json(find(cluster, &search))).await
}

/// For `/openapi.json`.
pub(super) fn parameters() -> [Value; 4] {
    let query = |name: &str, description: &str, schema: Value| json!({"name": name, "in": "query", "description": description, "schema": schema});
    let text = json!({"type": "string"});
    let kinds = json!({"type": "array", "items": {"enum": <NameKind as VariantNames>::VARIANTS}});
    let limit = json!({"type": "integer", "minimum": 1, "maximum": MOST_LIMIT, "default": DEFAULT_LIMIT});
    [
        query("prefix", "How the name begins. `shop/ap` looks only in the namespace `shop`.", text.clone()),
        query("kind", "Only these kinds.", kinds),
        query("namespace", "The names of this namespace come first.", text),
        query("limit", "The most names of each kind.", limit),
    ]
}

impl Search {
    fn parse(params: &[(String, String)]) -> Result<Self, String> {
        let mut search = Self {
            kinds: Vec::new(),
            prefix: String::new(),
            only_namespace: None,
            first_namespace: None,
            limit: DEFAULT_LIMIT,
        };
        for (name, value) in params {
            match (name.as_str(), value.trim()) {
                (_, "") => {}
                ("prefix", value) => search.set_prefix(&value.to_lowercase()),
                ("namespace", value) => search.first_namespace = Some(value.to_owned()),
                ("kind", value) => search.kinds.extend(parse_kinds(value)?),
                ("limit", value) => search.limit = parse_limit(value)?,
                _ => return Err(format!("parameter {name} is not known; use prefix, kind, namespace or limit")),
            }
        }
        if search.kinds.is_empty() {
            search.kinds = <NameKind as VariantArray>::VARIANTS.to_vec();
        }
        search.kinds.sort();
        search.kinds.dedup();
        Ok(search)
    }

    fn set_prefix(&mut self, text: &str) {
        let parts = text.split_once('/');
        self.only_namespace = parts.map(|(namespace, _)| namespace.to_owned());
        self.prefix = parts.map_or(text, |(_, name)| name).to_owned();
    }

    fn matches(&self, kind: NameKind, namespace: Option<&str>, name: &str) -> bool {
        self.kinds.contains(&kind)
            && name.starts_with(&self.prefix)
            && self.only_namespace.as_deref().is_none_or(|only| namespace == Some(only))
    }
}

fn parse_kinds(text: &str) -> Result<Vec<NameKind>, String> {
    let known = <NameKind as VariantNames>::VARIANTS.join(", ");
    let parse = |kind: &str| kind.trim().parse().map_err(|_| format!("parameter kind: {kind:?} is not one of {known}"));
    text.split(',').map(parse).collect()
}

fn parse_limit(text: &str) -> Result<usize, String> {
    let limit = text.parse().ok().filter(|limit| (1..=MOST_LIMIT).contains(limit));
    limit.ok_or_else(|| format!("parameter limit: {text:?} is not a number from 1 to {MOST_LIMIT}"))
}

/// The order of its fields is the order of the answer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank<'a> {
    is_elsewhere: bool,
    name: &'a str,
    namespace: Option<&'a str>,
}

/// What a name stands for, where the answer says more than the name.
#[derive(Clone, Copy)]
enum Details<'a> {
    None,
    Service(&'a Service),
    Pod(&'a Pod),
}

/// The best matches so far. It borrows from the cache, so a match that is pushed out again costs no copy.
struct Shortlist<'a> {
    search: &'a Search,
    by_kind: BTreeMap<NameKind, BTreeMap<Rank<'a>, Details<'a>>>,
    has_more: bool,
}

impl<'a> Shortlist<'a> {
    fn offer(&mut self, kind: NameKind, namespace: Option<&'a str>, name: &'a str, details: Details<'a>) {
        if !self.search.matches(kind, namespace, name) {
            return;
        }
        let is_elsewhere = namespace != self.search.first_namespace.as_deref();
        let best = self.by_kind.entry(kind).or_default();
        best.insert(Rank { is_elsewhere, name, namespace }, details);
        if best.len() > self.search.limit {
            best.pop_last();
            self.has_more = true;
        }
    }
}

fn find(cluster: &Cluster, search: &Search) -> Names {
    let mut shortlist = Shortlist { search, by_kind: BTreeMap::new(), has_more: false };
    for service in cluster.services.values().chain(cluster.internal_services.values()) {
        shortlist.offer(NameKind::Service, Some(&service.namespace), &service.name, Details::Service(service));
    }
    for node in cluster.nodes.keys() {
        shortlist.offer(NameKind::Node, None, node, Details::None);
    }
    for namespace in cluster.namespaces.keys() {
        shortlist.offer(NameKind::Namespace, None, namespace, Details::None);
    }
    for pod in cluster.pods.all().filter(|pod| pod.is_active() && pod.node.is_some()) {
        shortlist.offer(NameKind::Pod, Some(pod.namespace()), &pod.name, Details::Pod(pod));
        if let Some(kind) = workload_kind(pod) {
            shortlist.offer(kind, Some(pod.namespace()), &pod.workload.name, Details::None);
        }
    }
    let mut names = Vec::new();
    for (kind, best) in shortlist.by_kind {
        names.extend(best.iter().map(|(rank, details)| describe(kind, rank, *details)));
    }
    Names { api_version: API_VERSION, names, has_more: shortlist.has_more }
}

fn workload_kind(pod: &Pod) -> Option<NameKind> {
    match pod.workload.kind.as_str() {
        "Deployment" => Some(NameKind::Deployment),
        "StatefulSet" => Some(NameKind::StatefulSet),
        "DaemonSet" => Some(NameKind::DaemonSet),
        "Job" => Some(NameKind::Job),
        _ => None,
    }
}

fn describe(kind: NameKind, rank: &Rank<'_>, details: Details<'_>) -> Name {
    let named = |name: &str, port: Port| NamedPort { name: name.to_owned(), port };
    let (node, ports) = match details {
        Details::None => (None, Vec::new()),
        Details::Service(service) => {
            let ports = service.ports.iter().map(|it| named(&it.name, it.numbered(it.port)));
            (None, ports.take(MOST_PORTS).collect())
        }
        Details::Pod(pod) => {
            let ports = pod.requirements.container_ports.iter().map(|(port, name)| named(name, *port));
            (pod.node.as_deref().map(str::to_owned), ports.take(MOST_PORTS).collect())
        }
    };
    Name { kind, namespace: rank.namespace.map(str::to_owned), name: rank.name.to_owned(), node, ports }
}

#[cfg(test)]
#[allow(clippy::unwrap_used)]
mod tests {
    use jiff::Timestamp;
    use portdrift_cluster::object::{Object, ObjectKind};

    use super::*;

    fn pod(namespace: &str, name: &str, owner: &str, phase: &str) -> (ObjectKind, Value) {
        let owners = json!([{"kind": "StatefulSet", "name": owner, "controller": true}]);
        let metadata = json!({"namespace": namespace, "name": name, "uid": name, "ownerReferences": owners});
        (ObjectKind::Pod, json!({"metadata": metadata, "spec": {"nodeName": "n1"}, "status": {"phase": phase}}))
    }

    fn ask(query: &str) -> Result<Names, String> {
        let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}]);
        let service = json!({"metadata": {"namespace": "shop", "name": "api"}, "spec": {"ports": ports}});
        let objects = [
            (ObjectKind::Service, service),
            (ObjectKind::Node, json!({"metadata": {"name": "n1"}})),
            (ObjectKind::Namespace, json!({"metadata": {"name": "audit"}})),
            pod("shop", "api-1", "api", "Running"),
            pod("shop", "api-2", "api", "Running"),
            pod("audit", "api-0", "api", "Running"),
            pod("shop", "archive-0", "archive", "Succeeded"),
        ];
        let mut cluster = Cluster::new(Timestamp::UNIX_EPOCH);
        for (kind, object) in objects {
            cluster.apply(Object::parse(kind, object).unwrap(), Timestamp::UNIX_EPOCH);
        }
        let pairs = query.split('&').filter_map(|pair| pair.split_once('='));
        let params: Vec<_> = pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Ok(find(&cluster, &Search::parse(&params)?))
    }

    fn listed(query: &str) -> Vec<String> {
        let line = |it: Name| format!("{:?} {}/{}", it.kind, it.namespace.unwrap_or_default(), it.name);
        ask(query).unwrap().names.into_iter().map(line).collect()
    }

    #[test]
    fn a_workload_is_listed_once_and_an_ended_pod_is_not_listed() {
        let expected = ["Service shop/api", "StatefulSet shop/api", "Pod shop/api-1", "Pod shop/api-2"];
        assert_eq!(listed("prefix=shop/A"), expected);
        assert_eq!(listed("kind=Namespace,Node"), ["Node /n1", "Namespace /audit"]);
    }

    #[test]
    fn the_limit_keeps_the_given_namespace_and_owns_up_to_the_rest() {
        assert_eq!(listed("kind=Pod&limit=2"), ["Pod audit/api-0", "Pod shop/api-1"]);
        assert_eq!(listed("kind=Pod&limit=2&namespace=shop"), ["Pod shop/api-1", "Pod shop/api-2"]);
        assert!(ask("kind=Pod&limit=2").unwrap().has_more);
        assert!(!ask("kind=StatefulSet&limit=2").unwrap().has_more);
    }

    #[test]
    fn a_service_has_its_ports() {
        let ports = json!(ask("kind=Service").unwrap().names[0].ports);
        assert_eq!(ports, json!([{"name": "dns", "port": {"number": 53, "protocol": "UDP"}}]));
    }

    #[test]
    fn a_bad_parameter_is_named() {
        for (query, name) in [("kind=Secret", "kind"), ("limit=101", "limit"), ("limit=0", "limit"), ("q=a", "q")] {
            assert!(ask(query).unwrap_err().starts_with(&format!("parameter {name}")), "{query}");
        }
    }
}
