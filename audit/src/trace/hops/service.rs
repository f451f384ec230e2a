//! The hops of a connection to anything but a node's own address: where it is sent, or why it has nowhere to go.

use std::net::SocketAddr;

use jiff::SignedDuration;
use portdrift_cluster::{
    Pod, Service,
    object::{ObjectKind, ServicePort},
};
use portdrift_model::{
    Block, Cause, Family, Leg,
    trace::{Hop, HopState, HopStep},
};

use super::builder::{End, HopBuilder, Told};
use crate::{
    coverage::api_objects::all_current,
    remedy::{Remedy, say},
    rules::restart_proxy,
    services::endpoints::{explain, port_lacks_endpoints},
    trace::{
        connection::{Connection, Destination},
        legs::{
            between::Passage,
            itinerary::{declared_endpoints, has_other_proxy},
        },
    },
    words::{count, some_of},
};

/// A younger difference between kube-proxy's rules and the API is a rollout.
pub(crate) const ROLLOUT_TIME: SignedDuration = SignedDuration::from_secs(30);
const IN_A_ROLLOUT: &str = "The Service or its pods have just changed, so try again in a moment";

pub(crate) fn tell(builder: &HopBuilder<'_, '_>) -> Told {
    let HopBuilder { view, connection, path, .. } = builder;
    let hop = |step, state, detail| Hop { node: view.name().to_owned(), step, state, detail };
    let mut legs = path.itineraries.iter().flat_map(|visits| visits.first()).map(|visit| &visit.leg);
    // The way of each tells that rule.
    if legs.all(|leg| leg.foreign_rule.is_some()) {
        return (Vec::new(), None);
    }
    let Some((service, Some(port))) = connection.service(view.cluster) else {
        let is_asked = |target: &&SocketAddr| match &connection.destination {
            Destination::Pods { addresses, .. } => addresses.contains(target),
            _ => **target == connection.flow().server,
        };
        let others: Vec<_> = path.targets.iter().filter(|target| !is_asked(target)).collect();
        let sent = (!others.is_empty()).then(|| format!("a rule sends it to {}", some_of(others)));
        return (Vec::from_iter(sent.map(|detail| hop(HopStep::Nat, HopState::Ok, detail))), None);
    };
    match judge(builder, service, port) {
        Ok((state, detail)) => (vec![hop(HopStep::Service, state, detail)], None),
        Err(None) => (Vec::new(), None),
        Err(Some((state, detail, remedy))) => {
            let hop = hop(HopStep::Service, state, detail);
            (vec![hop.clone()], Some(End::of(&hop, remedy)))
        }
    }
}

/// What ends the way, or `None` where a later step of the leg tells that.
type Dead = Option<(HopState, String, Remedy)>;

fn judge(builder: &HopBuilder<'_, '_>, service: &Service, port: &ServicePort) -> Result<(HopState, String), Dead> {
    let HopBuilder { view, connection, path, atlas, .. } = builder;
    let (cluster, name) = (view.cluster, service.key());
    let is_untranslated = path.targets.is_empty() || path.targets == [connection.server()];
    // node-local-dns gives the node the Service's address, and serves it there.
    if is_untranslated && path.is_fresh && path.block.is_none() && has_own_listener(builder) {
        let (node, server) = (view.name(), connection.server());
        return Ok((HopState::Ok, format!("{node} has that address itself, and a listener there takes {server}")));
    }
    let is_known =
        cluster.knows_endpoints() && all_current(cluster, &[ObjectKind::Pod, ObjectKind::EndpointSlice]).is_ok();
    if is_untranslated && is_known && !service.has_other_proxy && port_lacks_endpoints(cluster, service, port) {
        let (cause, remedy) = explain(service, Some(port), cluster.pods.all());
        return Err(Some((HopState::Broken, format!("Service {name} has no ready endpoint: it {cause}"), remedy)));
    }
    let endpoints = format!("{}: {}", count(path.targets.len(), "endpoint"), some_of(&path.targets));
    let other_proxy = has_other_proxy(atlas, view, connection);
    if !is_untranslated {
        let more = if path.has_more_targets { "more than " } else { "" };
        let affinity = if service.has_affinity { ". Session affinity keeps each client at one of them" } else { "" };
        return Ok(match path.is_fresh {
            true if other_proxy => (
                HopState::Unknown,
                format!("no rule translates it, and another proxy is not read. The API gives {endpoints}"),
            ),
            true => (HopState::Ok, format!("the node's rules choose among {more}{endpoints}{affinity}")),
            false => (HopState::Ok, format!("the API gives {more}{endpoints}{affinity}")),
        });
    }
    let declared = declared_endpoints(view, connection);
    let refusal = path.block.as_ref().filter(|block| block.rule.is_some() || block.cause == Cause::NoEndpoint);
    let detail = match refusal.map(|block| block.cause) {
        Some(Cause::NoEndpoint | Cause::NoLocalEndpoint) if !declared.is_empty() => {
            format!("kube-proxy on {} has no endpoint for it, though the API gives {}", view.name(), some_of(&declared))
        }
        Some(Cause::NoEndpoint | Cause::NoLocalEndpoint | Cause::Untracked) => return Err(None),
        _ if refusal.is_some_and(Block::is_intended) && !service.cluster_addresses().contains(&connection.address) => {
            return Err(None);
        }
        _ if is_kept_out(service, connection) => {
            let detail = format!(
                "its loadBalancerSourceRanges are {}, which do not include the client",
                some_of(&service.source_ranges)
            );
            return Err(Some((
                HopState::Broken,
                detail,
                say("Add the client's range there, or from inside the cluster use the cluster IP."),
            )));
        }
        _ if service.has_other_proxy => {
            let detail = format!(
                "Service {name} has the label service.kubernetes.io/service-proxy-name, and that proxy is not read"
            );
            return Err(Some((HopState::Unknown, detail, Remedy::default())));
        }
        _ if is_known && service.is_local_inside && declared.is_empty() => {
            let detail =
                format!("its internalTrafficPolicy is Local, and none of its ready pods is on {}", view.name());
            let advice =
                say(format!("Run one of its pods on {}, or set internalTrafficPolicy to Cluster.", view.name()));
            return Err(Some((HopState::Broken, detail, advice)));
        }
        _ if !path.is_fresh || other_proxy => {
            return Err(Some((
                HopState::Unknown,
                format!("the endpoints of Service {name} are not known"),
                Remedy::default(),
            )));
        }
        _ => format!("no rule on {} sends {} to an endpoint of Service {name}", view.name(), connection.server()),
    };
    Err(Some(unless_rolling(builder, service, detail)))
}

