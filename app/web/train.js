// From a file to a model: choose it, see how it was read, and train.

import { call, modelLink } from "./api.js";
import { button, card, counted, el, field, filePicker, fill, problem, quiet, reporting, select, table, warnings } from "./dom.js";

const PREVIEW_BYTES = 40 * 2 ** 20; // more than the service reads for a preview
const SEPARATORS = { ",": "commas", ";": "semicolons", "\t": "tabs", " ": "spaces", "|": "pipes" };

export function trainView() {
  const result = el("div.stack");
  const choose = (file) => fill(result, fileSteps(file));
  const useIris = reporting(result, async () => {
    const name = "iris-three-species.csv";
    choose(new File([await call("GET", `examples/${name}`, { asBlob: true })], name));
  });
  const zone = el(
    "div.drop", {},
    el("strong", {}, "Drop a CSV file here"),
    quiet("One row for each example, and one column with the label to predict."),
    el("div.actions", {}, filePicker("Choose a file", choose, "primary"), button("Try the iris flowers", useIris)),
  );
  // On the whole window, so that a near miss does not make the browser open the file.
  addEventListener("dragover", (event) => {
    event.preventDefault();
    zone.classList.add("over");
  });
  addEventListener("dragleave", () => zone.classList.remove("over"));
  addEventListener("drop", (event) => {
    event.preventDefault();
    zone.classList.remove("over");
    if (zone.isConnected && event.dataTransfer.files.length) choose(event.dataTransfer.files[0]);
  });
  const lead = quiet("You get a support vector machine that is provably optimal, honestly scored and already being served.");
  return el("div.stack", {}, el("div", {}, el("h1", {}, "Train a classifier on your table"), lead), zone, result);
}

function fileSteps(file) {
  const choices = { target: "", ignored: new Set(), restored: new Set(), used: [] };
  const reading = el("div.stack", {}, quiet("Reading the file…"));
  const training = trainingCard(file, () => columnOptions(choices));
  training.hidden = true;
  let asked = 0;
  const refresh = reporting(reading, async (focusId) => {
    const turn = ++asked;
    const isPacked = new Uint8Array(await file.slice(0, 1).arrayBuffer())[0] === 0x1f;
    const form = { file: isPacked ? file : file.slice(0, PREVIEW_BYTES), ...columnOptions(choices) };
    const preview = await call("POST", "preview", { form });
    if (turn !== asked) return;
    choices.used = preview.columns.filter((column) => column.role === "feature").map((column) => column.name);
    fill(reading, columns(preview, choices, refresh));
    training.hidden = preview.target === null;
    document.getElementById(focusId)?.focus();
  });
  refresh();
  return [card(`How ${file.name} was read`, reading), training];
}

function columnOptions({ target, ignored, restored, used }) {
  const list = (names) => [...names].filter((name) => name !== target).map((name) => `"${name.replaceAll('"', '""')}"`).join(",");
  // Only `features` brings back a column that would be left out, and it must then name them all.
  const features = restored.size ? list(new Set([...used, ...restored].filter((name) => !ignored.has(name)))) : "";
  return { target, features, ignore: list(ignored) };
}

