//! The ignore file and the baseline, as people type and save them.

use serde_json::json;

use crate::{
    gate::{host_port, node_with_listener, workload},
    run::{Run, file, run},
};

/// A DaemonSet takes the port 53/TCP, while a daemon holds `held`.
fn judge(held: u16, flag: &str, content: &str) -> Run {
    let dump = json!({"kind": "List", "items": node_with_listener("named", "0.0.0.0", held)}).to_string();
    let manifest = workload("DaemonSet", "dns", host_port(53)).to_string();
    run(
        &format!("check -o json --from dump -f m {flag} file"),
        &[file("dump", dump), file("m", manifest), file("file", content)],
    )
}

#[test]
fn an_ignore_rule_takes_ports_with_a_protocol_and_in_a_list() {
    let is_ignored = |ports: &str| {
        judge(53, "--ignore-file", &format!("ignore:\n- ports: {ports}\n  reason: known\n")).findings("kind").is_empty()
    };
    for ports in ["53", "'53'", "53/TCP", "53/tcp", "50-60/TCP", "[22, 53/TCP]"] {
        assert!(is_ignored(ports), "{ports}");
    }
    for ports in ["53/UDP", "54", "[22, 53/UDP]"] {
        assert!(!is_ignored(ports), "{ports}");
    }
    judge(53, "--ignore-file", "ignore: [{ports: dns, reason: a}]").assert_refused("ignore[0].ports");
}

#[test]
fn every_kind_of_line_end_gives_the_same_result() {
    for line_end in ["\n", "\r\n", "\r"] {
        let saved = |text: &str| text.replace('\n', line_end);
        let baseline =
            |port| judge(22, "--baseline", &saved(&format!("# Ours\nbaseline:\n- ports:\n  - 22\n  - {port}\n")));
        assert_eq!(baseline(53).findings("kind"), [""; 0], "{line_end:?}");
        assert_eq!(baseline(54).findings("kind"), ["UnexpectedListener"], "{line_end:?}");
        let rules = saved("# Ours\nignore:\n- ports: 53\n  reason: known\n");
        assert_eq!(judge(53, "--ignore-file", &rules).json()["ignored"], 1, "{line_end:?}");
    }
}

#[test]
fn a_mistake_from_pasting_is_named_in_every_kind_of_file() {
    for (text, cause) in [
        ("```yaml\nignore: []\n```\n", "line 1: the file has a Markdown fence"),
        ("a:\u{a0}b\nc: d\n", "no-break space"),
        ("a:\n\tb: c\n", "indented with a tab"),
    ] {
        for flag in ["--ignore-file", "--baseline", "-f"] {
            judge(53, flag, text).assert_refused(cause);
        }
    }
}
