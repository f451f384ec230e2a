"""Docker's and Podman's containers on the guest."""

from collections.abc import Iterator
from contextlib import contextmanager

from harness.guest import Guest
from harness.manifests import IMAGE


@contextmanager
def engine(guest: Guest, name: str) -> Iterator[None]:
    """`docker` or `podman`, with the lab's image."""
    with guest.undoing("systemctl stop docker.socket docker; iptables -P FORWARD ACCEPT"):
        if name == "docker":
            guest.run("systemctl", "start", "docker")
        if guest.run(name, "image", "inspect", IMAGE, check=False).returncode != 0:
            guest.run(name, "load", "--input", guest.lab.state / "busybox.tar")
        yield


@contextmanager
def container(guest: Guest, engine: str, name: str, *options: str, port: int = 80) -> Iterator[None]:
    """It answers with its name, and its engine starts it again if it is killed."""
    with guest.undoing(f"{engine} rm --force {name}"):
        server = ("answer", name, f"tcp/0.0.0.0/{port}")
        guest.run(engine, "run", "--detach", "--restart=always", f"--name={name}", *options, IMAGE, *server)
        yield
