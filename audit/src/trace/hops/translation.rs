//! The hops of a connection to a node's own address: where the NAT rules and a Service send it, or why it has nowhere to.

use std::{
    collections::BTreeSet,
    ops::ControlFlow::{self, Break, Continue},
};

use portdrift_cluster::{Service, object::ObjectKind};
use portdrift_model::{
    Cause, Datapath, Extent, Family, Frontend, Kind, Origin, Proxy, ProxyMode,
    trace::{Hop, HopState, HopStep},
};

use super::{
    builder::{End, HopBuilder, Told},
    service::ROLLOUT_TIME,
};
use crate::{
    node::{MappingOwner, NodeView, describe_mapping},
    remedy::{Remedy, say},
    rules::{describe_mismatch, restart_proxy},
    services::endpoints::{explain, lacks_endpoints},
    services::proxy_diff::ProxyDiff,
    trace::{
        connection::Connection,
        legs::{atlas::near, path::Path},
    },
    words::{count, some_of},
};

struct Translation<'t, 'a> {
    builder: &'t HopBuilder<'t, 'a>,
    view: &'t NodeView<'a>,
    connection: &'t Connection,
    path: &'t Path<'t, 'a>,
    hops: Vec<Hop>,
}

pub(crate) fn tell(builder: &HopBuilder<'_, '_>) -> Told {
    let HopBuilder { view, connection, path, .. } = builder;
    let mut translation = Translation { builder, view, connection, path, hops: Vec::new() };
    let end = translation.nat().break_value().or_else(|| translation.service().break_value());
    (translation.hops, end)
}

impl Translation<'_, '_> {
    fn hop(&mut self, step: HopStep, state: HopState, detail: String) {
        self.hops.push(Hop { node: self.view.name().to_owned(), step, state, detail });
    }

    fn end(&mut self, step: HopStep, state: HopState, detail: String, remedy: String) -> ControlFlow<End> {
        let hop = Hop { node: self.view.name().to_owned(), step, state, detail };
        let end = End { remedy, ..End::of(&hop, Remedy::default()) };
        self.hops.push(hop);
        Break(end)
    }

    fn nat(&mut self) -> ControlFlow<End> {
        let (port, mapping) = (self.connection.port, self.path.mapping);
        let owner = mapping.map(|mapping| self.view.mapping_owner(mapping));
        let faults = match owner {
            Some(Ok(MappingOwner::Leaked)) => &[Kind::LeakedMapping][..],
            None | Some(Ok(MappingOwner::Foreign)) => &[Kind::MissingMapping],
            Some(_) => &[],
        };
        if let Some(finding) = self.builder.finding(faults) {
            return self.end(HopStep::Nat, HopState::Broken, finding.summary, finding.remedy);
        }
        // The agent's own walk does not need every rule to be a mapping.
        let read = if self.path.is_fresh { self.view.datapaths_read() } else { self.view.mappings(port).map(drop) };
        if let Err(gap) = read {
            return self.end(HopStep::Nat, HopState::Unknown, gap.reason, String::new());
        }
        let destination = self.connection.server();
        let targets =
            some_of(self.path.targets.iter().filter(|target| **target != destination).collect::<BTreeSet<_>>());
        let detail = match (mapping, owner) {
            (Some(mapping), _) if mapping.datapath == Datapath::Cilium => describe_mapping(mapping),
            (Some(mapping), _) if self.path.is_for_service() => {
                format!("{port} belongs to {}", self.builder.receiver(mapping))
            }
            _ if self.builder.is_diverted() => format!("it is kept from the rule that translates {port}"),
            _ if targets.is_empty() => format!("no rule translates {port}"),
            (_, Some(Ok(MappingOwner::Pod(pod)))) => format!("the hostPort of {pod} sends it to {targets}"),
            (Some(mapping), _) => describe_mapping(mapping),
            (None, _) => format!("a rule sends it to {targets}"),
        };
        self.hop(HopStep::Nat, HopState::Ok, detail);
        Continue(())
    }

    fn service(&mut self) -> ControlFlow<End> {
        let (view, port) = (self.view, self.connection.port);
        // A hostPort or another rule may have taken the packet before the Service could.
        if self.path.mapping.is_some() && !self.path.is_for_service() {
            return Continue(());
        }
        let declared = view.cluster.service_of_node_port(port);
        if let Some((detail, remedy)) =
            self.stale_rule().or_else(|| self.no_endpoint(declared?)).or_else(|| self.no_local_endpoint(declared?))
        {
            return self.end(HopStep::Service, HopState::Broken, detail, remedy.text());
        }
        match (declared, self.path.targets.as_slice()) {
            // The rule that refuses the packet is a step of the leg.
            _ if self
                .path
                .block
                .as_ref()
                .is_some_and(|it| matches!(it.cause, Cause::NoEndpoint | Cause::NoLocalEndpoint)) =>
            {
                Continue(())
            }
            (Some(service), _) if self.path.mapping.is_none() => self.unserved(service),
            _ if !self.path.is_for_service() => Continue(()),
            _ if self.is_untranslated() && self.path.block.is_none() && !self.builder.has_listener() => {
                let detail = "the rules of its Service let it pass without sending it to an endpoint".to_owned();
                self.end(HopStep::Service, HopState::Broken, detail, restart_proxy(view).text())
            }
            (_, []) if self.path.block.as_ref().is_some_and(|it| it.extent == Extent::Everyone) => Continue(()),
            (_, []) => {
                let detail = "its endpoints are not in a report, and no ready one was found in the API";
                self.end(HopStep::Service, HopState::Unknown, detail.to_owned(), String::new())
            }
            (_, targets) => {
                let more = if self.path.has_more_targets { "more than " } else { "" };
                let source = if self.path.is_fresh { "the node's rules choose among" } else { "the API gives" };
                let detail = format!("{source} {more}{}: {}", count(targets.len(), "endpoint"), some_of(targets));
                self.hop(HopStep::Service, HopState::Ok, detail);
                Continue(())
            }
        }
    }

