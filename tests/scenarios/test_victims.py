"""One fault that hurts two teams. Each is told, and neither can silence the other."""

from harness.manifests import pod, service
from harness.namespace import Namespace
from harness.portdrift import cli_json
from harness.trace import broken_hop, rule, trace
from harness.wait import until


def test_one_rule_closes_the_ports_of_two_teams(lab, shop, spare, port, node_port, portdrift):
    other_port = port + 5000

    def alerted():
        series = [name for name in portdrift.metrics() if 'kind="PortBlocked"' in name and f'"{spare.name}"' in name]
        return {team.name for team in (shop, pay) if any(f'namespace="{team.name}"' in name for name in series)}

    def described(team, kind, name):
        return "PortBlocked" in lab.kubectl("-n", team.name, "describe", kind, name).stdout

    with Namespace(lab) as pay:
        shop.start(pod("cart", spare.name, port))
        pay.start(pod("billing", spare.name, other_port))
        pay.create(service("billing", "billing", 80, node_port))
        until(lambda: spare.who_answers(node_port) == "billing", "the NodePort to answer")
        closed = [port, other_port, node_port]
        with rule(spare, f"PREROUTING -p tcp -m multiport --dports {','.join(map(str, closed))} -j DROP", "raw"):
            assert [spare.who_answers(number) for number in closed] == [None] * 3

            finding = portdrift.finds("PortBlocked", port=port)
            for filters in ({"port": other_port}, {"port": node_port}, {"namespace": pay.name}):
                assert portdrift.finds("PortBlocked", node=spare.name, **filters)["id"] == finding["id"]
            assert alerted() == {shop.name, pay.name}
            of_pay = cli_json(lab.hub, "check", "-n", pay.name)["findings"]
            [remedy] = [each["remedy"] for each in of_pay if each["id"] == finding["id"]]
            assert f" {other_port}/TCP" in remedy and f" {port}/TCP" not in remedy
            assert "dropped" in cli_json(lab.hub, "why", f"{pay.name}/billing")["conclusion"]
            assert broken_hop(trace(lab.hub, f"{spare.name}:{other_port}"))["step"] == "firewall"
            for team, kind, name in [(shop, "pod", "cart"), (pay, "pod", "billing"), (pay, "service", "billing")]:
                until(lambda place=(team, kind, name): described(*place), f"an Event on the {kind} {name}")

            lab.kubectl("-n", shop.name, "annotate", "pod", "cart", "portdrift.dev/ignore=PortBlocked")

            until(lambda: alerted() == {pay.name}, "only the other team's alert to stay")
            assert portdrift.keeps(finding)["pod"] == {"namespace": pay.name, "name": "billing"}
            assert portdrift.alarms(namespace=shop.name) == []

        portdrift.clears(finding)
        ended = until(lambda: portdrift.document(f"/history?namespace={pay.name}")["findings"], "it in the history")
        assert finding["id"] in [each["id"] for each in ended]
        pay.delete_pod("billing")
