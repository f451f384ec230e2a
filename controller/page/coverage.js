// The view of coverage: what could not be read, by cause.

import { PAGE, el, empty, groupBy, noSuchNames, nodeList, pager, plural, row, valuesOf } from "./elements.js";

export const MOST_GAPS = 5000;

const TOPICS = {
  serviceRules: "kube-proxy's rules",
  routes: "the routes between nodes",
  podConnections: "the pods' typical connections",
  addressLeases: "address leases",
  conntrackTable: "conntrack tables",
  endpointSlices: "EndpointSlices",
};

const onNodes = (what, nodes) => (nodes > 0 ? `${what} on ${plural(nodes, "node")}` : what);

/** What "no drift" stands for: what was checked, and what this cluster has that portdrift never reads. */
export function describeScope({ audited, checked = [], notJudged = [] }) {
  const topics = checked.map(({ what, nodes }) => onNodes(TOPICS[what] ?? what, nodes === audited ? 0 : nodes));
  const unread = notJudged.map(({ what, nodes }) => onNodes(what, nodes));
  return [
    `Checked on ${plural(audited, "node")}: ${["ports", ...topics].join(", ")}.`,
    unread.length > 0 && ` portdrift does not read: ${unread.join("; ")}.`,
  ];
}

export function drawCoverage(drift, state) {
  const scope = !state.node && el("p.note", describeScope(drift.coverage));
  return noSuchNames({ unknownNodes: drift.unknownNodes }, state, () => [drawGaps(drift, state), scope]);
}

function drawGaps({ coverage, unknownNodes }, state) {
  if (coverage.totalGaps === 0) {
    const nodes = valuesOf(state.node).filter((node) => !unknownNodes?.includes(node));
    const where = nodes.join(", ") || plural(coverage.audited, "node");
    return empty("No gaps", `Every source was read on ${where}.`, unknownNodes ? "plain" : "ok");
  }
  const causes = groupBy(coverage.gaps, (gap) => `${gap.source} ${gap.reason}`).sort(
    ([, a], [, b]) => b.length - a.length,
  );
  const drawn = causes.slice(0, 4 * PAGE).map(([key, gaps]) => {
    const nodes = gaps.map((gap) => gap.node).filter(Boolean);
    return row(key, nodes, {
      head: () => [
        el("code.port", gaps[0].source),
        el("div.what", el("p", gaps[0].reason)),
        el("div.when", nodes.length > 1 ? plural(nodes.length, "node") : (nodes[0] ?? "cluster")),
      ],
      body: () => (nodes.length > 0 ? nodeList(nodes) : el("p.muted", "This concerns the whole cluster.")),
    });
  });
  const rest = causes.length - drawn.length;
  return [
    el("p.note", "portdrift could not read these sources, so it cannot report a fault that only they would show."),
    drawn,
    rest > 0 && el("p.note", `Not shown: ${plural(rest, "rarer cause")}. Filter by node to see them.`),
    pager(state, coverage.totalGaps, "gap", MOST_GAPS),
  ];
}
