// The pods that wait, and each node's verdict on one pod.

import { PAGE, badge, el, empty, few, link, listed, noSuchNames, nodeLink, number, offsetOf, pager } from "./elements.js";
import { plural, podName, remedy, row, some } from "./elements.js";
import { findingRow } from "./findings.js";

const VERDICT_TONES = {
  SchedulerWrong: "critical",
  SchedulerDown: "critical",
  SchedulerError: "warning",
  SchedulerRight: "warning",
  FitsNowhere: "warning",
  Fits: "ok",
};

const whyLink = (pod, text = podName(pod)) => link(text, { view: "why", pod: podName(pod) });

/** A line of advice may end in a command. */
function advice(line) {
  const [, words, command] = line.match(/^(|.*?:)\s*((?:kubectl|portdrift) .*)$/s) ?? [line, line];
  return [words, command && remedy(command, "Command")];
}

function explanation(why) {
  return [
    listed("The kubelet says", why.kubelet ?? []),
    listed("Its Events say", why.events ?? []),
    listed("What to do", why.advice.map(advice)),
    why.schedulerMessage && [el("h3", "The scheduler said"), el("pre", why.schedulerMessage)],
    listed("Probes of its cache", why.probe),
    listed("Scheduling gates", why.gates),
    listed("Not checked", why.notChecked),
  ];
}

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

function drawPod(why, state) {
  const kernel = why.nodes.flatMap(({ node, kernel }) => kernel.map((line) => `${node}: ${line}`));
  const verdict = el(
    `div.card.${VERDICT_TONES[why.verdict] ?? "info"}`,
    el("h2", why.conclusion),
    explanation(why),
    kernel.length > 0 && [el("h3", "In the kernel"), some("ul", kernel, (line) => el("li", line), 5)],
  );
  return [
    verdict,
    (why.findings ?? []).map((finding) => findingRow(finding)),
    why.groups.slice(offsetOf(state)).slice(0, PAGE).map(groupRow),
    pager(state, why.groups.length, "group"),
  ];
}

function causeRow(waiting, index) {
  const { cause, verdict, count, pods, workloads, example } = waiting;
  const tone = VERDICT_TONES[verdict] === "critical" ? "critical" : "warning";
  return row(`${verdict} ${cause}`, waiting, {
    tone,
    open: index === 0,
    head: () => [
      badge(plural(count, "pod"), tone),
      el("div.what", el("b", cause[0].toUpperCase() + cause.slice(1)), el("p.muted", few(workloads))),
      el("div.when", verdict === "Bound" ? "not ready" : "no node"),
    ],
    body: () => [
      some("div.nodes", pods, (pod) => whyLink(pod), 12),
      count > pods.length && el("p.note", `These are the ${pods.length} that have waited longest.`),
      example && el("div.example", el("p", example.conclusion), explanation(example)),
      el("p.links", whyLink(pods[0], "Each node's verdict")),
    ],
  });
}

const shortfallCard = (shortfall) =>
  el("div.card.warning", el("h2", shortfall.conclusion), listed("What to do", shortfall.advice.map(advice)));

function nobodyWaits({ matched, notChecked, missing }) {
  if (notChecked.length > 0) return empty("No waiting pod in what could be read", "The rest could not be checked.");
  if (matched === 0) return empty("No pod matches", missing ?? "Give a namespace, or a part of a pod's name.");
  return empty("No pod waits", `Checked ${plural(matched, "pod")}. Each one has a node and is ready.`, "ok");
}

function drawWaiting(waiting, state) {
  const { causes, notChecked, shortfalls = [] } = waiting;
  return [
    notChecked.map((reason) => el("p.notice.warning", `Not read: ${reason}`)),
    shortfalls.map(shortfallCard),
    causes.length + shortfalls.length === 0 && nobodyWaits(waiting),
    causes.length > 0 && el("p.note", `Waiting: ${number(waiting.waiting)} of ${plural(waiting.matched, "pod")}.`),
    causes.slice(offsetOf(state)).slice(0, PAGE).map(causeRow),
    causes.length > 0 && pager(state, causes.length, "cause"),
  ];
}

export const drawWhy = (answer, state) =>
  answer.causes ? noSuchNames(answer, state, () => drawWaiting(answer, state)) : drawPod(answer, state);
