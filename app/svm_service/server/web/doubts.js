// What undermines a version's score.

import { call, describe } from "./api.js";
import { isDoubt } from "./notices.js";

const LEAST_GAIN = 0.03; // of the loss of guessing
const NEAR_GUESSING = {
  code: "below_baseline",
  message: "This is hardly better than guessing: the gain may be chance, or too small to use.",
};
// Their advice is of no use to a model that has learned nothing.
const ON_CLASSES = new Set(["class_never_predicted", "rare_class_missed"]);

export const isUseless = (doubts) => doubts.some(({ code }) => code === "below_baseline");

// A version's description, its report on held-out rows if there were any, and its doubts.
export async function judged(name, version) {
  const model = await describe(name, version);
  const query = { model: name, version: model.version };
  const report = model.rows.test > 0 || model.forecast ? await call("GET", "accuracy", { query }) : null;
  const doubts = model.warnings.filter(isDoubt);
  if (!report || !isNearGuessing(report)) return { model, report, doubts };
  const others = doubts.filter(({ code }) => !ON_CLASSES.has(code));
  return { model, report, doubts: isUseless(others) ? others : [NEAR_GUESSING, ...others] };
}

// The service warns of a score that is no better than guessing. Half of all useless models are a little better.
function isNearGuessing(report) {
  const { task, metric_value: value, metric_baseline: baseline } = report;
  if (value == null || baseline == null) return false;
  if (task === "forecast") return false; // which falls back on the simple forecast by itself
  if (task === "regression") return value > (1 - LEAST_GAIN) * baseline;
  if (task !== "classification") return value < (1 + LEAST_GAIN) * baseline;
  const sizes = Object.values(report.per_class).flatMap(({ support }) => support || []);
  const inverses = sizes.reduce((sum, size) => sum + 1 / size, 0);
  // Two standard errors of a model that has learned nothing.
  if (report.roc_auc != null) return report.roc_auc < Math.min(0.9, 0.5 + 2 * Math.sqrt(inverses / 12));
  const chance = 1 / sizes.length;
  return report.balanced_accuracy < chance + 2 * chance * Math.sqrt(chance * (1 - chance) * inverses);
}
