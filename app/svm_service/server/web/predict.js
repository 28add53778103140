// Predicting one row from a form, and the same request for curl.

import { answerOf } from "./answer.js";
import { call, hasKey, modelPath } from "./api.js";
import { actions, asChoices, copyable, el, field, fill, select } from "./dom.js";
import { reporting } from "./notices.js";
import { tidy } from "./words.js";

const MOST_NUMBERED_FIELDS = 500;
const ROWS_FOR_INTERVALS = 20; // they need ten to calibrate on, and a split by time offers only the later half
const shellQuoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

// What this version can add to an answer.
export function extras({ task, options, rows }) {
  if (!options.calibrate) return {};
  return {
    classification: { probabilities: true },
    multilabel: { probabilities: true },
    regression: rows.train >= ROWS_FOR_INTERVALS ? { interval: 0.9 } : {},
    anomaly: {},
  }[task];
}

export const hasReasons = ({ task }) => task === "classification" || task === "regression";

// `isActive` asks whether this version is the one that is served now.
export async function rowForm(model, report, isActive) {
  const schema = await call("GET", `${modelPath(model.model)}/schema`, { query: { version: model.version } });
  const { controls, read } = (schema.properties ? namedColumns : numberedColumns)(model.features, schema);
  const answer = el("div.stack", { ariaLive: "polite" });
  const query = { model: model.model, ...extras(model), explain: true, ...(hasReasons(model) && { reasons: 4 }) };
  const pinned = { ...query, version: model.version };
  let edits = 0;
  const oninput = () => {
    edits += 1;
    fill(answer);
  };
  const onsubmit = reporting(answer, async (event) => {
    event.preventDefault();
    const turn = edits;
    const row = read();
    // A row that is typed in is a what-if, and must not count as live traffic.
    const asked = call("POST", "predict", { query: { ...pinned, record: false }, json: row });
    const [reply, isServed] = await Promise.all([asked, isActive()]);
    if (turn === edits) fill(answer, answerOf(model, report, row, reply), curlLine(isServed ? query : pinned, row));
  });
  const submit = actions(el("button.primary", {}, "Predict"));
  return el("form.stack", { onsubmit, oninput }, el("div.fields.many", {}, controls), submit, answer);
}

function namedColumns(features, { properties, sample_row: sample }) {
  const inputs = features.map(({ name, type }) => [name, controlFor(type, properties[name], sample[name])]);
  return {
    controls: inputs.map(([name, input]) => field(name, input)),
    read: () => Object.fromEntries(inputs.map(([name, input]) => [name, valueOf(input)])),
  };
}

// A LIBSVM row leaves out its zeros. Columns past the fields are typed as in such a file.
function numberedColumns(features, { sample_row: sample }) {
  const inputs = new Map();
  for (const { name } of features.slice(0, MOST_NUMBERED_FIELDS))
    inputs.set(name, el("input", { type: "number", step: "any", placeholder: "0", value: sample[name] ?? "" }));
  const others = Object.entries(sample).filter(([name]) => !inputs.has(name));
  const rest = el("textarea", { value: others.map(([name, value]) => `${name.slice(1)}:${value}`).join(" ") });
  function pairOf(text) {
    const [, index, value] = text.match(/^(\d+):(.+)$/) ?? [];
    if (!Number.isFinite(Number(value))) throw new Error(`“${text}” is not a column and its value, such as 812:0.5.`);
    return [`x${index}`, Number(value)];
  }
  function read() {
    const filled = [...inputs].map(([name, input]) => [name, valueOf(input)]).filter(([, value]) => value);
    const pairs = [...filled, ...(rest.value.match(/\S+/g) ?? []).map(pairOf)];
    return Object.fromEntries(pairs.length ? pairs : [[features[0].name, 0]]);
  }
  const further = features.length > inputs.size && field("Further columns, such as 812:0.5", rest);
  return { controls: [further, [...inputs].map(([name, input]) => field(name, input))], read };
}

function controlFor(type, column, value) {
  const required = !column.type.includes("null");
  if (type === "category") {
    const choices = asChoices(column.examples.toSorted(new Intl.Collator("en", { numeric: true }).compare));
    return select(required ? choices : [...choices, ["", "(not known)"]], { value });
  }
  // A row may have no tags.
  const shown = type === "array" ? JSON.stringify(value) : tidy(value);
  const properties = { value: shown, required: required && type !== "tags", title: column.description ?? "" };
  // The service keeps no text, and a jumble of words would be a poor first example.
  if (type === "text") return el("textarea", { placeholder: "Type or paste a text" });
  if (type === "number") return el("input", { type: "number", step: "any", ...properties });
  return el("input", { ...properties, isList: type === "tags" });
}

function valueOf(input) {
  if (input.value === "") return input.isList ? [] : null;
  return input.type === "number" ? input.valueAsNumber : input.value;
}

function curlLine(query, row) {
  const url = shellQuoted(new URL(`predict?${new URLSearchParams(query)}`, location.href).href);
  const key = hasKey() ? ' -H "Authorization: Bearer $SVM_API_KEY"' : "";
  return copyable(`curl ${url}${key} -H 'Content-Type: application/json' -d ${shellQuoted(JSON.stringify(row))}`);
}
