// The picture of a trace: from the client to the target, node by node, and the reply's way back.

import { el, number, podName, remedy } from "./elements.js";
import { forThePage, shortPort, withPort } from "./question.js";

/** Each state has its own sign, shape and word, so that nothing rests on colour. */
const STATES = {
  ok: { sign: "✓", tone: "ok", word: "passes" },
  unknown: { sign: "?", tone: "warning", word: "unknown" },
  broken: { sign: "✕", tone: "critical", word: "broken" },
};
const STEP_NAMES = { dns: "DNS", nat: "NAT", service: "Service" };
const PHASE_TITLES = { lookup: "Lookup from", request: "On", reply: "Reply on" };

export const toneOf = (state) => STATES[state].tone;
const stepName = (step) => STEP_NAMES[step] ?? step;

export function mark(state) {
  const { sign, tone, word } = STATES[state];
  return Object.assign(el(`span.mark.${tone}`, sign), { role: "img", ariaLabel: word });
}

/** Of several unknown steps, the one that the conclusion quotes says most. */
export function causeOf({ hops, conclusion }) {
  const doubts = hops.filter(({ state }) => state === "unknown");
  return hops.find(({ state }) => state === "broken") ?? doubts.find(({ detail }) => conclusion.includes(detail)) ?? doubts[0];
}

/** A visit is a run of hops on one node, in one phase: the name's lookup, the request, or the reply. */
function visitsOf({ hops, node: firstNode }) {
  const lastLookup = hops.findLastIndex(({ step }) => step === "dns");
  const socket = hops.findLastIndex(({ step }) => step === "socket");
  const phaseAt = (index) => {
    if (index <= lastLookup) return "lookup";
    return socket > lastLookup && index > socket ? "reply" : "request";
  };
  const visits = [];
  hops.forEach((hop, index) => {
    const node = hop.node || firstNode;
    const phase = phaseAt(index);
    // Both ends' policies are told together, which is no further trip between the nodes.
    const candidates = hop.step === "policy" ? visits : visits.slice(-1);
    const visit = candidates.findLast((visit) => visit.phase === phase && (visit.node === node || phase === "lookup"));
    if (visit) visit.hops.push(hop);
    else visits.push({ node, phase, hops: [hop] });
  });
  return visits;
}

function clientBox({ pod, node, address } = {}) {
  const name = pod ? podName(pod) : (node ?? address ?? "Any from outside");
  return el("li.box.end", el("h4", node && !pod ? "Client node" : "Client"), el("b", name), name !== address && address && el("code", address));
}

function targetBox({ target, hops, verdict, endpoints }, asked) {
  const isReached = verdict === "Delivered" || hops.some(({ step, state }) => step === "socket" && state !== "broken");
  return el(
    `li.box.end${isReached ? "" : ".unreached"}`,
    el("h4", "Target"),
    el("b", target?.name ?? asked),
    target && el("code", withPort(target.address, shortPort(target.port))),
    endpoints && el("span", `at ${endpoints[0].name}, 1 of ${number(endpoints.length)} endpoints`),
    !isReached && el("span.muted", verdict === "Blocked" ? "not reached" : "not followed this far"),
  );
}

/** A cloud's node names end in the same long domain. Some nodes are named after their address, which stays whole. */
const shortName = (node) => (/^\d/.test(node) ? node : node.split(".")[0]);

function visitBox({ node, phase, hops }, cause) {
  const place = phase === "lookup" ? el("h4", "Name lookup") : [el("h4", "Node"), el("b", shortName(node))];
  const station = (hop) =>
    Object.assign(
      el(`li.${toneOf(hop.state)}`, mark(hop.state), el("span", stepName(hop.step)), hop === cause && el("i.stem")),
      { title: forThePage(hop.detail) },
    );
  return el(
    `li.box.visit${hops.includes(cause) ? `.at-fault.${toneOf(cause.state)}` : ""}`,
    Object.assign(el("div.place", place), { title: node }),
    el("ol.stations", hops.map(station)),
  );
}

/** Only advice is reworded. A command must stay as it is. */
export function fixBox(text) {
  const lines = text.split("\n").map((line) => (line.startsWith("#") ? forThePage(line) : line));
  return remedy(lines.join("\n"));
}

function causeBox({ node, phase }, cause, fix) {
  const what = cause.state === "broken" ? "Broken" : "Unknown";
  const where = `${stepName(cause.step)} on ${cause.node || node}${phase === "reply" ? ", for the reply" : ""}`;
  const detail = el(cause.step === "firewall" ? "pre" : "p", forThePage(cause.detail));
  return el(
    `li.cause.${toneOf(cause.state)}`,
    el("div", el("h3", mark(cause.state), `${what}: ${where}`), detail),
    fix && fixBox(fix),
  );
}

// A node's share of the width grows with its steps.
const END_COLUMN = "minmax(130px, 3fr)";
const visitColumn = ({ hops }) => `minmax(104px, ${hops.length + 0.3}fr)`;
const replyColumn = ({ hops }) => `minmax(0, ${130 + 50 * hops.length}px)`;

/** The cause follows its node in the document. A wide screen moves it below the whole lane. */
function lane(selector, label, items, columns) {
  const element = Object.assign(el(`ol.lane.${selector}`, items), { ariaLabel: label });
  element.style.setProperty("--columns", columns.join(" "));
  return element;
}

/** `asked` stands for a target that has no address. */
export function drawPath(trace, asked) {
  const visits = visitsOf(trace);
  const cause = causeOf(trace);
  const draw = (visit) => [visitBox(visit, cause), visit.hops.includes(cause) && causeBox(visit, cause, trace.remedy)];
  const there = visits.filter(({ phase }) => phase !== "reply");
  const back = visits.filter(({ phase }) => phase === "reply");
  const isAnswered = trace.verdict === "Delivered";
  return el(
    "div.path",
    lane(
      "there",
      "From the client to the target",
      [clientBox(trace.client), there.map(draw), targetBox(trace, asked)],
      [END_COLUMN, ...there.map(visitColumn), END_COLUMN],
    ),
    back.length > 0 &&
      lane(
        "back",
        "The reply",
        [el("li.box.turn", "Reply"), back.map(draw), isAnswered && el("li.box.turn", "Client")],
        ["auto", ...back.map(replyColumn), "auto", "1fr"],
      ),
  );
}

/** The same way in words, with all that is known of each step. */
export function drawSteps(trace) {
  const step = ({ step, state, detail }) =>
    el(`li.${toneOf(state)}`, mark(state), el("b", stepName(step)), el("p", forThePage(detail)));
  const visit = ({ node, phase, hops }) =>
    el("section", el("p.muted", `${PHASE_TITLES[phase]} `, el("b", node)), el("ol.hops", hops.map(step)));
  return el("div.steps", visitsOf(trace).map(visit));
}
