// Loads the view that the URL's query names, and keeps it fresh. The query is the page's only state.

import { MOST_GAPS, drawCoverage } from "./coverage.js";
import { $, PAGE, clock, el, number, rowOf, search, showAges, turnRows } from "./elements.js";
import { filledIn, filtersFor, offer, query, showFilters, unfoldFilters, viewName, viewQuery } from "./filters.js";
import { MOST_RESOLVED, drawFindings, drawResolved, meanings } from "./findings.js";
import { drawHistory, shownList } from "./history.js";
import { completeNames } from "./names.js";
import { arrive, leave, returnTo } from "./places.js";
import { drawPorts, isOnePort } from "./ports.js";
import { forThePage, traceRoute, upgradedQuery } from "./question.js";
import { saveLinks } from "./save.js";
import { drawTrace } from "./trace.js";
import { drawWhy } from "./why.js";

const REFRESH_MS = 10_000;
const TIMEOUT_MS = 20_000;
/** A trace asks agents in several rounds, and waits for each one that is silent. */
const TRACE_TIMEOUT_MS = 60_000;
const SEVERITIES = ["critical", "warning", "info"];

async function get(path, timeout = TIMEOUT_MS) {
  const response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(timeout) }).catch(() => {
    throw new Error("The controller does not answer. Is the port-forward or proxy still running?");
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  const error = new Error(body?.error ?? `The answer to ${path} has status ${response.status} and no document.`);
  throw Object.assign(error, { status: response.status });
}

/** One page of the present view's list. */
const loadPage = (route, { offset }, values) => get(route + search({ ...filtersFor(viewName()), offset, limit: PAGE, ...values }));

/** Text that names no pod is taken for a part of the names of some. */
async function loadWhy({ pod, namespace }) {
  const list = () => get(`why${search({ namespace, name: pod })}`);
  const [name, within = namespace ?? "default", more] = (pod ?? "").split("/").reverse();
  if (!/^\w/.test(name) || !/^\w/.test(within) || more) return list();
  return get(podRoute({ namespace: within, name })).catch(async (error) => {
    if (error.status !== 404) throw error;
    return { ...(await list()), missing: error.message };
  });
}

const podRoute = ({ namespace, name }) => `why/${encodeURIComponent(namespace)}/${encodeURIComponent(name)}`;

function whyFile(answer, { namespace, pod }) {
  if (!answer.causes) return { route: podRoute(answer.pod), filters: {}, isPaged: false, hasCsv: false };
  return { route: "why", filters: { namespace, name: pod }, isPaged: false };
}

async function loadTrace(state) {
  if (!state.to) return {};
  return get(traceRoute(state), TRACE_TIMEOUT_MS).catch((error) => {
    throw Object.assign(error, { message: forThePage(error.message) });
  });
}

/** `file(answer, state)` says how to save the view's list. */
const VIEWS = {
  findings: {
    load: (state) => loadPage("drift", state, { collapse: !state.group }),
    draw: drawFindings,
    file: () => ({ route: "drift" }),
  },
  ports: {
    load: (state) => loadPage("ports", state, isOnePort(state) && { offset: 0, limit: 0 }),
    draw: drawPorts,
    file: () => ({ route: "ports" }),
  },
  why: { load: loadWhy, draw: drawWhy, file: whyFile },
  resolved: {
    load: () => loadPage("drift", {}, { limit: MOST_RESOLVED }),
    draw: drawResolved,
    file: () => ({ route: "drift", list: "resolved" }),
  },
  coverage: {
    load: (state) => loadPage("drift", state, { limit: MOST_GAPS }),
    draw: drawCoverage,
    file: () => ({ route: "drift", list: "gaps" }),
  },
  // A trace makes its node scan and write, so an open tab does not repeat it.
  trace: { load: loadTrace, draw: drawTrace, loadsOnce: true },
  history: {
    load: (state) => loadPage("history", state),
    draw: drawHistory,
    file: (history, state) => ({ route: "history", list: shownList(history, state) }),
  },
};

function showSaveLinks(file) {
  const links = file ? saveLinks({ name: viewName(), filters: filtersFor(viewName()), ...file }) : [];
  const isSame = links.length === $("#save").children.length && links.every((it, at) => it.isEqualNode($("#save").children[at]));
  if (!isSame) $("#save").replaceChildren(...links);
  $("#save").hidden = !file;
}

/** Whether the reader must correct something that they typed. */
function needsCorrection({ value, reason }) {
  return [400, 404].includes(reason?.status) || Boolean(value?.unknownNodes ?? value?.unknownNamespaces);
}

function showTiles(bySeverity) {
  const show = (id, text, lit) => {
    $(`#${id} b`).textContent = text;
    $(`#${id}`).className = lit;
  };
  const { coverage, generatedAt } = bySeverity[0];
  SEVERITIES.forEach((severity, index) =>
    show(severity, number(bySeverity[index].total), bySeverity[index].total > 0 ? severity : ""),
  );
  // A gap of the whole cluster can hide a fault on any node.
  const isWhole = coverage.readInFull === coverage.nodes && coverage.totalGaps === 0;
  show("audited", `${number(coverage.readInFull)} / ${number(coverage.nodes)}`, isWhole ? "ok" : "warning");
  show("gaps", number(coverage.totalGaps), coverage.totalGaps > 0 ? "warning" : "");
  const alerting = bySeverity[0].total + bySeverity[1].total;
  document.title = alerting > 0 ? `(${number(alerting)}) portdrift` : "portdrift";
  showAges(Date.parse(generatedAt));
  $("#updated").replaceChildren(el("span", "Audited "), clock(generatedAt).split(" ").slice(1).join(" "));
}

/** Leaves in place the elements that are already there, since moving one would drop its focus. */
function showContent(drawn) {
  const content = $("#content");
  const focused = document.activeElement.closest(".row")?.dataset.key;
  const shown = [...content.children];
  const same = (element) => !element.dataset.key && shown.find((other) => other.isEqualNode(element));
  const wanted = [drawn]
    .flat(Infinity)
    .filter(Boolean)
    .map((element) => same(element) || element);
  for (const element of shown) if (!wanted.includes(element)) element.remove();
  wanted.forEach(
    (element, index) =>
      content.children[index] === element || content.insertBefore(element, content.children[index] ?? null),
  );
  if (document.activeElement === document.body) rowOf(focused)?.firstChild.focus();
}

/** The warning stays in sight, in every view, until the controller answers again. */
function showError(error, areTilesOld) {
  const isOld = $("#content").children.length > 0 || (areTilesOld && $("#updated").textContent);
  const message = error ? `${error.message}${isOld ? " The page shows the last answer, which may be out of date." : ""}` : "";
  // A screen reader says an alert again each time that it is set.
  if ($("#error").textContent !== message) $("#error").textContent = message;
  $("#error").hidden = !error;
  $("#tiles").classList.toggle("old", areTilesOld);
}

let latest = 0;
let timer;
/** Where to put the reader once the view has loaded. */
let place;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const [state, view] = [query(), VIEWS[viewName()]];
  const counts = Promise.all(SEVERITIES.map((severity) => get(`drift${search({ severity, limit: 1 })}`)));
  const isKept = view.loadsOnce && $("#content").children.length > 0;
  // Without the kinds only their menu is poorer, so that failure is not shown.
  const [tiles, loaded] = await Promise.allSettled([counts, !isKept && view.load(state), meanings.size || loadKinds()]);
  if (turn !== latest) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (tiles.value) showTiles(tiles.value);
  if (loaded.value) {
    turnRows(true, place?.open);
    showContent(view.draw(loaded.value, state));
    showSaveLinks(view.file?.(loaded.value, state));
    showAges();
  }
  if ($("#content").ariaBusy === "true" && needsCorrection(loaded)) unfoldFilters();
  showError(loaded.reason ?? tiles.reason, !tiles.value);
  $("#content").ariaBusy = "false";
  if (loaded.value && place) {
    returnTo(place);
    place = null;
  }
}

