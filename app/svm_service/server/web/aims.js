// The choices of training that a newcomer can do without: the name, what matters, groups, time and serving.

import { el, field, fields, fill, more, nameInput, options, quiet, select, valuesIn } from "./dom.js";

// A choice's value is the fields that it sends, as in a query.
const FOR_TWO_CLASSES = [
  ["min_recall=0.8", "Finding 80% of the rarer class"],
  ["metric=average_precision&tune=true", "Ranking the rarer class first"],
];
const AIMS = {
  classification: [
    ["", "Good answers overall"],
    ["class_weight=balanced", "Every class, however rare"],
  ],
  multilabel: [
    ["", "All labels together"],
    ["metric=macro_f1", "Every label, however rare"],
  ],
  regression: [
    ["", "Avoiding large errors"],
    ["metric=mae&tune=true", "A small usual error"],
    ["quantile=0.8", "Too low only one time in five"],
  ],
  anomaly: [
    ["", "Flag the oddest 5%"],
    ["contamination=0.01", "Flag the oddest 1%"],
  ],
};
export const BEST = "auto=true";
export const QUICK = "kernel=linear";
const BOUNDARIES = [
  [BEST, "Find the best"],
  [QUICK, "Straight (quick)"],
  ["kernel=additive", "One curve for each column"],
  ["kernel=rbf", "Curved (RBF)"],
];
const FOR_FORECASTS = [
  [BEST, "Find the best"],
  ["", "Straight (quick)"],
];
const SERVING = [
  ["unless_broken", "At once, unless the table looks broken"],
  ["always", "At once, in any case"],
  ["if_safe", "If it is safely better"],
  ["never", "Not yet"],
];

// `job` is the control for the task, which stands among these.
export function trainingChoices(modelName, firstBoundary, job) {
  const name = nameInput(modelName);
  const aim = picker({ dataset: { options: "class_weight metric min_recall quantile contamination" } });
  const boundary = picker({ dataset: { options: "auto kernel" } }, firstBoundary);
  offerOn(boundary, BOUNDARIES);
  const [group, time, by] = ["group", "time", "by"].map((option) => picker({ name: option }));
  const positive = el("input", { name: "positive", placeholder: "The label of odd rows" });
  const odd = field("Odd value", positive);
  const budget = el("input", { name: "budget", type: "number", min: 1, placeholder: "Automatic" });
  const onSplit = quiet(
    "It looks for rows that share a customer, or follow in time. If you know of either, say so: " +
      "the score is then honest for new customers, or for the future.",
  );
  const view = more(
    "Name, aim and serving",
    fields(field("Model name", name), job, field("What matters", aim), field("Boundary", boundary), odd),
    onSplit,
    fields(
      field("Rows that belong together", group),
      field("Rows in time order", time),
      field("Break the score down", by),
      field("Serve it", select(SERVING, { name: "activate" })),
      field("Seconds to spend", budget),
      field("Note", el("input", { name: "note", maxLength: 2000 })),
    ),
  );
  view.hidden = true;

  function offer({ task, target, classes, columns }, isForecast) {
    const isAnomaly = task === "anomaly";
    const hasTwoClasses = task === "classification" && classes.length === 2;
    offerOn(aim, [...AIMS[task ?? "classification"], ...(hasTwoClasses ? FOR_TWO_CLASSES : [])]);
    offerOn(
      boundary,
      isForecast ? FOR_FORECASTS : BOUNDARIES.filter(([value]) => !isAnomaly || !/linear|additive/.test(value)),
    );
    const others = columns.filter(({ role }) => role !== "label").map((column) => [column.name, `By ${column.name}`]);
    for (const own of [group, time]) offerOn(own, [["", "Detect"], ["none", "No"], ...others]);
    offerOn(by, [["", "No"], ...others]);
    for (const own of [aim, group, time, by, budget]) own.closest("label").hidden = own.disabled = isForecast;
    onSplit.hidden = isForecast;
    odd.hidden = positive.disabled = !(isAnomaly && target);
    view.hidden = false;
  }

  const chosen = () => ({
    ...valuesIn(view),
    ...Object.fromEntries(new URLSearchParams(`${aim.disabled ? "" : aim.value}&${boundary.value}`)),
  });
  return {
    view,
    name,
    boundary,
    offer,
    chosen,
    split: () => (time.disabled ? {} : { group: group.value, time: time.value }),
  };
}

// It remembers what the user chose, even while that is not on offer.
export function picker(properties, wanted = "") {
  const own = el("select", { ...properties, wanted, onchange: () => (own.wanted = own.value) });
  return own;
}

export function offerOn(own, choices) {
  fill(own, options(choices));
  if (choices.some(([value]) => value === own.wanted)) own.value = own.wanted;
}
