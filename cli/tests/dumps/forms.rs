//! One cluster gives the same findings in every form, and text that is no dump gets its cause.

use serde_json::json;

use crate::{
    layouts::{
        NAMESPACES, OF_THE_API, Print, SNAPSHOT, cluster_info, joined, json, list, must_gather, objects,
        support_bundle, yaml,
    },
    pack::{gzip, tar, zip},
    run::{Files, Run, check, check_one, file, run},
};

#[track_caller]
fn assert_whole(run: &Run) {
    assert_eq!(run.findings("kind"), OF_THE_API);
    assert!(run.json()["coverage"]["nodes"] == 2 && !run.has_gap("get pods"), "{run:?}");
}

fn nodes_and_pods(print: Print) -> [String; 2] {
    ["Node", "Pod"].map(|kind| print(&list(&objects(kind))))
}

#[track_caller]
fn assert_opens_however_packed(files: &Files) {
    assert_whole(&check("dump", files));
    let nested = zip(&[file("bundle.tar.gz", gzip(tar(files)))]);
    for archive in [tar(files), gzip(tar(files)), zip(files), nested] {
        assert_whole(&check_one(&archive));
        assert_whole(&check("-", &[file("stdin", &archive)]));
    }
}

#[test]
fn cluster_info_dump_opens_as_text_and_as_a_folder() {
    for (print, extension) in [(json as Print, "json"), (|list| format!("---\n{}", yaml(list)), "yaml")] {
        let files = cluster_info(&NAMESPACES, print, extension);
        assert_whole(&check_one(joined(&files)));
        assert_opens_however_packed(&files);
    }
}

#[test]
fn a_support_bundle_opens() {
    assert_opens_however_packed(&support_bundle(false));
    assert_whole(&check("dump", &support_bundle(true)));
    assert_whole(&check("dump/cluster-resources", &support_bundle(true)));
}

#[test]
fn a_must_gather_opens() {
    assert_opens_however_packed(&must_gather(&NAMESPACES));
}

#[test]
fn a_snapshot_opens_compressed_and_beside_other_files() {
    let plain = check_one(SNAPSHOT).json();
    let with_notes =
        [file("notes.txt", "port 80 is dead"), file("._cluster.json", [0]), file("cluster.json", SNAPSHOT)];
    for packed in [gzip(SNAPSHOT), zip(&with_notes)] {
        assert_eq!(check_one(packed).json(), plain);
    }
}

#[test]
fn two_snapshots_are_not_mixed() {
    let files = [file("dump/before.json", SNAPSHOT), file("dump/after.json", SNAPSHOT)];
    for paths in ["dump", "dump/before.json --from dump/after.json"] {
        check(paths, &files).assert_refused("portdrift diff");
    }
}

#[test]
fn several_files_are_one_cluster() {
    let ([nodes, _], [_, pods]) = (nodes_and_pods(json), nodes_and_pods(yaml));
    let files = [file("dump/a.txt", nodes), file("dump/b.gz", gzip(pods))];
    for paths in ["dump/a.txt --from dump/b.gz", "dump/b.gz --from dump/a.txt --from dump/b.gz", "dump"] {
        assert_whole(&check(paths, &files));
    }
    check("dump/a.txt --from lost.json", &files).assert_refused("cannot audit lost.json: ");
}

#[test]
fn a_pod_that_a_later_file_shows_bound_does_not_wait() {
    let mut later = objects("Pod");
    for pod in later.iter_mut().filter(|pod| pod["metadata"]["name"] == "sessions") {
        (pod["spec"]["nodeName"], pod["status"]) = (json!("n2"), json!({"phase": "Running"}));
    }
    let files = [file("early", json(&list(&objects("Node,Pod")))), file("late", json(&list(&later)))];
    for paths in ["early --from late", "late --from early"] {
        assert_eq!(check(paths, &files).findings("kind"), ["SchedulerStalePorts"]);
    }
}

#[test]
fn lists_that_were_joined_open() {
    let (as_json, as_yaml) = (nodes_and_pods(json), nodes_and_pods(yaml));
    for nodes in [&as_json[0], &as_yaml[0]] {
        for pods in [&as_json[1], &as_yaml[1]] {
            for between in ["", "---\n", "\n$ kubectl get pods -A\n", "\u{feff}"] {
                assert_whole(&check_one(format!("{nodes}{between}{pods}")));
            }
        }
    }
}

#[test]
fn what_a_terminal_shows_around_a_list_is_passed_over() {
    for print in [json as Print, yaml] {
        let dump = print(&list(&objects("Node,Pod")));
        for (above, below) in [
            ("Warning: v1 ComponentStatus is deprecated in v1.19+\n", ""),
            ("E0412 10:01:02.000003   4242 memcache.go:287] couldn't get resource list for metrics.k8s.io\n", ""),
            ("[ops@bastion ~]$ kubectl get nodes,pods -A\n", ""),
            ("Here is the dump:\n\n```\n", "```\n"),
        ] {
            assert_whole(&check_one(format!("{above}{dump}{below}")));
        }
    }
}

#[test]
fn the_text_of_describe_gets_the_command_to_run() {
    let pod = "Name:             web\nNamespace:        shop\nLabels:           app=web\n                  tier=front\n\
               Containers:\n  app:\n    Port:  80/TCP\nEvents:\n  Type     Reason\n  ----     ------\n";
    let of_old_kubectl = "Name:\t\tn1\nRoles:\t\t<none>\nCapacity:\n cpu:\t2\n";
    for text in [pod, &pod.repeat(2), of_old_kubectl, &format!("$ kubectl describe pod web\n{pod}")] {
        let files = [file("text", text), file("snapshot", SNAPSHOT)];
        check("text", &files).assert_refused("this is the text of `kubectl describe`");
        check("text", &files).assert_refused("`kubectl get nodes,pods -A -o json`");
        run("why -f text --from snapshot", &files).assert_refused("Use `kubectl get -o yaml`");
    }
}

#[test]
fn a_paste_that_lost_its_indentation_is_told_so() {
    let flat = |text: String| text.lines().map(|line| format!("{}\n", line.trim_start())).collect::<String>();
    let dump = list(&objects("Node,Pod"));
    check_one(flat(yaml(&dump))).assert_refused("lost its indentation");
    assert_whole(&check_one(flat(json(&dump))));

    let in_part = check_one("kind: Node\nmetadata:\n  name: n1\n  labels:\n  name: web\n");
    in_part.assert_refused("the key `name` appears a second time at line 5");
    assert!(!in_part.stderr.contains("DuplicateKeyPolicy"));
}

#[test]
fn an_error_gives_the_line_of_the_whole_file() {
    check_one("Warning: old\n{\"kind\": \"List\", \"items\": []}\n---\n{\"kind\": Node}\n")
        .assert_refused("at line 4,");
}

#[test]
fn an_archive_that_cannot_be_opened_gets_its_cause() {
    let files = support_bundle(false);
    for archive in [gzip(tar(&files)), zip(&files), gzip(SNAPSHOT), tar(&files)] {
        check_one(&archive[..archive.len() / 2 - 1]).assert_refused("cut off");
    }
    check_one(b"\xfd7zXZ\0").assert_refused("packed with xz. Please unpack it first");
    check_one(zip(&[file("notes.txt", "hello")])).assert_refused("has no nodes");
}

#[test]
fn a_name_in_an_archive_cannot_drive_the_terminal() {
    let refused = check_one(tar(&[file("\x1b[2J/nodes.json", "{")]));
    refused.assert_refused(r"\u{1b}[2J/nodes.json");
    assert!(!refused.stderr.contains('\x1b'));
}
