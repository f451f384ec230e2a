"""Each test here runs once for each network, on that network's own lab."""

import os
from pathlib import Path

import pytest

from harness.lab import REPOSITORY, Lab, name_prefix
from networks.cluster import NETWORKS, Cluster
from networks.judge import Judge


def pytest_generate_tests(metafunc):
    if "network" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--network") or NETWORKS
        networks = [pytest.param(name, marks=pytest.mark.xdist_group(f"networks.{name}")) for name in chosen]
        metafunc.parametrize("network", networks, scope="module")


@pytest.fixture(scope="module")
def cluster(request, network):
    kept = request.config.getoption("--keep-network")
    lab = Lab(f"{kept}-{network}" if kept else name_prefix() + network)
    try:
        cluster = Cluster(lab, network)
        with cluster.frozen():
            cluster.restore(cluster.stacks)
            yield cluster
    finally:
        if not kept:
            lab.down()


@pytest.fixture(scope="module")
def judge(request, cluster):
    cluster.deploy()
    folder = Path(os.environ.get("LAB_LOGS", REPOSITORY / "target/lab/logs"))
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"mutations-{cluster.network}.jsonl").open("w") as log:
        yield Judge(cluster, request.config.getoption("--seed"), log)
