"""Scenarios run side by side on one dual-stack cluster, each with its own namespace and port.

n1 and n2 are shared. A scenario that breaks a whole node borrows a `spare` one, and repairs it.
A rule on a shared node must name a port. One that names only an address also matches the replies of other scenarios'
traces, as their client may have any address.
"""

import fcntl
import itertools
import os
import re
import time

import pytest

from harness.lab import Host
from harness.namespace import Namespace
from harness.portdrift import CONTROLLER_ON_N1, Portdrift
from harness.wait import until

SPARE_NODES = ["n3", "n4", "n5"]
WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
SERIALS = itertools.count()


@pytest.fixture
def lab(shared_lab):
    def prepare(lab):
        Portdrift(lab).install(*CONTROLLER_ON_N1)

    return shared_lab("nodes", prepare, nodes=2 + len(SPARE_NODES), DUAL_STACK="1")


@pytest.fixture
def portdrift(lab):
    portdrift = Portdrift(lab, nodes=[name for name in lab.node_names() if name not in SPARE_NODES])
    portdrift.spare_nodes = SPARE_NODES
    return portdrift


@pytest.fixture
def shop(lab):
    with Namespace(lab) as namespace:
        yield namespace


@pytest.fixture
def n1(lab):
    return lab.node("n1")


@pytest.fixture
def n2(lab):
    return lab.node("n2")


@pytest.fixture
def spare(lab, shop, portdrift):
    for name in itertools.cycle(SPARE_NODES):
        with open(lab.state / f"{name}.lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.3)
                continue
            portdrift.nodes = [name]
            yield lab.node(name)
            empty(lab.node(name), shop, portdrift)
            return


def empty(node: Host, shop: Namespace, portdrift: Portdrift) -> None:
    """A pod that stopped later would leak its rules if the next borrower had taken portmap out of the CNI chain."""
    shop.api.delete("pods", namespace=shop.name)

    def is_empty() -> bool:
        assert shop.api.items("pods", shop.name, fields=f"spec.nodeName={node.name}") == []
        # A force-deleted pod has left the API before its rules go.
        rules = node.shell("iptables-save -t nat; ip6tables-save -t nat; nft list ruleset")
        assert not re.search(r"-A CNI-HOSTPORT-DNAT|dport \d+ dnat to \S+ comment", rules), rules
        assert (portdrift.alarms(node=node.name), portdrift.gaps(node.name)) == ([], {})
        return True

    until(is_empty, f"{node.name} to have no pod, rule, finding or gap of this scenario")


@pytest.fixture
def port():
    """A port that no other scenario uses."""
    return 10000 + 100 * WORKER + next(SERIALS)


@pytest.fixture
def node_port(port):
    """The same, in the range of NodePorts."""
    return port + 20000
