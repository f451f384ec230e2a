"""One running lab: its hosts, its daemons and its API. See tests/lab/lab."""

import fcntl
import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import unquote

from harness.api import HUB_ADDRESS, Api
from harness.network import Network
from harness.wait import until

REPOSITORY = Path(__file__).resolve().parents[2]
LAB_SCRIPT = REPOSITORY / "tests/lab/lab"
LAB_HOME = Path(os.environ.get("LAB_HOME", "/var/tmp/k8slab/labs"))
LAB_TOOLS = Path(os.environ.get("LAB_TOOLS", "/var/tmp/k8slab/tools"))
LOSSY_PORT = 6444
GUEST = "vm"
Result = subprocess.CompletedProcess[str]
_serials = itertools.count()


def name_prefix() -> str:
    """What the name of each lab of this test run starts with."""
    return os.environ.get("LAB_NAME", "test") + "-"


def current_programs(portmap: str) -> dict[str, str]:
    """The settings of a lab with containerd 2 and that back end of portmap, unless the whole run names its own."""
    return {} if "PROGRAMS" in os.environ else {"PROGRAMS": "current", "PORTMAP": portmap}


def run(
    *command: str | Path, stdin: str = "", check: bool = True, env: dict[str, str] | None = None, timeout: float = 400
) -> Result:
    env = os.environ | (env or {})
    result = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=timeout, check=False)
    assert not check or result.returncode == 0, f"{command} exited {result.returncode}: {result.stdout}{result.stderr}"
    return result


class Host:
    """The hub or a node."""

    def __init__(self, lab: "Lab", name: str) -> None:
        self.lab, self.name = lab, name
        self.network = Network(Path(f"/run/netns/lab-{lab.name}-{name}"))
        number = {"hub": 1, GUEST: 19}.get(name) or 10 + int(name[1:])
        self.address, self.address6 = f"10.77.0.{number}", f"fd77::{number}"
        self._enter = ["hub"] if name == "hub" else ["node", name]

    def run(self, *command: str | Path, stdin: str = "", check: bool = True) -> Result:
        return self.lab.command(*self._enter, *command, stdin=stdin, check=check)

    def shell(self, script: str) -> str:
        return self.run("bash", "-euo", "pipefail", "-c", script).stdout

    def who_answers(self, port: int, protocol: str = "TCP", source_port: int = 0) -> str | None:
        """Who gets traffic that comes from outside to this port of the host's IPv4 address."""
        return self.lab.hub.network.who_answers(self.address, port, protocol, source_port)

    def spawn(self, *command: str | Path) -> "Process":
        """Start a daemon on this host. It ends with the lab at the latest."""
        log = self.lab.state / f"spawned-{os.getpid()}-{next(_serials)}.log"
        pid = self.run("sh", "-c", 'setsid "$@" >"$0" 2>&1 </dev/null & echo $!', log, *command).stdout
        return Process(self, int(pid), log)

    def serve(self, name: str, port: int, protocol: str = "TCP", address: str = "0.0.0.0") -> "Process":
        """Start a host process called `name`, which answers with that name."""
        program = self.lab.state / f"daemon-{os.getpid()}-{next(_serials)}" / name
        program.parent.mkdir()
        program.symlink_to(self.lab.state / "answer")
        process = self.spawn(program, name, f"{protocol.lower()}/{address}/{port}")
        listing = ("ss", "-Hlnp", f"--{protocol.lower()}", f"sport = {port}")
        until(lambda: f"pid={process.pid}," in self.run(*listing).stdout, f"{name} to listen")
        return process


class Process:
    """A daemon on a host. As a context manager it is stopped on the way out, with its children."""

    def __init__(self, host: Host, pid: int, log: Path) -> None:
        self.host, self.pid, self.log = host, pid, log
        self._stopped = False

    def stop(self, signal: str = "KILL") -> None:
        if not self._stopped:
            self._stopped = True
            self.host.run("kill", f"-{signal}", "--", f"-{self.pid}", check=False)
            if signal == "KILL":
                until(self._has_ended, f"process {self.pid} to end and give up its ports")

    def _has_ended(self) -> bool:
        return not self.host.run("pgrep", f"--pgroup={self.pid}", "--runstates=D,R,S,T", check=False).stdout

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


@dataclass(frozen=True)
class Request:
    """A call that went through lossy-watch."""

    time: float
    method: str
    path: str


