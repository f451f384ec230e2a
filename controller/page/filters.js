// The filters of each view, the form that mirrors them from the URL's query, and links that keep them.

import { $, link, search } from "./elements.js";

export const DRIFT_FILTERS = ["port", "node", "namespace", "kind", "severity", "group"];
const FILTERS = {
  findings: [...DRIFT_FILTERS, "ignored"],
  ports: ["port", "node", "namespace", "exposed"],
  why: ["namespace", "pod"],
  resolved: DRIFT_FILTERS,
  coverage: ["node"],
  trace: ["client", "to", "namespace"],
  history: ["port", "node", "namespace", "since"],
};
/** These views take only one value in each field. */
const SINGLE_VALUED = ["why", "trace"];

export const viewName = () => (Object.hasOwn(FILTERS, query().view) ? query().view : "findings");

/** A parameter that is repeated is joined by commas, as the API takes it. */
export function query() {
  const params = new URLSearchParams(location.search);
  return Object.fromEntries([...params.keys()].map((key) => [key, params.getAll(key).join(",")]));
}

/** The filters of the present view that `view` takes too. */
export function filtersFor(view) {
  const isShared = (key) => FILTERS[viewName()].includes(key) && FILTERS[view].includes(key);
  const fits = (value) => view === viewName() || !SINGLE_VALUED.includes(view) || !value.includes(",");
  return Object.fromEntries(Object.entries(query()).filter(([key, value]) => isShared(key) && fits(value)));
}

/** The query for `view`, with the present filters and then `values`. */
export const viewQuery = (view, values) => ({ view: view !== "findings" && view, ...filtersFor(view), ...values });
export const viewLink = (text, view, values) => link(text, viewQuery(view, values));

/** On a phone, the form is folded away until it is needed. */
export const unfoldFilters = () => ($("#fold").ariaExpanded = "true");

/** A menu takes whatever the URL has, such as two kinds, so that Apply never drops it. */
export function offer(select, value) {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(value));
}

export function showFilters(name) {
  const [state, filters] = [query(), FILTERS[name]];
  for (const field of $("#filters").querySelectorAll("[name]")) {
    const value = state[field.name] ?? "";
    // A group's id is nothing to type, so its field is there only to be emptied.
    const isUsed = filters.includes(field.name) && (field.name !== "group" || value);
    field.disabled = field.closest("#filters > *").hidden = !isUsed;
    if (field.matches("select")) offer(field, value);
    if (field.type === "checkbox") field.checked = value === "true";
    else field.value = value;
  }
  const isTrace = name === "trace";
  $("[name=namespace]").placeholder = isTrace ? "default" : "any";
  $("#filters .primary").textContent = isTrace ? "Trace" : "Apply";
  const chosen = filters.filter((key) => state[key]).map((key) => (state[key] === "true" ? key : state[key]));
  $("#clear").href = search({ view: state.view, list: state.list });
  $("#clear").hidden = chosen.length === 0;
  // On a phone the form is folded, unless the view waits for a question.
  const title = isTrace ? "Connection" : "Filter";
  $("#fold").textContent = chosen.length > 0 ? `${title}: ${chosen.join(" · ")}` : title;
  $("#fold").ariaExpanded = isTrace && !state.to;
}

export function filledIn() {
  const fields = [...new FormData($("#filters"))].map(([key, value]) => [key, value.trim()]);
  return search({ view: query().view, list: query().list, ...Object.fromEntries(fields) });
}
