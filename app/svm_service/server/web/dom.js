// Building the page. Strings become text nodes, so users' names and labels are never parsed as HTML.

import { percent, shortened } from "./words.js";

const LONGEST_HEADING = 40;
const MOST_SIDE_BY_SIDE = 6; // columns, on a phone or on paper

export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  fill(element, ...children);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") for (const entry of Object.entries(value)) element.style.setProperty(...entry);
    else if (name === "dataset") Object.assign(element.dataset, value);
    else element[name] = value;
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
}

export const card = (title, ...children) => el("section.card", {}, el("h2", {}, title), children);
export const quiet = (...children) => el("p.quiet", {}, children);
export const actions = (...children) => el("div.actions", {}, children);
export const fields = (...children) => el("div.fields", {}, children);
export const more = (title, ...children) => el("details", {}, el("summary", {}, title), el("div.stack", {}, children));
export const named = (text) => el("td.name", {}, text);

// The control keeps its title, by which a message can point to it.
export function field(title, control) {
  control.dataset.title = title;
  return el("label", {}, el("span", {}, title), control);
}

// It acts once for a double click, and not again while it is still acting.
export function button(text, action, kind = "plain") {
  let isActing = false;
  async function onclick(event) {
    if (isActing || event.detail > 1) return;
    isActing = true;
    try {
      await action(event);
    } finally {
      isActing = false;
    }
  }
  return el(`button.${kind}`, { type: "button", onclick }, text);
}

export function meter(name, share, kind, ...marks) {
  const track = el("div.track", {}, el(`div.${kind}`, { style: { width: percent(share) } }), marks);
  return el("div.meter", {}, el("span", {}, name), el("span", {}, percent(share)), track);
}

export function nameInput(value) {
  const pattern = "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}";
  return el("input", { name: "model", value, required: true, pattern, title: "Latin letters, digits, _ . and -" });
}

export const options = (choices) => choices.map(([value, text]) => el("option", { value }, text));
export const select = (choices, properties = {}) => el("select", properties, options(choices));
export const asChoices = (names) => names.map((name) => [name, name]);

// The values of the named controls within some elements.
export function valuesIn(...elements) {
  const controls = elements.flatMap((element) => [...element.querySelectorAll("[name]:enabled")]);
  return Object.fromEntries(controls.map(({ name, value }) => [name, value]));
}

// Opens the sections that hide it.
export function reveal(element) {
  for (let parent = element; parent; parent = parent.parentElement) if (parent.matches("details")) parent.open = true;
}

export function table(label, headings, rows) {
  const texts = headings.map((heading) =>
    typeof heading === "string" ? shortened(heading, LONGEST_HEADING) : heading,
  );
  const titles = texts.map((text, k) =>
    el("th", { scope: "col", title: text === headings[k] ? "" : headings[k] }, text),
  );
  const isWide = headings.length > MOST_SIDE_BY_SIDE && texts.every((text) => typeof text === "string");
  function cell(value, k) {
    const own = value instanceof HTMLTableCellElement ? value : el("td", {}, value);
    if (isWide) own.dataset.heading = texts[k];
    return own;
  }
  const lines = rows.map((row) => el("tr", {}, row.map(cell)));
  const content = el("table", {}, el("thead", {}, el("tr", {}, titles)), el("tbody", {}, lines));
  return el(isWide ? "div.scroll.wide" : "div.scroll", { tabIndex: 0, role: "region", ariaLabel: label }, content);
}

// On a phone its cells stand one below another, so that the buttons in its last column stay in view.
export function stackedTable(...parts) {
  const view = table(...parts);
  view.classList.add("stacked");
  return view;
}

// `onFiles` gets a list: a table may come in several parts.
export function filePicker(text, onFiles, kind = "plain") {
  const input = el("input", { type: "file", multiple: true, hidden: true });
  input.onchange = () => {
    if (input.files.length) onFiles([...input.files]);
    input.value = ""; // so that the same file can be chosen again
  };
  const opener = button(text, () => input.click(), kind);
  return el("span", {}, opener, input);
}

export function download(blob, name) {
  const link = el("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

export function copyable(text) {
  const line = el("code", {}, text);
  async function copy() {
    // The clipboard is closed to pages on plain HTTP, so the text is selected as well.
    getSelection().selectAllChildren(line);
    try {
      await navigator.clipboard.writeText(text);
      copier.textContent = "Copied";
    } catch {
      copier.textContent = "Press Ctrl+C";
    }
  }
  const copier = button("Copy", copy, "small");
  return el("div.command", {}, el("pre", { tabIndex: 0 }, line), copier);
}
