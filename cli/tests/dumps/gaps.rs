//! What a dump lacks is a gap, and never grounds for a finding.

use serde_json::{Value, json};

use crate::{
    layouts::{
        NAMESPACES, OF_THE_API, SNAPSHOT, cluster_info, joined, json, list, must_gather, objects, objects_in,
        support_bundle, typed_list,
    },
    run::{Run, check, check_one, file, run},
};

const EVERY_KIND: &str = "Node,Namespace,Service,Deployment,DaemonSet,PortReport,Pod";

fn check_list(items: &[Value]) -> Run {
    check_one(json(&list(items)))
}

/// The pod that holds the port may be among those that are left out.
#[track_caller]
fn assert_scheduler_is_not_accused(run: &Run, gap: &str) {
    assert!(run.findings("kind").iter().all(|kind| !kind.starts_with("Scheduler")), "{run:?}");
    run.assert_gap(gap);
}

#[test]
fn leaving_out_any_kind_or_namespace_or_node_adds_no_finding() {
    let all = objects(EVERY_KIND);
    let whole = check_list(&all).findings("id");
    assert_eq!(whole.len(), 6);
    let assert_adds_none = |is_left_out: &dyn Fn(&Value) -> bool| {
        let run = check_list(&all.iter().filter(|item| !is_left_out(item)).cloned().collect::<Vec<_>>());
        assert!(run.findings("id").iter().all(|id| whole.contains(id)), "{run:?}");
    };
    for kind in EVERY_KIND.split(',').skip(1) {
        assert_adds_none(&|item| item["kind"] == kind);
    }
    for namespace in ["shop", "portdrift"] {
        assert_adds_none(&|item| item["metadata"]["namespace"] == namespace);
    }
    for node in ["n1", "n2"] {
        assert_adds_none(&|item| item["kind"] == "Node" && item["metadata"]["name"] == node);
    }
}

#[test]
fn nodes_alone_open() {
    let run = check_list(&objects("Node"));
    assert_eq!((run.findings("kind").len(), &run.json()["coverage"]["nodes"]), (0, &json!(2)));
    run.assert_gap("the file has no pods. To get them all, run `kubectl get pods -A -o json`");
}

#[test]
fn pods_alone_get_the_command_that_adds_the_nodes() {
    check_list(&objects("Pod")).assert_refused("`kubectl get nodes -o json` with another --from");
}

#[test]
fn the_pods_of_some_namespaces_do_not_show_that_a_port_is_free() {
    let dump = json(&list(&[objects("Node"), objects_in("shop", "Pod")].concat()));
    let of_shop = check_one(&dump);
    assert_scheduler_is_not_accused(&of_shop, "has only the pods of the namespace shop");
    assert_eq!(of_shop.findings("kind"), ["PortsExhausted"], "its holder is in the file");
    let why = run("why shop/ingress-7b95848f89-95tgz -o json --from dump", &[file("dump", &dump)]).json();
    assert_eq!(why["verdict"], "NotChecked");
    assert!(why["conclusion"].as_str().unwrap().contains("only the pods of the namespace shop"), "{why}");

    let without_a = cluster_info(&["kube-system", "portdrift", "shop"], json, "json");
    assert_scheduler_is_not_accused(&check_one(joined(&without_a)), "pods of the namespaces portdrift, shop");
    assert_scheduler_is_not_accused(&check("dump", &without_a), "has only the pods of");
    let gathered = must_gather(&["default", "kube-system", "portdrift", "shop"]);
    assert_scheduler_is_not_accused(&check("dump", &gathered), "has only the pods of");
}

#[test]
fn a_namespace_that_a_bundle_lost_is_named() {
    let mut files = support_bundle(false);
    let at = files.iter().position(|(path, _)| path.ends_with("pods/portdrift.json")).unwrap();
    files[at].1.truncate(900);
    assert_scheduler_is_not_accused(
        &check("dump", &files),
        "pods/portdrift.json could not be read: the file is cut off",
    );
    files.remove(at);
    assert_scheduler_is_not_accused(&check("dump", &files), "lacks the pods of the namespace portdrift");
}

