"""Enforces one namespace's NetworkPolicies on one node, with the chains, marks and ipsets of kube-router 2.5.

It knows IPv4, matchLabels, ipBlocks and numbered ports. The API server evaluates the selectors.
"""

from collections.abc import Iterator

from harness.api import Object
from harness.lab import Host
from harness.namespace import Namespace

BUILT_IN_CHAINS = ("INPUT", "FORWARD", "OUTPUT")
DEFAULT_CHAIN = "KUBE-NWPLCY-DEFAULT"
# A rule of a policy has matched; the packet has passed a pod's chain.
MATCHED, PASSED = "0x10000/0x10000", "0x20000/0x20000"

_REMOVE = """
for chain in INPUT FORWARD OUTPUT; do iptables -w -D $chain -j KUBE-ROUTER-$chain 2>/dev/null || true; done
chains=$(iptables -w -S | awk '/^-N KUBE-(ROUTER|POD-FW|NWPLCY)-/ {print $2}')
for action in -F -X; do for chain in $chains; do iptables -w $action $chain; done; done
ipset list -n | awk '/^KUBE-(SRC|DST)-/ {print "destroy", $1}' | ipset restore
"""


class KubeRouter:
    """The rules follow the API only at each `sync`. As a context manager it removes them on the way out."""

    def __init__(self, node: Host, namespace: Namespace) -> None:
        self.node, self.namespace = node, namespace

    def __enter__(self) -> "KubeRouter":
        self.sync()
        return self

    def __exit__(self, *_: object) -> None:
        self.node.shell(_REMOVE)

    def sync(self) -> None:
        rules = _Rules(self.namespace)
        policies = self.namespace.api.items("networkpolicies", self.namespace.name)
        chains = [(rules.add_policy(policy), policy) for policy in policies]
        for pod in self.namespace.api.items("pods", self.namespace.name, fields=f"spec.nodeName={self.node.name}"):
            if "podIP" in pod["status"]:
                rules.add_pod(pod, chains)
        self.node.shell(_REMOVE)
        self.node.run("ipset", "restore", stdin="\n".join([*rules.sets, ""]))
        self.node.run("iptables-restore", "-w", "--noflush", stdin=rules.filter_table())


class _Rules:
    def __init__(self, namespace: Namespace) -> None:
        self.api, self.namespace = namespace.api, namespace.name
        self.sets: list[str] = []
        self.chains = [DEFAULT_CHAIN, *(f"KUBE-ROUTER-{chain}" for chain in BUILT_IN_CHAINS)]
        self.rules = [f"-A {DEFAULT_CHAIN} -j MARK --set-xmark {MATCHED}"]

    def filter_table(self) -> str:
        lines = ["*filter", *(f":{chain} - [0:0]" for chain in self.chains), *self.rules]
        for chain in BUILT_IN_CHAINS:
            lines += [f"-A KUBE-ROUTER-{chain} -m mark --mark {PASSED} -j ACCEPT", f"-I {chain} -j KUBE-ROUTER-{chain}"]
        return "\n".join([*lines, "COMMIT", ""])

    def add_policy(self, policy: Object) -> str:
        """Gives the name of its chain."""
        chain, spec = self._new_chain("KUBE-NWPLCY"), policy["spec"]
        selected = self._addresses(self.namespace, spec["podSelector"])
        for direction, key, own_side, peer_side in (("ingress", "from", "dst", "src"), ("egress", "to", "src", "dst")):
            for rule in spec.get(direction, []):
                own = self._set_match("hash:ip", selected, own_side)
                for peer in [*self._peer_matches(rule[key], peer_side)] if key in rule else [""]:
                    for port in [f"-p {it['protocol']} --dport {it['port']}" for it in rule.get("ports", [])] or [""]:
                        self.rules.append(f"-A {chain} {peer} {own} {port} -j MARK --set-xmark {MATCHED}")
                        self.rules.append(f"-A {chain} {peer} {own} {port} -m mark --mark {MATCHED} -j RETURN")
        return chain

    def add_pod(self, pod: Object, policies: list[tuple[str, Object]]) -> None:
        chain, address = self._new_chain("KUBE-POD-FW"), pod["status"]["podIP"]
        own = [
            "-m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT",
            "-m conntrack --ctstate INVALID -j DROP",
            f"-m addrtype --src-type LOCAL -d {address} -j ACCEPT",
        ]
        for policy_type, option in (("Egress", "-s"), ("Ingress", "-d")):
            isolating = [name for name, policy in policies if self._isolates(policy, policy_type, address)]
            own += [f"{option} {address} -j {name}" for name in isolating or [DEFAULT_CHAIN]]
        own += [
            f"-m mark ! --mark {MATCHED} -m limit --limit 10/minute --limit-burst 10 -j NFLOG --nflog-group 100",
            f"-m mark ! --mark {MATCHED} -j REJECT",
            "-j MARK --set-mark 0/0x10000",
            f"-j MARK --set-mark {PASSED}",
        ]
        self.rules += [f"-A {chain} {rule}" for rule in own]

        bridged = "FORWARD -m physdev --physdev-is-bridged"
        for option, places in (("-d", ["FORWARD", "OUTPUT", bridged]), ("-s", [*BUILT_IN_CHAINS, bridged])):
            self.rules += [f"-A KUBE-ROUTER-{place} {option} {address} -j {chain}" for place in places]

    def _isolates(self, policy: Object, policy_type: str, address: str) -> bool:
        spec = policy["spec"]
        return policy_type in spec["policyTypes"] and address in self._addresses(self.namespace, spec["podSelector"])

    def _peer_matches(self, peers: list[Object], side: str) -> Iterator[str]:
        for peer in peers:
            if block := peer.get("ipBlock"):
                holes = [f"{hole} nomatch" for hole in block.get("except", [])]
                yield self._set_match("hash:net", [block["cidr"], *holes], side)
                continue
            names = [self.namespace]
            if "namespaceSelector" in peer:
                namespaces = self.api.items("namespaces", labels=_query(peer["namespaceSelector"]))
                names = [each["metadata"]["name"] for each in namespaces]
            addresses = [address for name in names for address in self._addresses(name, peer.get("podSelector", {}))]
            yield self._set_match("hash:ip", addresses, side)

    def _addresses(self, namespace: str, selector: Object) -> list[str]:
        pods = self.api.items("pods", namespace, labels=_query(selector))
        return [pod["status"]["podIP"] for pod in pods if "podIP" in pod["status"]]

    def _set_match(self, set_type: str, entries: list[str], side: str) -> str:
        name = f"KUBE-{side.upper()}-{len(self.sets)}"
        self.sets += [f"create {name} {set_type} timeout 0", *(f"add {name} {entry}" for entry in entries)]
        return f"-m set --match-set {name} {side}"

    def _new_chain(self, prefix: str) -> str:
        self.chains.append(f"{prefix}-{len(self.chains)}")
        return self.chains[-1]


def _query(selector: Object) -> str:
    assert "matchExpressions" not in selector
    return ",".join(f"{key}={value}" for key, value in selector.get("matchLabels", {}).items())
