//! What `check` looks at, and how it looks again.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use portdrift_agent::Scanner;
use portdrift_audit::{Cluster, Survey, object::ObjectKind};
use portdrift_controller::{Api, inputs, rescan};

use crate::print::Progress;

/// Something that can be scanned again.
pub enum Subject {
    /// A cluster, through its agents.
    Agents(Api),
    /// This machine, as a node of the cluster or alone.
    Machine { scanner: Box<Scanner>, node: String, api: Option<Api> },
}

impl Subject {
    /// Brings `cluster` up to date with fresh scans of `nodes`, and gives those that answered.
    pub async fn look(
        &mut self,
        cluster: &mut Cluster,
        earlier: &Survey,
        nodes: &BTreeSet<String>,
    ) -> Result<BTreeSet<String>> {
        let ports = |node: &String| earlier.ports_in_question.get(node).cloned().unwrap_or_default();
        match self {
            Self::Agents(api) => {
                let _progress = Progress::start("Asking agents for fresh scans");
                let answered = rescan::ask(api, nodes.iter().map(|node| (node.clone(), ports(node))).collect()).await;
                inputs::reload(api, cluster).await?;
                Ok(answered)
            }
            Self::Machine { scanner, node, api } => {
                let scan = scanner.scan(&Vec::from_iter(ports(node))).await;
                match api {
                    None => *cluster = Cluster::of_machine(node, scan, Timestamp::now()),
                    Some(api) => {
                        inputs::reload(api, cluster).await?;
                        ensure!(
                            cluster.node_uid(node).is_some(),
                            "the cluster has no node {node}; see `kubectl get nodes`"
                        );
                        cluster.set_unread(ObjectKind::PortReport, None);
                        cluster.set_scan(node, scan, Timestamp::now());
                    }
                }
                Ok([node.clone()].into())
            }
        }
    }

    /// Audits `cluster`, or of a machine only its own node.
    pub fn survey(&self, cluster: &Cluster) -> Survey {
        match self {
            Self::Agents(_) => Survey::of(cluster, Timestamp::now()),
            Self::Machine { node, .. } => Survey::of_node(cluster, node, Timestamp::now()),
        }
    }
}
