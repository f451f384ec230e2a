//! Reads the scheduler's cache with pods that can never bind.
//!
//! A probe is pinned to a set of nodes and asks for a resource that none has. The refusal counts the nodes for each
//! reason, so halving the set finds a stale one. Every probe belongs to a Job that makes no pod and soon expires:
//! if the caller is killed, the garbage collector removes what it left.

use std::time::Duration;

use jiff::Timestamp;
use portdrift_audit::{
    probe::{Ghost, PROBE_LABEL, ProbeAnswer, ProbePlan, ProbeResult, UNOBTAINABLE},
    sweep::{SweepPlan, SweepResult},
};
use portdrift_cluster::object::ObjectKind;
use portdrift_model::Port;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::{Api, Collection};

/// The namespace that the chart makes for probes.
pub const DEFAULT_NAMESPACE: &str = "portdrift-probes";

const OWNER_LIFETIME: Duration = Duration::from_secs(30);
const ANSWER_TIME: Duration = Duration::from_secs(12);
const SPACING: Duration = Duration::from_millis(200);
const NODES_PER_PROBE: usize = 1000;
/// One ghost proves the point, and each further one costs another halving.
const GHOSTS_PER_SEARCH: usize = 3;

/// A round of probes that came to no result.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] crate::error::Error),
    #[error("the scheduler gave no answer for a probe pod within {ANSWER_TIME:?}; check that it is running")]
    Unanswered,
    #[error("the scheduler's answer to a probe does not say how many nodes it tried: {0}")]
    Unreadable(String),
}

/// What one search asks for, and which count in the answer shows a stale node.
#[derive(Clone, Copy)]
enum Search<'a> {
    Ports(&'a [(Port, String)]),
    Resources(&'a ProbePlan),
    Presence,
}

struct Prober<'a> {
    api: &'a Api,
    namespace: &'a str,
    owner: Option<(Value, Instant)>,
    next: Instant,
    probes: usize,
    /// The node count in the latest answer.
    total: usize,
}

/// Carries out `plan` with pods in `namespace`.
pub async fn probe(api: &Api, namespace: &str, plan: &ProbePlan) -> Result<ProbeResult, Error> {
    let at = Timestamp::now();
    let mut prober = Prober { api, namespace, owner: None, next: Instant::now(), probes: 0, total: plan.nodes.len() };
    let ghosts = prober.ghosts(plan).await;
    prober.delete_owner().await;
    Ok(ProbeResult { at, probes: prober.probes, ghosts: ghosts? })
}

/// Looks for ports that the scheduler's cache holds where `plan` has them free.
pub async fn sweep(api: &Api, namespace: &str, plan: &SweepPlan) -> Result<SweepResult, Error> {
    let at = Timestamp::now();
    let mut prober = Prober { api, namespace, owner: None, next: Instant::now(), probes: 0, total: 0 };
    let held = prober.held_ports(plan).await;
    prober.delete_owner().await;
    Ok(SweepResult { at, probes: prober.probes, held: held? })
}

/// Whether the namespace exists.
pub async fn has_namespace(api: &Api, name: &str) -> bool {
    matches!(api.get::<Value>(&Collection::of(ObjectKind::Namespace), name).await, Ok(Some(_)))
}

