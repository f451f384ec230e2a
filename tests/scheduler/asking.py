"""Running `portdrift why`, and the commands that it prints."""

from dataclasses import dataclass
from pathlib import Path

from harness.api import Object
from harness.lab import Lab
from harness.namespace import Namespace, condition
from harness.portdrift import cli, cli_json
from harness.wait import until


@dataclass
class Why:
    """`portdrift why` in one namespace."""

    lab: Lab
    shop: Namespace

    def __call__(self, *args: str | Path) -> Object:
        return cli_json(self.lab.hub, "why", "-n", self.shop.name, *args)

    def text(self, *args: str | Path) -> str:
        result = cli(self.lab.hub, "why", "-n", self.shop.name, *args)
        assert result.returncode == 0, result.stderr
        print(result.stdout)
        return result.stdout

    def follow(self, answer: Object) -> None:
        """Run the one command that the advice ends in."""
        [command] = [line[line.index("kubectl ") :] for line in answer["advice"] if "kubectl " in line]
        self.lab.hub.shell(command)


def filters(answer: Object) -> dict[str, list[str]]:
    return {node["node"]: [reason["filter"] for reason in node["reasons"]] for node in answer["nodes"]}


def details(answer: Object, node: str) -> str:
    [verdict] = [each for each in answer["nodes"] if each["node"] == node]
    return "\n".join(reason["detail"] for reason in verdict["reasons"])


def node_of(shop: Namespace, app: str) -> str:
    """Wait for a pod of `app` to be bound."""
    return str(until(lambda: next(filter(None, (pod["spec"].get("nodeName") for pod in shop.pods(app))), None), app))


def refused_pod(shop: Namespace, app: str) -> str:
    """Wait for a pod of `app` to be refused, and give its name."""
    shop.refusal(app)
    refused = [pod for pod in shop.pods(app) if condition(pod, "PodScheduled").get("status") == "False"]
    return str(refused[0]["metadata"]["name"])
