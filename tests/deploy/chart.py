"""The chart, rendered without a cluster."""

import json
from pathlib import Path

import yaml

from harness.api import Object
from harness.lab import LAB_SCRIPT, REPOSITORY, Result, run

CHART = REPOSITORY / "deploy/helm/portdrift"
MANIFEST = REPOSITORY / "deploy/manifest/portdrift.yaml"


def tool(*command: str | Path, stdin: str = "", check: bool = True) -> Result:
    """Run a command with the lab's helm and kubectl on its PATH."""
    script = 'LAB_SOURCE=$0; source "$0/settings.sh"; exec "$@"'
    return run("bash", "-c", script, LAB_SCRIPT.parent, *command, stdin=stdin, check=check)


def template(values: Object, kubernetes: str = "1.34.0", release: str = "portdrift") -> Result:
    flags = ("--namespace=portdrift", f"--kube-version={kubernetes}", "--values=-")
    return tool("helm", "template", release, CHART, *flags, stdin=json.dumps(values), check=False)


def render(values: Object, kubernetes: str = "1.34.0", release: str = "portdrift") -> list[Object]:
    result = template(values, kubernetes, release)
    assert result.returncode == 0, result.stderr
    return documents(result.stdout)


def documents(text: str) -> list[Object]:
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


def only(kind: str, objects: list[Object]) -> Object:
    [found] = [each for each in objects if each["kind"] == kind]
    return found


def set_json(values: Object) -> list[str]:
    """Helm's flags for these values."""
    return [f"--set-json={key}={json.dumps(value)}" for key, value in values.items()]
