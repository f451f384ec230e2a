"""How the suites share a machine.

Most of a scenario is waiting, so pytest-xdist runs several at once. Tests that use the `shared_lab`
fixture go to any worker. All others stay with their file, so a module's own lab starts only once.
"""

import fcntl
import os

import pytest

pytest.register_assert_rewrite("harness")

from harness.lab import LAB_HOME, Lab, name_prefix, take_all_down  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests, which are marked `full`")
    parser.addoption("--guest", action="store_true", help="run only tests/guest, on an emulated machine")
    parser.addoption("--keep-guest", metavar="LAB", help="use the guest of this lab, or start it, and leave it up")
    parser.addoption("--network", action="append", choices=["direct", "vxlan", "bgp"], help="test only this network")
    parser.addoption("--keep-network", metavar="LAB", help="use the lab LAB-NETWORK, or start it, and leave it up")
    parser.addoption("--mutation", metavar="TEXT", default="", help="only the mutations with this in their name")
    parser.addoption("--sample", type=int, help="how many mutations to try on each network; with --full, all")
    parser.addoption("--seed", type=int, default=1, help="chooses the sample of mutations, and the pairs")
    parser.addoption("--soak-minutes", type=float, default=1, help="how long the soak runs")


def pytest_configure(config):
    if not hasattr(config, "workerinput"):
        # Workers inherit this, and two runs on one machine keep apart.
        os.environ["LAB_NAME"] = f"{os.environ.get('LAB_NAME', 'test')}-{os.getpid()}"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    def is_chosen(item):
        if item.get_closest_marker("full") and not config.getoption("--full"):
            return False
        return (item.path.parent.name == "guest") == bool(config.option.guest or config.option.keep_guest)

    config.hook.pytest_deselected(items=[item for item in items if not is_chosen(item)])
    items[:] = filter(is_chosen, items)
    for item in items:
        if "shared_lab" not in item.fixturenames and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}.{item.path.stem}"))


def pytest_terminal_summary(terminalreporter):
    for report in (*terminalreporter.getreports("passed"), *terminalreporter.getreports("failed")):
        for name, value in report.user_properties:
            if name == "score":
                terminalreporter.write_line(value)


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        take_all_down()


@pytest.fixture(scope="session")
def shared_lab():
    """Gives the lab of a label. The first worker to ask starts and prepares it; it ends with the run."""

    def get(label, prepare, nodes=2, **settings):
        lab = Lab(name_prefix() + label)
        LAB_HOME.mkdir(parents=True, exist_ok=True)
        with open(LAB_HOME / f"{lab.name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not lab.state.exists():
                lab.up(nodes, **settings)
                prepare(lab)
                (lab.state / "prepared").touch()
        assert (lab.state / "prepared").exists(), f"{lab.name} failed to start in an earlier test"
        return lab

    return get
