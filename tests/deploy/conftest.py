import pytest

from deploy.drifting import await_planted, plant
from harness.lab import running_lab
from harness.namespace import Namespace
from harness.portdrift import Portdrift


@pytest.fixture(scope="package")
def drifting():
    """Two controllers, the probe and the faults of drifting.py. Its users share an xdist group, and repair nothing."""
    with running_lab("drifting") as lab:
        portdrift = Portdrift(lab).install("--set=controller.replicas=2,probe.enabled=true")
        plant(lab, Namespace(lab, "shop"))
        await_planted(portdrift)
        yield portdrift