class Lab:
    def __init__(self, name: str) -> None:
        self.name = name
        self.state = LAB_HOME / name
        self.kubeconfig = self.state / "admin.conf"
        self.hub = Host(self, "hub")

    def command(self, *args: str | Path, stdin: str = "", check: bool = True, timeout: float = 400) -> Result:
        """Run tests/lab/lab: `lab.command("freeze", "n1/containerd")`."""
        return run(LAB_SCRIPT, *args, stdin=stdin, check=check, env={"LAB_NAME": self.name}, timeout=timeout)

    def up(self, nodes: int, **settings: str) -> None:
        # A dozen control planes that start at once would starve the scenarios that are running.
        LAB_HOME.mkdir(parents=True, exist_ok=True)
        with open(LAB_HOME / f"{name_prefix()}starting.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            run(LAB_SCRIPT, "up", str(nodes), env={"LAB_NAME": self.name, **settings})

    def down(self) -> None:
        if logs := os.environ.get("LAB_LOGS"):
            patterns = ("*.log", "n*/*.log", "n*/log/pods/*/*/*", f"{GUEST}/*.log")
            for log in itertools.chain(*map(self.state.glob, patterns)):
                copy = Path(logs) / log.relative_to(LAB_HOME)
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(log, copy)
        self.command("down")

    def node(self, name: str) -> Host:
        return Host(self, name)

    def node_names(self) -> list[str]:
        """The nodes that have a machine behind them."""
        return sorted(path.name for path in self.state.iterdir() if re.fullmatch(rf"n\d+|{GUEST}", path.name))

    def setting(self, name: str) -> str:
        """The value that one of the lab's variables had when it started."""
        return dict(line.split("=") for line in (self.state / "settings").read_text().splitlines())[name]

    @cached_property
    def api(self) -> Api:
        return Api(self.hub.network, self.state)

    def kubectl(self, *args: str | Path, stdin: str = "", check: bool = True) -> Result:
        return self.command("kubectl", *args, stdin=stdin, check=check)

    def await_crds(self) -> None:
        """`kubectl wait` fails at once on a CRD that has no conditions yet."""
        until(lambda: self.kubectl("wait", "--for=condition=Established", "crd", "--all"), "the CRDs to be established")

    def start_lossy_watch(self) -> None:
        """Start tests/lab/lossy_watch.py. The lossy-*.conf files in `state` go through it."""
        if not (self.state / "lossy-watch.pid").exists():
            self.command("start", "lossy-watch")
        until(lambda: self.lossy_fault("skew?0"), "lossy-watch to listen")

    def lossy_fault(self, fault: str) -> bool:
        """Switch on one of the faults that tests/lab/lossy_watch.py lists."""
        reply = self.hub.network.request(HUB_ADDRESS, LOSSY_PORT, f"/lab/{fault}", "POST", tls=self.api.tls)
        assert reply.status == 200, reply.text
        return True

    def requests(self, since: float = 0) -> list[Request]:
        """The calls to the API server that lossy-watch has had since that time."""
        lines = re.findall(r"^([\d.]+) (\w+) (/(?!lab/).*)\n", (self.state / "lossy-watch.log").read_text(), re.M)
        return [Request(float(at), method, unquote(path)) for at, method, path in lines if float(at) >= since]

    @contextmanager
    def without_api_server(self, how: Literal["stop", "freeze"] = "stop") -> Iterator[None]:
        """The API server is killed or frozen meanwhile. Afterwards every kubelet has reached it again.

        In a real cluster kube-controller-manager loses its lease in such an outage, exits, and starts with new caches.
        The lab's has no lease. Left running, it would miss the kubelets' heartbeats until its watches were back, and
        would mark healthy nodes as unreachable.
        """
        controller_flags = self._added_flags("controllers")
        self.command("stop", "controllers")
        self.command(how, "apiserver")
        try:
            yield
        finally:
            self.command("start" if how == "stop" else "thaw", "apiserver")
        back = datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

        def has_renewed(node: str) -> bool:
            return bool(self.api.read("leases", node, "kube-node-lease")["spec"]["renewTime"] > back)

        until(
            lambda: self.hub.network.request(HUB_ADDRESS, 6443, "/readyz", tls=self.api.tls).status == 200,
            "the API server",
            180,
        )
        until(lambda: all(map(has_renewed, self.node_names())), "every kubelet to renew its lease")
        if controller_flags is not None:
            self.command("start", "controllers", *controller_flags)

    def _added_flags(self, part: str) -> list[str] | None:
        """What a part of the hub was started with, beyond its usual command line. None if it is stopped."""
        pid_file = self.state / f"{part}.pid"
        if not pid_file.exists():
            return None
        usual = (self.state / f"{part}.cmd").read_text().splitlines()
        return Path(f"/proc/{int(pid_file.read_text())}/cmdline").read_text().split("\0")[len(usual) : -1]

    def restart_scheduler(self, *flags: str, lossy: bool = False) -> None:
        """Give the scheduler a fresh cache, and return once it is filled."""
        if lossy:
            self.start_lossy_watch()
            flags += (f"--kubeconfig={self.state}/lossy-scheduler.conf",)
        self.command("restart", "scheduler", *flags)
        # A scheduler places no pod before its cache is full, so its verdict on one is the signal.
        nowhere = {"nodeSelector": {"lab/nowhere": ""}, "containers": [{"name": "app", "image": "none"}]}
        canary = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "canary-"}, "spec": nowhere}
        name = self.api.create(canary, "default")["metadata"]["name"]
        until(lambda: self.api.read("pods", name, "default")["status"].get("conditions"), "the scheduler to start")
        self.api.delete("pods", name, "default", force=True)


@contextmanager
def running_lab(label: str, nodes: int = 2, **settings: str) -> Iterator[Lab]:
    """A lab of the caller's own. `settings` are the lab's variables, such as DUAL_STACK="1"."""
    lab = Lab(f"{name_prefix()}{label}-{os.getpid()}")
    try:
        lab.up(nodes, **settings)
        yield lab
    finally:
        lab.down()


def take_all_down() -> None:
    for state in LAB_HOME.glob(f"{name_prefix()}*"):
        if state.is_dir():
            Lab(state.name).down()
        else:
            state.unlink()
