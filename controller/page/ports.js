// The inventory.

import { PAGE, SOURCES, badge, el, empty, fourViews, groupBy, link, noSuchNames, nodeList } from "./elements.js";
import { nodesRow, offsetOf, pager, plural, portName, row, few, some } from "./elements.js";
import { viewLink } from "./filters.js";

/** In a list of ports, the others are on the port's own page. */
const MOST_ROWS_OF_A_PORT = 10;
const EXPOSURES = { yes: ["exposed", "info"], unknown: ["not known", "warning"], no: ["closed", "plain"] };

/** The API pages by port, so the rows of one port are paged here. */
export const isOnePort = ({ port }) => /^\s*\d+(\/\w+)?\s*$/.test(port ?? "");

function holding(holder) {
  const isUnread = (source) => holder.unread?.includes(source);
  const lines = (source) =>
    [...holder[source], holder[source].length > 0 && isUnread(source) && "Not read in full"]
      .filter(Boolean)
      .map((detail) => ({ detail }));
  const facts = [
    `Held by ${few(holder.heldBy)}${holder.pids ? `, pid ${few(holder.pids)}` : ""}.`,
    `Exposed: ${holder.exposed}.`,
    holder.reachable && `Reachable: ${holder.reachable}${holder.obstacle ? ` (${holder.obstacle})` : ""}.`,
  ];
  return el(
    "div.holding",
    nodeList(holder.nodes),
    el("p.note", facts.filter(Boolean).join(" ")),
    fourViews(lines, (source) => (isUnread(source) ? "Not read" : "Nothing")),
  );
}

function workloadRow({ port, workload, holders }, allFindings, open) {
  const nodes = new Set(holders.flatMap((holder) => holder.nodes));
  const isHere = (finding) => finding.nodes.length === 0 || finding.nodes.some((node) => nodes.has(node));
  const findings = allFindings.filter((finding) => portName(finding.port) === portName(port) && isHere(finding));
  const exposure = Object.keys(EXPOSURES).find((word) => holders.some((holder) => holder.exposed === word));
  const sight = (source) => {
    if (holders.some((holder) => holder[source].length > 0)) return el("span", source);
    const isUnread = holders.some((holder) => holder.unread?.includes(source));
    return isUnread ? el("span.unread", `${source} not read`) : el("s", source);
  };
  return row(`${portName(port)} ${workload}`, [holders, findings], {
    tone: ["critical", "warning"].find((tone) => findings.some((finding) => finding.severity === tone)),
    open,
    head: () => [
      el("code.port", portName(port)),
      el(
        "div.what",
        el("b", workload),
        findings.map((finding) => badge(finding.kind, finding.severity)),
        el("p.muted", few([...new Set(holders.flatMap((holder) => holder.addresses))])),
      ),
      el("div.seen", Object.keys(SOURCES).map(sight)),
      badge(...EXPOSURES[exposure]),
      el("div.when", nodes.size === 1 ? [...nodes] : plural(nodes.size, "node")),
    ],
    body: () => [
      some("div.holdings", holders, holding, 10),
      el(
        "p.links",
        viewLink(`Where ${port.number} is free`, "ports", { port: port.number }),
        viewLink("Findings on this port", "findings", { port: port.number }),
        viewLink("History of this port", "history", { port: portName(port) }),
      ),
    ],
  });
}

function noHolder({ unreadNodes, notChecked }) {
  if (unreadNodes.length > 0 || notChecked) return empty("No holder in what could be read", "The rest could not be checked.");
  return empty("No holder", "Nothing that matches holds a port.");
}

export function drawPorts(inventory, state) {
  const { ports, unreadNodes, notChecked = [], findings = [], total } = inventory;
  const byPort = ports.map(({ port, holders }) =>
    groupBy(holders, (holder) => holder.workload).map(([workload, holders]) => ({ port, workload, holders })),
  );
  const uses = byPort.flat();
  const draw = (use) => workloadRow(use, findings, uses.length <= 3);
  const ofPort = (uses) => {
    const [rest, port] = [uses.length - MOST_ROWS_OF_A_PORT, uses[0] && portName(uses[0].port)];
    return [
      uses.slice(0, MOST_ROWS_OF_A_PORT).map(draw),
      rest > 0 && el("p.pager", link(`${plural(rest, "more holder")} of ${port}`, { ...state, port, offset: 0 })),
    ];
  };
  const free = ({ port, freeOn }) =>
    freeOn?.length === 0
      ? el("p.note", `${portName(port)} is not free on any node that was read.`)
      : nodesRow(`${portName(port)} is free`, "ok", freeOn);
  return noSuchNames(inventory, state, () => [
    nodesRow("These nodes are not fully read, so they may hold more ports", "warning", unreadNodes),
    notChecked.map((reason) => el("p.notice.warning", `Not read: ${reason}`)),
    uses.length === 0 && noHolder(inventory),
    isOnePort(state) ? uses.slice(offsetOf(state)).slice(0, PAGE).map(draw) : byPort.map(ofPort),
    ports.map(free),
    isOnePort(state) ? uses.length > 0 && pager(state, uses.length, "holder") : total > 0 && pager(state, total, "port"),
  ]);
}
