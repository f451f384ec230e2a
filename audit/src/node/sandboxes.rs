//! What a node's runtime runs, and which pod each sandbox is.

use std::net::IpAddr;

use jiff::SignedDuration;
use portdrift_cluster::Pod;
use portdrift_model::{PortMapping, Process, Runtime, Sandbox, SourceName};

use super::{
    gaps::hole,
    view::{NodeView, lists_sandboxes},
};
use crate::coverage::unknown::{Partial, Read};

impl<'a> NodeView<'a> {
    /// All ready sandboxes of the node's kubelet.
    pub fn sandboxes(&self) -> Read<&'a [Sandbox]> {
        if !lists_sandboxes(self.scan) {
            return Err(self.source_gap(SourceName::Runtime));
        }
        let reason = "the runtime that answers runs none of this node's pods: set cri.socket to the socket that the kubelet uses";
        if self.knows_sandboxes { Ok(&self.scan.sandboxes) } else { Err(self.gap(SourceName::Runtime, reason)) }
    }

    /// Fails if the node has a runtime that did not answer. With none configured, rules make do with the API's word.
    pub(super) fn runtime_answers(&self) -> Read<()> {
        if lists_sandboxes(self.scan) { Ok(()) } else { self.source_works(SourceName::Runtime) }
    }

    /// The runtime of the node's kubelet.
    pub fn runtime(&self) -> Read<&'a Runtime> {
        self.sandboxes()?;
        self.scan.runtime.as_ref().ok_or_else(|| self.gap(SourceName::Runtime, "it does not say what it is"))
    }

    /// `None` if the runtime does not run `pod`.
    pub fn sandbox_of(&self, pod: &Pod) -> Read<Option<&'a Sandbox>> {
        if let Some(sandbox) = self.listed_sandbox_of(pod) {
            return Ok(Some(sandbox));
        }
        self.sandboxes()?;
        // A report that is cut is sure to have a sandbox only if it has that sandbox's ports.
        let mut ports = pod.served_ports().peekable();
        let is_kept = ports.peek().is_some() && ports.all(|declared| self.scan.kept(declared.port));
        if self.scan.truncated && !is_kept { Err(self.truncation_gap()) } else { Ok(None) }
    }

    pub(super) fn listed_sandbox_of(&self, pod: &Pod) -> Option<&'a Sandbox> {
        let of_static_pod = || self.scan.sandboxes.iter().find(|it| pod.has_uid(&it.uid) || mirrors(pod, it));
        self.index.sandboxes_by_uid.get(&*pod.uid).copied().or_else(of_static_pod)
    }

    pub fn sandbox_of_process(&self, process: &Process) -> Option<&'a Sandbox> {
        self.index.sandboxes_by_uid.get(process.pod_uid.as_deref()?).copied()
    }

    /// The runtime has told the addresses and ports of `sandbox`.
    pub(super) fn sandbox_read(&self, sandbox: &Sandbox) -> Read<()> {
        let is_unread = self.scan.unread_part(SourceName::Runtime).is_some_and(|it| it.sandboxes.contains(&sandbox.id));
        if is_unread { Err(self.source_gap(SourceName::Runtime)) } else { Ok(()) }
    }

    pub fn sandbox_addresses(&self, sandbox: &'a Sandbox) -> Read<&'a [IpAddr]> {
        self.sandbox_read(sandbox).map(|()| &sandbox.addresses[..])
    }

    /// The host ports that the kubelet asked the runtime for.
    pub fn sandbox_ports(&self, sandbox: &'a Sandbox) -> Read<Partial<&'a [PortMapping]>> {
        self.sandbox_read(sandbox)?;
        Ok(Partial::new(&sandbox.ports, self.unread_ports()))
    }

    /// Those of every sandbox.
    pub fn all_sandbox_ports(&self) -> Partial<Vec<(&'a Sandbox, &'a PortMapping)>> {
        let ports = self.scan.sandboxes.iter().flat_map(|sandbox| sandbox.ports.iter().map(move |it| (sandbox, it)));
        // A machine that is in no cluster need not have a runtime.
        let read = match self.cluster.has_api {
            true => self.sandboxes().and(self.source_read(SourceName::Runtime)),
            false => self.source_works(SourceName::Runtime),
        };
        Partial::new(ports.collect(), hole(read).into_iter().chain(self.unread_ports()))
    }

    pub fn pod_with_uid(&self, uid: &str) -> Option<&'a Pod> {
        self.index.pods_by_uid.get(uid).copied().or_else(|| {
            let pods = self.cluster.pods.on(self.name());
            let mirror = || {
                let sandbox = self.index.sandboxes_by_uid.get(uid)?;
                pods.iter().find(|pod| mirrors(pod, sandbox))
            };
            pods.iter().find(|pod| pod.has_uid(uid)).or_else(mirror)
        })
    }

    /// How long a sandbox with no pod may still be stopping, if its pod's deletion was not seen.
    pub fn stop_time(&self, sandbox: &Sandbox) -> SignedDuration {
        let is_unexplained = self.pod_with_uid(&sandbox.uid).is_none() && !self.cluster.pods.has_departed(&sandbox.uid);
        let seconds = sandbox.termination_grace_seconds.filter(|_| is_unexplained);
        SignedDuration::from_secs(seconds.unwrap_or(0).min(86_400).into())
    }

    /// The runtime's own account comes first, since the API server's lags behind a restarted sandbox.
    pub fn addresses_of(&self, pod: &'a Pod) -> &'a [IpAddr] {
        let of_runtime = self.listed_sandbox_of(pod).map(|sandbox| &sandbox.addresses[..]);
        of_runtime.filter(|known| !known.is_empty()).unwrap_or(&pod.addresses)
    }

    /// The pod that has `address` as its own.
    pub fn pod_at(&self, address: IpAddr) -> Option<&'a Pod> {
        // Most addresses that are asked about are on other nodes, and need no search for each pod's sandbox.
        let is_of_sandbox = self.scan.sandboxes.iter().any(|sandbox| sandbox.addresses.contains(&address));
        let mut possible = self.pods().filter(|pod| is_of_sandbox || pod.addresses.contains(&address));
        possible.find(|pod| !pod.requirements.host_network && self.addresses_of(pod).contains(&address))
    }
}

/// An edited static pod has a new hash at once, and its mirror keeps the old one until the kubelet can replace it.
fn mirrors(pod: &Pod, sandbox: &Sandbox) -> bool {
    sandbox.is_static && pod.is_named(&sandbox.namespace, &sandbox.name)
}
