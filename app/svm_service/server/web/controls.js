// The service's messages name the API's fields. The page names its own controls in their place.

import { METRICS } from "./words.js";

// By field, or by a field and its value.
const CONTROLS = {
  target: "Label to predict",
  ignore: "Columns: Use",
  features: "Columns: Use",
  numeric: "Columns: Type",
  categorical: "Columns: Type",
  text: "Columns: Type",
  dates: "Columns: Type",
  tags: "Columns: Type",
  increasing: "Columns: Direction",
  decreasing: "Columns: Direction",
  task: "Job",
  "task=classification": "Job: Choose a class",
  "task=multilabel": "Job: Give several labels",
  "task=regression": "Job: Predict a quantity",
  "task=anomaly": "Job: Find odd rows",
  auto: "Boundary: Find the best",
  kernel: "Boundary",
  "kernel=linear": "Boundary: Straight",
  "kernel=additive": "Boundary: One curve for each column",
  "kernel=rbf": "Boundary: Curved",
  class_weight: "What matters",
  "class_weight=balanced": "What matters: Every class, however rare",
  metric: "What matters",
  quantile: "What matters",
  contamination: "What matters",
  "loss=squared": "Predict the mean",
  threshold: "Threshold",
  min_recall: "Threshold",
  min_precision: "Threshold",
  sure_precision: "Sure cut",
  group: "Rows that belong together",
  "group=none": "Rows that belong together: No",
  time: "Rows in time order",
  "time=none": "Rows in time order: No",
  by: "Break the score down",
  activate: "Serve it",
  "activate=always": "Serve it: At once, in any case",
  budget: "Seconds to spend",
  model: "Model name",
  horizon: "Steps ahead",
  series: "One series for each",
  known: "Known in advance",
  header: "First row",
  delimiter: "Separator",
  decimal: "Decimal mark",
  date_order: "Dates",
  "date_order=dmy": "Dates: Day first",
  "date_order=mdy": "Dates: Month first",
  encoding: "Encoding",
  sheet: "Sheet",
  skip_rows: "Rows above the header",
  missing: "Also missing",
  id_column: "Column of ids",
};
// A text from the user's file comes first, so that it stays as it is.
const MENTIONS =
  /(?<!\w)(?:'[^']*'|"[^"]*")(?!\w)|`(\w+)`|\b([a-z_]+)=([\w.]*\w)|\b[a-z]+(?:_[a-z1]+)+\b|\b(?:rmse|mae)\b/g;

export function inPageWords(message) {
  return message.replace(MENTIONS, (whole, alone, name, value) => {
    if (Object.hasOwn(METRICS, whole)) return `“${METRICS[whole]}”`;
    if (!alone && !name) return Object.hasOwn(CONTROLS, whole) ? `“${CONTROLS[whole]}”` : whole;
    const key = [whole, alone ?? name].find((own) => Object.hasOwn(CONTROLS, own));
    if (!key) return alone ? `the API's ${alone}` : whole;
    const isValueTold = key === whole || alone || CONTROLS[key].includes(":");
    return `“${CONTROLS[key]}${isValueTold ? "" : `: ${METRICS[value] ?? value}`}”`;
  });
}
