// The form, which mirrors the URL's query.

import { $, search } from "./elements.js";

/** A parameter that is repeated is joined by commas, as the API takes it. */
export function query() {
  const params = new URLSearchParams(location.search);
  return Object.fromEntries([...params.keys()].map((key) => [key, params.getAll(key).join(",")]));
}

/** A menu takes whatever the URL has, such as two kinds, so that Apply never drops it. */
export function offer(select, value) {
  if (![...select.options].some((option) => option.value === value)) select.add(new Option(value));
}

export function showFilters(name, { filters, asks }) {
  const state = query();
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
  $("#clear").href = search({ view: state.view });
  $("#clear").hidden = chosen.length === 0;
  // On a phone the form is folded, unless the view waits for a question.
  const title = isTrace ? "Connection" : "Filter";
  $("#fold").textContent = chosen.length > 0 ? `${title}: ${chosen.join(" · ")}` : title;
  $("#fold").ariaExpanded = Boolean(asks?.(state));
}

export function filledIn() {
  const fields = [...new FormData($("#filters"))].map(([key, value]) => [key, value.trim()]);
  return search({ view: query().view, ...Object.fromEntries(fields) });
}
