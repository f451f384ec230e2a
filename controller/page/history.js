// Who held which port and when, the findings that ended, and the times when portdrift could not see.

import { badge, clock, el, empty, few, link, noSuchNames, nodesRow } from "./elements.js";
import { number, pager, plural, portName } from "./elements.js";
import { viewLink } from "./filters.js";
import { findingRow } from "./findings.js";

/** A time is never broken over two lines. */
const moment = (timestamp) => el("span.moment", clock(timestamp));
const between = (earliest, latest) => ["between ", moment(earliest), " and ", moment(latest)];

function until({ until, lastSeen }) {
  if (until) return lastSeen ? between(lastSeen, until) : moment(until);
  return lastSeen ? el("span.unread", "not seen since ", moment(lastSeen)) : badge("still held", "info");
}

function from({ since, heldBefore, lastAbsent }) {
  return lastAbsent ? between(lastAbsent, since) : [heldBefore && "before ", moment(since)];
}

const nodeCell = (node, list) => (node ? viewLink(node, "history", { node, list }) : "every node");

function table(selector, titles, lines) {
  const cell = (content, index) => {
    const element = el("td", content);
    element.dataset.title = titles[index];
    return element;
  };
  const head = el("tr", titles.map((title) => el(`th.${title.toLowerCase()}-column`, title)));
  return el(selector, el("thead", head), el("tbody", lines.map((cells) => el("tr", cells.map(cell)))));
}

function holderCells(held) {
  const { port, node, holder, addresses } = held;
  return [
    [viewLink(portName(port), "history", { port: portName(port) }), el("p.muted", few(addresses))],
    nodeCell(node),
    [el("b", holder.name), el("p.muted", holder.workload)],
    from(held),
    until(held),
  ];
}

function blindCells({ node, since, until, reason }) {
  return [nodeCell(node, "blindTimes"), reason, moment(since), until ? moment(until) : badge("still blind", "warning")];
}

/** The names are those of the document's fields, and of the API's parameter `list`. */
const LISTS = {
  holders: {
    title: "Holders",
    noun: "holder",
    total: (history) => history.totalHolders,
    draw: ({ holders }) => table("table.history", ["Port", "Node", "Holder", "From", "Until"], holders.map(holderCells)),
  },
  findings: {
    title: "Findings that ended",
    noun: "finding",
    total: (history) => history.totalFindings,
    draw: ({ findings }) => findings.map((finding) => findingRow(finding)),
  },
  blindTimes: {
    title: "Blind times",
    noun: "blind time",
    total: (history) => history.totalBlindTimes,
    draw: ({ blindTimes }) => table("table.history.blind", ["Node", "Reason", "From", "Until"], blindTimes.map(blindCells)),
  },
};

/** Unless the reader chose one, it is the first list that has entries. */
export function shownList(history, { list }) {
  if (Object.hasOwn(LISTS, list)) return list;
  return Object.keys(LISTS).find((name) => LISTS[name].total(history) > 0) ?? "holders";
}

function tabs(history, state, shown) {
  const tab = ([list, { title, total }]) =>
    Object.assign(link([title, " ", el("b", number(total(history)))], { ...state, list, offset: 0 }), {
      ariaCurrent: list === shown ? "true" : null,
    });
  return el("p.tabs", Object.entries(LISTS).map(tab));
}

function warnings({ blindTimes, totalBlindTimes, unreadNodes }, state, shown) {
  const outage = blindTimes.find(({ node, until }) => !node && !until);
  if (outage) return el("p.notice.warning", `Changes since ${clock(outage.since)} may be missing: ${outage.reason}.`);
  const times = link(plural(totalBlindTimes, "blind time"), { ...state, list: "blindTimes", offset: 0 });
  return [
    nodesRow("These nodes are not fully read, so changes there may be missing", "warning", unreadNodes),
    totalBlindTimes > 0 && shown !== "blindTimes" && el("p.note", "This list may lack changes from ", times, "."),
  ];
}

function nothingFound({ totalHolders, totalFindings, totalBlindTimes }, shown) {
  const isListEmpty = LISTS[shown].total({ totalHolders, totalFindings, totalBlindTimes }) === 0;
  if (totalHolders + totalFindings > 0) return isListEmpty && empty(`No ${LISTS[shown].noun} matches`, "Another list has entries.");
  if (totalBlindTimes === 0) return empty("Nothing is recorded", "No holder or ended finding matches.");
  return empty("Nothing was seen", "portdrift may have missed a holder or a finding during a blind time.", "warning");
}

export function drawHistory(history, state) {
  const { trimmedNodes, recordedSince, limits } = history;
  const shown = shownList(history, state);
  const { noun, total, draw } = LISTS[shown];
  return noSuchNames(history, state, () => [
    tabs(history, state, shown),
    warnings(history, state, shown),
    nothingFound(history, shown),
    history[shown].length > 0 && draw(history),
    total(history) > 0 && pager({ ...state, list: shown }, total(history), noun),
    el(
      "p.note",
      `The latest change comes first. The record starts at ${clock(recordedSince)}. It keeps up to `,
      `${number(limits.holders)} past holders and ${number(limits.findings)} ended findings, for ${limits.days} days.`,
      trimmedNodes && ` The oldest entries of ${few(trimmedNodes)} were dropped; other nodes may go further back.`,
    ),
  ]);
}
