// How good a version is, for each task.

import { xyChart } from "./charts.js";
import { card, el, meter, more, quiet, table } from "./dom.js";
import { thresholdCard } from "./threshold.js";
import { METRICS, counted, figure, measured, percent } from "./words.js";

const MOST_CLASSES_IN_MATRIX = 8;
const LONGEST_IN_MATRIX = 12;
const WORST_SHOWN = 5;

export function scoreCards(model, report) {
  if (!report) return card("Score", quiet("Every row was used for training, so none was left to score it on."));
  const cards = {
    classification: [model.threshold ? goalCard : accuracyCard, mistakesCard],
    regression: [report.quantile ? quantileCard : errorCard, residualsCard],
    multilabel: [labelsCard],
    anomaly: [flaggedCard],
  };
  return [
    el(
      "div.pair",
      {},
      cards[report.task].map((make) => make(report)),
    ),
    report.scored_fit && quiet(report.scored_fit.detail),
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

// A model with a threshold gives up accuracy on purpose, so that is not what it is judged by.
function goalCard({ positive, per_class, accuracy, total }) {
  const { recall, precision } = per_class[positive] ?? {};
  return card(
    `Finding “${positive}”`,
    el("p.headline", {}, percent(recall ?? 0)),
    quiet(`of them were found, among ${counted(total, "row")} kept out of training.`),
    meter(`Flagged rows that really are “${positive}”`, precision ?? 0, "value"),
    meter("All rows that are right", accuracy, "baseline"),
  );
}

function labelsCard({ micro_f1, macro_f1, exact_match, total }) {
  return card(
    METRICS.micro_f1,
    el("p.headline", {}, percent(micro_f1)),
    quiet(`On ${counted(total, "row")} kept out of training.`),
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
