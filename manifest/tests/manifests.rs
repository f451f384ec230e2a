//! Each answer here is that of kubectl and the API server 1.34, unless its test says otherwise.

#![allow(clippy::unwrap_used)]

use portdrift_manifest::{Error, read};
use serde_json::{Value, json};

const CONFIG_MAP: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
const AS_JSON: &str = r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}"#;
const POD: &str = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  containers:\n  - name: a\n    image: a\n";

fn objects(text: &str) -> Result<Vec<Value>, Error> {
    let mut objects = Vec::new();
    read(text, |object| {
        objects.push(object.value);
        Ok::<_, Error>(())
    })?;
    Ok(objects)
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = objects(text).expect_err(text).to_string();
    assert!(error.contains(cause), "{cause:?} is not in {error:?}");
}

#[test]
fn scalars_are_those_of_yaml_1_1() {
    for (typed, port) in [("10250.0", 10250), ("0120", 80), ("0x50", 80), ("08", 8), ("1_000", 1000), ("1e3", 1000)] {
        let pods = objects(&format!("{POD}    ports: [{{containerPort: {typed}}}]\n  hostNetwork: no\n")).unwrap();
        assert_eq!(pods[0]["spec"]["containers"][0]["ports"][0]["containerPort"], json!(port), "{typed}");
        assert_eq!(pods[0]["spec"]["hostNetwork"], false);
    }
    assert_refused(&format!("{CONFIG_MAP}data: {{country: NO}}"), "data.country: the value must be text");
}

#[test]
fn keys_and_text_are_read_as_go_yaml_reads_them() {
    for (data, read) in [
        ("{a: b, a: c}", json!({"a": "c"})),
        ("{a: b, <<: {a: c}}", json!({"a": "c"})),
        ("{1: a, y: b, 1.50: c}", json!({"1": "a", "true": "b", "1.5": "c"})),
        ("{a: !foo 1, b: 2020-01-01, c: 1:30}", json!({"a": "1", "b": "2020-01-01", "c": "1:30"})),
        ("{a: \"b\"#c\n}", json!({"a": "b"})),
        (r#"{a: "it\'s"}"#, json!({"a": "it's"})),
        ("\n  a:\tb\n  c: |\n    \td\n", json!({"a": "b", "c": "\td\n"})),
    ] {
        assert_eq!(objects(&format!("{CONFIG_MAP}data: {data}")).unwrap()[0]["data"], read, "{data}");
    }
}

#[test]
fn what_go_yaml_refuses_gets_its_line() {
    for (rest, cause) in [
        ("data:\n  a: b\n\t\n  c: d\n", "line 6: this line is indented with a tab"),
        ("data: {a: b?c}", "line 4: between brackets or braces"),
        (r#"data: {a: "\/"}"#, "line 4: kubectl does not know the escape"),
        ("data:\n  a: {{ .Values.a }}\n", "line 5: `{{ ... }}` looks like a template"),
        ("---\n\n\x1b[0m", "line 6: YAML does not allow the invisible character U+001B"),
        ("--- kind: Pod", "line 4: kubectl allows only a comment after"),
    ] {
        assert_refused(&format!("{CONFIG_MAP}{rest}"), cause);
    }
}

#[test]
fn documents_are_cut_where_kubectl_cuts_them() {
    for text in [
        format!("{AS_JSON}{AS_JSON}"),
        format!("{AS_JSON}\n---\n{CONFIG_MAP}"),
        format!("---\n{CONFIG_MAP}---# next\n\u{feff}{CONFIG_MAP}...\n"),
        format!("apiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {{name: a}}\n- {AS_JSON}"),
    ] {
        assert_eq!(objects(&text).unwrap().len(), 2, "{text}");
    }
    assert_refused(&format!("{AS_JSON}{AS_JSON}\n---\n{CONFIG_MAP}"), "not valid JSON");
    assert_refused(&format!("[{AS_JSON}]"), "not a Kubernetes object");
    assert_refused("apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: List, items: []}]", "inside a List");
}

/// kubectl exits with 0 for these, and applies only the first object.
#[test]
fn text_that_kubectl_would_skip_is_refused() {
    assert_refused(&format!("{CONFIG_MAP}...\n{POD}"), "kubectl would skip the rest");
    assert_refused(&format!("{CONFIG_MAP}---\n{POD}").replace('\n', "\r"), "kubectl would skip the rest");
    assert_refused(&format!("{CONFIG_MAP}---\n{POD}items: []"), "only a List can have `items`");
}

#[test]
fn a_field_that_is_null_is_dropped_by_apply_and_refused_by_create() {
    let pod = format!("{POD}    hostport:\n");
    assert_eq!(objects(&pod).unwrap().len(), 1);
    assert_refused(&pod.replace("{name: a}", "{generateName: a-}"), "containers[0].hostport: there is no such field");
}

#[test]
fn a_mistake_gets_its_place_and_its_cause() {
    for (rest, cause) in [
        (
            "    ports: [{containerPort: 80, hostport: 80}]",
            "ports[0].hostport: there is no such field. Did you mean hostPort?",
        ),
        ("    env: [{name: A, value: 80}]", "env[0].value: the value must be text, but kubectl reads it as a number"),
        ("    ports: [{containerPort: '80'}]", "ports[0].containerPort: the value must be a whole number"),
        ("    ports: [{containerPort: 80, protocol: tcp}]", "ports[0].protocol: \"tcp\" is not allowed"),
        ("    ports: [{containerPort: 80, hostPort: 81}]\n  hostNetwork: yes", "must equal the containerPort"),
        ("    resources: {requests: {cpu: 2}, limits: {cpu: 500m}}", "requests.cpu: the request is larger"),
        ("    volumeMounts: [{name: data, mountPath: /data}]", "volumeMounts[0].name: the pod has no volume"),
        ("  hostNetwork: true\n  securityContext: {sysctls: [{name: net.core.somaxconn}]}", "cannot set this sysctl"),
        ("  - {name: a, image: b}", "document 1 (Pod a): spec.containers[1]: an earlier entry has the same name"),
    ] {
        assert_refused(&format!("{POD}{rest}"), cause);
    }
    assert_refused(&POD.replace("Pod", "Deployment"), "Write `apiVersion: apps/v1`");
}

#[test]
fn a_stateful_set_can_mount_its_claim_templates() {
    let stateful_set = |claim: &str| {
        let container = json!({"name": "db", "image": "db", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let storage = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": {
            "selector": {"matchLabels": {"app": "db"}},
            "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": claim}, "spec": storage}]}})
    };
    assert_eq!(objects(&stateful_set("data").to_string()).unwrap().len(), 1);
    assert_refused(&stateful_set("other").to_string(), "no volume of this name");
}

