//! `MirrorPodMissing`: a static pod holds a host port and has no mirror pod, so the scheduler thinks the port free.

use portdrift_cluster::object::ObjectKind;
use portdrift_model::{Family, Kind, Severity, View};

use crate::{
    candidate::{Candidate, id},
    coverage::silent_kubelet_gap,
    node_view::NodeView,
    output::{RuleOutput, Subjects, gap},
    remedy::{command, say},
    words::{short_id, some_of},
};

pub(super) fn check(view: &NodeView<'_>, out: &mut RuleOutput) {
    let (cluster, node) = (view.cluster, view.name());
    let unread = (view.sandboxes_read().err())
        .or(cluster.missing(ObjectKind::Pod).map(|reason| gap(None, "api", reason)))
        .or_else(|| view.node.ready.is_none().then(|| silent_kubelet_gap(view.node)));
    if let Some(gap) = unread {
        return out.unknown(Subjects::All, gap);
    }
    view.note_unread_ports(out);
    let statics = view.scan.sandboxes.iter().filter(|sandbox| sandbox.is_static && cluster.has_api);
    for sandbox in statics.filter(|sandbox| view.pod_with_uid(&sandbox.uid).is_none()) {
        let (namespace, name) = (&sandbox.namespace, format!("{}/{}", sandbox.namespace, sandbox.name));
        out.or_unknown(view.sandbox_read(sandbox), || Subjects::Id(id(Kind::MirrorPodMissing, &[&node, &name])));
        let Some(first) = sandbox.ports.first() else { continue };
        let ports = some_of(sandbox.ports.iter().map(|asked| asked.port));
        let lacks_namespace = !cluster.namespaces.is_empty() && !cluster.namespaces.contains_key(namespace);
        let (cause, remedy) = if lacks_namespace {
            let create = command(["kubectl", "create", "namespace", namespace]);
            (
                format!("; the namespace {namespace} does not exist"),
                say("The kubelet makes the mirror once its namespace exists:").run(create),
            )
        } else {
            let log = format!("{} | grep -i 'mirror pod'", command(["journalctl", "-u", "kubelet", "-n", "2000"]));
            let advice = say("Pod Security or a webhook may refuse the mirror.");
            (String::new(), advice.look_on_node(node, "See the kubelet's reason", [log]))
        };
        let summary =
            format!("the static pod {name} holds {ports} and has no mirror pod, so the scheduler thinks the port free");
        out.present(
            Candidate::new(Kind::MirrorPodMissing, Severity::Warning, &[&node, &name], summary)
                .group(format!("static pods in the namespace {namespace} hold host ports, and have no mirror pods"))
                .node(node)
                .port(first.port, first.address.unwrap_or(Family::IPv4.wildcard()))
                .conflict(View::Api, format!("there is no pod {name}{cause}"))
                .evidence(
                    View::Runtime,
                    format!("sandbox {} of the static pod is ready, with {ports}", short_id(&sandbox.id)),
                )
                .remedy(remedy),
        );
    }
}
