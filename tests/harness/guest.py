"""The node `vm`: an emulated machine with systemd, cgroup v2 and AppArmor. See tests/lab/guest.sh."""

import hashlib
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.lab import GUEST, LAB_SCRIPT, REPOSITORY, Host, Lab, run
from harness.portdrift import CONTROLLER_ON_N1, SHORT_GRACE, Portdrift, binary
from harness.wait import until

BOOT_SECONDS = 1500


class Guest(Host):
    """It sees the lab's state folder, so `spawn` and `serve` work as on any node. It has no `network`."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(lab, GUEST)
        self.answer = lab.state / "answer"

    def who_answers(self, port: int, protocol: str = "TCP", source_port: int = 0) -> str | None:
        """The hub's kernel may lack SCTP, so that traffic comes from the guest itself."""
        if protocol == "SCTP":
            return self.who_answers_inside(self.address, port, protocol)
        return super().who_answers(port, protocol, source_port)

    def who_answers_inside(self, address: str, port: int, protocol: str = "TCP") -> str | None:
        """Who gets traffic that the guest itself sends."""
        peer = f"{protocol}4-CONNECT:{address}:{port},connect-timeout=5"
        direction = ("-t5", "-", peer) if protocol == "UDP" else ("-T5", "-u", peer, "-")
        return self.run("socat", *direction, stdin="?", check=False).stdout or None

    def write(self, path: str, text: str) -> None:
        self.run("install", "-Dm644", "/dev/stdin", path, stdin=text)

    @contextmanager
    def undoing(self, script: str) -> Iterator[None]:
        """Run `script` on the way out, as the guest may be kept for the next run. Its commands may fail."""
        try:
            yield
        finally:
            self.run("bash", "-c", script, check=False)

    @contextmanager
    def unit(self, name: str, text: str | None = None) -> Iterator[None]:
        """Start a systemd unit: one of the image's, such as firewalld, or with `text` a new one."""
        path = f"/run/systemd/system/{name}"
        with self.undoing(f"systemctl stop {shlex.quote(name)}; rm -f {shlex.quote(path)}"):
            if text:
                self.write(path, text)
                self.run("systemctl", "daemon-reload")
            self.run("systemctl", "start", name)
            yield

    def set_proxy_mode(self, mode: str) -> None:
        """Restart kube-proxy in `iptables`, `nftables` or `ipvs` mode, without the rules of the last one."""
        self.write("/etc/default/lab", f"PROXY_MODE={mode}\n")
        self.shell("systemctl stop kube-proxy; /lab/kube-proxy --cleanup || true; systemctl start kube-proxy")
        asked = ("sh", "-c", r"printf 'GET /proxyMode HTTP/1.0\r\n\r\n' | socat -t5 - TCP:127.0.0.1:10249")
        until(lambda: self.run(*asked).stdout.endswith(mode), f"kube-proxy to run in {mode} mode")


def start_guest(lab: Lab) -> None:
    """Start whatever is not up yet: the lab with n1, the guest, and the chart with the binary under test."""
    if not lab.state.exists():
        lab.up(1)
    if not (lab.state / GUEST).exists():
        lab.command("guest", "up", timeout=BOOT_SECONDS)
    digest, deployed = hashlib.sha256(binary().read_bytes()).hexdigest(), lab.state / "deployed"
    if not deployed.exists() or deployed.read_text() != digest:
        (lab.state / "portdrift.loaded").unlink(missing_ok=True)
        deployed.write_text(digest)
    deploy(lab)
    Portdrift(lab).await_full_coverage()


def deploy(lab: Lab, *helm_args: str) -> None:
    """The chart with its defaults, but for a short grace period and the probes. A new binary replaces the pods."""
    digest = (lab.state / "deployed").read_text()
    annotations = ",".join(f"{part}.podAnnotations.binary={digest}" for part in ("agent", "controller"))
    values = ("--set", f"controller.grace={SHORT_GRACE}s", "--set-string", annotations, *CONTROLLER_ON_N1)
    env = {"LAB_NAME": lab.name, "CHART": str(_chart_without_exec_probes(lab))}
    run(LAB_SCRIPT, "deploy", "--timeout=10m", *values, *helm_args, env=env, timeout=BOOT_SECONDS)


def _chart_without_exec_probes(lab: Lab) -> Path:
    """Each takes seconds under emulation, so that together they would keep the guest busy."""
    chart = lab.state / "chart"
    shutil.copytree(REPOSITORY / "deploy/helm/portdrift", chart, dirs_exist_ok=True)
    for template in chart.glob("templates/**/*.yaml"):
        template.write_text(re.sub(r"( +)\w+Probe:\n +exec: .*\n(\1 .*\n)*", "", template.read_text()))
    return chart
