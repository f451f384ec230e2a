//! The example cluster, laid out as each tool writes it.

use serde_json::{Value, json};

use crate::run::{Files, file};

pub const SNAPSHOT: &str = include_str!("../old-snapshot.json");
pub const NAMESPACES: [&str; 6] = ["default", "kube-node-lease", "kube-public", "kube-system", "portdrift", "shop"];

/// What the example's nodes and pods alone show.
pub const OF_THE_API: [&str; 2] = ["SchedulerStalePorts", "PortsExhausted"];

pub type Print = fn(&Value) -> String;

pub fn json(value: &Value) -> String {
    format!("{value:#}\n")
}

pub fn yaml(value: &Value) -> String {
    serde_saphyr::to_string(value).unwrap()
}

/// `kinds` is such as `Node,Pod`.
pub fn objects(kinds: &str) -> Vec<Value> {
    let snapshot: Value = serde_json::from_str(SNAPSHOT).unwrap();
    let is_wanted = |item: &&Value| kinds.split(',').any(|kind| item["kind"] == kind);
    snapshot["items"].as_array().unwrap().iter().filter(is_wanted).cloned().collect()
}

pub fn objects_in(namespace: &str, kinds: &str) -> Vec<Value> {
    objects(kinds).into_iter().filter(|item| item["metadata"]["namespace"] == namespace).collect()
}

/// As `kubectl get` prints it.
pub fn list(items: &[Value]) -> Value {
    json!({"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}})
}

fn without_kinds(mut items: Vec<Value>) -> Vec<Value> {
    items.iter_mut().for_each(|item| _ = item.as_object_mut().unwrap().remove("kind"));
    items
}

/// As the API server sends it.
pub fn typed_list(kind: &str, items: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "items": without_kinds(items), "kind": format!("{kind}List"), "metadata": {}})
}

/// It looks like a part of the dump, is no UTF-8, and has no newline at its end.
const LOG: &[u8] = b"{\"kind\": \"Node\", \"metadata\": {\"name\": \"n3\"}}\n---\nerror: \xff\n==== END of a line";

/// `kubectl cluster-info dump --output-directory dump`. Joined, the files are what it prints without that flag.
pub fn cluster_info(namespaces: &[&str], print: Print, extension: &str) -> Files {
    let mut files = vec![file(&format!("dump/nodes.{extension}"), print(&typed_list("Node", objects("Node"))))];
    for namespace in namespaces {
        for kind in ["Event", "Service", "DaemonSet", "Deployment", "ReplicaSet", "Pod"] {
            let path = format!("dump/{namespace}/{}s.{extension}", kind.to_lowercase());
            files.push(file(&path, print(&typed_list(kind, objects_in(namespace, kind)))));
        }
        for pod in objects_in(namespace, "Pod") {
            let name = pod["metadata"]["name"].as_str().unwrap();
            let mark = |word| format!("==== {word} logs for container app of pod {namespace}/{name} ====\n");
            let log = [mark("START").as_bytes(), LOG, mark("END").as_bytes()].concat();
            files.push(file(&format!("dump/{namespace}/{name}/logs.txt"), log));
        }
    }
    files
}

pub fn joined(files: &Files) -> Vec<u8> {
    files.iter().flat_map(|(_, content)| content.clone()).collect()
}

/// A troubleshoot.sh bundle. Early releases wrote bare arrays of items without a kind.
pub fn support_bundle(is_early: bool) -> Files {
    let print = |kind, items| json(&if is_early { without_kinds(items).into() } else { typed_list(kind, items) });
    let longhorn = json!([{"apiVersion": "longhorn.io/v1beta1", "kind": "Node", "metadata": {"name": "n3"}}]);
    let mut files = vec![
        file("dump/version.yaml", "apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\n"),
        file("dump/cluster-resources/nodes.json", print("Node", objects("Node"))),
        file("dump/cluster-resources/namespaces.json", print("Namespace", objects("Namespace"))),
        file("dump/cluster-resources/pods-errors.json", "null"),
        file("dump/cluster-resources/pods/logs/shop/checkout/app.log", LOG),
        file("dump/cluster-resources/custom-resources/nodes.longhorn.io/longhorn-system.yaml", yaml(&longhorn)),
    ];
    for namespace in NAMESPACES {
        for kind in ["Pod", "Service", "Deployment"] {
            let path = format!("dump/cluster-resources/{}s/{namespace}.json", kind.to_lowercase());
            files.push(file(&path, print(kind, objects_in(namespace, kind))));
        }
    }
    files
}

/// `oc adm must-gather`, which has each pod in a list and again beside its logs.
pub fn must_gather(namespaces: &[&str]) -> Files {
    let name = |object: &Value| object["metadata"]["name"].as_str().unwrap().to_owned();
    let document = |path: String, value: &Value| file(&format!("dump/image/{path}"), format!("---\n{}", yaml(value)));
    let of_node = |node| document(format!("cluster-scoped-resources/core/nodes/{}.yaml", name(&node)), &node);
    let mut files: Files = objects("Node").into_iter().map(of_node).collect();
    for namespace in namespaces {
        let pods = objects_in(namespace, "Pod");
        for pod in &pods {
            let folder = format!("namespaces/{namespace}/pods/{}", name(pod));
            files.push(document(format!("{folder}/{}.yaml", name(pod)), pod));
            files.push(file(&format!("dump/image/{folder}/app/app/logs/current.log"), LOG));
        }
        let items = if pods.is_empty() { Value::Null } else { pods.into() };
        let list = json!({"apiVersion": "v1", "items": items, "kind": "PodList"});
        files.push(document(format!("namespaces/{namespace}/core/pods.yaml"), &list));
    }
    files
}
