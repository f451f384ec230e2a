//! `MirrorPodMissing`: a static pod holds a host port and has no mirror pod, so the scheduler thinks that the port is free.

use portdrift_cluster::object::ObjectKind;
use portdrift_model::{Family, Kind, Sandbox, Severity, View};

use crate::{
    coverage::api_objects::{all_listed, kubelet_reports},
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Party},
    findings::output::RuleOutput,
    node::NodeView,
    remedy::{command, say},
    words::{short_id, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) -> Checked {
    let sandboxes = view.sandboxes()?;
    all_listed(view.cluster, ObjectKind::Pod)?;
    kubelet_reports(view.node)?;
    let statics = sandboxes.iter().filter(|sandbox| sandbox.is_static && view.cluster.has_api);
    for sandbox in statics.filter(|sandbox| view.pod_with_uid(&sandbox.uid).is_none()) {
        let name = format!("{}/{}", sandbox.namespace, sandbox.name);
        out.on_finding(&[&view.name(), &name], |out| check_sandbox(view, sandbox, &name, out));
    }
    Ok(())
}

fn check_sandbox<'a>(view: &NodeView<'a>, sandbox: &'a Sandbox, name: &str, out: &mut RuleOutput) -> Checked {
    let (cluster, node, namespace) = (view.cluster, view.name(), &*sandbox.namespace);
    let asked = out.part_read(view.sandbox_ports(sandbox)?);
    let held = asked.iter().map(|asked| (asked.port, asked.address.unwrap_or(Family::IPv4.wildcard())));
    let Some((port, address)) = held.clone().next() else { return Ok(()) };
    let ports = some_of(asked.iter().map(|asked| asked.port));
    let lacks_namespace = !cluster.namespaces.is_empty() && !cluster.namespaces.contains_key(namespace);
    let (cause, remedy) = if lacks_namespace {
        let create = command(["kubectl", "create", "namespace", namespace]);
        (
            format!("; the namespace {namespace} does not exist"),
            say("Create the namespace. The kubelet then creates the mirror pod:").run(create),
        )
    } else {
        let log = format!("{} | grep -i 'mirror pod'", command(["journalctl", "-u", "kubelet", "-n", "2000"]));
        let advice = say("Pod Security or a webhook may be refusing the mirror pod.");
        (String::new(), advice.look_on_node(node, "See the kubelet's reason", [log]))
    };
    let summary = format!(
        "the static pod {name} holds {ports} and has no mirror pod, so the scheduler thinks that the port is free"
    );
    out.present(
        Candidate::new(Kind::MirrorPodMissing, Severity::Warning, &[&node, &name], summary)
            .group(format!("static pods in the namespace {namespace} hold host ports, and have no mirror pods"))
            .node(node)
            .port(port, address)
            .also_on_ports(held)
            .caused_by(Some(Party::Sandbox(sandbox)))
            .conflict(View::Api, format!("there is no pod {name}{cause}"))
            .evidence(
                View::Runtime,
                format!("sandbox {} of the static pod is ready, with {ports}", short_id(&sandbox.id)),
            )
            .remedy(remedy),
    );
    Ok(())
}
