"""A node loses the rules that lead to the API server's ClusterIP, and kube-proxy does not write them again."""

import pytest

from harness.planted import HEALTHY_PORT
from harness.wait import until

pytestmark = pytest.mark.full
CLUSTER_IP = "10.96.0.1"


def test_the_agent_reports_a_flushed_nat_table_and_survives_a_restart(lab, n2, portdrift, planted):
    def reaches_cluster_ip():
        return n2.run("timeout", "3", "bash", "-c", f"</dev/tcp/{CLUSTER_IP}/443", check=False).returncode == 0

    def agent_status():
        return portdrift.pods("agent", "n2")[0]["status"]["containerStatuses"][0]

    assert reaches_cluster_ip()
    lab.command("freeze", "n2/proxy")
    n2.shell("iptables -t nat -F; conntrack -F")
    assert not reaches_cluster_ip() and n2.who_answers(HEALTHY_PORT) is None

    finding = portdrift.finds("MissingMapping", 90, port=HEALTHY_PORT)
    assert portdrift.findings(kind="AgentSilent") == []

    restarts = agent_status()["restartCount"]
    portdrift.signal(portdrift.pods("agent", "n2")[0], "KILL")
    until(lambda: agent_status()["restartCount"] > restarts and agent_status()["ready"], "the new agent to publish")
    assert not reaches_cluster_ip()
    assert portdrift.finds("MissingMapping", port=HEALTHY_PORT)["id"] == finding["id"]