#[test]
fn the_kinds_that_come_with_a_workload_are_checked_too() {
    let ingress = "networking.k8s.io/v1, kind: Ingress, spec: {rules: [{host: '*.example.com', http: {paths: \
        [{path: /a, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]}}]}";
    let policy = "networking.k8s.io/v1, kind: NetworkPolicy, spec: {ingress: [{ports: [{port: 80, endPort: 90}], \
        from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.1.0.0/16]}}]}]}";
    let autoscaler = "autoscaling/v2, kind: HorizontalPodAutoscaler, spec: {minReplicas: 2, maxReplicas: 5, \
        scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}";
    let budget = "policy/v1, kind: PodDisruptionBudget, spec: {minAvailable: 50%}";
    let role = "rbac.authorization.k8s.io/v1, kind: Role, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]";
    let binding = "rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, roleRef: {kind: ClusterRole, name: view}, \
        subjects: [{kind: ServiceAccount, name: web, namespace: shop}]";
    for (object, right, wrong, cause) in [
        (ingress, "pathType: Prefix, ", "", "paths[0].pathType: this field is required"),
        (ingress, "/a", "a", "must start with `/`"),
        (ingress, "*.example.com", "192.0.2.1", "not an IP address"),
        (ingress, "number: 80", "number: 80, name: http", "port: it needs exactly one of"),
        (policy, "endPort: 90", "endPort: 70", "70 is not from 80"),
        (policy, "10.1.0.0/16", "11.1.0.0/16", "inside cidr"),
        (autoscaler, "maxReplicas: 5", "maxReplicas: 1", "The minimum is 2"),
        (autoscaler, "apiVersion: apps/v1, ", "", "must name an API group"),
        (autoscaler, "minReplicas: 2", "behavior: {scaleDown: {policies: []}}", "at least one policy"),
        (budget, "50%", "50%, maxUnavailable: 1", "cannot have both"),
        (role, "apiGroups: [''], ", "", "apiGroups: this field is required"),
        (binding, ", namespace: shop", "", "namespace: this field is required"),
    ] {
        let valid = format!("---\n{{metadata: {{name: a}}, apiVersion: {object}}}");
        assert_eq!(objects(&valid).unwrap().len(), 1);
        assert_refused(&valid.replace(right, wrong), cause);
    }
}

#[test]
fn a_message_does_not_quote_a_secret() {
    for value in ["12345678", "hunter2!"] {
        let secret = format!("{}data: {{password: {value}}}", CONFIG_MAP.replace("ConfigMap", "Secret"));
        assert!(!objects(&secret).unwrap_err().to_string().contains(value));
    }
}

/// Only the cluster has the schema of a custom resource, so these answers are portdrift's own.
#[test]
fn a_custom_workload_may_add_fields_to_its_pod_and_may_not_misspell_them() {
    let custom = |spec: &str| {
        format!(
            "apiVersion: example.com/v1\nkind: Service\nmetadata: {{name: a}}\nspec: {{template: {{spec: {spec}}}}}"
        )
    };
    assert_eq!(objects(&custom("{containerConcurrency: 5, containers: [{image: a}]}")).unwrap().len(), 1);
    assert_refused(&custom("{hostnetwork: true, containers: [{image: a}]}"), "Did you mean hostNetwork?");
}
