// A forecast: one series' past and future as a chart, and all series as a file.

import { call, modelPath } from "./api.js";
import { bandChart } from "./charts.js";
import {
  actions,
  asChoices,
  button,
  card,
  download,
  el,
  field,
  fields,
  filePicker,
  fill,
  options,
  quiet,
  valuesIn,
} from "./dom.js";
import { reporting, warnings } from "./notices.js";
import { withByteOrderMark } from "./scoring.js";

export function forecastCard({ model, version, target, given, forecast }, overrides) {
  const path = modelPath(model);
  const plot = el("div.stack");
  const status = el("div.stack", { ariaLive: "polite" });
  const picker = el("select", { onchange: () => draw(picker.value) });
  const search = el("input", { type: "search", oninput: () => draw(search.value, true) });
  let turns = 0;

  const draw = reporting(plot, async (text, isSearch) => {
    const turn = ++turns;
    const { names, total, past, future } = await call("GET", `${path}/series`, { query: { version, search: text } });
    if (turn !== turns) return;
    if (isSearch) fill(picker, options(asChoices(names)));
    if (total > names.length) search.parentElement.hidden = false;
    if (!total) return fill(plot, quiet("No series has that in its name."));
    plot.firstChild?.chart?.destroy();
    const caption = future.length
      ? "The band should hold the true value nine times in ten."
      : "Its future depends on columns that are known in advance. Send those in a file below.";
    fill(plot, bandChart(target, names[0], past, future), quiet(caption));
  });

  const save = reporting(
    status,
    async (file) => {
      const form = { version, interval: 0.9, output: "csv", file, ...(file && valuesIn(overrides)) };
      const { blob, header } = await call("POST", `${path}/forecast`, { form, raw: true });
      const name = `${model}-forecast.csv`;
      download(await withByteOrderMark(blob), name);
      fill(status, quiet(`Downloaded ${name}.`), warnings(JSON.parse(header("X-Warnings")), overrides));
    },
    overrides,
  );

  const pickers = fields(field("Series", picker), field("Find a series", search));
  pickers.hidden = forecast.series < 2;
  search.parentElement.hidden = true;
  draw("", true);
  const forKnown = given.known ? ", and the coming rows of the columns that are known in advance" : "";
  return card(
    "The forecast",
    pickers,
    plot,
    quiet(`Its history ends at ${forecast.last}. A file may hold later history${forKnown}. That needs no retraining.`),
    actions(
      !given.known && button("Download the forecast", () => save(), "primary"),
      filePicker("Forecast from a file", save),
    ),
    overrides,
    status,
  );
}