/** The menu that made the present entry of the history. */
let lastMenu;

function showLocation() {
  const upgraded = upgradedQuery(query());
  if (upgraded) history.replaceState(history.state, "", upgraded);
  const name = viewName();
  document.body.dataset.shown = name;
  [place, lastMenu] = [arrive(), null];
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
    tab.href = search(viewQuery(tab.dataset.view));
  }
  showFilters(name);
  showSaveLinks(null);
  turnRows(false);
  $("#content").replaceChildren();
  $("#content").ariaBusy = "true";
  scrollTo(0, 0);
  refresh();
}

function go(href, replaces = false) {
  leave();
  history[replaces ? "replaceState" : "pushState"](null, "", href);
  showLocation();
}

/** Each arrow key in a menu is a change, and all of them together are one step back. */
function applyFilters(event) {
  event.preventDefault();
  const [href, menu] = [filledIn(), event.target.closest("select")];
  go(href, href === (location.search || "?") || (menu && menu === lastMenu));
  lastMenu = menu;
  // A phone's form stays open while its menus are used.
  if (event.type === "change") unfoldFilters();
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) return void (event.key === "Escape" && event.target.blur());
  const heads = [...document.querySelectorAll(".row > summary")];
  const at = heads.indexOf(event.target.closest(".row")?.firstChild);
  const moves = { j: heads[at + 1], k: heads[at - 1], "/": $("#filters [name]:enabled") };
  if (event.key === "/") unfoldFilters();
  if (moves[event.key]) moves[event.key].focus();
  else if (/^[1-7]$/.test(event.key)) $("nav").children[event.key - 1].click();
  else return;
  event.preventDefault();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = localStorage.portdriftTheme = theme;
  $("#theme").textContent = `Theme: ${theme}`;
}

/** The kinds come from the API's own description, so a new one needs no change here. */
async function loadKinds() {
  for (const { const: kind, description } of (await get("openapi.json")).components.schemas.Kind.oneOf) {
    meanings.set(kind, description);
    offer($("[name=kind]"), kind);
  }
}

document.onclick = (event) => {
  const href = event.target.closest("a")?.getAttribute("href");
  if (!href?.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(href);
};
document.onkeydown = onKey;
document.onvisibilitychange = () => document.hidden || refresh();
window.onoffline = window.ononline = refresh;
window.onpagehide = leave;
window.onpopstate = () => (leave(), showLocation());
$("#fold").onclick = () => ($("#fold").ariaExpanded = $("#fold").ariaExpanded !== "true");
$("#filters").onsubmit = applyFilters;
$("#filters").onchange = (event) => event.target.matches("select, [type=checkbox]") && applyFilters(event);
$("#theme").onclick = () =>
  setTheme({ auto: "light", light: "dark" }[document.documentElement.dataset.theme] ?? "auto");
$(".skip").onclick = (event) => (event.preventDefault(), $("#content").focus());
setTheme(localStorage.portdriftTheme ?? "auto");
completeNames();
showLocation();
