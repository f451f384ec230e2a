"""Rule sets as heavy as those of large clusters' nodes. Each function loads one on a node of the lab."""

from collections.abc import Iterable

from harness.lab import Host

RULES_IN_A_CHAIN, ADDRESSES_IN_A_SET, SERVICES = 50, 40_000, 10_000


def _address(number: int) -> str:
    return f"{11 + (number >> 16)}.{number >> 8 & 255}.{number & 255}.7"


def _restore(node: Host, program: str, table: str, chains: Iterable[str], rules: Iterable[str]) -> None:
    lines = [f"*{table}", *(f":{chain} -" for chain in chains), *rules, "COMMIT", ""]
    node.run(program, "--noflush", stdin="\n".join(lines))


def policies(node: Host, count: int) -> None:
    """Filter rules in Calico's shape: a chain for each pod's link."""
    chains = range(count // RULES_IN_A_CHAIN)
    rules = [f"-A FORWARD -o cali{chain} -j cali-pi-{chain}" for chain in chains]
    for number in range(count - len(chains)):
        matches = f'-s {_address(number)} -p tcp -m comment --comment "cali:{number:016d}"'
        ports = f"-m multiport --dports 80,443,{1000 + number % 5000}"
        rules.append(f"-A cali-pi-{number % len(chains)} {matches} {ports} -j MARK --set-xmark 0x10000/0x10000")
    _restore(node, "iptables-nft-restore", "filter", (f"cali-pi-{chain}" for chain in chains), rules)


def bans(node: Host, count: int) -> None:
    """One rule for each banned address, as fail2ban writes them."""
    rules = ["-A INPUT -j BAN", *(f"-A BAN -s {_address(number)} -j DROP" for number in range(count))]
    _restore(node, "iptables-nft-restore", "filter", ["BAN"], rules)


def sets(node: Host, count: int) -> None:
    """Block lists in a table for both families."""
    node.run("nft", "add table inet geo; add chain inet geo in { type filter hook input priority 0; }")
    for index in range(count):
        addresses = ",".join(_address(index * ADDRESSES_IN_A_SET + number) for number in range(ADDRESSES_IN_A_SET))
        script = [
            f"add set inet geo s{index} {{ type ipv4_addr; }}",
            f"add element inet geo s{index} {{ {addresses} }}",
            f"add rule inet geo in ip saddr @s{index} drop",
        ]
        node.run("nft", "-f", "-", stdin="\n".join(script))


def legacy_endpoints(node: Host, count: int) -> None:
    """kube-proxy's rules for 10,000 Services, in legacy iptables."""
    each = count // SERVICES
    chains, rules = ["KUBE-SERVICES", "KUBE-MARK-MASQ"], ["-A PREROUTING -j KUBE-SERVICES"]
    for number in range(SERVICES):
        service, last_bytes = f"KUBE-SVC-{number:016X}", f"{10 + (number >> 8)}.{number & 255}"
        chains.append(service)
        rules.append(f"-A KUBE-SERVICES -d 10.96.{last_bytes} -p tcp --dport 80 -j {service}")
        for index in range(each):
            endpoint, pod = f"KUBE-SEP-{number:014X}{index:02X}", f"10.{100 + index}.{last_bytes}"
            chance = f"-m statistic --mode random --probability {1 / (each - index):.10f}" if index < each - 1 else ""
            chains.append(endpoint)
            rules += [
                f"-A {service} {chance} -j {endpoint}",
                f"-A {endpoint} -s {pod} -j KUBE-MARK-MASQ",
                f"-A {endpoint} -p tcp -j DNAT --to-destination {pod}:80",
            ]
    _restore(node, "iptables-legacy-restore", "nat", sorted(chains), rules)
