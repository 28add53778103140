// Scoring a whole file, and saying how that went.

import { call } from "./api.js";
import { rowsOf } from "./csv.js";
import { actions, download, el, field, fields, filePicker, fill, quiet, select, table, valuesIn } from "./dom.js";
import { remembered } from "./feedback.js";
import { reporting, warnings } from "./notices.js";
import { extras, hasReasons } from "./predict.js";
import { counted, figure, namesOf, stem } from "./words.js";

const MOST_COLUMNS_SHOWN = 30;
const MOST_REASONS = 5;
const ODDEST_SHOWN = 10;
// These warnings count cells, and the rows say the same.
const COUNTS_OF_CELLS = new Set(["gaps_filled", "unseen_category", "unseen_text", "out_of_range"]);

export function fileScorer(model, overrides, afterScoring) {
  const ids = remembered(model, "id_column", el("input", { placeholder: "To send true labels later" }));
  const howMany = [["", "None"], ...[1, 2, 4].map((count) => [count, `Up to ${count}`])];
  const withReasons = hasReasons(model) && field("Reasons for each row", select(howMany, { name: "reasons" }));
  const controls = el("div.stack", {}, fields(field("Column of ids", ids), withReasons), overrides);
  const status = el("div.stack", { ariaLive: "polite" });

  async function score(files) {
    fill(status, quiet(`Scoring ${namesOf(files)}…`));
    const query = { model: model.model, version: model.version, ...extras(model) };
    const ask = (more) =>
      call("POST", "predict", { query, form: { file: files, ...valuesIn(controls), ...more }, raw: true });
    const output = files[0].name.match(/\.(xlsx|parquet)$/i)?.[1].toLowerCase() ?? "csv";
    const reply = await ask({ output });
    afterScoring();
    // A long CSV's headers leave before its last rows are scored, so only its rows tell the whole.
    const counts = JSON.parse(reply.header("X-Rows"));
    const isAllTold = counts?.failed === 0 && model.task !== "anomaly";
    const asCsv = () => (output === "csv" ? reply : ask({ record: false, id_column: null }));
    const { total, failed, warned, reasons = [], oddest } = isAllTold ? counts : await summaryOf(await asCsv(), model);
    if (failed === total) throw new Error(`No row could be scored. ${reasons[0].first}`);
    const ending = output === "csv" && JSON.parse(reply.header("X-Delimiter")) === "\t" ? "tsv" : output;
    const name = `${stem(files[0].name)}-scored.${ending}`;
    download(output === "csv" ? await withByteOrderMark(reply.blob) : reply.blob, name);
    const sums = `${failed.toLocaleString("en")} failed, ${warned.toLocaleString("en")} with a warning`;
    const ofRows = reasons.filter(({ isFailure }) => isFailure || !counts);
    // A skipped row, such as a title, is in the file's warnings too.
    const isOfRows = ({ message }) => ofRows.some(({ first }) => message.startsWith(first.replace(/\.$/, "")));
    const isPartial = ({ code }) => !counts && COUNTS_OF_CELLS.has(code);
    const others = JSON.parse(reply.header("X-Warnings")).filter((notice) => !isOfRows(notice) && !isPartial(notice));
    fill(
      status,
      quiet(`Downloaded ${name}. ${counted(total - failed, "row")} scored, ${sums}.`),
      warnings([...ofRows.map(inWords), ...others], controls),
      oddest,
    );
  }

  const hint = quiet("Send a table with the same columns, and get it back with a prediction on each row.");
  return [hint, controls, actions(filePicker("Choose a file to score", reporting(status, score, controls))), status];
}

// With it, a spreadsheet reads the accents right.
export async function withByteOrderMark(blob) {
  const hasMark = new Uint8Array(await blob.slice(0, 1).arrayBuffer())[0] === 0xef;
  return new Blob([hasMark ? "" : "\ufeff", blob], { type: "application/octet-stream" });
}

const inWords = ({ first, rows }) => ({
  message: rows > 1 ? `${first} ${counted(rows, "row")} are like that.` : first,
});

async function summaryOf({ blob, header }, { task }) {
  const failures = reasonTally(true);
  const doubts = reasonTally(false);
  let names = null;
  let odd = null;
  let total = 0;
  for await (const rows of rowsOf(blob, JSON.parse(header("X-Delimiter")))) {
    if (!names && rows.length) {
      names = rows.shift();
      odd = task === "anomaly" ? oddestRows(names) : null;
    }
    for (const cells of rows) {
      total += 1;
      // These two columns are always the last.
      failures.add(cells.at(-2));
      doubts.add(cells.at(-1));
      odd?.add(cells, total);
    }
  }
  const reasons = [...failures.commonest(), ...doubts.commonest()];
  return { total, failed: failures.rows, warned: doubts.rows, reasons, oddest: odd?.view() };
}

// Messages count as one reason if they differ only in their numbers and in what they quote after the column.
function reasonTally(isFailure) {
  const reasons = new Map();
  return {
    rows: 0,
    add(message) {
      if (!message) return;
      this.rows += 1;
      const key = message.replace(/'.*?'|\d+/g, (part, at) => (at === message.indexOf("'") ? part : ""));
      if (!reasons.has(key)) reasons.set(key, { first: message, rows: 0, isFailure });
      reasons.get(key).rows += 1;
    },
    commonest: () => [...reasons.values()].sort((a, b) => b.rows - a.rows).slice(0, MOST_REASONS),
  };
}

function oddestRows(names) {
  const place = names.lastIndexOf("predicted_score");
  const inputs = Math.min(names.lastIndexOf("predicted_label"), MOST_COLUMNS_SHOWN);
  let worst = [];
  let flagged = 0;
  function add(cells, number) {
    const score = parseFloat(cells[place].replace(",", "."));
    if (score < 0) flagged += 1;
    if (score < (worst[ODDEST_SHOWN - 1]?.score ?? Infinity))
      worst = [...worst, { cells, number, score }].sort((a, b) => a.score - b.score).slice(0, ODDEST_SHOWN);
  }
  const view = () => [
    el("h3", {}, "The oddest rows"),
    quiet(`${counted(flagged, "row")} flagged as odd, with a score below 0.`),
    table(
      "The oddest rows",
      ["Row", "Score", ...names.slice(0, inputs)],
      worst.map(({ cells, number, score }) => [number, figure(score), ...cells.slice(0, inputs)]),
    ),
  ];
  return { add, view };
}
