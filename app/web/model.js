// One version of a model: how good it is, what it learned, and what it predicts.

import { call, everyItem, modelLink, modelPath } from "./api.js";
import { boundaryChart, signedBars } from "./charts.js";
import {
  button,
  card,
  download,
  el,
  field,
  filePicker,
  fill,
  meter,
  problem,
  quiet,
  reporting,
  select,
  warnings,
} from "./dom.js";
import { train } from "./jobs.js";
import { versions } from "./models.js";
import { laterFileForm } from "./overrides.js";
import { rowForm } from "./predict.js";
import { scoreCards } from "./scores.js";
import { fileScorer } from "./scoring.js";
import { trafficCard } from "./watching.js";
import { KERNELS, METRICS, counted, measured } from "./words.js";

const MOST_COLUMNS_SHOWN = 10;

export async function modelView(name, version, reload) {
  const path = modelPath(name);
  const describe = (version) => call("GET", path, { query: { version, weights: false } });
  // A model may have no active version.
  const model = await describe(version).catch(async (error) => {
    if (error.code !== "no_active_version") throw error;
    return describe((await everyItem(`${path}/versions`)).at(-1).version);
  });
  // After a promotion or a deletion, the page follows what is being served.
  const showActive = () => (location.hash === modelLink(name) ? reload() : (location.hash = modelLink(name)));
  // A part that fails shows its own error, and leaves the others standing.
  const parts = [scoresOf(model), formFor(model), versions(name, showActive), verdictOn(model)];
  const [scores, form, versionTable, verdict] = await Promise.all(parts.map((part) => part.catch(problem)));
  const files = laterFileForm();
  const traffic = trafficCard(model, files);
  return el(
    "div.stack",
    {},
    heading(model),
    verdict,
    scores,
    model.warnings.length > 0 && card("Noted in training", warnings(model.warnings)),
    model.choices &&
      card(
        "What it chose",
        model.choices.map((choice) => el("p", {}, choice)),
      ),
    whatItLearned(model),
    card("Try it", form),
    card("Score a file", fileScorer(model, files, traffic.showDrift)),
    traffic.view,
    card("Versions", versionTable, retrainer(model, files)),
    certificateCard(model),
  );
}

async function scoresOf(model) {
  const query = { model: model.model, version: model.version };
  return scoreCards(model, model.rows.test > 0 && (await call("GET", "accuracy", { query })));
}

async function formFor(model) {
  const query = { version: model.version };
  return rowForm(model, await call("GET", `${modelPath(model.model)}/schema`, { query }));
}

// How its job compared it with the active version, for as long as the winner is still being served.
async function verdictOn({ model, version }) {
  const comparison = JSON.parse(sessionStorage.getItem(modelLink(model, version)));
  if (!comparison) return null;
  const winner = comparison.promoted ? version : comparison.active_version;
  const items = await everyItem(`${modelPath(model)}/versions`);
  return items.some((item) => item.active && item.version === winner) && quiet(inWords(comparison));
}

function inWords({ metric, new_value: ours, active_value: theirs, active_version: other, ...comparison }) {
  if (ours === null) return comparison.detail;
  const figures = `${measured(metric, ours)} for this version, and ${measured(metric, theirs)} for version ${other}`;
  const outcome = comparison.promoted ? "This version is better" : `Version ${other} stays active`;
  const doubt = comparison.beyond_chance ? "" : ", though the difference may be chance";
  return `${METRICS[metric]} on ${counted(comparison.rows, "row")} new to both: ${figures}. ${outcome}${doubt}.`;
}

function heading(model) {
  const job = model.task === "anomaly" ? "Finds odd rows" : `Predicts “${model.target}”`;
  const facts =
    `${KERNELS[model.options.kernel]} boundary. ${job} from ${counted(model.features.length, "column")}, ` +
    `and learned from ${counted(model.rows.train, "row")}${model.source.file ? ` of ${model.source.file}` : ""}.`;
  const state = el(
    model.active ? "span.badge" : "span.badge.off",
    {},
    `version ${model.version}, ${model.active ? "active" : "not active"}`,
  );
  return el(
    "div",
    {},
    el("h1", {}, model.model, " ", state),
    quiet(facts),
    model.source.note && quiet(model.source.note),
  );
}

