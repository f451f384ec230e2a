"""One change to a network namespace."""

from dataclasses import dataclass
from ipaddress import ip_address, ip_network


@dataclass(frozen=True)
class Change:
    sort: str
    description: str
    command: str
    # The IP version that it concerns, if only one.
    version: int | None = None


def unused_address_near(address: str) -> str:
    """One in the same /24 or /64 that no host or pod of a lab has."""
    host = ip_address(address.split("/")[0])
    return str(ip_network((host, 24 if host.version == 4 else 64), strict=False)[250])
