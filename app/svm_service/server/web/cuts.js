// Sliders for where a classifier draws its lines: between two classes, and between sure and unsure answers.

import { call, modelLink, modelPath } from "./api.js";
import { xyChart } from "./charts.js";
import { actions, button, card, el, field, fill, more, quiet } from "./dom.js";
import { reporting } from "./notices.js";
import { mayReplaceActive } from "./rollout.js";
import { counted, percent } from "./words.js";

const FIRST_PROMISES = [0.7, 0.8, 0.85, 0.9, 0.95, 0.97, 0.98, 0.99];

export function thresholdCard(model, { positive, total, classes, confusion, per_class: scores, curve }) {
  // The curve need not pass through the point that is served.
  const column = classes.indexOf(positive);
  const served = { ...scores[positive], flagged: confusion.reduce((sum, counts) => sum + counts[column], 0) };
  const others = curve.filter(({ threshold, flagged }) => threshold > 0 && threshold < 1 && flagged !== served.flagged);
  if (!others.length) return null;
  const stopAt = ({ threshold, recall, precision, flagged }) => {
    const when = threshold ? `From a chance of ${percent(threshold)}` : "As it is now";
    const alarms = counted(flagged - Math.round(precision * flagged), "false alarm");
    const words =
      `${when}, it flags ${flagged.toLocaleString("en")} of ${counted(total, "row")}. ` +
      `It finds ${percent(recall)} of the ${served.support.toLocaleString("en")} that are “${positive}”, with ${alarms}.`;
    return { x: recall, y: flagged ? precision : null, words, goal: threshold && { threshold } };
  };
  const stops = [served, ...others].sort((a, b) => b.flagged - a.flagged).map(stopAt);
  const titles = ["Threshold", "Found, % (recall)", "Right when flagged, % (precision)"];
  return card(`When to say “${positive}”`, slider(model, stops, titles));
}

export function sureCard(model, report) {
  const lead = quiet("The model can mark the answers that it is sure of, so that a person sees only the rest.");
  if (report.sure_curve) {
    const titles = ["Sure cut", "Sure, % of rows", "Right when sure, %"];
    return card("Sure answers", lead, slider(model, sureStops(report), titles));
  }
  // A report has a curve only once something is promised.
  const stops = FIRST_PROMISES.map((wanted) => ({
    words: `Promise that ${percent(wanted)} of the sure answers are right. You then see how many are sure, and can move it.`,
    goal: { sure_precision: wanted },
  }));
  const none = { words: "As it is now, it does not say whether it is sure." };
  return el("section.card", {}, more("Sure answers", lead, slider(model, [none, ...stops], ["Sure cut"])));
}

function sureStops({ sure_precision: promised, sure_share: share, sure_accuracy: accuracy = null, sure_curve: curve }) {
  const outcome = (x, y) =>
    `it is sure of ${percent(x)} of the held-out rows${y === null ? "" : `, and right on ${percent(y)} of those`}.`;
  const words = `As it is now, with ${percent(promised)} promised, ${outcome(share, accuracy)}`;
  // Several points may be chosen by one promise. It then gives the one that answers most.
  const points = new Map(curve.map((point) => [point.sure_precision, point]));
  const others = [...points.values()]
    .filter(({ sure_precision: wanted }) => wanted > 0 && wanted < 1 && wanted !== promised)
    .map(({ sure_precision: wanted, sure_share: x, sure_accuracy: y }) => {
      return { x, y, words: `To promise ${percent(wanted)} right, ${outcome(x, y)}`, goal: { sure_precision: wanted } };
    });
  return [{ x: share, y: accuracy, words }, ...others].sort((a, b) => b.x - a.x);
}

// Each stop has its words, a place on any plot, and the `goal` that serves it. The one that is served has none.
function slider(model, stops, [title, ...axes]) {
  const place = ({ x, y }) => ({ x: 100 * x, y: y === null ? null : 100 * y });
  const datasets = [
    { label: "possible", data: stops.map(place), showLine: true, pointRadius: 0 },
    { label: "chosen", data: [], pointRadius: 7 },
  ];
  const plot = axes.length ? xyChart(...axes, datasets) : null;
  const words = el("p");
  const message = el("div");
  const value = stops.findIndex(({ goal }) => !goal);
  const input = el("input", { type: "range", min: 0, max: stops.length - 1, value, oninput: show });
  const use = reporting(message, async () => {
    if (!(await mayReplaceActive(model.model, model.version))) return;
    const json = { ...stops[input.value].goal, version: model.version };
    const made = await call("POST", `${modelPath(model.model)}/threshold`, { query: { weights: false }, json });
    location.hash = modelLink(made.model, made.version);
  });
  const serve = button(`Serve this ${title.toLowerCase()}`, use);

  function show() {
    const stop = stops[input.value];
    fill(words, stop.words);
    input.ariaValueText = stop.words;
    serve.disabled = !stop.goal;
    if (!plot) return;
    plot.chart.data.datasets[1].data = [place(stop)];
    plot.chart.update();
  }

  show();
  return el("div.pair", {}, plot, el("div.stack", {}, field(title, input), words, actions(serve), message));
}
