// Scoring a whole file, and saying how that went.

import { call } from "./api.js";
import { download, el, filePicker, fill, problem, quiet, reporting, table, warnings } from "./dom.js";
import { extras } from "./predict.js";
import { counted, fixed, stem } from "./words.js";

const MOST_BYTES_READ = 50 * 2 ** 20;
const MOST_COLUMNS_SHOWN = 30;

export function fileScorer(model, files, afterScoring) {
  const status = el("div.stack", { ariaLive: "polite" });
  const score = reporting(status, async (file) => {
    fill(status, quiet(`Scoring ${file.name}…`));
    const query = { model: model.model, version: model.version, ...extras(model) };
    const { blob, header } = await call("POST", "predict", { query, form: { file, ...files.withIds() }, raw: true });
    afterScoring();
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
  return [hint, files.view, el("div.actions", {}, filePicker("Choose a file to score", score)), status];
}

function oddest(names, rows) {
  const place = names.lastIndexOf("predicted_score");
  const inputs = Math.min(names.lastIndexOf("predicted_label"), MOST_COLUMNS_SHOWN);
  const scored = rows.map((cells, k) => ({ cells, number: k + 1, score: parseFloat(cells[place].replace(",", ".")) }));
  const odd = scored.filter(({ score }) => score < 0);
  const worst = scored
    .filter(({ score }) => !Number.isNaN(score))
    .sort((a, b) => a.score - b.score)
    .slice(0, 10);
  const shown = worst.map(({ cells, number, score }) => [number, fixed(score), ...cells.slice(0, inputs)]);
  return [
    el("h3", {}, "The oddest rows"),
    quiet(`${counted(odd.length, "row")} flagged as odd, with a score below 0.`),
    table("The oddest rows", ["Row", "Score", ...names.slice(0, inputs)], shown),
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
