"""Scenarios on the emulated guest. They run one after another, and each leaves the guest as it found it."""

import itertools
import random

import pytest

from harness import wait
from harness.guest import Guest, start_guest
from harness.lab import Lab, name_prefix
from harness.namespace import Namespace
from harness.portdrift import Portdrift

# A kept guest may still track the connections of the last run.
PORTS = itertools.count(random.randrange(11000, 29000, 100))


@pytest.fixture(scope="package")
def lab(request):
    lab = Lab(request.config.getoption("--keep-guest") or f"{name_prefix()}guest")
    with wait.slower(4):
        start_guest(lab)
        yield lab


@pytest.fixture(scope="package")
def guest(lab):
    return Guest(lab)


@pytest.fixture
def portdrift(lab):
    return Portdrift(lab)


@pytest.fixture
def shop(lab):
    with Namespace(lab) as namespace:
        yield namespace
        lab.api.delete("deployments", namespace=namespace.name)
        lab.api.delete("pods", namespace=namespace.name)
        wait.until(lambda: not lab.api.items("pods", namespace.name), "the scenario's pods to go")


@pytest.fixture
def port():
    return next(PORTS)
