//! The Service's hop: the endpoints that the node chooses among, or why it has none to choose.

use std::ops::ControlFlow::{self, Continue};

use portdrift_cluster::{Service, object::ObjectKind};
use portdrift_model::{
    Cause, Family, Frontend, Origin, ProxyMode,
    trace::{HopState, HopStep},
};

use super::hops::{End, Teller};
use crate::{
    knowledge::Knowledge,
    proxy_diff::ProxyDiff,
    remedy::{Remedy, say},
    rules::{describe_mismatch, restart_proxy},
    service_fault::{explain, lacks_endpoints},
    words::{count, some_of},
};

impl Teller<'_> {
    pub fn service(&mut self) -> ControlFlow<End> {
        let (view, port) = (self.view, self.connection.port);
        let declared = view.cluster.service_of_node_port(port);
        // A hostPort or another rule may have taken the packet before the Service could.
        let is_services = self.path.mapping.is_none() || self.path.is_for_service();
        if let Some((detail, remedy)) =
            is_services.then(|| self.stale_rule().or_else(|| self.no_endpoint(declared?))).flatten()
        {
            return self.end(HopStep::Service, HopState::Broken, detail, remedy.text());
        }
        if self.path.block.is_some_and(|it| matches!(it.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint)) {
            return self.block(HopStep::Service);
        }
        match (declared, self.path.targets.as_slice()) {
            (Some(service), _) if self.path.mapping.is_none() => self.unserved(service),
            _ if !self.path.is_for_service() => Continue(()),
            (_, []) => {
                let detail = "its endpoints are not in a report, and no ready one was found in the API";
                self.end(HopStep::Service, HopState::Unknown, detail.to_owned(), String::new())
            }
            (_, targets) => {
                let addresses = some_of(targets.iter().map(|target| target.address));
                let more = if self.path.has_more_targets { "more than " } else { "" };
                let source = if self.path.is_fresh { "the node's rules choose among" } else { "the API gives" };
                let detail = format!("{source} {more}{}: {addresses}", count(targets.len(), "endpoint"));
                self.hop(HopStep::Service, HopState::Ok, detail);
                Continue(())
            }
        }
    }

    fn stale_rule(&self) -> Option<(String, Remedy)> {
        let (view, connection) = (self.view, self.connection);
        let (proxy, mode) = view.proxy().ok().flatten().filter(|_| self.path.is_fresh && view.cluster.has_api)?;
        let diff = ProxyDiff::of(view.cluster, view.node, proxy, mode, self.now - Knowledge::LEAST_PROXY_LAG);
        let (port, address) = (connection.port, connection.address);
        let traced = [Frontend::node_port(port, Family::of(address)), Frontend { port, address }];
        let (expected, found) =
            describe_mismatch(view, mode, diff.wrong.iter().find(|it| traced.contains(&it.frontend))?);
        Some((format!("kube-proxy has not followed the API: {expected}, and {found}"), restart_proxy(view)))
    }

    fn no_endpoint(&self, service: &Service) -> Option<(String, Remedy)> {
        let (cluster, port) = (self.view.cluster, self.connection.port);
        let is_refused = self.path.block.is_some_and(|block| block.cause == Cause::NoEndpoint);
        let is_known = cluster.knows_endpoints() && cluster.missing(ObjectKind::Pod).is_none();
        // The node may still serve endpoints that went a moment ago.
        let has_none = is_refused || !self.path.is_fresh || self.path.mapping.is_none() || self.path.targets.is_empty();
        let (cause, remedy) =
            (is_known && has_none && !service.has_other_proxy && lacks_endpoints(cluster, service, port))
                .then(|| explain(service, port, cluster.pods.all()))?;
        Some((format!("Service {} has no ready endpoint: it {cause}", service.key()), remedy))
    }

    /// For a NodePort that no rule takes at this address.
    fn unserved(&mut self, service: &Service) -> ControlFlow<End> {
        let (view, address, port) = (self.view, self.connection.address, self.connection.port);
        let (name, family) = (service.key(), Family::of(address));
        let on_port = view.mappings_in_part(port).into_evidence();
        let mappings = on_port.iter().filter(|it| matches!(it.origin, Origin::NodePort { .. }));
        let served: Vec<_> =
            mappings.filter(|it| it.family() == family && it.prerouting.is_some()).map(|it| it.address).collect();
        let mode = view.proxy().ok().flatten().map(|(_, mode)| mode);
        let (detail, remedy) = match mode {
            _ if !service.families.is_empty() && !service.families.contains(&family) => (
                format!("Service {name} has no {family} cluster IP, so its NodePort is not served over {family}"),
                say("Connect over its own family, or set its ipFamilyPolicy to PreferDualStack."),
            ),
            Some(mode) if address.is_loopback() && !served.is_empty() => (
                format!("kube-proxy does not serve NodePorts on loopback here, in {mode} mode"),
                say("Connect to the node's own address."),
            ),
            Some(mode) if !served.is_empty() => {
                let default = if mode == ProxyMode::Nftables {
                    ", which in this mode means the node's primary address unless it is set"
                } else {
                    ""
                };
                (
                    format!("kube-proxy serves NodePorts only on {}, and not on {address}", some_of(&served)),
                    say(format!(
                        "Connect there, or add the network of {address} to kube-proxy's nodePortAddresses{default}."
                    )),
                )
            }
            _ => {
                let why = if mode.is_some() {
                    "It may have been made a moment ago"
                } else {
                    "Proxies other than kube-proxy are not read"
                };
                let detail = format!(
                    "Service {name} has this NodePort, and no rule on {} serves it at this address. {why}",
                    view.name()
                );
                return self.end(HopStep::Service, HopState::Unknown, detail, String::new());
            }
        };
        self.end(HopStep::Service, HopState::Broken, detail, remedy.text())
    }
}
