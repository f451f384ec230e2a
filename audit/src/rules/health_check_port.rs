//! A Service's `healthCheckNodePort` is taken on a node: `PortSquatted` by a socket, `PortClaimedTwice` by a rule.
//!
//! A load balancer asks that port whether the node has an endpoint. With another program's answer it either leaves out
//! a node that has one, or sends clients to a node that drops them.

use portdrift_cluster::{Service, object::ObjectKind};
use portdrift_model::{Kind, Mapping, Port, Severity, Socket, View};

use super::port_holder::stop_holder;
use crate::{
    coverage::api_objects::all_current,
    coverage::unknown::{Checked, Unknown},
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::{MappingOwner, NodeView, SocketOwner, describe_mapping},
    remedy::{Remedy, say},
};

const HARM: &str = "its load balancer cannot tell whether the node has an endpoint";

pub(super) fn check_sockets(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for (port, service) in health_checks(view) {
        out.on_port(port, |out| {
            let sockets = view.sockets(port)?;
            // Where the proxy has a socket too, the other one has an address of its own.
            if sockets.iter().any(|socket| view.is_socket_of_proxy(socket)) {
                return Ok(());
            }
            sockets.iter().try_for_each(|socket| check_socket(view, service, socket, out))
        });
    }
    Ok(())
}

pub(super) fn check_mappings(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    for (port, service) in health_checks(view) {
        out.on_port(port, |out| {
            let mappings = view.mappings(port)?;
            let takers = view.node.internal_addresses.iter().flat_map(|address| mappings.takers(*address));
            takers.into_iter().try_for_each(|mapping| check_mapping(view, service, mapping, out))
        });
    }
    Ok(())
}

fn health_checks<'a>(view: &NodeView<'a>) -> impl Iterator<Item = (Port, &'a Service)> + use<'a> {
    let cluster = view.cluster;
    let all = cluster.frontends.health_checks().iter();
    let services = all.filter_map(|(port, key)| Some((*port, cluster.services.get(&**key)?)));
    services.filter(|(_, service)| !service.has_other_proxy)
}

fn check_socket<'a>(view: &NodeView<'a>, service: &Service, socket: &'a Socket, out: &mut RuleOutput) -> Checked {
    let owner = view.owner(socket)?;
    if matches!(owner, SocketOwner::Leaving) || owner.pod().is_some_and(|pod| pod.is_leaving(view.now)) {
        return Ok(());
    }
    let (port, holder) = (socket.port, view.describe_owner(socket));
    let process = socket.process.as_ref();
    let name = process.map(|process| process.name.as_str());
    let remedy = match (owner.pod(), process.and_then(|process| stop_holder(view, socket, process))) {
        (Some(pod), _) => say(format!("Give {} another port, outside the range of NodePorts.", pod.workload)),
        (None, Some(repair)) => repair.instead_of(other_port(service), view.node),
        (None, None) => other_port(service),
    };
    let summary = format!("{holder} holds {port}, the health check port of Service {}, so {HARM}", service.reference);
    let cause = format!("{} holds the health check port of Service {}", name.unwrap_or("a process"), service.reference);
    let candidate = candidate(view, Kind::PortSquatted, service, port, summary)?
        .group(cause)
        .port(port, socket.address)
        .caused_by(owner.pod().map(Party::Pod))
        .process(name)
        .conflict(View::Kernel, format!("{}, and kube-proxy has no socket there", view.describe_socket(socket)))
        .remedy(remedy.say("kube-proxy tries the port again when it next writes its rules, or when it is restarted."));
    out.present(candidate);
    Ok(())
}

fn check_mapping(view: &NodeView<'_>, service: &Service, mapping: &Mapping, out: &mut RuleOutput) -> Checked {
    let (port, owner) = (mapping.port, view.mapping_owner(mapping)?);
    let (taker, remedy) = match owner {
        MappingOwner::Pod(pod) if pod.is_serving() => {
            let advice = format!("Give {} another hostPort, outside the range of NodePorts. Then:", pod.workload);
            (format!("the hostPort of {pod}"), say(advice).recreate(pod))
        }
        MappingOwner::Sandbox(sandbox) if sandbox.is_static => (
            format!("the hostPort of the static pod {}/{}", sandbox.namespace, sandbox.name),
            say("Change the hostPort in the static pod's manifest on the node."),
        ),
        MappingOwner::Service(Some(other)) if other.uid != service.uid => {
            (format!("Service {}", other.reference), say(format!("Give Service {} another port.", other.reference)))
        }
        MappingOwner::Foreign => (
            "a rule from outside Kubernetes".to_owned(),
            say("Remove the rule with the program that made it.").then(other_port(service)),
        ),
        // A leaked rule and an orphan have findings of their own.
        _ => return Ok(()),
    };
    let summary = format!("{taker} takes {port}, the health check port of Service {}, so {HARM}", service.reference);
    let candidate = candidate(view, Kind::PortClaimedTwice, service, port, summary)?
        .group(format!("a rule takes the health check port of Service {}", service.reference))
        .port(port, mapping.address)
        .caused_by(owner.party())
        .conflict(View::Kernel, describe_mapping(mapping))
        .remedy(remedy);
    out.present(candidate);
    Ok(())
}

fn candidate(
    view: &NodeView<'_>,
    kind: Kind,
    service: &Service,
    port: Port,
    summary: String,
) -> Result<Candidate, Unknown> {
    all_current(view.cluster, &[ObjectKind::Service])?;
    let [itself, _] = service.queries();
    Ok(Candidate::new(kind, Severity::Critical, &[&view.name(), &port, &service.reference], summary)
        .node(view.name())
        .affected_service(Some(service))
        .not_before(Some(service.created))
        .rests_on([itself])
        .evidence(View::Api, format!("Service {} has the healthCheckNodePort {}", service.reference, port.number)))
}

fn other_port(service: &Service) -> Remedy {
    say(format!(
        "The port of Service {} cannot be edited. To move it, create the Service again with another healthCheckNodePort.",
        service.reference
    ))
}
