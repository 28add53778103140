// The thresholds that a two-class version could have, and serving one of them.

import { call, modelLink, modelPath } from "./api.js";
import { xyChart } from "./charts.js";
import { button, card, el, field, fill, reporting } from "./dom.js";
import { counted, percent } from "./words.js";

export function thresholdCard(model, report) {
  const { positive, total } = report;
  const served = servedPoint(report);
  const others = report.curve.filter(
    ({ threshold, flagged }) => threshold > 0 && threshold < 1 && flagged !== served.flagged,
  );
  if (!others.length) return null;
  const points = [served, ...others].sort((a, b) => b.flagged - a.flagged);
  const place = ({ recall, precision }) => ({ x: 100 * recall, y: 100 * precision });
  const plot = xyChart("Found, % (recall)", "Right when flagged, % (precision)", [
    { label: "thresholds", data: points.filter(({ flagged }) => flagged).map(place), showLine: true, pointRadius: 0 },
    { label: "chosen", data: [], pointRadius: 7 },
  ]);
  const counts = el("p", { ariaLive: "polite" });
  const message = el("div");
  const slider = el("input", {
    type: "range",
    min: 0,
    max: points.length - 1,
    value: points.indexOf(served),
    oninput: show,
  });
  const use = reporting(message, async () => {
    const json = { threshold: points[slider.value].threshold, version: model.version };
    const made = await call("POST", `${modelPath(model.model)}/threshold`, { query: { weights: false }, json });
    location.hash = modelLink(made.model, made.version);
  });
  const serve = button("Serve this threshold", use);

  function show() {
    const point = points[slider.value];
    const hits = Math.round(point.precision * point.flagged);
    const when = point === served ? "As it is now" : `From a chance of ${percent(point.threshold)}`;
    const flags = `it flags ${point.flagged.toLocaleString("en")} of ${counted(total, "row")}`;
    const finds = `it finds ${hits} of ${served.support}, with ${counted(point.flagged - hits, "false alarm")}`;
    fill(counts, `${when}, ${flags}: ${finds}.`);
    slider.ariaValueText = when;
    serve.disabled = point === served;
    plot.chart.data.datasets[1].data = [place(point)];
    plot.chart.update();
  }

  show();
  const controls = el("div.stack", {}, field("Threshold", slider), counts, el("div.actions", {}, serve), message);
  return card(`When to say “${positive}”`, el("div.pair", {}, plot, controls));
}

// The curve need not pass through it.
function servedPoint({ classes, confusion, per_class: scores, positive }) {
  const column = classes.indexOf(positive);
  return { ...scores[positive], flagged: confusion.reduce((sum, counts) => sum + counts[column], 0) };
}
