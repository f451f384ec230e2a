// Who held which port and when, the findings that ended, and the times when portdrift could not see.

import { badge, clock, el, empty, few, link, noSuchNodes, nodesRow } from "./elements.js";
import { number, pager, portName } from "./elements.js";
import { findingRow } from "./findings.js";

export const HISTORY_FILTERS = ["port", "node", "namespace", "since"];

function until({ until, lastSeen }) {
  if (until) return lastSeen ? `between ${clock(lastSeen)} and ${clock(until)}` : clock(until);
  return lastSeen ? badge(`not seen since ${clock(lastSeen)}`, "warning") : badge("still held", "info");
}

function from({ since, heldBefore, lastAbsent }) {
  if (lastAbsent) return `between ${clock(lastAbsent)} and ${clock(since)}`;
  return `${heldBefore ? "before " : ""}${clock(since)}`;
}

const nodeCell = (node) => (node ? link(node, { view: "history", node }) : "every node");

function table(selector, titles, lines) {
  const line = (tag, cells) => el("tr", cells.map((cell) => el(tag, cell)));
  return el(selector, el("thead", line("th", titles)), el("tbody", lines.map((cells) => line("td", cells))));
}

function holderCells(held) {
  const { port, node, holder, addresses } = held;
  return [
    [link(portName(port), { view: "history", port: portName(port) }), el("p.muted", few(addresses))],
    nodeCell(node),
    [el("b", holder.name), el("p.muted", holder.workload)],
    from(held),
    until(held),
  ];
}

function blindCells({ node, since, until, reason }) {
  return [nodeCell(node), clock(since), until ? clock(until) : badge("still blind", "warning"), reason];
}

function nothingFound(wasBlind) {
  if (!wasBlind) return empty("Nothing is recorded", "No holder or ended finding matches.");
  return empty("Nothing was seen", "A holder or finding may have been missed in the blind times below.", "warning");
}

export function drawHistory(history, state) {
  const { holders, totalHolders, findings, totalFindings, blindTimes, totalBlindTimes } = history;
  const { unreadNodes, trimmedNodes, recordedSince, limits } = history;
  const outage = blindTimes.find(({ node, until }) => !node && !until);
  return noSuchNodes(history, state, () => [
    outage
      ? el("p.notice.warning", `Changes since ${clock(outage.since)} may be missing: ${outage.reason}.`)
      : nodesRow("Not read in full, so changes there may be missing", "warning", unreadNodes),
    totalHolders + totalFindings === 0 && nothingFound(totalBlindTimes > 0),
    holders.length > 0 && [
      el("h3", "Holders, the latest change first"),
      table("table.history", ["Port", "Node", "Holder", "From", "Until"], holders.map(holderCells)),
    ],
    totalHolders > 0 && pager(state, totalHolders, "holder"),
    findings.length > 0 && [el("h3", "Findings that ended"), findings.map((finding) => findingRow(finding))],
    findings.length > 0 && pager(state, totalFindings, "finding"),
    blindTimes.length > 0 && [
      el("h3", "Blind times, in which changes may have been missed"),
      table("table.history.blind", ["Node", "From", "Until", "Reason"], blindTimes.map(blindCells)),
      pager(state, totalBlindTimes, "blind time"),
    ],
    el(
      "p.note",
      `Recorded since ${clock(recordedSince)}. Up to ${number(limits.holders)} holders and `,
      `${number(limits.findings)} findings that ended are kept, for ${limits.days} days.`,
      trimmedNodes && ` The oldest entries of ${few(trimmedNodes)} were dropped; other nodes may go further back.`,
    ),
  ]);
}
