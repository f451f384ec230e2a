"""Measure the controller. Needs root and the lab's tools.

    PORTDRIFT_BIN=target/lab/portdrift python3 bench/controller [node] [real] [replay] [lone-pods] [stale]

node       on one real node: the time from a fault to /drift, and what a report costs etcd
real       peak memory on 1,000 nodes in a real API server, beside kube-scheduler
replay     memory, CPU, /drift and /ports on each shape of cluster beside a tenth of it, against a stand-in API server
lone-pods  the time until 2,000 pods with no common owner are reported, beside 200, against the same stand-in
stale      the time until a frozen kube-proxy, a lost route and a broken pod network are found, against the same
"""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(ROOT), str(ROOT / "tests")]

from bench.controller import lone_pods, one_node, real, replay, stale_nodes  # noqa: E402
from bench.controller.shapes import SHAPES  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "parts", nargs="*", default=["node", "real", "replay", "lone-pods", "stale"], help="by default, all"
    )
    parser.add_argument("--real-nodes", type=int, default=1000)
    parser.add_argument("--stale-nodes", type=int, default=5000)
    parser.add_argument("--stale-services", type=int, default=10_000)
    parser.add_argument("--stale-faults", nargs="+", choices=stale_nodes.FAULTS, default=list(stale_nodes.FAULTS))
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--sizes", nargs="+", choices=["tenth", "full"], default=["tenth", "full"])
    parser.add_argument("--seconds", type=int, default=15, help="the length of each phase of the replay")
    parser.add_argument("--jobs", type=int, default=1, help="shapes to replay at once; more than 1 disturbs latencies")
    args = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {
        "node": one_node.measure,
        "real": lambda: real.measure(args.real_nodes),
        "replay": lambda: replay.measure(args.shapes, args.sizes, args.seconds, args.jobs),
        "lone-pods": lambda: lone_pods.measure(args.sizes),
        "stale": lambda: stale_nodes.measure(args.stale_nodes, args.stale_services, args.stale_faults),
    }
    if unknown := set(args.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    for name in args.parts:
        parts[name]()
        print(f"  (load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores)", flush=True)


if __name__ == "__main__":
    main()
