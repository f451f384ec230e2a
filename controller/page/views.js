// The views of trace and coverage. Each turns a document of the API, and the URL's query, into elements.

import { PAGE, badge, el, empty, groupBy, link, listed, noSuchNodes, nodeList } from "./elements.js";
import { pager, plural, remedy, row, time, valuesOf } from "./elements.js";

export const MOST_GAPS = 5000;
const TRACE_TONES = { Delivered: "ok", Blocked: "critical", ok: "ok", broken: "critical" };

export function drawTrace(trace, { node, port }) {
  if (!node || !port) {
    return empty(
      "Why does this port not answer?",
      "Name a node and a port, such as 8080 or 53/UDP, to follow a new connection to its socket. No packet is sent.",
    );
  }
  const toneOf = (word) => TRACE_TONES[word] ?? "warning";
  const crossesNodes = trace.hops.some(({ node }) => node && node !== trace.node);
  const hop = ({ node, step, state, detail }) =>
    el(
      `li.${toneOf(state)}`,
      badge(state, toneOf(state)),
      el("b", step),
      el("p", crossesNodes ? `On ${node}: ${detail}` : detail),
    );
  return el(
    `div.card.trace.${toneOf(trace.verdict)}`,
    el("div", badge(trace.verdict, toneOf(trace.verdict))),
    el("h2", trace.conclusion),
    trace.hops.length > 0 && el("ol.hops", trace.hops.map(hop)),
    trace.remedy && remedy(trace.remedy),
    trace.notChecked.length > 0 && el("div", listed("Not checked", trace.notChecked)),
    el(
      "p.links",
      el("span.muted", "Traced ", time(trace.generatedAt), " ago. Press Apply to trace again."),
      link(`All on ${trace.node}`, { node: trace.node }),
    ),
  );
}

export const drawCoverage = (drift, state) =>
  noSuchNodes({ unknownNodes: drift.unknownNodes }, state, () => drawGaps(drift, state));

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
    el("p.note", "What could not be read is not judged: drift there goes unreported."),
    drawn,
    rest > 0 && el("p.note", `${plural(rest, "rarer cause")} left out. Filter by node to see them.`),
    pager(state, coverage.totalGaps, "gap", MOST_GAPS),
  ];
}
