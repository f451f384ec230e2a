//! `EphemeralOverlap`: a declared port lies unreserved in the node's ephemeral range.
//!
//! An outgoing connection may be given it as its source port. There is one finding for a workload and port,
//! and one for all NodePorts.

use portdrift_model::{EphemeralPorts, Family, Kind, MoreVictims, Port, PortRange, Severity, View};

use crate::{
    coverage::unknown::Checked, findings::candidate::Candidate, findings::output::RuleOutput, node::NodeView,
    remedy::Remedy, words::count,
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let pool = view.ephemeral_ports()?;
    check_node_ports(view, pool, out);
    for pod in view.pods().filter(|pod| pod.is_serving()) {
        for declared in pod.served_ports().filter(|declared| pool.hands_out(declared.port.number)) {
            let port = declared.port;
            let reserve = reserve(&port.number.to_string());
            let summary =
                format!("{} declares {port}, which the kernel may give to an outgoing connection", pod.workload);
            out.present(
                Candidate::new(Kind::EphemeralOverlap, Severity::Info, &[&pod.workload, &port], summary)
                    .node(view.name())
                    .declared_port(Some(declared))
                    .affected_pod(Some(pod))
                    .evidence(View::Api, format!("{pod} declares {declared}"))
                    .conflict(
                        View::Kernel,
                        format!(
                            "the ephemeral range is {}-{}, and {} is not reserved",
                            pool.range.first, pool.range.last, port.number
                        ),
                    )
                    .remedy(Remedy::default().on_node(view.node, "Reserve the port", [reserve]).say(format!(
                        "Save this setting in /etc/sysctl.d on every node, or choose a port below {}.",
                        pool.range.first
                    ))),
            );
        }
    }
    Ok(())
}

fn check_node_ports(view: &NodeView<'_>, pool: &EphemeralPorts, out: &mut RuleOutput) {
    let in_range = view.cluster.frontends.node_ports(pool.range.first..=pool.range.last);
    let health_checks = view.cluster.frontends.health_checks().iter().map(|(port, service)| (*port, &**service));
    let mut ports: Vec<_> = in_range.chain(health_checks).filter(|(port, _)| pool.hands_out(port.number)).collect();
    ports.sort_unstable();
    ports.dedup();
    let (Some(&(lowest, service)), Some((highest, _))) = (ports.first(), ports.last()) else { return };
    let (first, last) = (pool.range.first, pool.range.last);
    let reserve = reserve(&format!("{}-{}", lowest.number, highest.number));
    let summary = format!(
        "the kernel may give {} to outgoing connections, such as {lowest} of Service {service}",
        count(ports.len(), "NodePort")
    );
    let mut candidate = Candidate::new(Kind::EphemeralOverlap, Severity::Info, &[&"NodePorts"], summary)
        .node(view.name())
        .port(lowest, Family::IPv4.wildcard())
        .affected_service(view.cluster.services.get(service))
        .evidence(View::Api, format!("NodePorts from {} to {} are in use", lowest.number, highest.number))
        .conflict(View::Kernel, format!("the ephemeral range is {first}-{last}, and they are not reserved"))
        .remedy(Remedy::default().on_node(view.node, "Reserve them", [reserve]).say(
            "It is better to reserve the API server's whole --service-node-port-range, in /etc/sysctl.d on every node.",
        ));
    candidate.finding.more_affected = sum_up(&ports[1..]).map(Box::new);
    out.present(candidate);
}

/// They are the same on every node, and too many to list for each.
fn sum_up(node_ports: &[(Port, &str)]) -> Option<MoreVictims> {
    let namespace = |service: &str| service.split('/').next().map(str::to_owned);
    let (&(first, service), &(last, _)) = node_ports.first().zip(node_ports.last())?;
    let shared =
        namespace(service).filter(|it| node_ports.iter().all(|(_, other)| other.split('/').next() == Some(it)));
    Some(MoreVictims {
        count: node_ports.len(),
        node: None,
        namespace: shared,
        ports: Some(PortRange { first: first.number, last: last.number }),
        severity: Severity::Info,
        ignored_because: None,
    })
}

/// The setting is replaced as a whole, so the command adds what is reserved at the time when it is run.
fn reserve(ports: &str) -> String {
    const SETTING: &str = "net.ipv4.ip_local_reserved_ports";
    format!(r#"sysctl -w "{SETTING}={ports},$(sysctl -n {SETTING})""#)
}
