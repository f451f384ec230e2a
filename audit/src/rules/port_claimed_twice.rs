//! `PortClaimedTwice`: a pod holds a port on a node, and so does another pod, a Service, or a container of Docker
//! or Podman.
//!
//! The scheduler lets this happen because it ignores Services, and does not know that `::` is a wildcard.

use std::net::IpAddr;

use portdrift_cluster::{HostPort, Pod, Service, object::ObjectKind};
use portdrift_model::{Hook, Kind, Mapping, Origin, Port, Severity, Socket, View};

use super::port_holder::stop_publisher;
use crate::{
    coverage::api_objects::all_listed,
    coverage::unknown::{Checked, Read, Unknown},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::{MappingOwner, NodeView, PortMappings, SocketOwner, describe_mapping},
    remedy::{Remedy, command, say},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for pod in view.serving_pods() {
        for declared in pod.served_ports() {
            out.on_port(declared.port, |out| check_declared(view, pod, declared, out));
        }
    }
    Ok(())
}

/// One address at which a pod expects traffic.
struct PodBinding<'a, 'v> {
    view: &'a NodeView<'v>,
    pod: &'v Pod,
    port: Port,
    address: IpAddr,
}

/// Someone else who holds the port.
struct Rival<'a> {
    /// Such as `pod shop/web`.
    name: String,
    party: Option<Party<'a>>,
    remedy: Remedy,
}

fn check_declared<'v>(view: &NodeView<'v>, pod: &'v Pod, declared: &HostPort, out: &mut RuleOutput) -> Checked {
    let (port, mappings) = (declared.port, view.mappings(declared.port)?);
    for served in pod.served_addresses(declared) {
        for address in view.destinations(served)? {
            let claim = PodBinding { view, pod, port, address };
            out.on_port(port, |out| claim.check(&mappings, out));
        }
    }
    Ok(())
}

