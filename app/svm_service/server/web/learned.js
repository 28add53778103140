// What a version learned: the columns that count, its boundary, and each column's effect.

import { call, modelPath } from "./api.js";
import { boundaryChart, signedBars, timeChart, xyChart } from "./charts.js";
import { inPageWords } from "./controls.js";
import { asChoices, card, el, field, fields, fill, meter, named, quiet, select, table } from "./dom.js";
import { reporting } from "./notices.js";
import { digitsFor, percent } from "./words.js";

const MOST_COLUMNS_SHOWN = 10;
const MOST_TERMS_SHOWN = 6;

export function learnedCard(model) {
  const shares = model.importance
    .slice(0, MOST_COLUMNS_SHOWN)
    .map(({ name, importance }) => meter(name, importance, "value"));
  const terms = el("div.stack");
  const importance = el("div.stack.importance", {}, el("h3", {}, "What counts most"), shares, terms);
  const pair = el("div.pair.wide-first", {}, effects(model), importance);
  return card("What it learned", pair, model.task === "classification" && boundary(model, terms));
}

function effects({ model, version, features, importance, target }) {
  const types = new Map(features.map(({ name, type }) => [name, type]));
  const names = importance
    .map(({ name }) => name)
    .filter((name) => !["text", "tags", "array"].includes(types.get(name)));
  if (!names.length) return null;
  const place = el("div.stack");
  const draw = reporting(place, async () => {
    const query = { version, column: picker.value };
    try {
      const found = await call("GET", `${modelPath(model)}/effects`, { query });
      if (query.column === picker.value) fill(place, effectOf(found, types.get(query.column), target));
    } catch (error) {
      if (error.code !== "no_effects") throw error;
      fill(place, quiet(inPageWords(error.message)));
    }
  });
  const picker = select(asChoices(names), { onchange: draw });
  draw();
  return el("div.stack", {}, el("h3", {}, "How the answer moves"), fields(field("With the column", picker)), place);
}

function effectOf({ column, measure, label, values, effects: heights }, type, target) {
  const isShare = measure === "probability" || measure === "share";
  const title = { probability: `Chance of ${label}`, share: `Rows given ${label}`, value: target, score: "Score" }[
    measure
  ];
  const axis = isShare ? `${title}, %` : title;
  const points = values.map((value, k) => [value, heights[k] * (isShare ? 100 : 1)]);
  const caption = quiet("The mean answer, if every row had that value. It shows the model, not what causes what.");
  if (type === "date") return [timeChart(axis, points), caption];
  if (typeof values[0] === "number") {
    const data = points.map(([x, y]) => ({ x, y }));
    return [xyChart(column, axis, [{ label: title, data, showLine: true }]), caption];
  }
  const written = isShare ? percent : digitsFor((Math.max(...heights) - Math.min(...heights)) / 10);
  const rows = values.map((value, k) => [named(value), written(heights[k])]);
  return [table(`Effect of ${column}`, [column, title], rows), caption];
}

// `terms` gets the words that tell the two classes apart.
function boundary(model, terms) {
  const { classes } = model;
  const plot = el("div.stack");
  const picker = (value) => select(asChoices(classes), { value, onchange: (event) => draw(event.target) });
  const first = picker(classes[0]);
  const second = picker(classes[1]);
  const shape =
    model.options.kernel === "linear"
      ? "Distances from the boundary are exact."
      : "The curved boundary is drawn straight, at score 0.";
  const caption = `Each point is a training row. The ringed ones, the support vectors, hold the boundary in place. ${shape}`;
  const draw = reporting(plot, async (changed) => {
    const other = changed === first ? second : first;
    if (first.value === second.value) other.value = classes.find((name) => name !== first.value);
    const query = { version: model.version, first: first.value, second: second.value };
    const projection = await call("GET", `${modelPath(model.model)}/plot`, { query }).catch((error) => {
      if (["read_only_key", "no_training_rows"].includes(error.code)) return fill(plot, quiet(error.message));
      throw error;
    });
    if (query.first !== first.value || query.second !== second.value) return;
    if (projection?.points) boundaryChart(plot, projection, caption);
    const telling = [...topTerms(model, first.value, -1), ...topTerms(model, second.value, 1)];
    fill(terms, telling.length > 0 && signedBars(telling, first.value, second.value));
  });
  draw();
  const choice = classes.length > 2 && fields(field("Compare", first), field("Against", second));
  return [el("h3", {}, "The boundary"), choice, plot];
}

function topTerms(model, label, side) {
  const terms = model.top_terms?.[label] ?? [];
  return terms.slice(0, MOST_TERMS_SHOWN).map(({ term, weight }) => [term, side * Math.abs(weight)]);
}
