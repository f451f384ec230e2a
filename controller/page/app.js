// The URL's query is the page's state. Text from the cluster enters only as text nodes, through `el`.

const REFRESH_MS = 10_000;
const TIMEOUT_MS = 20_000;
const PAGE = 50;
const MOST_GAPS = 5000;
const SEVERITIES = ["critical", "warning", "info"];
const SOURCES = { api: "API server", scheduler: "Scheduler", runtime: "Runtime", kernel: "Kernel" };
const DRIFT_FILTERS = ["port", "node", "namespace", "kind", "severity"];
const VERDICTS = {
  SchedulerRight: ["The scheduler is right", "warning"],
  SchedulerWrong: ["The scheduler is wrong", "critical"],
  MessageOld: ["The message may be old", "info"],
  NotChecked: ["Not checked", "info"],
  Fits: ["Fits", "ok"],
  FitsNowhere: ["Fits nowhere", "warning"],
  Gated: ["Gated", "info"],
  Bound: ["Bound", "ok"],
};

const $ = (selector) => document.querySelector(selector);
const query = () => Object.fromEntries(new URLSearchParams(location.search));
const search = (values) => `?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
const pick = (values, keys) => Object.fromEntries(keys.map((key) => [key, values[key]]));
const number = (value) => value.toLocaleString("en");
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const portName = (port) => `${port.number}/${port.protocol}`;
const podName = (pod) => `${pod.namespace}/${pod.name}`;

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

async function get(path) {
  const response = await fetch(path, { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) }).catch(() => {
    throw new Error("The controller does not answer. Is the port-forward or proxy still running?");
  });
  const body = await response.json().catch(() => null);
  if (!response.ok || !body) throw new Error(body?.error ?? `${path} gave status ${response.status} and no document.`);
  return body;
}

// Elements

/** `el("p.note", ...children)`. Arrays are flattened, and children that are falsy are left out. */
function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

const link = (text, values) => Object.assign(el("a", text), { href: search(values) });
const button = (text, onclick) => Object.assign(el("button", text), { type: "button", onclick });
const badge = (text, tone) => el(`span.badge.${tone}`, text);
const empty = (title, detail, tone = "plain") => el(`div.empty.${tone}`, el("h2", title), el("p", detail));
const listed = (title, lines) => lines.length > 0 && [el("h3", title), el("ul", lines.map((line) => el("li", line)))];
const nodeLink = (node) => link(node, { node });

/** The age is filled in by `showAges`, against the controller's clock and not the browser's. */
const time = (timestamp) => Object.assign(el("time"), { dateTime: timestamp, title: timestamp });

let auditedAt = Date.now();

function showAges() {
  for (const element of document.querySelectorAll("time")) {
    const seconds = Math.max(0, (auditedAt - Date.parse(element.dateTime)) / 1000);
    const [size, unit] = [[86400, "d"], [3600, "h"], [60, "m"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
    element.textContent = `${Math.floor(seconds / size)}${unit}`;
  }
}

/** Draws `step` items at a time, so that 5,000 nodes cost no more than 20. */
function some(selector, items, draw, step = 20) {
  const container = el(selector);
  let shown = 0;
  const more = button("", () => {
    const added = items.slice(shown, (shown += step)).map(draw);
    more.before(...added);
    more.textContent = `${number(items.length - shown)} more`;
    if (shown >= items.length) more.remove();
  });
  container.append(more);
  more.click();
  return container;
}

const nodeList = (nodes) => some("div.nodes", nodes, nodeLink, 24);

// Rows outlive a refresh while their data is unchanged, and with them focus, selection and what is open.
let rows = new Map();
let earlierRows = new Map();

function row(key, data, { tone = "plain", open = false, head, body }) {
  const earlier = earlierRows.get(key);
  const signature = JSON.stringify(data);
  let element = earlier?.element;
  if (earlier?.signature !== signature) {
    element = el(`details.row.${tone}`, el("summary", head()));
    const fill = () => {
      if (!element.open || element.children.length > 1) return;
      element.append(el("div.body", body()));
      showAges();
    };
    element.dataset.key = key;
    element.open = earlier?.element.open ?? open;
    element.ontoggle = fill;
    fill();
  }
  rows.set(key, { signature, element });
  return element;
}

const offsetOf = (state) => Math.max(0, Number.parseInt(state.offset, 10) || 0);

function pager(state, total, noun, size = PAGE) {
  const offset = offsetOf(state);
  const paged = offset > 0 || total > size;
  const range = paged && offset < total ? `${number(offset + 1)}–${number(Math.min(total, offset + size))} of ` : "";
  return el(
    "p.pager",
    el("span", range + plural(total, noun)),
    offset > 0 && link("← Previous", { ...state, offset: offset < total && Math.max(0, offset - size) }),
    offset + size < total && link("Next →", { ...state, offset: offset + size }),
  );
}

/** The four views side by side. `linesOf(source)` gives `{detail, disagrees}` for each. */
function fourViews(linesOf, nothing) {
  const columns = Object.entries(SOURCES).map(([source, title]) => {
    const lines = linesOf(source);
    const disagrees = lines.some((line) => line.disagrees);
    return el(
      `div.view.${source}${disagrees ? ".disagrees" : ""}`,
      el("h4", title, disagrees && el("span", "≠ disagrees")),
      lines.length > 0 ? some("div", lines, (line) => el("p", line.detail), 8) : el("p.muted", nothing),
    );
  });
  return el("div.views", columns);
}

// Findings

const meanings = new Map();

function remedy(text) {
  const lines = text.split("\n").map((line) => el(line.startsWith("#") ? "span.advice" : "span", line));
  const code = el("pre", lines.map((line, index) => [index > 0 && "\n", line]));
  const copy = button("Copy", async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages served over plain HTTP.
      getSelection().selectAllChildren(code);
      copy.textContent = "Selected: press Ctrl+C";
    }
    setTimeout(() => (copy.textContent = "Copy"), 3000);
  });
  return el("div.remedy", el("h4", "Remedy", copy), code);
}

function findingRow(finding, index) {
  const { kind, node, port, pod, resolvedAt, ignoredBecause } = finding;
  const tone = resolvedAt || ignoredBecause ? "plain" : finding.severity;
  return row(`${finding.id} ${resolvedAt ?? ""}`, finding, {
    tone,
    open: index === 0 && earlierRows.size === 0,
    head: () => [
      badge(finding.severity, tone),
      el("div.what", el("b", kind), node && el("code", node), port && el("code", portName(port)), el("p", finding.summary)),
      el(
        "div.when",
        resolvedAt ? el("span", "ended ", time(resolvedAt), " ago") : el("span", "for ", time(finding.since)),
        el(`span.${finding.confidence}`, ignoredBecause ? "ignored" : finding.confidence),
      ),
    ],
    body: () => [
      ignoredBecause && el("p.note", `Ignored: ${ignoredBecause}`),
      resolvedAt && el("p.note", `Lasted from ${finding.since} to ${resolvedAt}. This is what the views held then.`),
      fourViews((source) => finding.evidence.filter((line) => line.view === source), "Not part of this finding"),
      finding.remedy && remedy(finding.remedy),
      el(
        "p.links",
        el("span.muted", meanings.get(kind)),
        port && link(`Who holds ${port.number}`, { view: "ports", port: port.number }),
        pod && link(`Where ${podName(pod)} fits`, { view: "why", pod: podName(pod) }),
        node && link(`All on ${node}`, { node }),
      ),
    ],
  });
}

function drawFindings(drift, state) {
  const { audited, nodes, totalGaps } = drift.coverage;
  const ignored = drift.ignored > 0 && !state.ignored;
  const accepted = ignored && el("p.pager", link(`${plural(drift.ignored, "finding")} ignored`, { ...state, offset: 0, ignored: true }));
  if (drift.total > 0) return [drift.findings.map(findingRow), pager(state, drift.total, "finding"), accepted];
  if (DRIFT_FILTERS.some((key) => state[key])) return [empty("No finding matches", "Clear the filters to see all."), accepted];
  if (totalGaps === 0 && audited === nodes) return [empty("No drift", `The four views agree on ${plural(nodes, "node")}.`, "ok"), accepted];
  const unseen = [`${number(audited)} of ${plural(nodes, "node")} audited, with `, link(plural(totalGaps, "coverage gap"), { view: "coverage" }), "."];
  return [empty("No drift in what could be read", unseen), accepted];
}

function drawResolved({ resolved }, state) {
  if (resolved.length === 0) return empty("Nothing resolved recently", "A finding that ends is kept here with its evidence.");
  return [resolved.slice(offsetOf(state)).slice(0, PAGE).map(findingRow), pager(state, resolved.length, "resolved finding")];
}

// Ports

function holding(holder) {
  return el("div.holding", nodeList(holder.nodes), fourViews((source) => holder[source].map((detail) => ({ detail })), "Nothing"));
}

function workloadRow({ port, workload, holders }, open) {
  const nodes = new Set(holders.flatMap((holder) => holder.nodes));
  const seen = (source) => holders.some((holder) => holder[source].length > 0);
  return row(`${portName(port)} ${workload}`, holders, {
    open,
    head: () => [
      el("code.port", portName(port)),
      el("div.what", el("b", workload)),
      el("div.seen", Object.keys(SOURCES).map((source) => el(seen(source) ? "span" : "s", source))),
      el("div.when", plural(nodes.size, "node")),
    ],
    body: () => [
      some("div.holdings", holders, holding, 10),
      el("p.links", link(`Where ${port.number} is free`, { view: "ports", port: port.number }), link("Its findings", { port: port.number })),
    ],
  });
}

function nodesRow(title, tone, nodes) {
  const head = () => [el("div.what", el("b", title)), el("div.when", plural(nodes.length, "node"))];
  return nodes?.length > 0 && row(title, nodes, { tone, open: tone === "ok", head, body: () => nodeList(nodes) });
}

function drawPorts({ ports, unreadNodes }, state) {
  const here = (nodes) => (state.node ? nodes?.filter((node) => node === state.node) : nodes);
  const uses = ports.flatMap(({ port, holders }) => {
    const held = holders.map((holder) => ({ ...holder, nodes: here(holder.nodes) })).filter(({ nodes }) => !state.node || nodes.length > 0);
    return groupBy(held, (holder) => holder.workload).map(([workload, holders]) => ({ port, workload, holders }));
  });
  return [
    nodesRow("Not read in full, so more may be held there", "warning", here(unreadNodes)),
    uses.length === 0 && empty("No holder", "No view that could be read has a holder for this."),
    uses.slice(offsetOf(state)).slice(0, PAGE).map((use) => workloadRow(use, uses.length <= 3)),
    ports.map(({ port, freeOn }) => nodesRow(`${portName(port)} is free`, "ok", here(freeOn))),
    uses.length > 0 && pager(state, uses.length, "holder"),
  ];
}

// Why

function loadWhy({ pod }) {
  if (!pod) return get(`drift${search({ limit: 500 })}`);
  const [name, namespace = "default"] = pod.split("/").reverse().map(encodeURIComponent);
  return get(`why/${namespace}/${name}`);
}

function groupRow(group) {
  const fits = group.reasons.length === 0;
  return row(`group ${group.nodes[0]}`, group, {
    tone: fits ? "ok" : "plain",
    open: true,
    head: () => [
      badge(plural(group.count, "node"), fits ? "ok" : "plain"),
      el("div.what", el("b", fits ? "The pod fits" : [...new Set(group.reasons.map((reason) => reason.filter))].join(" + "))),
    ],
    body: () => [
      el("dl", group.reasons.map((reason) => [el("dt", reason.message), el("dd", reason.detail)])),
      el("div.nodes", group.nodes.map(nodeLink), group.count > group.nodes.length && `and ${number(group.count - group.nodes.length)} more`),
    ],
  });
}

function drawWhy(why, state) {
  if (!state.pod) {
    const hurt = groupBy(why.findings.filter((finding) => finding.pod), (finding) => podName(finding.pod)).slice(0, PAGE);
    const offers = hurt.map(([pod, [finding]]) => [link(pod, { view: "why", pod }), ` ${finding.kind}`]);
    return [
      empty("Why is this pod Pending?", "Name a pod to see each node's verdict, with every reason, and whether the scheduler is right."),
      offers.length > 0 && el("div.card", listed("Pods named in findings", offers)),
    ];
  }
  const [title, tone] = VERDICTS[why.verdict] ?? [why.verdict, "info"];
  const kernel = why.nodes.flatMap(({ node, kernel }) => kernel.map((line) => `${node}: ${line}`));
  const verdict = el(
    `div.card.${tone}`,
    el("p", badge(title, tone), " ", el("code", podName(why.pod))),
    el("h2", why.conclusion),
    listed("What to do", why.advice),
    why.schedulerMessage && [el("h3", "The scheduler said"), el("pre", why.schedulerMessage)],
    listed("Probes of its cache", why.probe),
    listed("Scheduling gates", why.gates),
    listed("Not checked", why.notChecked),
    kernel.length > 0 && [el("h3", "In the kernel"), some("ul", kernel, (line) => el("li", line), 5)],
  );
  return [verdict, why.groups.slice(offsetOf(state)).slice(0, PAGE).map(groupRow), pager(state, why.groups.length, "group")];
}

// Coverage

function drawCoverage({ coverage }, state) {
  if (coverage.totalGaps === 0) return empty("No gaps", `Every source was read on ${state.node ?? plural(coverage.audited, "node")}.`, "ok");
  const causes = groupBy(coverage.gaps, (gap) => `${gap.source} ${gap.reason}`).sort(([, a], [, b]) => b.length - a.length);
  const drawn = causes.slice(0, 4 * PAGE).map(([key, gaps]) => {
    const nodes = gaps.map((gap) => gap.node).filter(Boolean);
    return row(key, nodes, {
      head: () => [
        el("code.port", gaps[0].source),
        el("div.what", el("p", gaps[0].reason)),
        el("div.when", nodes.length > 1 ? plural(nodes.length, "node") : (nodes[0] ?? "cluster")),
      ],
      body: () => (nodes.length > 0 ? nodeList(nodes) : el("p.muted", "This concerns the whole cluster.")),
    });
  });
  const rest = causes.length - drawn.length;
  return [
    el("p.note", "What could not be read is not judged: drift there goes unreported."),
    drawn,
    rest > 0 && el("p.note", `${plural(rest, "rarer cause")} left out. Filter by node to see them.`),
    pager(state, coverage.totalGaps, "gap", MOST_GAPS),
  ];
}

// The frame

const drift = (state, keys, limit) => get(`drift${search({ ...pick(state, keys), limit })}`);
const VIEWS = {
  findings: { filters: [...DRIFT_FILTERS, "ignored"], load: (state) => drift(state, [...DRIFT_FILTERS, "ignored", "offset"], PAGE), draw: drawFindings },
  ports: { filters: ["port", "node"], load: (state) => get(`ports${search(pick(state, ["port"]))}`), draw: drawPorts },
  why: { filters: ["pod"], load: loadWhy, draw: drawWhy },
  resolved: { filters: DRIFT_FILTERS, load: (state) => drift(state, DRIFT_FILTERS, 500), draw: drawResolved },
  coverage: { filters: ["node"], load: (state) => drift(state, ["node", "offset"], MOST_GAPS), draw: drawCoverage },
};
const viewName = () => (Object.hasOwn(VIEWS, query().view) ? query().view : "findings");

function showTiles(bySeverity) {
  const show = (id, text, lit) => {
    $(`#${id} b`).textContent = text;
    $(`#${id}`).className = lit;
  };
  const { coverage, generatedAt } = bySeverity[0];
  SEVERITIES.forEach((severity, index) => show(severity, number(bySeverity[index].total), bySeverity[index].total > 0 ? severity : ""));
  show("audited", `${number(coverage.audited)} / ${number(coverage.nodes)}`, coverage.audited === coverage.nodes ? "ok" : "warning");
  show("gaps", number(coverage.totalGaps), coverage.totalGaps > 0 ? "warning" : "");
  const alerting = bySeverity[0].total + bySeverity[1].total;
  document.title = alerting > 0 ? `(${number(alerting)}) portdrift` : "portdrift";
  auditedAt = Date.parse(generatedAt);
  $("#updated").textContent = `Audited ${new Date(auditedAt).toLocaleTimeString()}`;
}

