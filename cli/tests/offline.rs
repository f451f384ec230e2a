//! The commands on a recorded cluster, and on settings that are wrong before any cluster is reached.

#![allow(clippy::unwrap_used)]

use std::{fs, net::TcpListener, process::Command};

use serde_json::{Value, json};

const SNAPSHOT: &str = include_str!("old-snapshot.json");

#[derive(Debug)]
struct Run {
    status: i32,
    stdout: String,
    stderr: String,
}

impl Run {
    #[track_caller]
    fn json(&self) -> Value {
        assert!(self.status < 2, "{self:?}");
        serde_json::from_str(&self.stdout).unwrap()
    }

    fn last_line(&self) -> &str {
        self.stdout.lines().last().unwrap_or_default()
    }

    #[track_caller]
    fn assert_refused(&self, causes: &[&str]) {
        assert!(self.status == 2 && self.stdout.is_empty(), "{self:?}");
        assert!(causes.iter().all(|cause| self.stderr.contains(cause)), "{causes:?} in {self:?}");
    }
}

/// Runs the binary in a folder that holds `files`. `KUBECONFIG` names the file `config`.
fn run(args: &str, files: &[(&str, &str)]) -> Run {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let output = Command::new(env!("CARGO_BIN_EXE_portdrift"))
        .args(args.split(' '))
        .current_dir(&folder)
        .env_clear()
        .env("KUBECONFIG", folder.path().join("config"))
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Run { status: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// The snapshot, after `change` to the status of n1's report.
fn with_report(change: impl FnOnce(&mut Value)) -> String {
    let mut snapshot: Value = serde_json::from_str(SNAPSHOT).unwrap();
    let mut items = snapshot["items"].as_array_mut().unwrap().iter_mut();
    change(&mut items.find(|item| item["kind"] == "PortReport" && item["metadata"]["name"] == "n1").unwrap()["status"]);
    snapshot.to_string()
}

fn check(snapshot: &str) -> Value {
    run("check -o json --from snapshot", &[("snapshot", snapshot)]).json()
}

fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a Value> {
    list.as_array().unwrap().iter().map(|entry| &entry[field]).collect()
}

#[test]
fn a_source_of_a_later_release_costs_nothing_else() {
    let later = json!({"name": "ebpf", "state": "ok"});
    let drift = check(&with_report(|status| status["sources"].as_array_mut().unwrap().push(later)));

    assert_eq!(drift["coverage"], check(SNAPSHOT)["coverage"]);
    assert_eq!(each(&drift["findings"], "id"), each(&check(SNAPSHOT)["findings"], "id"));
}

#[test]
fn a_report_that_cannot_be_used_costs_only_its_node() {
    let malformed = with_report(|status| status["listeners"][0]["address"] = json!("not an address"));
    for snapshot in [malformed, with_report(|status| status["format"] = json!(99))] {
        let drift = check(&snapshot);

        assert_eq!(drift["coverage"]["audited"], 1);
        assert_eq!(drift["coverage"]["gaps"][2], check(SNAPSHOT)["coverage"]["gaps"][2]);
        assert_eq!(each(&drift["coverage"]["gaps"], "node")[1..], ["n1", "n2"]);
        assert_eq!(drift["coverage"]["gaps"][1]["source"], "report");
        assert!(each(&drift["findings"], "kind").contains(&&json!("PortSquatted")), "n2 is still audited");
    }
}

/// `kubectl get all,nodes -A` lists the agents' DaemonSet and pods, and no PortReport.
#[test]
fn a_dump_without_reports_does_not_call_the_agents_silent() {
    let labels = json!({"app.kubernetes.io/name": "portdrift", "app.kubernetes.io/component": "agent"});
    let (installed, restarted) = ("2026-01-01T00:00:00Z", "2026-02-01T00:00:00Z");
    let ready = json!([{"type": "Ready", "status": "True", "lastTransitionTime": installed}]);
    let containers = json!([{"name": "app"}]);
    let dump = json!({"apiVersion": "v1", "kind": "List", "items": [
        {"kind": "Node", "metadata": {"name": "n1", "creationTimestamp": installed}, "status": {"conditions": ready}},
        {
            "kind": "DaemonSet",
            "metadata": {"name": "agent", "namespace": "portdrift", "creationTimestamp": installed},
            "spec": {"template": {"metadata": {"labels": labels}, "spec": {"containers": containers}}},
        },
        {
            "kind": "Pod",
            "metadata": {"name": "agent-a", "namespace": "portdrift", "labels": labels, "creationTimestamp": installed},
            "spec": {"nodeName": "n1", "containers": containers},
            "status": {"phase": "Running", "conditions": ready},
        },
        {
            "kind": "Pod",
            "metadata": {"name": "dns", "namespace": "kube-system", "creationTimestamp": restarted},
            "spec": {"nodeName": "n1", "containers": containers},
        },
    ]});

    let text = run("check --from dump", &[("dump", &dump.to_string())]);

    assert_eq!(text.status, 0, "{}", text.stdout);
    assert!(text.last_line().starts_with("No drift in what could be read"), "{}", text.stdout);
    assert!(text.last_line().ends_with("Ports read on 0 of 1 node; 1 not audited."), "{}", text.stdout);
}

#[test]
fn one_nat_flush_is_one_group_and_is_shown_once() {
    let flushed = with_report(|status| status["mappings"] = json!([]));
    let drift = check(&flushed);
    let findings = drift["findings"].as_array().unwrap().iter();
    let missing: Value = findings.filter(|finding| finding["kind"] == "MissingMapping").cloned().collect();
    assert_eq!(each(&missing, "node"), ["n1"; 3]);

    let text = run("check --from snapshot", &[("snapshot", &flushed)]).stdout;
    assert_eq!(text.matches("CRITICAL MissingMapping").count(), 1, "{text}");
    let group = drift["groups"].as_array().unwrap().iter().find(|group| group["id"] == missing[0]["group"]).unwrap();
    assert_eq!(each(&missing, "group"), [&group["id"]; 3]);
    assert_eq!([&group["findings"], &group["pods"], &group["nodes"]], [3, 3, 1]);
}

#[test]
fn the_list_of_ignored_findings_says_that_others_are_open() {
    let text = run("check --show-ignored --from snapshot", &[("snapshot", SNAPSHOT)]);

    assert_eq!(text.status, 1);
    assert!(text.last_line().contains("5 findings") && !text.stdout.contains("No drift"), "{}", text.stdout);
}

#[test]
fn info_findings_are_counted_and_are_listed_only_on_request() {
    let files = [("snapshot", SNAPSHOT)];
    let (plain, all) = (run("check --from snapshot", &files), run("check --show-info --from snapshot", &files));

    assert!(!plain.stdout.contains("INFO ") && plain.last_line().contains("(--show-info lists them)"), "{plain:?}");
    assert!(all.stdout.contains("INFO ") && !all.last_line().contains("--show-info"), "{all:?}");
}

#[test]
fn a_mismatch_that_is_too_new_to_confirm_is_named() {
    let files = [("snapshot", SNAPSHOT)];
    let text = run("check --grace 24h --from snapshot", &files);
    let drift = run("check --grace 24h --from snapshot -o json", &files).json();

    let named = drift["unconfirmedFindings"].as_array().unwrap();
    assert!(!named.is_empty() && drift["unconfirmed"] == named.len(), "{drift}");
    let (_, section) = text.stdout.split_once("Too new to confirm").unwrap();
    assert!(named.iter().all(|finding| section.contains(finding["summary"].as_str().unwrap())), "{section}");
}

#[test]
fn fail_on_and_an_ignore_file_decide_the_exit_status() {
    let rules = "ignore:\n- {ports: 8443-9100, reason: being migrated}\n- {kind: SchedulerStalePorts, reason: known}\n";
    let check =
        |flags| run(&format!("check --from snapshot {flags}"), &[("snapshot", SNAPSHOT), ("ignore.yaml", rules)]);

    assert_eq!(check("--fail-on=critical").status, 1);
    assert_eq!(check("--fail-on=critical --ignore-file ignore.yaml").status, 0);
    assert_eq!(check("--fail-on=warning --ignore-file ignore.yaml").status, 1);
    assert!(check("--ignore-file ignore.yaml --show-ignored").stdout.contains("being migrated"));
}

#[test]
fn a_misspelt_ignore_file_is_an_error_that_names_the_file_and_the_word() {
    for (rule, word) in [("kind: LeakedMaping", "LeakedMaping"), ("namepsace: shop", "namepsace")] {
        let rules = format!("ignore:\n- {{{rule}, reason: x}}\n");
        run("check --from snapshot --ignore-file ignore.yaml", &[("snapshot", SNAPSHOT), ("ignore.yaml", &rules)])
            .assert_refused(&["ignore.yaml", word]);
    }
}

#[test]
fn a_bad_manifest_gets_the_file_the_place_and_the_cause() {
    let pod = |rest: &str| format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: web}}\nspec:\n{rest}");
    let container = |rest: &str| pod(&format!("  containers:\n    - name: app\n      image: app\n{rest}"));
    for (manifest, cause) in [
        (pod("  containers: [\n"), "line "),
        (pod("  hostNetwork: true\n"), "at least one container"),
        (container("  nodeSelecter: {disk: ssd}\n"), "spec.nodeSelecter"),
        (container("      hostPort: 80\n"), ".hostPort: there is no such field"),
        (container("      ports: [{hostPort: http}]\n"), "containers[0].ports[0].hostPort"),
        (container("      ports: [{hostPort: 70000}]\n"), "70000"),
        (container("      resources: {requests: {memory: 1GB}}\n"), "requests.memory"),
        (container("---\nmetadata: {name: db}\n"), "document 2: it has no kind"),
        (String::new(), "no Kubernetes object"),
    ] {
        run("why -f web.yaml --from snapshot", &[("snapshot", SNAPSHOT), ("web.yaml", &manifest)])
            .assert_refused(&["web.yaml", cause]);
    }
}

