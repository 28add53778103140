// A version's live traffic over the last month: drift, and accuracy from feedback.

import { call, modelPath } from "./api.js";
import { timeChart } from "./charts.js";
import { card, el, filePicker, fill, problem, quiet, reporting, warnings } from "./dom.js";
import { METRICS, counted, measured } from "./words.js";

export function trafficCard({ model, version }, files) {
  const drift = el("div.stack");
  const live = el("div.stack");
  const result = el("div.stack");
  const path = `${modelPath(model)}/drift`;
  const verdict = (report) => (report.drifted ? warnings([{ message: report.detail }]) : quiet(report.detail));
  const showDrift = reporting(drift, async () => {
    const [day, month] = await Promise.all([24, 720].map((hours) => call("GET", path, { query: { version, hours } })));
    const { periods } = month.periods.length > 1 ? month : day;
    fill(
      drift,
      quiet(`${counted(day.rows, "row")} in the last 24 hours.`),
      verdict(day),
      periods.length > 1 && timeChart("Largest distance from training", periods, "distance"),
    );
  });
  async function showLive() {
    try {
      fill(live, liveScore(await call("GET", "accuracy", { query: { model, version, on: "feedback" } })));
    } catch (error) {
      const hint = quiet("None yet. Score a file with a column of ids, and later send those ids with their labels.");
      fill(live, error.code === "no_feedback" ? hint : problem(error));
    }
  }
  showDrift();
  showLive();
  const compare = reporting(result, async (file) => {
    const report = await call("POST", path, { form: { file, version, ...files.withoutIds() } });
    fill(result, quiet(`${file.name}:`), verdict(report));
  });
  const sendLabels = reporting(result, async (file) => {
    const reply = await call("POST", `${modelPath(model)}/feedback`, { form: { file, ...files.withIds() } });
    const counts = `${counted(reply.matched, "label")} matched, and ${counted(reply.unknown, "id")} unknown.`;
    const why = reply.unknown > 0 && " An id is known only if its row was scored with that id.";
    fill(result, quiet(counts, why), warnings(reply.warnings));
    await showLive();
  });
  const side = (title, place, picker) => el("div.stack", {}, el("h3", {}, title), place, el("div.actions", {}, picker));
  const sides = [
    side("Drift", drift, filePicker("Compare a file", compare)),
    side("Live score", live, filePicker("Send true labels", sendLabels)),
  ];
  return { view: card("In use", el("div.pair", {}, sides), result), showDrift };
}

function liveScore({ metric, metric_value: value, total, periods }) {
  const score = value === null ? "is not known yet" : measured(metric, value);
  return [
    el("p", {}, `${METRICS[metric]} ${score}, on ${counted(total, "prediction")} with feedback.`),
    periods.length > 1 && timeChart(METRICS[metric], periods, "metric_value"),
  ];
}
