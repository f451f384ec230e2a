"""Tampering with the rules that CNI portmap wrote on a node."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness.lab import Host

CNI_CONFIG = "/etc/cni/net.d/10-lab.conflist"


@dataclass
class PortmapRules:
    """A copy of the rules of one hostPort: the jump from CNI-HOSTPORT-DNAT, and the chain that it jumps to."""

    node: Host
    program: str
    jump: str
    chain: list[str]

    @classmethod
    def of(cls, node: Host, port: int, program: str = "iptables") -> "PortmapRules":
        rules = node.run(f"{program}-save", "-t", "nat").stdout.splitlines()
        [jump] = [rule for rule in rules if rule.startswith("-A CNI-HOSTPORT-DNAT") and f"--dports {port} " in rule]
        chain = [rule for rule in rules if rule.startswith(f"-A {jump.split()[-1]} ")]
        return cls(node, program, jump, chain)

    def remove(self) -> None:
        self._apply(self.jump.replace("-A", "-D", 1))

    def restore(self) -> None:
        self._apply(self.jump)

    def leak(self) -> None:
        """Put back the rules of a pod that is gone, as if its CNI DEL had failed.

        The chain gets another name, or the DEL that follows when the kubelet collects the sandbox would remove it.
        """
        old, new = self.jump.split()[-1], f"CNI-DN-{secrets.token_hex(11)[:21]}"
        self._apply(f":{new} - [0:0]", *(rule.replace(old, new) for rule in [*self.chain, self.jump]))

    def _apply(self, *lines: str) -> None:
        self.node.run(f"{self.program}-restore", "--wait", "--noflush", stdin="\n".join(["*nat", *lines, "COMMIT\n"]))


@contextmanager
def without_portmap(node: Host) -> Iterator[None]:
    """New pods on `node` get no hostPort rules."""
    original = node.run("cat", CNI_CONFIG).stdout
    edited = node.run("jq", 'del(.plugins[] | select(.type == "portmap"))', CNI_CONFIG).stdout
    _write_cni_config(node, edited)
    try:
        yield
    finally:
        _write_cni_config(node, original)


def _write_cni_config(node: Host, text: str) -> None:
    node.run("sh", "-c", f"cat >{CNI_CONFIG}.new && mv {CNI_CONFIG}.new {CNI_CONFIG}", stdin=text)
