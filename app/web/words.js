// How the page names things: numbers, measures, kernels, and the API's fields as the page's own controls.

export const KERNELS = {
  linear: "Straight",
  rbf: "Curved (RBF)",
  poly: "Curved (polynomial)",
  laplace: "Curved (Laplace)",
  learned: "Curved (learned)",
  auto: "Curved (blended)",
};
export const METRICS = {
  accuracy: "Accuracy",
  balanced_accuracy: "Balanced accuracy",
  f1: "F1",
  roc_auc: "ROC AUC",
  average_precision: "Average precision",
  log_loss: "Log loss",
  rmse: "Typical error (RMSE)",
  micro_f1: "F1 over all labels",
  macro_f1: "Mean F1 of the labels",
  pinball: "Pinball loss",
  mae: "Mean error",
};
export const CONTROLS = {
  header: "First row",
  delimiter: "Separator",
  encoding: "Encoding",
  decimal: "Decimal mark",
  sheet: "Sheet",
  skip_rows: "Rows above the header",
  missing: "Also a gap",
  date_order: "Dates",
  target: "Label to predict",
  task: "Job",
  ignore: "Use",
  features: "Use",
  categorical: "Type",
  text: "Type",
  dates: "Type",
  tags: "Type",
  group: "Rows that belong together",
  time: "Rows in time order",
  class_weight: "What matters",
  metric: "What matters",
  min_recall: "What matters",
  auto: "Boundary",
  kernel: "Boundary",
  budget: "Seconds to spend",
  positive: "Odd value",
  id_column: "Column of ids",
};

export const TASKS = {
  classification: "Choose a class",
  multilabel: "Give several labels",
  regression: "Predict a quantity",
  anomaly: "Find odd rows",
};
// The values that warnings and errors advise, as the choices that make them.
export const CHOICES = {
  "task=regression": TASKS.regression,
  "task=multilabel": TASKS.multilabel,
  "task=anomaly": TASKS.anomaly,
  "class_weight=balanced": "Every class, however rare",
  "min_recall=0.8": "Finding 80% of the rarer class",
  "metric=average_precision": "Ranking the rarer class first",
  "auto=true": "Find the best",
  "date_order=dmy": "Day first",
  "date_order=mdy": "Month first",
};

// The page's controls for the options that a warning or an error is about, each with the choice that it advises.
export function controlsFor({ options = {} }) {
  const known = Object.entries(options).filter(([name]) => name in CONTROLS);
  const named = known.map(([name, value]) =>
    value === null ? `“${CONTROLS[name]}”` : `“${CONTROLS[name]}: ${CHOICES[`${name}=${value}`] ?? value}”`,
  );
  return [...new Set(named)];
}

// Adding 0 turns -0 into 0.
export const fixed = (value) => (Math.abs(value) < 1000 ? (Number(value.toFixed(2)) + 0).toFixed(2) : figure(value));
export const tidy = (value) => (typeof value === "number" ? Number(value.toPrecision(12)) + 0 : value);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const figure = (value) =>
  (value + 0).toLocaleString(
    "en",
    Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const measured = (metric, value) => (metric.endsWith("accuracy") ? percent(value) : figure(value));
export const stem = (fileName) =>
  fileName.replace(/(\.(csv|tsv|txt|data|xlsx|parquet|jsonl?|arff|model|npz))?(\.(gz|zip))?$/i, "");
export function modelNameFor(fileName) {
  const plain = stem(fileName).normalize("NFKD").replace(/\p{M}/gu, "");
  // With letters that a name cannot hold, what is left could be anything, so the user is asked.
  return /\p{L}/u.test(plain.replace(/[a-z]/gi, ""))
    ? ""
    : plain
        .replace(/[^\w.-]+/g, "-")
        .replace(/^[_.-]+/, "")
        .slice(0, 64);
}
