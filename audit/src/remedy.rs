//! Builds remedies that are safe to paste into a shell, whatever a node or user named things.

use portdrift_cluster::{Pod, WorkloadName};
use portdrift_model::printable;

/// Shell commands, with advice in comments.
#[derive(Clone, Debug, Default)]
pub(crate) struct Remedy(Vec<String>);

/// One line of shell in which every word stays a word.
pub(crate) fn command<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| printable(word.as_ref())).collect();
    // Quoting fails only on NUL, which `printable` has escaped.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

pub(crate) fn delete_pod(pod: &Pod) -> String {
    command(["kubectl", "-n", pod.namespace(), "delete", "pod", &pod.name])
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
            "StaticPod" => {
                self.say(format!("{pod} is static: move its manifest out of the kubelet's folder, and back."))
            }
            "Pod" => self
                .say(format!("No controller will replace {pod}. Have its manifest ready to apply again."))
                .run(delete_pod(pod)),
            _ => self.run(delete_pod(pod)),
        }
    }

    /// Commands for a root shell on `node`, and the way in for those who have none.
    pub fn on_node(mut self, node: &str, purpose: &str, lines: impl IntoIterator<Item = String>) -> Self {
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
    fn hostile_names_stay_words() {
        let line = super::command(["systemctl", "stop", "a; $(reboot)\nrm"]);
        assert_eq!(shlex::split(&line).unwrap(), ["systemctl", "stop", r"a; $(reboot)\nrm"]);
        assert_eq!(super::say("one\nreboot").text().lines().count(), 1);
    }
}
