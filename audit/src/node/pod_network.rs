//! What a node's report says of its pods' connections, and of its routes to other nodes.

use std::net::IpAddr;

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{PeerRoutes, PodNetwork, Scan};

use super::view::NodeView;
use crate::coverage::unknown::{Read, Unknown, gap};

/// The source that gaps in the pods' connections and in the routes between nodes name.
const POD_NETWORK: &str = "pod-network";
const EARLIER_AGENT: &str = "the report is from an agent that does not check the pod network: upgrade the agent";

impl<'a> NodeView<'a> {
    pub fn pod_network(&self) -> Result<&'a PodNetwork, Unknown> {
        let network = self.paths()?.pod_network.as_deref();
        network.ok_or_else(|| Unknown::unlisted(self.gap(POD_NETWORK, EARLIER_AGENT)))
    }

    /// Fails if some of the pods' typical connections were not followed.
    pub fn pods_followed(&self) -> Read<()> {
        self.sandboxes()?;
        match self.paths()?.pod_network.as_ref().and_then(|network| network.unread.as_ref()) {
            Some(why) => Err(self.gap(POD_NETWORK, &format!("some of the pods' connections were not followed: {why}"))),
            None => Ok(()),
        }
    }
}

/// A node's part of the pod network. Unlike a view, it is cheap enough to make for all nodes at once.
#[derive(Clone, Copy)]
pub(crate) struct NetworkReport<'a> {
    pub network: &'a PodNetwork,
    pub routes: &'a PeerRoutes,
    /// The routes were read at this time or later.
    pub read_at: Timestamp,
    scan: &'a Scan,
}

impl<'a> NetworkReport<'a> {
    /// From the last report, whether or not its agent still works.
    pub fn of(cluster: &'a Cluster, node: &Node) -> Result<Self, Unknown> {
        let unknown = |reason: &str| gap(Some(&node.name), POD_NETWORK, reason);
        let report = cluster.reports.get(&node.name);
        let Some((report, scan)) = report.and_then(|report| Some((report, report.scan.as_ref().ok()?))) else {
            return Err(Unknown::unlisted(unknown("the node has no report that can be used")));
        };
        let Some((network, routes)) = scan.paths.pod_network.as_deref().zip(scan.peer_routes.as_deref()) else {
            return Err(Unknown::unlisted(unknown(scan.paths.unread.as_deref().unwrap_or(EARLIER_AGENT))));
        };
        match &routes.unread {
            Some(reason) => Err(unknown(reason).into()),
            None => Ok(Self { network, routes, read_at: report.checked.unwrap_or(report.heard), scan }),
        }
    }

    /// False too if the node's links were not read.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.scan.addresses().any(|own| own == address)
    }
}