/** Leaves in place the elements that are already there, since moving one would drop its focus. */
function showContent(drawn) {
  const content = $("#content");
  const focused = document.activeElement.closest(".row")?.dataset.key;
  const shown = [...content.children];
  const same = (element) => !element.dataset.key && shown.find((other) => other.isEqualNode(element));
  const wanted = [drawn].flat(Infinity).filter(Boolean).map((element) => same(element) || element);
  for (const element of shown) if (!wanted.includes(element)) element.remove();
  wanted.forEach((element, index) => content.children[index] === element || content.insertBefore(element, content.children[index] ?? null));
  if (document.activeElement === document.body) rows.get(focused)?.element.firstChild.focus();
}

let latest = 0;
let timer;

async function refresh() {
  clearTimeout(timer);
  const turn = ++latest;
  const [state, view] = [query(), VIEWS[viewName()]];
  const counts = Promise.all(SEVERITIES.map((severity) => get(`drift${search({ severity, limit: 1 })}`)));
  const [tiles, loaded] = await Promise.allSettled([counts, view.load(state)]);
  if (turn !== latest) return;
  timer = setTimeout(() => document.hidden || refresh(), REFRESH_MS);
  if (tiles.value) showTiles(tiles.value);
  if (loaded.value) {
    [earlierRows, rows] = [rows, new Map()];
    showContent(view.draw(loaded.value, state));
    showAges();
  }
  const error = loaded.reason ?? tiles.reason;
  const stale = error && $("#content").children.length > 0;
  $("#error").hidden = !error;
  $("#error").textContent = error ? `${error.message}${stale ? " What follows is the last answer, and may be out of date." : ""}` : "";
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
  $("#clear").href = search({ view: state.view });
  $("#clear").hidden = !VIEWS[name].filters.some((key) => state[key]);
}

function showLocation() {
  showFilters();
  rows.clear();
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
  else if (/^[1-5]$/.test(event.key)) $("nav").children[event.key - 1].click();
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
$("#theme").onclick = () => setTheme({ auto: "light", light: "dark" }[document.documentElement.dataset.theme] ?? "auto");
$(".skip").onclick = (event) => (event.preventDefault(), $("#content").focus());
setTheme(localStorage.portdriftTheme ?? "auto");
showFilters();
// Without the kinds only their menu is poorer, and `refresh` reports a controller that is down.
await loadKinds().catch(console.warn);
showLocation();
