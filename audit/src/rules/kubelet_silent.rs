//! `KubeletSilent`: the node answers scans, but its kubelet's lease has expired.
//!
//! The node controller marks such a node's readiness `Unknown`. That needs no comparison of two machines' clocks.

use jiff::Timestamp;
use portdrift_cluster::{Cluster, Node};
use portdrift_model::{Kind, Severity, View};

use crate::{
    coverage::reports::check_agent,
    coverage::unknown::Checked,
    findings::candidate::{Candidate, Confirmation},
    findings::output::RuleOutput,
    remedy::{command, say},
};

pub(super) fn check(cluster: &Cluster, node: &Node, now: Timestamp, out: &mut RuleOutput) -> Checked {
    if node.ready.is_some() {
        return Ok(());
    }
    check_agent(cluster, node, now)?;
    let look = [command(["systemctl", "status", "kubelet"]), command(["journalctl", "-u", "kubelet", "-n", "50"])];
    let summary = format!("the kubelet of {} has stopped renewing its lease, though the machine is up", node.name);
    out.present(
        Candidate::new(Kind::KubeletSilent, Severity::Info, &[&node.name], summary)
            .group("kubelets have stopped renewing their leases, though their machines are up".to_owned())
            .node(&node.name)
            .confirmed_by(Confirmation::AnsweredScan)
            .conflict(View::Api, "the node's Ready condition is Unknown".to_owned())
            .evidence(View::Kernel, "the node's agent answers scan requests".to_owned())
            .remedy(
                say("The machine and its network work, so look at the kubelet.").look_on_node(&node.name, "Run", look),
            ),
    );
    Ok(())
}
