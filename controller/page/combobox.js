// A list of suggestions under a text field, for the mouse, the keyboard and screen readers.

import { el } from "./elements.js";

const TYPING_PAUSE_MS = 120;

/**
 * `suggest(text, signal)` gives `{options, hasMore}`. An option has a `text`, a `hint`, and a function `choose`,
 * which fills in the form. Nothing is chosen until the user asks, so Enter alone still submits what was typed.
 */
export function combobox(input, suggest) {
  const list = Object.assign(el("ul.suggestions"), { id: `${input.name}-suggestions`, role: "listbox", tabIndex: -1 });
  let options = [];
  let active = -1;
  let timer;
  let request;

  function activate(index) {
    active = index;
    options.forEach((_, at) => (list.children[at].ariaSelected = at === active));
    const item = list.children[active];
    if (item) input.setAttribute("aria-activedescendant", item.id);
    else input.removeAttribute("aria-activedescendant");
    item?.scrollIntoView({ block: "nearest" });
  }

  function show(found, hasMore) {
    options = found;
    const item = (option, index) =>
      Object.assign(el("li", el("code", option.text), el("span.muted", option.hint)), {
        id: `${list.id}-${index}`,
        role: "option",
        onclick: () => choose(option),
      });
    list.replaceChildren(...options.map(item));
    if (hasMore) list.append(Object.assign(el("li.muted", "Type more to see the others."), { role: "presentation" }));
    list.hidden = options.length === 0;
    input.ariaExpanded = !list.hidden;
    activate(-1);
  }

  function cancel() {
    clearTimeout(timer);
    request?.abort();
  }

  function close() {
    cancel();
    show([]);
  }

  function choose(option) {
    option.choose();
    close();
  }

  async function open() {
    cancel();
    const { signal } = (request = new AbortController());
    // The field works without suggestions, so a failure is not shown.
    const found = await suggest(input.value.trim(), signal).catch(() => ({ options: [] }));
    if (!signal.aborted) show(found.options, found.hasMore);
  }

  function onKey(event) {
    const isOpen = !list.hidden;
    const chosen = options[active];
    if (event.key === "ArrowDown" && !isOpen) open();
    else if (event.key === "ArrowDown") activate((active + 1) % options.length);
    else if (event.key === "ArrowUp" && isOpen) activate((active < 1 ? options.length : active) - 1);
    else if (event.key === "Escape" && isOpen) close();
    else if (event.key === "Enter" && chosen) choose(chosen);
    else {
      // Tab also moves on, and Enter also submits.
      if (event.key === "Tab" && chosen) choose(chosen);
      if (event.key === "Enter") close();
      return;
    }
    event.preventDefault();
    event.stopPropagation();
  }

  Object.assign(input, { role: "combobox", ariaAutoComplete: "list", onkeydown: onKey, onclick: open, onblur: close });
  input.setAttribute("aria-controls", list.id);
  input.oninput = () => {
    cancel();
    activate(-1);
    timer = setTimeout(open, TYPING_PAUSE_MS);
  };
  // The field keeps the focus, or the list would close before the click.
  list.onmousedown = (event) => event.preventDefault();
  input.closest(".field").append(list);
  close();
}
