// The choices of a forecast: its time, how far ahead, its series, and what is known in advance.

import { offerOn, picker } from "./aims.js";
import { asChoices, el, field, fields, fill, quiet } from "./dom.js";
import { listed } from "./words.js";

export function forecastChoices() {
  const time = picker({ dataset: { options: "time" } });
  const horizon = el("input", { type: "number", min: 1, value: 8, dataset: { options: "horizon" } });
  const series = ticks("One series for each", "series");
  const known = ticks("Known in advance", "known");
  const hint = quiet(
    "Tick the columns that tell series apart, such as a shop, and those whose future you will send, such as a price.",
  );
  const view = el(
    "div.stack",
    { hidden: true },
    fields(field("Time", time), field("Steps ahead", horizon)),
    hint,
    series.view,
    known.view,
  );

  function offer({ columns }, isForecast) {
    view.hidden = !isForecast;
    horizon.required = isForecast;
    const others = columns.filter(({ role }) => role !== "label");
    time.wanted ||= others.find(({ type }) => type === "date")?.name ?? "";
    const names = others.map(({ name }) => name);
    offerOn(time, asChoices(names));
    for (const own of [series, known]) own.offer(names);
  }

  const without = (names) => listed(names.filter((name) => name !== time.value));
  const chosen = () =>
    view.hidden
      ? {}
      : { time: time.value, horizon: horizon.value, series: without(series.chosen()), known: without(known.chosen()) };
  return { view, offer, chosen };
}

function ticks(title, option) {
  const view = el("fieldset", { tabIndex: -1, dataset: { title, options: option } });
  const ticked = new Set();
  let offered = [];
  function offer(names) {
    offered = names;
    const onchange = ({ target }) => (target.checked ? ticked.add(target.value) : ticked.delete(target.value));
    const box = (value) => el("input", { type: "checkbox", value, checked: ticked.has(value), onchange });
    fill(
      view,
      el("legend", {}, title),
      names.map((name) => el("label.tick", {}, box(name), name)),
    );
  }
  return { view, offer, chosen: () => offered.filter((name) => ticked.has(name)) };
}
