//! Writes shell for bash and dash: commands in which every word stays a word, and the checks that guard them.

use portdrift_cluster::{Node, Pod};
use portdrift_model::{Process, Socket, SocketState, printable};

/// One line of shell in which every word stays a word.
pub(crate) fn command<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let words: Vec<_> = words.into_iter().map(|word| printable(word.as_ref())).collect();
    // Quoting fails only on NUL, which `printable` has escaped.
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// A reason not to act.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guard {
    /// A command that succeeds when the reason holds, or when that cannot be checked.
    refuses: String,
    reason: String,
}

impl Guard {
    pub fn new(refuses: impl Into<String>, reason: impl Into<String>) -> Self {
        Self { refuses: refuses.into(), reason: reason.into() }
    }

    /// Refuses unless the output of `pipeline` has a line that matches the basic regular expression `pattern`.
    pub fn unless_printed(pipeline: &str, pattern: &str, reason: impl Into<String>) -> Self {
        Self::new(format!("! {pipeline} | {}", command(["grep", "-q", "-e", pattern])), reason)
    }

    /// The boot id tells machines apart, even in clusters that use the same names and addresses. The address tells
    /// apart the nodes that share a kernel, as kind's do.
    pub fn unless_on(node: &Node) -> Self {
        let place = match node.machine.address {
            Some(address) => format!(r#"[ -z "$(ip -o address show to {address})" ]"#),
            None => format!(r#"[ "$(uname -n)" != {} ]"#, command([&node.name])),
        };
        let Some(boot_id) = &node.machine.boot_id else {
            return Self::new(place, format!("this is not {}", node.name));
        };
        let boot = format!(r#"[ "$(cat /proc/sys/kernel/random/boot_id)" != {} ]"#, command([boot_id]));
        Self::new(format!("{boot} ||\n   {place}"), format!("this is not {}, or it has rebooted", node.name))
    }

    /// A pod that is made again has the same name and another UID.
    pub fn unless_same(pod: &Pod) -> Self {
        let get = command(["kubectl", "-n", pod.namespace(), "get", "pod", &pod.name]);
        Self::unless_uid(&get, &pod.uid, format!("{pod} is gone, or is a new pod"))
    }

    /// For a command that changes the Node object.
    pub fn unless_same_node(node: &Node) -> Self {
        let get = command(["kubectl", "get", "node", &node.name]);
        Self::unless_uid(&get, &node.uid, format!("{} is gone, or is a new node", node.name))
    }

    fn unless_uid(get: &str, uid: &str, reason: String) -> Self {
        Self::new(format!(r#"[ "$({get} -o 'jsonpath={{.metadata.uid}}')" != {} ]"#, command([uid])), reason)
    }

    /// A pid is used again, so the process must still have the socket. `None` if that cannot be checked.
    pub fn unless_holding(process: &Process, socket: &Socket) -> Option<Self> {
        let (pid, port) = (process.pid, socket.port);
        let states = match socket.state {
            SocketState::Listening => "l",
            SocketState::Connected => "a",
            // Most versions of ss do not list such a socket. A name may hold spaces, so fields count from its end.
            SocketState::Bound => {
                let started = format!("sed 's/.*) //' /proc/{pid}/stat 2>/dev/null | cut -d' ' -f20");
                let refuses = format!(r#"[ "$({started})" != {} ]"#, process.started?);
                return Some(Self::new(refuses, format!("process {pid} has ended")));
            }
        };
        let listing = format!("ss -{states}np --{} sport = :{}", port.protocol, port.number).to_lowercase();
        Some(Self::unless_printed(&listing, &format!("pid={pid},"), format!("process {pid} no longer holds {port}")))
    }

    fn complaint(&self) -> String {
        command(["echo", &format!("Nothing was done: {}.", self.reason)])
    }
}

/// One statement that runs `lines` only if no guard refuses. It never calls `exit`, which would close the user's shell.
pub(crate) fn guarded(guards: &[Guard], lines: impl IntoIterator<Item = String>) -> String {
    let mut statement = Vec::new();
    for alike in guards.chunk_by(|a, b| a.reason == b.reason) {
        let keyword = if statement.is_empty() { "if" } else { "elif" };
        let refusals: Vec<_> = alike.iter().map(|guard| guard.refuses.as_str()).collect();
        statement.push(format!("{keyword} {}; then", refusals.join(" ||\n     ")));
        statement.push(format!("  {}", alike[0].complaint()));
    }
    statement.push("else".to_owned());
    statement.extend(lines.into_iter().map(|line| format!("  {}", line.replace('\n', "\n  "))));
    statement.push("fi".to_owned());
    statement.join("\n")
}

/// The same on one line, for advice that is a single line.
pub(crate) fn guarded_inline(guard: &Guard, line: &str) -> String {
    format!("if {}; then {}; else {line}; fi", guard.refuses, guard.complaint())
}

/// Splits a script into its comments and statements. A guarded statement stays whole.
pub(crate) fn statements(script: &str) -> Vec<&str> {
    let is_continuation =
        |rest: &str| [" ", "elif ", "else\n", "fi\n"].iter().any(|it| rest.starts_with(it)) || rest == "fi";
    let (mut parts, mut start) = (Vec::new(), 0);
    for (at, _) in script.match_indices('\n').filter(|(at, _)| !is_continuation(&script[at + 1..])) {
        parts.push(&script[start..at]);
        start = at + 1;
    }
    parts.extend(Some(&script[start..]).filter(|last| !last.is_empty()));
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hostile_names_stay_words() {
        let line = command(["systemctl", "stop", "a; $(reboot)\nrm"]);
        assert_eq!(shlex::split(&line).unwrap(), ["systemctl", "stop", r"a; $(reboot)\nrm"]);
    }

    #[test]
    fn a_guarded_statement_is_not_split() {
        let guards = [Guard::new("a ||\n   b", "one"), Guard::new("c", "two")];
        let statement = guarded(&guards, [guarded(&guards, ["stop".to_owned()])]);
        let script = format!("# why\n{statement}\nfind\n{statement}");
        assert_eq!(statements(&script), ["# why", &statement, "find", &statement]);
    }
}
