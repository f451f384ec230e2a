"""The image, installed as docs/install.md says and with no value set, finds a fault."""

import json
import os
import tarfile
from pathlib import Path

import pytest
import yaml

from deploy.chart import CHART
from harness.lab import running_lab
from harness.manifests import pod
from harness.namespace import Namespace
from harness.portdrift import NAMESPACE, Portdrift
from harness.wait import until

pytestmark = pytest.mark.full


def image_id(archive):
    with tarfile.open(archive) as files:
        [image] = json.load(files.extractfile("manifest.json"))
    return Path(image["Config"]).stem


def test_the_image_with_the_charts_defaults_finds_a_planted_fault():
    if not (archive := os.environ.get("PORTDRIFT_IMAGE")):
        pytest.skip("the Dockerfile was not built, because QUICK_BUILD or PORTDRIFT_BIN is set")
    default_name = f"localhost/portdrift:{yaml.safe_load((CHART / 'Chart.yaml').read_text())['appVersion']}"
    with running_lab("image", nodes=1) as lab:
        n1 = lab.node("n1")
        lab.command("load")
        n1.run("ctr", "-n", "k8s.io", "images", "tag", "localhost/portdrift:lab", default_name)
        lab.kubectl("create", "namespace", NAMESPACE)
        lab.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=privileged")
        lab.hub.run("helm", "install", "portdrift", CHART, "-n", NAMESPACE, "--wait")

        portdrift = Portdrift(lab)
        pods = portdrift.pods("agent") + portdrift.pods("controller")
        running = [each["status"]["containerStatuses"][0]["imageID"] for each in pods]
        assert running == [f"sha256:{image_id(archive)}"] * 2

        def findings():
            # By default, only a port-forward and the namespace's own pods may read the findings.
            reply = lab.hub.network.request("127.0.0.1", 8080, "/drift?port=80")
            return json.loads(reply.text)["findings"]

        forward = ("kubectl", "-n", NAMESPACE, "port-forward", "deployment/portdrift-controller", "8080")
        with lab.hub.spawn(*forward), n1.serve("nginx", 80):
            assert n1.who_answers(80) == "nginx"
            Namespace(lab, "shop").start(pod("balancer", "n1", 80))
            assert n1.who_answers(80) == "balancer"

            [finding] = until(findings, "the finding")
            assert (finding["kind"], finding["process"]) == ("ListenerShadowed", "nginx")
            assert finding["confidence"] == "confirmed"
