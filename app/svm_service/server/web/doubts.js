// What undermines a version's score, and training again without it.

import { call, describe } from "./api.js";
import { actions, button, el, filePicker } from "./dom.js";
import { sentFiles, train } from "./jobs.js";
import { isDoubt, reporting } from "./notices.js";
import { inQuotes, listed } from "./words.js";

const LEAST_GAIN = 0.03; // of the loss of guessing
const NEAR_GUESSING = {
  code: "below_baseline",
  message: "This is hardly better than guessing: the gain may be chance, or too small to use.",
};
// Their advice is of no use to a model that has learned nothing.
const ON_CLASSES = new Set(["class_never_predicted", "rare_class_missed"]);
export const FOR_THE_BEST = { auto: true, unset: "kernel,C,gamma,epsilon,solver,loss,tune" };
// An advised option and its value, the button's text, and what goes with it. The first that applies is offered.
const REMEDIES = [
  ["task", "multilabel", "Give several labels"],
  ["task", "regression", "Predict a quantity"],
  ["auto", "true", "Let it choose the model", FOR_THE_BEST],
  ["loss", "squared", "Predict the mean", { unset: "epsilon,solver" }],
  ["min_recall", "0.8", "Find 80% of them", { calibrate: true }],
  ["class_weight", "balanced", "Weigh every class alike"],
];

export const isUseless = (doubts) => doubts.some(({ code }) => code === "below_baseline");

// A version's description, its report on held-out rows if there were any, and its doubts.
export async function judged(name, version) {
  const model = await describe(name, version);
  const query = { model: name, version: model.version };
  const report = model.rows.test > 0 ? await call("GET", "accuracy", { query }) : null;
  const doubts = model.warnings.filter(isDoubt);
  if (!report || !isNearGuessing(report)) return { model, report, doubts };
  const others = doubts.filter(({ code }) => !ON_CLASSES.has(code));
  return { model, report, doubts: isUseless(others) ? others : [NEAR_GUESSING, ...others] };
}

// The service warns of a score that is no better than guessing. Half of all useless models are a little better.
function isNearGuessing(report) {
  const { task, metric_value: value, metric_baseline: baseline } = report;
  if (value == null || baseline == null) return false;
  if (task === "regression") return value > (1 - LEAST_GAIN) * baseline;
  if (task !== "classification") return value < (1 + LEAST_GAIN) * baseline;
  const sizes = Object.values(report.per_class).flatMap(({ support }) => support || []);
  const inverses = sizes.reduce((sum, size) => sum + 1 / size, 0);
  // Two standard errors of a model that has learned nothing.
  if (report.roc_auc != null) return report.roc_auc < Math.min(0.9, 0.5 + 2 * Math.sqrt(inverses / 12));
  const chance = 1 / sizes.length;
  return report.balanced_accuracy < chance + 2 * chance * Math.sqrt(chance * (1 - chance) * inverses);
}

// The button that follows a warning's advice, since a version's page has no control for an option of training.
export function remedy(model, { code, columns, options = {} }) {
  const adding = (option, value) => ({ [option]: [model.given[option], value].filter(Boolean).join(",") });
  if (code === "possible_leak" && "ignore" in options)
    return retrainButton(model, `Train without ${inQuotes(columns)}`, adding("ignore", listed(columns)));
  if (code === "possible_placeholder")
    return retrainButton(model, "Keep it as a number", adding("numeric", listed(columns)));
  const found = REMEDIES.find(([option, value]) => options[option] === value);
  if (!found) return null;
  const [option, value, text, others] = found;
  return retrainButton(model, text, { [option]: value, ...others });
}

// The new version takes this one's place even if its score is lower, as an honest one often is.
export function retrainButton(model, text, changes) {
  const status = el("div.stack");
  const activate = model.active ? "always" : "never";
  const retrain = reporting(status, (file) =>
    train({ file, model: model.model, like: model.version, activate, ...changes }, status),
  );
  // The service does not keep a table, so after a reload it must be chosen again.
  const files = sentFiles.get(model.source.job);
  const control = files
    ? button(text, () => retrain(files), "wrapping")
    : [filePicker(text, retrain, "wrapping"), el("span.quiet", {}, `It asks for ${model.source.file ?? "the table"}.`)];
  return el("div.stack", {}, actions(control), status);
}
