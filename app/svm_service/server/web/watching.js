// A version's live traffic over the last month: drift, beside its score from feedback.

import { call, modelPath } from "./api.js";
import { timeChart } from "./charts.js";
import { actions, card, el, filePicker, fill, quiet, valuesIn } from "./dom.js";
import { liveScore } from "./feedback.js";
import { reporting, warnings } from "./notices.js";
import { counted, namesOf } from "./words.js";

const verdict = (report) => (report.drifted ? warnings([{ message: report.detail }]) : quiet(report.detail));

export function trafficCard(model, overrides) {
  const { version } = model;
  const path = `${modelPath(model.model)}/drift`;
  const drift = el("div.stack");
  const result = el("div.stack");
  const showDrift = reporting(drift, async () => {
    const [day, month] = await Promise.all([24, 720].map((hours) => call("GET", path, { query: { version, hours } })));
    const course = (month.periods.length > 1 ? month : day).periods.map(({ start, distance }) => [start, distance]);
    fill(
      drift,
      quiet(`${counted(day.rows, "row")} in the last 24 hours.`),
      verdict(day),
      course.length > 1 && timeChart("Largest distance from training", course),
    );
  });
  async function compare(files) {
    const report = await call("POST", path, { form: { file: files, version, ...valuesIn(overrides) } });
    fill(result, quiet(`${namesOf(files)}:`), verdict(report));
  }
  showDrift();
  const picker = actions(filePicker("Compare a file", reporting(result, compare, overrides)));
  const sides = [
    el("div.stack", {}, el("h3", {}, "Drift"), drift, picker, result),
    el("div.stack", {}, el("h3", {}, "Live score"), liveScore(model, overrides)),
  ];
  return { view: card("In use", el("div.pair", {}, sides)), showDrift };
}
