//! Builds remedies that are safe to paste into a shell, whatever a node or user named things.

pub(crate) mod conntrack;
pub(crate) mod firewall;
pub(crate) mod pod_network;
pub(crate) mod routes;
pub(crate) mod shell;

use portdrift_cluster::{Node, Pod, WorkloadName};
use portdrift_model::printable;

pub(crate) use crate::remedy::shell::command;
use crate::remedy::shell::{Guard, guarded};

/// Shell commands, with advice in comments.
#[derive(Clone, Debug, Default)]
pub struct Remedy(Vec<String>);

/// Runs `lines` only while the pod of that name is still `pod`.
pub(crate) fn on_pod(pod: &Pod, lines: impl IntoIterator<Item = String>) -> String {
    if pod.uid.is_empty() {
        return say(format!("No command is given, because the UID of {pod} is not known.")).text();
    }
    guarded(&[Guard::unless_same(pod)], lines)
}

pub(crate) fn delete_pod(pod: &Pod) -> String {
    on_pod(pod, [command(["kubectl", "-n", pod.namespace(), "delete", "pod", &pod.name])])
}

/// `kubectl VERB KIND NAME REST` for a workload.
pub(crate) fn on_workload(verb: &str, workload: &WorkloadName, rest: &[&str]) -> String {
    let words = ["kubectl", "-n", &workload.namespace, verb, &workload.kind.to_lowercase(), &workload.name];
    command(words.iter().chain(rest))
}

pub(crate) fn say(advice: impl AsRef<str>) -> Remedy {
    Remedy::default().say(advice)
}

impl Remedy {
    pub fn say(mut self, advice: impl AsRef<str>) -> Self {
        self.0.push(format!("# {}", printable(advice.as_ref())));
        self
    }

    pub fn run(mut self, line: String) -> Self {
        self.0.push(line);
        self
    }

    pub fn then(mut self, next: Self) -> Self {
        self.0.extend(next.0);
        self
    }

    /// Has `pod` start afresh, in the way that its owner allows.
    pub fn recreate(self, pod: &Pod) -> Self {
        match pod.workload.kind.as_str() {
            "StaticPod" => self.say(format!(
                "{pod} is a static pod. To recreate it, move its manifest out of the kubelet's folder and then back."
            )),
            "Pod" => self
                .say(format!("No controller will replace {pod}. Have its manifest ready to apply again."))
                .run(delete_pod(pod)),
            _ => self.run(delete_pod(pod)),
        }
    }

    /// Commands that change `node`. They do nothing on any other machine.
    pub fn on_node(self, node: &Node, purpose: &str, lines: impl IntoIterator<Item = String>) -> Self {
        self.on_node_unless(node, purpose, [], lines)
    }

    /// The same, for commands that are right only while none of `guards` refuses.
    pub(crate) fn on_node_unless(
        self,
        node: &Node,
        purpose: &str,
        guards: impl IntoIterator<Item = Guard>,
        lines: impl IntoIterator<Item = String>,
    ) -> Self {
        let guards: Vec<_> = [Guard::unless_on(node)].into_iter().chain(guards).collect();
        self.look_on_node(&node.name, purpose, [guarded(&guards, lines)])
    }

    /// Commands that only read, for a root shell on `node`, and the way in for those who have none.
    pub fn look_on_node(mut self, node: &str, purpose: &str, lines: impl IntoIterator<Item = String>) -> Self {
        self = self.say(format!("{purpose}, as root on {node}:"));
        self.0.extend(lines);
        let debug = ["kubectl", "debug", &format!("node/{node}"), "-it", "--profile", "sysadmin", "--image", "busybox"];
        self.say(format!("No shell there? {} -- chroot /host", command(debug)))
    }

    pub fn text(self) -> String {
        self.0.join("\n")
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn advice_stays_a_comment() {
        assert_eq!(super::say("one\nreboot").text().lines().count(), 1);
    }
}
