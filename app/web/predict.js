// Predicting one row from a form, with the reasons and the same request for curl.

import { call, hasKey } from "./api.js";
import { signedBars } from "./charts.js";
import { button, el, field, fill, meter, quiet, reporting, select, warnings } from "./dom.js";
import { figure, fixed, percent, tidy } from "./words.js";

const MOST_CLASSES_SHOWN = 4;
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// What this version can add to an answer. Its intervals need ten calibration rows.
export function extras({ task, options, rows }) {
  if (!options.calibrate) return {};
  return {
    classification: { probabilities: true },
    multilabel: { probabilities: true },
    regression: rows.train >= 20 ? { interval: 0.9 } : {},
    anomaly: {},
  }[task];
}

export function rowForm(model, schema) {
  const example = schema.sample_row;
  const types = new Map(model.features.map(({ name, type }) => [name, type]));
  const inputs = Object.keys(example).map((name) => {
    const column = schema.properties?.[name] ?? { type: ["number", "null"] };
    return { name, input: controlFor(types.get(name), column, example[name]) };
  });
  const answer = el("div.stack", { ariaLive: "polite" });
  const query = { model: model.model, ...extras(model), explain: true };
  let edits = 0;
  const oninput = () => {
    edits += 1;
    fill(answer);
  };
  const onsubmit = reporting(answer, async (event) => {
    event.preventDefault();
    const turn = edits;
    const row = Object.fromEntries(inputs.map(({ name, input }) => [name, valueOf(input)]));
    const pinned = { ...query, version: model.version };
    // A row that is typed in is a what-if, and must not count as live traffic.
    const reply = await call("POST", "predict", { query: { ...pinned, record: false }, json: row });
    if (turn === edits) fill(answer, verdict(model, row, reply), curlLine(model.active ? query : pinned, row));
  });
  const fields = el(
    "div.fields.many",
    {},
    inputs.map(({ name, input }) => field(name, input)),
  );
  return el(
    "form.stack",
    { onsubmit, oninput },
    fields,
    el("div.actions", {}, el("button.primary", {}, "Predict")),
    answer,
  );
}

function controlFor(type, column, value) {
  const required = !column.type.includes("null");
  if (type === "category") {
    const levels = column.examples.toSorted(new Intl.Collator("en", { numeric: true }).compare);
    const choices = levels.map((level) => [level, level]);
    return select(required ? choices : [...choices, ["", "(not known)"]], { value });
  }
  const properties = { value: tidy(value), required, title: column.description ?? "" };
  if (type === "number") return el("input", { type: "number", step: "any", ...properties });
  return el(type === "text" ? "textarea" : "input", properties);
}

function valueOf(input) {
  if (input.value === "") return null;
  return input.type === "number" ? input.valueAsNumber : input.value;
}

function verdict(model, row, reply) {
  const { label, labels, score, value, interval, percentile, probabilities = {}, explanation } = reply;
  const likeliest = Object.entries(probabilities)
    .sort((a, b) => b[1] - a[1])
    .slice(0, MOST_CLASSES_SHOWN);
  const isSplit = model.classes.length > 2 && score < 0;
  const result = el(
    "div.stack",
    {},
    el("h3", {}, "Prediction"),
    el("p.headline", {}, labels ? labels.join(", ") || "No label" : (label ?? figure(value))),
    reply.sure === false && quiet("The model is not sure of this answer."),
    interval && quiet(`Nine times in ten, the truth lies between ${figure(interval[0])} and ${figure(interval[1])}.`),
    percentile != null && quiet(`Odder than ${Math.round(percentile)}% of rows like those of training.`),
    isSplit &&
      quiet(`The vote was split: ${label} won most of its contests, but lost the one with ${explanation.against}.`),
    model.threshold && quiet(`This version says ${model.positive} from a chance of ${percent(model.threshold)}.`),
    likeliest.map(([name, share]) => meter(name, share, (labels ?? [label]).includes(name) ? "value" : "baseline")),
    Object.entries(explanation.words ?? {}).map(([name, words]) => highlighted(row[name] ?? "", words)),
  );
  const favoured = model.classes.length === 2 ? model.classes[1] : label;
  const sides = {
    classification: [explanation.against, favoured],
    multilabel: [`not ${explanation.label}`, explanation.label],
    regression: ["lower", "higher"],
    anomaly: ["odd", "usual"],
  }[model.task];
  const why = el(
    "div.stack",
    {},
    el("h3", {}, "Why"),
    signedBars(
      Object.entries(explanation.contributions),
      ...sides,
      value == null ? [["(the average row)", explanation.base]] : [],
    ),
    quiet(
      `The average training row gets ${fixed(explanation.base)}, and each column moves that. ` +
        `It ends at ${fixed(score ?? value ?? explanation.score)}.`,
    ),
  );
  return [warnings(reply.warnings), el("div.pair", {}, result, why)];
}

function highlighted(text, words) {
  const weights = new Map(Object.entries(words));
  const parts = text.split(/([\p{L}\p{N}_]+)/u).map((part) => {
    const weight = weights.get(part.toLowerCase());
    return weight ? el(weight < 0 ? "mark.first" : "mark.second", { title: fixed(weight) }, part) : part;
  });
  return el("p", {}, parts);
}

function curlLine(query, row) {
  const url = new URL(`predict?${new URLSearchParams(query)}`, location.href);
  const key = hasKey() ? ' -H "Authorization: Bearer $SVM_API_KEY"' : "";
  const line = el(
    "code",
    {},
    `curl ${shellQuoted(url.href)}${key} -H 'Content-Type: application/json' -d ${shellQuoted(JSON.stringify(row))}`,
  );
  const copy = button(
    "Copy",
    async () => {
      // The clipboard is closed to pages on plain HTTP, so the text is selected as well.
      getSelection().selectAllChildren(line);
      const copied = await navigator.clipboard?.writeText(line.textContent).then(
        () => true,
        () => false,
      );
      copy.textContent = copied ? "Copied" : "Press Ctrl+C";
    },
    "small",
  );
  return el("div.command", {}, el("pre", {}, line), copy);
}
