//! `OrphanSandbox`: the runtime runs a pod that the API server does not know.
//!
//! It is critical when a live pod wants one of its ports. A static pod needs no mirror to be legitimate.

use portdrift_cluster::object::ObjectKind;
use portdrift_model::{Family, Kind, Sandbox, Severity, Victim, View};

use crate::{
    coverage::api_objects::all_listed,
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::{Remedy, command},
    words::{short_id, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let sandboxes = view.sandboxes()?;
    all_listed(view.cluster, ObjectKind::Pod)?;
    let is_orphan = |sandbox: &&Sandbox| {
        !sandbox.is_static
            && view.pod_with_uid(&sandbox.uid).is_none()
            && !view.cluster.pods.is_departing(&sandbox.uid, view.now)
    };
    for sandbox in sandboxes.iter().filter(is_orphan) {
        out.on_finding(&[&view.name(), &sandbox.id], |out| check_orphan(view, sandbox, out));
    }
    Ok(())
}

fn check_orphan<'a>(view: &NodeView<'a>, sandbox: &'a Sandbox, out: &mut RuleOutput) -> Checked {
    // Its ports can make it critical, so a gap in them keeps a finding's severity.
    let asked = out.part_read(view.sandbox_ports(sandbox)?);
    out.if_read(view.owners_read());
    let its_sockets = out.part_read(view.all_sockets()).iter().filter(|socket| {
        socket.process.as_ref().is_some_and(|process| process.pod_uid.as_deref() == Some(&*sandbox.uid))
    });
    let is_squatter = |port| {
        let mut raised = out.candidates.iter().map(|candidate| &candidate.finding);
        raised.any(|finding| {
            finding.kind == Kind::PortSquatted && finding.port.as_ref().is_some_and(|it| it.port() == port)
        })
    };
    // One cause is one finding, and that one's remedy stops this sandbox.
    let is_told_as_squatter = its_sockets.clone().any(|socket| is_squatter(socket.port));
    let mapped = asked.iter().filter(|_| !sandbox.host_network);
    let held: Vec<_> = (mapped.map(|asked| (asked.port, asked.address.unwrap_or(Family::IPv4.wildcard()))))
        .chain(its_sockets.map(|socket| (socket.port, socket.address)))
        .collect();
    let needing = |held| view.pods().filter(move |pod| pod.deadline.is_none() && pod.declares(held));
    let hurt = || held.iter().flat_map(|held| needing(held.0).map(move |pod| (held, pod)));
    let contested = hurt().next();

    let name = format!("{}/{}", sandbox.namespace, sandbox.name);
    let (severity, harm) = match contested {
        Some(((port, _), pod)) => (Severity::Critical, format!("; it holds {port}, which {pod} needs")),
        None => (Severity::Warning, String::new()),
    };
    let ports =
        if held.is_empty() { String::new() } else { format!(" and holds {}", some_of(held.iter().map(|held| held.0))) };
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
    let first = candidate.finding.first_victim();
    let victims = hurt().map(|(&(port, address), pod)| {
        Party::Pod(pod).in_place_of(Victim { port: Some(port), address: Some(address), ..first.clone() })
    });
    out.present_unless(is_told_as_squatter, candidate.also_affects(victims).caused_by(Some(Party::Sandbox(sandbox))));
    Ok(())
}
