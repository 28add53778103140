// One version of a model: how good it is, what it learned, and what it predicts.

import { call, modelLink, modelPath, pause, versionsOf } from "./api.js";
import { inPageWords } from "./controls.js";
import { actions, button, card, download, el, field, fields, fill, more, quiet, select } from "./dom.js";
import { isUseless, judged } from "./doubts.js";
import { forecastCard } from "./forecast.js";
import { historyTable } from "./history.js";
import { learnedCard } from "./learned.js";
import { isDoubt, loading, notes, problem, reporting, warnings } from "./notices.js";
import { readingOverrides } from "./overrides.js";
import { rowForm } from "./predict.js";
import { FOR_THE_BEST, remedy, retrainButton, retrainer } from "./retrain.js";
import { reviewCard } from "./review.js";
import { shadowCard, verdictOn } from "./rollout.js";
import { scoreCards } from "./scores.js";
import { fileScorer } from "./scoring.js";
import { versions } from "./versions.js";
import { trafficCard } from "./watching.js";
import { KERNELS, counted, purposeOf } from "./words.js";

const DIALECTS = {
  postgres: "PostgreSQL",
  duckdb: "DuckDB",
  sqlite: "SQLite",
  bigquery: "BigQuery",
  snowflake: "Snowflake",
};
const WATCH_MILLISECONDS = 5000;

export async function modelView(name, version, reload) {
  // A model may have no active version.
  const { model, report, doubts } = await judged(name, version).catch(async (error) => {
    if (error.code !== "no_active_version") throw error;
    return judged(name, (await versionsOf(name)).at(-1).version);
  });
  // After a promotion or a deletion, the page follows what is being served.
  const showActive = () => (location.hash === modelLink(name) ? reload() : (location.hash = modelLink(name)));
  const top = heading(model, doubts.length > 0, showActive);
  // A part that fails shows its own error, and leaves the others standing.
  const parts = [
    verdictOn(model),
    model.forecast ? null : rowForm(model, report, top.isActive),
    versions(name, showActive),
  ];
  const [verdict, form, versionTable] = await Promise.all(parts.map((part) => part?.catch((error) => problem(error))));
  const overrides = readingOverrides(); // for every file that is sent from this page
  const shadow = model.forecast ? null : shadowCard(name);
  top.watch(shadow?.show);
  function cardsOnRows() {
    const traffic = trafficCard(model, overrides, shadow.show);
    return [
      learnedCard(model),
      card("Try it", form),
      card("Score a file", fileScorer(model, overrides, traffic.showDrift)),
      !isUseless(doubts) && reviewCard(model, overrides),
      traffic.view,
      shadow.view,
    ];
  }
  const routine = model.warnings.filter((notice) => !isDoubt(notice));
  const remedyFor = (notice) => remedy(model, notice);
  return el(
    "div.stack",
    {},
    top.view,
    verdict,
    model.forecast && forecastCard(model, overrides),
    scoreCards(model, report, warnings(doubts, null, remedyFor)),
    card("What it chose", choicesOf(model), notes(routine, "from training", null, remedyFor)),
    !model.forecast && cardsOnRows(),
    card(
      "Versions",
      versionTable,
      retrainer(model, overrides),
      more(
        "History",
        loading(() => historyTable(name)),
      ),
    ),
    certificateCard(model, doubts.length > 0),
  );
}

// It follows changes that are made elsewhere. `isActive` asks now.
function heading(model, isDoubted, showActive) {
  const { forecast } = model;
  const basis = forecast
    ? `${purposeOf(model)} for ${forecast.series.toLocaleString("en")} series, ${counted(forecast.horizon, "step")} of ${forecast.step} ahead`
    : `${KERNELS[model.options.kernel]} boundary. ${purposeOf(model)} from ${counted(model.features.length, "column")}`;
  const facts = `${basis}, and learned from ${counted(model.rows.train, "row")}${model.source.file ? ` of ${model.source.file}` : ""}.`;
  const badge = el("span");
  const change = el("div", { role: "status" });
  const title = el("h1", {}, model.model, " ", badge);
  const view = el("div", {}, title, quiet(facts), model.source.note && quiet(model.source.note), change);
  let wasActive = null;

  function draw(isNow) {
    if (isNow === wasActive) return;
    wasActive = isNow;
    badge.className = `badge ${isDoubted ? "doubted" : isNow ? "" : "off"}`;
    fill(badge, `version ${model.version}, ${isNow ? "active" : "not active"}${isDoubted ? ", in doubt" : ""}`);
    const message = `Version ${model.version} is no longer the one that is being served.`;
    const wayBack = () => actions(button("Show the active version", showActive));
    fill(change, model.active && !isNow && warnings([{ message }], null, wayBack));
  }

  async function isActive() {
    const items = await versionsOf(model.model, { quietly: true });
    draw(items.some((item) => item.active && item.version === model.version));
    return wasActive;
  }

  async function watch(alsoRefresh) {
    for (await pause(WATCH_MILLISECONDS); view.isConnected; await pause(WATCH_MILLISECONDS))
      if (!document.hidden) await Promise.allSettled([isActive(), alsoRefresh?.()]);
  }

  draw(model.active);
  return { view, isActive, watch };
}

function choicesOf(model) {
  const said = (model.choices ?? []).map((choice) => el("p", {}, inPageWords(choice)));
  if (model.options.auto) return said;
  return [
    ...said,
    el("p", {}, "It was not asked to find the best model, so another may be more accurate."),
    retrainButton(model, "Find the best", model.forecast ? { auto: true } : FOR_THE_BEST),
  ];
}

function certificateCard({ model, version, solver, parts = [], options, task }, isDoubted) {
  const message = el("div");
  const dialect = select(Object.entries(DIALECTS));
  const isGlassBox = ["linear", "additive"].includes(options.kernel) && ["classification", "regression"].includes(task);
  const save = (route, format, ending = format) =>
    reporting(message, async () => {
      const query = { version, format, dialect: format === "sql" ? dialect.value : null };
      const { blob } = await call("GET", `${modelPath(model)}/${route}`, { query, raw: true });
      download(blob, `${model}-${version}.${ending}`);
    });
  const gap = `${Math.max(100 * solver.gap, 1e-6).toLocaleString("en", { maximumSignificantDigits: 1 })}%`;
  const verdict = solver.converged
    ? `It is proved that no other weights for this machine suit the training rows better by more than ${gap}.`
    : `Training stopped early: other weights for this machine may suit the training rows up to ${gap} better.`;
  return card(
    solver.converged ? "Solved to a certified optimum" : "Not certified",
    quiet(`${verdict} It rests on ${counted(solver.support_vectors, "support vector")}.`),
    isDoubted && quiet("That is about the training rows alone. It does not lift the doubt beside the score."),
    parts.length > 1 && quiet(`That holds for each of the ${parts.length} machines that it adds together.`),
    actions(
      button("Download its card", save("card", null, "html")),
      button("Export this version", save("export", "model")),
      task !== "forecast" && button("Download as ONNX", save("export", "onnx")),
      isGlassBox && button("Download its scorecard", save("export", "scorecard", "csv")),
    ),
    isGlassBox && fields(field("SQL for", dialect), actions(button("Download as SQL", save("export", "sql")))),
    message,
  );
}
