// The views of open and of resolved findings.

import { PAGE, badge, clock, el, empty, few, fourViews, groupBy, isFirstDrawing, link, noSuchNames } from "./elements.js";
import { listed, number, offsetOf, pager, plural, podName, portName, remedy, row, time } from "./elements.js";
import { describeScope } from "./coverage.js";
import { DRIFT_FILTERS, viewLink } from "./filters.js";
import { shortPort, traceLink } from "./question.js";

export const meanings = new Map();
/** More than the API ever lists. */
export const MOST_RESOLVED = 500;
const MOST_VICTIMS = 10;
const MOST_UNCONFIRMED = 5;
const MOST_RESOLVED_BELOW_OPEN = 5;

/** A trace takes the node's first family unless the client has another. A socket on `::` may serve both. */
function findingTraceLink({ node, port, process }) {
  const client = port.address.includes(":") && !process && "2001:db8::1";
  return traceLink(`Trace ${node}:${portName(port)}`, { client, to: `${node}:${shortPort(port)}` });
}

function victimName({ node, port, pod, service, isCause, ignoredBecause }) {
  const what = [pod && podName(pod), service && `Service ${podName(service)}`, port && portName(port)].filter(Boolean);
  const place = node && (what.length > 0 ? ` on ${node}` : node);
  return [what.join(", "), place, isCause && " (the cause)", ignoredBecause && ` (ignored: ${ignoredBecause})`]
    .filter(Boolean)
    .join("");
}

/** The summary names a single victim well enough. */
function victims({ affects, moreAffected }) {
  if (affects.filter((victim) => !victim.isCause).length < 2) return null;
  const more = Math.max(affects.length - MOST_VICTIMS, 0) + (moreAffected?.count ?? 0);
  const names = [...affects.slice(0, MOST_VICTIMS).map(victimName), more > 0 && `and ${number(more)} more`];
  return el("div.victims", listed("Affects", names.filter(Boolean)));
}

/** Near a time when portdrift was blind, only a span is known. */
const moment = (earliest, latest) => (earliest ? `between ${clock(earliest)} and ${clock(latest)}` : clock(latest));

/** With a `group`, the row stands for all its findings, and shows the evidence of the first. */
export function findingRow(finding, index, group) {
  const { kind, node, port, pod, resolvedAt, resolvedBecause, ignoredBecause, notSeen } = finding;
  const tone = resolvedAt || ignoredBecause ? "plain" : finding.severity;
  const hasOthers = group?.findings > 1;
  const state = ignoredBecause ? "ignored" : notSeen ? "not seen now" : finding.confidence;
  return row(`${finding.id} ${resolvedAt ?? ""}`, [finding, group], {
    tone,
    open: index === 0 && isFirstDrawing(),
    head: () => [
      badge(resolvedAt ? "resolved" : finding.severity, tone),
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
        el(`span.${notSeen ? "suspected" : finding.confidence}`, resolvedAt ? `was ${finding.severity}` : state),
      ),
    ],
    body: () => [
      ignoredBecause && el("p.note", `Ignored: ${ignoredBecause}`),
      notSeen &&
        el(
          "p.note",
          `This finding cannot be checked since ${clock(notSeen.since)}, so it may still be there: ${notSeen.gap.reason}. `,
          link("See the gap", { view: "coverage", node: notSeen.gap.node }),
        ),
      resolvedAt &&
        el(
          "p.note",
          `It lasted from ${moment(finding.lastAbsent, finding.since)} to ${moment(finding.lastSeen, resolvedAt)}. `,
          "The evidence below is from that time.",
        ),
      resolvedBecause && el("p.note", `It ended because ${resolvedBecause}.`),
      hasOthers &&
        el(
          "p.note",
          `The evidence below is for the first finding: ${finding.summary}. `,
          viewLink(`List all ${plural(group.findings, "finding")}`, "findings", { group: group.id }),
        ),
      victims(finding),
      fourViews(
        (source) => finding.evidence.filter((line) => line.view === source),
        () => "Not part of this finding",
      ),
      !resolvedAt && finding.remedy && remedy((group ?? finding).remedy),
      el(
        "p.links",
        el("span.muted", meanings.get(kind)),
        node && port && findingTraceLink(finding),
        port && link(`Who holds ${port.number}`, { view: "ports", port: port.number }),
        port && link("History of this port", { view: "history", port: portName(port), node }),
        pod && link(`Diagnose ${podName(pod)}`, { view: "why", pod: podName(pod) }),
        node && link(`All findings on ${node}`, { node }),
      ),
    ],
  });
}

const olderFindings = () => viewLink("History", "history", { list: "findings" });
const isFiltered = (state) => DRIFT_FILTERS.some((key) => state[key]);

/** Says which of the nodes in question could hide a finding. */
function unaudited({ gaps, totalGaps }, state) {
  const seeAll = viewLink("See the gaps", "coverage");
  if (totalGaps === 0) return null;
  if (!state.node) return el("p.notice.warning", `${plural(totalGaps, "coverage gap")} may hide a finding. `, seeAll);
  return groupBy(gaps, (gap) => gap.node).map(([node, gaps]) => {
    const extent = gaps.some((gap) => gap.source === "agent") ? "" : " in full";
    const reasons = few(gaps.map((gap) => gap.reason));
    return el("p.notice.warning", el("b", `${node ?? "The cluster"} is not audited${extent}`), `: ${reasons}. `, seeAll.cloneNode(true));
  });
}