function whatItLearned(model) {
  const shares = model.importance
    .slice(0, MOST_COLUMNS_SHOWN)
    .map(({ name, importance }) => meter(name, importance, "value"));
  const terms = el("div.stack");
  const importance = el("div.stack.importance", {}, el("h3", {}, "What counts most"), shares, terms);
  if (model.task !== "classification") return card("What it learned", importance);
  const { classes } = model;
  const plot = el("div.stack");
  const picker = (value) =>
    select(
      classes.map((name) => [name, name]),
      { value, onchange: (event) => draw(event.target) },
    );
  const first = picker(classes[0]);
  const second = picker(classes[1]);
  const draw = reporting(plot, async (changed) => {
    const other = changed === first ? second : first;
    if (first.value === second.value) other.value = classes.find((name) => name !== first.value);
    const query = { version: model.version, first: first.value, second: second.value };
    const projection = await call("GET", `${modelPath(model.model)}/plot`, { query });
    if (query.first !== first.value || query.second !== second.value) return;
    const exact =
      model.options.kernel === "linear"
        ? "Distances from the boundary are exact."
        : "The curved boundary is drawn straight, at score 0.";
    boundaryChart(
      plot,
      projection,
      `Each point is a training row. The ringed ones, the support vectors, hold the boundary in place. ${exact}`,
    );
    const telling = [...topTerms(model, first.value, -1), ...topTerms(model, second.value, 1)];
    fill(terms, telling.length > 0 && signedBars(telling, first.value, second.value));
  });
  draw();
  const choice = classes.length > 2 && el("div.fields", {}, field("Compare", first), field("with", second));
  return card(
    "What it learned",
    choice,
    el("div.pair.wide-first", {}, el("div", {}, el("h3", {}, "The boundary"), plot), importance),
  );
}

function topTerms(model, label, side) {
  const terms = model.top_terms?.[label] ?? [];
  return terms.slice(0, 6).map(({ term, weight }) => [term, side * Math.abs(weight)]);
}

function certificateCard({ model, version, solver, parts = [] }) {
  const message = el("div");
  const save = (format) =>
    reporting(message, async () => {
      const { blob } = await call("GET", `${modelPath(model)}/export`, { query: { version, format }, raw: true });
      download(blob, `${model}-${version}.${format}`);
    });
  const gap = `${(100 * solver.gap).toLocaleString("en", { maximumSignificantDigits: 1 })}%`;
  const verdict = solver.converged
    ? `It is proved that no model with these settings suits the training rows better by more than ${gap}.`
    : `Training stopped early: a model with these settings may suit the training rows up to ${gap} better.`;
  return card(
    solver.converged ? "Certified optimal" : "Not certified",
    quiet(`${verdict} It rests on ${counted(solver.support_vectors, "support vector")}.`),
    parts.length > 1 && quiet(`That holds for each of the ${parts.length} machines that it adds together.`),
    el("div.actions", {}, button("Export this version", save("model")), button("Download as ONNX", save("onnx"))),
    message,
  );
}

function retrainer({ model, version, metric_value }, files) {
  const hasScore = metric_value != null;
  const status = el("div.stack");
  const retrain = reporting(status, (file) =>
    train({ file, model, like: version, activate: hasScore ? "if_safe" : "always", ...files.withoutIds() }, status),
  );
  const outcome = hasScore ? "It is served if it does better." : "With no score to compare, it is served at once.";
  const hint = quiet(`Train again on a newer file, with this version's choices. ${outcome}`);
  return [hint, el("div.actions", {}, filePicker("Retrain on a file", retrain)), status];
}
