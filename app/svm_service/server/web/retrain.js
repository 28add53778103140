// Training again: on the same table with a warning's advice, or on a newer one.

import { call, describe, modelPath } from "./api.js";
import { actions, button, el, filePicker, quiet, valuesIn } from "./dom.js";
import { sentFiles, train } from "./jobs.js";
import { reporting } from "./notices.js";
import { mayReplaceActive } from "./rollout.js";
import { inQuotes, listed } from "./words.js";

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

const promote = ({ model, version }) =>
  call("PUT", `${modelPath(model)}/active`, { query: { weights: false }, json: { version } });

// On the same table, the new version takes this one's place even if its score is lower, as an honest one often is.
export function retrainButton(model, text, changes) {
  const status = el("div.stack");
  async function replace(job) {
    const [made, old] = await Promise.all([describe(job.model, job.version), describe(model.model, model.version)]);
    const other = `${made.source.file} is not the table that version ${old.version} was trained on.`;
    if (!old.active) return;
    if (made.data_sha256 === old.data_sha256 || (await mayReplaceActive(job.model, job.version, other)))
      await promote(job);
  }
  const retrain = reporting(status, (file) =>
    train({ file, model: model.model, like: model.version, activate: "never", ...changes }, status, replace),
  );
  // The service does not keep a table, so after a reload it must be chosen again.
  const files = sentFiles.get(model.source.job);
  const control = files
    ? button(text, () => retrain(files), "wrapping")
    : [filePicker(text, retrain, "wrapping"), el("span.quiet", {}, `It asks for ${model.source.file ?? "the table"}.`)];
  return el("div.stack", {}, actions(control), status);
}

export function retrainer({ model, version, metric_value: score }, overrides) {
  const status = el("div.stack");
  async function ask(job) {
    const doubt = `There is no score by which to judge the version made from ${job.file}.`;
    if (await mayReplaceActive(model, job.version, doubt)) await promote(job);
  }
  const [activate, outcome, afterwards] =
    score == null
      ? ["never", "With no score to compare, you are asked before it is served.", ask]
      : ["if_safe", "It is served only if it is clearly better, and its table looks sound."];
  const retrain = (file) => train({ file, model, like: version, activate, ...valuesIn(overrides) }, status, afterwards);
  const hint = quiet(
    `Train again with this version's choices. No table is kept, so choose the old one together with the new one. ${outcome}`,
  );
  return [hint, actions(filePicker("Retrain on a file", reporting(status, retrain, overrides))), status];
}
