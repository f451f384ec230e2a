//! This machine, scanned by the command itself: alone, or as a node of a cluster.

use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use portdrift_agent::Scanner;
use portdrift_audit::{
    AuditResult,
    engine::{Action, Answer, Engine, Reply},
};
use portdrift_cluster::{Cluster, Node, object::ObjectKind};
use portdrift_model::{Port, ProxyRequest, Scan};
use tokio::sync::{Mutex, RwLock};

use super::{Live, settle::settle};

pub struct Machine {
    pub node: String,
    hostname: String,
    scanner: Mutex<Scanner>,
}

impl Machine {
    /// With no `node`, it goes by its hostname.
    pub fn new(node: Option<String>, scanner: Scanner) -> Result<Self> {
        let hostname = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        Ok(Self { node: node.unwrap_or_else(|| hostname.clone()), hostname, scanner: Mutex::new(scanner) })
    }

    async fn scan(&self, ports: impl IntoIterator<Item = Port>) -> Scan {
        self.scanner.lock().await.scan(&Vec::from_iter(ports)).await
    }

    async fn scan_with_proxy(&self, ports: impl IntoIterator<Item = Port>, request: &ProxyRequest) -> Scan {
        let scan = self.scan(ports).await;
        Scan { proxy: Some(self.scanner.lock().await.read_proxy(&scan, request)), ..scan }
    }

    /// Compares it with its own runtime.
    pub async fn audit_alone(&self, engine: &mut Engine) -> AuditResult {
        let cluster = Arc::new(RwLock::new(Cluster::of_machine(&self.node, self.scan([]).await, Timestamp::now())));
        let perform = async |action: Action| {
            let task = action.task();
            // Its pods come from the scan, so there is nothing else to read again.
            if let Action::Scan { ports, .. } = action {
                let scan = self.scan(ports).await;
                *cluster.write().await = Cluster::of_machine(&self.node, scan, Timestamp::now());
            }
            Answer { task, reply: Reply::Done }
        };
        settle(engine, &cluster, perform).await
    }

    /// Compares it with the API server's account of its node.
    pub async fn audit_as_node(&self, live: &Live, engine: &mut Engine) -> Result<AuditResult> {
        let scan = self.scan_with_proxy([], &ProxyRequest::default()).await;
        check_identity(&*live.cluster.read().await, &self.node, &self.hostname, &scan)?;
        live.cluster.write().await.set_scan(&self.node, scan, Timestamp::now());
        let perform = async |action: Action| {
            let task = action.task();
            match action {
                Action::Scan { ports, proxy, .. } => {
                    let scan = self.scan_with_proxy(ports, &proxy).await;
                    live.cluster.write().await.set_scan(&self.node, scan, Timestamp::now());
                }
                // The agent's report must not replace our own scan.
                Action::Reread(query) if query.kind() == ObjectKind::PortReport => {}
                action => return live.perform(action).await,
            }
            Answer { task, reply: Reply::Done }
        };
        live.settle(engine, perform).await
    }
}

/// Another machine's ports would contradict all that the API server says of the node.
fn check_identity(cluster: &Cluster, name: &str, hostname: &str, scan: &Scan) -> Result<()> {
    let Some(node) = cluster.nodes.get(name) else { bail!("the cluster has no node {name}; see `kubectl get nodes`") };
    let runs_pods_of = |node: &str| {
        let mut pods = cluster.pods.on(node).iter();
        // The mirrors of one manifest can have the same hash on every node.
        pods.any(|pod| scan.sandboxes.iter().any(|sandbox| pod.uid == sandbox.uid))
    };
    let has_address_of = |node: &Node| {
        scan.addresses().any(|it| {
            !it.is_loopback() && (node.internal_addresses.contains(&it) || node.external_addresses.contains(&it))
        })
    };
    if runs_pods_of(name) {
        return Ok(());
    }
    let other = cluster.nodes.values().find(|other| runs_pods_of(&other.name));
    let has_name = [Some(name), node.label("kubernetes.io/hostname")]
        .into_iter()
        .flatten()
        .any(|it| it.eq_ignore_ascii_case(hostname));
    match other {
        Some(Node { name: other, .. }) => {
            bail!("this machine is not {name}: it runs the pods of {other}. Pass --node {other}, or run this on {name}")
        }
        None if has_address_of(node) || has_name => Ok(()),
        None => bail!(
            "this machine is not {name}: it has none of its addresses or pods, and is called {hostname}. \
             Run this on {name}, or leave out --node to ask the agents"
        ),
    }
}
