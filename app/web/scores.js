// How good a version is, for each task, and the threshold that it could have instead.

import { call, modelLink, modelPath } from "./api.js";
import { xyChart } from "./charts.js";
import { button, card, el, field, fill, meter, more, quiet, reporting, table } from "./dom.js";
import { METRICS, counted, figure, measured, percent } from "./words.js";

const MOST_CLASSES_IN_MATRIX = 8;
const LONGEST_IN_MATRIX = 12;
const WORST_SHOWN = 5;

export function scoreCards(model, report) {
  if (!report) return card("Score", quiet("Every row was used for training, so none was left to score it on."));
  const cards = {
    classification: [accuracyCard, mistakesCard],
    regression: [errorCard, residualsCard],
    anomaly: [flaggedCard],
  };
  return [
    el(
      "div.pair",
      {},
      cards[report.task].map((make) => make(report)),
    ),
    report.curve && model.options.calibrate && thresholdCard(model, report),
  ];
}

function accuracyCard(report) {
  const [low, high] = report.interval;
  return card(
    "Accuracy",
    el("p.headline", {}, percent(report.accuracy)),
    quiet(
      `${report.correct.toLocaleString("en")} of ${counted(report.total, "row")} right, all kept out of training. ` +
        `The true figure is likely between ${percent(low)} and ${percent(high)} (95% interval).`,
    ),
    meter(
      "This model",
      report.accuracy,
      "value",
      el("div.interval", { style: { left: percent(low), width: percent(high - low) } }),
    ),
    meter("Always guessing the commonest class", report.baseline, "baseline"),
    report.metric !== "accuracy" &&
      report.metric_value !== null &&
      quiet(`${METRICS[report.metric]}: ${measured(report.metric, report.metric_value)}.`),
  );
}

function errorCard({ rmse, mae, baseline, coverage, total }) {
  return card(
    METRICS.rmse,
    el("p.headline", {}, figure(rmse)),
    quiet(
      `On ${counted(total, "row")} kept out of training. Always guessing the mean gives ${figure(baseline)}. ` +
        `The mean error is ${figure(mae)}.`,
    ),
    coverage !== null && meter("Rows inside their 90% interval", coverage, "value"),
  );
}

function residualsCard({ residuals }) {
  const points = residuals.map(({ actual, predicted }) => ({ x: actual, y: predicted }));
  const ends = [Math.min, Math.max].map((end) => end(...points.map(({ x }) => x))).map((x) => ({ x, y: x }));
  return card(
    "Predicted against actual",
    xyChart("Actual", "Predicted", [
      { label: "rows", data: points },
      { label: "exact", data: ends, showLine: true, pointRadius: 0 },
    ]),
  );
}

function flaggedCard({ flagged, total, roc_auc: ranking, positive }) {
  return card(
    "Flagged as odd",
    el("p.headline", {}, percent(flagged / total)),
    quiet(
      `${flagged.toLocaleString("en")} of ${counted(total, "row")} kept out of training. ` +
        "Score a file below to see its oddest rows.",
    ),
    ranking != null && meter(`How often “${positive}” looks odder than another row`, ranking, "value"),
  );
}

function mistakesCard(report) {
  const { classes } = report;
  const fits = classes.length <= MOST_CLASSES_IN_MATRIX && classes.every((name) => name.length <= LONGEST_IN_MATRIX);
  return card("Right and wrong, by class", fits ? confusionMatrix(report) : worstFirst(report));
}

function worstFirst({ confusions, per_class: scores }) {
  const named = (name) => el("td.name", {}, name);
  const worst = confusions
    .slice(0, WORST_SHOWN)
    .map(({ truth, predicted, count }) => [named(truth), named(predicted), count]);
  const weakest = Object.entries(scores)
    .filter(([, own]) => own.support)
    .sort((a, b) => a[1].recall - b[1].recall);
  const found = (label, some) =>
    table(
      label,
      [label, "Rows", "Found"],
      some.map(([name, { support, recall }]) => [named(name), support, percent(recall)]),
    );
  const others = weakest.slice(WORST_SHOWN);
  return [
    worst.length > 0 && table("Worst confusions", ["True class", "Taken for", "Rows"], worst),
    found("Weakest classes", weakest.slice(0, WORST_SHOWN)),
    others.length > 0 && more(`${others.length} more`, found("Other classes", others)),
  ];
}

function confusionMatrix({ classes, confusion }) {
  const supportOf = (counts) => counts.reduce((sum, count) => sum + count);
  const rows = confusion.map((counts, actual) =>
    [
      el("th", { scope: "row" }, classes[actual]),
      counts.map((count, predicted) => {
        const cell = el(
          count ? `td.${actual === predicted ? "right" : "wrong"}` : "td.quiet",
          {},
          count.toLocaleString("en"),
        );
        cell.style.setProperty("--share", percent(count && 0.12 + (0.33 * count) / supportOf(counts)));
        return cell;
      }),
    ].flat(),
  );
  const matrix = table("Confusion matrix", [el("span.unseen", {}, "True class"), ...classes], rows);
  matrix.classList.add("matrix");
  return [quiet("Each row is a true class; each column is what the model said."), matrix];
}

function thresholdCard(model, { curve, positive, per_class: scores, total }) {
  const points = curve
    .filter(({ threshold }) => threshold > 0 && threshold < 1)
    .sort((a, b) => a.threshold - b.threshold);
  if (points.length < 2) return null;
  const place = ({ recall, precision }) => ({ x: 100 * recall, y: 100 * precision });
  const plot = xyChart("Found, % (recall)", "Right when flagged, % (precision)", [
    { label: "thresholds", data: points.map(place), showLine: true, pointRadius: 0 },
    { label: "chosen", data: [], pointRadius: 7 },
  ]);
  const counts = el("p", { ariaLive: "polite" });
  const message = el("div");
  const now = points.findIndex(({ threshold }) => threshold >= (model.threshold ?? 0.5));
  const slider = el("input", {
    type: "range",
    min: 0,
    max: points.length - 1,
    value: now < 0 ? points.length - 1 : now,
    oninput: show,
  });
  function show() {
    const point = points[slider.value];
    const hits = Math.round(point.precision * point.flagged);
    fill(
      counts,
      `From a chance of ${percent(point.threshold)}, ` +
        `it flags ${point.flagged.toLocaleString("en")} of ${counted(total, "row")}: ` +
        `it finds ${hits} of ${scores[positive].support}, with ${counted(point.flagged - hits, "false alarm")}.`,
    );
    slider.ariaValueText = percent(point.threshold);
    plot.chart.data.datasets[1].data = [place(point)];
    plot.chart.update();
  }
  show();
  const use = reporting(message, async () => {
    const json = { threshold: points[slider.value].threshold, version: model.version };
    const made = await call("POST", `${modelPath(model.model)}/threshold`, { query: { weights: false }, json });
    location.hash = modelLink(made.model, made.version);
  });
  const controls = el(
    "div.stack",
    {},
    field("Threshold", slider),
    counts,
    el("div.actions", {}, button("Serve this threshold", use)),
    message,
  );
  return card(`When to say “${positive}”`, el("div.pair", {}, plot, controls));
}
