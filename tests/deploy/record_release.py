"""Records what the last release offers and stores, into its folder of tests/released. As root:

PYTHONPATH=tests python -m deploy.record_release
"""

import json
import os
import re
import shutil
from pathlib import Path

from deploy.broken_paths import plant_broken_paths
from deploy.drifting import plant
from deploy.record import leave_a_ghost_port
from deploy.release import COMMIT, released_binary, released_chart
from harness.api import Object
from harness.lab import REPOSITORY, Lab, run, running_lab
from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.portdrift import METRICS_PORT, NAMESPACE, Portdrift, binary, cli
from harness.wait import until

FOLDER = REPOSITORY / "tests/released" / COMMIT
SERVED_NODE_PORTS, IDLE_NODE_PORTS, MANY_LISTENERS = range(30100, 30120), range(30200, 30212), range(20000, 21500)
PATIENCE = 400
LISTEN = """
import signal, socket, sys
sockets = [socket.create_server(("", int(port))) for port in sys.argv[1:]]
signal.pause()
"""


def save(name: str, document: object) -> None:
    (FOLDER / name).write_text(json.dumps(document, indent=2) + "\n")


def save_output(lab: Lab, name: str, *args: str | Path) -> None:
    result = cli(lab.hub, *args)
    assert result.stdout, result.stderr
    (FOLDER / name).write_text(result.stdout)


def record_help_and_chart() -> None:
    commands = re.findall(r"^  (?!help|portdrift)([a-z]+) ", run(binary(), "-h").stdout, re.MULTILINE)
    calls = [["-h"], *([command, "-h"] for command in commands)]
    sections = (f"$ portdrift {' '.join(args)}\n{run(binary(), *args).stdout}" for args in calls)
    # The usage line has the name of the binary's file.
    (FOLDER / "help.txt").write_text("\n".join(sections).replace(f"Usage: {binary().name}", "Usage: portdrift"))
    for name in "values.yaml", "files/alerts.yaml":
        shutil.copy(released_chart() / name, FOLDER)


def plant_stale_daemons(lab: Lab, shop: Namespace) -> None:
    """MirrorPodMissing, KubeletStale and ProxyStale."""
    static = pod("edge", None, 7004)
    static["metadata"]["namespace"] = "nowhere"
    lab.node("n2").run("tee", "/etc/kubernetes/manifests/edge.json", stdin=json.dumps(static))

    lab.command("restart", "n2/kubelet", f"--kubeconfig={lab.state}/lossy-n2.conf")
    shop.start(pod("canary", "n2"))
    shop.create(pod("missed", labels={"lab/lose-add": ""}, nodeName="n2"))

    shop.create(service("moved", "checkout", 80, 30080))
    until(lambda: lab.node("n1").who_answers(30080), "the NodePort to work")
    lab.command("freeze", "n1/proxy")
    lab.api.patch("services", "moved", {"spec": {"selector": {"app": "canary"}}}, shop.name)


def record_controller(portdrift: Portdrift) -> None:
    lab, drift = portdrift.lab, portdrift.drift()

    def saved_state() -> str:
        text = str(lab.api.read("configmaps", "portdrift-state", NAMESPACE)["data"]["state.json"])
        assert {each["id"] for each in drift["findings"]} <= json.loads(text)["findings"].keys()
        return text

    (FOLDER / "state.json").write_text(until(saved_state, "every finding to be saved"))
    save("drift.json", drift)
    save("openapi.json", portdrift.document("/openapi.json"))
    (FOLDER / "metrics.txt").write_text(portdrift.get("/metrics", METRICS_PORT).text)
    save("portreport.json", lab.api.read("portreports", "n1"))
    save_output(lab, "snapshot.json", "snapshot")

    def record_history() -> bool:
        before = lab.api.read("configmaps", "portdrift-history", NAMESPACE)
        save("history-configmap.json", before)
        save_output(lab, "history.json", "history", "-o", "json")
        return before == lab.api.read("configmaps", "portdrift-history", NAMESPACE)

    until(record_history, "the history to stand still while it is read")


