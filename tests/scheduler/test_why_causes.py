"""`portdrift why` ends at the cause, with real kubelets, controllers and RBAC."""

import json
from contextlib import contextmanager

import pytest

from harness.manifests import IMAGE, host_network_pod, pod, service, workload
from harness.namespace import is_ready
from harness.portdrift import CONTROLLER_ON_N1, Portdrift, cli
from harness.trace import broken_hop, trace
from harness.wait import until

pytestmark = pytest.mark.xdist_group("scheduler.stuck")
NO_ADDRESS = "no IP addresses available"
QUICK = {"terminationGracePeriodSeconds": 1}


@pytest.fixture
def lab(shared_lab):
    return shared_lab("stuck", lambda lab: Portdrift(lab).install(*CONTROLLER_ON_N1))


@pytest.fixture
def portdrift(lab):
    return Portdrift(lab)


def events(shop, reason):
    return shop.api.items("events", shop.name, fields=f"reason={reason}")


def saved(path, text):
    path.write_text(text)
    return path


@contextmanager
def no_free_address(node):
    folder = "/var/lib/cni/networks/lab"
    lease_all = (
        f"for n in $(seq 2 254); do [ -e 10.78.{node.name[1:]}.$n ] || echo gone >10.78.{node.name[1:]}.$n; done"
    )
    node.shell(f"mkdir -p {folder}; cd {folder}; {lease_all}")
    try:
        yield
    finally:
        node.shell(f"grep -rlx gone {folder} | xargs rm")


def test_a_sandbox_that_gets_no_address(lab, shop, portdrift, why, tmp_path):
    with no_free_address(lab.node("n2")):
        shop.create(pod("web", "n2", **QUICK))
        until(lambda: events(shop, "FailedCreatePodSandBox"), "the sandbox to fail")
        dump = saved(tmp_path / "dump", lab.kubectl("get", "nodes,pods,events", "-A", "-o", "json").stdout)
        snapshot = saved(tmp_path / "snapshot", cli(lab.hub, "snapshot").stdout)

        assert NO_ADDRESS in why.text("web").splitlines()[0]
        assert NO_ADDRESS in portdrift.document(f"/why/{shop.name}/web")["conclusion"]
        for file in dump, snapshot:
            assert NO_ADDRESS in why("web", "--from", file)["conclusion"]

    shop.ready_pod("web")
    assert NO_ADDRESS not in why.text("web"), "its Event is still there, and is over"


def test_a_missing_config_map_and_a_failing_probe(shop, why):
    mounting = pod("mounting", "n1", volumes=[{"name": "settings", "configMap": {"name": "settings"}}], **QUICK)
    mounting["spec"]["containers"][0]["volumeMounts"] = [{"name": "settings", "mountPath": "/settings"}]
    probed = pod("probed", "n1", **QUICK)
    probed["spec"]["containers"][0]["readinessProbe"] = {"exec": {"command": ["false"]}, "periodSeconds": 1}
    shop.create(mounting), shop.create(probed)
    until(lambda: events(shop, "FailedMount") and events(shop, "Unhealthy"), "both to fail")
    until(lambda: shop.pods("probed")[0]["status"]["phase"] == "Running", "the probed pod to run")

    text = why.text()

    assert 'configmap "settings" not found' in text and "Readiness probe failed" in text


def test_the_kubelet_rejects_a_pod_because_of_a_static_pod_with_no_mirror(lab, shop, why):
    """kubernetes/kubernetes#115325"""
    n2 = lab.node("n2")
    over_half = f"{int(lab.api.read('nodes', 'n2')['status']['allocatable']['cpu']) * 600}m"
    static, web = pod("hidden", None, **QUICK), pod("web", "n2")
    static["metadata"]["namespace"] = "nowhere"
    for manifest in static, web:
        manifest["spec"]["containers"][0]["resources"] = {"requests": {"cpu": over_half}}

    def is_reported():
        return "hidden-n2" in json.dumps(lab.api.read("portreports", "n2"))

    n2.run("tee", "/etc/kubernetes/manifests/hidden.json", stdin=json.dumps(static))
    try:
        until(is_reported, "the static pod to run")
        shop.create(web)
        until(lambda: shop.pods("web")[0]["status"].get("reason") == "OutOfcpu", "the kubelet to reject the pod")

        text = why.text("web")

        assert "the static pod nowhere/hidden-n2" in text and "Fits on" not in text
        assert "OutOfcpu" in why()["causes"][0]["cause"]
    finally:
        n2.run("rm", "/etc/kubernetes/manifests/hidden.json")
        until(lambda: not is_reported(), "the static pod to go")


