// How a file was read, with a control for everything that may have been guessed wrong.

import { call } from "./api.js";
import { columnOptions, columnsTable, noChoices } from "./columns.js";
import { asChoices, el, field, fields, fill, more, options, quiet, valuesIn } from "./dom.js";
import { guessed, readingOverrides } from "./overrides.js";
import { counted, inQuotes } from "./words.js";

const PREVIEW_BYTES = 40 * 2 ** 20; // more than the service reads for a preview
const MOST_NAMED = 8;
const SEPARATORS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "pipes" };
const TASKS = {
  classification: "Choose a class",
  multilabel: "Give several labels",
  regression: "Predict a quantity",
  anomaly: "Find odd rows",
};

// Only the start of a long table is sent.
export async function previewOf(files, form) {
  const sent = [];
  let room = PREVIEW_BYTES;
  for (const file of files) {
    // A cut would spoil a packed file, a workbook, or one JSON list.
    const canBeCut = !sent.length && /\.(csv|tsv|txt|data)$/i.test(file.name);
    if (sent.length && file.size > room) break;
    sent.push(canBeCut && file.size > room ? file.slice(0, room) : file);
    room -= file.size;
  }
  const preview = await call("POST", "preview", { form: { file: sent, ...form } });
  return { ...preview, complete: preview.complete && sent.at(-1) === files.at(-1) };
}

export function fileReading(files) {
  const choices = noChoices();
  const facts = quiet();
  const label = el("select", { dataset: { options: "target" }, onchange: () => (choices.target = label.value) });
  const classes = el("p.beside");
  const labelRow = fields(field("Label to predict", label), classes);
  labelRow.hidden = true;
  const job = guessed("Job", "task", TASKS);
  const about = { title: "Columns", options: "features ignore numeric categorical text dates tags" };
  const columnsPlace = el("div", { tabIndex: -1, dataset: about });
  const columns = more("Columns", columnsPlace);
  columns.hidden = true;
  const overrides = readingOverrides();
  overrides.onchange = () => (choices.found = []); // read in another way, the file may have other columns
  const chosen = (split) => ({ ...valuesIn(job, overrides), ...columnOptions(choices, split) });
  let shown = null;
  let turns = 0;

  // Gives the preview, or null if a later one was asked for meanwhile.
  async function read() {
    const turn = ++turns;
    const sent = chosen({});
    const wasUnknown = !choices.found.length;
    const preview = await previewOf(files, sent).catch((error) => {
      if (turn === turns) throw error;
    });
    if (turn !== turns) return null;
    choices.found = preview.columns;
    for (const { name, type, role } of preview.columns)
      if (role === "feature" && !choices.kinds.has(name)) choices.detected.set(name, type);
    // Now that its columns are known, the choices about them hold again.
    if (wasUnknown && JSON.stringify(chosen({})) !== JSON.stringify(sent)) return read();
    draw(preview);
    return preview;
  }

  function draw(preview) {
    shown = preview;
    const focused = columns.contains(document.activeElement) && document.activeElement.id;
    const scrolled = columnsPlace.firstChild?.scrollTop ?? 0;
    const isAnomaly = preview.task === "anomaly";
    const none = isAnomaly || preview.target === null ? [["", isAnomaly ? "No label" : "Choose a column"]] : [];
    fill(label, options([...none, ...asChoices(preview.columns.map(({ name }) => name))]));
    label.value = preview.target ?? chosen({}).target;
    fill(classes, describeLabel(preview));
    fill(facts, describeFile(preview));
    fill(columns.firstChild, describeColumns(preview));
    fill(columnsPlace, columnsTable(preview, choices));
    labelRow.hidden = columns.hidden = false;
    columnsPlace.firstChild.scrollTop = scrolled;
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
  }

  function splitBy(split) {
    choices.split = split;
    draw(shown);
  }

  function leaveOut(names) {
    choices.target ||= shown.target ?? "";
    for (const name of names) choices.uses.set(name, { isUsed: false, isFlawed: false });
  }

  const dateColumn = () => shown.columns.find(({ role, type }) => role === "feature" && type === "date")?.name;
  return {
    dateColumn,
    facts,
    labelRow,
    job,
    columns,
    overrides,
    read,
    splitBy,
    leaveOut,
    chosen: () => chosen(choices.split),
  };
}

function describeFile({ rows, complete, columns, options: { format, delimiter, header, encoding, decimal } }) {
  const size = `${complete ? "" : "More than "}${counted(rows, "row")} and ${counted(columns.length, "column")}`;
  if (format && format !== "csv") return `${size}, ${format}`;
  const facts = [`separated by ${SEPARATORS[delimiter] ?? delimiter}`, header ? "with a header" : "with no header"];
  return [size, ...facts, decimal === "," && "decimal commas", encoding].filter(Boolean).join(", ");
}

function describeLabel({ task, classes }) {
  if (!classes.length) return { regression: "A quantity", anomaly: "It finds odd rows" }[task];
  const some = `${classes.slice(0, MOST_NAMED).join(", ")}${classes.length > MOST_NAMED ? ", …" : ""}`;
  return `${classes.length} ${task === "multilabel" ? "labels, several to a row" : "classes"}: ${some}`;
}

function describeColumns({ columns }) {
  const used = `Columns: ${columns.filter(({ role }) => role === "feature").length.toLocaleString("en")} used`;
  const unused = columns.filter(({ role }) => role === "dropped").map(({ name }) => name);
  if (!unused.length) return used;
  return `${used}, and not ${unused.length > MOST_NAMED ? `${unused.length} others` : inQuotes(unused)}`;
}
