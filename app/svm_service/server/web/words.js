// How the page names things: numbers, measures, kernels and files.

export const KERNELS = {
  linear: "Straight",
  additive: "Additive",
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
  mase: "Scaled error (MASE)",
};

const SHARES = new Set(["accuracy", "balanced_accuracy", "micro_f1", "macro_f1"]);

// Writes numbers down to the second digit of `error`, so that values that far apart never look alike.
export function digitsFor(error) {
  const digits = error > 0 ? Math.min(20, Math.max(0, 1 - Math.floor(Math.log10(error)))) : 6;
  const style = { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "negative" };
  return (value) => value.toLocaleString("en", style);
}

// Adding 0 turns -0 into 0.
export const tidy = (value) => (typeof value === "number" ? Number(value.toPrecision(12)) + 0 : value);
export const percent = (share) => `${(100 * share).toFixed(1)}%`;
export const figure = (value) =>
  (value + 0).toLocaleString(
    "en",
    Math.abs(value) < 1000 ? { maximumSignificantDigits: 3 } : { maximumFractionDigits: 0 },
  );
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
export const moment = (text) => new Date(text).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const measured = (metric, value) => (SHARES.has(metric) ? percent(value) : figure(value));
export const inQuotes = (names) => new Intl.ListFormat("en").format(names.map((name) => `“${name}”`));
// For an option that lists columns.
export const listed = (names) => names.map((name) => `"${name.replaceAll('"', '""')}"`).join(",");
// Long names often differ only at their end, so the middle goes.
export const shortened = (text, most = 24) =>
  text.length > most ? `${text.slice(0, most / 2)}…${text.slice(1 - most / 2)}` : text;
export const purposeOf = ({ task, target }) =>
  task === "anomaly" ? "Finds odd rows" : `${task === "forecast" ? "Forecasts" : "Predicts"} “${target}”`;
export const namesOf = ([first, ...rest]) => `${first.name}${rest.length ? ` and ${rest.length} more` : ""}`;
export const stem = (fileName) =>
  fileName.replace(/(\.(csv|tsv|txt|data|xlsx|parquet|jsonl?|arff))?(\.(gz|zip))?$/i, "");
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
