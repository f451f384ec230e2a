// Each view turns one of the API's documents, and the URL's query, into elements.

import { PAGE, SOURCES, badge, button, el, empty, fourViews, isFirstDrawing, link, listed } from "./elements.js";
import { nodeLink, nodeList, number, offsetOf, pager, plural, row, some, time } from "./elements.js";

export const MOST_GAPS = 5000;
export const DRIFT_FILTERS = ["port", "node", "namespace", "kind", "severity", "group"];
const VERDICT_TONES = {
  SchedulerWrong: "critical",
  SchedulerRight: "warning",
  FitsNowhere: "warning",
  Fits: "ok",
  Bound: "ok",
};

const portName = (port) => `${port.number}/${port.protocol}`;
const podName = (pod) => `${pod.namespace}/${pod.name}`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

// Findings

export const meanings = new Map();

function remedy(text) {
  const lines = text.split("\n").map((line) => el(line.startsWith("#") ? "span.advice" : "span", line));
  const code = el(
    "pre",
    lines.map((line, index) => [index > 0 && "\n", line]),
  );
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages served over plain HTTP.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected: press Ctrl+C";
    }
    setTimeout(() => (copy.textContent = "Copy"), 3000);
  });
  return el("div.remedy", el("h4", "Remedy", copy), code);
}

/** With a `group`, the row stands for all its findings, and shows the evidence of the first. */
function findingRow(finding, index, group) {
  const { kind, node, port, pod, resolvedAt, resolvedBecause, ignoredBecause, notSeen } = finding;
  const tone = resolvedAt || ignoredBecause ? "plain" : finding.severity;
  const hasOthers = group?.findings > 1;
  const state = ignoredBecause ? "ignored" : notSeen ? "not seen now" : finding.confidence;
  return row(`${finding.id} ${resolvedAt ?? ""}`, [finding, group], {
    tone,
    open: index === 0 && isFirstDrawing(),
    head: () => [
      badge(finding.severity, tone),
      el(
        "div.what",
        el("b", kind),
        group?.nodes > 1 ? el("code", plural(group.nodes, "node")) : node && el("code", node),
        hasOthers ? el("code", plural(group.findings, "finding")) : port && el("code", portName(port)),
        el("p", (group ?? finding).summary),
      ),
      el(
        "div.when",
        resolvedAt ? el("span", "ended ", time(resolvedAt), " ago") : el("span", "for ", time(finding.since)),
        el(`span.${notSeen ? "suspected" : finding.confidence}`, state),
      ),
    ],
    body: () => [
      ignoredBecause && el("p.note", `Ignored: ${ignoredBecause}`),
      notSeen &&
        el(
          "p.note",
          `Not seen since ${notSeen.since}, and not known to be fixed: ${notSeen.gap.reason}. `,
          link("See the gap", { view: "coverage", node: notSeen.gap.node }),
        ),
      resolvedAt && el("p.note", `Lasted from ${finding.since} to ${resolvedAt}. This is what the views held then.`),
      resolvedBecause && el("p.note", `It ended because ${resolvedBecause}.`),
      hasOthers &&
        el(
          "p.note",
          `The evidence is for the first: ${finding.summary}. `,
          link(`List all ${plural(group.findings, "finding")}`, { group: group.id, ignored: Boolean(ignoredBecause) }),
        ),
      fourViews((source) => finding.evidence.filter((line) => line.view === source), "Not part of this finding"),
      finding.remedy && remedy((group ?? finding).remedy),
      el(
        "p.links",
        el("span.muted", meanings.get(kind)),
        port && link(`Who holds ${port.number}`, { view: "ports", port: port.number }),
        pod && link(`Where ${podName(pod)} fits`, { view: "why", pod: podName(pod) }),
        node && link(`All on ${node}`, { node }),
      ),
    ],
  });
}

/** An empty list is called healthy only when nothing is filtered out, ignored or unread. */
function noFindings({ coverage, ignored }, state) {
  const { audited, nodes, totalGaps } = coverage;
  if (state.ignored === "true" || DRIFT_FILTERS.some((key) => state[key])) {
    return empty("No finding matches", "Clear the filters to see all.");
  }
  if (totalGaps > 0 || audited < nodes) {
    const gaps = link(plural(totalGaps, "coverage gap"), { view: "coverage" });
    return empty("No drift in what could be read", [
      `${number(audited)} of ${plural(nodes, "node")} audited, with `,
      gaps,
      ".",
    ]);
  }
  return empty(
    ignored > 0 ? "No drift but what is ignored" : "No drift",
    `${plural(nodes, "node")} audited in full.`,
    "ok",
  );
}

export function drawFindings(drift, state) {
  const accepted = link(`${plural(drift.ignored, "finding")} ignored`, { ...state, offset: 0, ignored: true });
  // One group's own page lists its findings. Every other page has a row for each cause.
  const groups = new Map(state.group ? [] : drift.groups.map((group) => [group.id, group]));
  const rows = drift.findings.map((finding, index) => findingRow(finding, index, groups.get(finding.group)));
  const noun = [...groups.values()].some((group) => group.findings > 1) ? "cause" : "finding";
  return [
    drift.total > 0 ? [rows, pager(state, drift.total, noun)] : noFindings(drift, state),
    drift.ignored > 0 && state.ignored !== "true" && el("p.pager", accepted),
  ];
}

export function drawResolved({ resolved }, state) {
  if (resolved.length === 0)
    return empty("Nothing resolved recently", "A finding that ends is kept here with its evidence.");
  return [
    resolved
      .slice(offsetOf(state))
      .slice(0, PAGE)
      .map((finding, index) => findingRow(finding, index)),
    pager(state, resolved.length, "resolved finding"),
  ];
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
