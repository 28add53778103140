// How a file was read, with a control for everything that may have been guessed wrong.

import { call } from "./api.js";
import { columnOptions, columnsTable, noChoices } from "./columns.js";
import { el, field, fill, problem, warnings } from "./dom.js";
import { guessed, readingOverrides } from "./overrides.js";
import { CONTROLS, TASKS, counted } from "./words.js";

const PREVIEW_BYTES = 40 * 2 ** 20; // more than the service reads for a preview
const SEPARATORS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "pipes" };

// `onPreview` is told each new preview, or null while there is none to train on.
export function fileReading(file, auto, onPreview) {
  let choices = noChoices();
  const facts = el("p.quiet", {}, "Reading the file…");
  const message = el("div.stack");
  const columnsPlace = el("div");
  const label = el("select", {
    onchange() {
      choices.target = label.value;
    },
  });
  const classes = el("p.beside");
  const overrides = readingOverrides();
  const task = guessed("task", TASKS);
  const view = el(
    "form.stack",
    { onchange: refresh, onsubmit: (event) => event.preventDefault() },
    facts,
    el("div.fields", {}, field(CONTROLS.target, label), task, classes),
    columnsPlace,
    message,
    overrides,
  );
  const options = (split) => ({
    ...Object.fromEntries(new FormData(view)),
    ...columnOptions(choices, split),
    auto: auto || null,
  });
  let asked = 0;
  let shown = null;

  async function refresh() {
    const turn = ++asked;
    view.ariaBusy = "true";
    let preview = null;
    try {
      // A cut would spoil a packed file, a workbook, or one JSON list.
      const canBeCut = /\.(csv|tsv|txt|data)$/i.test(file.name);
      preview = await call("POST", "preview", {
        form: { file: canBeCut ? file.slice(0, PREVIEW_BYTES) : file, ...options({}) },
      });
      if (turn === asked) draw(preview);
    } catch (error) {
      if (turn !== asked) return;
      if (error.code === "unknown_column" && choices.found.length) {
        choices = noChoices(); // read in the new way, the file has other columns
        return refresh();
      }
      fill(facts);
      fill(message, problem(error));
      overrides.open = true;
    }
    if (turn !== asked) return;
    view.ariaBusy = null;
    onPreview(preview && (preview.target !== null || preview.task === "anomaly") ? preview : null);
  }

  function draw(preview) {
    shown = preview;
    const focused = view.contains(document.activeElement) && document.activeElement.id;
    const scrolled = columnsPlace.firstChild?.scrollTop ?? 0;
    choices.found = preview.columns;
    for (const { name, type, role } of preview.columns)
      if (role === "feature" && !choices.kinds.has(name)) choices.detected.set(name, type);
    const none = preview.task === "anomaly" ? "No label" : "Choose a column";
    const names = preview.columns.map(({ name }) => [name, name]);
    const hasNone = preview.target === null || preview.task === "anomaly";
    fill(
      label,
      [...(hasNone ? [["", none]] : []), ...names].map(([value, text]) => el("option", { value }, text)),
    );
    label.value = preview.target ?? choices.target;
    fill(classes, describeLabel(preview));
    fill(facts, describe(preview));
    fill(columnsPlace, columnsTable(preview, choices));
    fill(message, warnings(preview.warnings.filter(({ code }) => code !== "column_dropped")));
    columnsPlace.firstChild.scrollTop = scrolled;
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }

  function splitBy(split) {
    choices.split = split;
    draw(shown);
  }

  // It changes how the label and the columns are read.
  function setAuto(isOn) {
    if (auto === isOn) return;
    auto = isOn;
    refresh();
  }

  refresh();
  return { view, splitBy, setAuto, options: () => options(choices.split) };
}

function describe({ rows, complete, columns, options: { format, delimiter, header, encoding, decimal } }) {
  const size = `${complete ? "" : "More than "}${counted(rows, "row")} and ${counted(columns.length, "column")}`;
  if (format && format !== "csv") return `${size}, ${format}`;
  const facts = [`separated by ${SEPARATORS[delimiter] ?? delimiter}`, header ? "with a header" : "with no header"];
  return [size, ...facts, decimal === "," && "decimal commas", encoding].filter(Boolean).join(", ");
}

function describeLabel({ task, classes }) {
  if (!classes.length) return task === "regression" && "A quantity";
  return `${classes.length} classes: ${classes.slice(0, 8).join(", ")}${classes.length > 8 ? ", …" : ""}`;
}
