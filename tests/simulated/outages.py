"""What breaks a client's view of a control plane with no error: a restored etcd, and dropped packets."""

import base64
import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from harness.lab import Lab, Process
from harness.wait import until

ETCD_PORT = 2379


def raise_revision(lab: Lab, writes: int) -> None:
    """Write a key that no API server reads, that many times."""
    body = json.dumps({"key": base64.b64encode(b"/lab/padding").decode(), "value": ""})
    for _ in range(writes):
        reply = lab.hub.network.request("127.0.0.1", ETCD_PORT, "/v3/kv/put", "POST", body)
        assert reply.status == 200, reply.text


def back_up_etcd(lab: Lab) -> None:
    shutil.rmtree(lab.state / "etcd-backup", ignore_errors=True)
    lab.command("freeze", "etcd")
    try:
        shutil.copytree(lab.state / "etcd", lab.state / "etcd-backup")
    finally:
        lab.command("thaw", "etcd")


def restore_etcd(lab: Lab) -> None:
    """Go back to the backup, and restart etcd and the API server."""
    lab.command("stop", "apiserver")
    lab.command("stop", "etcd")
    shutil.rmtree(lab.state / "etcd")
    (lab.state / "etcd-backup").rename(lab.state / "etcd")
    lab.command("start", "etcd")
    lab.command("start", "apiserver")
    until(lambda: lab.api.items("portreports"), "the API server to serve reports", within=180)


@contextmanager
def open_connections_dropped(process: Process) -> Iterator[None]:
    """Meanwhile every packet of the connections that the process now has to the API server is lost. New ones work."""
    host = process.host
    sockets = host.run("ss", "-Htnp", "state", "established", "dport = 6443").stdout.splitlines()
    ports = [line.split()[2].rpartition(":")[2] for line in sockets if f"pid={process.pid}," in line]
    assert ports, "it has no connection to the API server"
    listed = ", ".join(ports)
    rules = f"type filter hook input priority 0; tcp sport {{ {listed} }} drop; tcp dport {{ {listed} }} drop;"
    host.run("nft", "-f", "-", stdin=f"table inet lost {{\nchain input {{ {rules} }}\n}}\n")
    try:
        yield
    finally:
        host.run("nft", "delete", "table", "inet", "lost")
