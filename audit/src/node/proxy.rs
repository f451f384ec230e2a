//! Whether kube-proxy serves a node's Services, and whether its rules can be compared with the API.

use jiff::Timestamp;
use portdrift_cluster::{Pod, Service, object::ObjectKind};
use portdrift_model::{Family, Port, Proxy, ProxyMode, Socket};

use super::view::NodeView;
use crate::{coverage::api_objects::all_current, coverage::unknown::Read};

/// The source that gaps in kube-proxy's rules name.
pub(crate) const KUBE_PROXY: &str = "kube-proxy";
const METRICS_PORT: u16 = 10_249;
const HEALTH_PORT: u16 = 10_256;
const PEERS_ASKED: usize = 16;
/// How the names begin of kube-proxy and of the programs that have it built in or do its work.
const PROXY_PROGRAMS: [&str; 10] = [
    "antrea-agent",
    "calico",
    "cilium-agent",
    "hyperkube",
    "k3s",
    "kube-proxy",
    "kube-router",
    "kubelite",
    "ovnkube",
    "rke2",
];

impl<'a> NodeView<'a> {
    /// `None` on a node whose Services are not kube-proxy's to serve. Where they are, it may have no rules at all.
    pub fn proxy(&self) -> Read<Option<&'a Proxy>> {
        let proxy =
            self.scan.proxy.as_deref().ok_or_else(|| self.gap(KUBE_PROXY, "the scan did not read its rules"))?;
        if let Some(reason) = &proxy.unread {
            return Err(self.gap(KUBE_PROXY, reason));
        }
        if proxy.rules.mode == Some(ProxyMode::Other) {
            return Err(self.gap(KUBE_PROXY, "this release does not know its mode: upgrade portdrift"));
        }
        let is_kube_proxys = match proxy.rules.is_empty() {
            // Rules stay behind when another proxy takes over.
            false => self.runs_kube_proxy() || !self.has_replacement(),
            true => !self.has_replacement() && (self.runs_kube_proxy() || self.needs_proxy_like_its_peers()),
        };
        if !is_kube_proxys {
            return Ok(None);
        }
        all_current(self.cluster, &[ObjectKind::Service, ObjectKind::EndpointSlice])?;
        Ok(Some(proxy))
    }

    /// A kube-proxy that is a service of the machine leaves no sign when it is dead. So a node with pods is taken to
    /// need one if most other nodes have its rules, and no program that is not read may serve the Services.
    fn needs_proxy_like_its_peers(&self) -> bool {
        let peers = self.cluster.nodes.keys().filter(|name| *name != self.name()).take(PEERS_ASKED);
        let readings = peers.filter_map(|name| self.cluster.scan(name)?.proxy.as_deref());
        let (with_rules, without): (Vec<_>, Vec<_>) = readings.partition(|proxy| !proxy.rules.is_empty());
        with_rules.len() > without.len()
            && self.serving_pods().any(|pod| !pod.requirements.host_network)
            && self.not_judged().is_empty()
    }

    pub fn runs_kube_proxy(&self) -> bool {
        self.proxy_pod().is_some() || self.scan.listeners.iter().any(|it| it.port == Port::tcp(METRICS_PORT))
    }

    /// Whether kube-proxy serves the node's Services, and no packet of `family` comes to its rules.
    pub fn lacks_proxy_rules(&self, family: Family) -> bool {
        let proxy = self.scan.proxy.as_deref().filter(|proxy| proxy.unread.is_none());
        self.runs_kube_proxy()
            && !self.has_replacement()
            && proxy.is_some_and(|proxy| !proxy.rules.families.contains(&family))
    }

    /// When kube-proxy's rules were read, by this machine's clock.
    pub fn proxy_read_at(&self) -> Timestamp {
        self.cluster.reports.get(self.name()).and_then(|report| report.checked).unwrap_or_default()
    }

    /// The mode of the rules that the last reading found, whether or not they can be compared with the API.
    pub fn proxy_mode_seen(&self) -> Option<ProxyMode> {
        self.scan.proxy.as_ref()?.rules.mode
    }

    pub fn proxy_pod(&self) -> Option<&'a Pod> {
        self.pod_of_program(KUBE_PROXY, KUBE_PROXY)
    }

    /// Whether `socket` belongs to the program that serves the node's Services, as far as its owner is known.
    pub fn is_socket_of_proxy(&self, socket: &Socket) -> bool {
        let Some(process) = &socket.process else { return self.may_be_placeholder(socket) };
        let is_proxys_own = |it: &&Socket| [METRICS_PORT, HEALTH_PORT].map(Port::tcp).contains(&it.port);
        let mut proxies = self.scan.listeners.iter().filter(is_proxys_own).filter_map(|it| it.process.as_ref());
        PROXY_PROGRAMS.iter().any(|name| process.name.starts_with(name)) || proxies.any(|it| it.pid == process.pid)
    }

    /// The Service whose health checks `socket` answers.
    pub fn health_checked_service(&self, socket: &Socket) -> Option<&'a Service> {
        self.cluster.service_of_health_check(socket.port).filter(|_| self.is_socket_of_proxy(socket))
    }

    /// Whether the node runs a network plugin that can do kube-proxy's work.
    pub fn has_replacement(&self) -> bool {
        const LINKS: [&str; 5] = ["cilium_host", "bpfin.cali", "ovn-k8s-mp0", "antrea-gw0", "kube-dummy-if"];
        self.scan.links.iter().any(|link| LINKS.contains(&link.name.as_str()))
    }
}
