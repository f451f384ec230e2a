// The links that save a list as a file. A file has the list's filters, and all of its pages.

import { el, search } from "./elements.js";

/** `list` names one of the document's lists, since a CSV file holds only one. */
export function saveLinks({ name, route, filters, list, isPaged = true, hasCsv = true }) {
  const day = new Date().toISOString().slice(0, 10);
  const saveAs = (format, values) =>
    Object.assign(el("a", format.toUpperCase()), {
      href: route + search({ ...filters, ...values }),
      download: `portdrift-${name}-${day}.${format}`,
      ariaLabel: `Save as ${format.toUpperCase()}`,
    });
  const csv = hasCsv ? [saveAs("csv", { format: "csv", list })] : [];
  return [el("span", "Save as"), ...csv, saveAs("json", { all: isPaged })];
}
