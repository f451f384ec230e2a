"""Peak memory against a real API server, beside kube-scheduler."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

from bench.controller import fleet
from bench.controller.meter import FLAGS, Controller, cpu_seconds, memory_mib

from harness.api import HUB_ADDRESS, Object
from harness.lab import REPOSITORY, Lab, running_lab
from harness.portdrift import HTTP_PORT, binary


def fill(lab: Lab, nodes: int) -> None:
    """The objects have no kubelet behind them, so this stops the controller manager, which would evict them."""
    lab.command("stop", "controllers")
    lab.kubectl("apply", "--server-side", "-f", REPOSITORY / "deploy/helm/portdrift/files/crd.json")
    lab.await_crds()
    for index in range(fleet.NAMESPACES):
        name = lab.api.create(fleet.namespace(index))["metadata"]["name"]
        lab.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}, name)
    for deployment in fleet.deployments(nodes):
        lab.api.create(deployment, deployment["metadata"]["namespace"])
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: _add_node(lab, index), range(nodes)))


def _add_node(lab: Lab, index: int) -> None:
    # A handshake for each of 30,000 pods would take longer than the pods.
    connection = http.client.HTTPConnection(HUB_ADDRESS, 6443)
    connection.sock = lab.api.tls.wrap_socket(lab.hub.network.open_socket(HUB_ADDRESS), server_hostname=HUB_ADDRESS)
    connection.sock.connect((HUB_ADDRESS, 6443))

    def send(method: str, path: str, body: Object) -> Object:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        connection.request(method, path, json.dumps(body).encode(), {"Content-Type": content_type})
        reply = connection.getresponse()
        answer = dict(json.load(reply))
        assert reply.status < 300, answer
        return answer

    name, pods = fleet.node_name(index), []
    send("POST", "/api/v1/nodes", fleet.node(index))
    send("PATCH", f"/api/v1/nodes/{name}", {"spec": {"taints": None}})
    for slot in range(fleet.PODS_PER_NODE):
        pod = fleet.pod(index, slot)
        path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
        pods.append(send("POST", path, pod)["metadata"])
        if slot < fleet.HOST_PORTS:
            send("PATCH", f"{path}/{pod['metadata']['name']}/status", {"status": pod["status"]})
    report, path = fleet.report(index, pods), "/apis/portdrift.dev/v1/portreports"
    send("POST", path, report)
    send("PATCH", f"{path}/{name}/status", {"status": report["status"]})
    connection.close()


def measure(nodes: int) -> None:
    print(f"Real API server: {nodes:,} nodes, {nodes * fleet.PODS_PER_NODE:,} pods, {nodes:,} reports", flush=True)
    with running_lab("bench", nodes=0) as lab:
        lab.command("stop", "scheduler")
        fill(lab, nodes)

        lab.restart_scheduler()
        scheduler = int((lab.state / "scheduler.pid").read_text())
        baseline = memory_mib(scheduler)
        print(f"  kube-scheduler, one list: peak {baseline:.0f} MiB, {cpu_seconds(scheduler):.1f} s of CPU", flush=True)

        lab.start_lossy_watch()
        with lab.hub.spawn(
            binary(), *FLAGS, "--metrics-address=127.0.0.1:0", "--kubeconfig", lab.state / "lossy-admin.conf"
        ) as process:
            network = lab.hub.network
            controller = Controller(
                process.pid, process.log, lambda path: network.request("127.0.0.1", HTTP_PORT, path).text
            )
            controller.await_audit(nodes, 0)
            peak = memory_mib(process.pid)
            print(f"  controller, one list: peak {peak:.1f} MiB, {cpu_seconds(process.pid):.1f} s of CPU", flush=True)
            controller.relist(lambda: lab.lossy_fault("expire"))
            controller.await_audit(nodes, 0)
            peak = memory_mib(process.pid)
            print(f"  controller, after a relist: peak {peak:.1f} MiB, {peak / baseline:.1%} of the scheduler's")
