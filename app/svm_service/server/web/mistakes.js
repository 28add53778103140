// Which classes a version gets wrong.

import { card, el, more, named, quiet, table } from "./dom.js";
import { percent } from "./words.js";

const MOST_CLASSES_IN_MATRIX = 8;
const MOST_CLASSES_BESIDE_SCORE = 3;
const LONGEST_IN_MATRIX = 12;
const WORST_SHOWN = 5;

export function mistakesCard(report) {
  const { classes } = report;
  const fits = classes.length <= MOST_CLASSES_IN_MATRIX && classes.every((name) => name.length <= LONGEST_IN_MATRIX);
  return card("Right and wrong, by class", fits ? confusionMatrix(report) : worstFirst(report));
}

export const weakestCard = (report) => card("By label", weakestFirst(report.per_class));

function worstFirst({ confusions, per_class: scores }) {
  const worst = confusions
    .slice(0, WORST_SHOWN)
    .map(({ truth, predicted, count }) => [named(truth), named(predicted), count]);
  return [
    worst.length > 0 && table("Worst confusions", ["True class", "Taken for", "Rows"], worst),
    weakestFirst(scores),
  ];
}

function weakestFirst(scores) {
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
        const style = { "--share": percent(count && 0.12 + (0.33 * count) / supportOf(counts)) };
        const kind = actual === predicted ? "right" : "wrong";
        return el(`td.${count ? kind : "quiet"}`, { style }, count.toLocaleString("en"));
      }),
    ].flat(),
  );
  const matrix = table("Confusion matrix", [el("span.unseen", {}, "True class"), ...classes], rows);
  matrix.classList.add("matrix");
  matrix.classList.toggle("many", classes.length > MOST_CLASSES_BESIDE_SCORE);
  return [quiet("Each row is a true class; each column is what the model said."), matrix];
}
