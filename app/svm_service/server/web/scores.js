// How good a version is, for each task.

import { xyChart } from "./charts.js";
import { sureCard, thresholdCard } from "./cuts.js";
import { card, el, meter, named, quiet, table } from "./dom.js";
import { mistakesCard, weakestCard } from "./mistakes.js";
import { METRICS, counted, figure, measured, percent } from "./words.js";

// `doubts` stand right below the score that they undermine.
export function scoreCards(model, report, doubts) {
  if (!report) return card("Score", quiet("Every row was used for training, so none was left to score it on."), doubts);
  const [score, ...details] = {
    classification: [model.threshold ? goalCard : accuracyCard, mistakesCard],
    regression: [report.quantile ? quantileCard : errorCard, residualsCard],
    multilabel: [labelsCard, weakestCard],
    anomaly: [flaggedCard],
  }[report.task].map((make) => make(report));
  if (doubts) score.querySelector(".headline").after(doubts);
  if (report.metric !== "accuracy" && report.metric_value !== null) score.append(metricLine(report));
  if (report.scored_fit) score.append(quiet(report.scored_fit.detail));
  return [
    el("div.pair", {}, score, details),
    report.segments && segmentsCard(report),
    report.curve && model.options.calibrate && thresholdCard(model, report),
    report.task === "classification" && model.options.calibrate && sureCard(model, report),
  ];
}

function metricLine({ metric, metric_value: value, metric_interval: interval }) {
  const range = interval ? `, likely from ${interval.map((end) => measured(metric, end)).join(" to ")}` : "";
  return quiet(`${METRICS[metric]}: ${measured(metric, value)}${range}.`);
}

function segmentsCard({ metric, segments }) {
  const rows = segments
    .toSorted((a, b) => b.worse - a.worse)
    .map(({ column, value, total, metric_value: score, interval, worse }) => [
      named(column),
      named([value, " ", worse && el("span.badge.doubted", {}, "worse")]),
      total.toLocaleString("en"),
      score === null ? "" : measured(metric, score),
      interval?.map((end) => measured(metric, end)).join(" to ") ?? "",
    ]);
  return card(
    "By segment",
    quiet("A segment is marked if it does worse than the others of its column, by more than chance explains."),
    table("Segments", ["Column", "Value", "Rows", METRICS[metric], "Likely range"], rows),
  );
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
  );
}

// A model with a threshold gives up accuracy on purpose, so that is not what it is judged by.
function goalCard({ positive, per_class, accuracy, total }) {
  const { recall, precision, support = 0 } = per_class[positive] ?? {};
  return card(
    `Finding “${positive}”`,
    el("p.headline", {}, percent(recall ?? 0)),
    quiet(
      `That share of the ${support.toLocaleString("en")} among ${counted(total, "row")} kept out of training was found.`,
    ),
    meter(`Flagged rows that really are “${positive}”`, precision ?? 0, "value"),
    meter(`All rows that are “${positive}”, which guessing would match`, support / total, "baseline"),
    meter("All rows that are answered rightly", accuracy, "baseline"),
  );
}

function labelsCard({ micro_f1, macro_f1, exact_match, total, metric, metric_baseline: baseline }) {
  return card(
    METRICS.micro_f1,
    el("p.headline", {}, percent(micro_f1)),
    quiet(`On ${counted(total, "row")} kept out of training. It is 100% if no label is missed or wrongly given.`),
    metric === "micro_f1" && meter("Guessing", baseline, "baseline"),
    meter(METRICS.macro_f1, macro_f1, "value"),
    meter("Rows with all labels right", exact_match, "value"),
  );
}

function quantileCard({ quantile, pinball, metric_baseline, share_at_or_below, total }) {
  return card(
    METRICS.pinball,
    el("p.headline", {}, figure(pinball)),
    quiet(
      `On ${counted(total, "row")} kept out of training. ` +
        `Always guessing the quantile ${quantile} of all rows gives ${figure(metric_baseline)}.`,
    ),
    meter("True values at or below the prediction", share_at_or_below, "value"),
  );
}

function errorCard({ rmse, mae, bias, baseline, coverage, total }) {
  const sum = bias === null ? "" : ` The predictions add up to ${(100 + 100 * bias).toFixed(1)}% of the true total.`;
  return card(
    METRICS.rmse,
    el("p.headline", {}, figure(rmse)),
    quiet(
      `On ${counted(total, "row")} kept out of training. Always guessing the mean gives ${figure(baseline)}. ` +
        `The mean error is ${figure(mae)}.${sum}`,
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
        "Among few rows, that share strays far from the one that was asked for. Score a file below to see its oddest rows.",
    ),
    ranking != null && meter(`How often “${positive}” looks odder than another row`, ranking, "value"),
  );
}
