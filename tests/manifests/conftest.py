import pytest

from harness.lab import running_lab


@pytest.fixture(scope="package")
def lab():
    """An API server alone. Nothing here starts a pod."""
    with running_lab("manifests", nodes=0) as lab:
        lab.command("stop", "scheduler")
        lab.command("stop", "controllers")
        yield lab
