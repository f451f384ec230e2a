//! `EphemeralOverlap`: a declared port lies unreserved in the node's ephemeral range.
//!
//! An outgoing connection may be given it as its source port. There is one finding for a workload and port.

use portdrift_model::{Kind, Severity, SourceName, View};

use crate::{
    candidate::Candidate,
    node_view::NodeView,
    output::{RuleOutput, Subjects},
    remedy::{Remedy, command},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let Some(pool) = &view.scan.ephemeral else {
        return out.unknown(Subjects::All, view.source_gap(SourceName::Sysctl));
    };
    for pod in view.pods().filter(|pod| pod.is_serving()) {
        for declared in pod.served_ports().filter(|declared| pool.hands_out(declared.port.number)) {
            let port = declared.port;
            // The setting is replaced as a whole, so the command repeats what is reserved already.
            let reserved = pool.reserved.iter().map(|range| format!("{}-{}", range.first, range.last));
            let setting = reserved.chain([port.number.to_string()]).collect::<Vec<_>>().join(",");
            let reserve = command(["sysctl", "-w", &format!("net.ipv4.ip_local_reserved_ports={setting}")]);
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
                    .remedy(Remedy::default().on_node(view.name(), "Reserve the port", [reserve]).say(format!(
                        "Keep it in /etc/sysctl.d on every node, or choose a port below {}.",
                        pool.range.first
                    ))),
            );
        }
    }
}