fn has_own_listener(HopBuilder { view, connection, .. }: &HopBuilder<'_, '_>) -> bool {
    let sockets = view.sockets_in_part(connection.port).into_evidence();
    view.has_address(connection.address) == Ok(true) && sockets.listener(connection.address).is_some()
}

fn is_kept_out(service: &Service, connection: &Connection) -> bool {
    let is_of_balancer = !service.addresses.contains(&connection.address) && !service.source_ranges.is_empty();
    let is_stranger = |client| !service.source_ranges.iter().any(|range| range.contains(&client));
    is_of_balancer && connection.client.address.is_some_and(is_stranger)
}

/// kube-proxy is accused only of a difference that has had time to go away.
fn unless_rolling(builder: &HopBuilder<'_, '_>, service: &Service, detail: String) -> (HopState, String, Remedy) {
    let since = builder.atlas.now - ROLLOUT_TIME;
    let is_changing = |pod: &Pod| pod.since > since || pod.ready_changed > since || pod.is_leaving(since);
    let mut pods = builder.view.cluster.pods.all().filter(|pod| service.selects(pod));
    match service.created > since || pods.any(is_changing) {
        true => (HopState::Unknown, format!("{detail}. {IN_A_ROLLOUT}"), Remedy::default()),
        false => (HopState::Broken, detail, restart_proxy(builder.view)),
    }
}

/// What is wrong if the node's rules send a Service's connections to the leg's target, and the API does not list that.
pub(crate) fn wrong_target(builder: &HopBuilder<'_, '_>, leg: &Leg) -> Option<(Passage, Remedy)> {
    let (HopBuilder { view, connection, path, atlas, .. }, target) = (builder, leg.target);
    let (service, port) =
        connection.service(view.cluster).filter(|_| path.is_fresh && view.cluster.knows_endpoints())?;
    let port = port?;
    let listed = view.cluster.endpoints.of_port(&service.key(), port, Family::of(target.ip()));
    let pod = atlas.locate(view, target.ip()).and_then(|(_, pod)| pod);
    // One of its own pods answers for it, whether or not it is listed.
    let serves =
        |pod: &Pod| service.selects(pod) && Service::port_in_pod(port, pod) == Some(port.numbered(target.port()));
    let is_of_service = pod.is_some_and(serves) || listed.iter().any(|(address, _)| *address == target);
    if is_of_service || target == connection.server() || service.has_other_proxy || leg.foreign_rule.is_some() {
        return None;
    }
    let holder =
        pod.filter(|pod| !service.selects(pod)).map(|pod| format!(", and belongs to {pod} now")).unwrap_or_default();
    let detail =
        format!("kube-proxy on {} sends it to {target}, which is no endpoint of the Service{holder}", view.name());
    let (state, detail, remedy) = unless_rolling(builder, service, detail);
    Some((Passage { step: HopStep::Service, state, detail }, remedy))
}
