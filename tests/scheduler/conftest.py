"""By default a scenario gets a control plane with nothing installed, and adds the paper nodes that it needs."""

import pytest

from harness.lab import running_lab
from harness.namespace import Namespace
from scheduler import paper
from scheduler.asking import Why


@pytest.fixture(scope="session")
def control_plane():
    with running_lab("paper", nodes=0) as lab:
        paper.keep_nodes_alive(lab)
        yield lab


@pytest.fixture
def lab(control_plane):
    yield control_plane
    control_plane.api.delete("nodes")


@pytest.fixture
def shop(lab):
    with Namespace(lab) as namespace:
        yield namespace
        # The next scenario must not meet these pods, and a namespace takes its time to go.
        for resource in ("deployments", "replicasets", "daemonsets", "pods"):
            lab.api.delete(resource, namespace=namespace.name, force=True)


@pytest.fixture
def why(lab, shop):
    return Why(lab, shop)
