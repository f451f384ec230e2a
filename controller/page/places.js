// Remembers the reader's place in each entry of the browser's history, for Back and for a reload.

import { rowOf } from "./elements.js";

history.scrollRestoration = "manual";

let entry;

/** Call once the history is at another entry. Gives the place at which that one was left, if it has been. */
export function arrive() {
  entry = history.state?.entry ?? `portdrift ${Math.random()}`;
  history.replaceState({ entry }, "");
  return JSON.parse(sessionStorage.getItem(entry));
}

export function leave() {
  const rows = [...document.querySelectorAll(".row")];
  const open = rows.filter((row) => row.open).map((row) => row.dataset.key);
  const focused = document.activeElement.closest(".row")?.dataset.key;
  // A view that has not loaded yet has no place, and must not erase its earlier one.
  if (rows.length > 0) sessionStorage.setItem(entry, JSON.stringify({ open, focused, scrollY }));
}

/** The rows are open already, as they were drawn so. */
export function returnTo({ focused, scrollY }) {
  rowOf(focused)?.firstChild.focus({ preventScroll: true });
  scrollTo(0, scrollY);
}
