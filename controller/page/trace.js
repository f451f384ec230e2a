// The view of a trace: its verdict, its picture, and then the endpoints, the groups and each step.

import { badge, button, copyButton, el, few, link, nodeList, number, plural, podName, row, some, time } from "./elements.js";
import { causeOf, drawPath, drawSteps, fixBox, mark, toneOf } from "./path.js";
import { forThePage, protocolSuffix, traceLink, traceRoute } from "./question.js";

const VERDICT_STATES = { Delivered: "ok", Unknown: "unknown", Blocked: "broken" };
const ENDPOINTS_AT_ONCE = 6;
const EXAMPLES = {
  Client: ["deploy/web", "pod/web-0", "sts/billing/ledger", "node/n1", "192.0.2.7"],
  Target: ["svc/api:80", "pod/db-0:5432", "api.shop.svc:80", "10.96.0.10:53/UDP", "n1:8080"],
};

const verdictTone = (verdict) => toneOf(VERDICT_STATES[verdict]);
const verdictMark = (verdict) => mark(VERDICT_STATES[verdict]);

function invitation() {
  const examples = ([field, texts]) => el("p.nodes", el("b", field), texts.map((text) => el("code", text)));
  return el(
    "div.empty.invitation",
    el("h2", "Why does this connection fail?"),
    el("p", "Follow it through each node's real rules and routes. No packet is sent."),
    el("div", Object.entries(EXAMPLES).map(examples)),
    el("p", "With no client, a Service or a pod is tried from a pod of each node, and a node's port from outside."),
  );
}

function headline({ verdict, conclusion }) {
  return el(
    "div.headline",
    el("p.verdict", verdictMark(verdict), el("b", verdict)),
    el("h2", forThePage(conclusion)),
  );
}

function actions(trace, state) {
  const node = causeOf(trace)?.node || trace.node;
  const address = Object.assign(el("code.address", location.href), { hidden: true });
  const share = copyButton("Copy link", location.href, address);
  share.title = "Whoever opens the link gets a new trace of the same connection.";
  return el(
    "p.links.actions",
    el("span.muted", "Traced ", time(trace.generatedAt), " ago"),
    node && link(`Findings on ${node}`, { node }),
    Object.assign(el("a", "JSON"), { href: traceRoute(state) }),
    share,
    button("Trace again", () => document.querySelector("#filters").requestSubmit()),
    address,
  );
}

/** A client from outside cannot connect to a pod's own address, so it gets no link. */
function directLink({ address }, { client, target }) {
  if (!client?.node || !target) return null;
  const from = client.pod ? `pod/${podName(client.pod)}` : `node/${client.node}`;
  return traceLink("Trace directly", { client: from, to: address + protocolSuffix(target.port.protocol) });
}

function endpointsRow(trace) {
  const { endpoints } = trace;
  const count = (verdict) => endpoints.filter((endpoint) => endpoint.verdict === verdict).length;
  const tally = (verdict) => count(verdict) > 0 && badge(`${number(count(verdict))} ${verdict.toLowerCase()}`, verdictTone(verdict));
  const line = (endpoint) =>
    el(
      "div.endpoint",
      verdictMark(endpoint.verdict),
      el("div", el("b", endpoint.name), endpoint.name !== endpoint.address && el("code.muted", endpoint.address)),
      el(endpoint.cause ? "p" : "p.muted", forThePage(endpoint.cause) || "Delivered"),
      directLink(endpoint, trace),
    );
  return row("endpoints", endpoints, {
    tone: verdictTone(endpoints[0].verdict),
    open: count("Delivered") < endpoints.length,
    head: () => el("div.what", el("b", plural(endpoints.length, "endpoint")), ["Blocked", "Unknown", "Delivered"].map(tally)),
    body: () => some("div.endpoints", endpoints, line, ENDPOINTS_AT_ONCE),
  });
}

function groupRow(group, index, { client }) {
  const { nodes, verdict, conclusion } = group;
  return row(`group ${index}`, group, {
    tone: verdictTone(verdict),
    head: () => [
      verdictMark(verdict),
      el("div.what", el("b", `${verdict} ${client?.node ? "from" : "on"} ${few(nodes)}`), el("p", forThePage(conclusion))),
      el("div.when", plural(nodes.length, "node")),
    ],
    body: () => nodeList(nodes),
  });
}

function stepsRow(trace) {
  return row("steps", trace.hops, {
    open: true,
    head: () => [el("div.what", el("b", "Step by step")), el("div.when", plural(trace.hops.length, "step"))],
    body: () => drawSteps(trace),
  });
}

function notCheckedRow(notes) {
  return row("not checked", notes, {
    open: true,
    head: () => el("div.what", el("b", "Not checked")),
    body: () => el("ul.not-checked", notes.map((note) => el("li", forThePage(note)))),
  });
}

export function drawTrace(trace, state) {
  if (!state.to) return invitation();
  const { hops, endpoints = [], warnings = [], groups = [], notChecked } = trace;
  return [
    el(
      `div.card.trace.${verdictTone(trace.verdict)}`,
      headline(trace),
      groups.length > 1 && el("p.note", "The nodes differ. The picture shows the worst case, and the others are below."),
      drawPath(trace, state.to),
      warnings.map((warning) => el("p.notice.warning", el("b", "Warning: "), forThePage(warning))),
      !causeOf(trace) && trace.remedy && fixBox(trace.remedy),
      actions(trace, state),
    ),
    groups.map((group, index) => groupRow(group, index, trace)),
    endpoints.length > 0 && endpointsRow(trace),
    hops.length > 0 && stepsRow(trace),
    notChecked.length > 0 && notCheckedRow(notChecked),
  ];
}
