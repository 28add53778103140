// From a file to a model: choose it, see how it was read, and train.

import { call, modelPath } from "./api.js";
import { button, card, el, field, filePicker, fill, more, nameInput, quiet, reporting, select } from "./dom.js";
import { jobList, train } from "./jobs.js";
import { fileReading } from "./reading.js";
import { CHOICES, CONTROLS, modelNameFor } from "./words.js";

// What matters, as the fields that say so. Those marked `two` need two classes.
const AIMS = {
  classification: [
    { text: "Good answers overall" },
    { text: CHOICES["class_weight=balanced"], class_weight: "balanced" },
    { text: CHOICES["min_recall=0.8"], two: true, min_recall: 0.8 },
    { text: CHOICES["metric=average_precision"], two: true, metric: "average_precision", tune: true },
  ],
  multilabel: [{ text: "All labels together" }, { text: "Every label, however rare", metric: "macro_f1" }],
  regression: [{ text: "Avoiding large errors" }, { text: "A small usual error", metric: "mae", tune: true }],
  anomaly: [{ text: "Flag the oddest 5%" }, { text: "Flag the oddest 1%", contamination: 0.01 }],
};

const BOUNDARIES = [
  ["", CHOICES["auto=true"]],
  ["linear", "Straight (fastest)"],
  ["rbf", "Curved (RBF)"],
];

export function trainView() {
  const result = el("div.stack");
  const choose = (file, kernel = "") => fill(result, fileSteps(file, kernel));
  const useIris = reporting(result, async () => {
    const name = "iris-three-species.csv";
    choose(new File([(await call("GET", `examples/${name}`, { raw: true })).blob], name), "linear");
  });
  const zone = el(
    "div.drop",
    {},
    el("strong", {}, "Drop a table here"),
    quiet("CSV, Excel, Parquet, JSON, ARFF or LIBSVM, with one row for each example."),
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
  const lead = quiet(
    "You get a support vector machine that is provably optimal, honestly scored and already being served.",
  );
  return el("div.stack", {}, el("div", {}, el("h1", {}, "Train a model on your table"), lead), zone, result, jobList());
}

// With no `kernel`, the service chooses.
function fileSteps(file, kernel) {
  const reading = fileReading(file, !kernel, (preview) => training.offer(preview));
  const training = trainingCard(file, kernel, reading);
  return [card(`How ${file.name} was read`, reading.view), training.view];
}

function trainingCard(file, kernel, reading) {
  const choice = (name) => field(CONTROLS[name], select([], { name }));
  const taken = el("div.quiet");
  const name = nameInput(modelNameFor(file.name));
  name.oninput = () => sayIfTaken(name, taken);
  const aim = select([]);
  const boundary = select(BOUNDARIES, {
    name: "kernel",
    value: kernel,
    onchange: () => reading.setAuto(!boundary.value),
  });
  const status = el("div.stack");
  const start = el("button.primary", {}, "Train");
  const odd = field(CONTROLS.positive, el("input", { name: "positive", placeholder: "The label of odd rows" }));
  const form = el(
    "form.stack",
    {},
    el("div.fields", {}, field("Model name", name), field(CONTROLS.metric, aim), field(CONTROLS.kernel, boundary), odd),
    taken,
    more(
      "Groups, time and serving",
      quiet(
        "If rows share a customer, or follow in time, say so: " +
          "the score is then honest for new customers, or for the future.",
      ),
      el(
        "div.fields",
        {},
        choice("group"),
        choice("time"),
        field(
          "Serve it",
          select(
            [
              ["always", "At once"],
              ["if_safe", "If it clearly beats the active one, and the table looks sound"],
              ["never", "Not yet"],
            ],
            { name: "activate" },
          ),
        ),
        field(CONTROLS.budget, el("input", { name: "budget", type: "number", min: 1, placeholder: "Automatic" })),
        field("Note", el("input", { name: "note" })),
      ),
    ),
    el("div.actions", {}, start),
    status,
  );
  const tellSplit = () => reading.splitBy({ group: form.elements.group.value, time: form.elements.time.value });
  for (const option of ["group", "time"]) form.elements[option].onchange = tellSplit;
  let aims = [];
  form.onsubmit = async (event) => {
    event.preventDefault();
    if (start.disabled) return;
    start.disabled = true;
    const { text, two, ...aimed } = aims.find((own) => own.text === aim.value);
    const fields = Object.fromEntries(new FormData(form));
    await reporting(status, train)({ file, ...reading.options(), ...aimed, ...fields }, status);
    start.disabled = false;
  };
  const view = card("Train", form);
  view.hidden = true;
  function offer(preview) {
    view.hidden = !preview;
    if (!preview) return;
    const isAnomaly = preview.task === "anomaly";
    aims = AIMS[preview.task].filter(({ two }) => !two || preview.classes.length === 2);
    refill(
      aim,
      aims.map(({ text }) => [text, text]),
    );
    refill(
      boundary,
      BOUNDARIES.filter(([value]) => !isAnomaly || value !== "linear"),
    );
    reading.setAuto(!boundary.value);
    const columns = preview.columns
      .filter(({ role }) => role !== "label")
      .map((column) => [column.name, `By ${column.name}`]);
    for (const option of ["group", "time"]) refill(form.elements[option], [["", "No"], ...columns]);
    tellSplit();
    odd.hidden = form.elements.positive.disabled = !(isAnomaly && preview.target);
    sayIfTaken(name, taken);
  }
  return { view, offer };
}

// Keeps the choice if it is still on offer.
function refill(picker, choices) {
  const chosen = picker.value;
  fill(
    picker,
    choices.map(([value, text]) => el("option", { value, selected: value === chosen }, text)),
  );
}

async function sayIfTaken(input, place) {
  const name = input.value;
  const model =
    name && (await call("GET", modelPath(name), { query: { weights: false }, quietly: true }).catch(() => null));
  if (name !== input.value) return;
  const job = model?.target ? `predicts “${model.target}”` : "finds odd rows";
  fill(
    place,
    model
      ? `This name is taken. Once served, the new version replaces version ${model.version}, ` +
          `which ${job} and is kept for a roll-back.`
      : null,
  );
}
