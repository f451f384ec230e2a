//! `OrphanSandbox`: the runtime runs a pod that the API server does not know.
//!
//! It is critical when a live pod wants one of its ports. A static pod needs no mirror to be legitimate.

use portdrift_cluster::object::ObjectKind;
use portdrift_model::{Family, Kind, Sandbox, Severity, SourceName, View};

use crate::{
    candidate::{Candidate, id},
    node_view::NodeView,
    output::{RuleOutput, Subjects, gap},
    remedy::{Remedy, command},
    words::{short_id, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let Some(()) = out.or_unknown(view.sandboxes_read(), || Subjects::All) else { return };
    if let Some(reason) = view.cluster.missing(ObjectKind::Pod) {
        return out.unknown(Subjects::All, gap(None, "api", reason));
    }
    let is_orphan = |sandbox: &&Sandbox| {
        !sandbox.is_static
            && view.pod_with_uid(&sandbox.uid).is_none()
            && !view.cluster.pods.is_departing(&sandbox.uid, view.now)
    };
    for sandbox in view.scan.sandboxes.iter().filter(is_orphan) {
        let this_sandbox = || Subjects::Id(id(Kind::OrphanSandbox, &[&view.name(), &sandbox.id]));
        let Some(()) = out.or_unknown(view.sandbox_read(sandbox), this_sandbox) else { continue };
        // Its ports can make it critical.
        let all_ports = if view.scan.truncated { Err(view.truncation_gap()) } else { Ok(()) };
        let sockets = view.source_read(SourceName::Sockets).and_then(|()| view.source_read(SourceName::Owners));
        out.or_unknown(all_ports.and(sockets), this_sandbox);
        let its_sockets = view.scan.listeners.iter().filter(|socket| {
            socket.process.as_ref().is_some_and(|process| process.pod_uid.as_ref() == Some(&sandbox.uid))
        });
        let is_squatter = |port| {
            let mut raised = out.candidates.iter().map(|candidate| &candidate.finding);
            raised.any(|finding| {
                finding.kind == Kind::PortSquatted && finding.port.as_ref().is_some_and(|it| it.port() == port)
            })
        };
        // One cause is one finding, and that one's remedy stops this sandbox.
        let is_told_as_squatter = its_sockets.clone().any(|socket| is_squatter(socket.port));
        let mapped = sandbox.ports.iter().filter(|_| !sandbox.host_network);
        let held: Vec<_> = (mapped.map(|asked| (asked.port, asked.address.unwrap_or(Family::IPv4.wildcard()))))
            .chain(its_sockets.map(|socket| (socket.port, socket.address)))
            .collect();
        let contested = held
            .iter()
            .find_map(|held| Some((held, view.pods().find(|pod| pod.deadline.is_none() && pod.declares(held.0))?)));

        let name = format!("{}/{}", sandbox.namespace, sandbox.name);
        let (severity, harm) = match contested {
            Some(((port, _), pod)) => (Severity::Critical, format!("; it holds {port}, which {pod} needs")),
            None => (Severity::Warning, String::new()),
        };
        let ports = if held.is_empty() {
            String::new()
        } else {
            format!(" and holds {}", some_of(held.iter().map(|held| held.0)))
        };
        let remove = ["stopp", "rmp"].map(|verb| command(["crictl", verb, &sandbox.id]));
        let summary = format!("{name} still runs, though the API server has no such pod{harm}");
        let mut candidate = Candidate::new(Kind::OrphanSandbox, severity, &[&view.name(), &sandbox.id], summary)
            .group(format!("pods that the API server does not know still run on {}", view.name()))
            .node(view.name())
            .affected_pod(contested.map(|(_, pod)| pod))
            .min_age_from_first_sight(view.stop_time(sandbox))
            .evidence(View::Api, format!("no pod on {} has the UID {}", view.name(), sandbox.uid))
            .conflict(View::Runtime, format!("sandbox {} of {name} is ready{ports}", short_id(&sandbox.id)))
            .remedy(
                Remedy::default()
                    .on_node(view.node, "Remove the sandbox", remove)
                    .say("If more appear, find out why the kubelet does not clean up."),
            );
        if let Some(&(port, address)) = contested.map(|(held, _)| held).or(held.first()) {
            candidate = candidate.port(port, address);
        }
        if is_told_as_squatter { out.duplicate(candidate) } else { out.present(candidate) }
    }
}
