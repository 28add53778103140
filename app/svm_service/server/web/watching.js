// A version's live traffic: drift, beside its score from feedback.

import { call, modelPath } from "./api.js";
import { timeChart } from "./charts.js";
import { actions, card, el, field, filePicker, fill, more, named, quiet, select, table, valuesIn } from "./dom.js";
import { liveScore } from "./feedback.js";
import { reporting, warnings } from "./notices.js";
import { counted, figure, namesOf } from "./words.js";

const PERIODS = [
  [24, "The last 24 hours"],
  [168, "The last 7 days"],
  [720, "The last 30 days"],
  [100_000, "All that is kept"],
];

function verdict({ drifted, detail, columns, predictions }) {
  const shifts = [...columns, ...(predictions ? [{ ...predictions, name: "The predictions" }] : [])];
  const rows = shifts.map((shift) => [
    named([shift.name, " ", shift.drifted && el("span.badge.doubted", {}, "drifted")]),
    figure(shift.distance),
    named(shift.detail),
  ]);
  return [
    drifted ? warnings([{ message: detail }]) : quiet(detail),
    rows.length > 0 && more("Every column", table("Drift by column", ["Column", "Distance", "What changed"], rows)),
  ];
}

export function trafficCard(model, overrides, afterFeedback) {
  const { version } = model;
  const path = `${modelPath(model.model)}/drift`;
  const drift = el("div.stack");
  const result = el("div.stack");
  const period = select(PERIODS, { onchange: () => showDrift() });
  const showDrift = reporting(drift, async () => {
    const hours = period.value;
    const [chosen, all] = await Promise.all(
      [hours, PERIODS.at(-1)[0]].map((own) => call("GET", path, { query: { version, hours: own } })),
    );
    if (hours !== period.value) return;
    const course = (all.periods.length > 1 ? all : chosen).periods.map(({ start, distance }) => [start, distance]);
    const wasEarlier = !chosen.drifted && all.periods.some(({ drifted }) => drifted);
    fill(
      drift,
      quiet(`${counted(chosen.rows, "row")} in that time, of ${all.rows.toLocaleString("en")} in all.`),
      verdict(chosen),
      wasEarlier &&
        warnings([{ message: "On some days the rows had drifted: see the chart, or choose another period." }]),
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
    el("div.stack", {}, el("h3", {}, "Drift"), field("Period", period), drift, picker, result),
    el("div.stack", {}, el("h3", {}, "Live score"), liveScore(model, overrides, afterFeedback)),
  ];
  return { view: card("In use", el("div.pair", {}, sides)), showDrift };
}
