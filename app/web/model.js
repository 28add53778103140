// One version of a model: how good it is, what it learned, and what it predicts.

import { call, modelLink, modelPath } from "./api.js";
import { boundaryChart, signedBars } from "./charts.js";
import { button, card, counted, download, el, field, fill, percent, quiet, reporting, select, table, warnings } from "./dom.js";
import { KERNELS, versions } from "./models.js";
import { fileScorer, rowForm } from "./predict.js";

const MOST_CLASSES_IN_MATRIX = 30;

export async function modelView(name, version, reload) {
  const path = modelPath(name);
  const newest = async () => (await call("GET", `${path}/versions`, { query: { limit: 1000 } })).items.at(-1).version;
  const describe = (version) => call("GET", path, { query: { version } });
  // A model may have no active version.
  const model = await (version ? describe(version) : describe().catch(async (error) => {
    if (error.code !== "no_active_version") throw error;
    return describe(await newest());
  }));
  const query = { model: name, version: model.version };
  const [report, schema, versionTable] = await Promise.all([
    model.rows.test > 0 && call("GET", "accuracy", { query }),
    call("GET", `${path}/schema`, { query: { version: model.version } }),
    versions(name, reload),
  ]);
  const comparison = sessionStorage.getItem(modelLink(name, model.version));
  const [learned, drawLearned] = whatItLearned(model);
  const view = el(
    "div.stack", {},
    heading(model),
    comparison && quiet(comparison),
    el("div.pair", {}, scoreCard(report), report ? mistakesCard(report) : null),
    warnings(model.warnings),
    learned,
    card("Try it", rowForm(model, schema)),
    el("div.pair", {}, card("Score a file", fileScorer(model)), certificateCard(model)),
    card("Versions", versionTable),
  );
  view.addEventListener("shown", drawLearned);
  return view;
}

function heading(model) {
  const facts = `${KERNELS[model.options.kernel]} boundary. Predicts “${model.target}” from ${counted(model.features.length, "column")}, `
    + `and learned from ${counted(model.rows.train, "row")}.`;
  const state = el(model.active ? "span.badge" : "span.badge.off", {}, `version ${model.version}, ${model.active ? "active" : "not active"}`);
  return el("div", {}, el("h1", {}, model.model, " ", state), quiet(facts));
}

function scoreCard(report) {
  if (!report) return card("Accuracy", quiet("Every row was used for training, so none was left to score it on."));
  const [low, high] = report.interval;
  const meter = (name, value, ...marks) => el("div.meter", {}, el("span", {}, name), el("span", {}, percent(value)), el("div.track", {}, marks));
  const span = (kind, from, to) => el(`div.${kind}`, { style: { left: percent(from), width: percent(to - from) } });
  return card(
    "Accuracy",
    el("p.headline", {}, percent(report.accuracy)),
    quiet(`${report.correct.toLocaleString("en")} of ${counted(report.total, "row")} right, all kept out of training. `
      + `The true figure is likely between ${percent(low)} and ${percent(high)} (95% interval).`),
    meter("This model", report.accuracy, span("value", 0, report.accuracy), span("interval", low, high)),
    meter("Always guessing the commonest class", report.baseline, span("baseline", 0, report.baseline)),
  );
}

function mistakesCard({ classes, confusion, per_class: scores }) {
  const title = "Right and wrong, by class";
  if (classes.length > MOST_CLASSES_IN_MATRIX) {
    const rows = classes.map((name) => [name, scores[name].support, percent(scores[name].recall)]);
    return card(title, table(title, ["Class", "Rows", "Found"], rows));
  }
  const rows = confusion.map((counts, actual) => [
    el("th", { scope: "row" }, classes[actual]),
    counts.map((count, predicted) => {
      const cell = el(count ? `td.${actual === predicted ? "right" : "wrong"}` : "td.quiet", {}, count.toLocaleString("en"));
      cell.style.setProperty("--share", percent(count && 0.12 + (0.33 * count) / scores[classes[actual]].support));
      return cell;
    }),
  ].flat());
  const matrix = table("Confusion matrix", [el("span.unseen", {}, "True class"), ...classes], rows);
  matrix.classList.add("matrix");
  return card(title, quiet("Each row is a true class; each column is what the model said."), matrix);
}

function whatItLearned(model) {
  const { classes } = model;
  const [plot, weights] = [el("div.stack"), el("div.stack")];
  const picker = (value) => select(classes.map((name) => [name, name]), { value, onchange: (event) => draw(event.target) });
  const [first, second] = [picker(classes[0]), picker(classes[1])];
  const draw = reporting(plot, async (changed) => {
    if (first.value === second.value) (changed === first ? second : first).value = classes.find((name) => name !== first.value);
    const query = { version: model.version, first: first.value, second: second.value };
    const projection = await call("GET", `${modelPath(model.model)}/plot`, { query });
    if (query.first !== first.value || query.second !== second.value) return;
    const exact = model.W ? "Distances from the boundary are exact." : "The curved boundary is drawn straight, at score 0.";
    boundaryChart(plot, projection, `Sample training rows by their score, against the main direction that is left. ${exact}`);
    if (model.W) fill(weights, weightBars(model, projection.classes));
  });
  const choice = classes.length > 2 && el("div.fields", {}, field("Compare", first), field("with", second));
  const parts = el(model.W ? "div.pair.wide-first" : "div", {}, el("div", {}, el("h3", {}, "The boundary"), plot),
    model.W && el("div", {}, el("h3", {}, "What counts most"), weights));
  return [card("What it learned", choice, parts), draw];
}

function weightBars(model, [earlier, later]) {
  const row = model.W[model.pairs.findIndex(([a, b]) => a === earlier && b === later)];
  const effects = model.terms.map((term, k) => [term, row[k] * model.term_spreads[k]]);
  return [signedBars(effects, earlier, later), quiet("How far the score moves when a column rises by one standard deviation.")];
}

function certificateCard({ model, version, solver }) {
  const message = el("div");
  const save = reporting(message, async () => {
    download(await call("GET", `${modelPath(model)}/export`, { query: { version }, asBlob: true }), `${model}-${version}.onnx`);
  });
  const gap = `${(100 * solver.gap).toLocaleString("en", { maximumSignificantDigits: 1 })}%`;
  const verdict = solver.converged
    ? `No model with these settings has a training objective more than ${gap} lower.`
    : `The solver stopped early: the training objective may be up to ${gap} above the best.`;
  return card(
    solver.converged ? "Certified optimal" : "Not certified",
    quiet(`${verdict} It rests on ${counted(solver.support_vectors, "support vector")}.`),
    el("div.actions", {}, button("Download as ONNX", save)),
    message,
  );
}
