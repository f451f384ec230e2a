//! `NothingListening`: a NodePort has no endpoint. Every node refuses it, and that is one finding for the Service.

use std::{cell::LazyCell, collections::HashMap};

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Pod, Service, object::ObjectKind};
use portdrift_model::{Block, Cause, Family, Kind, Port, Severity, View};

use crate::{
    coverage::api_objects::all_current,
    coverage::unknown::{Checked, Read},
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::{command, say},
    rules::knowledge::Knowledge,
    services::endpoints::{explain, lacks_endpoints},
    trace::reachable::Access,
};

pub(super) fn check(cluster: &Cluster, _: &Knowledge<'_>, _: Timestamp, out: &mut RuleOutput) -> Checked {
    all_current(cluster, &[ObjectKind::Service, ObjectKind::EndpointSlice])?;
    // A Service is compared only with the pods that have its selector's first label.
    let by_label = LazyCell::new(|| {
        let mut pods: HashMap<_, Vec<&Pod>> = HashMap::new();
        for service in cluster.services.values() {
            pods.extend(service.selector.iter().next().map(|label| ((service.namespace.as_str(), label), Vec::new())));
        }
        for pod in cluster.pods.all() {
            pod.labels.iter().for_each(|label| _ = pods.entry((pod.namespace(), label)).and_modify(|it| it.push(pod)));
        }
        pods
    });
    for service in cluster.services.values().filter(|it| cluster.knows_endpoints() && !it.has_other_proxy) {
        let mut dead = service.node_ports.iter().copied().filter(|port| lacks_endpoints(cluster, service, *port));
        let Some(port) = dead.next() else { continue };
        let pods = service.selector.iter().next().and_then(|label| by_label.get(&(service.namespace.as_str(), label)));
        let (cause, remedy) = explain(service, service.port_of_node_port(port), pods.into_iter().flatten().copied());
        let candidate = candidate(service, port)
            .also_on_ports(dead.map(|port| (port, Family::IPv4.wildcard())))
            .confirmed_by(Confirmation::Reread)
            .remedy(remedy);
        let is_certain = cluster.missing(ObjectKind::Pod).is_none();
        let cause = if is_certain { cause } else { "has no ready endpoint in its EndpointSlices".to_owned() };
        out.present(candidate.conflict(View::Api, format!("it {cause}")));
    }
    Ok(())
}

/// Where EndpointSlices are not read, kube-proxy's own refusal shows the same.
pub(super) fn check_rules(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    if view.cluster.knows_endpoints() {
        return Ok(());
    }
    for port in out.part_read(view.ports_with_block(|block| block.cause == Cause::NoEndpoint)?) {
        let Some(service) = view.cluster.service_of_node_port(port) else { continue };
        let Some(block) = refusal(view, port)? else { continue };
        let describe = command(["kubectl", "-n", &service.namespace, "describe", "service", &service.name]);
        let remedy = say("See that its selector matches pods, and that they are ready:").run(describe);
        out.present(candidate(service, port).conflict(View::Kernel, block.text.clone()).remedy(remedy));
    }
    Ok(())
}

/// The rule by which kube-proxy refuses `port` at one of the node's addresses.
fn refusal<'a>(view: &NodeView<'a>, port: Port) -> Read<Option<&'a Block>> {
    for &address in view.followed_addresses()? {
        if let Access::Stopped(block) = Access::at(view, address, port)?
            && block.cause == Cause::NoEndpoint
        {
            return Ok(Some(block));
        }
    }
    Ok(None)
}

fn candidate(service: &Service, port: Port) -> Candidate {
    let name = service.key();
    let summary = format!("NodePort {port} does not answer: Service {name} has no ready endpoint");
    let [itself, _] = service.queries();
    Candidate::new(Kind::NothingListening, Severity::Info, &[&"Service", &name], summary)
        .port(port, Family::IPv4.wildcard())
        .affected_service(Some(service))
        .rests_on([itself])
        .evidence(View::Api, format!("Service {name} has the NodePort {port}"))
}
