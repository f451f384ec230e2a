"""Each test here runs once for each network, on that network's own lab."""

import os
from pathlib import Path

import pytest

from harness.lab import REPOSITORY, Lab, name_prefix
from networks.cluster import NETWORKS, Cluster
from networks.judge import Judge, shuffled
from networks.mutations import mutations


def pytest_generate_tests(metafunc):
    if "network" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--network") or NETWORKS
        networks = [pytest.param(name, marks=pytest.mark.xdist_group(f"networks.{name}")) for name in chosen]
        metafunc.parametrize("network", networks, scope="session")


@pytest.fixture(scope="session")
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


@pytest.fixture(scope="session")
def agents(cluster):
    cluster.deploy()


@pytest.fixture(scope="session")
def log_of(network):
    """Opens the file that has a line for each case of one test."""
    folder = Path(os.environ.get("LAB_LOGS", REPOSITORY / "target/lab/logs"))
    folder.mkdir(parents=True, exist_ok=True)
    return lambda title: (folder / f"{title}-{network}.jsonl").open("w")


@pytest.fixture(scope="session")
def judge(request, cluster, agents, log_of):
    with log_of("mutations") as log:
        yield Judge(cluster, request.config.getoption("--seed"), log)


@pytest.fixture
def choose(request, cluster):
    """Gives the mutations that the options ask for, or else so many. With --full, that is `in_full` or all."""
    option = request.config.option
    matching = [mutation for mutation in mutations(cluster) if option.mutation in mutation.name]
    if not matching:
        pytest.skip(f"no mutation of this network has {option.mutation!r} in its name")

    def sample(default, in_full=None):
        return shuffled(matching, option.seed)[: option.sample or (in_full if option.full else default)]

    return sample