#[test]
fn a_bad_kubeconfig_is_an_error_that_names_the_cause() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let config = |context: &str, user: &str| {
        format!(
            "current-context: {context}\ncontexts: [{{name: lab, context: {{cluster: lab, user: admin}}}}]\n\
             clusters: [{{name: lab, cluster: {{server: 'https://{closed}', insecure-skip-tls-verify: true}}}}]\n\
             users: [{{name: admin, user: {user}}}]\n"
        )
    };
    for (content, cause) in [
        ("clusters: [".to_owned(), "kubeconfig"),
        (config("gone", "{token: a}"), "gone"),
        (config("lab", "{token: a}"), "refused"),
        (config("lab", "{client-certificate-data: YQ==, client-key: lost.key}"), "lost.key"),
    ] {
        for args in ["check", "check --kubeconfig config"] {
            run(args, &[("config", &content)]).assert_refused(&[cause]);
        }
    }
}

#[test]
fn a_kubeconfig_that_is_named_and_missing_is_an_error() {
    run("check", &[]).assert_refused(&["/config"]);
}

#[test]
fn a_dump_shows_a_failed_sandbox_only_with_its_events() {
    let node = json!({"kind": "Node", "metadata": {"name": "n1"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]}});
    let pod = json!({"kind": "Pod", "metadata": {"namespace": "shop", "name": "web", "uid": "1", "creationTimestamp": "2025-01-01T00:00:00Z"},
        "spec": {"nodeName": "n1", "containers": [{"ports": [{"containerPort": 80, "hostPort": 9000}]}]},
        "status": {"phase": "Pending"}});
    let event = json!({"kind": "Event", "apiVersion": "events.k8s.io/v1", "reason": "FailedCreatePodSandBox",
        "regarding": {"kind": "Pod", "namespace": "shop", "name": "web", "uid": "1"}, "eventTime": null, "deprecatedCount": 2,
        "deprecatedLastTimestamp": "2025-01-01T00:00:20Z", "note": "plugin type=\"portmap\" failed (add): no luck"});
    let check = |items: Value| {
        let dump = json!({"kind": "List", "items": items}).to_string();
        run("check --from dump.json -o json", &[("dump.json", &dump)]).json()
    };
    let (with, without) = (check(json!([node, pod, event])), check(json!([node, pod])));
    let has_gap =
        |drift: &Value| drift["coverage"]["gaps"].as_array().unwrap().iter().any(|it| it["source"] == "events");
    assert_eq!((&with["findings"][0]["kind"], has_gap(&with)), (&json!("MissingMapping"), false));
    assert_eq!((&without["findings"], has_gap(&without)), (&json!([]), true));
}

#[test]
fn an_agent_that_did_not_answer_while_the_snapshot_was_taken_is_a_gap_in_every_command() {
    let unread = |silent_agents: Value| {
        let mut snapshot: Value =
            serde_json::from_str(&with_report(|status| status["observedGeneration"] = json!(0))).unwrap();
        snapshot["silentAgents"] = silent_agents;
        let ask = |command| run(&format!("{command} --from snapshot"), &[("snapshot", &snapshot.to_string())]);
        [
            ask("check").stdout.contains("agent on n1: the agent does not answer scan requests"),
            ask("ports -o json").json()["unreadNodes"] == json!(["n1"]),
            ask("trace n1:10250").stdout.contains("could not be traced on n1: the agent does not answer"),
        ]
    };
    assert_eq!((unread(json!(["n1"])), unread(json!([]))), ([true; 3], [false; 3]));
}
