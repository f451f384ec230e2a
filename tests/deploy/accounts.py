"""Acting as one of a lab's service accounts."""

from pathlib import Path

import yaml

from harness.api import Object
from harness.lab import Lab


def kubeconfig_of(lab: Lab, namespace: str, account: str, pod: Object | None = None) -> Path:
    """A kubeconfig with the account's token. Bound to `pod`, it is the token that the kubelet mounts there."""
    name = pod["metadata"]["name"] if pod else account
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={name}"] if pod else []
    config = yaml.safe_load(lab.kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": lab.kubectl("-n", namespace, "create", "token", account, *bound).stdout.strip()
    }
    path = lab.state / f"{name}.conf"
    path.write_text(yaml.safe_dump(config))
    return path