def record_commands(lab: Lab) -> None:
    snapshot = FOLDER / "snapshot.json"
    for name, args in {
        "check.json": ["check", f"--baseline={FOLDER}/baseline.yaml"],
        "ports.json": ["ports", "6379"],
        "why.json": ["why", "shop/sessions"],
        "waiting.json": ["why", "-n", "shop"],
        "trace.json": ["trace", "n1:7001"],
    }.items():
        save_output(lab, name, *args, "--from", snapshot, "-o", "json")
    save_output(lab, "ports.csv", "ports", "--from", snapshot, "-o", "csv")
    save_output(lab, "diff.json", "diff", FOLDER / "snapshot-before.json", snapshot, "-o", "json")


def record_packed_reports(lab: Lab, shop: Namespace) -> None:
    lab.command("thaw", "n1/proxy")
    for name, app, numbers in ("served", "checkout", SERVED_NODE_PORTS), ("idle", "nobody", IDLE_NODE_PORTS):
        ports = [{"name": f"p{n}", "port": n, "nodePort": n, "targetPort": 80} for n in numbers]
        shop.create(service(name, app, 80, type="NodePort", ports=ports))
    until(lambda: lab.node("n2").who_answers(SERVED_NODE_PORTS[-1]), "the NodePorts to work")
    # Two processes, as one may be allowed only 1,024 files.
    for ports_of_one in MANY_LISTENERS[:1000], MANY_LISTENERS[1000:]:
        lab.node("n2").spawn("python3", "-c", LISTEN, *map(str, ports_of_one))

    def report_once(node: str, field: str, least: int) -> Object:
        def report() -> Object:
            found = lab.api.read("portreports", node)
            assert len(found["status"].get(field, [])) >= least
            return found

        return until(report, f"the report of {node} to have {field}", PATIENCE)

    save("portreport-packed.json", report_once("n1", "nodePorts", 2))
    save("portreport-deflated.json", report_once("n2", "deflated", 1))
    save_output(lab, "snapshot-packed.json", "snapshot")


def record(lab: Lab) -> None:
    settings = ["--set=probe.enabled=true", f"--values={FOLDER}/ignore.yaml"]
    portdrift, shop = Portdrift(lab).install(*settings), Namespace(lab, "shop")
    shop.start(pod("retired", "n1", 7000))
    with lab.node("n1").serve("haproxy", 7000):
        ended = portdrift.finds("ListenerShadowed", PATIENCE, port=7000)
        save_output(lab, "snapshot-before.json", "snapshot")
    portdrift.clears(ended, PATIENCE)
    shop.delete_pod("retired")

    plant(lab, shop, shadowed="nginx")
    leave_a_ghost_port(lab, shop)
    plant_broken_paths(lab, shop)
    plant_stale_daemons(lab, shop)
    portdrift.finds("MirrorPodMissing", PATIENCE)

    save_output(lab, "baseline.yaml", "ports", "--baseline")
    lab.node("n1").serve("backdoor", 4444)
    portdrift.install(*settings, f"--values={FOLDER}/baseline.yaml")
    for kind in (
        *("LeakedMapping", "PortSquatted", "PortsExhausted", "SchedulerStalePorts", "PortBlocked"),
        *("NothingListening", "TrafficCaptured", "ProxyStale", "KubeletStale", "UnexpectedListener"),
    ):
        portdrift.finds(kind, PATIENCE)

    record_controller(portdrift)
    record_commands(lab)
    record_packed_reports(lab, shop)


if __name__ == "__main__":
    os.environ |= {"PORTDRIFT_BIN": str(released_binary()), "CHART": str(released_chart())}
    record_help_and_chart()
    with running_lab("record") as running:
        record(running)
