// One prediction in words, and the reasons for it.

import { signedBars } from "./charts.js";
import { el, meter, quiet } from "./dom.js";
import { warnings } from "./notices.js";
import { digitsFor, percent, shortened } from "./words.js";

const MOST_CLASSES_SHOWN = 4;
const SOLVER_NOISE = 1e-6; // in a score, whose margins are at -1 and 1
const LEAST_COVERAGE = 0.85;

export function answerOf(model, report, row, reply) {
  const { value, interval, explanation } = reply;
  const largest = Math.max(0, ...Object.values(explanation.contributions).map(Math.abs));
  const isFlat = value == null && largest < SOLVER_NOISE;
  const reach = isFlat ? 1 : largest;
  const error = interval ? (interval[1] - interval[0]) / 2 : report?.rmse;
  const written = digitsFor((value != null && error) || reach / 10);
  const result = el(
    "div.stack",
    {},
    el("h3", {}, "Prediction"),
    value == null ? chosenLabels(model, reply) : el("p.headline", {}, written(value)),
    interval && quiet(`${howOften(report)}, the truth lies between ${interval.map(written).join(" and ")}.`),
    !isFlat && reply.reasons?.length > 0 && rankedReasons(model, reply),
    Object.entries(explanation.words ?? {}).map(([name, words]) => marked(String(row[name] ?? ""), words)),
  );
  return [warnings(reply.warnings), el("div.pair", {}, result, reasons(model, reply, written, isFlat))];
}

function rankedReasons({ task, classes, positive }, { label, reasons: ranked }) {
  const title =
    task === "regression"
      ? "What raised it most"
      : `What counted most for “${classes.length === 2 ? positive : label}”`;
  const items = ranked.map(({ column, value }) =>
    el("li", {}, `${column}: ${shortened(String(value ?? "not known"), 80)}`),
  );
  return [el("h3", {}, title), el("ol.notes", { ariaLabel: "Reasons" }, items)];
}

const howOften = (report) =>
  report?.coverage < LEAST_COVERAGE
    ? `Going by the held-out rows, ${percent(report.coverage)} of the time`
    : "Nine times in ten";

function chosenLabels(model, { label, labels = [label], sure, score, percentile, probabilities = {}, explanation }) {
  const ranked = Object.entries(probabilities).sort((a, b) => b[1] - a[1]);
  const given = ranked.filter(([name]) => labels.includes(name));
  const others = ranked.filter(([name]) => !labels.includes(name));
  const shown = [...given, ...others].slice(0, Math.max(MOST_CLASSES_SHOWN, given.length));
  const isOutranked = label != null && others[0]?.[1] > probabilities[label];
  const isSplit = model.classes.length > 2 && score < 0;
  return [
    el("p.headline", {}, labels.join(", ") || "No label"),
    sure === false && warnings([{ message: "The model is not sure of this answer. Let a person decide." }]),
    sure &&
      quiet(
        `It is sure. On rows like those of training, ${percent(model.sure_precision)} or more of its sure answers are right.`,
      ),
    percentile != null && quiet(`Odder than ${Math.floor(percentile)}% of rows like those of training.`),
    isSplit &&
      quiet(`The vote was split: ${label} won most of its contests, but lost the one with ${explanation.against}.`),
    whyNotTheLikeliest(model, label, isOutranked && others[0][0]),
    shown.map(([name, share]) => {
      const from = model.thresholds ? ` (it needs ${percent(model.thresholds[name])})` : "";
      return meter(`${name}${from}`, share, labels.includes(name) ? "value" : "baseline");
    }),
  ];
}

// `rival` is a class that is likelier than the answer, if there is one.
function whyNotTheLikeliest({ threshold, positive }, label, rival) {
  const lead = rival ? `It answers “${label}” although “${rival}” is likelier. ` : "";
  if (threshold) return quiet(`${lead}This version says ${positive} from a chance of ${percent(threshold)}.`);
  return rival && quiet(`${lead}It was trained to count a miss of “${label}” as the worse mistake.`);
}

function reasons({ task, classes, cut }, { label, score, value, explanation }, written, isFlat) {
  const sides = {
    classification: [explanation.against, classes.length === 2 ? classes[1] : label],
    multilabel: [`not ${explanation.label}`, explanation.label],
    regression: ["lower", "higher"],
    anomaly: ["odd", "usual"],
  }[task];
  const end = written(score ?? value ?? explanation.score);
  const line =
    task === "regression" ? "" : ` The line between “${sides[0]}” and “${sides[1]}” is at ${written(cut ?? 0)}.`;
  return el(
    "div.stack",
    {},
    el("h3", {}, "Why"),
    isFlat
      ? quiet("No column makes a difference here.")
      : signedBars(Object.entries(explanation.contributions), ...sides),
    quiet(
      `A row with every column at its average gets ${written(explanation.base)}, and each column moves that. It ends at ${end}.${line}`,
    ),
  );
}

// The more a word counted, the deeper its colour.
function marked(text, words) {
  const weights = new Map(Object.entries(words));
  const strongest = Math.max(...Object.values(words).map(Math.abs));
  const written = digitsFor(strongest / 10);
  const parts = text.split(/([\p{L}\p{N}_]+)/u).map((part) => {
    const weight = weights.get(part.toLowerCase());
    if (!weight) return part;
    const style = { "--share": percent(0.05 + (0.4 * Math.abs(weight)) / strongest) };
    return el(weight < 0 ? "mark.first" : "mark.second", { title: written(weight), style }, part);
  });
  return el("p", {}, parts);
}
