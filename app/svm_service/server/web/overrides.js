// Controls for what may have been guessed wrong in reading a file.

import { el, field, fields, more, select } from "./dom.js";

const typed = (title, name, properties) => field(title, el("input", { name, ...properties }));

// `texts` gives each value its words.
export function guessed(title, name, texts) {
  return field(title, select([["", "Detect"], ...Object.entries(texts)], { name }));
}

export function readingOverrides() {
  const separators = {
    comma: "Comma",
    semicolon: "Semicolon",
    tab: "Tab",
    pipe: "Pipe",
    space: "Spaces",
    ":": "Colon",
    "~": "Tilde",
    "^": "Caret",
  };
  const controls = [
    guessed("First row", "header", { true: "Names the columns", false: "Is data" }),
    guessed("Separator", "delimiter", separators),
    guessed("Decimal mark", "decimal", { ".": "Point", ",": "Comma" }),
    guessed("Dates", "date_order", { dmy: "Day first", mdy: "Month first" }),
    typed("Encoding", "encoding", { placeholder: "utf-8, cp1252, …" }),
    typed("Sheet", "sheet"),
    typed("Rows above the header", "skip_rows", { type: "number", min: 0 }),
    typed("Also missing", "missing", { placeholder: "-999" }),
  ];
  return more("Not read as it should be?", fields(controls));
}
