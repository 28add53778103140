// A version's live traffic over the last month: drift, and accuracy from feedback.

import { call, modelPath } from "./api.js";
import { timeChart } from "./charts.js";
import { card, el, filePicker, fill, problem, quiet, reporting, warnings } from "./dom.js";
import { METRICS, counted, measured } from "./words.js";

export function trafficCard({ model, version }) {
  const drift = el("div.stack");
  const live = el("div.stack");
  const result = el("div.stack");
  const path = `${modelPath(model)}/drift`;
  const verdict = (report) => (report.drifted ? warnings([{ message: report.detail }]) : quiet(report.detail));
  reporting(drift, async () => {
    const [day, month] = await Promise.all([24, 720].map((hours) => call("GET", path, { query: { version, hours } })));
    const { periods } = month.periods.length > 1 ? month : day;
    fill(
      drift,
      quiet(`${counted(day.rows, "row")} in the last 24 hours.`),
      verdict(day),
      periods.length > 1 && timeChart("Largest distance from training", periods, "distance"),
    );
  })();
  async function showLive() {
    try {
      fill(live, liveScore(await call("GET", "accuracy", { query: { model, version, on: "feedback" } })));
    } catch (error) {
      const hint = quiet("No feedback yet. Predictions made with an id can be given their true labels later.");
      fill(live, error.code === "no_feedback" ? hint : problem(error));
    }
  }
  showLive();
  const compare = reporting(result, async (file) =>
    fill(result, quiet(`${file.name}:`), verdict(await call("POST", path, { form: { file, version } }))),
  );
  const sendLabels = reporting(result, async (file) => {
    const { matched, unknown } = await call("POST", `${modelPath(model)}/feedback`, { form: { file } });
    fill(result, quiet(`${counted(matched, "label")} matched, and ${counted(unknown, "id")} unknown.`));
    await showLive();
  });
  const side = (title, place, picker) => el("div.stack", {}, el("h3", {}, title), place, el("div.actions", {}, picker));
  const sides = [
    side("Drift", drift, filePicker("Compare a file", compare)),
    side("Live score", live, filePicker("Send true labels", sendLabels)),
  ];
  return card("In use", el("div.pair", {}, sides), result);
}

function liveScore({ metric, metric_value: value, total, periods }) {
  const score = value === null ? "is not known yet" : measured(metric, value);
  return [
    el("p", {}, `${METRICS[metric]} ${score}, on ${counted(total, "prediction")} with feedback.`),
    periods.length > 1 && timeChart(METRICS[metric], periods, "metric_value"),
  ];
}
