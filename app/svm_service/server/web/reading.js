// How a file was read, with a control for everything that may have been guessed wrong.

import { call } from "./api.js";
import { columnOptions, columnsTable, noChoices } from "./columns.js";
import { asChoices, el, field, fields, fill, more, options, quiet, valuesIn } from "./dom.js";
import { guessed, readingOverrides } from "./overrides.js";
import { counted, inQuotes } from "./words.js";

const MOST_NAMED = 8;
const SEPARATORS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "pipes" };
const TASKS = {
  classification: "Choose a class",
  multilabel: "Give several labels",
  regression: "Predict a quantity",
  anomaly: "Find odd rows",
  forecast: "Forecast a series",
};
const NO_LABEL = "\0"; // which no column is named

// All of a table is sent: its first rows may be unlike the rest, as when it is sorted by its label.
export const previewOf = (files, form, transfer) =>
  call("POST", "preview", { form: { file: files, ...form }, ...transfer });

export function fileReading(files) {
  const choices = noChoices();
  const facts = quiet();
  const label = el("select", { dataset: { options: "target" }, onchange: chooseLabel });
  const classes = el("p.beside");
  const labelRow = fields(field("Label to predict", label), classes);
  labelRow.hidden = true;
  const job = guessed("Job", "task", TASKS);
  const task = job.querySelector("select");
  const about = {
    title: "Columns",
    options: "features ignore numeric categorical text dates tags increasing decreasing",
  };
  const columnsPlace = el("div", { tabIndex: -1, dataset: about });
  const columns = more("Columns", columnsPlace);
  columns.hidden = true;
  const overrides = readingOverrides();
  overrides.onchange = () => (choices.found = []); // read in another way, the file may have other columns
  const isForecast = () => task.value === "forecast";
  function chosen(split) {
    const all = columnOptions(choices, split);
    const { target, ignore, numeric, categorical } = all;
    const allowed = isForecast() ? { target: target || shown?.target, ignore, numeric, categorical } : all;
    // The class that the page named must be the one that a direction is about, even if the two are about as common.
    const isDirected = (allowed.increasing || allowed.decreasing) && shown.target === (target || shown.target);
    return { ...valuesIn(job, overrides), ...allowed, ...(isDirected && { positive: shown.positive }) };
  }
  let shown = null;
  let latest = new AbortController();

  function chooseLabel() {
    const isNone = label.value === NO_LABEL;
    if (isNone || !shown.target) task.value = isNone ? "anomaly" : task.value.replace("anomaly", "");
    choices.target = isNone ? "" : label.value;
  }

  // Gives the preview, or null if a later one was asked for meanwhile.
  async function read(onUpload) {
    latest.abort();
    const { signal } = (latest = new AbortController());
    const sent = chosen({});
    const wasUnknown = !choices.found.length;
    const asked = { ...sent, task: sent.task.replace("forecast", "regression") }; // whose columns are read alike
    const preview = await previewOf(files, asked, { signal, onUpload }).catch((error) => {
      if (!signal.aborted) throw error;
    });
    if (signal.aborted) return null;
    choices.hasDirections =
      !isForecast() &&
      (preview.task === "regression" || (preview.task === "classification" && preview.classes.length === 2));
    choices.found = preview.columns;
    for (const { name, type, role } of preview.columns)
      if (role === "feature" && !choices.kinds.has(name)) choices.detected.set(name, type);
    // Now that its columns are known, the choices about them hold again.
    if (wasUnknown && JSON.stringify(chosen({})) !== JSON.stringify(sent)) return read(onUpload);
    draw(preview);
    return preview;
  }

  function draw(preview) {
    shown = preview;
    const focused = columns.contains(document.activeElement) && document.activeElement.id;
    const scrolled = columnsPlace.firstChild?.scrollTop ?? 0;
    const isAnomaly = preview.task === "anomaly";
    const unchosen = !isAnomaly && preview.target === null ? [["", "Choose a column"]] : [];
    const names = asChoices(preview.columns.map(({ name }) => name));
    fill(label, options([...unchosen, ...names, [NO_LABEL, "No label: find odd rows"]]));
    label.value = preview.target ?? (isAnomaly ? NO_LABEL : chosen({}).target);
    fill(classes, isForecast() ? "A quantity, forecast from its own past" : describeLabel(preview));
    fill(facts, describeFile(preview));
    fill(columns.firstChild, describeColumns(preview));
    const answer = preview.positive ? `the chance of “${preview.positive}”` : `“${preview.target}”`;
    const onDirections = quiet(`A direction is a promise: as that column grows, ${answer} moves only that way.`);
    fill(columnsPlace, columnsTable(preview, choices), choices.hasDirections && onDirections);
    labelRow.hidden = false;
    columns.hidden = isForecast();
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
    isForecast,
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
  const size = `${counted(rows, "row")} and ${counted(columns.length, "column")}${complete ? "" : " (judged by a sample)"}`;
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
