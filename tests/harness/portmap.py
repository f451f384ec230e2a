"""Tampering with the rules that CNI portmap wrote on a node."""

import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from harness.lab import Host

CNI_CONFIG = "/etc/cni/net.d/10-lab.conflist"


class PortmapRules(ABC):
    """A copy of the rules of one hostPort, in the back end that the lab's portmap uses."""

    rules: list[str]

    @staticmethod
    def of(node: Host, port: int, ipv6: bool = False) -> "PortmapRules":
        return (_Nftables if node.lab.setting("PORTMAP") == "nftables" else _Iptables)(node, port, ipv6)

    def retarget(self, old: str, new: str) -> None:
        """Change the pod's address in the copy."""
        self.rules = [rule.replace(old, new) for rule in self.rules]

    @abstractmethod
    def remove(self) -> None: ...

    @abstractmethod
    def restore(self) -> None: ...

    @abstractmethod
    def leak(self) -> None:
        """Put back the rules of a pod that is gone, as if its CNI DEL had failed.

        They get another name, or the DEL that follows when the kubelet collects the sandbox would remove them.
        """


class _Nftables(PortmapRules):
    def __init__(self, node: Host, port: int, ipv6: bool) -> None:
        self.node, self.port = node, port
        self.chain = f"{'ip6' if ipv6 else 'ip'} cni_hostport hostports"
        self.rules = [self._listed()[0]]

    def remove(self) -> None:
        self.node.run("nft", f"delete rule {self.chain} handle {self._listed()[1]}")

    def restore(self) -> None:
        self.node.run("nft", f"add rule {self.chain} {self.rules[0]}")

    def leak(self) -> None:
        rule = re.sub(r'comment "\w+"', f'comment "{secrets.token_hex(32)}"', self.rules[0])
        self.node.run("nft", f"add rule {self.chain} {rule}")

    def _listed(self) -> tuple[str, str]:
        listing = self.node.run("nft", "--handle", f"list chain {self.chain}").stdout
        [(rule, handle)] = re.findall(rf"\t+(.* dport {self.port} .*) # handle (\d+)", listing)
        return rule, handle


class _Iptables(PortmapRules):
    """The jump from CNI-HOSTPORT-DNAT, and the rules of the chain that it jumps to."""

    def __init__(self, node: Host, port: int, ipv6: bool) -> None:
        self.node, self.program = node, "ip6tables" if ipv6 else "iptables"
        saved = node.run(f"{self.program}-save", "-t", "nat").stdout.splitlines()
        [self.jump] = [it for it in saved if it.startswith("-A CNI-HOSTPORT-DNAT") and f"--dports {port} " in it]
        self.rules = [rule for rule in saved if rule.startswith(f"-A {self.jump.split()[-1]} ")]

    def remove(self) -> None:
        self._apply(self.jump.replace("-A", "-D", 1))

    def restore(self) -> None:
        self._apply(self.jump)

    def leak(self) -> None:
        old, new = self.jump.split()[-1], f"CNI-DN-{secrets.token_hex(11)[:21]}"
        self._apply(f":{new} - [0:0]", *(rule.replace(old, new) for rule in [*self.rules, self.jump]))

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
