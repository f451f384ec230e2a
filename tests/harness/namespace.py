"""A Kubernetes namespace that one scenario has to itself."""

import secrets
import time

from harness.api import Object
from harness.lab import Lab
from harness.network import ANSWER_SECONDS, HANDSHAKE_SECONDS
from harness.wait import until


def condition(subject: Object, kind: str) -> Object:
    conditions = subject.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def is_ready(pod: Object) -> bool:
    return condition(pod, "Ready").get("status") == "True" and "deletionTimestamp" not in pod["metadata"]


class Namespace:
    """As a context manager it is deleted on the way out."""

    def __init__(self, lab: Lab, name: str | None = None) -> None:
        self.lab, self.api = lab, lab.api
        self.name = name or f"shop-{secrets.token_hex(3)}"
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}})
        until(lambda: self.api.get("serviceaccounts", "default", self.name), "the default service account")

    def __enter__(self) -> "Namespace":
        return self

    def __exit__(self, *_: object) -> None:
        self.api.delete("namespaces", self.name)

    def create(self, manifest: Object) -> Object:
        return self.api.create(manifest, self.name)

    def start(self, manifest: Object) -> Object:
        """Create a pod or a workload, and return one of its pods once it is ready."""
        self.create(manifest)
        return self.ready_pod(manifest["metadata"]["name"])

    def pods(self, app: str) -> list[Object]:
        return self.api.items("pods", self.name, labels=f"app={app}")

    def ready_pod(self, app: str) -> Object:
        return until(lambda: next(filter(is_ready, self.pods(app)), None), f"a ready pod of {app}")

    def who_answers(self, pod: str, host: str, port: int) -> str | None:
        """Who gets a connection that `pod` makes to a name or an address. None if it is refused or lost."""
        script = f'timeout {ANSWER_SECONDS} nc -w {HANDSHAKE_SECONDS} "$@" </dev/null || true'
        result = self.lab.kubectl("-n", self.name, "exec", pod, "--", "sh", "-c", script, "sh", host, str(port))
        return result.stdout or None

    def refusal(self, app: str) -> str:
        """Wait for the scheduler to refuse a pod of `app`, and return its message."""

        def message() -> str | None:
            verdicts = (condition(pod, "PodScheduled") for pod in self.pods(app))
            return next((each["message"] for each in verdicts if each.get("status") == "False"), None)

        return until(message, f"the scheduler to refuse a pod of {app}")

    def delete_pod(self, name: str, force: bool = False) -> None:
        """Delete a pod and wait until it is gone from the API."""
        self.api.delete("pods", name, self.name, force)
        until(lambda: self.api.get("pods", name, self.name) is None, f"{name} to go")

    def roll(self, resource: str, name: str) -> None:
        """Start a rollout, as `kubectl rollout restart` does."""
        template = {"metadata": {"annotations": {"lab/rolled-at": str(time.time())}}}
        self.api.patch(resource, name, {"spec": {"template": template}}, self.name)
