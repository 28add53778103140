// Who changed what, newest first.

import { call } from "./api.js";
import { actions, button, el, fill, named, quiet, table } from "./dom.js";
import { reporting } from "./notices.js";
import { moment } from "./words.js";

const PAGE_SIZE = 100;

export async function historyView() {
  return el("div.stack", {}, el("h1", {}, "History"), el("section.card", {}, await historyTable()));
}

// Of one model, or of all.
export async function historyTable(model) {
  const place = el("div.stack");
  const message = el("div");
  async function draw(offset) {
    const { items, total } = await call("GET", "history", { query: { model, offset, limit: PAGE_SIZE } });
    if (!total) return fill(place, quiet("Nothing has been changed yet."));
    const turn = (text, step) =>
      button(
        text,
        reporting(message, () => draw(offset + step)),
        "small",
      );
    fill(
      place,
      table("History", ["When", "Who", "What", "Change", "Note"], items.map(cellsOf)),
      actions(offset > 0 && turn("Newer", -PAGE_SIZE), offset + PAGE_SIZE < total && turn("Older", PAGE_SIZE)),
      message,
    );
  }
  await draw(0);
  return place;
}

function cellsOf({ at, actor, model, version, detail, note }) {
  const subject = [model, version && `version ${version}`].filter(Boolean).join(", ");
  return [el("time", { dateTime: at }, moment(at)), named(actor), named(subject), named(detail), named(note)];
}
