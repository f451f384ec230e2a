//! Which part of the inventory is asked for.

use portdrift_cluster::{Cluster, Node};
use portdrift_model::{
    Port,
    ports::{Exposed, PortSelector},
};

use crate::findings::drift::allows;

/// A holder must meet all that is given. An empty list allows all.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct PortQuery {
    pub ports: Vec<PortSelector>,
    pub nodes: Vec<String>,
    pub namespaces: Vec<String>,
    /// Leave out what is known to be otherwise. A holder whose exposure is unknown always stays.
    pub exposed: Option<bool>,
    pub offset: usize,
    pub limit: Option<usize>,
}

impl PortQuery {
    pub(super) fn wants_port(&self, port: Port) -> bool {
        allows(&self.ports, |wanted| wanted.matches(port))
    }

    pub(super) fn wants_node(&self, node: &str) -> bool {
        allows(&self.nodes, |wanted| wanted == node)
    }

    pub(super) fn wants_exposure(&self, exposure: Exposed) -> bool {
        !matches!((self.exposed, exposure), (Some(true), Exposed::No) | (Some(false), Exposed::Yes))
    }

    pub(super) fn wants_namespace(&self, namespace: Option<&str>) -> bool {
        allows(&self.namespaces, |wanted| namespace == Some(wanted))
    }

    /// One port is shown pod by pod, with the nodes on which it is free.
    pub(super) fn single(&self) -> Option<Port> {
        if let [only] = self.ports[..] { only.single() } else { None }
    }

    /// The nodes that are asked for and exist.
    pub fn nodes_of<'a>(&self, cluster: &'a Cluster) -> impl Iterator<Item = &'a Node> {
        cluster.nodes.values().filter(|node| self.wants_node(&node.name))
    }

    /// The nodes that are asked for and do not exist.
    pub fn unknown_nodes(&self, cluster: &Cluster) -> Vec<String> {
        self.nodes.iter().filter(|node| !cluster.nodes.contains_key(*node)).cloned().collect()
    }
}
