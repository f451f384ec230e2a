//! The binary on files as users really save them. No cluster is needed.

#![allow(clippy::unwrap_used)]

use std::{io::Write, process::Command};

use serde_json::Value;
use tempfile::NamedTempFile;

/// The state of kubernetes/kubernetes#66568, as the kubectl of 1.11 prints it.
const DUMP: &str = "apiVersion: v1
items:
- kind: Node
  metadata: {name: n1, creationTimestamp: 2018-07-01T00:00:00Z}
  status: {conditions: [{type: Ready, status: 'True'}], allocatable: {cpu: '2', pods: '110'}, nodeInfo: {kubeletVersion: v1.11.0}}
- kind: Pod
  metadata: {name: web, namespace: shop, creationTimestamp: 2018-07-24T00:00:00Z}
  spec:
    hostNetwork: true
    containers: [{name: web, ports: [{containerPort: 80, hostPort: 80, protocol: TCP}]}]
  status:
    phase: Pending
    conditions:
    - type: PodScheduled
      status: 'False'
      reason: Unschedulable
      lastProbeTime: null
      message: '0/1 nodes are available: 1 node(s) didn''t have free ports for the requested pod ports.'
- kind: Pod
  metadata: {name: dns, namespace: kube-system}
kind: List
";

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

/// The exit status, and all that was printed. Each `{}` is the next file.
fn run(args: &str, files: &[&NamedTempFile]) -> (i32, String) {
    let mut paths = files.iter().map(|file| file.path().as_os_str());
    let args = args.split(' ').map(|arg| if arg == "{}" { paths.next().unwrap() } else { arg.as_ref() });
    let output = Command::new(env!("CARGO_BIN_EXE_portdrift")).args(args).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_refused(args: &str, files: &[&NamedTempFile], cause: &str) {
    let (status, output) = run(args, files);
    assert!(status == 2 && output.contains(cause), "{status}: {output}");
}

#[test]
fn a_dump_gives_the_same_audit_however_it_was_saved() {
    let list: Value = serde_saphyr::from_str(DUMP).unwrap();
    let items = list["items"].as_array().unwrap();
    let documents =
        |separator: &str| items.iter().map(|item| format!("{item:#}\n")).collect::<Vec<_>>().join(separator);
    let (status, clean) = run("check --from {}", &[&file(DUMP)]);
    assert!(status == 1 && clean.starts_with("CRITICAL SchedulerStalePorts on n1 (suspected)"), "{clean}");
    for text in [DUMP.to_owned(), format!("{list:#}"), documents(""), format!("---\n{}---\n", documents("---\n"))] {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [text.into_bytes(), windows.into_bytes(), utf16] {
            assert_eq!(run("check --from {}", &[&file(saved)]), (1, clean.clone()));
        }
    }
}

#[test]
fn a_file_that_is_no_dump_gets_its_cause_and_what_to_supply() {
    let json = serde_saphyr::from_str::<Value>(DUMP).unwrap().to_string();
    for (content, cause) in [
        (&json[..json.len() / 2], "cut off"),
        (DUMP.trim_end_matches("kind: List\n"), "cut off"),
        ("Name:   web\nNamespace:  shop\n", "kubectl describe"),
        ("NAME   READY   STATUS\nweb    0/1     Pending\n", "kubectl get nodes,pods -A"),
        ("", "no nodes"),
        (&DUMP.replace("name: web, namespace", "namespace"), "a Pod has no metadata.name"),
        (&DUMP.replace("hostPort: 80", "hostPort: eighty"), "Pod shop/web: spec.containers[0].ports[0].hostPort"),
        (r#"{"kind": "Snapshot", "format": 2, "items": []}"#, "upgrade portdrift"),
    ] {
        assert_refused("check --from {}", &[&file(content)], cause);
    }
}

#[test]
fn a_file_over_the_limit_is_refused_by_its_size() {
    let sparse = file("");
    sparse.as_file().set_len(9 << 30).unwrap();
    assert_refused("check --from {}", &[&sparse], "over the limit of 8192 MiB");
}

#[test]
fn a_bad_manifest_gets_the_place_and_the_cause() {
    let pod = |spec: &str| format!("apiVersion: v1\nkind: Pod\nmetadata: {{name: a}}\nspec: {spec}\n");
    for (manifest, cause) in [
        (
            pod("{containers: [{name: a, resources: {requests: {cpu: 1GB}}}]}"),
            "spec.containers[0].resources.requests.cpu",
        ),
        (pod("{containers: [{name: a}], nodeSelecter: {a: b}}"), "spec.nodeSelecter: there is no such field"),
        (pod("{containers: [{name: a, resources: {requests: {cpu: 0.5}}}], toleratons: [{}]}"), "spec.toleratons"),
        (pod("{containers: [}"), "line 4"),
        (
            "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec: {replicas: 1}\n".to_owned(),
            "document 1 (Deployment a): spec.template.spec: this field is missing",
        ),
        (pod("{containers: [{name: a}]}").replace("metadata: {name: a}", ""), "metadata.name: this field is required"),
        ("apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n".to_owned(), "nothing that makes pods"),
    ] {
        assert_refused("why -f {} --from {}", &[&file(manifest), &file(DUMP)], cause);
    }
}

#[test]
fn a_manifests_limit_is_its_request() {
    let manifest = file(
        "apiVersion: batch/v1\nkind: CronJob\nmetadata: {name: a}\nspec: {schedule: '@daily', jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: a, image: a, resources: {limits: {cpu: 2.5}}}]}}}}}\n",
    );
    let (status, output) = run("why -f {} --from {}", &[&manifest, &file(DUMP)]);
    assert!(status == 0 && output.contains("requests 2500m cpu; the node has 2, of which 2 is free"), "{output}");
}

#[test]
fn an_ignore_file_accepts_a_finding_and_names_its_own_mistakes() {
    let (args, dump) = ("check --ignore-file {} --from {}", file(DUMP));
    let (status, output) = run(
        args,
        &[&file("ignore:\n- {kind: SchedulerStalePorts, ports: 80, reason: known, expires: 2999-01-01}"), &dump],
    );
    assert!(status == 0 && output.contains("1 ignored"), "{output}");
    assert_eq!(run(args, &[&file("# nothing yet\n"), &dump]).0, 1);
    for (rule, cause) in [
        ("{kinds: PortSquatted, reason: a}", "`kinds`"),
        ("{kind: PortSquated, reason: a}", "`PortSquated`"),
        ("{ports: 80}", "`reason`"),
        ("{reason: a}", "needs a kind"),
        ("{namespace: , reason: a}", "ignore[0].namespace: give it a value"),
        ("{expires: 31/01/2027, reason: a}", "such as 2027-01-31"),
    ] {
        assert_refused(args, &[&file(format!("ignore: [{rule}]")), &dump], cause);
    }
}

#[test]
fn text_in_a_file_cannot_drive_the_terminal() {
    let (_, output) = run("check --from {}", &[&file(DUMP.replace("name: web,", r#"name: "web\e[2J","#))]);
    assert!(output.contains(r"shop/web\u{1b}[2J") && !output.contains('\x1b'), "{output}");
}

/// Recorded in the lab. Every later release must open it whole.
#[test]
fn a_snapshot_of_the_first_release_gives_its_findings() {
    let (status, output) = run("check -o json --from {}", &[&file(include_str!("old-snapshot.json"))]);
    let drift: Value = serde_json::from_str(&output).unwrap();
    let kinds: Vec<_> = drift["findings"].as_array().unwrap().iter().map(|finding| &finding["kind"]).collect();
    let expected = [
        "SchedulerStalePorts",
        "LeakedMapping",
        "PortSquatted",
        "ListenerShadowed",
        "PortsExhausted",
        "UndeclaredPort",
    ];
    assert_eq!(kinds, expected);
    assert_eq!((status, &drift["coverage"]["audited"]), (1, &2.into()));
    let gaps: Vec<_> = drift["coverage"]["gaps"].as_array().unwrap().iter().map(|gap| &gap["source"]).collect();
    assert_eq!(gaps, ["api", "firewall", "firewall"], "its release read no EndpointSlice and no firewall");
}

#[test]
fn an_old_dump_is_judged_at_its_own_time() {
    let status = |deadline: &str| {
        let holder = format!(
            "- kind: Pod\n  metadata: {{name: old, namespace: shop, deletionTimestamp: {deadline}}}\n  \
             spec: {{nodeName: n1, containers: [{{ports: [{{hostPort: 80}}]}}]}}\nkind: List"
        );
        run("check --from {}", &[&file(DUMP.replace("kind: List", &holder))]).0
    };
    assert_eq!((status("2018-07-24T00:00:28Z"), status("2018-07-23T23:00:00Z")), (0, 1));
}
