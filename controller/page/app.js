// Loads the view that the URL's query names, and keeps it fresh. The query is the page's only state.

import { PAGE, number, rowOf, search, showAges, turnRows } from "./elements.js";
import { DRIFT_FILTERS, drawFindings, drawResolved, meanings } from "./findings.js";
import { MOST_GAPS, drawCoverage, drawPorts, drawTrace, drawWhy } from "./views.js";

const REFRESH_MS = 10_000;
const TIMEOUT_MS = 20_000;
const SEVERITIES = ["critical", "warning", "info"];

const $ = (selector) => document.querySelector(selector);
const query = () => Object.fromEntries(new URLSearchParams(location.search));
const pick = (values, keys) => Object.fromEntries(keys.map((key) => [key, values[key]]));

async function get(path) {
  const response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("The controller does not answer. Is the port-forward or proxy still running?");
  });
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.error ?? `${path} gave status ${response.status} and no document.`);
  return body;
}

function loadWhy({ pod }) {
  if (!pod) return get(`drift${search({ limit: 500 })}`);
  const [name, namespace = "default"] = pod.split("/").reverse().map(encodeURIComponent);
  return get(`why/${namespace}/${name}`);
}

function loadTrace({ node, port, client }) {
  if (!node || !port) return {};
  return get(`trace/${encodeURIComponent(node)}/${encodeURIComponent(port)}${search({ client })}`);
}

const drift = (state, keys, limit) => get(`drift${search({ ...pick(state, keys), limit })}`);
const VIEWS = {
  findings: {
    filters: [...DRIFT_FILTERS, "ignored"],
    load: (state) =>
      drift({ ...state, collapse: !state.group }, [...DRIFT_FILTERS, "ignored", "offset", "collapse"], PAGE),
    draw: drawFindings,
  },
  ports: { filters: ["port", "node"], load: (state) => get(`ports${search(pick(state, ["port"]))}`), draw: drawPorts },
  why: { filters: ["pod"], load: loadWhy, draw: drawWhy },
  resolved: { filters: DRIFT_FILTERS, load: (state) => drift(state, DRIFT_FILTERS, 500), draw: drawResolved },
  coverage: { filters: ["node"], load: (state) => drift(state, ["node", "offset"], MOST_GAPS), draw: drawCoverage },
  // A trace makes its node scan and write, so an open tab does not repeat it.
  trace: { filters: ["port", "node", "client"], load: loadTrace, draw: drawTrace, loadsOnce: true },
};
const viewName = () => (Object.hasOwn(VIEWS, query().view) ? query().view : "findings");

function showTiles(bySeverity) {
  const show = (id, text, lit) => {
    $(`#${id} b`).textContent = text;
    $(`#${id}`).className = lit;
  };
  const { coverage, generatedAt } = bySeverity[0];
  SEVERITIES.forEach((severity, index) =>
    show(severity, number(bySeverity[index].total), bySeverity[index].total > 0 ? severity : ""),
  );
  show(
    "audited",
    `${number(coverage.audited)} / ${number(coverage.nodes)}`,
    coverage.audited === coverage.nodes ? "ok" : "warning",
  );
  show("gaps", number(coverage.totalGaps), coverage.totalGaps > 0 ? "warning" : "");
  const alerting = bySeverity[0].total + bySeverity[1].total;
  document.title = alerting > 0 ? `(${number(alerting)}) portdrift` : "portdrift";
  showAges(Date.parse(generatedAt));
  $("#updated").textContent = `Audited ${new Date(generatedAt).toLocaleTimeString()}`;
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

let latest = 0;
let timer;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const [state, view] = [query(), VIEWS[viewName()]];
  const counts = Promise.all(SEVERITIES.map((severity) => get(`drift${search({ severity, limit: 1 })}`)));
  const isKept = view.loadsOnce && $("#content").children.length > 0;
  const [tiles, loaded] = await Promise.allSettled([counts, !isKept && view.load(state)]);
  if (turn !== latest) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (tiles.value) showTiles(tiles.value);
  if (loaded.value) {
    turnRows(true);
    showContent(view.draw(loaded.value, state));
    showAges();
  }
  const error = loaded.reason ?? tiles.reason;
  const stale = error && $("#content").children.length > 0;
  $("#error").hidden = !error;
  $("#error").textContent = error
    ? `${error.message}${stale ? " What follows is the last answer, and may be out of date." : ""}`
    : "";
  $("#content").ariaBusy = "false";
}

function showFilters() {
  const [state, name] = [query(), viewName()];
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.view === name ? "page" : null;
  for (const field of $("#filters").querySelectorAll("[name]")) {
    field.disabled = field.closest("label").hidden = !VIEWS[name].filters.includes(field.name);
    if (field.type === "checkbox") field.checked = state[field.name] === "true";
    else field.value = state[field.name] ?? "";
  }
  const [node, port, isTrace] = [$("[name=node]"), $("[name=port]"), name === "trace"];
  node.required = port.required = isTrace;
  [node.placeholder, port.placeholder] = isTrace ? ["name or address", "53/UDP"] : ["any", "any"];
  port.inputMode = isTrace ? "text" : "numeric";
  $("#clear").href = search({ view: state.view });
  $("#clear").hidden = !VIEWS[name].filters.some((key) => state[key]);
}

function showLocation() {
  showFilters();
  turnRows(false);
  $("#content").replaceChildren();
  $("#content").ariaBusy = "true";
  refresh();
}

function go(href) {
  history.pushState(null, "", href);
  scrollTo(0, 0);
  showLocation();
}

function applyFilters(event) {
  event.preventDefault();
  const fields = [...new FormData($("#filters"))].map(([key, value]) => [key, value.trim()]);
  go(search({ view: query().view, ...Object.fromEntries(fields) }));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, select")) return void (event.key === "Escape" && event.target.blur());
  const heads = [...document.querySelectorAll(".row > summary")];
  const at = heads.indexOf(event.target.closest(".row")?.firstChild);
  const moves = { j: heads[at + 1], k: heads[at - 1], "/": $("#filters [name]:enabled") };
  if (moves[event.key]) moves[event.key].focus();
  else if (/^[1-6]$/.test(event.key)) $("nav").children[event.key - 1].click();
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
    $("[name=kind]").add(new Option(kind));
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
window.onpopstate = showLocation;
$("#filters").onsubmit = applyFilters;
$("#filters").onchange = (event) => event.target.matches("select, [type=checkbox]") && applyFilters(event);
$("#theme").onclick = () =>
  setTheme({ auto: "light", light: "dark" }[document.documentElement.dataset.theme] ?? "auto");
$(".skip").onclick = (event) => (event.preventDefault(), $("#content").focus());
setTheme(localStorage.portdriftTheme ?? "auto");
showFilters();
// Without the kinds only their menu is poorer, and `refresh` reports a controller that is down.
await loadKinds().catch(console.warn);
showLocation();