function columns(preview, choices, refresh) {
  const names = preview.columns.map(({ name }) => [name, name]);
  const label = select(preview.target === null ? [["", "Choose a column"], ...names] : names, {
    id: "label",
    value: preview.target ?? choices.target,
    onchange() {
      Object.assign(choices, { target: label.value, restored: new Set() });
      refresh("label");
    },
  });
  const useBox = ({ name, position, role, reason }) => el("input", {
    type: "checkbox", id: `use-${position}`, checked: role === "feature", disabled: reason === "empty", ariaLabel: `Use ${name}`,
    onchange({ target: box }) {
      choices.target = label.value;
      if (!box.checked && !choices.restored.delete(name)) choices.ignored.add(name);
      if (!box.checked) choices.used = choices.used.filter((other) => other !== name);
      else if (choices.ignored.delete(name)) choices.used.push(name);
      else choices.restored.add(name);
      refresh(box.id);
    },
  });
  const kind = ({ role, reason, type }) => {
    if (role !== "dropped") return type;
    return el("span.left-out", {}, reason.includes("`") ? "left out" : `left out: ${reason}`);
  };
  const rows = preview.columns.map((column) => [
    column.role === "label" ? el("span.badge", {}, "label") : useBox(column),
    el("th", { scope: "row" }, column.name),
    kind(column),
    column.gaps ? column.gaps.toLocaleString("en") : "",
    el("td.quiet", {}, column.examples.join("  ·  ")),
  ]);
  const { delimiter, header, encoding, decimal } = preview.options;
  const facts = [
    `${preview.complete ? "" : "More than "}${counted(preview.rows, "row")} and ${counted(preview.columns.length, "column")}`,
    `separated by ${SEPARATORS[delimiter] ?? delimiter}`,
    header ? "with a header" : "with no header",
    decimal === "," && "decimal commas",
    encoding,
  ];
  const { classes } = preview;
  const listed = `${classes.length} classes: ${classes.slice(0, 8).join(", ")}${classes.length > 8 ? ", …" : ""}`;
  return [
    quiet(facts.filter(Boolean).join(", ")),
    el("div.fields", {}, field("Label to predict", label), classes.length > 0 && el("p.beside", {}, listed)),
    warnings(preview.warnings.filter(({ code }) => code !== "column_dropped")),
    table("Columns", ["Use", "Column", "Type", "Gaps", "Examples"], rows),
  ];
}

function trainingCard(file, columnChoices) {
  const name = file.name.replace(/\..*$/, "").replace(/[^\w-]+/g, "-").replace(/^[_-]+/, "").slice(0, 64) || "default";
  const choice = (text, name, choices) => field(text, select(choices, { name }));
  const status = el("div.stack");
  const start = el("button.primary", {}, "Train");
  const pattern = "[A-Za-z0-9][A-Za-z0-9_.\\-]{0,63}";
  const form = el(
    "form.stack", {},
    el(
      "div.fields", {},
      field("Model name", el("input", { name: "model", value: name, required: true, pattern, title: "Letters, digits, _ . and -" })),
      choice("Boundary", "kernel", [["linear", "Straight (explainable)"], ["rbf", "Curved (RBF)"], ["auto", "Find the best (slower)"]]),
      choice("Rare classes", "class_weight", [["none", "Every row counts the same"], ["balanced", "Every class counts the same"]]),
      choice("Serve it", "activate", [["always", "At once"], ["if_better", "If it beats the active one"], ["never", "Not yet"]]),
    ),
    el("div.actions", {}, start),
    status,
  );
  form.onsubmit = async (event) => {
    event.preventDefault();
    start.disabled = true;
    await reporting(status, train)({ file, ...columnChoices(), ...Object.fromEntries(new FormData(form)) }, status);
    start.disabled = false;
  };
  return card("Train", form);
}

async function train(form, status) {
  const bar = el("progress", { value: 0, ariaLabel: "Training progress" });
  const stage = el("span", { role: "status" }, "uploading");
  const upload = new AbortController();
  let job = null;
  const stop = () => (job ? call("POST", `jobs/${job.id}/cancel`).catch((error) => status.append(problem(error))) : upload.abort());
  const cancel = button("Cancel", stop);
  fill(status, el("div.working", {}, stage, bar, cancel));
  cancel.focus();
  job = await call("POST", "train", { form, signal: upload.signal, onUpload: (share) => (bar.value = share) });
  while (job.status === "queued" || job.status === "running") {
    stage.textContent = job.progress.stage;
    bar.value = job.progress.fraction;
    job = await call("GET", `jobs/${job.id}`, { query: { wait: 0.25 } });
  }
  if (job.error) throw new Error(job.error.detail);
  if (job.status === "cancelled") return fill(status, quiet("Training was cancelled."));
  const link = el("a", { href: modelLink(job.model, job.version) }, `version ${job.version} of ${job.model}`);
  fill(status, quiet("Trained ", link, ". ", job.comparison?.detail));
  if (job.comparison) sessionStorage.setItem(link.hash, job.comparison.detail);
  if (status.isConnected) location.hash = link.hash;
}
