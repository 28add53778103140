// Sending true labels, and the live scores that they give.

import { call, modelLink, modelPath } from "./api.js";
import { timeChart } from "./charts.js";
import {
  actions,
  asChoices,
  button,
  el,
  field,
  fields,
  filePicker,
  fill,
  meter,
  quiet,
  select,
  valuesIn,
} from "./dom.js";
import { reporting, warnings } from "./notices.js";
import { previewOf } from "./reading.js";
import { METRICS, counted, measured } from "./words.js";

// The refusals that naming the columns would mend.
const WANTS_COLUMNS = new Set(["missing_column", "ambiguous_target"]);
const SHARES = {
  accuracy: "Accuracy",
  sure_share: "Answers that were sure",
  sure_accuracy: "Sure answers that were right",
  coverage: "Rows inside their 90% interval",
};
const storageKey = ({ model }, name) => `${modelLink(model)}/${name}`;

// A control whose value outlives the page, since true labels come days after the predictions.
export function remembered(model, name, control) {
  const onchange = () => localStorage.setItem(storageKey(model, name), control.value);
  return Object.assign(control, { name, value: localStorage.getItem(storageKey(model, name)) ?? "", onchange });
}

export function liveScore(model, overrides, afterSending) {
  const path = `${modelPath(model.model)}/feedback`;
  const score = el("div.stack");
  const result = el("div.stack");
  const positive = remembered(model, "positive", el("input", { placeholder: model.positive ?? "anomaly" }));
  const odd = fields(model.task === "anomaly" && field("Your label for odd rows", positive));

  const show = reporting(score, async () => {
    const { versions } = await call("GET", path);
    const query = {
      model: model.model,
      version: model.version,
      on: "feedback",
      positive: (model.task === "anomaly" && positive.value) || null,
    };
    const hasOwn = versions.some(({ version }) => version === model.version);
    const none = "None yet. Score a file with a column of ids, and later send those ids with their labels.";
    const others = versions.filter(({ version }) => version !== model.version).map((own) => elsewhere(model, own));
    fill(score, hasOwn ? described(await call("GET", "accuracy", { query }), odd) : quiet(none), others);
  });

  async function send(files, columns = { id_column: localStorage.getItem(storageKey(model, "id_column")) }) {
    const reply = await call("POST", path, { form: { file: files, ...valuesIn(overrides), ...columns } });
    const counts = `${counted(reply.matched, "label")} matched, and ${counted(reply.unknown, "id")} unknown.`;
    const why = reply.unknown > 0 && " An id is known only if its row was scored with that id.";
    fill(result, quiet(counts, why), warnings(reply.warnings, overrides));
    await Promise.all([show(), afterSending()]);
  }

  async function sendOrAsk(files) {
    try {
      await send(files);
    } catch (error) {
      if (!WANTS_COLUMNS.has(error.code)) throw error;
      const { columns } = await previewOf(files, { ...valuesIn(overrides), task: "anomaly" }); // which needs no label
      const choices = asChoices(columns.map(({ name }) => name));
      const ids = select(choices, { name: "id_column" });
      const labels = select(choices, { name: "target", selectedIndex: choices.length - 1 });
      const pickers = fields(field("The ids are in", ids), field("The true labels are in", labels));
      const failure = el("div");
      const retry = reporting(failure, () => send(files, valuesIn(pickers)));
      fill(result, el("p", {}, "Which columns are they in?"), pickers, actions(button("Send", retry)), failure);
    }
  }

  positive.addEventListener("change", show);
  show();
  return [score, odd, actions(filePicker("Send true labels", reporting(result, sendOrAsk, overrides))), result];
}

function described({ metric, metric_value: value, total, periods, warnings: notices, ...report }, controls) {
  const score = value === null ? "is not known yet" : measured(metric, value);
  const days = periods.map((period) => [period.start, period.metric_value]);
  return [
    el("p", {}, `${METRICS[metric]} ${score}, on ${counted(total, "prediction")} with feedback.`),
    report.metric_interval &&
      quiet(
        `The true figure is likely from ${report.metric_interval.map((end) => measured(metric, end)).join(" to ")}.`,
      ),
    Object.entries(SHARES).map(
      ([name, title]) => name !== metric && report[name] != null && meter(title, report[name], "value"),
    ),
    warnings(notices, controls),
    days.length > 1 && timeChart(METRICS[metric], days),
  ];
}

// A label belongs to the version that made the prediction.
function elsewhere({ model }, { version, total }) {
  const link = el("a", { href: modelLink(model, version) }, `Version ${version}`);
  return quiet(link, ` made ${counted(total, "prediction")} with feedback, and its page has their score.`);
}
