"""The scenarios here take turns on one control plane, which is emptied after each."""

import pytest

from deploy.chart import CHART
from harness.lab import running_lab
from harness.namespace import Namespace
from harness.portdrift import NAMESPACE
from simulated.controller import HubController
from simulated.nodes import SimulatedNodes


@pytest.fixture(scope="package")
def bare_control_plane():
    with running_lab("simulated", nodes=0) as lab:
        Namespace(lab, NAMESPACE)
        lab.kubectl("create", "-f", CHART / "files/crd.json")
        lab.await_crds()
        lab.command("stop", "controllers")
        lab.start_lossy_watch()
        yield lab


@pytest.fixture
def lab(bare_control_plane):
    lab = bare_control_plane
    yield lab
    lab.lossy_fault("reset")
    for resource in ("daemonsets", "pods", "configmaps", "leases"):
        lab.api.delete(resource, namespace=NAMESPACE, force=True)
    lab.api.delete("pods", namespace="default", force=True)
    lab.api.delete("portreports")
    lab.api.delete("nodes")


@pytest.fixture
def nodes(lab):
    return SimulatedNodes(lab)


@pytest.fixture
def start_controller(lab):
    started = []

    def start(direct=False, **settings):
        started.append(HubController(lab, direct, **settings))
        return started[-1]

    yield start
    for controller in started:
        controller.process.stop()
        print(controller.process.log.read_text()[-2000:])
