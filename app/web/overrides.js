// Controls for what may have been guessed wrong in reading a file.

import { el, field, more, select } from "./dom.js";
import { CONTROLS } from "./words.js";

export const typed = (name, properties) => field(CONTROLS[name], el("input", { name, ...properties }));

// `texts` gives each value its words.
export function guessed(name, texts) {
  return field(CONTROLS[name], select([["", "Detect"], ...Object.entries(texts)], { name }));
}

export function readingOverrides() {
  const controls = [
    guessed("header", { true: "Names the columns", false: "Is data" }),
    guessed("delimiter", { comma: "Comma", semicolon: "Semicolon", tab: "Tab", pipe: "Pipe", space: "Spaces" }),
    guessed("decimal", { ".": "Point", ",": "Comma" }),
    guessed("date_order", { dmy: "Day first", mdy: "Month first" }),
    typed("encoding", { placeholder: "utf-8, cp1252, …" }),
    typed("sheet"),
    typed("skip_rows", { type: "number", min: 0 }),
    typed("missing", { placeholder: "-999" }),
  ];
  return more("Not read as it should be?", el("div.fields", {}, controls));
}

// The choices for the files that are sent to a trained model.
export function laterFileForm() {
  const ids = typed("id_column", { placeholder: "To send true labels later" });
  const view = el(
    "form.stack",
    { onsubmit: (event) => event.preventDefault() },
    el("div.fields", {}, ids),
    readingOverrides(),
  );
  const withIds = () => Object.fromEntries(new FormData(view));
  return { view, withIds, withoutIds: () => ({ ...withIds(), id_column: null }) };
}
