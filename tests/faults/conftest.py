"""Each file here breaks a cluster of its own, which has a fault planted on n2 and the controller on n1."""

import pytest

from harness.lab import running_lab
from harness.planted import planted_fault
from harness.portdrift import CONTROLLER_ON_N1, Portdrift


@pytest.fixture(scope="module")
def lab(request):
    with running_lab(request.path.stem.removeprefix("test_").replace("_", "-")) as lab:
        yield lab


@pytest.fixture(scope="module")
def portdrift(lab):
    return Portdrift(lab).install(*CONTROLLER_ON_N1)


@pytest.fixture(scope="module")
def planted(portdrift):
    with planted_fault(portdrift, "n2") as planted:
        yield planted


@pytest.fixture
def n2(lab):
    return lab.node("n2")