impl Prober<'_> {
    async fn ghosts(&mut self, plan: &ProbePlan) -> Result<Vec<Ghost>, Error> {
        let mut ghosts = Vec::new();
        if !plan.ports.is_empty() {
            for node in self.find(Search::Ports(&plan.ports), &plan.with_free_ports).await? {
                for one in plan.ports.chunks(1) {
                    if plan.ports.len() == 1 || self.count(Search::Ports(one), std::slice::from_ref(&node)).await? > 0 {
                        ghosts.push(Ghost::Port { node: node.clone(), port: one[0].0 });
                    }
                }
            }
        }
        ghosts.extend(
            self.find(Search::Resources(plan), &plan.with_free_resources)
                .await?
                .into_iter()
                .map(|node| Ghost::Pod { node }),
        );
        let missing = self.find(Search::Presence, &plan.nodes).await?;
        let extra = (self.total + missing.len()).saturating_sub(plan.nodes.len());
        ghosts.extend(missing.into_iter().map(|node| Ghost::MissingNode { node }));
        if extra > 0 {
            let mut names = Vec::new();
            for removed in plan.removed_nodes.chunks(1) {
                if self.ask(Search::Presence, removed).await.is_ok_and(|answer| answer.reached > 0) {
                    names.push(removed[0].clone());
                }
            }
            ghosts.push(Ghost::Nodes { count: extra, names });
        }
        Ok(ghosts)
    }

    async fn held_ports(&mut self, plan: &SweepPlan) -> Result<Vec<(String, Port)>, Error> {
        let mut held = Vec::new();
        for batch in &plan.batches {
            let ports: Vec<_> = batch.ports.iter().map(|port| (*port, String::new())).collect();
            for node in self.find(Search::Ports(&ports), &batch.nodes).await? {
                let found = self.find_ports(&ports, &node).await?;
                held.extend(found.into_iter().map(|port| (node.clone(), port)));
            }
        }
        Ok(held)
    }

    /// The first few of `ports` that the cache holds on `node`, given that it holds one.
    async fn find_ports(&mut self, ports: &[(Port, String)], node: &String) -> Result<Vec<Port>, Error> {
        let (mut found, mut sets) = (Vec::new(), vec![ports]);
        while let Some(set) = sets.pop().filter(|_| found.len() < GHOSTS_PER_SEARCH) {
            if let [(port, _)] = set {
                found.push(*port);
                continue;
            }
            for half in <[_; 2]>::from(set.split_at(set.len() / 2)) {
                if self.count(Search::Ports(half), std::slice::from_ref(node)).await? > 0 {
                    sets.push(half);
                }
            }
        }
        Ok(found)
    }

    /// The first few stale nodes among `nodes`.
    async fn find(&mut self, search: Search<'_>, nodes: &[String]) -> Result<Vec<String>, Error> {
        let mut found = Vec::new();
        // Each set comes with its count, where that follows from its parent's and its sibling's.
        let mut sets: Vec<(&[String], Option<usize>)> =
            nodes.chunks(NODES_PER_PROBE).rev().map(|set| (set, None)).collect();
        while let Some((set, inferred)) = sets.pop().filter(|_| found.len() < GHOSTS_PER_SEARCH) {
            // A node is named only on an answer about itself.
            let count = match inferred {
                Some(count) if set.len() > 1 || count == 0 => count,
                _ => self.count(search, set).await?,
            };
            match set {
                _ if count == 0 => {}
                [node] => found.push(node.clone()),
                _ => {
                    let (left, right) = set.split_at(set.len() / 2);
                    let in_left = self.count(search, left).await?;
                    sets.extend([(right, Some(count.saturating_sub(in_left))), (left, Some(in_left))]);
                }
            }
        }
        Ok(found)
    }

    async fn count(&mut self, search: Search<'_>, nodes: &[String]) -> Result<usize, Error> {
        let answer = self.ask(search, nodes).await?;
        Ok(match search {
            Search::Ports(_) => answer.ports_held,
            Search::Resources(_) => answer.shortages,
            Search::Presence => nodes.len().saturating_sub(answer.reached + answer.unmodelled),
        })
    }

    async fn ask(&mut self, search: Search<'_>, nodes: &[String]) -> Result<ProbeAnswer, Error> {
        sleep_until(self.next).await;
        self.next = Instant::now() + SPACING;
        let (api, pods) = (self.api, Collection::of(ObjectKind::Pod).within(self.namespace));
        let created = api.create(&pods, &pod(search, nodes, &self.owner().await?)).await?;
        self.probes += 1;
        let name = created["metadata"]["name"].as_str().unwrap_or_default();
        let refusal = async {
            loop {
                sleep(Duration::from_millis(100)).await;
                let pod: Value = api.get(&pods, name).await?.unwrap_or_default();
                let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
                if let Some(message) =
                    conditions.find(|it| it["type"] == "PodScheduled").and_then(|it| it["message"].as_str())
                {
                    return Ok::<_, Error>(message.to_owned());
                }
            }
        };
        let refusal = timeout(ANSWER_TIME, refusal).await;
        // If this fails, the pod goes with its owner.
        _ = api.delete(&pods, name).await;
        let message = refusal.map_err(|_| Error::Unanswered)??;
        let answer = ProbeAnswer::parse(&message).ok_or(Error::Unreadable(message))?;
        self.total = answer.total;
        Ok(answer)
    }

    /// A reference to a Job that will outlive the next probe.
    async fn owner(&mut self) -> Result<Value, Error> {
        if let Some((owner, _)) =
            self.owner.as_ref().filter(|(_, made)| made.elapsed() + ANSWER_TIME + SPACING < OWNER_LIFETIME)
        {
            return Ok(owner.clone());
        }
        self.delete_owner().await;
        let mut template = pod(Search::Presence, &[], &Value::Null);
        template["spec"]["affinity"].take();
        let job = json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"generateName": "portdrift-probe-", "labels": {PROBE_LABEL: "true"}},
            "spec": {
                "completions": 0, "parallelism": 0, "ttlSecondsAfterFinished": OWNER_LIFETIME.as_secs(),
                "template": {"metadata": {"labels": {PROBE_LABEL: "true"}}, "spec": template["spec"]},
            },
        });
        let job = self.api.create(&self.jobs(), &job).await?;
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job["metadata"]["name"], "uid": job["metadata"]["uid"]});
        self.owner = Some((owner.clone(), Instant::now()));
        Ok(owner)
    }

    async fn delete_owner(&mut self) {
        if let Some((owner, _)) = self.owner.take() {
            // If this fails, the Job expires by itself.
            _ = self.api.delete(&self.jobs(), owner["name"].as_str().unwrap_or_default()).await;
        }
    }

    fn jobs(&self) -> Collection {
        Collection::new("batch/v1", "jobs").within(self.namespace)
    }
}

/// No eviction can free the unobtainable resource, so the pod preempts nothing.
fn pod(search: Search<'_>, nodes: &[String], owner: &Value) -> Value {
    let mut resources = json!({UNOBTAINABLE: "1"});
    let mut ports = Vec::new();
    match search {
        Search::Ports(wanted) => ports.extend(wanted.iter().map(|(port, host_ip)| {
            json!({"containerPort": port.number, "hostPort": port.number, "protocol": port.protocol, "hostIP": host_ip})
        })),
        Search::Resources(plan) => plan.requests.iter().for_each(|(name, amount)| resources[name] = amount.as_str().into()),
        Search::Presence => {}
    }
    // A field selector takes one value, so each node has a term.
    let terms: Vec<_> = nodes
        .iter()
        .map(|node| json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}))
        .collect();
    json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"generateName": "portdrift-probe-", "labels": {PROBE_LABEL: "true"}, "ownerReferences": [owner]},
        "spec": {
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "tolerations": [{"operator": "Exists"}],
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}},
            "containers": [{
                "name": "probe", "image": "portdrift.invalid/never-runs", "ports": ports,
                "resources": {"requests": resources, "limits": resources},
            }],
        },
    })
}
