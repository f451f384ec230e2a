"""Who has this port, and where is it free?"""

from harness.manifests import pod, service
from harness.portdrift import cli, cli_json
from harness.wait import until


def test_the_route_and_the_command_show_each_view_of_a_port(lab, shop, n1, n2, port, portdrift):
    def holders(document):
        [use] = document["ports"]
        return {node: holder for holder in use["holders"] for node in holder["nodes"]}, use["freeOn"]

    def served():
        held, free = holders(portdrift.document(f"/ports?port={port}"))
        assert held.keys() == {"n1", "n2"} and held["n1"]["kernel"] and held["n1"]["runtime"], held
        return held, free

    web = shop.start(pod("web", "n1", port))
    with n2.serve("haproxy", port):
        from_route = until(served, "both holders at /ports", within=30)
        from_command = holders(cli_json(lab.hub, "ports", str(port)))
        table = cli(lab.hub, "ports", str(port)).stdout

    for held, free in (from_route, from_command):
        assert f"{shop.name}/web" in str(held["n1"]["api"]) and "web" in str(held["n1"]["runtime"])
        assert held["n1"]["scheduler"] == ["counted"]
        assert web["status"]["podIP"] in str(held["n1"]["kernel"])
        assert "haproxy" in str(held["n2"]["kernel"])
        assert held["n2"]["api"] == held["n2"]["scheduler"] == []
        assert free and not {"n1", "n2"} & set(free)
    assert "web" in table and "haproxy" in table


def test_a_new_node_port_is_never_called_closed(shop, n1, node_port, portdrift):
    exposures = set()

    def is_exposed():
        [use] = portdrift.document(f"/ports?port={node_port}&node=n1")["ports"]
        exposures.update(holder["exposed"] for holder in use["holders"])
        return "yes" in exposures

    shop.start(pod("web", "n1"))
    shop.create(service("web", "web", 80, node_port))

    until(is_exposed, "the NodePort to be exposed", within=120)
    assert "no" not in exposures and n1.who_answers(node_port) == "web"
