// The table of a file's columns, and the fields that say what the user changed in it.

import { el, select, table } from "./dom.js";
import { listed } from "./words.js";

// The reasons for leaving a column out that only repeat what the user chose.
const ASKED = new Set(["ignored", "not_in_features", "auxiliary"]);
const KINDS = {
  number: "numeric",
  category: "categorical",
  text: "text",
  date: "dates",
  duration: "dates",
  tags: "tags",
};

export function noChoices() {
  return {
    target: "",
    split: {}, // the columns named as `group` and `time`
    uses: new Map(), // by column, the ticks that the user changed
    kinds: new Map(), // and the types
    directions: new Map(), // increasing or decreasing
    hasDirections: false, // whether the task can keep one
    found: [], // the columns of the latest preview. A choice about any other is kept, but not sent
    detected: new Map(), // their types before any change
  };
}

const isOrdered = ({ type }) => type === "number" || type === "duration";
const isDate = ({ found }, column) => found.some(({ name, type }) => name === column && type === "date");

// The columns that split the rows are not learned from, but for a date: a forecast needs its season and trend.
export function columnOptions(choices, { group, time }) {
  const { uses, kinds, found } = choices;
  const target = found.some(({ name }) => name === choices.target) ? choices.target : "";
  const learnsTime = isDate(choices, time);
  const columns = found.filter(({ name }) => ![target, group, !learnsTime && time].includes(name));
  const list = (some) => listed(some.map(({ name }) => name));
  const isUsed = ({ name, role }) => uses.get(name)?.isUsed ?? role === "feature";
  const options = { target, ignore: list(columns.filter(({ name }) => uses.get(name)?.isUsed === false)) };
  // Only `features` brings back a column that would be left out, and it must then name them all.
  if (columns.some(({ name }) => uses.get(name)?.isRestored)) {
    options.features = list(columns.filter((column) => isUsed(column) || (column.role === "label" && target)));
  }
  const isChanged = ({ name }) => kinds.has(name) && kinds.get(name) !== choices.detected.get(name);
  for (const option of Object.values(KINDS))
    options[option] = list(columns.filter((it) => isUsed(it) && isChanged(it) && KINDS[kinds.get(it.name)] === option));
  for (const option of choices.hasDirections ? ["increasing", "decreasing"] : [])
    options[option] = list(
      columns.filter((it) => isUsed(it) && isOrdered(it) && choices.directions.get(it.name) === option),
    );
  return options;
}

export function columnsTable(preview, choices) {
  const useBox = ({ name, position, role, reason_code: reasonCode }) =>
    el("input", {
      type: "checkbox",
      id: `use-${position}`,
      checked: role === "feature",
      disabled: reasonCode === "empty",
      ariaLabel: `Use ${name}`,
      onchange({ target: { checked } }) {
        choices.target ||= preview.target ?? "";
        const isFlawed = choices.uses.get(name)?.isFlawed ?? role === "dropped";
        choices.uses.set(name, { isUsed: checked, isFlawed, isRestored: checked && isFlawed });
      },
    });
  const kind = ({ name, position, role, reason, reason_code: reasonCode, type, examples }) => {
    if (role === "dropped") return el("span.left-out", {}, ASKED.has(reasonCode) ? "left out" : `left out: ${reason}`);
    if (role === "label") return type;
    const canBeNumber = choices.detected.get(name) === "number" || examples.every((cell) => Number.isFinite(+cell));
    return select(
      Object.keys(KINDS).flatMap((kind) => (kind !== "number" || kind === type || canBeNumber ? [[kind, kind]] : [])),
      {
        id: `type-${position}`,
        className: "small",
        value: type,
        ariaLabel: `Type of ${name}`,
        onchange: (event) => choices.kinds.set(name, event.target.value),
      },
    );
  };
  const use = (column) => {
    if (column.role === "label") return el("span.badge", {}, "label");
    const part = Object.keys(choices.split).find((option) => choices.split[option] === column.name);
    const isLearned = !part || (part === "time" && isDate(choices, column.name));
    return isLearned ? useBox(column) : el("span.badge.off", {}, part);
  };
  const directions = [
    ["", "Either way"],
    ["increasing", "Only raises it"],
    ["decreasing", "Only lowers it"],
  ];
  const direction = ({ name, position, role, type }) =>
    role === "feature" &&
    isOrdered({ type }) &&
    select(directions, {
      id: `direction-${position}`,
      className: "small",
      value: choices.directions.get(name) ?? "",
      ariaLabel: `Direction of ${name}`,
      onchange: (event) => choices.directions.set(name, event.target.value),
    });
  const ifDirected = (value) => (choices.hasDirections ? [value] : []);
  const rows = preview.columns.map((column) => [
    use(column),
    el("th", { scope: "row" }, column.name),
    el("td.kind", {}, kind(column)),
    ...ifDirected(direction(column)),
    column.gaps ? column.gaps.toLocaleString("en") : "",
    el("td.quiet.name", {}, column.examples.join("  ·  ")),
  ]);
  return table("Columns", ["Use", "Column", "Type", ...ifDirected("Direction"), "Missing", "Examples"], rows);
}
