// The views of open and of resolved findings.

import { PAGE, badge, el, empty, fourViews, isFirstDrawing, link } from "./elements.js";
import { number, offsetOf, pager, plural, podName, portName, remedy, row, time } from "./elements.js";

export const DRIFT_FILTERS = ["port", "node", "namespace", "kind", "severity", "group"];
export const meanings = new Map();

/** A trace takes the node's first family unless the client has another. A socket on `::` may serve both. */
function traceLink({ node, port, process }) {
  const client = port.address.includes(":") && !process && "2001:db8::1";
  return link(`Trace ${node}:${portName(port)}`, { view: "trace", port: portName(port), node, client });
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
        node && port && traceLink(finding),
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