impl<'v> PodBinding<'_, 'v> {
    /// Reports it if someone else with a claim gets the pod's traffic, or the pod gets a Service's.
    fn check(&self, mappings: &PortMappings<'_>, out: &mut RuleOutput) -> Checked {
        let &Self { view, pod, address, .. } = self;
        let takers = mappings.takers(address);
        let pod_loses = format!("{pod} gets none of the traffic to {address}");
        let pod_wins = match takers[..] {
            [] => {
                if let Some((other, socket)) = self.rival_listener()? {
                    out.present(self.candidate(
                        self.against_pod(other),
                        false,
                        &pod_loses,
                        view.describe_socket(socket),
                    ));
                }
                return Ok(());
            }
            [only] => view.mapping_owner(only)?.is_pod(pod),
            _ => false,
        };
        // A pod that loses is found in its own turn. A Service has no turn.
        let contenders = if pod_wins { service_mappings(mappings, address) } else { takers.clone() };
        for mapping in contenders.into_iter().filter(|mapping| self.competes(mapping)) {
            let owner = view.mapping_owner(mapping)?;
            let Some(rival) = self.rival(mapping, owner)? else { continue };
            let outcome = match takers.len() {
                2.. => "which of them gets the traffic is ambiguous, as their tables have one priority".to_owned(),
                _ if pod_wins => format!("{} gets none of the traffic to {address}", rival.name),
                _ => pod_loses.clone(),
            };
            let is_rival_hurt = pod_wins || takers.len() > 1;
            out.present(
                self.candidate(rival, is_rival_hurt, &outcome, describe_mapping(mapping)).rests_on(owner.query()),
            );
        }
        Ok(())
    }

    fn competes(&self, mapping: &Mapping) -> bool {
        let &Self { view, pod, port, address } = self;
        let names_address = || pod.served_ports().any(|it| it.port == port && it.host_ip.parse() == Ok(address));
        (!view.is_virtual_address(mapping) || names_address())
            && (address.is_loopback() || !view.is_for_loopback_only(mapping))
    }

    fn is_rival(&self, other: &Pod) -> bool {
        other.uid != self.pod.uid && other.is_serving() && other.declares(self.port)
    }

    fn rival(&self, mapping: &Mapping, owner: MappingOwner<'v>) -> Read<Option<Rival<'v>>> {
        let (&Self { view, pod, .. }, party) = (self, owner.party());
        Ok(match owner {
            MappingOwner::Pod(other) if self.is_rival(other) => Some(self.against_pod(other)),
            MappingOwner::Sandbox(other) if other.is_static => Some(Rival {
                name: format!("static pod {}/{}", other.namespace, other.name),
                party,
                remedy: say("Change the port in the static pod's manifest on the node."),
            }),
            MappingOwner::Service(Some(service)) if !self.is_endpoint(service)? => {
                let edit = command(["kubectl", "-n", &service.namespace, "edit", "service", &service.name]);
                let remedy = say("Give the pod or the Service another port:").run(edit);
                Some(Rival { name: format!("Service {}", service.reference), party, remedy })
            }
            MappingOwner::Service(None) => all_listed(view.cluster, ObjectKind::Service).map(|()| None)?,
            // With no socket of its own the pod is squatted, and with a hostPort its mapping is missing.
            MappingOwner::Foreign if pod.requirements.host_network && self.listens()? => stop_publisher(view, mapping)
                .map(|(engine, repair)| {
                    let remedy = repair.instead_of(say("Give the pod another port or node."), view.node);
                    Rival { name: format!("a {engine} container"), party, remedy }
                }),
            _ => None,
        })
    }

    fn is_endpoint(&self, service: &Service) -> Read<bool> {
        let &Self { view, pod, port, .. } = self;
        view.cluster.is_endpoint(service, pod).ok_or_else(|| {
            let reason = format!(
                "Service {} takes {port} of {pod}, which may be its own endpoint: its EndpointSlices were not read",
                service.reference
            );
            view.gap("api", &reason)
        })
    }

    fn listens(&self) -> Read<bool> {
        let listener = self.view.sockets(self.port)?.listener(self.address);
        listener.map_or(Ok(false), |socket| self.view.is_socket_of(socket, self.pod))
    }

    /// The hostNetwork pod that has the listener, while this one has no socket at all. Two of them can share a port,
    /// with SO_REUSEPORT or on addresses of their own.
    fn rival_listener(&self) -> Result<Option<(&'v Pod, &'v Socket)>, Unknown> {
        let &Self { view, pod, port, address } = self;
        if !pod.requirements.host_network {
            return Ok(None);
        }
        let sockets = view.sockets(port)?;
        // `PortSquatted` lists the gap, where it matters.
        let holder = |socket| view.owner(socket).map(SocketOwner::pod).map_err(Unknown::unlisted);
        for socket in sockets.iter() {
            if holder(socket)?.is_none_or(|holder| holder.uid == pod.uid) {
                return Ok(None);
            }
        }
        let Some(listener) = sockets.listener(address) else { return Ok(None) };
        Ok(holder(listener)?.filter(|other| self.is_rival(other)).map(|other| (other, listener)))
    }

    fn against_pod(&self, other: &'v Pod) -> Rival<'v> {
        let advice =
            "Give one of the two another port, or the same hostIP so that the scheduler keeps them apart. Then:";
        Rival { name: format!("pod {other}"), party: Some(Party::Pod(other)), remedy: say(advice).recreate(self.pod) }
    }

    fn candidate(&self, rival: Rival<'_>, is_rival_hurt: bool, outcome: &str, kernel: String) -> Candidate {
        let &Self { view, pod, port, address } = self;
        let Rival { name, party, remedy } = rival;
        let mut pair = [format!("pod {pod}"), name.clone()];
        pair.sort();
        let summary = format!("{pod} and {name} both hold {port}; {outcome}");
        let candidate = Candidate::new(
            Kind::PortClaimedTwice,
            Severity::Critical,
            &[&view.name(), &port, &pair[0], &pair[1]],
            summary,
        )
        .group(format!("{} shares {port} with another pod or a Service", pod.workload))
        .node(view.name())
        .port(port, address)
        .affected_pod(Some(pod))
        .ends_with(pod)
        .not_before(if let Some(Party::Pod(other)) = party { Some(other.since) } else { None })
        .conflict(View::Api, format!("{pod} declares {port} on {}, and so does {name}", view.name()))
        .evidence(View::Kernel, kernel)
        .remedy(remedy);
        if is_rival_hurt { candidate.also_hurts(party) } else { candidate.caused_by(party) }
    }
}

/// The Services' rules that would take outside clients' traffic to `address`, had no other rule come first.
fn service_mappings<'a>(mappings: &'a PortMappings<'_>, address: IpAddr) -> Vec<&'a Mapping> {
    let serves = |mapping: &&Mapping| {
        matches!(mapping.origin, Origin::NodePort { .. } | Origin::ExternalIp { .. })
            && mapping.covers(address)
            && mapping.place(Hook::Prerouting).is_some()
            && !address.is_loopback()
    };
    mappings.iter().filter(serves).collect()
}