/** A mismatch is a finding only after the grace period. Until then the list must not look healthy. */
function tooNew({ unconfirmed, unconfirmedFindings }) {
  if (unconfirmed === 0) return null;
  const title = el("b", `${plural(unconfirmed, "possible finding")} too new to confirm`);
  const named = unconfirmedFindings.slice(0, MOST_UNCONFIRMED);
  const line = ({ kind, node, summary }) => el("li", el("b", kind), node && ` on ${node}`, `: ${summary}`);
  return el(
    "div.notice.warning.too-new",
    el("p", title, ". portdrift confirms a problem only once it has lasted for the grace period."),
    el("ul", named.map(line), unconfirmed > named.length && el("li", `and ${number(unconfirmed - named.length)} more`)),
  );
}

/** An alert's link leads here once its finding is gone, and must tell whether it was fixed. */
function noMatch(drift, state) {
  const { resolved, unconfirmed, coverage } = drift;
  if (unconfirmed > 0) return empty("No finding is confirmed yet", "The page refreshes by itself.");
  if (resolved.length > 0) {
    const notice = el("p.notice", el("b", `Resolved at ${clock(resolved[0].resolvedAt)}`), ". No matching finding is open now.");
    return [notice, resolved.map((finding, index) => findingRow(finding, index))];
  }
  const title = `No finding matches${coverage.totalGaps > 0 ? " in what could be read" : ""}`;
  const older = olderFindings();
  return empty(title, ["None ended in the last day. ", older, " goes further back."]);
}

/** An empty list is called healthy only when nothing is filtered out, ignored or unread. */
function noFindings(drift, state) {
  const { ignored, coverage } = drift;
  const { audited, nodes, totalGaps } = coverage;
  if (state.ignored === "true") return empty("No finding matches", "Clear the filters to see all.");
  if (isFiltered(state)) return [unaudited(coverage, state), noMatch(drift, state)];
  if (totalGaps > 0 || audited < nodes) {
    const gaps = link(plural(totalGaps, "coverage gap"), { view: "coverage" });
    return empty("No drift in what could be read", [
      `${number(coverage.readInFull)} of ${plural(nodes, "node")} read in full, with `,
      gaps,
      ".",
    ]);
  }
  if (drift.unconfirmed > 0) return empty("No drift confirmed", `${plural(nodes, "node")} audited in full.`);
  return empty(
    ignored > 0 ? `No findings, apart from ${number(ignored)} ignored` : "No drift",
    describeScope(coverage),
    "ok",
  );
}

/** A finding that was fixed must not just vanish from a link that other findings still match. */
function resolvedBesideOpen({ total, resolved }, state) {
  if (total === 0 || resolved.length === 0 || state.ignored === "true") return {};
  const [{ kind, node, port, resolvedAt }] = resolved;
  const latest = [kind, port && `for ${portName(port)}`, node && `on ${node}`].filter(Boolean).join(" ");
  const seeAll = viewLink("See all that were resolved", "resolved");
  const notice = el("p.notice.resolved", el("b", `Resolved at ${clock(resolvedAt)}`), `: ${latest}. `, seeAll);
  // The whole cluster's list would always have some.
  const isSpecific = DRIFT_FILTERS.some((key) => key !== "severity" && state[key]);
  if (!isSpecific) return { below: notice };
  const rows = resolved.slice(0, MOST_RESOLVED_BELOW_OPEN).map((finding) => findingRow(finding));
  return { above: [notice, el("h3", "Still open")], below: [el("h3", "Resolved in the last day"), rows] };
}

export function drawFindings(drift, state) {
  const accepted = link(`${plural(drift.ignored, "finding")} ignored`, { ...state, offset: 0, ignored: true });
  // One group's own page lists its findings. Every other page has a row for each cause.
  const groups = new Map(state.group ? [] : drift.groups.map((group) => [group.id, group]));
  const rows = drift.findings.map((finding, index) => findingRow(finding, index, groups.get(finding.group)));
  const noun = [...groups.values()].some((group) => group.findings > 1) ? "cause" : "finding";
  const resolved = resolvedBesideOpen(drift, state);
  const draw = () => [
    state.ignored !== "true" && tooNew(drift),
    resolved.above,
    drift.total > 0 ? [rows, pager(state, drift.total, noun)] : noFindings(drift, state),
    drift.total > 0 && state.node && unaudited(drift.coverage, state),
    drift.ignored > 0 && state.ignored !== "true" && el("p.pager", accepted),
    resolved.below,
  ];
  return noSuchNames(drift, state, draw);
}

export function drawResolved(drift, state) {
  const { resolved } = drift;
  const older = [olderFindings(), " goes further back."];
  return noSuchNames(drift, state, () => {
    if (resolved.length > 0) {
      const rows = resolved.slice(offsetOf(state)).slice(0, PAGE);
      return [rows.map((finding, index) => findingRow(finding, index)), pager(state, resolved.length, "resolved finding")];
    }
    if (isFiltered(state)) return empty("No resolved finding matches", ["No such finding ended in the last day. ", older]);
    return empty("No finding was resolved in the last day", ["A finding that ends is kept here with its evidence. ", older]);
  });
}