    fn is_untranslated(&self) -> bool {
        self.path.is_fresh && self.path.targets == [self.connection.server()]
    }

    /// kube-proxy's rules, where it has one set of them.
    fn proxy(&self) -> Option<&Proxy> {
        self.view.proxy().ok().flatten().filter(|proxy| proxy.rules.mode.is_some() && proxy.other_rules.is_empty())
    }

    fn stale_rule(&self) -> Option<(String, Remedy)> {
        let (view, connection) = (self.view, self.connection);
        let proxy = self.proxy().filter(|_| self.path.is_fresh && view.cluster.has_api)?;
        let now = self.builder.atlas.now;
        let diff = ProxyDiff::of(view.cluster, view.node, (proxy, &proxy.rules), now, ROLLOUT_TIME);
        let (port, address) = (connection.port, connection.address);
        let traced = [Frontend::node_port(port, Family::of(address)), Frontend { port, address }];
        // One look cannot tell that a Service which keeps changing has passed the node by.
        let mut settled = diff.wrong.iter().filter(|it| it.changed.is_none_or(|at| at <= now - ROLLOUT_TIME));
        let (expected, found) =
            describe_mismatch(view, &proxy.rules, settled.find(|it| traced.contains(&it.frontend))?);
        Some((format!("kube-proxy has not followed the API: {expected}, and {found}"), restart_proxy(view)))
    }

    fn no_endpoint(&self, service: &Service) -> Option<(String, Remedy)> {
        let (cluster, port) = (self.view.cluster, self.connection.port);
        let is_refused = self.path.block.as_ref().is_some_and(|block| block.cause == Cause::NoEndpoint);
        let is_known = cluster.knows_endpoints() && cluster.missing(ObjectKind::Pod).is_none();
        // The node may still serve endpoints that went a moment ago.
        let has_none = is_refused || !self.path.is_fresh || self.path.mapping.is_none() || self.path.targets.is_empty();
        let (cause, remedy) =
            (is_known && has_none && !service.has_other_proxy && lacks_endpoints(cluster, service, port))
                .then(|| explain(service, service.port_of_node_port(port), cluster.pods.all()))?;
        Some((format!("Service {} has no ready endpoint: it {cause}", service.key()), remedy))
    }

    /// IPVS has no rule that drops such a connection, so a report shows no block. A live trace follows the reply.
    fn no_local_endpoint(&self, service: &Service) -> Option<(String, Remedy)> {
        let (view, path) = (self.view, self.path);
        let is_stored_ipvs = !path.is_fresh && path.mapping?.datapath == Datapath::Ipvs;
        let is_from_outside = self.connection.client.node.is_none();
        let has_none = view.cluster.knows_endpoints() && path.targets.iter().all(|it| near(view, it.ip()).is_none());
        // flannel masquerades all that comes from outside to a pod of another node, and then the replies get back.
        let is_masqueraded = view.node.annotations.contains_key("flannel.alpha.coreos.com/backend-type");
        if !(service.is_local && is_stored_ipvs && is_from_outside && has_none) || is_masqueraded {
            return None;
        }
        let detail = format!(
            "the policy of Service {} is Local, and {} has none of its pods. IPVS sends it to another node without \
             masquerading, so the replies are lost",
            service.key(),
            view.name()
        );
        Some((detail, say("Connect to a node that runs one of its pods, or set externalTrafficPolicy to Cluster.")))
    }

    /// No packet gets to kube-proxy's rules for this NodePort, and no program may serve it instead.
    fn has_rules_out_of_reach(&self) -> bool {
        let frontend = Frontend::node_port(self.connection.port, Family::of(self.connection.address));
        let has_rules =
            self.proxy().is_some_and(|proxy| proxy.rules.entries.iter().any(|entry| entry.frontend == frontend));
        let is_cut_off = has_rules || self.view.lacks_proxy_rules(Family::of(self.connection.address));
        is_cut_off && self.is_untranslated() && !self.path.block.as_ref().is_some_and(|block| block.not_judged)
    }

    /// For a NodePort that no rule takes at this address.
    fn unserved(&mut self, service: &Service) -> ControlFlow<End> {
        let (view, address, port) = (self.view, self.connection.address, self.connection.port);
        let (name, family) = (service.key(), Family::of(address));
        let on_port = view.mappings_in_part(port).into_evidence();
        let mappings = on_port.iter().filter(|it| matches!(it.origin, Origin::NodePort { .. }));
        let served: Vec<_> =
            mappings.filter(|it| it.family() == family && it.prerouting.is_some()).map(|it| it.address).collect();
        let mode = self.proxy().and_then(|proxy| proxy.rules.mode);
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
            _ if self.has_rules_out_of_reach() => (
                format!(
                    "Service {name} has this NodePort, and no rule on {} leads to kube-proxy's rules for it",
                    view.name()
                ),
                restart_proxy(view),
            ),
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
