// Who held which port and when, and the findings that ended.

import { badge, clock, el, empty, few, link, noSuchNodes, nodesRow } from "./elements.js";
import { number, pager, portName } from "./elements.js";
import { findingRow } from "./findings.js";

export const HISTORY_FILTERS = ["port", "node", "namespace", "since"];

function until({ until, lastSeen }) {
  if (until) return lastSeen ? `between ${clock(lastSeen)} and ${clock(until)}` : clock(until);
  return lastSeen ? badge(`not seen since ${clock(lastSeen)}`, "warning") : badge("still held", "info");
}

function holderLine(held) {
  const { port, node, holder, addresses, since, heldBefore } = held;
  const cells = [
    [link(portName(port), { view: "history", port: portName(port) }), el("p.muted", few(addresses))],
    node ? link(node, { view: "history", node }) : "every node",
    [el("b", holder.name), el("p.muted", holder.workload)],
    `${heldBefore ? "before " : ""}${clock(since)}`,
    until(held),
  ];
  return el(
    "tr",
    cells.map((cell) => el("td", cell)),
  );
}

export function drawHistory(history, state) {
  const { holders, totalHolders, findings, totalFindings, unreadNodes, recordedSince, limits } = history;
  const titles = ["Port", "Node", "Holder", "From", "Until"].map((title) => el("th", title));
  const table = el("table.history", el("thead", el("tr", titles)), el("tbody", holders.map(holderLine)));
  return noSuchNodes(history, state, () => [
    nodesRow("Not read in full, so changes there may be missing", "warning", unreadNodes),
    totalHolders + totalFindings === 0 && empty("Nothing is recorded", "No holder or ended finding matches."),
    holders.length > 0 && [el("h3", "Holders, the latest change first"), table],
    totalHolders > 0 && pager(state, totalHolders, "holder"),
    findings.length > 0 && [el("h3", "Findings that ended"), findings.map((finding) => findingRow(finding))],
    findings.length > 0 && pager(state, totalFindings, "finding"),
    el(
      "p.note",
      `Recorded since ${clock(recordedSince)}. The last ${number(limits.holders)} holders and `,
      `${number(limits.findings)} findings that ended are kept, for ${limits.days} days.`,
    ),
  ]);
}