def test_a_daemon_set_crashes_on_an_undeclared_port_on_every_node(lab, shop, why):
    """Azure/AKS#3768. Only the log names the port."""
    exporter = host_network_pod("exporter", None, 9321, declared=False, **QUICK)
    exporter["spec"]["containers"][0]["command"].remove("-r")

    def have_crashed():
        statuses = [each["status"].get("containerStatuses", [{}])[0] for each in shop.pods("exporter")]
        return len(statuses) == 2 and all(
            each.get("restartCount") and "running" not in each["state"] for each in statuses
        )

    with lab.node("n1").serve("nginx", 9321), lab.node("n2").serve("nginx", 9321):
        shop.create(workload("DaemonSet", exporter))
        until(have_crashed, "both pods to crash")

        assert "port 9321 is in use: on n" in (text := why.text("ds/exporter"))
        assert "nginx (pid" in text and text.startswith("2 of 2 pods")


def bind(lab, shop, user, role, in_namespace=False):
    """Gives the flag that acts as a user who has only that role."""
    name = f"{shop.name}-{user}"
    kind = ("-n", shop.name, "create", "rolebinding") if in_namespace else ("create", "clusterrolebinding")
    lab.kubectl(*kind, name, f"--clusterrole={role}", f"--user={name}")
    until(lambda: lab.kubectl("-n", shop.name, "get", "pods", f"--as={name}"), "the binding to apply")
    return f"--as={name}"


def test_a_developer_with_edit_in_one_namespace(lab, shop, why):
    developer = bind(lab, shop, "developer", "edit", in_namespace=True)
    shop.create(
        pod("typo", "n1", containers=[{"name": "app", "image": IMAGE, "envFrom": [{"secretRef": {"name": "x"}}]}])
    )
    shop.start(pod("web", "n2", 9322, **QUICK))
    shop.create(pod("second", "n2", 9322))
    shop.create(service("web", "web", 80)), shop.create(service("lost", "wbe", 80))
    shop.refusal("second")
    until(lambda: events(shop, "Failed"), "the kubelet to miss the Secret")

    waiting = why.text("second", developer)
    assert f"held by {shop.name}/web on n2" in waiting and "ask for the ClusterRole portdrift-reader" in waiting
    until(lambda: 'secret "x" not found' in why.text(developer), "the kubelet's reason")
    elsewhere = cli(lab.hub, "why", "-n", "kube-system", developer)
    assert elsewhere.returncode == 2 and "portdrift-reader" in elsewhere.stderr

    def follow(target):
        return trace(lab.hub, target, "--client=pod/web", "-n", shop.name, developer)

    assert "selector app=wbe, which matches no pod" in broken_hop(follow("svc/lost"))["detail"]
    working = follow("svc/web")
    assert working["verdict"] == "Unknown" and "portdrift-scanner" in working["conclusion"]
    assert shop.pods("web")[0]["status"]["podIP"] in working["hops"][1]["detail"]

    metadata, spec = {"name": "closed"}, {"podSelector": {}, "policyTypes": ["Egress"]}
    shop.create({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec})
    shop.start(pod("api", "n1", **QUICK))
    assert "forbidden by policy" in follow("pod/api:80")["conclusion"]
    assert "forbidden" not in follow("10.78.1.250:80")["conclusion"], "a pod of another namespace may have the address"
    for target in "n1:80", "svc/default/kubernetes":
        refusal = cli(lab.hub, "trace", target, "-n", shop.name, developer)
        assert refusal.returncode == 2 and "portdrift-scanner" in refusal.stderr, refusal


def test_the_charts_roles_give_people_what_a_refusal_promises(lab, shop):
    viewer, reader = bind(lab, shop, "viewer", "view"), bind(lab, shop, "reader", "portdrift-reader")
    scanner = bind(lab, shop, "scanner", "portdrift-scanner")
    shop.start(pod("web", "n2", 9323, **QUICK))

    refusal = cli(lab.hub, "check", viewer)
    assert refusal.returncode == 2 and "ask for the ClusterRole portdrift-reader" in refusal.stderr

    for command in (
        ["check", "--grace=1s", "--require-coverage", "--fail-on=never"],
        ["why", "-A"],
        ["history"],
        ["snapshot"],
    ):
        result = cli(lab.hub, *command, reader)
        assert (result.returncode, result.stderr, "permission" in result.stdout) == (0, "", False), result
    assert "portdrift-scanner" in str(trace(lab.hub, "n2:9323", reader)["notChecked"])
    live = trace(lab.hub, "n2:9323", scanner)
    assert live["verdict"] == "Delivered" and "portdrift-scanner" not in str(live)

    for right in ["patch", "portreports", reader], ["patch", "portreports", "--subresource=status", scanner]:
        assert lab.kubectl("auth", "can-i", *right, check=False).stdout == "no\n"
    for right in ["get", "secrets"], ["get", "configmaps"], ["get", "pods", "--subresource=log"], ["create", "pods"]:
        assert lab.kubectl("auth", "can-i", *right, scanner, check=False).stdout == "no\n"


