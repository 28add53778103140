// How a file was read, with a control for everything that may have been guessed wrong.

import { call } from "./api.js";
import { el, field, fill, more, problem, quiet, select, table, warnings } from "./dom.js";
import { CONTROLS, counted } from "./words.js";

const PREVIEW_BYTES = 40 * 2 ** 20; // more than the service reads for a preview
const SEPARATORS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "pipes" };
const KINDS = { category: "categorical", text: "text", date: "dates" };
const GUESS = ["", "Detect"];

// `onPreview` is told each new preview, or null while there is none to train on.
export function fileReading(file, onPreview) {
  const choices = { target: "", uses: new Map(), kinds: new Map(), found: [], detected: new Map() };
  const [facts, message, columnsPlace] = [el("p.quiet", {}, "Reading the file…"), el("div.stack"), el("div")];
  const label = el("select", { onchange() { choices.target = label.value; } });
  const classes = el("p.beside");
  const choice = (name, values) => field(CONTROLS[name], select([GUESS, ...values], { name }));
  const typed = (name, properties) => field(CONTROLS[name], el("input", { name, ...properties }));
  const overrides = more("Not read as it should be?", el(
    "div.fields", {},
    choice("header", [["true", "Names the columns"], ["false", "Is data"]]),
    choice("delimiter", [["comma", "Comma"], ["semicolon", "Semicolon"], ["tab", "Tab"], ["pipe", "Pipe"], ["space", "Spaces"]]),
    choice("decimal", [[".", "Point"], [",", "Comma"]]),
    choice("date_order", [["dmy", "Day first"], ["mdy", "Month first"]]),
    typed("encoding", { placeholder: "utf-8, cp1252, …" }), typed("sheet"), typed("skip_rows", { type: "number", min: 0 }),
    typed("missing", { placeholder: "-999" }),
  ));
  const task = choice("task", [["classification", "Choose a class"], ["regression", "Predict a quantity"], ["anomaly", "Find odd rows"]]);
  const view = el(
    "form.stack", { onchange: refresh, onsubmit: (event) => event.preventDefault() },
    facts, el("div.fields", {}, field(CONTROLS.target, label), task, classes), columnsPlace, message, overrides,
  );
  const options = (split = {}) => ({ ...Object.fromEntries(new FormData(view)), ...columnOptions(choices, split) });
  let asked = 0;

  async function refresh() {
    const turn = ++asked;
    view.ariaBusy = "true";
    let preview = null;
    try {
      // A cut would spoil a packed file, a workbook, or one JSON list.
      const canBeCut = /\.(csv|tsv|txt|data)$/i.test(file.name);
      preview = await call("POST", "preview", { form: { file: canBeCut ? file.slice(0, PREVIEW_BYTES) : file, ...options() } });
      if (turn === asked) draw(preview);
    } catch (error) {
      if (turn !== asked) return;
      fill(facts);
      fill(message, problem(error));
      overrides.open = true;
    }
    if (turn !== asked) return;
    view.ariaBusy = null;
    onPreview(preview && (preview.target !== null || preview.task === "anomaly") ? preview : null);
  }

  function draw(preview) {
    const focused = view.contains(document.activeElement) && document.activeElement.id;
    const scrolled = columnsPlace.firstChild?.scrollTop ?? 0;
    choices.found = preview.columns;
    for (const { name, type, role } of preview.columns) if (role === "feature" && !choices.kinds.has(name)) choices.detected.set(name, type);
    const none = preview.task === "anomaly" ? "No label" : "Choose a column";
    const names = preview.columns.map(({ name }) => [name, name]);
    const hasNone = preview.target === null || preview.task === "anomaly";
    fill(label, [...(hasNone ? [["", none]] : []), ...names].map(([value, text]) => el("option", { value }, text)));
    label.value = preview.target ?? choices.target;
    const count = preview.classes.length;
    fill(classes, count ? `${count} classes: ${preview.classes.slice(0, 8).join(", ")}${count > 8 ? ", …" : ""}` : preview.task === "regression" && "A quantity");
    fill(facts, describe(preview));
    fill(columnsPlace, columnsTable(preview, choices));
    fill(message, warnings(preview.warnings.filter(({ code }) => code !== "column_dropped")));
    columnsPlace.firstChild.scrollTop = scrolled;
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }

  refresh();
  return { view, options };
}

function describe({ rows, complete, columns, options: { format, delimiter, header, encoding, decimal } }) {
  const size = `${complete ? "" : "More than "}${counted(rows, "row")} and ${counted(columns.length, "column")}`;
  if (format && format !== "csv") return `${size}, ${format}`;
  const facts = [`separated by ${SEPARATORS[delimiter] ?? delimiter}`, header ? "with a header" : "with no header"];
  return [size, ...facts, decimal === "," && "decimal commas", encoding].filter(Boolean).join(", ");
}

// The columns that split the rows are not learned from.
function columnOptions({ target, uses, kinds, found, detected }, { group, time }) {
  const columns = found.filter(({ name }) => ![target, group, time].includes(name));
  const list = (some) => some.map(({ name }) => `"${name.replaceAll('"', '""')}"`).join(",");
  const isUsed = ({ name, role }) => uses.get(name)?.isUsed ?? role === "feature";
  const options = { target, ignore: list(columns.filter(({ name }) => uses.get(name)?.isUsed === false)), text: "auto", dates: "auto" };
  // Only `features` brings back a column that would be left out, and it must then name them all.
  if (columns.some(({ name }) => uses.get(name)?.isRestored)) {
    options.features = list(columns.filter((column) => isUsed(column) || (column.role === "label" && target)));
  }
  for (const [kind, option] of kinds.size ? Object.entries(KINDS) : []) {
    const kindOf = ({ name }) => kinds.get(name) ?? (detected.get(name) === "category" ? null : detected.get(name));
    options[option] = list(columns.filter((column) => isUsed(column) && kindOf(column) === kind));
  }
  return options;
}

function columnsTable(preview, choices) {
  const useBox = ({ name, position, role, reason }) => el("input", {
    type: "checkbox", id: `use-${position}`, checked: role === "feature", disabled: reason === "empty", ariaLabel: `Use ${name}`,
    onchange({ target: { checked } }) {
      choices.target ||= preview.target ?? "";
      const isFlawed = choices.uses.get(name)?.isFlawed ?? role === "dropped";
      choices.uses.set(name, { isUsed: checked, isFlawed, isRestored: checked && isFlawed });
    },
  });
  const kind = ({ name, position, role, reason, type }) => {
    if (role === "dropped") return el("span.left-out", {}, reason.includes("`") ? "left out" : `left out: ${reason}`);
    if (role === "label") return type;
    const canBeNumber = choices.detected.get(name) === "number";
    return select([...(canBeNumber || type === "number" ? ["number"] : []), ...Object.keys(KINDS)].map((value) => [value, value]), {
      id: `type-${position}`, className: "small", value: type, ariaLabel: `Type of ${name}`,
      onchange: (event) => choices.kinds.set(name, event.target.value),
    });
  };
  const rows = preview.columns.map((column) => [
    column.role === "label" ? el("span.badge", {}, "label") : useBox(column),
    el("th", { scope: "row", title: column.name }, column.name),
    el("td.kind", {}, kind(column)),
    column.gaps ? column.gaps.toLocaleString("en") : "",
    el("td.quiet", {}, column.examples.join("  ·  ")),
  ]);
  return table("Columns", ["Use", "Column", "Type", "Gaps", "Examples"], rows);
}
