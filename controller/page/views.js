// The views of ports, why, trace and coverage. Each turns a document of the API, and the URL's query, into elements.

import { PAGE, SOURCES, badge, el, empty, fourViews, link, listed, remedy, time } from "./elements.js";
import { nodeLink, nodeList, number, offsetOf, pager, plural, podName, portName, row, some } from "./elements.js";

export const MOST_GAPS = 5000;
const VERDICT_TONES = {
  SchedulerWrong: "critical",
  SchedulerRight: "warning",
  FitsNowhere: "warning",
  Fits: "ok",
  Bound: "ok",
};
const TRACE_TONES = { Delivered: "ok", Blocked: "critical", ok: "ok", broken: "critical" };

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

// Ports

function holding(holder) {
  return el(
    "div.holding",
    nodeList(holder.nodes),
    fourViews((source) => holder[source].map((detail) => ({ detail })), "Nothing"),
  );
}

function workloadRow({ port, workload, holders }, open) {
  const nodes = new Set(holders.flatMap((holder) => holder.nodes));
  const seen = (source) => holders.some((holder) => holder[source].length > 0);
  return row(`${portName(port)} ${workload}`, holders, {
    open,
    head: () => [
      el("code.port", portName(port)),
      el("div.what", el("b", workload)),
      el(
        "div.seen",
        Object.keys(SOURCES).map((source) => el(seen(source) ? "span" : "s", source)),
      ),
      el("div.when", plural(nodes.size, "node")),
    ],
    body: () => [
      some("div.holdings", holders, holding, 10),
      el(
        "p.links",
        link(`Where ${port.number} is free`, { view: "ports", port: port.number }),
        link("Its findings", { port: port.number }),
      ),
    ],
  });
}

function nodesRow(title, tone, nodes) {
  const head = () => [el("div.what", el("b", title)), el("div.when", plural(nodes.length, "node"))];
  return nodes?.length > 0 && row(title, nodes, { tone, open: tone === "ok", head, body: () => nodeList(nodes) });
}

export function drawPorts({ ports, unreadNodes }, state) {
  const here = (nodes) => (state.node ? nodes?.filter((node) => node === state.node) : nodes);
  const uses = ports.flatMap(({ port, holders }) => {
    const held = holders
      .map((holder) => ({ ...holder, nodes: here(holder.nodes) }))
      .filter(({ nodes }) => !state.node || nodes.length > 0);
    return groupBy(held, (holder) => holder.workload).map(([workload, holders]) => ({ port, workload, holders }));
  });
  return [
    nodesRow("Not read in full, so more may be held there", "warning", here(unreadNodes)),
    uses.length === 0 && empty("No holder", "No view that could be read has a holder for this."),
    uses
      .slice(offsetOf(state))
      .slice(0, PAGE)
      .map((use) => workloadRow(use, uses.length <= 3)),
    ports.map(({ port, freeOn }) =>
      freeOn?.length === 0
        ? el("p.note", `${portName(port)} is free on no node that was read.`)
        : nodesRow(`${portName(port)} is free`, "ok", here(freeOn)),
    ),
    uses.length > 0 && pager(state, uses.length, "holder"),
  ];
}

// Why

function groupRow(group) {
  const fits = group.reasons.length === 0;
  return row(`group ${group.nodes[0]}`, group, {
    tone: fits ? "ok" : "plain",
    open: true,
    head: () => [
      badge(plural(group.count, "node"), fits ? "ok" : "plain"),
      el(
        "div.what",
        el("b", fits ? "The pod fits" : [...new Set(group.reasons.map((reason) => reason.filter))].join(" + ")),
      ),
    ],
    body: () => [
      el(
        "dl",
        group.reasons.map((reason) => [el("dt", reason.message), el("dd", reason.detail)]),
      ),
      el(
        "div.nodes",
        group.nodes.map(nodeLink),
        group.count > group.nodes.length && `and ${number(group.count - group.nodes.length)} more`,
      ),
    ],
  });
}

export function drawWhy(why, state) {
  if (!state.pod) {
    const affected = groupBy(
      why.findings.filter((finding) => finding.pod),
      (finding) => podName(finding.pod),
    ).slice(0, PAGE);
    const offers = affected.map(([pod, [finding]]) => [link(pod, { view: "why", pod }), ` ${finding.kind}`]);
    return [
      empty(
        "Why is this pod Pending?",
        "Name a pod to see each node's verdict, with every reason, and whether the scheduler is right.",
      ),
      offers.length > 0 && el("div.card", listed("Pods named in findings", offers)),
    ];
  }
  const kernel = why.nodes.flatMap(({ node, kernel }) => kernel.map((line) => `${node}: ${line}`));
  const verdict = el(
    `div.card.${VERDICT_TONES[why.verdict] ?? "info"}`,
    el("h2", why.conclusion),
    listed("What to do", why.advice),
    why.schedulerMessage && [el("h3", "The scheduler said"), el("pre", why.schedulerMessage)],
    listed("Probes of its cache", why.probe),
    listed("Scheduling gates", why.gates),
    listed("Not checked", why.notChecked),
    kernel.length > 0 && [el("h3", "In the kernel"), some("ul", kernel, (line) => el("li", line), 5)],
  );
  return [
    verdict,
    why.groups.slice(offsetOf(state)).slice(0, PAGE).map(groupRow),
    pager(state, why.groups.length, "group"),
  ];
}

// Trace

export function drawTrace(trace, { node, port }) {
  if (!node || !port) {
    return empty(
      "Why does this port not answer?",
      "Name a node and a port, such as 8080 or 53/UDP, to follow a new connection to its socket. No packet is sent.",
    );
  }
  const toneOf = (word) => TRACE_TONES[word] ?? "warning";
  const hop = ({ step, state, detail }) =>
    el(`li.${toneOf(state)}`, badge(state, toneOf(state)), el("b", step), el("p", detail));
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

// Coverage

export function drawCoverage({ coverage }, state) {
  if (coverage.totalGaps === 0)
    return empty(
      "No gaps",
      state.node
        ? `None is recorded for ${state.node}.`
        : `Every source was read on ${plural(coverage.audited, "node")}.`,
      "ok",
    );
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