#[test]
fn a_dump_that_stops_early_may_lack_pods() {
    let text = joined(&cluster_info(&NAMESPACES, json, "json"));
    assert_scheduler_is_not_accused(&check_one(&text[..text.len() - 20]), "stops early");
    let failed = [&text[..], b"Error from server (Forbidden): events is forbidden\n"].concat();
    assert_scheduler_is_not_accused(&check_one(failed), "stops early");
}

#[test]
fn one_page_of_a_list_is_not_the_whole() {
    let mut pods = typed_list("Pod", objects("Pod"));
    let check = |pods: &Value| check_one(json(&list(&objects("Node"))) + &json(pods));
    assert_eq!(check(&pods).findings("kind"), OF_THE_API);
    pods["metadata"]["continue"] = json!("eyJ2IjoibWV0YS");
    assert_scheduler_is_not_accused(&check(&pods), "one page of the pods");
}

#[test]
fn a_node_that_is_left_out_is_not_one_that_the_scheduler_made_up() {
    let run = check_list(&[&objects("Node")[..1], &objects("Pod")].concat());
    assert_eq!(run.findings("kind"), [""; 0]);
    run.assert_gap("lacks the node n2, to which pods are bound");
}

#[test]
fn a_few_nodes_of_a_large_cluster_do_not_make_its_ttl_wrong() {
    let mut nodes = objects("Node");
    nodes[0]["metadata"]["annotations"] = json!({"node.alpha.kubernetes.io/ttl": "60"});
    let is_found = |run: Run| run.findings("kind").contains(&"NodeAnnotationStale".to_owned());
    assert!(is_found(check_list(&[nodes.clone(), objects("Pod")].concat())));
    assert!(!is_found(check_list(&nodes)));
    check_one(json(&nodes[0])).assert_gap("has a single node");
}

#[test]
fn a_kind_that_is_not_listed_is_not_taken_as_empty() {
    let (with, without) = (check_list(&objects("Node,Pod,Service")), check_list(&objects("Node,Pod")));
    assert!(!with.has_gap("services"));
    without.assert_gap("the file has no Services");
    with.assert_gap("the file has no EndpointSlices");
    check_one(SNAPSHOT).assert_gap("the snapshot has no EndpointSlices");

    let in_part = json(&list(&objects("Node,Pod"))) + &json(&list(&objects_in("portdrift", "Service")));
    check_one(in_part).assert_gap("has only the Services of the namespace portdrift");
}

#[test]
fn a_dump_whose_workloads_count_more_pods_than_it_has_was_filtered() {
    let pods = objects("Pod");
    let count = |prefix: &str| {
        let is_of_workload = |pod: &&Value| pod["metadata"]["name"].as_str().unwrap().starts_with(prefix);
        pods.iter().filter(is_of_workload).count()
    };
    let workload = |kind: &str, namespace: &str, name: &str, status: Value| {
        let metadata = json!({"namespace": namespace, "name": name, "labels": {"pod-template-hash": "7b95848f89"}});
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "status": status})
    };
    let workloads = |more: usize| {
        let (ingress, agents) = (count("ingress-") + more, count("portdrift-agent-") + more);
        [
            workload("Deployment", "shop", "ingress", json!({"replicas": ingress})),
            workload("ReplicaSet", "shop", "ingress-7b95848f89", json!({"replicas": ingress})),
            workload("DaemonSet", "portdrift", "portdrift-agent", json!({"currentNumberScheduled": agents})),
            workload("StatefulSet", "bank", "ledger", json!({"replicas": more})),
        ]
    };
    let whole = check_list(&[objects("Node,Pod"), workloads(0).into()].concat());
    assert_eq!(whole.findings("kind"), OF_THE_API);
    assert!(!whole.has_gap("filtered"));

    for workload in workloads(1) {
        let kind = workload["kind"].as_str().unwrap();
        let in_one_list = check_list(&[objects("Node,Pod"), vec![workload.clone()]].concat());
        assert_scheduler_is_not_accused(
            &in_one_list,
            "counts, so it may be filtered. To get them all, run `kubectl get pods -A -o json`",
        );
        let in_its_own = json(&list(&objects("Node,Pod"))) + &json(&typed_list(kind, vec![workload.clone()]));
        assert_scheduler_is_not_accused(&check_one(in_its_own), "may be filtered");
    }
}
