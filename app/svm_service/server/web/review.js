// Better labels: the training rows whose labels look wrong, and the rows of a file to label next.

import { call, modelPath } from "./api.js";
import { actions, el, filePicker, fill, more, named, quiet, table, valuesIn } from "./dom.js";
import { loading, reporting, warnings } from "./notices.js";
import { counted, figure, namesOf, percent } from "./words.js";

const written = (label) => (typeof label === "number" ? figure(label) : [label].flat().join(", ") || "(none)");

export function reviewCard({ model, version, task, options }, overrides) {
  if (task === "anomaly" || !options.calibrate) return null;
  const path = `${modelPath(model)}/review`;
  const picks = el("div.stack");

  async function suspects() {
    const { items, total, checked, id_column: idColumn } = await call("GET", path, { query: { version } });
    const rows = items.map(({ row, place, id, label, suggested, confidence }) => [
      place ?? `Row ${row} of data`,
      ...(idColumn ? [named(id)] : []),
      named(written(label)),
      named(written(suggested)),
      percent(confidence),
    ]);
    const strength = task === "regression" ? "Errors that are smaller" : "How sure it is";
    return [
      quiet(`Of ${counted(checked, "row")} in training, the model doubts ${total.toLocaleString("en")}, worst first.`),
      total > 0 && quiet("Check each before you change it: a true outcome can be surprising too."),
      total > 0 &&
        table(
          "Doubtful labels",
          ["Where", ...(idColumn ? [idColumn] : []), "In the file", "The model says", strength],
          rows,
        ),
    ];
  }

  async function pick(files) {
    fill(picks, quiet(`Reading ${namesOf(files)}…`));
    const reply = await call("POST", path, { form: { file: files, version, ...valuesIn(overrides) } });
    const rows = reply.items.map(({ row }) => row).join(", ");
    fill(picks, el("p", {}, `Label these rows of data, best first: ${rows}.`), warnings(reply.warnings, overrides));
  }

  const list = el("div");
  const section = more(
    "Doubtful labels, and what to label next",
    list,
    quiet(
      "Among rows that have no label yet, it can pick those that would teach it most. It counts them from the first one below the header, without empty ones.",
    ),
    actions(filePicker("Pick from a file", reporting(picks, pick, overrides))),
    picks,
  );
  section.addEventListener("toggle", () => fill(list, loading(suspects)), { once: true });
  return el("section.card", {}, section);
}
