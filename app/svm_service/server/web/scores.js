// How good a version is, for each task.

import { xyChart } from "./charts.js";
import { inPageWords } from "./controls.js";
import { sureCard, thresholdCard } from "./cuts.js";
import { card, el, meter, named, quiet, table } from "./dom.js";
import { mistakesCard, weakestCard } from "./mistakes.js";
import { METRICS, counted, figure, measured, percent } from "./words.js";

const MEANINGS = {
  roc_auc: "It is how often a row of the one class ranks above a row of the other. The best is 1.",
  average_precision: "It is how often a flagged row is right, over all thresholds. The best is 1.",
  log_loss: "It rewards probabilities that are both right and sure. The best is 0.",
  micro_f1: "It is 100% if no label is missed or wrongly given.",
};

// `doubts` stand right below the score that they undermine.
export function scoreCards(model, report, doubts) {
  if (!report) return card("Score", quiet("Every row was used for training, so none was left to score it on."), doubts);
  const [score, ...details] = {
    classification: [classesCard, mistakesCard],
    regression: [report.quantile ? quantileCard : errorCard, residualsCard],
    multilabel: [labelsCard, weakestCard],
    anomaly: [flaggedCard],
    forecast: [backtestCard, stepsCard],
  }[report.task].map((make) => make(report, model));
  if (doubts) score.querySelector(".headline").after(doubts);
  if (!model.forecast) score.append(quiet(splitOf(model, report)));
  if (report.scored_fit) score.append(quiet(inPageWords(report.scored_fit.detail)));
  return [
    el("div.pair", {}, score, details),
    report.segments && segmentsCard(report),
    report.curve && model.options.calibrate && thresholdCard(model, report),
    report.task === "classification" && model.options.calibrate && sureCard(model, report),
  ];
}

function splitOf(
  { split: { kind, group, time, held_out_from: from, copies }, given },
  { metric, known_groups_value: known },
) {
  const found = (option) => (given[option] ? "" : ", which it found by itself");
  return [
    kind === "test_file" && "The held-out rows came in a file of their own.",
    kind === "random" && "The held-out rows were picked at random.",
    time && `The held-out rows are the latest by “${time}”${found("time")}${from ? `: those from ${from} on` : ""}.`,
    group && `The rows are split by “${group}”${found("group")}, so the score is for new values of it.`,
    known != null && `For values that training has seen, it is ${measured(metric, known)}.`,
    copies && `${counted(copies, "repeated row")} stayed on the side of the original.`,
  ]
    .filter(Boolean)
    .join(" ");
}

const between = (metric, interval) => interval?.map((end) => measured(metric, end)).join(" to ") ?? "";

// The headline is the metric by which the version was judged.
function metricCard(
  { metric, metric_value: value, metric_interval: interval, metric_baseline: baseline, total },
  ...rest
) {
  return card(
    METRICS[metric],
    el("p.headline", {}, value === null ? "Not known" : measured(metric, value)),
    quiet(
      `On ${counted(total, "row")} kept out of training. `,
      interval && `The true figure is likely from ${between(metric, interval)}. `,
      baseline !== null && `Guessing gives ${measured(metric, baseline)}. `,
      MEANINGS[metric],
    ),
    rest,
  );
}

function segmentsCard({ metric, segments }) {
  const hasRates = segments.some((segment) => "flagged_share" in segment);
  const rate = (share, interval) => (share == null ? "" : `${percent(share)} (${between("accuracy", interval)})`);
  const rows = segments
    .toSorted((a, b) => b.worse - a.worse)
    .map(({ column, value, total, metric_value: score, interval, worse, ...rates }) => [
      named(column),
      named([value, " ", worse && el("span.badge.doubted", {}, "worse")]),
      total.toLocaleString("en"),
      score === null ? "" : measured(metric, score),
      between(metric, interval),
      ...(hasRates ? ["false_positive", "false_negative"] : []).map((kind) =>
        rate(rates[`${kind}_rate`], rates[`${kind}_interval`]),
      ),
    ]);
  const headings = ["Column", "Value", "Rows", METRICS[metric], "Likely range"];
  return card(
    "By segment",
    quiet("A segment is marked if it does worse than the others of its column, by more than chance explains."),
    table("Segments", hasRates ? [...headings, "False positives", "False negatives"] : headings, rows),
  );
}

function classesCard(report, { threshold }) {
  const { accuracy, correct, total, interval, positive, per_class: scores } = report;
  const [low, high] = interval;
  const range = el("div.interval", { style: { left: percent(low), width: percent(high - low) } });
  const { recall, precision } = scores[positive] ?? {};
  return metricCard(
    report,
    threshold && meter(`Rows that are “${positive}” and were found`, recall ?? 0, "value"),
    threshold && meter(`Flagged rows that really are “${positive}”`, precision ?? 0, "value"),
    meter(`Accuracy: ${correct.toLocaleString("en")} of ${counted(total, "row")} right`, accuracy, "value", range),
    meter("Always guessing the commonest class", report.baseline, "baseline"),
  );
}

const labelsCard = (report) =>
  metricCard(
    report,
    ["micro_f1", "macro_f1"].map((other) => other !== report.metric && meter(METRICS[other], report[other], "value")),
    meter("Rows with all labels right", report.exact_match, "value"),
  );

const quantileCard = (report) =>
  metricCard(
    report,
    meter(
      `True values at or below the prediction; the aim is ${percent(report.quantile)}`,
      report.share_at_or_below,
      "value",
    ),
  );

function errorCard(report) {
  const { bias, coverage } = report;
  const other = report.metric === "mae" ? "rmse" : "mae";
  const sum = bias === null ? "" : ` The predictions add up to ${percent(1 + bias)} of the true total.`;
  return metricCard(
    report,
    quiet(`${METRICS[other]}: ${figure(report[other])}.${sum}`),
    coverage !== null && meter("Rows inside their 90% interval", coverage, "value"),
  );
}

function backtestCard({ mase, mae, baseline, baseline_mae: simple, coverage, origins }) {
  return card(
    METRICS.mase,
    el("p.headline", {}, figure(mase)),
    quiet(
      `From forecasts made at ${counted(origins, "earlier time")}. To repeat the last season gives ${figure(baseline)}, and lower is better. ` +
        `The mean error is ${figure(mae)}, against ${figure(simple)}.`,
    ),
    meter("Values inside their 90% interval", coverage, "value"),
  );
}

function stepsCard({ by_step: steps }) {
  const rows = steps.map(({ step, mae, baseline_mae: simple }) => [step, figure(mae), figure(simple)]);
  return card("Mean error by step", table("Errors by step", ["Steps ahead", "This model", "The last season"], rows));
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