@pytest.mark.full
def test_a_paused_rollout_keeps_its_old_pods(lab, shop, why):
    old = shop.start(workload("Deployment", pod("web", **QUICK)))["metadata"]["name"]
    shop.api.patch("deployments", "web", {"spec": {"paused": True}}, shop.name)
    assert "is paused" not in why.text("deploy/web")

    shop.roll("deployments", "web")
    until(lambda: "is paused, so it keeps 1 pod" in why.text("deploy/web"), "the controller to count the old pod")

    (advice,) = why("deploy/web")["shortfalls"][0]["advice"]
    lab.hub.shell(advice.partition("run: ")[2])
    until(lambda: not shop.api.get("pods", old, shop.name), "the rollout to replace the pod")


def test_a_quota_refuses_the_pods_of_each_kind_of_workload(lab, shop, portdrift, why, tmp_path):
    shop.create(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "small"}, "spec": {"hard": {"pods": 1}}}
    )
    until(lambda: shop.api.read("resourcequotas", "small", shop.name)["status"].get("used"), "the quota to count")
    shop.start(workload("Deployment", pod("web", **QUICK), replicas=3))
    shop.create(workload("StatefulSet", pod("db"), serviceName="db"))
    shop.create(workload("DaemonSet", pod("logs")))
    template = {"spec": pod("report", restartPolicy="Never")["spec"]}
    shop.create(
        {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "report"}, "spec": {"template": template}}
    )
    until(lambda: len({each["involvedObject"]["kind"] for each in events(shop, "FailedCreate")}) == 4, "four refusals")

    def refused(answer):
        return [each["workload"].split()[0] for each in answer["shortfalls"] if "exceeded quota" in each["conclusion"]]

    assert "has 1 of 3 pods, because it cannot create more" in why.text("deploy/web")
    assert refused(why("job/report")) == ["Job"]
    kinds = ["DaemonSet", "Deployment", "Job", "StatefulSet"]
    snapshot = saved(tmp_path / "snapshot", cli(lab.hub, "snapshot").stdout)
    assert refused(why()) == refused(why("--from", snapshot)) == kinds
    assert refused(portdrift.document(f"/why?namespace={shop.name}")) == kinds
    shop.api.delete("statefulsets", "db", shop.name), shop.api.delete("jobs", "report", shop.name)
    assert refused(why()) == ["DaemonSet", "Deployment"], "the Events of a deleted workload stay"


def with_wrong_image(manifest):
    manifest["spec"]["containers"][0]["image"] = f"{IMAGE}-typo"
    return manifest


def follow_last_advice(lab, answer, words):
    [shortfall] = answer["shortfalls"]
    assert words in shortfall["conclusion"], shortfall
    advice = shortfall["advice"][-1]
    lab.hub.shell(advice[advice.index("kubectl ") :])


def test_a_corrected_stateful_set_does_not_reach_its_stuck_pod(lab, shop, why):
    strategy = {"rollingUpdate": {"partition": 1}}
    shop.create(
        workload("StatefulSet", with_wrong_image(pod("db", **QUICK)), serviceName="db", updateStrategy=strategy)
    )
    until(lambda: shop.pods("db"), "its pod")
    lab.kubectl("-n", shop.name, "set", "image", "statefulset/db", f"*={IMAGE}")
    until(lambda: "its partition keeps that pod" in why.text("sts/db"), "the partition to be blamed")

    shop.api.patch("statefulsets", "db", {"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}}, shop.name)
    until(lambda: "does not replace that pod" in why.text("sts/db"), "the controller to see the change")
    follow_last_advice(lab, why("sts/db"), "does not replace that pod")

    shop.ready_pod("db")
    shop.api.delete("statefulsets", "db", shop.name)


@pytest.mark.full
def test_a_corrected_cron_job_is_held_up_by_its_old_job(lab, shop, why):
    report = with_wrong_image(pod("report", restartPolicy="Never", **QUICK))
    job = {"spec": {"template": {"metadata": {"labels": {"app": "report"}}, "spec": report["spec"]}}}
    spec = {"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": job}
    shop.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "report"}, "spec": spec})
    until(lambda: shop.pods("report"), "its first pod")
    lab.kubectl("-n", shop.name, "set", "image", "cronjob/report", f"*={IMAGE}")

    follow_last_advice(lab, why("cronjob/report"), "starts no new Job")

    until(lambda: any(map(is_ready, shop.pods("report"))), "the next run to start", 120)
    lab.kubectl("-n", shop.name, "delete", "cronjob", "report")
