"""What the chart's own service accounts can do."""

import json

import pytest

from deploy.accounts import kubeconfig_of
from harness.portdrift import NAMESPACE

pytestmark = pytest.mark.xdist_group("drifting")
PROBES = "portdrift-probes"
PROBE_CONTAINER = {
    "name": "probe",
    "image": "portdrift.invalid/never-runs",
    "ports": [{"containerPort": 80, "hostPort": 80}],
    "resources": {"limits": {"portdrift.dev/unobtainable": 1}},
}
PROBE = {"automountServiceAccountToken": False, "containers": [PROBE_CONTAINER]}


def kubectl_of(drifting, component, node=None):
    """Runs kubectl as that pod, and gives the refusal, or None."""
    config = kubeconfig_of(drifting.lab, NAMESPACE, f"portdrift-{component}", drifting.pods(component, node)[0])

    def refusal(*args, manifest=None):
        result = drifting.lab.kubectl("--kubeconfig", config, *args, stdin=json.dumps(manifest), check=False)
        return result.stderr if result.returncode else None

    return refusal


@pytest.fixture(scope="module")
def agent(drifting):
    return kubectl_of(drifting, "agent", "n1")


@pytest.fixture(scope="module")
def controller(drifting):
    return kubectl_of(drifting, "controller")


def create(account, namespace, kind, spec):
    version = {"Pod": "v1", "Job": "batch/v1", "PortReport": "portdrift.dev/v1"}[kind]
    manifest = {"apiVersion": version, "kind": kind, "metadata": {"name": "new"}, "spec": spec}
    return account("create", "-n", namespace, "--dry-run=server", "--validate=false", "-f", "-", manifest=manifest)


def write_status(lab, account, node):
    path = f"/apis/portdrift.dev/v1/portreports/{node}/status?dryRun=All"
    refusal = account("replace", "--raw", path, "-f", "-", manifest=lab.api.read("portreports", node))
    return write_status(lab, account, node) if refusal and "Conflict" in refusal else refusal


def test_an_agent_writes_only_its_own_report(drifting, agent):
    assert write_status(drifting.lab, agent, "n1") is None
    assert "only the report of its own node" in write_status(drifting.lab, agent, "n2")
    assert "only the report of its own node" in create(agent, "default", "PortReport", {})
    assert "cannot delete" in agent("delete", "portreport", "n2", "--dry-run=server")


def test_an_agent_reads_no_pods_or_secrets(agent):
    assert "cannot list" in agent("get", "pods", "-A")
    assert "cannot get" in agent("get", "pod", "gateway", "-n", "shop")
    assert "cannot list" in agent("get", "secrets", "-n", NAMESPACE)


def test_an_agent_reads_the_api_servers_endpoints_and_no_others(agent):
    assert agent("get", "endpointslice", "kubernetes", "-n", "default") is None
    assert "cannot list" in agent("get", "endpointslices", "-A")
    assert "cannot list" in agent("get", "services", "-A")


def test_the_agent_runs_with_three_capabilities_and_the_controller_with_none(drifting):
    def status(component):
        pod = drifting.pods(component)[0]
        node = drifting.lab.node(pod["spec"]["nodeName"])
        return node.run("cat", f"/proc/{pid_of(node, pod)}/status").stdout

    dac_read_search, net_admin, sys_ptrace = (1 << bit for bit in (2, 12, 19))
    assert f"CapEff:\t{dac_read_search | net_admin | sys_ptrace:016x}" in status("agent")
    assert f"CapBnd:\t{0:016x}" in status("controller") and "Uid:\t65532" in status("controller")
    assert drifting.drift()["coverage"]["gaps"] == []


def test_the_controller_reads_no_secrets_and_forges_no_report(drifting, controller):
    assert controller("get", "pods", "-A") is None
    assert "cannot list" in controller("get", "secrets", "-A")
    assert "cannot get" in controller("get", "secret", "sh.helm.release.v1.portdrift.v1", "-n", NAMESPACE)
    assert 'cannot update resource "portreports/status"' in write_status(drifting.lab, controller, "n1")


def test_the_controller_reads_the_leases_of_the_scheduler_and_kubelets_and_no_other(controller):
    assert "NotFound" in controller("get", "lease", "kube-scheduler", "-n", "kube-system")
    assert "cannot get" in controller("get", "lease", "kube-controller-manager", "-n", "kube-system")
    assert "NotFound" in controller("get", "lease", "n0", "-n", "kube-node-lease")
    assert "cannot list" in controller("get", "leases", "-n", "kube-node-lease")


def test_the_controller_creates_a_probe_in_one_namespace(controller):
    assert create(controller, PROBES, "Pod", PROBE) is None
    assert "cannot create" in create(controller, NAMESPACE, "Pod", PROBE)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [
        ({"nodeName": "n1"}, "no nodeName"),
        ({"containers": [PROBE_CONTAINER | {"resources": {}}]}, "requests one portdrift.dev/unobtainable"),
        ({"containers": [PROBE_CONTAINER | {"image": "localhost/busybox:lab"}]}, "one container"),
        ({"initContainers": [{"name": "init", "image": "localhost/busybox:lab"}]}, "one container"),
        ({"automountServiceAccountToken": True}, "no volume"),
        ({"hostNetwork": True}, "host namespace"),
    ],
)
def test_the_controller_creates_no_pod_but_a_probe(controller, change, refusal):
    assert refusal in create(controller, PROBES, "Pod", PROBE | change)


def test_the_controller_creates_only_jobs_that_make_no_pod(controller):
    job = {"completions": 0, "parallelism": 0, "template": {"spec": PROBE | {"restartPolicy": "Never"}}}
    assert create(controller, PROBES, "Job", job) is None
    assert "makes no pod" in create(controller, PROBES, "Job", job | {"completions": 1, "parallelism": 1})


def test_not_even_an_admin_binds_a_probe(drifting):
    api = drifting.lab.api
    api.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "probe"}, "spec": PROBE}, PROBES)
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "probe"}, "target": {"name": "n1"}}
    for path in "pods/probe/binding", "bindings":
        with pytest.raises(AssertionError, match="never bound"):
            api.call("POST", f"/api/v1/namespaces/{PROBES}/{path}", binding)
    api.delete("pods", "probe", PROBES)


def pid_of(node, pod):
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    tasks = node.run("ctr", "-n", "k8s.io", "task", "ls").stdout.splitlines()
    return next(line.split()[1] for line in tasks if line.startswith(container))
