//! `KubeletSilent`: the node answers scans, but its kubelet's lease has expired.
//!
//! The node controller marks such a node's readiness `Unknown`. That needs no comparison of two machines' clocks.

use portdrift_model::{Kind, Severity, View};

use crate::{
    Suspicion,
    cluster::Node,
    remedy::{Remedy, command},
};

/// For a node whose agent is not known to be silent. Confirming it is what asks the agent.
pub(crate) fn check(node: &Node) -> Option<Suspicion> {
    node.ready.is_none().then(|| {
        let look = [command(["systemctl", "status", "kubelet"]), command(["journalctl", "-u", "kubelet", "-n", "50"])];
        let summary = format!("the kubelet of {} has stopped renewing its lease, though the machine is up", node.name);
        Suspicion::new(Kind::KubeletSilent, Severity::Info, &[&node.name], summary)
            .node(&node.name)
            .but(View::Api, "the node's Ready condition is Unknown".to_owned())
            .seen(View::Kernel, "the node's agent answers scan requests".to_owned())
            .remedy(
                Remedy::default()
                    .say("The machine and its network work, so look at the kubelet.")
                    .on_node(&node.name, "Run", look),
            )
    })
}
