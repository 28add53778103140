// Building the page. Strings become text nodes, so users' names and labels are never parsed as HTML.

import { controlsFor, percent } from "./words.js";

export function el(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  fill(element, ...children);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(element.style, value);
    else element[name] = value;
  }
  return element;
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
}

// The service's own sentence, with what it puts in backticks as code, and then the controls that it is about.
function sentence(notice) {
  const controls = controlsFor(notice);
  return [
    notice.message.split(/`(\w+)`/).map((part, k) => (k % 2 ? el("code", {}, part) : part)),
    controls.length > 0 && el("span.quiet", {}, ` On this page: ${controls.join(", ")}.`),
  ];
}

export const card = (title, ...children) => el("section.card", {}, el("h2", {}, title), children);
export const quiet = (...children) => el("p.quiet", {}, children);
export const field = (name, control) => el("label", {}, el("span", {}, name), control);
export const button = (text, onclick, kind = "plain") => el(`button.${kind}`, { type: "button", onclick }, text);
export const problem = (error, role = "alert") => el("p.problem", { role }, sentence(error));
export const more = (title, ...children) => el("details", {}, el("summary", {}, title), el("div.stack", {}, children));

export function meter(name, share, kind, ...marks) {
  const track = el("div.track", {}, el(`div.${kind}`, { style: { width: percent(share) } }), marks);
  return el("div.meter", {}, el("span", {}, name), el("span", {}, percent(share)), track);
}

export function nameInput(value) {
  return el("input", {
    name: "model",
    value,
    required: true,
    pattern: "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}",
    title: "Latin letters, digits, _ . and -",
  });
}

export function select(choices, properties = {}) {
  return el(
    "select",
    properties,
    choices.map(([value, text]) => el("option", { value }, text)),
  );
}

export function table(label, headings, rows) {
  const head = el(
    "thead",
    {},
    el(
      "tr",
      {},
      headings.map((heading) => el("th", { scope: "col" }, heading)),
    ),
  );
  const cell = (value) => (value instanceof HTMLTableCellElement ? value : el("td", {}, value));
  const body = el(
    "tbody",
    {},
    rows.map((row) => el("tr", {}, row.map(cell))),
  );
  return el("div.scroll", { tabIndex: 0, role: "region", ariaLabel: label }, el("table", {}, head, body));
}

export function warnings(notices) {
  return (
    notices.length > 0 &&
    el(
      "ul.warnings",
      {},
      notices.map((notice) => el("li", {}, sentence(notice))),
    )
  );
}

export function filePicker(text, onFile, kind = "plain") {
  const input = el("input", { type: "file", hidden: true });
  input.onchange = () => {
    if (input.files.length) onFile(input.files[0]);
    input.value = ""; // so that the same file can be chosen again
  };
  return el(
    "span",
    {},
    button(text, () => input.click(), kind),
    input,
  );
}

// An event handler that shows its failure in `place`.
export function reporting(place, action) {
  return async (...values) => {
    try {
      await action(...values);
    } catch (error) {
      fill(place, problem(error));
    }
  };
}

export function download(blob, name) {
  const link = el("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}
