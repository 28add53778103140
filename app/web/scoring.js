// Scoring a whole file, and saying how that went.

import { call } from "./api.js";
import { download, el, filePicker, fill, problem, quiet, reporting, table, warnings } from "./dom.js";
import { extras } from "./predict.js";
import { counted, stem } from "./words.js";

const MOST_BYTES_READ = 50 * 2 ** 20;

export function fileScorer(model) {
  const status = el("div.stack", { ariaLive: "polite" });
  const score = reporting(status, async (file) => {
    fill(status, quiet(`Scoring ${file.name}…`));
    const query = { model: model.model, version: model.version, ...extras(model) };
    const { blob, header } = await call("POST", "predict", { query, form: { file }, raw: true });
    const [names, ...rows] = parseCsv(await blob.slice(0, MOST_BYTES_READ).text(), JSON.parse(header("X-Delimiter")));
    const filled = (name) => rows.map((row) => row[names.lastIndexOf(name)]).filter(Boolean);
    const failed = filled("prediction_error");
    const warned = filled("prediction_warning");
    if (failed.length === rows.length) return fill(status, problem(new Error(`No row could be scored. ${failed[0]}`)));
    const name = `${stem(file.name)}-scored.csv`;
    // With this mark a spreadsheet reads the accents right. Blob.text() drops one that is already there.
    const hasMark = new Uint8Array(await blob.slice(0, 1).arrayBuffer())[0] === 0xef;
    download(new Blob([hasMark ? "" : "\ufeff", blob], { type: "text/csv" }), name);
    const part = blob.size > MOST_BYTES_READ ? "In its first 50 MB, " : "";
    const scored = counted(rows.length - failed.length, "row");
    const counts = `${scored} scored, ${failed.length} failed, ${warned.length} with a warning.`;
    const reasons = [...failed.slice(0, 3).map((message) => ({ message })), ...JSON.parse(header("X-Warnings"))];
    fill(
      status,
      quiet(`Downloaded ${name}. ${part}${counts}`),
      warnings(reasons),
      model.task === "anomaly" && oddest(names, rows),
    );
  });
  const hint = quiet("Send a table with the same columns, and get it back with a prediction on each row.");
  return [hint, el("div.actions", {}, filePicker("Choose a file to score", score)), status];
}

function oddest(names, rows) {
  const place = names.lastIndexOf("predicted_score");
  const scoreOf = (row) => Number(row[place].replace(",", "."));
  const inputs = Math.min(names.lastIndexOf("predicted_label"), 30);
  const worst = rows
    .filter((row) => row[place])
    .sort((a, b) => scoreOf(a) - scoreOf(b))
    .slice(0, 10);
  return [
    el("h3", {}, "The oddest rows"),
    table(
      "The oddest rows",
      names.slice(0, inputs),
      worst.map((row) => row.slice(0, inputs)),
    ),
  ];
}

// Only for the service's own output, which is always well formed.
function parseCsv(text, delimiter) {
  const mark = `\\u${delimiter.charCodeAt(0).toString(16).padStart(4, "0")}`;
  const rows = [[]];
  for (const [, quoted, bare, end] of text.matchAll(
    new RegExp(`(?:"((?:[^"]|"")*)"|([^${mark}\\r\\n]*))(${mark}|\\r?\\n)`, "gy"),
  )) {
    rows.at(-1).push(bare ?? quoted.replaceAll('""', '"'));
    if (end !== delimiter) rows.push([]);
  }
  return rows.slice(0, -1);
}
