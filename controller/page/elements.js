// The parts that views are made of. Text from the cluster enters the page only as text nodes, through `el`.

export const PAGE = 50;
export const SOURCES = { api: "API server", scheduler: "Scheduler", runtime: "Runtime", kernel: "Kernel" };

export const $ = (selector) => document.querySelector(selector);
export const search = (values) => `?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
export const number = (value) => value.toLocaleString("en");
export const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const portName = (port) => `${port.number}/${port.protocol}`;
export const podName = (pod) => `${pod.namespace}/${pod.name}`;
export const few = (items) => (items.length > 3 ? `${items[0]} and ${number(items.length - 1)} more` : items.join(", "));
/** In UTC, as logs and alerts have it. */
export const clock = (timestamp) => timestamp.replace("T", " ").replace("Z", " UTC");
export const valuesOf = (list = "") => list.split(/\s*,\s*/).filter(Boolean);

export function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(item);
  }
  return [...groups];
}

/** `el("p.note", ...children)`. Arrays are flattened, and children that are falsy are left out. */
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const link = (text, values) => Object.assign(el("a", text), { href: search(values) });
export const button = (text, onclick) => Object.assign(el("button", text), { type: "button", onclick });
export const badge = (text, tone) => el(`span.badge.${tone}`, text);
export const empty = (title, detail, tone = "plain") => el(`div.empty.${tone}`, el("h2", title), el("p", detail));
export const listed = (title, lines) =>
  lines.length > 0 && [
    el("h3", title),
    el(
      "ul",
      lines.map((line) => el("li", line)),
    ),
  ];
export const nodeLink = (node) => link(node, { node });

/** The age is filled in by `showAges`, against the controller's clock and not the browser's. */
export const time = (timestamp) => Object.assign(el("time"), { dateTime: timestamp, title: timestamp });

let auditedAt = Date.now();

export function showAges(now = auditedAt) {
  auditedAt = now;
  for (const element of document.querySelectorAll("time")) {
    const seconds = Math.max(0, (auditedAt - Date.parse(element.dateTime)) / 1000);
    const [size, unit] = [
      [86400, "d"],
      [3600, "h"],
      [60, "m"],
    ].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
    element.textContent = `${Math.floor(seconds / size)}${unit}`;
  }
}

/** Draws `step` items at a time, so that 5,000 nodes cost no more than 20. */
export function some(selector, items, draw, step = 20) {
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

export const nodeList = (nodes) => some("div.nodes", nodes, nodeLink, 24);

// Rows outlive a refresh while their data is unchanged, and with them focus, selection and what is open.
let rows = new Map();
let earlierRows = new Map();
let reopened;

/** Call before each drawing. With `keep` false, the next one starts afresh. `open` lists the rows to draw open. */
export function turnRows(keep, open) {
  [earlierRows, rows, reopened] = [keep ? rows : new Map(), new Map(), open];
}

export const rowOf = (key) => rows.get(key)?.element;
export const isFirstDrawing = () => earlierRows.size === 0;

export function row(key, data, { tone = "plain", open = false, head, body }) {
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
    element.open = earlier?.element.open ?? reopened?.includes(key) ?? open;
    element.ontoggle = fill;
    fill();
  }
  rows.set(key, { signature, element });
  return element;
}

export function nodesRow(title, tone, nodes) {
  const head = () => [el("div.what", el("b", title)), el("div.when", nodes.length > 3 ? plural(nodes.length, "node") : few(nodes))];
  return nodes?.length > 0 && row(title, nodes, { tone, open: tone === "ok", head, body: () => nodeList(nodes) });
}

/** A node or namespace that does not exist has no findings, and must not look healthy. `draw` gives the rest. */
export function noSuchNames({ unknownNodes = [], unknownNamespaces = [], resolved = [] }, state, draw) {
  const unknown = Object.entries({ node: unknownNodes, namespace: unknownNamespaces }).filter(([, names]) => names.length > 0);
  if (unknown.length === 0) return draw();
  const title = `There is ${unknown.map(([filter, names]) => `no ${filter} ${names.join(" or ")}`).join(", and ")}`;
  const hasOtherNames = unknown.every(([filter, names]) => valuesOf(state[filter]).length > names.length);
  // One that was deleted may have findings that ended.
  if (hasOtherNames || resolved.length > 0) return [el("p.notice.warning", `${title}.`), draw()];
  return empty(title, "Check the spelling. It may also have been deleted.", "warning");
}

export const offsetOf = (state) => Math.max(0, Number.parseInt(state.offset, 10) || 0);

export function pager(state, total, noun, size = PAGE) {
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

/** The four views side by side. `linesOf(source)` gives `{detail, disagrees}`, and `nothing(source)` stands for none. */
export function fourViews(linesOf, nothing) {
  const columns = Object.entries(SOURCES).map(([source, title]) => {
    const lines = linesOf(source);
    const disagrees = lines.some((line) => line.disagrees);
    return el(
      `div.view.${source}${disagrees ? ".disagrees" : ""}`,
      el("h4", title, disagrees && el("span", "≠ disagrees")),
      lines.length > 0 ? some("div", lines, (line) => el("p", line.detail), 8) : el("p.muted", nothing(source)),
    );
  });
  return el("div.views", columns);
}

/** `shown` is an element that holds the text, and is selected where it cannot be copied. */
export function copyButton(label, text, shown) {
  const copy = button(label, async () => {
    try {
      await navigator.clipboard.writeText(text);
      copy.textContent = "Copied";
    } catch {
      // Browsers keep the clipboard from pages served over plain HTTP.
      shown.hidden = false;
      getSelection().selectAllChildren(shown);
      copy.textContent = "Selected: press Ctrl+C";
    }
    setTimeout(() => (copy.textContent = label), 3000);
  });
  return copy;
}

export function remedy(text, title = "Fix") {
  const lines = text.split("\n").map((line) => el(line.startsWith("#") ? "span.advice" : "span", line));
  const code = el(
    "pre",
    lines.map((line, index) => [index > 0 && "\n", line]),
  );
  return el("div.remedy", el("h4", title, copyButton("Copy", text, code)), code);
}
