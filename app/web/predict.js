// Predicting with a model: one row from a form, or a whole file.

import { call, hasKey } from "./api.js";
import { signedBars } from "./charts.js";
import { button, download, el, field, filePicker, fill, percent, quiet, reporting, warnings } from "./dom.js";

const MOST_CLASSES_SHOWN = 4;
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function rowForm(model, schema) {
  const inputs = model.features.map(({ name, type }, k) => {
    const column = schema.properties[name];
    const input = el("input", { value: schema.examples[0][name], required: !column.type.includes("null"), title: column.description ?? "" });
    if (type === "number") return [Object.assign(input, { type: "number", step: "any" })];
    input.setAttribute("list", `levels-${k}`);
    return [input, el("datalist", { id: `levels-${k}` }, column.examples.map((value) => el("option", { value })))];
  });
  const valueOf = ([input]) => (input.value === "" ? null : input.type === "number" ? input.valueAsNumber : input.value);
  const answer = el("div.stack", { ariaLive: "polite" });
  const query = { model: model.model, version: model.version };
  if (model.options.calibrate) query.probabilities = true;
  if (model.W) query.explain = true;
  const onsubmit = reporting(answer, async (event) => {
    event.preventDefault();
    const row = Object.fromEntries(model.features.map(({ name }, k) => [name, valueOf(inputs[k])]));
    fill(answer, verdict(model, await call("POST", "predict", { query, json: row })), curlLine(query, row));
  });
  const fields = el("div.fields.many", {}, model.features.map(({ name }, k) => field(name, inputs[k])));
  return el("form.stack", { onsubmit }, fields, el("div.actions", {}, el("button.primary", {}, "Predict")), answer);
}

function verdict(model, { label, score, probabilities = {}, explanation, warnings: notices }) {
  const likeliest = Object.entries(probabilities).sort((a, b) => b[1] - a[1]).slice(0, MOST_CLASSES_SHOWN);
  const meters = likeliest.map(([name, share]) => el(
    "div.meter", {}, el("span", {}, name), el("span", {}, percent(share)),
    el("div.track", {}, el(name === label ? "div.value" : "div.baseline", { style: { width: percent(share) } })),
  ));
  const favoured = model.classes.length === 2 ? model.classes[1] : label;
  const why = explanation && el(
    "div.stack", {}, el("h3", {}, "Why"),
    signedBars(Object.entries(explanation.contributions), explanation.against, favoured, [["(the average row)", explanation.base]]),
    quiet(`Starting from the average training row, each column moves the score. It ends at ${score.toFixed(2)}.`),
  );
  return [warnings(notices), el("div.pair", {}, el("div.stack", {}, el("h3", {}, "Prediction"), el("p.headline", {}, label), meters), why)];
}

function curlLine(query, row) {
  const url = new URL(`predict?${new URLSearchParams(query)}`, location.href);
  const key = hasKey() ? ' -H "Authorization: Bearer $SVM_API_KEY"' : "";
  const line = el("code", {}, `curl ${shellQuoted(url.href)}${key} -H 'Content-Type: application/json' -d ${shellQuoted(JSON.stringify(row))}`);
  const copy = button("Copy", async () => {
    // The clipboard is closed to pages on plain HTTP, so the text is selected as well.
    getSelection().selectAllChildren(line);
    const copied = await navigator.clipboard?.writeText(line.textContent).then(() => true, () => false);
    copy.textContent = copied ? "Copied" : "Press Ctrl+C";
  }, "small");
  return el("div.command", {}, el("pre", {}, line), copy);
}

export function fileScorer({ model, version, options }) {
  const status = el("div", { role: "status" });
  const score = reporting(status, async (file) => {
    fill(status, quiet(`Scoring ${file.name}…`));
    const query = { model, version, probabilities: options.calibrate };
    const name = `${file.name.replace(/\..*$/, "")}-scored.csv`;
    download(await call("POST", "predict", { query, form: { file }, asBlob: true }), name);
    fill(status, quiet(`Downloaded ${name}. Any row that could not be scored has its reason in prediction_error.`));
  });
  return [quiet("Send a CSV with the same columns, and get it back with a prediction on each row."), el("div.actions", {}, filePicker("Choose a file to score", score)), status];
}
