"""Installing, upgrading and removing portdrift, on a cluster with no Prometheus operator."""

import json
import shutil

import pytest

from deploy.chart import CHART, MANIFEST, set_json
from harness.lab import running_lab
from harness.manifests import IMAGE
from harness.portdrift import HTTP_PORT, NAMESPACE, Portdrift, binary
from harness.wait import until

KINDS = (
    "pods,daemonsets,deployments,services,configmaps,leases,serviceaccounts,roles,rolebindings,clusterroles,"
    "clusterrolebindings,networkpolicies,poddisruptionbudgets,validatingadmissionpolicies,"
    "validatingadmissionpolicybindings,customresourcedefinitions,namespaces"
)


@pytest.fixture(scope="module")
def lab():
    with running_lab("install", nodes=1) as lab:
        lab.command("load")
        yield lab


def ours(lab):
    return lab.kubectl("get", KINDS, "-A", "-l", "app.kubernetes.io/name=portdrift", "-o", "name").stdout.split()


def uninstall(lab):
    lab.hub.run("helm", "uninstall", "portdrift", "-n", NAMESPACE)

    def is_gone():
        assert ours(lab) == []
        return True

    until(is_gone, "everything to go")


def test_an_upgrade_changes_the_crd_and_an_uninstall_leaves_nothing(lab, tmp_path):
    older = shutil.copytree(CHART, tmp_path / "older")
    crd = json.loads((older / "files/crd.json").read_text())
    [version] = crd["spec"]["versions"]
    del version["schema"]["openAPIV3Schema"]["properties"]["status"]["properties"]["listenerCount"]
    version["additionalPrinterColumns"] = version["additionalPrinterColumns"][1:]
    (older / "files/crd.json").write_text(json.dumps(crd))
    image = "--set=image.tag=lab,probe.enabled=true"
    notes = lab.hub.run("helm", "install", "portdrift", older, "-n", NAMESPACE, "--create-namespace", "--wait", image)
    assert "port-forward deployment/portdrift-controller" in notes.stdout
    before = until(
        lambda: (lab.api.get("portreports", "n1") or {}).get("status") and lab.api.read("portreports", "n1"), "a report"
    )
    assert "listenerCount" not in before["status"]

    Portdrift(lab).install("--set=probe.enabled=true")
    with lab.node("n1").serve("sshd", 2222):
        until(lambda: lab.api.read("portreports", "n1")["status"].get("listenerCount"), "the new field to be kept")
    assert lab.api.read("portreports", "n1")["metadata"]["uid"] == before["metadata"]["uid"]
    assert "LISTENERS" in lab.kubectl("get", "portreports").stdout

    # The controller made this itself, so Helm does not know of it.
    until(lambda: "lease.coordination.k8s.io/portdrift" in ours(lab), "the controller's lease")
    # During an uninstall, a controller outlives its Deployment for a moment.
    with lab.hub.spawn(binary(), "controller", "--state-name=late", "--owner-deployment=removed") as late:
        until(lambda: "removed, is gone" in late.log.read_text(), "the controller to miss its owner")
    assert lab.api.get("leases", "late", "default") is None
    uninstall(lab)


def test_a_locked_down_release_serves_its_sidecar_only_and_does_without_the_runtime(lab):
    sidecar = {"name": "sidecar", "image": IMAGE}
    values = {"controller.httpLoopbackOnly": True, "controller.extraContainers": [sidecar], "cri.enabled": False}
    lab.command("deploy", *set_json(values))
    [controller] = Portdrift(lab).pods("controller")
    with pytest.raises(ConnectionRefusedError):
        lab.hub.network.request(controller["status"]["podIP"], HTTP_PORT, "/drift")

    def coverage():
        wget = ("wget", "-qO-", f"http://127.0.0.1:{HTTP_PORT}/drift")
        drift = lab.kubectl("-n", NAMESPACE, "exec", controller["metadata"]["name"], "-c", "sidecar", "--", *wget)
        return json.loads(drift.stdout)["coverage"]

    until(lambda: coverage()["audited"] == 1, "the node to be audited")
    assert [gap["source"] for gap in coverage()["gaps"]] == ["runtime"]
    uninstall(lab)


@pytest.mark.full
def test_the_kustomize_base_installs_under_an_overlay(lab, tmp_path):
    shutil.copytree(MANIFEST.parent, tmp_path / "base")
    overlay = {"resources": ["base"], "images": [{"name": "localhost/portdrift", "newTag": "lab"}]}
    hub = {"name": "PORTDRIFT_HTTP_FROM", "value": json.dumps([{"ipBlock": {"cidr": f"{lab.hub.address}/32"}}])}
    patch = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "portdrift-controller", "namespace": NAMESPACE},
        "spec": {"template": {"spec": {"containers": [{"name": "controller", "env": [hub]}]}}},
    }
    overlay["patches"] = [{"patch": json.dumps(patch)}]
    (tmp_path / "kustomization.yaml").write_text(json.dumps(overlay))
    lab.kubectl("apply", "-k", tmp_path)
    portdrift = Portdrift(lab)
    portdrift.await_full_coverage()
    assert portdrift.gaps("n1") == {}
    lab.kubectl("delete", "-k", tmp_path)
    assert not ours(lab)
